//! Compares results with the reference implementation's, using the corpus in the directory `JSLT_CORPUS`.
//!
//! `JSLT_CORPUS=directory cargo test -p millrace-jslt --test corpus -- --ignored`

#[path = "language/harness.rs"]
mod harness;

use std::collections::HashMap;
use std::path::Path;

use harness::{ScriptFailure, TestScript};
use serde_json::Value;
use serde_json::value::RawValue;

type RawFields<'j> = HashMap<String, &'j RawValue>;

/// Compares numbers by value and ignores key order.
fn are_equivalent(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            left.as_f64() == right.as_f64()
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| are_equivalent(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| are_equivalent(left, right)))
        }
        _ => left == right,
    }
}

/// Runs the case in `line`, and describes the mismatch if it fails.
fn check_case(line: &str) -> Option<String> {
    let (case, raw): (Value, RawFields) = (serde_json::from_str(line).unwrap(), serde_json::from_str(line).unwrap());
    let variables: RawFields =
        raw.get("variables").map_or_else(RawFields::new, |all| serde_json::from_str(all.get()).unwrap());
    let variables: Vec<_> = variables.iter().map(|(name, value)| (name.as_str(), value.get())).collect();
    let modules = case["modules"].as_object().into_iter().flatten();
    let modules: Vec<_> = modules.map(|(name, text)| (name.as_str(), text.as_str().unwrap())).collect();
    let script = TestScript { source: case["expr"].as_str().unwrap(), modules: &modules, variables: &variables };

    let outcome = script.run(raw["input"].get());
    let passes = match (&outcome, case["error"].as_str()) {
        (Ok(text), None) => {
            are_equivalent(&serde_json::from_str(text).unwrap(), &case["output"])
                && case["output_text"].as_str().is_none_or(|expected| expected == text)
        }
        (Err(ScriptFailure::Compile(_)), Some("compile")) | (Err(ScriptFailure::Run(_)), Some("runtime")) => true,
        (Err(_), Some(_)) => case["either_phase"] == true,
        _ => false,
    };
    (!passes && case["quirk"] != true).then(|| format!("{line}\n  actual: {outcome:?}"))
}

#[test]
#[ignore = "needs the corpus in the directory JSLT_CORPUS"]
fn non_quirk_cases_match_the_reference_implementation() {
    let directory = std::env::var("JSLT_CORPUS").expect("set JSLT_CORPUS to the corpus directory");
    for file in ["upstream.jsonl", "probes.jsonl"] {
        let cases = std::fs::read_to_string(Path::new(&directory).join(file)).expect(file);
        let failures: Vec<_> = cases.lines().filter_map(check_case).collect();
        assert!(!cases.is_empty(), "{file} is empty");
        assert!(failures.is_empty(), "{} cases of {file} fail:\n{}", failures.len(), failures.join("\n"));
    }
}
