//! `eval`, and `processing-app init`, `test` and `explain`.

use std::fs;

use serde_json::json;

use crate::local_app::{LocalApp, build_inline_jslt};
use crate::program::run_cli;

#[test]
fn every_example_app_passes_its_tests() {
    let apps: Vec<_> = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/apps")).unwrap().collect();
    assert!(apps.len() >= 4);
    for app in apps {
        let result = run_cli(&["processing-app", "test", "--directory", app.unwrap().path().to_str().unwrap()], "");
        assert!(result.exit_code == 0 && !result.stderr.contains("warning"), "{result:?}");
    }
}

#[test]
fn the_starter_app_passes_its_test_until_its_output_changes() {
    let app = LocalApp::empty();
    assert_eq!(app.run_command("processing-app init", "").exit_code, 0);
    assert_eq!(app.run_command("processing-app test", "").stdout, "ok      tests/orders\n");

    let app = app.with_file("summarize.jslt", "{\"totalCents\": 1, \"orderId\": .id}");
    assert_eq!(app.run_command("processing-app init", "").exit_code, 2);
    let result = app.run_command("processing-app test", "");
    let diff_lines: Vec<_> =
        result.stdout.lines().filter(|line| line.starts_with("-.") || line.starts_with("+.")).collect();
    assert_eq!((result.exit_code, diff_lines), (1, vec!["-.value.totalCents = 2500", "+.value.totalCents = 1"]));

    assert_eq!(app.run_command("processing-app test --update", "").stdout, "updated tests/orders\n");
    assert_eq!(app.run_command("processing-app test", "").exit_code, 0);
}

#[test]
fn test_command_fails_on_missing_files_and_compares_decimals_exactly() {
    let app = LocalApp::with_overrides(json!({}), json!({}));
    assert_eq!(app.run_command("processing-app test", "").exit_code, 2);
    let app = app.with_file("tests/a.events.txt", "1.000000000000000001");
    assert_eq!(app.run_command("processing-app test", "").exit_code, 1);
    let app = app.with_file("tests/a.expected.jsonl", r#"{"egress":"OUT","topic":"out","value":1.000000000000000002}"#);
    assert_eq!(app.run_command("processing-app test", "").exit_code, 1);
    let app = app.with_file("tests/b.expected.jsonl", "");
    let result = app.run_command("processing-app test", "");
    // The error names the events file that is missing.
    assert!(result.exit_code != 0 && result.stderr.contains("tests/b.events.jsonl"), "{result:?}");
}

#[test]
fn explain_prints_each_stage_and_the_outcome() {
    let app = LocalApp::with_overrides(
        json!({"selector": build_inline_jslt(".n")}),
        json!({"transformer": build_inline_jslt("[6 / (.n - 1)]")}),
    );
    let explain = |line| {
        app.run_command(&format!("processing-app explain --line={line}"), "{\"n\":0}\n{\"n\":1}\n{\"n\":3}").stdout
    };
    // Snapshot of a complete trace.
    assert_eq!(
        explain(3),
        "event at standard input:3: {\"n\":3}\n  IN  valid JSON\n  IN  selector: true\n  OUT  transformer: [3]\n  \
         OUT  writes to out: [3]\noutcome: delivered\n"
    );
    let filtered_trace = explain(1);
    assert!(
        filtered_trace.contains("selector: false") && filtered_trace.contains("outcome: filtered"),
        "{filtered_trace}"
    );
    let failure_trace = explain(2);
    assert!(
        failure_trace.contains("OUT  transform failed (arithmetic)")
            && failure_trace.contains("outcome: dead-lettered"),
        "{failure_trace}"
    );
}

#[test]
fn eval_prints_every_result_and_continues_after_an_error() {
    let result = run_cli(
        &["eval", "--expression=if (.n) $m / (.n - 1)", "--variables={\"m\": 6}"],
        "{\"n\":3}\n{\"n\":1}\n{\n{}",
    );
    assert_eq!((result.exit_code, result.stdout.as_str()), (1, "3\nnull\n"));
    assert!(
        result.stderr.contains("standard input:2: expression:1: ") && result.stderr.contains(":3: not JSON"),
        "{result:?}"
    );
    assert_eq!(run_cli(&["eval", "--expression=.a +"], "{}").exit_code, 2);
    assert_eq!(run_cli(&["eval", "--expression=.", "--variables=[]"], "{}").exit_code, 2);
    assert_eq!(run_cli(&["eval", "--expression=size(.)", "--format=lines"], "[{},{}]").stdout, "2\n");
}

#[test]
fn eval_resolves_imports_relative_to_the_script_and_rejects_cycles() {
    let directory = LocalApp::empty()
        .with_file("a.jslt", "import \"lib/b.jslt\" as b b:twice(.)")
        .with_file("lib/b.jslt", "def twice(n) $n * 2")
        .with_file("loop.jslt", "import \"./lib/../loop.jslt\" as again 1");
    let eval = |name| run_cli(&["eval", "--filename", directory.path().join(name).to_str().unwrap()], "21");
    assert_eq!(eval("a.jslt").stdout, "42\n");
    assert_eq!(eval("loop.jslt").exit_code, 2);
}
