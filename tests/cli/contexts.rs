//! Outputs of `duration` and `custom` operations in `processing-app run` and `explain`.

use serde_json::{Value, json};

use crate::local_app::{LocalApp, build_config, build_inline_jslt};

fn build_operation_config(overrides: Value) -> Value {
    let mut operation = json!({"uid": "OP", "type": "custom", "name": "op", "egressRefs": ["out"]});
    operation.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    let mut config = build_config(json!({}), json!({"name": "out"}));
    config["contexts"] = json!([{"name": "c", "correlationPath": build_inline_jslt(".id"), "operations": [operation]}]);
    config
}

fn build_app(config: &Value) -> LocalApp {
    LocalApp::with_config(format!("{config:#}"))
}

/// Builds JSON lines with one correlation id. Each spec is the `is` field and the timestamp: `a5 z7`.
fn build_events(event_specs: &str) -> String {
    let event = |spec: &str| json!({"id": 7, "is": spec[..1], "timestamp": spec[1..].parse::<i64>().unwrap()});
    event_specs.split(' ').map(|spec| format!("{}\n", event(spec))).collect()
}

/// A custom operation that concatenates each event's `is` into `word`, and completes on `z`.
fn build_concatenation_config(mut overrides: Value) -> Value {
    overrides["aggregation"] = build_inline_jslt(r#"{"word": fallback($summary.word, "") + .is}"#);
    overrides["conditions"]["completion"] = build_inline_jslt(r#".is == "z""#);
    build_operation_config(overrides)
}

fn build_duration_config() -> Value {
    build_operation_config(
        json!({"type": "duration", "conditions": {"started": build_inline_jslt(r#".is == "a""#), "completed": build_inline_jslt(r#".is == "z""#)}}),
    )
}

fn collect_output_field(config: &Value, event_specs: &str, field: &str) -> Value {
    let outputs = build_app(config).process_events(build_events(event_specs));
    outputs.iter().map(|output| output["value"][field].clone()).collect()
}

#[test]
fn a_duration_uses_the_earliest_start_and_end_events() {
    for (event_specs, expected_durations) in [
        ("a1 b2 z5", json!([4])),
        ("z5 a1", json!([4])),
        ("a3 a1 a2 z5", json!([4])),
        ("a1", json!([])),
        // Late events correct the duration; duplicates have no effect.
        ("a2 z9 a1 z5 z5 a1", json!([7, 8, 4])),
        ("a1 z5 a6 z8", json!([4, 2])),
    ] {
        assert_eq!(
            collect_output_field(&build_duration_config(), event_specs, "op"),
            expected_durations,
            "{event_specs}"
        );
    }
}

#[test]
fn a_custom_summary_completes_and_accepts_late_events() {
    let emit_on_completion = |conditions| json!({"emit": "completed", "conditions": conditions});
    let length_condition = json!({"aggregationCompletion": build_inline_jslt("size(.word) == 3")});
    for (overrides, event_specs, expected_words) in [
        (json!({}), "a1 b2 z3", json!(["a", "ab", "abz"])),
        (emit_on_completion(json!({})), "a1 z3 b3 c4 z5", json!(["az", "azb", "cz"])),
        (emit_on_completion(json!({"delay": "1s"})), "a1 z3 b5000", json!(["azb"])),
        (json!({"conditions": {"delay": 10}}), "z3 b5", json!(["z", "zb", "zb"])),
        (emit_on_completion(length_condition.clone()), "z1 a2 b3", json!(["zab"])),
        (emit_on_completion(length_condition), "a1 b2 c3 d4 z5", json!(["abcdz"])),
        (json!({"inSelector": build_inline_jslt(r#".is != "b""#)}), "a1 b2 c3", json!(["a", "ac"])),
        (json!({"outSelector": build_inline_jslt("size(.word) > 1")}), "a1 b2", json!(["ab"])),
    ] {
        assert_eq!(
            collect_output_field(&build_concatenation_config(overrides.clone()), event_specs, "word"),
            expected_words,
            "{overrides} {event_specs}"
        );
    }
}

#[test]
fn aggregation_variables_are_available_in_jslt_and_jq() {
    let script = "[$name, $correlationId, $businessEvent.is, .is, $summary[2], $isBusinessEventMoreRecent, $timestamp, $timestampMillis, $kafka.offset]";
    for language in ["jslt-inline", "jq-inline"] {
        let mut config = build_operation_config(json!({"aggregation": {"type": language, "expression": script}}));
        config["ingresses"][0]["timestampPath"] = build_inline_jslt(".at");
        let input = "{\"id\": 7, \"is\": \"a\", \"at\": \"1970-01-01T01:00:02+01:00\"}\n{\"id\": \"7\", \"is\": \"b\", \"at\": 1000}";
        let summaries: Value =
            build_app(&config).process_events(input).iter().map(|output| output["value"].clone()).collect();
        let expected = json!([
            ["op", "7", "a", "a", null, true, "1970-01-01T01:00:02+01:00", 2000, 0],
            ["op", "7", "b", "b", "a", false, "1970-01-01T00:00:01.000Z", 1000, 1],
        ]);
        assert_eq!(summaries, expected, "{language}");
    }
}

#[test]
fn only_selected_events_need_a_correlation_id_and_a_timestamp() {
    let long_id_event = json!({"is": "a", "id": "x".repeat(5000), "timestamp": 1}).to_string();
    for (event, code) in [
        (r#"{"is": "b"}"#, None),
        (r#"{"is": "a", "timestamp": 1}"#, Some("null-result")),
        (r#"{"is": "a", "id": 1}"#, Some("invalid-timestamp")),
        (r#"{"is": "a", "id": 1, "timestamp": "2026-05-07T12:00:00"}"#, Some("invalid-timestamp")),
        (&long_id_event, Some("correlation-id-too-long")),
    ] {
        let outputs = build_app(&build_duration_config()).process_events(event);
        assert_eq!(outputs.first().and_then(|dead_letter| dead_letter["error"]["code"].as_str()), code, "{event}");
    }
}

#[test]
fn a_masked_correlation_id_is_rejected() {
    for (action, code) in [("mask", json!("masked-key")), ("hash", json!(null))] {
        let mut config = build_concatenation_config(json!({}));
        config["ingresses"][0]["anonymize"] = json!([{"path": "$.id", "action": action}]);
        assert_eq!(build_app(&config).process_events(build_events("a1"))[0]["error"]["code"], code);
    }
}

#[test]
fn an_egress_error_dead_letters_the_event_for_custom_and_the_summary_for_duration() {
    let failing_transformer = build_inline_jslt(r#"if (.word == "ab" or .op) error("no") else ."#);
    let mut config = build_concatenation_config(json!({}));
    config["egresses"][0]["transformer"] = failing_transformer.clone();
    let outputs = build_app(&config).process_events(build_events("a1 b2 c3"));
    assert_eq!([&outputs[1]["raw"], &outputs[2]["value"]["word"]], [build_events("b2").trim(), "ac"]);

    let mut config = build_duration_config();
    config["egresses"][0]["transformer"] = failing_transformer;
    let outputs = build_app(&config).process_events(build_events("a1 z3"));
    assert!(outputs[0]["raw"].as_str().unwrap().ends_with(r#""op":2}"#), "{outputs:?}");
}

#[test]
fn a_failing_aggregation_cancels_a_run_by_default() {
    let mut config =
        build_operation_config(json!({"aggregation": build_inline_jslt(r#"{"n": 6 / (.timestamp - 2)}"#)}));
    config["settings"] = json!({});
    let result = build_app(&config).run_command("processing-app run", build_events("a1 b2 c3"));
    assert_eq!((result.exit_code, result.stdout.lines().count()), (1, 1), "{result:?}");
    for fragment in [":2: ", "CANCELED", "aggregate", " OP"] {
        assert!(result.stderr.contains(fragment), "{result:?}");
    }
}

#[test]
fn explain_shows_the_summary_that_earlier_events_built() {
    let result = build_app(&build_concatenation_config(json!({})))
        .run_command("processing-app explain --line=2", build_events("a1 z2"));
    for fragment in ["summary of \"7\"", r#"summary, completed: {"word":"az""#, "with key 7"] {
        assert!(result.stdout.contains(fragment), "{result:?}");
    }
}

#[test]
fn each_invalid_operation_reports_exactly_one_error() {
    let build_custom_with =
        |key: &str, value: Value| build_operation_config(json!({"aggregation": build_inline_jslt("."), key: value}));
    let build_duration_with = |key: &str, value: Value| {
        let mut config = build_duration_config();
        config["contexts"][0]["operations"][0][key] = value;
        config
    };
    for (config, fragment) in [
        (build_operation_config(json!({})), "`aggregation`"),
        (build_custom_with("type", json!("costum")), "`custom`?"),
        (build_custom_with("uid", json!("IN")), "uid `IN`"),
        (build_custom_with("egressRefs", json!(["OUT"])), "name `OUT`"),
        (build_custom_with("keepFor", json!("soon")), "valid duration"),
        (build_custom_with("expireAfter", json!(0)), "valid duration"),
        (build_custom_with("conditions", json!({"started": build_inline_jslt("true")})), "`duration`"),
        (build_custom_with("outSelector", build_inline_jslt("$businessEvent")), "businessEvent"),
        (build_duration_with("conditions", json!({"started": build_inline_jslt("true")})), "`completed`"),
        (build_duration_with("emit", json!("updates")), "`custom`"),
        (build_duration_with("name", json!("started")), "field `started`"),
    ] {
        build_app(&config).assert_single_error(fragment);
    }
}
