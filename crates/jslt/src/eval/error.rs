//! The evaluator's internal error, which `JsltProgram` converts to a `JsltRuntimeError`.

use crate::EvalErrorKind;
use crate::json::JsonValue;
use crate::syntax::SourceSpan;

pub(crate) type EvalResult<T> = Result<T, Box<EvalError>>;

const MAX_DETAIL_BYTES: usize = 1000;

#[derive(Debug)]
pub(crate) struct EvalError {
    pub kind: EvalErrorKind,
    /// Never contains input data. Empty if a configurable limit was exceeded; `JsltProgram` supplies that text.
    pub message: String,
    pub detail: Option<String>,
    /// The innermost span that the error propagated through.
    pub span: Option<SourceSpan>,
}

impl EvalError {
    #[cold]
    pub fn new(kind: EvalErrorKind, message: &str) -> Box<Self> {
        Box::new(Self { kind, message: message.to_owned(), detail: None, span: None })
    }

    #[cold]
    pub fn limit_exceeded(kind: EvalErrorKind) -> Box<Self> {
        Self::new(kind, "")
    }

    /// A type error. Containers are left out of `detail`, since a projection may have omitted parts of them.
    #[cold]
    pub fn wrong_type(expected: &str, found: &JsonValue<'_>) -> Box<Self> {
        let error = Self::new(EvalErrorKind::Type, &format!("expected {expected}, found {}", found.describe_type()));
        match found {
            JsonValue::Null | JsonValue::Array(_) | JsonValue::Object(_) => error,
            JsonValue::String(text) => error.with_detail(text),
            scalar => error.with_detail(&scalar.to_string()),
        }
    }

    /// An error for `text` that has the right type but an invalid value.
    #[cold]
    pub fn bad_value(message: &str, text: &str) -> Box<Self> {
        Self::new(EvalErrorKind::Value, message).with_detail(text)
    }

    pub fn with_detail(mut self: Box<Self>, content: &str) -> Box<Self> {
        let truncated = &content[..content.floor_char_boundary(MAX_DETAIL_BYTES)];
        self.detail = Some(format!("{truncated}{}", if truncated.len() < content.len() { "…" } else { "" }));
        self
    }

    /// Prefixes the message with the name of the built-in `function` that failed, and sets `span`.
    #[cold]
    pub fn with_function(mut self: Box<Self>, function: &str, span: SourceSpan) -> Box<Self> {
        if !self.message.is_empty() && self.kind != EvalErrorKind::Raised {
            self.message = format!("{function}: {}", self.message);
        }
        self.span = Some(span);
        self
    }
}

pub(crate) trait WithSpan {
    /// Sets the error's span unless it already has one.
    fn with_span(self, span: &SourceSpan) -> Self;
}

impl<T> WithSpan for EvalResult<T> {
    #[inline(always)]
    fn with_span(mut self, span: &SourceSpan) -> Self {
        if let Err(error) = &mut self {
            error.span.get_or_insert(*span);
        }
        self
    }
}
