//! `kafka producer-json`, `consumer-json` and `topics`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::program::run_to_completion;
use crate::served::support::*;

on_both_brokers!(
    producer_preserves_order_across_batches,
    producer_sends_each_line_before_stdin_closes,
    consumer_starts_at_the_latest_offset_by_default,
    consumer_reads_a_new_topic_from_the_beginning,
    envelopes_copy_records_between_topics,
    producer_stops_at_the_first_invalid_record,
    topics_are_created_listed_and_deleted,
);

fn producer_preserves_order_across_batches(backend: Backend) {
    let server = TestServer::start_new(backend);
    let padding = "x".repeat(500);
    let events: String = (0..30_000).map(|n| format!("{{\"n\":{n},\"padding\":\"{padding}\"}}\n")).collect();
    let stderr = server.assert_success_with_input("kafka producer-json --topic=@t", &events).stderr;
    assert_contains(&stderr, &server.expand_topic_prefix("Created topic \"@t\""));
    assert_contains(&stderr, "Sent 30000 events");
    assert!(server.assert_success("kafka consumer-json --topic=@t --from-beginning --until-end").stdout == events);

    // Closing stdout early, as `| head -1` does, is not an error.
    let mut consumer = server.build_command("kafka consumer-json --topic=@t --from-beginning");
    let mut consumer = ChildProcess(consumer.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let first = BufReader::new(consumer.0.stdout.take().unwrap()).lines().next();
    assert_contains(&first.unwrap().unwrap(), "\"n\":0,");
    assert_eq!(consumer.wait_for_exit(), Some(0));
}

fn producer_sends_each_line_before_stdin_closes(backend: Backend) {
    let server = TestServer::start_new(backend);
    let consumer = server.spawn_consumer("--topic=@t");
    let mut producer = server.spawn_command("kafka producer-json --topic=@t");
    let mut stdin = producer.process.0.stdin.take().unwrap();
    for line in [r#"{"n": 1}"#, "not JSON", r#"{"n": 2}"#] {
        writeln!(stdin, "{line}").unwrap();
        assert_eq!(consumer.stdout.read_line(), line);
    }
    drop(stdin);
    assert_eq!(producer.process.wait_for_exit(), Some(0));
}

fn consumer_starts_at_the_latest_offset_by_default(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.produce_lines("@t", "1\n2");
    let mut consumer = server.spawn_consumer("--topic=@t --max-messages=1");
    server.produce_lines("@t", "3\n4");
    assert_eq!(consumer.stdout.read_line(), "3");
    assert_eq!(consumer.process.wait_for_exit(), Some(0));
    let first = server.assert_success("kafka consumer-json --topic=@t --from-beginning --max-messages=3");
    assert_eq!(first.stdout, "1\n2\n3\n");
}

fn consumer_reads_a_new_topic_from_the_beginning(backend: Backend) {
    let server = TestServer::start_new(backend);
    let consumer = server.spawn_consumer("--topic=@t");
    server.produce_lines("@t", "1");
    assert_eq!(consumer.stdout.read_line(), "1");
    server.assert_success("kafka topics delete --topic=@t");
    server.produce_lines("@t", "2\n3");
    assert_eq!([consumer.stdout.read_line(), consumer.stdout.read_line()], ["2", "3"]);
}

#[test]
#[ignore = "needs Kafka"]
fn consumer_discovers_added_partitions() {
    let server = TestServer::start_new(Backend::Kafka);
    server.assert_success("kafka topics create --topic=@t --partitions=1");
    let consumer = server.spawn_consumer("--topic=@t");
    server.broker().unwrap().increase_partitions(&server.expand_topic_prefix("@t"), 2);
    wait_until("the new partition", || {
        let output = run_to_completion(&mut server.build_command("kafka producer-json --topic=@t --partition=1"), "1");
        (output.exit_code == 0).then_some(())
    });
    assert_eq!(consumer.stdout.read_line(), "1");
}

fn envelopes_copy_records_between_topics(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.assert_success("kafka topics create --topic=@copy --partitions=1");
    let (timestamp, binary) = (now_ms(), json!({"base64": "/wA="}));
    let build_envelope = |topic: &str, partition: i32, offset: i64, key: Value, value: Value| {
        json!({
            "topic": server.expand_topic_prefix(topic), "partition": partition, "offset": offset, "timestamp": timestamp,
            "key": key, "headers": [["h", binary], ["h", null]], "value": value,
        })
    };
    let build_envelopes = |topic, partition| {
        vec![
            build_envelope(topic, partition, 0, json!(null), json!("{\n  \"a\": 1\n}")),
            build_envelope(topic, partition, 1, binary.clone(), json!(null)),
            build_envelope(topic, partition, 2, json!(""), json!("two\nlines")),
        ]
    };
    server.produce_records("@t", &build_envelopes("@t", 3));
    assert_eq!(server.consume_records("@t"), build_envelopes("@t", 3));
    server.produce_records("@copy", &server.consume_records("@t"));
    assert_eq!(server.consume_records("@copy"), build_envelopes("@copy", 0));
    let raw_output = server.assert_success("kafka consumer-json --topic=@t --until-end").stdout;
    assert_eq!(raw_output, "{\"a\": 1}\nnull\ntwo\nlines\n");
}

fn producer_stops_at_the_first_invalid_record(backend: Backend) {
    let mut server = TestServer::new(backend);
    server.start(json!({"limits": {"eventBytes": 100}}));
    let oversized_value = "9".repeat(101);
    let cases = [
        ("", format!("1\n{oversized_value}\n3"), "eventBytes"),
        ("--envelope", format!("{{\"value\":\"1\"}}\n{{\"value\":\"{oversized_value}\"}}"), "eventBytes"),
        (
            "--envelope",
            "{\"value\":\"1\"}\n{\"value\":\"2\",\"partition\":4}\n{\"value\":\"3\"}".into(),
            "no partition 4",
        ),
        ("--envelope", "{\"value\":\"1\"}\n{\"key\":\"k\"}".into(), "missing field `value`"),
    ];
    for (flags, events, expected_error) in &cases {
        server.write_file("events", events);
        let output = server.run_command(&format!("kafka producer-json --topic=@t --file=events {flags}"));
        for expected in [expected_error, "events:2:", "Sent 1 event "] {
            assert_contains(&output.stderr, expected);
        }
        assert_eq!(output.exit_code, 1);
    }
    assert_eq!(server.consume_values("@t"), vec!["1"; cases.len()]);
}

#[test]
fn event_without_a_key_is_produced_with_a_warning() {
    let server = TestServer::start_new(Backend::Embedded);
    server.assert_success("kafka topics create --topic=t --partitions=1");
    let events = "{\"id\": 228930314431312345}\n{\"other\": 1}\nnot JSON\n{\"id\": \"a\"}";
    let stderr = server.assert_success_with_input("kafka producer-json --topic=t --key=.id", events).stderr;
    assert_contains(&stderr, "2 events");
    assert_contains(&stderr, "standard input:2");
    let keys: Vec<_> = server.consume_records("t").iter().map(|record| record["key"].clone()).collect();
    assert_eq!(json!(keys), json!(["228930314431312345", null, null, "a"]));
    server.assert_failure("kafka producer-json --topic=t --key=.id+", 2, "--key:1:");
}

fn topics_are_created_listed_and_deleted(backend: Backend) {
    let server = TestServer::start_new(backend);
    let get_partition_count = || {
        let list = server.run_json_command("kafka topics list");
        let topic = list["topics"].as_array()?.iter().find(|topic| topic["name"] == server.expand_topic_prefix("@t"));
        topic?["partitions"].as_u64()
    };
    server.assert_failure("kafka producer-json --topic=@t --file=missing", 1, "cannot read missing");
    assert_eq!(get_partition_count(), None);
    server.assert_success("kafka topics create --topic=@t --partitions=3");
    assert_contains(&server.assert_success("kafka topics create --topic=@t").stderr, "already exists");
    server.assert_failure("kafka topics create --topic=@t --partitions=5", 1, "with 3 partitions");
    server.assert_failure("kafka topics create --topic=@u --partitions=0", 2, "1 to 10000");
    server.assert_failure("kafka topics create --topic=a/b", 2, "\"a/b\"");
    server.assert_failure("kafka producer-json --topic=@t --partition=3", 2, "0 to 2");
    assert_eq!(get_partition_count(), Some(3));
    server.assert_success("kafka topics delete --topic=@t");
    wait_until("the topic to be deleted", || get_partition_count().is_none().then_some(()));
    server.assert_failure("kafka topics delete --topic=@t", 1, "does not exist");
}
