//! The public API: compile a script once, and evaluate it for each event.

use std::fmt;
use std::sync::Arc;

use crate::code_arena::CodeArena;
use crate::compile::compile;
use crate::eval::{EvalError, JsltEvaluator};
use crate::json::{Bump, JsonValue, Projection};
use crate::syntax::SourceSpan;
use crate::{EvalErrorKind, JsltCompileError, JsltRuntimeError, ScriptSource, SourceLocation, projection_analysis};

/// Resolves an import from the importing module's name and the import path, or returns an error message.
pub type ImportResolver<'a> = &'a dyn Fn(&str, &str) -> Result<ScriptSource, String>;

/// Options for [`JsltProgram::compile`].
#[derive(Clone, Copy, Default)]
pub struct CompileOptions<'a> {
    /// The script's name, shown in errors and passed to `resolver` as the importer.
    pub name: &'a str,
    /// If `None`, only built-in modules can be imported.
    pub resolver: Option<ImportResolver<'a>>,
    /// Names of the external variables, without `$`, in the order in which `evaluate` receives their values.
    pub variables: &'a [&'a str],
    /// Makes an unknown variable a compile error. Otherwise it fails when it is evaluated.
    pub check_variables: bool,
}

/// Resource limits for one evaluation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EvalLimits {
    /// Abstract units of work, each taking a few nanoseconds.
    pub steps: u64,
    /// Maximum number of nested function calls.
    pub call_depth: usize,
    /// Native stack available to calls. One more function body and one value traversal may exceed it.
    pub stack_bytes: usize,
    /// Limits both the allocated bytes and the size of the result as JSON.
    pub memory_bytes: usize,
}

impl Default for EvalLimits {
    fn default() -> Self {
        Self { steps: 10_000_000, call_depth: 2000, stack_bytes: 4 << 20, memory_bytes: 128 << 20 }
    }
}

/// A compiled script. It can be shared between threads.
pub struct JsltProgram {
    compiled: CodeArena,
    /// The script, then its imports.
    sources: Vec<Arc<ScriptSource>>,
    input_projection: Projection,
    /// The external variables that the script references, with their projections.
    variables: Vec<(String, Projection)>,
}

impl JsltProgram {
    pub fn compile(source: &str, options: &CompileOptions<'_>) -> Result<Self, Box<JsltCompileError>> {
        let main = ScriptSource { name: options.name.into(), text: source.into() };
        let mut sources = Vec::new();
        let mut is_referenced = vec![false; options.variables.len()];
        let compiled =
            CodeArena::build(|constants| compile(main, options, constants, &mut sources, &mut is_referenced)).map_err(
                |error| JsltCompileError {
                    location: resolve_span(&sources, error.span),
                    message: error.message,
                    help: error.help,
                },
            )?;
        let (input, externals) = projection_analysis::analyze(compiled.code(), is_referenced.len())
            .unwrap_or_else(|| (Projection::full(), vec![Projection::full(); is_referenced.len()]));
        let named = options.variables.iter().map(|name| name.to_string()).zip(externals);
        let variables =
            named.zip(is_referenced).filter_map(|(variable, is_used)| is_used.then_some(variable)).collect();
        Ok(Self { compiled, sources, input_projection: input, variables })
    }

    /// The parts of the input that the script can read. Parsing with any superset gives the same result.
    pub fn projection(&self) -> &Projection {
        &self.input_projection
    }

    /// The parts of the external variable `name` that the script can read, or `None` if it is unused.
    pub fn variable_projection(&self, name: &str) -> Option<&Projection> {
        self.variables.iter().find(|(known, _)| known == name).map(|(_, projection)| projection)
    }

    /// Evaluates the script. `variables` are ordered like [`CompileOptions::variables`]; missing ones are `null`.
    ///
    /// The result fits in `limits.memory_bytes` as JSON, and its depth is within [`crate::json::MAX_DEPTH`].
    /// The calling thread needs a stack of 8 MiB.
    #[inline]
    pub fn evaluate<'a>(
        &'a self,
        input: JsonValue<'a>,
        variables: &[JsonValue<'a>],
        arena: &'a Bump,
        limits: &EvalLimits,
    ) -> Result<JsonValue<'a>, Box<JsltRuntimeError>> {
        let variables = if self.variables.is_empty() { &[] } else { &*arena.alloc_slice_copy(variables) };
        let mut evaluator = JsltEvaluator::new(self.compiled.code(), arena, limits);
        evaluator.run(&input, variables).map_err(|error| self.to_runtime_error(*error, limits))
    }

    #[cold]
    fn to_runtime_error(&self, error: EvalError, limits: &EvalLimits) -> Box<JsltRuntimeError> {
        let EvalError { kind, message, detail, span } = error;
        let exceeds_configured_limit = message.is_empty();
        let message = match kind {
            _ if !exceeds_configured_limit => message,
            EvalErrorKind::StepLimit => format!("the script needs more than the limit of {} steps", limits.steps),
            EvalErrorKind::DepthLimit => {
                format!("calls nest deeper than the limit of {}", limits.call_depth)
            }
            _ => format!("the script needs more than the memory limit of {} bytes", limits.memory_bytes),
        };
        Box::new(JsltRuntimeError {
            kind,
            location: resolve_span(&self.sources, span.unwrap_or_default()),
            message,
            detail,
            exceeds_configured_limit,
        })
    }
}

impl fmt::Debug for JsltProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JsltProgram").field("source", &self.sources[0]).finish_non_exhaustive()
    }
}

fn resolve_span(sources: &[Arc<ScriptSource>], span: SourceSpan) -> SourceLocation {
    SourceLocation { source: sources[span.source as usize].clone(), span: span.start as usize..span.end as usize }
}
