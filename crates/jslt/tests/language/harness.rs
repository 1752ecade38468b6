//! Compiles and evaluates scripts through the public API.

#![allow(dead_code)]

use jslt::json::{self, Bump, DEFAULT_MAX_DEPTH, Projection};
use jslt::{CompileOptions, EvalLimits, JsltCompileError, JsltProgram, JsltRuntimeError, ScriptSource};

#[derive(Debug, PartialEq)]
pub enum ScriptFailure {
    Compile(Box<JsltCompileError>),
    Run(Box<JsltRuntimeError>),
}

/// A script with its modules and variables, each as a pair of name and text.
#[derive(Default)]
pub struct TestScript<'s> {
    pub source: &'s str,
    pub modules: &'s [(&'s str, &'s str)],
    pub variables: &'s [(&'s str, &'s str)],
}

impl TestScript<'_> {
    pub fn compile(&self) -> Result<JsltProgram, Box<JsltCompileError>> {
        let resolver = |_: &str, path: &str| {
            let (name, text) = self.modules.iter().find(|(name, _)| *name == path).ok_or("no such file")?;
            Ok(ScriptSource { name: name.to_string(), text: text.to_string() })
        };
        let variables: Vec<_> = self.variables.iter().map(|(name, _)| *name).collect();
        let options = CompileOptions {
            name: "main.jslt",
            resolver: Some(&resolver),
            variables: &variables,
            check_variables: false,
        };
        JsltProgram::compile(self.source, &options)
    }

    /// Returns the output as JSON. Panics if parsing with and without the projection gives different results.
    pub fn run(&self, input: &str) -> Result<String, ScriptFailure> {
        let program = self.compile().map_err(ScriptFailure::Compile)?;
        let (full, empty) = (Projection::full(), Projection::empty());
        let [expected, projected] = [false, true].map(|uses_projection| {
            let arena = Bump::new();
            let parse = |text, projection| {
                json::parse(
                    str::as_bytes(text),
                    &arena,
                    if uses_projection { projection } else { &full },
                    DEFAULT_MAX_DEPTH,
                )
                .unwrap()
            };
            let variable = |&(name, text)| parse(text, program.variable_projection(name).unwrap_or(&empty));
            let variables: Vec<_> = self.variables.iter().map(variable).collect();
            let output =
                program.evaluate(parse(input, program.projection()), &variables, &arena, &EvalLimits::default());
            output.map(|output| output.to_string())
        });
        // A projection saves work, so a script may exceed a limit only without it.
        let exceeds_limit = matches!(&expected, Err(error) if error.kind.code().ends_with("limit"));
        assert!(
            exceeds_limit || projected == expected,
            "the projection changes the outcome of {} on {input}: {projected:?}, not {expected:?}",
            self.source
        );
        expected.map_err(ScriptFailure::Run)
    }
}

pub fn run_script(source: &str, input: &str) -> Result<String, ScriptFailure> {
    TestScript { source, ..TestScript::default() }.run(input)
}
