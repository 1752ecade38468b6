//! Fuzzes evaluation. The first line is the input and the rest the script. Checks that nothing panics,
//! that the output is valid JSON, and that the projection does not change it.

#![no_main]

#[path = "../../tests/language/harness.rs"]
mod harness;

use jslt::json::{self, Bump, MAX_DEPTH, Projection};

fn is_json(text: &str, max_depth: usize) -> bool {
    json::parse(text.as_bytes(), &Bump::new(), &Projection::empty(), max_depth).is_ok()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (input, source) = text.split_once('\n').unwrap_or_default();
    // `run_script` evaluates twice and compares the results, so the script must be deterministic.
    if ["random", "now", "uuid"].iter().any(|name| source.contains(name)) {
        return;
    }
    if let Ok(output) = harness::run_script(source, if is_json(input, 100) { input } else { "null" }) {
        assert!(is_json(&output, MAX_DEPTH), "{output}");
    }
});
