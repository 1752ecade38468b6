//! A malformed event among valid ones, in each error mode, end to end through the CLI.

use serde_json::{Value, json};

use crate::served::support::*;

on_both_brokers!(
    skip_mode_logs_the_error_and_continues,
    dlq_mode_dead_letters_the_original_bytes,
    default_mode_cancels_the_job_until_a_fix_is_deployed,
    resume_can_skip_the_failed_event,
    only_verbose_logs_contain_event_content,
);

const FIRST_DONE_ORDER: &str = r#"{"kind": "order", "id": 1, "status": "ORDER_DONE"}"#;
const OPEN_ORDER: &str = r#"{"kind": "order", "id": 2, "status": "ORDER_OPEN"}"#;
const MALFORMED_ORDER: &str = r#"{"kind": "order", "id": 3, "status": "ORDER_DONE""#;
const LAST_DONE_ORDER: &str = r#"{"kind": "order", "id": 4, "status": "ORDER_DONE"}"#;

fn import_and_deploy(server: &TestServer, mode: Option<&str>) {
    let mut config = json!({
        "ingresses": [{
            "uid": "I0001", "type": "kafka", "topic": "@icp4ba-bai-order",
            "selector": {"type": "jslt-inline", "expression": "test(.kind, \"order\")"},
        }],
        "egresses": [
            {
                "uid": "E0001", "type": "kafka", "topic": "@icp4ba-bai-order-completed", "enabled": true,
                "selector": {"type": "jslt-file", "filename": "filter-egress.jslt"},
            },
            {
                "uid": "E0002", "type": "kafka", "topic": "@icp4ba-bai-order-dlq", "enabled": true,
                "kind": "deadLetterQueue",
            },
        ],
    });
    if let Some(mode) = mode {
        config["settings"] = json!({"deserializationErrorMode": mode});
    }
    server.write_app("test-app", &config);
    server.write_file("test-app/filter-egress.jslt", r#"test(.status, "ORDER_DONE")"#);
    server.assert_success("processing-conf import --name=test-app --directory=./test-app");
    server.assert_success("processing-app deploy --name=test-app");
}

/// Returns the server and a consumer of completed orders whose first line was already read.
fn deploy_and_produce_orders(backend: Backend, mode: Option<&str>) -> (TestServer, BackgroundCommand) {
    let server = TestServer::start_new(backend);
    server.write_file(
        "test-data/order.events.txt",
        [FIRST_DONE_ORDER, OPEN_ORDER, MALFORMED_ORDER, LAST_DONE_ORDER].join("\n"),
    );
    server.assert_success("processing-app create --name=test-app");
    import_and_deploy(&server, mode);
    let consumer = server.spawn_consumer("--topic=@icp4ba-bai-order-completed");
    server.assert_success("kafka producer-json --topic=@icp4ba-bai-order --file=./test-data/order.events.txt");
    assert_eq!(consumer.stdout.read_line(), FIRST_DONE_ORDER);
    (server, consumer)
}

fn consume_completed_orders(server: &TestServer) -> Vec<Value> {
    server.consume_values("@icp4ba-bai-order-completed")
}

fn skip_mode_logs_the_error_and_continues(backend: Backend) {
    let (server, consumer) = deploy_and_produce_orders(backend, Some(SKIP_MODE));
    assert_eq!(consumer.stdout.read_line(), LAST_DONE_ORDER);
    assert_eq!(
        server.wait_for_read_count(4),
        OutcomeCounts { delivered: 2, filtered: 1, skipped: 1, ..Default::default() }
    );
    assert_contains(&server.assert_success("processing-jobs list").stdout, "RUNNING");
    wait_until("the error in the log", || server.read_log().contains("(invalid-json)").then_some(()));
    assert_contains(&server.read_log(), "offset 2");
}

fn dlq_mode_dead_letters_the_original_bytes(backend: Backend) {
    let (server, consumer) = deploy_and_produce_orders(backend, Some(DLQ_MODE));
    assert_eq!(consumer.stdout.read_line(), LAST_DONE_ORDER);
    assert_eq!(
        server.wait_for_read_count(4),
        OutcomeCounts { delivered: 2, filtered: 1, dead_lettered: 1, ..Default::default() }
    );
    assert_contains(&server.assert_success("processing-jobs list").stdout, "RUNNING");

    let raw_output = server.assert_success("kafka consumer-json --topic=@icp4ba-bai-order-dlq --until-end");
    assert_eq!(raw_output.stdout, format!("{MALFORMED_ORDER}\n"));
    let dead_letter = &server.consume_records("@icp4ba-bai-order-dlq")[0];
    let headers =
        ["app", "version", "partition", "offset", "stage", "uid"].map(|name| get_error_header(dead_letter, name));
    assert_eq!(headers, ["test-app", "1", "0", "2", "deserialize", "I0001"]);
}

fn default_mode_cancels_the_job_until_a_fix_is_deployed(backend: Backend) {
    let (mut server, _consumer) = deploy_and_produce_orders(backend, None);
    server.wait_for_job_state("CANCELED");
    for restart in [false, true] {
        if restart {
            server.start(json!({}));
        }
        let job_table = server.assert_success("processing-jobs list").stdout;
        for expected in ["CANCELED", "offset 2", "(invalid-json)"] {
            assert_contains(&job_table, expected);
        }
        assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 1, filtered: 1, ..Default::default() });
        assert_eq!(server.get_job()["lag"], 2);
        assert_eq!(consume_completed_orders(&server), [FIRST_DONE_ORDER]);
    }

    import_and_deploy(&server, Some(SKIP_MODE));
    assert_eq!(
        server.wait_for_read_count(4),
        OutcomeCounts { delivered: 2, filtered: 1, skipped: 1, ..Default::default() }
    );
    assert_eq!(server.get_job()["state"], "RUNNING");
    assert_eq!(consume_completed_orders(&server), [FIRST_DONE_ORDER, LAST_DONE_ORDER]);
}

fn resume_can_skip_the_failed_event(backend: Backend) {
    let (server, consumer) = deploy_and_produce_orders(backend, None);
    server.wait_for_job_state("CANCELED");
    server.assert_success("processing-jobs resume --name=test-app");
    server.wait_for_job_state("CANCELED");
    assert_eq!(consume_completed_orders(&server), [FIRST_DONE_ORDER]);

    server.assert_success("processing-jobs resume --name=test-app --skip-failed");
    assert_eq!(consumer.stdout.read_line(), LAST_DONE_ORDER);
    assert_eq!(
        server.wait_for_read_count(4),
        OutcomeCounts { delivered: 2, filtered: 1, skipped: 1, ..Default::default() }
    );

    server.produce_lines("@icp4ba-bai-order", MALFORMED_ORDER);
    assert_contains(server.wait_for_job_state("CANCELED")["error"].as_str().unwrap(), "offset 4");
}

fn only_verbose_logs_contain_event_content(backend: Backend) {
    let server = TestServer::start_new(backend);
    for (read_count, mode, verbose) in [(1, SKIP_MODE, false), (2, DLQ_MODE, false), (3, SKIP_MODE, true)] {
        let mut app = build_passthrough_app(mode);
        app["egresses"][0]["transformer"] = build_inline_jslt("number(.card)");
        app["settings"]["verboseLogs"] = json!(verbose);
        server.apply_app(&app);
        server.produce_lines("@in", json!({"card": format!("secret-{read_count}")}).to_string());
        server.wait_for_read_count(read_count);
    }
    wait_until("the verbose log line", || server.read_log().contains("secret-3").then_some(()));
    let log = server.read_log();
    assert!(!log.contains("secret-1") && !log.contains("secret-2"), "{log}");
    assert_contains(get_error_header(&server.consume_records("@dlq")[0], "message"), "secret-2");
}
