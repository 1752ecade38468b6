//! Tests jq results, errors and projections.

mod limits;
mod random;

use std::process::Command;

use jslt::json::{self, Bump, Projection};

use super::JqProgram;
use crate::expr::EvalContext;
use crate::expr::limiter::ScriptRuntimeError;
use crate::model::{Limits, STACK_BYTES};

/// Lines of `input ⇒ script ⇒ results`. The results are separated by spaces.
const JQ_1_6_CASES: &str = include_str!("jq_1_6_cases.txt");
const EXTENSION_CASES: &str = include_str!("extension_cases.txt");

fn parse_cases(table: &str) -> impl Iterator<Item = [&str; 3]> {
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split('⇒').map(str::trim).collect::<Vec<_>>().try_into().expect(line))
}

fn run_with_large_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(test).unwrap().join().unwrap();
}

/// The input is also the variable `$event`.
fn evaluate(program: &JqProgram, input: &str, limits: &Limits) -> Result<String, Box<ScriptRuntimeError>> {
    let arena = Bump::new();
    let parse = |projection: &Projection| json::parse(input.as_bytes(), &arena, projection, 500).unwrap();
    let variables = [program.variable_projection("event").map(parse).unwrap_or_default()];
    let results =
        program.evaluate(parse(program.projection()), &EvalContext { arena: &arena, variables: &variables, limits })?;
    Ok(results.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
}

fn compile_with_and_without_fusion(script: &str) -> [JqProgram; 2] {
    [true, false].map(|is_fusion_enabled| {
        JqProgram::compile_with_fusion(script, &["event"], is_fusion_enabled)
            .unwrap_or_else(|error| panic!("{script}: {error:?}"))
    })
}

#[test]
fn table_cases_return_the_expected_results() {
    run_with_large_stack(|| {
        let mut mismatches = Vec::new();
        for [input, script, expected] in parse_cases(JQ_1_6_CASES).chain(parse_cases(EXTENSION_CASES)) {
            for program in compile_with_and_without_fusion(script) {
                let actual = evaluate(&program, input, &Limits::default())
                    .unwrap_or_else(|error| format!("fails: {}", error.message));
                if actual != expected && !(expected == "fails" && actual.starts_with("fails")) {
                    mismatches.push(format!("{input} ⇒ {script} ⇒ {actual}"));
                }
            }
        }
        assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    });
}

#[test]
#[ignore = "needs the `jq` program"]
fn jq_binary_agrees_with_the_compatibility_table() {
    let disagrees = |[input, script, expected]: &[&str; 3]| {
        let arguments = ["-nc", "--argjson", "input", input, &format!("$input | {script}")];
        let output = Command::new("jq").args(arguments).output().expect("`jq` is installed");
        let printed = String::from_utf8_lossy(&output.stdout).lines().collect::<Vec<_>>().join(" ");
        *expected != if output.status.success() { &printed } else { "fails" }
    };
    assert_eq!(parse_cases(JQ_1_6_CASES).filter(disagrees).collect::<Vec<_>>(), Vec::<[&str; 3]>::new());
}

#[test]
fn errors_have_a_line_and_no_event_data_in_the_message() {
    let scripts = [
        "{\n a: .n,\n b: (.secret + 1),\n c: .n\n}",
        "def twice:\n . as $x |\n $x.part;\n.secret | twice",
        "[.secret]\n| sort_by(.)\n| map(floor)",
        ".n\n| (try error catch $event.secret)\n| error",
        ".secret\n|\nstrptime(\"%Y\")",
        ".secret\n|\ntonumber",
        ".secret\n|\ntest(. + \"(\")",
        ".\n|\n.secret[] |= 1",
    ];
    for script in scripts {
        for program in compile_with_and_without_fusion(script) {
            let error = evaluate(&program, r#"{"secret": "hunter2", "n": 1}"#, &Limits::default()).unwrap_err();
            assert_eq!(script[..error.offset].matches('\n').count(), 2, "{script}: {error:?}");
            assert!(!error.message.contains("hunter") && error.detail.is_some(), "{script}: {error:?}");
        }
    }
}

#[test]
fn compile_errors_have_a_span_and_a_suggestion() {
    for (script, span, text) in [
        (".a | lenght", "lenght", "did you mean `length`?"),
        ("def total: 1; totl", "totl", "did you mean `total`?"),
        ("$evnet.topic", "$evnet", "did you mean `$event`?"),
        (". as $order | $ordr", "$ordr", "did you mean `$order`?"),
        ("{a: customer}", "customer", "written `.customer`"),
        ("sub(\"a\", \"b\")", "sub", "takes 2 or 3 arguments, not 1"),
        ("def unused: nope; .", "nope", "unknown function"),
        ("{a: [1, 2}", "}", "unexpected `}`"),
        ("map(.a", "(", "never closed"),
        (".a == 'b'", "'", "double quotes"),
        ("if . then 1", "", "`elif`, `else` or `end`"),
        (". as [$a] ?// $a | $a", "?", "not supported"),
        (".a | test(\"(\")", "test", "not valid"),
        ("test(\"a\"; \"q\")", "test", "the flags are"),
        (" # nothing", "", "empty"),
        ("env.HOME", "env", "environment"),
        ("$ENV.HOME", "$ENV", "environment"),
        ("try halt", "halt", "use `error`"),
        ("halt_error(1)", "halt_error", "use `error`"),
        ("[inputs]", "inputs", "one event at a time"),
        ("import \"a\" as a; .", "import", "modules"),
        ("include \"a\"; .", "include", "modules"),
    ] {
        let error = JqProgram::compile(script, &["event"]).unwrap_err();
        assert_eq!(&script[error.span.clone()], span, "{script}");
        assert!(
            format!("{} {}", error.message, error.help.as_deref().unwrap_or_default()).contains(text),
            "{script}: {error:?}"
        );
    }
}

#[test]
fn projection_contains_only_the_paths_that_a_script_reads() {
    let event = r#"{"a":{"b":1,"c":[2]},"items":[{"n":1,"tags":["x"]}],"z":0}"#;
    for (script, expected) in [
        (".a.b", r#"{"a":{"b":1}}"#),
        ("select(.z == 0) | {n: [.items[].n]}", r#"{"items":[{"n":1}],"z":0}"#),
        (".a as $a | .items | map({n, b: $a.b})", r#"{"a":{"b":1},"items":[{"n":1}]}"#),
        ("def total: .items | length; total", r#"{"items":[{}]}"#),
        ("del(.z)", event),
    ] {
        let (program, arena) = (JqProgram::compile(script, &["kafka"]).unwrap(), Bump::new());
        assert_eq!(json::parse(event.as_bytes(), &arena, program.projection(), 9).unwrap().to_string(), expected);
        assert_eq!(program.variable_projection("kafka"), None);
    }
}
