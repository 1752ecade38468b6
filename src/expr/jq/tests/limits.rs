//! Tests that resource limits stop scripts with unbounded time, memory or recursion.

use jslt::EvalErrorKind::{DepthLimit, MemoryLimit, StepLimit};

use super::super::syntax::MAX_TOKENS;
use super::{JqProgram, Limits, compile_with_and_without_fusion, evaluate, run_with_large_stack};

/// Low limits, which a debug build reaches quickly.
fn build_low_limits() -> Limits {
    Limits { steps: 200_000, memory_bytes: 8 << 20, ..Limits::default() }
}

/// Builds a value that is small in memory but has 2^60 leaves.
const EXPONENTIAL_VALUE: &str = "reduce range(60) as $_ (1; [., .])";

#[test]
fn limit_errors_abort_the_script_and_cannot_be_caught() {
    run_with_large_stack(|| {
        let unbounded_scripts = [
            "def f: f; f",
            "def f: 1 + f; f",
            "def f: f, f; f",
            "def f(g): f(g); f(.)",
            "def f(g): def h: f(g | g); h; f(.)",
            "last(def f: try (1, f); f)",
            "last(def f: (1, f) // 2; f)",
            "last(repeat(1))",
            "last(range(1e18))",
            "last(range(0; 1; 0))",
            "[range(1e18)]",
            "until(false; .)",
            "last(path(recurse(.a)))",
            "last(path(recurse(.[0:])))",
            "[range(99)] | [combinations(99)]",
            "\"x\" * 1e11",
            "\"x\" | until(false; . + .)",
            "\"x\" | until(false; \"\\(.)\\(.)\")",
            "[1] | until(false; . + .)",
            "\"\\\"\" | until(false; tojson)",
            "\"&\" | until(false; @html | . + .)",
            "\"x\" | until(false; explode | . + . | implode)",
            "\"x\" * 3000 | gsub(\"\"; \"y\" * 9000)",
            "(\"x\" * 9000) as $long | [range(9000)] | join($long)",
            "setpath([1e15]; 1)",
            ".[999999999] = 1",
            "setpath([range(2000) | \"a\"]; 1)",
            "\"ab\" * 5000 | test(\"[ab]*a[ab]{3000}c\")",
            "until(false; [.])",
            "until(false; {a: .})",
            "{} | until(false; .a = .)",
            "\"a\" * 40 | test(\"^(a|aa|a)*\\\\1(?=b)\")",
            &format!("{EXPONENTIAL_VALUE} | . == ."),
            &format!("{EXPONENTIAL_VALUE} | [., .] | sort"),
            &format!("{EXPONENTIAL_VALUE} | tojson"),
            &format!("{EXPONENTIAL_VALUE} | flatten"),
            &format!("{EXPONENTIAL_VALUE} | contains(.)"),
            &format!("{EXPONENTIAL_VALUE} | last(..)"),
            &format!("{EXPONENTIAL_VALUE} | walk(.)"),
            &format!("{} empty", "(., .) | ".repeat(60)),
            &format!("def f: .; {} f", "def g: f | f; def f: g | g; ".repeat(30)),
        ];
        for script in unbounded_scripts {
            for program in compile_with_and_without_fusion(&format!("try (({script}) | 1) catch 2")) {
                let kind = evaluate(&program, "null", &build_low_limits()).expect_err(script).kind;
                assert!(matches!(kind, StepLimit | DepthLimit | MemoryLimit), "{script}: {kind:?}");
            }
        }
    });
}

#[test]
fn results_are_charged_by_serialized_size() {
    for script in [EXPONENTIAL_VALUE, "\"\\u0000\" * 2e6", "(\"x\" * 1e5) as $long | range(1e4) | $long"] {
        let error = evaluate(&JqProgram::compile(script, &[]).unwrap(), "null", &build_low_limits()).unwrap_err();
        assert!(error.message.contains("`memoryBytes`"), "{script}: {error:?}");
    }
}

/// Copying the state in each iteration would exceed these limits many times over.
#[test]
fn reduce_updates_its_state_in_place() {
    let limits = Limits { steps: 2_000_000, ..build_low_limits() };
    for script in [
        "reduce range(5000) as $n ([]; . + [$n])",
        "reduce range(5000) as $n (\"\"; . + \"x\")",
        "reduce range(5000) as $n ({}; .[\"k\\($n)\"] = $n)",
        "reduce range(5000) as $n ({}; .all += [$n]) | .all",
        "[range(5000)] | INDEX(.)",
        "[range(10000)] | del(.[] | select(. % 2 == 0))",
    ] {
        let program = JqProgram::compile(&format!("{script} | length"), &[]).unwrap();
        assert_eq!(evaluate(&program, "null", &limits).as_deref(), Ok("5000"), "{script}");
    }
}

#[test]
fn recursion_handles_the_maximum_event_depth() {
    run_with_large_stack(|| {
        let event = "[".repeat(500) + &"]".repeat(500);
        for script in ["walk(.)", "def copy: map(copy); copy", "fromstream(tostream)", "tojson | fromjson"] {
            assert_eq!(
                evaluate(&JqProgram::compile(script, &[]).unwrap(), &event, &Limits::default()).as_ref(),
                Ok(&event),
                "{script}"
            );
        }
    });
}

#[test]
fn deeply_nested_source_does_not_overflow_the_stack() {
    run_with_large_stack(|| {
        let shapes = [
            ("[", "]"),
            ("\"\\(", ")\""),
            ("- ", ""),
            ("try ", ""),
            ("1 + ", ""),
            (".[] | ", ""),
            (". as $x | ", ""),
            ("def f: ", "; f"),
        ];
        for (open, close) in shapes {
            let nested = |depth| format!("{}.{}", open.repeat(depth), close.repeat(depth));
            assert!(JqProgram::compile(&nested(400), &[]).is_ok(), "{open}");
            assert!(JqProgram::compile(&nested(100_000), &[]).is_err(), "{open}");
        }
        let longest = JqProgram::compile(&("- ".repeat(MAX_TOKENS - 1) + "1"), &[]).unwrap();
        assert!(
            evaluate(&longest, "0", &Limits::default())
                .map_or_else(|error| error.kind == DepthLimit, |result| result == "-1")
        );
    });
}
