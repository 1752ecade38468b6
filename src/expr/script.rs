//! A script's text and its location in the app's files, which errors refer to.

use std::ops::Range;

use super::compile_error::ScriptCompileError;
use super::limiter::ScriptRuntimeError;
use super::{ExpressionError, ExpressionErrorKind, ExpressionResult};
use crate::app_config::{Diagnostic, SourceFile};

/// Loads an imported file, given the importing script's file name and the import path.
pub type ImportLoader<'a> = &'a dyn Fn(&str, &str) -> Result<SourceFile, String>;

#[derive(Debug)]
pub struct Script {
    pub text: String,
    file: SourceFile,
    /// For an inline script: the byte offset in `file` just after its opening quote.
    inline_offset: Option<usize>,
}

impl Script {
    /// Creates a script from an entire file.
    pub fn file(file: SourceFile) -> Self {
        Self { text: file.text.to_string(), file, inline_offset: None }
    }

    /// Creates a script from the JSON string at `span` in `file`, whose decoded value is `text`.
    pub fn from_inline(text: &str, file: SourceFile, span: Range<usize>) -> Self {
        Self { text: text.into(), file, inline_offset: Some(span.start + 1) }
    }

    pub fn file_name(&self) -> &str {
        &self.file.name
    }

    /// Builds a compile error for the byte range `span` of the script's text.
    pub fn build_compile_error(&self, span: Range<usize>, message: String, help: Option<String>) -> Box<Diagnostic> {
        let span = self.to_file_offset(span.start)..self.to_file_offset(span.end);
        Box::new(Diagnostic { help, ..Diagnostic::error(&self.file, span, message) })
    }

    /// Builds a run-time error for the byte `offset` of the script's text.
    #[cold]
    pub fn build_runtime_error(
        &self,
        kind: ExpressionErrorKind,
        offset: usize,
        message: String,
        detail: Option<String>,
    ) -> Box<ExpressionError> {
        // A JSON string cannot contain a line break, so an inline script occupies one line.
        let (line, _) = self.file.get_line_and_column(self.inline_offset.unwrap_or(offset));
        Box::new(ExpressionError { kind, file: self.file.name.to_string(), line, message, detail })
    }

    /// Locates a jq or JSONPath compile error in the file.
    pub fn locate_compile_error(&self, error: ScriptCompileError) -> Box<Diagnostic> {
        self.build_compile_error(error.span, error.message, error.help)
    }

    /// Locates the run-time error in a jq or JSONPath `result`, if any, in the file.
    #[inline]
    pub fn locate_runtime_error<T>(&self, result: Result<T, Box<ScriptRuntimeError>>) -> ExpressionResult<T> {
        result.map_err(|error| {
            self.build_runtime_error(ExpressionErrorKind::Script(error.kind), error.offset, error.message, error.detail)
        })
    }

    /// Maps `offset` in the script's text to the file, accounting for an inline script's JSON escapes.
    fn to_file_offset(&self, offset: usize) -> usize {
        let Some(start) = self.inline_offset else {
            return offset;
        };
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        before.chars().fold(start, |position, character| match self.file.text.as_bytes().get(position..) {
            Some([b'\\', b'u', ..]) => position + 6 * character.len_utf16(),
            Some([b'\\', ..]) => position + 2,
            _ => position + character.len_utf8(),
        })
    }
}
