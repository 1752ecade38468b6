//! Output partitioning, records that a topic rejects, and Kafka-specific input.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::served::processing::bad_records::start_server_with_small_topic;
use crate::served::support::kafka::{KAFKA_TIMEOUT, build_client_config, run_kcat};
use crate::served::support::*;

on_both_brokers!(keys_are_partitioned_as_by_the_java_client, an_oversized_output_does_not_fail_the_rest_of_its_batch,);

fn keys_are_partitioned_as_by_the_java_client(backend: Backend) {
    let server = TestServer::start_new(backend);
    for topic in ["@out", "@direct"] {
        server.assert_success(&format!("kafka topics create --topic={topic} --partitions=15"));
    }
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    for topic in ["@in", "@direct"] {
        server.assert_success_with_input(
            &format!("kafka producer-json --topic={topic} --key=.id"),
            r#"{"id": "TT0124"}"#,
        );
    }
    server.wait_for_read_count(1);
    for topic in ["@out", "@direct"] {
        let record = &server.consume_records(topic)[0];
        // The Java client's murmur2 partitioner assigns this key to partition 10 of 15.
        assert_eq!((&record["key"], &record["partition"]), (&json!("TT0124"), &json!(10)));
    }
}

/// Produces 1,000 events. The one at offset 500 has `invalid_fields`, which `@out` rejects.
fn assert_only_invalid_record_is_rejected(server: &TestServer, invalid_fields: Value) {
    let mut events: Vec<_> =
        (0..1000).map(|index| json!({"partition": 0, "key": "k", "value": index.to_string()})).collect();
    events[500].as_object_mut().unwrap().extend(invalid_fields.as_object().unwrap().clone());
    server.produce_records("@in", &events);
    assert_eq!(
        server.wait_for_read_count(1000),
        OutcomeCounts { delivered: 999, dead_lettered: 1, ..Default::default() }
    );

    let invalid_record = events.remove(500);
    let expected: Vec<_> = events.iter().map(|event| event["value"].clone()).collect();
    assert_eq!(server.consume_values("@out"), expected);
    let dead_letters = server.consume_records("@dlq");
    assert!(dead_letters.len() == 1 && dead_letters[0]["value"] == invalid_record["value"]);
    let headers = ["stage", "uid", "offset"].map(|name| get_error_header(&dead_letters[0], name));
    assert_eq!(headers, ["deliver", "E1", "500"]);
}

/// Returns a random JSON string that no codec compresses much.
fn build_incompressible_string(size_bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    format!("\"{}\"", String::from_iter((0..size_bytes).map(|_| rng.alphanumeric())))
}

fn an_oversized_output_does_not_fail_the_rest_of_its_batch(backend: Backend) {
    let (server, limit) = start_server_with_small_topic(backend, "@out");
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    assert_only_invalid_record_is_rejected(&server, json!({"value": build_incompressible_string(limit)}));
}

/// The job enforces a topic configuration set before the deploy; the broker enforces one set after it.
fn assert_rejected_by_topic_config(key: &str, value: &str, invalid_fields: Value) {
    for is_set_before_deploy in [true, false] {
        let server = TestServer::start_new(Backend::Kafka);
        let configure = |topic, key, value| {
            server.broker().unwrap().set_topic_config(&server.expand_topic_prefix(topic), key, value)
        };
        server.assert_success("kafka topics create --topic=@in");
        server.assert_success("kafka topics create --topic=@out");
        configure("@in", "message.timestamp.after.max.ms", "86400000");
        if is_set_before_deploy {
            configure("@out", key, value);
        }
        server.apply_app(&build_passthrough_app(DLQ_MODE));
        configure("@out", key, value);
        assert_only_invalid_record_is_rejected(&server, invalid_fields.clone());
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_compacted_topic_rejects_only_the_record_without_a_key() {
    assert_rejected_by_topic_config("cleanup.policy", "compact", json!({"key": null}));
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_rejects_only_the_record_with_a_future_timestamp() {
    assert_rejected_by_topic_config(
        "message.timestamp.after.max.ms",
        "60000",
        json!({"timestamp": now_ms() + 1_800_000}),
    );
}

#[test]
#[ignore = "needs Kafka"]
fn a_lowered_size_limit_rejects_only_the_oversized_record() {
    assert_rejected_by_topic_config(
        "max.message.bytes",
        "100000",
        json!({"value": build_incompressible_string(150_000)}),
    );
}

#[test]
#[ignore = "needs Kafka and kcat"]
fn input_in_every_codec_is_read() {
    let server = TestServer::start_new(Backend::Kafka);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    // The events are repetitive, because a batch that does not shrink is sent uncompressed.
    let events = ["gzip", "snappy", "lz4", "zstd"].map(|codec| {
        let event = json!(codec.repeat(500)).to_string();
        run_kcat(&["-P", "-t", &server.expand_topic_prefix("@in"), "-p", "0", "-z", codec], &event);
        event
    });
    assert_eq!(server.wait_for_read_count(4), OutcomeCounts { delivered: 4, ..Default::default() });
    assert_eq!(server.consume_values("@out"), events);
}

#[test]
#[ignore = "needs Kafka"]
fn lag_reaches_zero_when_the_input_ends_in_aborted_records() {
    let server = TestServer::start_new(Backend::Kafka);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    let topic = server.expand_topic_prefix("@in");
    let producer: BaseProducer = build_client_config().set("transactional.id", &topic).create().unwrap();
    producer.init_transactions(KAFKA_TIMEOUT).unwrap();
    let write_uncommitted = |partition, value: &str| {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<str, str>::to(&topic).partition(partition).payload(value)).unwrap();
        producer.flush(KAFKA_TIMEOUT).unwrap();
    };
    write_uncommitted(0, "1");
    let mut consumer = server.spawn_command("kafka consumer-json --topic=@in --until-end");
    consumer.stderr.wait_for_line("open transaction");
    producer.commit_transaction(KAFKA_TIMEOUT).unwrap();
    assert_eq!(consumer.stdout.read_line(), "1");
    assert_eq!(consumer.process.wait_for_exit(), Some(0));
    for partition in [0, 1] {
        write_uncommitted(partition, "aborted");
        producer.abort_transaction(KAFKA_TIMEOUT).unwrap();
    }

    assert_eq!(server.consume_values("@in"), ["1"]);
    assert_eq!(server.wait_for_read_count(1), OutcomeCounts { delivered: 1, ..Default::default() });
    wait_until("no lag", || (server.get_job()["lag"] == 0).then_some(()));
    assert_eq!(server.consume_values("@out"), ["1"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_job_keeps_its_offsets_when_its_consumer_group_expires() {
    let mut server = TestServer::start_new(Backend::Kafka);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    server.produce_lines("@in", "1\n2\nbroken\n3");
    server.wait_for_job_state("CANCELED");
    server.broker().unwrap().expire_group();
    server.start(json!({}));

    server.apply_app(&build_passthrough_app(DLQ_MODE));
    assert_eq!(server.wait_for_read_count(4), OutcomeCounts { delivered: 3, dead_lettered: 1, ..Default::default() });
    assert_eq!(server.consume_values("@out"), ["1", "2", "3"]);
    assert_eq!(server.consume_values("@dlq"), ["broken"]);
}
