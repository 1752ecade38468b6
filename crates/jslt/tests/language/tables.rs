//! Runs the cases in `cases/`. Each line is `script ⇐ input ⇒ result`; the input is optional.
//! A result that starts with `!` is the code of an error, or `!compile`.

use crate::harness::{ScriptFailure, run_script};

fn assert_cases(cases: &str) {
    let mut failures = Vec::new();
    for line in cases.lines().filter(|line| !line.is_empty() && !line.starts_with("//")) {
        let (case, expected) = line.split_once(" ⇒ ").expect(line);
        let (source, input) = case.split_once(" ⇐ ").unwrap_or((case, "null"));
        let outcome = run_script(source, input);
        let result = match &outcome {
            Ok(output) => output.clone(),
            Err(ScriptFailure::Compile(_)) => "!compile".to_owned(),
            Err(ScriptFailure::Run(error)) => format!("!{}", error.kind.code()),
        };
        if result != expected {
            failures.push(format!("{line}\n  actual: {}", outcome.unwrap_or_else(|failure| format!("{failure:?}"))));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn expression_cases_pass() {
    assert_cases(include_str!("cases/expressions.txt"));
}

#[test]
fn function_cases_pass() {
    assert_cases(include_str!("cases/functions.txt"));
}

#[test]
fn regex_cases_pass() {
    assert_cases(include_str!("cases/regexes.txt"));
}

#[test]
fn time_cases_pass() {
    assert_cases(include_str!("cases/times.txt"));
}

#[test]
fn documented_examples_pass() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/jslt.md")).unwrap();
    let examples: Vec<_> = manual.lines().filter_map(|line| line.rsplit_once("| `")?.1.strip_suffix("` |")).collect();
    let examples: Vec<_> = examples.iter().filter(|cell| cell.contains("` ⇒ `")).collect();
    assert!(examples.len() > 50, "{}", examples.len());
    examples.iter().for_each(|example| assert_cases(&example.replace("` ⇒ `", " ⇒ ").replace(r"\|", "|")));
}
