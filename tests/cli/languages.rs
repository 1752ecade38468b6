//! jq and JSONPath in apps and in `eval`.

use serde_json::{Value, json};

use crate::local_app::LocalApp;
use crate::program::{CommandOutput, run_cli};

const EVENTS: &str = r#"{"kind":"order","id":"a","items":[{"n":1},{"n":2}]}
{"kind":"order","id":"b","items":[]}
{"kind":"ping","id":"c","items":[{"n":3}]}"#;

fn build_inline_script(language: &str, expression: &str) -> Value {
    json!({"type": format!("{language}-inline"), "expression": expression})
}

fn run_eval(language: &str, expression: &str, input: &str) -> CommandOutput {
    run_cli(&["eval", "--type", language, "--expression", expression, "--variables", r#"{"limit": 2}"#], input)
}

#[test]
fn each_result_becomes_a_record_and_no_result_drops_the_event() {
    for (language, [selector, transformer, key]) in [
        ("jq", [r#".kind == "order", error"#, ".items[]", ".n"]),
        ("jsonpath", ["$[?@.kind == 'order']", "$.items[*]", "$.n"]),
    ] {
        let ingress_overrides = json!({"selector": build_inline_script(language, selector)});
        let egress_overrides = json!({"transformer": build_inline_script(language, transformer), "key": build_inline_script(language, key)});
        let outputs = LocalApp::with_overrides(ingress_overrides, egress_overrides).process_events(EVENTS);
        let records: Vec<_> = outputs.iter().map(|output| json!([output["key"], output["value"]])).collect();
        assert_eq!(records, [json!(["1", {"n": 1}]), json!(["2", {"n": 2}])], "{language}");
    }
}

#[test]
fn a_jq_file_reads_the_kafka_variable_and_errors_report_the_line() {
    let script = "# Each order's first count.\n{topic: $kafka.topic,\n n: (.items[0].n - 1)}\n";
    let app = LocalApp::with_overrides(json!({}), json!({"transformer": {"type": "jq-file", "filename": "first.jq"}}));
    let outputs = app.with_file("first.jq", format!("\u{feff}{}", script.replace('\n', "\r\n"))).process_events(EVENTS);
    assert_eq!(outputs[0]["value"], json!({"topic": "in", "n": 0}));
    assert_eq!(outputs[1]["error"]["code"], "wrong-type");
    assert!(outputs[1]["error"]["message"].as_str().unwrap().contains("first.jq:3"), "{outputs:?}");
}

#[test]
fn a_compile_error_reports_its_file_line_and_column() {
    let app = LocalApp::with_overrides(json!({"selector": {"type": "jq-file", "filename": "a.jq"}}), json!({}));
    let result = app.with_file("a.jq", ".items\n| lenght > 0").run_command("processing-conf validate", "");
    assert_eq!(result.exit_code, 2);
    assert!(result.stderr.contains("a.jq:2:3") && result.stderr.contains("`length`"), "{result:?}");
}

#[test]
fn every_language_preserves_number_literals() {
    let numbers = "[228930314431312345,106.000000000000000001,1.10,-0,1E400]";
    for (language, expression) in [("jslt", ".n"), ("jq", ".n | map(.)"), ("jsonpath", "$.n")] {
        assert_eq!(
            run_eval(language, expression, &format!(r#"{{"n": {numbers}}}"#)).stdout.trim(),
            numbers,
            "{language}"
        );
    }
}

#[test]
fn eval_prints_every_result_and_reports_errors_in_the_exit_code() {
    assert_eq!(run_eval("jq", ".items[].n | select(. >= $limit)", EVENTS).stdout, "2\n3\n");
    assert_eq!(run_eval("jsonpath", "$[?@ > 1]", "[1, 2, 3]").stdout, "2\n3\n");
    for (language, expression, exit_code) in
        [("jq", "def f: 1 + f; try f", 1), ("jq", "halt", 2), ("jsonpath", "$[", 2)]
    {
        assert_eq!(run_eval(language, expression, "{}").exit_code, exit_code, "{expression}");
    }
}

#[test]
fn eval_defines_the_kafka_variable() {
    for language in ["jslt", "jq"] {
        assert_eq!(run_eval(language, "$kafka.partition", "{}").stdout, "0\n");
    }
}
