//! Imports and external variables.

use std::cell::RefCell;

use jslt::{CompileOptions, JsltProgram, ScriptSource};

use crate::harness::{ScriptFailure, TestScript};

const MODULES: [(&str, &str); 6] = [
    ("tax", "let rate = (.rate) def add(x) $x + $x * $rate def stage() $stage"),
    ("price", "import \"tax\" as t let fee = t:add(10) def total(x) t:add($x) + $fee"),
    ("count", "let n = size(.items) {\"n\": $n}"),
    ("failing", "def f(x)\n  round($x)"),
    ("ping", "import \"pong\" as p 1"),
    ("pong", "import \"ping\" as p 1"),
];

fn run_with_modules(source: &str, input: &str) -> String {
    match (TestScript { source, modules: &MODULES, variables: &[("stage", "\"test\"")] }).run(input) {
        Ok(output) => output,
        Err(ScriptFailure::Compile(error)) => error.to_string(),
        Err(ScriptFailure::Run(error)) => error.to_string(),
    }
}

#[test]
fn modules_export_functions_and_are_callable() {
    for (source, input, expected) in [
        (r#"import "price" as p [for (.l) p:total(.)]"#, r#"{"rate":2,"l":[1]}"#, "[33]"),
        (r#"import "tax" as t let rate = 0 [$rate, t:add(1), t:stage()]"#, r#"{"rate":2}"#, r#"[0,3,"test"]"#),
        (r#"import "count" as c c(.inner)"#, r#"{"items":5,"inner":{"items":[1]}}"#, r#"{"n":1}"#),
        (r#"import "failing" as m m:f(.)"#, "true", "failing:2:3: round: expected a number, found a boolean"),
        (r#"import "tax" as t t:ad(1)"#, "0", "main.jslt:1:19: unknown function `ad`; did you mean `add`?"),
        (r#"import "ping" as p 1"#, "0", "pong:1:8: cannot import \"ping\": the imports form a cycle"),
        (r#"import "none" as n 1"#, "0", "main.jslt:1:8: cannot import \"none\": no such file"),
    ] {
        assert_eq!(run_with_modules(source, input), expected);
    }
}

#[test]
fn resolver_receives_the_importer_and_import_depth_is_limited() {
    let importers = RefCell::new(Vec::new());
    let resolver = |importer: &str, path: &str| {
        importers.borrow_mut().push(importer.to_owned());
        Ok(ScriptSource { name: format!("{importer}/{path}"), text: "import \"sub\" as s".into() })
    };
    let options = CompileOptions { name: "app", resolver: Some(&resolver), ..CompileOptions::default() };
    let error = JsltProgram::compile("import \"sub\" as s 1", &options).unwrap_err();
    assert!(error.message.ends_with("deeper than the limit of 32"), "{error}");
    assert_eq!(importers.borrow()[..3], ["app", "app/sub", "app/sub/sub"]);
}
