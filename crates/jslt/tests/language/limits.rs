//! Resource limits: no script or input may crash the process or block a thread for long.

use jslt::EvalErrorKind::{DepthLimit, MemoryLimit, StepLimit};
use jslt::json::{Bump, JsonValue};
use jslt::{CompileOptions, EvalLimits, JsltProgram};

fn run_with_stack<T: Send>(mebibytes: usize, work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(mebibytes << 20).spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}

/// `twice(x, n)` builds 2ⁿ values from n shared arrays, and `deep(x, n)` nests `x` in 2ⁿ arrays.
const HELPERS: &str = "
    def twice(x, n) if ($n == 0) $x else twice([$x, $x], $n - 1)
    def deep(x, n) if ($n == 0) [$x] else deep(deep($x, $n - 1), $n - 1)
    def range(n) flatten(twice(0, $n))";

fn evaluate(source: &str, limits: EvalLimits) -> Result<String, Box<jslt::JsltRuntimeError>> {
    let program = JsltProgram::compile(&format!("{HELPERS} {source}"), &CompileOptions::default()).unwrap();
    run_with_stack(8, || program.evaluate(JsonValue::Null, &[], &Bump::new(), &limits).map(|value| value.to_string()))
}

#[test]
fn runaway_scripts_fail_with_a_limit_error() {
    for (source, kind) in [
        ("def f() 1 + f() f()", DepthLimit),
        ("def f(n) if ($n == 0) 0 else f($n - 1) + f($n - 1) f(99)", StepLimit),
        ("let r = range(14) size([for ($r) contains(1, $r)])", StepLimit),
        ("def f(s) f($s + $s) f(\"x\")", MemoryLimit),
        ("def f(a) f($a + $a) f([1])", MemoryLimit),
        ("\"x\" * 100000000000", MemoryLimit),
        ("join(range(10), \"x\" * 1000000)", MemoryLimit),
        ("replace(\"x\" * 10000, \"x\", \"y\" * 100000)", MemoryLimit),
        ("twice(\"x\" * 1000000, 10)", MemoryLimit),
        ("twice(1, 60)", StepLimit),
        ("twice(1, 60) == twice(1, 60)", StepLimit),
        ("size(string(twice(1, 60)))", StepLimit),
        ("size(flatten(twice([], 60)))", StepLimit),
        ("deep(1, 16)", DepthLimit),
        ("deep(1, 16) == deep(1, 16)", DepthLimit),
        ("hash-int(deep(1, 16))", DepthLimit),
        ("flatten(deep(1, 16))", DepthLimit),
        (r#"test("a" * 60, "(a|a?)+\\1b")"#, StepLimit),
        (r#"test("ab" * 1000000, "(a|b)*a(a|b){900}c")"#, StepLimit),
    ] {
        let error = evaluate(source, EvalLimits::default()).expect_err(source);
        assert!(error.kind == kind && error.message.contains("limit"), "{source}: {error}");
    }
}

#[test]
fn unlimited_call_depth_does_not_overflow_the_stack() {
    let limits = EvalLimits { call_depth: usize::MAX, ..EvalLimits::default() };
    let nested = format!("def f(x) {}f($x){} f(1)", "[for ([1]) ".repeat(60), "]".repeat(60));
    for source in [
        "def f() f() f()",
        &nested,
        "let d = deep(1, 9) def f(n) if (mod($n, 50) == 0 and not(hash-int($d))) 0 else f($n + 1) f(0)",
    ] {
        assert_eq!(evaluate(source, limits).unwrap_err().kind, DepthLimit);
    }
}

#[test]
fn custom_limits_are_enforced() {
    let (source, limits) = ("size(range(8))", EvalLimits::default());
    assert_eq!(evaluate(source, limits).unwrap(), "256");
    for (limits, message) in [
        (EvalLimits { steps: 100, ..limits }, "the limit of 100 steps"),
        (EvalLimits { call_depth: 5, ..limits }, "the limit of 5"),
        (EvalLimits { memory_bytes: 999, ..limits }, "the memory limit of 999 bytes"),
    ] {
        let error = evaluate(source, limits).unwrap_err();
        assert!(error.message.ends_with(message), "{error}");
    }
}

#[test]
fn joining_two_large_collections_is_not_quadratic() {
    let source = "let keys = [for (zip-with-index(range(15))) string(.index)] let table = {for ($keys) . : 1}
        sum([for ($keys) get-key($table, .)])";
    assert_eq!(evaluate(source, EvalLimits::default()).unwrap(), "32768");
}

#[test]
fn deeply_nested_source_is_rejected_and_long_source_compiles() {
    let compile =
        |source: String| run_with_stack(2, || JsltProgram::compile(&source, &CompileOptions::default()).map(drop));
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("{\"a\":", "}"),
        ("size(", ")"),
        (".[", "]"),
        ("if (.) ", ""),
        ("[for (.) ", "]"),
        ("{let a = (.) * 1 + 1 < 1 and 1 or 1 | 1 \"a\": ", "} * 1 + 1 < 1 and 1 or 1 | 1"),
    ] {
        let nested = |depth| format!("{}.{}", open.repeat(depth), close.repeat(depth));
        compile(nested(60)).unwrap();
        assert!(compile(nested(20_000)).unwrap_err().message.contains("limit of 64"), "{open}");
    }
    for link in [". + ", ". or ", ".a | ", ".a", "if (.) 1 else "] {
        compile(link.repeat(20_000) + ".z").unwrap();
    }
}
