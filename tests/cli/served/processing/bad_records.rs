//! Malformed and edge-case records, and their dead letters.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::served::support::*;

on_both_brokers!(
    a_null_value_is_a_tombstone_and_an_empty_one_an_error,
    keys_headers_and_values_are_preserved_byte_for_byte,
    an_oversized_dead_letter_is_replaced_by_a_pointer,
    a_missing_dlq_topic_blocks_the_job_at_the_failed_event,
    a_dead_letter_has_the_current_time_as_its_timestamp,
    a_dlq_may_have_fewer_partitions_than_the_input,
    a_dead_letter_above_the_nesting_limit_names_it_and_can_be_shown,
);

fn encode_base64(bytes: &[u8]) -> Value {
    json!({"base64": BASE64_STANDARD.encode(bytes)})
}

fn a_null_value_is_a_tombstone_and_an_empty_one_an_error(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_passthrough_app(DLQ_MODE);
    server.apply_app(&app);
    server.produce_records("@in", &[json!({"key": "gone", "value": null}), json!({"key": "", "value": ""})]);
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { tombstones: 1, dead_lettered: 1, ..Default::default() });
    let dead_letter = &server.consume_records("@dlq")[0];
    assert_eq!((&dead_letter["key"], &dead_letter["value"]), (&json!(""), &json!("")));
    assert_eq!(get_error_header(dead_letter, "stage"), "deserialize");
    assert!(server.consume_records("@out").is_empty());

    app["ingresses"][0]["tombstones"] = json!("forward");
    server.apply_app(&app);
    server.produce_records("@in", &[json!({"key": "gone", "value": null})]);
    server.wait_for_read_count(3);
    let output = server.consume_records("@out");
    assert_eq!((output.len(), &output[0]["key"], &output[0]["value"]), (1, &json!("gone"), &Value::Null));
}

fn keys_headers_and_values_are_preserved_byte_for_byte(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    let headers =
        json!([["twice", "1"], [encode_base64(b"\xffname"), encode_base64(b"\0\xfe")], ["none", null], ["twice", ""]]);
    let (key, timestamp) = (encode_base64(b"\x80{key"), now_ms() - 1000);
    let (invalid_value, valid_value) =
        (encode_base64(b"{\"unread\": \"\xff\"}"), json!("{ \"n\": 106.000000000000000001 }"));
    let build_record = |value| json!({"key": key, "headers": headers, "timestamp": timestamp, "value": value});
    server.produce_records("@in", &[build_record(&invalid_value), build_record(&valid_value)]);
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 1, dead_lettered: 1, ..Default::default() });

    let (output, dead_letter) = (&server.consume_records("@out")[0], &server.consume_records("@dlq")[0]);
    assert_eq!((&output["key"], &output["headers"], &output["value"]), (&key, &headers, &valid_value));
    assert_eq!(output["timestamp"], timestamp);
    assert_eq!((&dead_letter["key"], &dead_letter["value"]), (&key, &invalid_value));
    assert_eq!(dead_letter["headers"].as_array().unwrap()[..4], headers.as_array().unwrap()[..]);
}

/// Starts a server where `topic` has a low record size limit, and returns that limit in bytes.
pub fn start_server_with_small_topic(backend: Backend, topic: &str) -> (TestServer, usize) {
    let mut server = TestServer::new(backend);
    server.start(json!({"limits": {"eventBytes": 1024}}));
    let created = server.run_json_command(&format!("kafka topics create --topic={topic}"));
    server.start(json!({}));
    (server, created["topic"]["maxRecordBytes"].as_u64().unwrap() as usize)
}

fn an_oversized_dead_letter_is_replaced_by_a_pointer(backend: Backend) {
    let (server, limit) = start_server_with_small_topic(backend, "@dlq");
    // The event fits into `@dlq`, but not together with the headers of a dead letter.
    let event = "x".repeat(limit - 200);
    server.produce_lines("@dlq", &event);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    server.produce_lines("@in", format!("{event}\n{{}}"));
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 1, dead_lettered: 1, ..Default::default() });

    let records = server.consume_records("@dlq");
    let dead_letter = records.iter().find(|record| record["value"] != event).unwrap();
    assert_eq!(get_error_header(dead_letter, "pointer"), "true");
    let pointer: Value = serde_json::from_str(dead_letter["value"].as_str().unwrap()).unwrap();
    assert_eq!(pointer["pointer"], json!({"topic": server.expand_topic_prefix("@in"), "partition": 0, "offset": 0}));
}

fn a_missing_dlq_topic_blocks_the_job_at_the_failed_event(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    server.produce_lines("@in", "1");
    server.wait_for_read_count(1);
    server.assert_success("kafka topics delete --topic=@dlq");
    server.produce_lines("@in", "broken\n2");
    let job = wait_until("the job to report the missing topic", || {
        Some(server.get_job()).filter(|job| job["error"].to_string().contains(&server.expand_topic_prefix("@dlq")))
    });
    assert_eq!((&job["state"], &job["lag"]), (&json!("RESTARTING"), &json!(2)));
    assert_eq!(server.wait_for_read_count(1), OutcomeCounts { delivered: 1, ..Default::default() });

    server.assert_success("kafka topics create --topic=@dlq");
    assert_eq!(server.wait_for_read_count(3), OutcomeCounts { delivered: 2, dead_lettered: 1, ..Default::default() });
    server.wait_for_job_state("RUNNING");
    assert_eq!(server.consume_values("@dlq"), ["broken"]);
    assert_eq!(server.consume_values("@out"), ["1", "2"]);
}

fn a_dead_letter_has_the_current_time_as_its_timestamp(backend: Backend) {
    const DAY_MS: i64 = 86_400_000;
    let mut server = TestServer::new(backend);
    server.start(json!({"topics": {"retention": "1d"}}));
    assert_eq!(server.run_json_command("kafka topics create --topic=@dlq")["topic"]["retentionMs"], DAY_MS);
    server.start(json!({"topics": {"retention": "90d"}}));
    server.apply_app(&build_passthrough_app(DLQ_MODE));

    let now = now_ms();
    server.produce_records("@in", &[json!({"value": "broken", "timestamp": now - 30 * DAY_MS})]);
    server.wait_for_read_count(1);
    let dead_letter = &server.consume_records("@dlq")[0];
    assert!(dead_letter["timestamp"].as_i64().unwrap() >= now, "{dead_letter}");
    assert_eq!(get_error_header(dead_letter, "timestamp"), (now - 30 * DAY_MS).to_string());
}

fn a_dlq_may_have_fewer_partitions_than_the_input(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.assert_success("kafka topics create --topic=@in --partitions=8");
    server.assert_success("kafka topics create --topic=@dlq --partitions=1");
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    server.assert_success_with_input("kafka producer-json --topic=@in --partition=7", "broken");
    assert_eq!(server.wait_for_read_count(1), OutcomeCounts { dead_lettered: 1, ..Default::default() });
    assert_eq!(get_error_header(&server.consume_records("@dlq")[0], "partition"), "7");
}

fn a_dead_letter_above_the_nesting_limit_names_it_and_can_be_shown(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    let nested_event = "[".repeat(100_000);
    server.produce_records("@in", &[json!({"value": nested_event}), json!({"value": "1"})]);
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 1, dead_lettered: 1, ..Default::default() });
    assert_contains(get_error_header(&server.consume_records("@dlq")[0], "message"), "`nesting`");
    assert_eq!(server.run_dead_letters_command("show")["raw"], nested_event);
}
