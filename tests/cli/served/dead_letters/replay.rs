//! Replaying and discarding the dead letters of stateless apps.

use serde_json::{Value, json};

use super::{apply_doubling_app, get_column};
use crate::served::processing::bad_records::start_server_with_small_topic;
use crate::served::support::*;

on_both_brokers!(
    dead_letters_are_replayed_with_a_fix_or_from_a_file_or_discarded,
    repeated_failed_replays_leave_one_dead_letter_without_duplicate_headers,
    replay_is_delivered_only_to_the_egress_that_rejected_the_event,
);

fn dead_letters_are_replayed_with_a_fix_or_from_a_file_or_discarded(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = apply_doubling_app(&server);
    app["ingresses"][0]["selector"] = build_inline_jslt("not(.isTest)");
    // Replays are exactly-once even if the job is not.
    app["settings"]["deliveryGuarantee"] = json!("AT_LEAST_ONCE");
    server.apply_app(&app);
    let (headers, timestamp) = (json!([["trace", {"base64": "/wA="}], ["none", null]]), now_ms() - 5000);
    let events = [r#"{"n": "x", "m": 1}"#, r#"{"n": 2"#, r#"{"isTest": true"#, "junk"];
    let records = events.map(|value| json!({"key": "k", "headers": headers, "timestamp": timestamp, "value": value}));
    server.produce_records("@in", &records);
    server.wait_for_read_count(4);

    let fix = r#"replay --fix={"n":.m}"#;
    assert_eq!(server.resolve_dead_letters("replay --dry-run"), json!({"failedAgain": 4}));
    let dry_run = server.assert_success(&format!("dead-letters {fix} --name=app --uid=E1 --dry-run"));
    // No other test asserts the exact text of a dry run.
    assert_eq!(dry_run.stdout, "E1 would receive {\"n\":2}\n1 dead letter: 1 would pass\n");
    assert_eq!(server.resolve_dead_letters("discard --dry-run"), json!({"discarded": 4}));
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: 4, ..Default::default() });
    assert_eq!(server.consume_records("@dlq").len(), 4);

    // If a fix fails, the new dead letter must keep the original event, including `m`.
    let failed_fix = server.resolve_dead_letters(r#"replay --uid=E1 --fix={"n":"y"}"#);
    assert_eq!(failed_fix, json!({"failedAgain": 1}));
    assert_eq!(server.resolve_dead_letters(fix), json!({"delivered": 1, "left": 3}));

    server.assert_success("dead-letters export --name=app --file=export.jsonl");
    let export = std::fs::read_to_string(server.resolve_path("export.jsonl")).unwrap();
    let mut lines = Vec::from_iter(export.lines().map(|line| line.parse::<Value>().unwrap()));
    let unfixable = lines.pop().unwrap();
    let fixed_lines = lines.into_iter().map(|mut line| {
        line["raw"] = json!(line["raw"].as_str().unwrap().to_owned() + "}");
        format!("{line:#}\n")
    });
    server.write_file("export.jsonl", String::from_iter(fixed_lines));
    let replay_from_file = || server.resolve_dead_letters("replay --file=export.jsonl");
    assert_eq!(replay_from_file(), json!({"delivered": 1, "filtered": 1}));
    assert_eq!(replay_from_file(), json!({"alreadyResolved": 2}));

    let id = unfixable["id"].as_str().unwrap();
    assert_eq!(server.resolve_dead_letters(&format!("discard --id={id}")), json!({"discarded": 1}));
    assert_eq!(server.resolve_dead_letters(&format!("replay --id={id}")), json!({"alreadyResolved": 1}));
    assert_eq!(server.run_dead_letters_command(&format!("show --id={id}"))["standing"], "discarded");
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { replayed: 3, discarded: 1, ..Default::default() });
    assert_eq!(server.consume_values("@out"), [r#"{"n":2}"#, r#"{"n":4}"#]);
    for record in server.consume_records("@out") {
        assert_eq!(json!([record["key"], record["headers"], record["timestamp"]]), json!(["k", headers, timestamp]));
    }
    assert_eq!(server.wait_for_read_count(4), OutcomeCounts { dead_lettered: 4, ..Default::default() });

    assert_eq!(server.list_internal_topics("resolutions").len(), 1);
    server.assert_success("processing-app delete --name=app");
    wait_until("the replay topics to be deleted", || {
        server.list_internal_topics("resolutions").is_empty().then_some(())
    });
}

fn repeated_failed_replays_leave_one_dead_letter_without_duplicate_headers(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    server.produce_records("@in", &[json!({"key": "k", "headers": [["custom", "1"]], "value": "{"})]);
    server.wait_for_read_count(1);
    for _ in 0..5 {
        assert_eq!(server.resolve_dead_letters("replay"), json!({"failedAgain": 1}));
    }
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: 1, ..Default::default() });
    assert_eq!(get_column(&server.run_dead_letters_command("list")["deadLetters"], "replays"), json!([5]));

    let [first, .., last] = &server.consume_records("@dlq")[..] else { panic!("expected at least two dead letters") };
    let headers = last["headers"].as_array().unwrap();
    for header in headers {
        assert_eq!(headers.iter().filter(|other| other[0] == header[0]).count(), 1, "{header}");
    }
    assert_eq!(json!([last["key"], last["value"], headers[0]]), json!(["k", "{", ["custom", "1"]]));
    assert_eq!(get_error_header(last, "replays"), "5");
    for name in ["topic", "partition", "offset", "timestamp", "first-processed"] {
        assert_eq!(get_error_header(last, name), get_error_header(first, name));
    }
}

fn replay_is_delivered_only_to_the_egress_that_rejected_the_event(backend: Backend) {
    let (server, limit) = start_server_with_small_topic(backend, "@small");
    let mut app = build_passthrough_app(DLQ_MODE);
    let split_parts = json!({"type": "jq-inline", "expression": ".parts[]"});
    app["egresses"].as_array_mut().unwrap().extend([
        json!({"uid": "E3", "type": "kafka", "topic": "@small", "transformer": split_parts}),
        json!({"uid": "E4", "type": "kafka", "topic": "@third"}),
    ]);
    server.apply_app(&app);
    server.produce_lines("@in", json!({"parts": ["a", "x".repeat(limit), "c"]}).to_string());
    server.wait_for_read_count(1);
    assert_eq!(server.run_dead_letters_command("list")["deadLetters"][0]["missed"], "E3#1");
    assert_eq!(server.resolve_dead_letters("replay --dry-run"), json!({"failedAgain": 1}));

    app["egresses"][2]["enabled"] = json!(false);
    server.apply_app(&app);
    assert_eq!(server.resolve_dead_letters("replay"), json!({"left": 1}));

    app["egresses"][2]["enabled"] = json!(true);
    app["egresses"][2]["transformer"]["expression"] = json!(".parts[][:2]");
    server.apply_app(&app);
    assert_eq!(server.resolve_dead_letters("replay"), json!({"delivered": 1}));
    assert_eq!(server.consume_values("@small"), [r#""a""#, r#""c""#, r#""xx""#]);
    assert_eq!(["@in", "@out", "@third"].map(|topic| server.consume_values(topic).len()), [1; 3]);
}

#[test]
fn pointer_dead_letter_resolves_to_its_source_record() {
    let (server, limit) = start_server_with_small_topic(Backend::Embedded, "@dlq");
    apply_doubling_app(&server);
    let event = json!({"n": "x", "m": 4, "text": "x".repeat(limit)}).to_string();
    server.produce_lines("@in", format!("{event}\n{event}"));
    server.wait_for_read_count(2);
    let details = server.run_dead_letters_command("show");
    assert_eq!(details["raw"], event);
    let replay = |filter: &str| server.resolve_dead_letters(&format!(r#"replay --fix={{"n":.m}} {filter}"#));
    assert_eq!(replay(&format!("--id={}", details["id"].as_str().unwrap())), json!({"delivered": 1}));

    server.assert_success("kafka topics delete --topic=@in");
    server.assert_success("kafka topics create --topic=@in");
    server.produce_lines("@in", "{\"n\": 1}\n{\"n\": 1}");
    server.wait_for_read_count(4);
    assert_eq!(replay(""), json!({"left": 1}));
    assert_eq!(server.consume_values("@out"), [8, 2, 2].map(|n| json!({"n": n}).to_string()));
}
