//! `processing-app diff`: compares a new version with the deployed one on recent input events.

use serde_json::{Value, json};

use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(changes_are_counted_by_field_on_the_latest_events);

const DIFF: &str = "processing-app diff --name=app --directory=new";

/// Formats each change as its uid, field, kind and event count.
fn format_changes(diff: &Value) -> Vec<String> {
    let format_change = |change: &Value| {
        let cells = ["uid", "field", "change", "events"].map(|name| change[name].to_string());
        cells.join(" ").replace('"', "")
    };
    diff["changes"].as_array().unwrap().iter().map(format_change).collect()
}

fn changes_are_counted_by_field_on_the_latest_events(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_passthrough_app(CANCEL_MODE);
    app["egresses"][0]["transformer"] = build_inline_jslt(r#"{"n": .n, "old": 1, "items": [.n, .n]}"#);
    server.apply_app(&app);
    server.write_app("new", &app);
    assert_contains(&server.assert_success(DIFF).stderr, "no events");

    let now = now_ms();
    let build_record = |index: i64| {
        let value = json!({"n": index}).to_string();
        json!({"partition": index % 4, "timestamp": now - 100 + index, "key": "k", "value": value})
    };
    server.produce_records("@in", &Vec::from_iter((0..30).map(build_record)));
    server.wait_for_read_count(30);
    let report = server.assert_success(DIFF).stdout;
    assert!(report.starts_with("0 of the last 30 ") && report.ends_with(" version 1\n"), "{report}");
    assert_eq!(report.lines().count(), 1, "{report}");

    app["egresses"][0]["selector"] = build_inline_jslt(".n != 29");
    app["egresses"][0]["key"] = build_inline_jslt(r#"if (.n == 27) "other" else "k""#);
    app["egresses"][0]["transformer"] = build_inline_jslt(
        r#"if (.n < 21) error("too old")
        else {"items": [for ([1, 2]) 0], "n": .n, "new": if (.n > 26) true}"#,
    );
    server.write_app("new", &app);
    let diff = server.run_json_command(&format!("{DIFF} --last=10"));
    assert_eq!(
        format_changes(&diff),
        [
            "E1 .items[] changed 8",
            "E1 .old removed 8",
            "E1 .new added 2",
            "E1 record removed 2",
            "E1 error added 1",
            "E1 key changed 1",
        ]
    );
    let example = json!({
        "topic": server.expand_topic_prefix("@in"), "partition": 3, "offset": 6, "before": "k", "after": "other",
    });
    assert_eq!(diff["changes"][5]["example"], example);
    assert_eq!([&diff["events"], &diff["changedEvents"]], [10, 10]);
    assert_contains(&server.assert_success(DIFF).stdout, r#""k" → "other""#);

    assert_eq!(server.consume_values("@out").len(), 30);
    let description = server.run_json_command("processing-app describe --name=app");
    assert_eq!(description["latestVersion"], 1);
}

#[test]
fn diff_compares_summaries_and_rejects_invalid_arguments() {
    let server = TestServer::start_new(Backend::Embedded);
    let mut app = build_summing_app(DLQ_MODE);
    get_first_operation(&mut app)["emit"] = json!("completed");
    get_first_operation(&mut app)["conditions"]["delay"] = json!(3_600_000);
    server.apply_app(&app);
    server.produce_events(&[build_sum_event("a", 1, 1, false), build_sum_event("a", 2, 2, true)]);

    app["egresses"][0]["transformer"] = build_inline_jslt(r#"{"sum": .sum * 10, *: .}"#);
    server.write_app("new", &app);
    let diff = server.run_json_command(DIFF);
    assert_eq!(format_changes(&diff), ["E1 .sum changed 1"]);
    assert_eq!(diff["changes"][0]["example"]["after"], 30);

    server.assert_failure(&format!("{DIFF} --last=0"), 2, "`last`");
    server.assert_failure(&DIFF.replace("=app", "=other"), 1, "no app \"other\"");
    app["egresses"][0]["transformer"] = build_inline_jslt("{");
    server.write_app("new", &app);
    server.assert_failure(DIFF, 2, "processing-conf.json:");
}
