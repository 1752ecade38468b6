//! Ingress topics, `startFrom`, `stopAt` and `errorBudget` in the commands that need no server.

use serde_json::{Value, json};

use crate::local_app::{LocalApp, build_config, build_inline_jslt, parse_json_lines};

/// Builds an app whose ingress has `overrides`, and no default `topic`.
fn build_ingress_config(overrides: Value) -> Value {
    let has_topic = overrides.get("topic").is_some();
    let mut app = build_config(overrides, json!({}));
    if !has_topic {
        app["ingresses"][0].as_object_mut().unwrap().remove("topic");
    }
    app
}

#[track_caller]
fn assert_single_error(app: &Value, fragment: &str) {
    LocalApp::with_config(format!("{app:#}")).assert_single_error(fragment);
}

#[test]
fn each_invalid_topic_selection_reports_exactly_one_error() {
    for (overrides, fragment) in [
        (json!({}), "`topic` is missing"),
        (json!({"topci": "a"}), "`topic`?"),
        (json!({"topic": "a", "topics": ["b"]}), "`topic` and `topics`"),
        (json!({"topics": []}), "`topics` is empty"),
        (json!({"topics": ["a", "a"]}), "`a` is read twice"),
        (json!({"topics": ["a", "b c"]}), "valid topic name"),
        (json!({"topics": ["a", "out"]}), "loop"),
        (json!({"topicPattern": ""}), "empty"),
        (json!({"topicPattern": "*"}), "pattern cannot be used"),
        (json!({"topicPattern": "a)|(b"}), "pattern cannot be used"),
        (json!({"topicPattern": "d.*"}), "matches `dlq`"),
        (json!({"topicPattern": "in|out"}), "(?!out$)"),
        (json!({"topics": ["a"], "partitions": [0]}), "with `topic`"),
        (json!({"topic": "a", "partitions": []}), "`partitions` is empty"),
        (json!({"topic": "a", "partitions": [1, 1]}), "partition 1"),
        (json!({"topic": "a", "partitions": [0, -1]}), "cannot be -1"),
        (json!({"topic": "a", "partitions": [3e9]}), "2147483647"),
    ] {
        assert_single_error(&build_ingress_config(overrides), fragment);
    }
    for (overrides, fragment) in
        [(json!({"topic": "ab"}), "matches `ab`"), (json!({"topicPattern": "a.*"}), "two ingresses")]
    {
        let (mut app, mut other) =
            (build_ingress_config(json!({"topicPattern": "a.*"})), build_ingress_config(overrides));
        other["ingresses"][0]["uid"] = json!("OTHER");
        let ingresses = app["ingresses"].as_array_mut().unwrap();
        ingresses.push(other["ingresses"][0].take());
        assert_single_error(&app, fragment);
    }
}

#[test]
fn each_invalid_start_from_or_stop_at_reports_exactly_one_error() {
    let noon = json!({"timestamp": "2026-05-07T12:00:00+02:00"});
    let build_offsets = |offsets: Value| json!({"offsets": offsets});
    for (start, stop, fragment) in [
        (json!("lastest"), Value::Null, "`latest`?"),
        (json!({}), Value::Null, "where to start"),
        (json!({"timestmap": 0}), Value::Null, "`timestamp`?"),
        (json!({"timestamp": 1_778_000_000}), Value::Null, "valid timestamp"),
        (json!({"timestamp": "2026-05-07"}), Value::Null, "valid timestamp"),
        (json!({"timestamp": 0, "group": "g"}), Value::Null, "both"),
        (json!({"timestamp": 0, "fallback": "latest"}), Value::Null, "with `group`"),
        (json!({"group": ""}), Value::Null, "group id"),
        (build_offsets(json!({"x": {"0": 1}})), Value::Null, "`x`"),
        (build_offsets(json!({"in": {"00": 1}})), Value::Null, "partition number"),
        (build_offsets(json!({"in": {"1": 1}})), Value::Null, "`partitions`"),
        (build_offsets(json!({"in": {"0": -1}})), Value::Null, "cannot be -1"),
        (build_offsets(json!({"in": [1]})), Value::Null, "an array"),
        (Value::Null, json!("earliest"), "`stopAt` cannot be `earliest`"),
        (Value::Null, json!({}), "where to stop"),
        (noon.clone(), noon, "after `startFrom`"),
    ] {
        let overrides = json!({"topic": "in", "partitions": [0], "startFrom": start, "stopAt": stop});
        assert_single_error(&build_ingress_config(overrides), fragment);
    }
}

#[test]
fn the_topic_flag_sets_the_input_topic_of_a_run() {
    let mut app = build_ingress_config(json!({"topicPattern": "(?!dlq$|out$).*", "startFrom": "latest"}));
    app["egresses"][0]["transformer"] = build_inline_jslt("$kafka.topic");
    let app = LocalApp::with_config(app.to_string());
    assert_eq!(app.process_events("1").len(), 1);
    let result = app.run_command("processing-app run --topic=outer", "1");
    assert_eq!(parse_json_lines(&result.stdout)[0]["value"], "outer");
    let result = app.run_command("processing-app explain --topic=out", "1");
    assert!(result.exit_code == 2 && result.stderr.contains("\"out\""), "{result:?}");
}

fn build_budget_config(budget: Value) -> Value {
    let mut app = build_config(json!({}), json!({}));
    app["settings"]["errorBudget"] = budget;
    app
}

#[test]
fn each_invalid_error_budget_reports_exactly_one_error() {
    for (budget, fragment) in [
        (json!({}), "`ratio` is missing"),
        (json!({"ratio": 5}), "0 to 1"),
        (json!({"ratio": "5%"}), "write a number"),
        (json!({"ratio": 0.1, "window": 0}), "valid duration"),
        (json!({"ratio": 0.1, "minEvents": 0.5}), "whole number"),
    ] {
        assert_single_error(&build_budget_config(budget), fragment);
    }
}

#[test]
fn a_run_is_canceled_at_the_event_that_exceeds_the_error_budget() {
    let budget = json!({"ratio": 0.5, "minEvents": 4});
    let app = LocalApp::with_config(build_budget_config(budget).to_string());
    assert_eq!(app.process_events("x\nx\n1\n1\n1\nx").len(), 6);
    let result = app.run_command("processing-app run", "x\nx\n1\n1\nx\n1");
    assert_eq!((result.exit_code, parse_json_lines(&result.stdout).len()), (1, 5));
    for fragment in [":5: ", "CANCELED", "`errorBudget`", "3 of the last 5"] {
        assert!(result.stderr.contains(fragment), "{result:?}");
    }
}
