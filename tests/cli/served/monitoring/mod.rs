//! Observability: metrics, traces and the log.

mod metrics;
mod traces;

use serde_json::{Value, json};

use crate::served::support::*;

#[test]
fn json_log_has_one_object_per_line_and_no_event_content() {
    let mut server = TestServer::new(Backend::Embedded);
    server.start_with_flags(json!({}), "--log-format=json");
    server.apply_app(&build_passthrough_app(SKIP_MODE));
    server.produce_records("@in", &[json!({"value": "{\"secret\n"})]);
    server.wait_for_read_count(1);
    server.stop();

    let log = server.read_log();
    let lines = log.lines().map(|line| serde_json::from_str(line).expect(line));
    let lines: Vec<Value> = lines.collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string()));
    let is_skip = |line: &&Value| line["message"].as_str().unwrap().contains("skipped");
    assert_eq!(lines.iter().find(is_skip).expect(&log)["app"], "app");
    assert!(!log.contains("secret"), "{log}");
}
