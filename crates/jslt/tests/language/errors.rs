//! Error messages and their source locations.

use jslt::{CompileOptions, JsltProgram};

use crate::harness::{ScriptFailure, run_script};

#[test]
fn compile_errors_have_a_span_and_a_suggestion() {
    let options = CompileOptions { name: "app.jslt", variables: &["kafka"], check_variables: true, resolver: None };
    for (source, expected_span, message) in [
        ("1 +\n lowercas(.a)", "lowercas", "app.jslt:2:2: unknown function `lowercas`; did you mean `lowercase`?"),
        ("def tidy(x) 1 tiddy(2)", "tiddy", "app.jslt:1:15: unknown function `tiddy`; did you mean `tidy`?"),
        ("$kafak.key", "$kafak", "app.jslt:1:1: unknown variable `$kafak`; did you mean `$kafka`?"),
        ("let total = 1 $totl", "$totl", "app.jslt:1:15: unknown variable `$totl`; did you mean `$total`?"),
        ("number()", "number", "app.jslt:1:1: `number` takes 1 or 2 arguments, not 0"),
        ("\"é\" && 1", "&", "app.jslt:1:5: unexpected character '&'; write `and`"),
        ("{\"a\": 1", "", "app.jslt:1:8: expected `,` or `}`, found the end of the script"),
        ("test(., \"(\")", "\"(\"", "app.jslt:1:9: invalid regular expression: a group is never closed"),
    ] {
        let error = JsltProgram::compile(source, &options).unwrap_err();
        assert_eq!((&source[error.location.span.clone()], &*error.to_string()), (expected_span, message));
    }
}

#[test]
fn runtime_errors_contain_input_data_only_in_the_detail() {
    for source in [
        "number(.)",
        "round(.)",
        ". - 1",
        ".[99]",
        "error(\"bad: \" + .)",
        "[for (.) 1]",
        "from-json(.)",
        "parse-url(.)",
        "parse-time(., \"yyyy\")",
        "format-time(0, .)",
        "format-time(0, \"y\", .)",
        "test(\"a\", \"\\\\p{\" + . + \"}\")",
        "replace(., \"x*\", \"\")",
    ] {
        let Err(ScriptFailure::Run(error)) = run_script(&format!("// first\n{source}"), "\"secret\"") else {
            panic!("{source}")
        };
        assert!(!error.to_string().contains("secret"), "{error}");
        assert!(error.detail.as_ref().is_some_and(|detail| detail.contains("secret")), "{error:?}");
        assert_eq!(error.location.line(), 2, "{source}");
    }
}

#[test]
fn runtime_error_is_located_in_the_failing_function() {
    let Err(ScriptFailure::Run(error)) = run_script("def f(x)\n  size($x)\nall([for (.) f(.)])", "[true]") else {
        panic!()
    };
    assert_eq!(error.to_string(), "main.jslt:2:3: size: expected an array, an object or a string, found a boolean");
}
