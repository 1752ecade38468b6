//! An event and an app of the maximum size fit into the server's topics.

use serde_json::json;

use crate::limits::{DEFAULT_LIMIT_BYTES, build_json_string};
use crate::served::support::*;

on_both_brokers!(max_size_event_is_delivered_or_dead_lettered_intact, max_size_app_is_exported_intact);

fn max_size_event_is_delivered_or_dead_lettered_intact(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    let valid = build_json_string(DEFAULT_LIMIT_BYTES) + "\n";
    let malformed = valid.replacen('"', "?", 1);
    server.assert_success_with_input("kafka producer-json --topic=@in --format=lines", [&*valid, &malformed].concat());
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 1, dead_lettered: 1, ..Default::default() });
    for (topic, event) in [("@out", valid), ("@dlq", malformed)] {
        let output = server.assert_success(&format!("kafka consumer-json --topic={topic} --until-end"));
        assert!(output.stdout == event, "{topic} contains different bytes");
    }
}

fn max_size_app_is_exported_intact(backend: Backend) {
    let mut server = TestServer::new(backend);
    // This is twice Kafka's default record size limit, but small enough for a debug build to import quickly.
    let max_app_bytes = 2 << 20;
    server.start(json!({"limits": {"appBytes": max_app_bytes}}));
    server.write_app("app", &build_passthrough_app(SKIP_MODE));
    let conf_metadata = server.resolve_path("app/processing-conf.json").metadata().unwrap();
    // File names count towards the limit.
    let padding_size = max_app_bytes - "processing-conf.json".len() - "padding".len() - conf_metadata.len() as usize;
    let padding = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(padding_size + 1));
    let apply = "processing-app apply --name=app --directory=app";
    server.write_file("app/padding", &padding);
    server.assert_failure(apply, 2, "limit `appBytes`");
    server.write_file("app/padding", &padding[..padding_size]);
    server.assert_success(apply);
    server.assert_success("processing-conf export --name=app --directory=copy");
    assert!(std::fs::read(server.resolve_path("copy/padding")).unwrap() == padding[..padding_size]);
}
