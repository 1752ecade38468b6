//! Default limits: input at a limit is accepted, and input above it is rejected with the limit's name.

use std::process::Command;

use serde_json::json;

use crate::local_app::{LocalApp, build_inline_jslt};
use crate::program::{CommandOutput, run_to_completion};

pub const DEFAULT_LIMIT_BYTES: usize = 16 << 20;

/// Runs the CLI with 1 GiB of data segment and 30 s of CPU time. Its reserved stack uses 256 MiB of that.
fn run_with_ulimits(arguments: &[&str], input: impl AsRef<[u8]>) -> CommandOutput {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -d 1048576 && ulimit -t 30 && exec "$0" "$@""#]);
    run_to_completion(shell.arg(env!("CARGO_BIN_EXE_management-cli")).args(arguments), input)
}

fn run_app_command(command: [&str; 2], app: &LocalApp, input: impl AsRef<[u8]>) -> CommandOutput {
    let directory = app.path().to_str().unwrap();
    run_with_ulimits(&[command[0], command[1], "--directory", directory], input)
}

fn run_eval_with_ulimits(language: &str, script: &str, input: impl AsRef<[u8]>) -> CommandOutput {
    run_with_ulimits(&["eval", "--type", language, "--expression", script], input)
}

#[track_caller]
fn assert_limit_exceeded(result: &CommandOutput, exit_code: i32, limit: &str) {
    let names_limit = result.stderr.contains(&format!("(limit `{limit}`"));
    assert!(result.exit_code == exit_code && names_limit, "{}: {}", result.exit_code, result.stderr);
}

pub fn build_json_string(size_bytes: usize) -> String {
    format!("\"{}\"", "x".repeat(size_bytes - 2))
}

#[test]
fn event_size_is_limited_to_16_mib() {
    let app = LocalApp::with_overrides(json!({}), json!({"transformer": build_inline_jslt("size(.)")}));
    let run_with_size = |size_bytes| run_app_command(["processing-app", "run"], &app, build_json_string(size_bytes));
    let expected_value = format!(r#""value":{}}}"#, DEFAULT_LIMIT_BYTES - 2);
    assert!(run_with_size(DEFAULT_LIMIT_BYTES).stdout.contains(&expected_value));
    assert_limit_exceeded(&run_with_size(DEFAULT_LIMIT_BYTES + 1), 1, "eventBytes");
    assert_limit_exceeded(&run_with_ulimits(&["eval", "--expression=.", "--file=/dev/zero"], ""), 1, "eventBytes");
}

#[test]
fn event_nesting_is_limited_to_500_levels() {
    let build_nested = |depth| format!("{}1{}\n", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    for (language, identity_script) in [("jslt", "."), ("jq", "walk(.)"), ("jsonpath", "$")] {
        assert_eq!(run_eval_with_ulimits(language, identity_script, build_nested(500)).stdout, build_nested(500));
        for depth in [501, 100_000] {
            assert_limit_exceeded(&run_eval_with_ulimits(language, identity_script, build_nested(depth)), 1, "nesting");
        }
    }
}

#[test]
fn app_size_is_limited_to_16_mib() {
    let app = LocalApp::with_overrides(json!({}), json!({}));
    let conf_metadata = app.path().join("processing-conf.json").metadata().unwrap();
    // File names count toward the limit.
    let remaining_bytes =
        (DEFAULT_LIMIT_BYTES - "processing-conf.json".len() - "padding".len()) as u64 - conf_metadata.len();
    let padding = std::fs::File::create(app.path().join("padding")).unwrap();
    let validate = |size_bytes| {
        padding.set_len(size_bytes).unwrap();
        run_app_command(["processing-conf", "validate"], &app, "")
    };
    assert_eq!(validate(remaining_bytes).exit_code, 0);
    // The second size is a sparse file that would not fit in memory.
    for size_bytes in [remaining_bytes + 1, 1 << 34] {
        assert_limit_exceeded(&validate(size_bytes), 2, "appBytes");
    }
}

struct ScriptLimitCase<'a> {
    language: &'a str,
    /// Returns `true` for the input `within_limit`, and exceeds the limit for `above_limit`.
    script: &'a str,
    within_limit: u64,
    above_limit: u64,
}

#[track_caller]
fn assert_script_limit(limit: &str, cases: &[ScriptLimitCase]) {
    for ScriptLimitCase { language, script, within_limit, above_limit } in cases {
        let result = run_eval_with_ulimits(language, script, format!("{above_limit}\n{within_limit}"));
        assert_eq!(result.stdout, "true\n", "{script}: {}", result.stderr);
        assert_limit_exceeded(&result, 1, limit);
    }
}

#[test]
fn a_script_is_limited_to_ten_million_steps() {
    let jslt = "def f(n) if ($n == 0) true else f($n - 1) and f($n - 1) f(.)";
    assert_script_limit(
        "steps",
        &[
            ScriptLimitCase { language: "jslt", script: jslt, within_limit: 18, above_limit: 99 },
            ScriptLimitCase {
                language: "jq",
                script: "last(range(.)) > 0",
                within_limit: 1_000_000,
                above_limit: 1 << 60,
            },
        ],
    );
}

#[test]
fn call_depth_is_limited_to_2000() {
    let jslt = "def f(n) if ($n == 1) 1 else 1 + f($n - 1) f(.) > 0";
    let jq = "def f: if . == 1 then 1 else 1 + (. - 1 | f) end; f > 0";
    // jq's call depth is measured in stack bytes, and a debug build uses more per call.
    assert_script_limit(
        "callDepth",
        &[
            ScriptLimitCase { language: "jslt", script: jslt, within_limit: 2000, above_limit: 2001 },
            ScriptLimitCase { language: "jq", script: jq, within_limit: 1000, above_limit: 1 << 60 },
        ],
    );
}

#[test]
fn script_memory_is_limited_to_128_mib() {
    let (within_limit, above_limit) = (120 << 20, 129 << 20);
    let [jslt, jq] = [r#"is-string("x" * .)"#, r#""x" * . | type == "string""#];
    // jq builds the string and then copies it, so only half the size fits.
    assert_script_limit(
        "memoryBytes",
        &[
            ScriptLimitCase { language: "jslt", script: jslt, within_limit, above_limit },
            ScriptLimitCase { language: "jq", script: jq, within_limit: within_limit / 2, above_limit },
        ],
    );
}
