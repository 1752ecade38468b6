//! The compile error of jq scripts and JSONPath queries.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptCompileError {
    /// Byte range in the script.
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

impl ScriptCompileError {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}
