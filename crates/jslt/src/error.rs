//! Compile errors, run-time errors and their source locations.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A script or a module that it imports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptSource {
    /// The name shown in errors. Imports that resolve to the same name share one module.
    pub name: String,
    pub text: String,
}

/// A span in a script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLocation {
    pub source: Arc<ScriptSource>,
    /// Byte range in `source.text`.
    pub span: Range<usize>,
}

impl SourceLocation {
    /// The 1-based line of the span's start.
    pub fn line(&self) -> usize {
        self.get_preceding_text().matches('\n').count() + 1
    }

    /// The 1-based column of the span's start, in characters.
    pub fn column(&self) -> usize {
        self.get_preceding_text().chars().rev().take_while(|character| *character != '\n').count() + 1
    }

    fn get_preceding_text(&self) -> &str {
        self.source.text.get(..self.span.start).unwrap_or_default()
    }
}

/// `name:line:column`
impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.source.name, self.line(), self.column())
    }
}

/// An error that prevents a script from compiling.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}{}", help.as_ref().map(|help| format!("; {help}")).unwrap_or_default())]
pub struct JsltCompileError {
    pub location: SourceLocation,
    pub message: String,
    /// A suggested fix, such as ``did you mean `size`?``.
    pub help: Option<String>,
}

/// An evaluation error. Its `Display` output never contains input data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct JsltRuntimeError {
    pub kind: EvalErrorKind,
    pub location: SourceLocation,
    /// Never contains input data.
    pub message: String,
    /// May contain input data.
    pub detail: Option<String>,
    /// Whether a configurable limit in [`EvalLimits`](crate::EvalLimits) was exceeded, rather than a fixed one.
    pub exceeds_configured_limit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EvalErrorKind {
    /// An operand or argument has the wrong type.
    Type,
    /// An operand or argument has the right type but an invalid value, such as an out-of-range index.
    Value,
    /// Division by zero, or a result out of range.
    Arithmetic,
    /// The script called `error`.
    Raised,
    UnknownVariable,
    StepLimit,
    DepthLimit,
    MemoryLimit,
}

impl EvalErrorKind {
    /// The stable error code, used in headers and metric labels.
    pub fn code(self) -> &'static str {
        match self {
            Self::Type => "wrong-type",
            Self::Value => "bad-value",
            Self::Arithmetic => "arithmetic",
            Self::Raised => "script-error",
            Self::UnknownVariable => "unknown-variable",
            Self::StepLimit => "step-limit",
            Self::DepthLimit => "depth-limit",
            Self::MemoryLimit => "memory-limit",
        }
    }
}
