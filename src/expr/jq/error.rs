//! Errors that `try` can catch. The text for `catch` and for the error's `detail` includes the operand
//! values. The error's `message` includes only their types.

use std::cell::Cell;
use std::rc::Rc;

use jslt::EvalErrorKind;

use super::convert;
use super::value::JqValue;
use crate::expr::limiter::{self, ScriptRuntimeError};

pub type JaqError = jaq_core::Error<JqValue>;
pub type JqResult<T = JqValue> = Result<T, JaqError>;

#[derive(Debug)]
pub struct JqEvalError {
    cause: ErrorCause,
    /// The byte offset in the script where the error occurred.
    offset: Cell<Option<usize>>,
}

#[derive(Debug)]
enum ErrorCause {
    /// A message template, and an operand for each `{}` in it.
    Operands(EvalErrorKind, &'static str, Vec<JqValue>),
    /// The value that the script passed to `error`.
    Raised(JqValue),
    /// A string literal passed to `error`, which cannot contain event data.
    RaisedLiteral(JqValue),
    /// A message from jaq, which may contain event data.
    Library(JqValue),
}

impl ErrorCause {
    fn into_error(self, offset: Option<usize>) -> JaqError {
        limiter::charge_steps(2);
        JaqError::new(JqValue::Error(Rc::new(JqEvalError { cause: self, offset: Cell::new(offset) })))
    }
}

#[cold]
pub fn type_error<const N: usize>(template: &'static str, operands: [&JqValue; N]) -> JaqError {
    build_error(EvalErrorKind::Type, template, operands)
}

#[cold]
pub fn value_error<const N: usize>(template: &'static str, operands: [&JqValue; N]) -> JaqError {
    build_error(EvalErrorKind::Value, template, operands)
}

#[cold]
pub fn build_error<const N: usize>(kind: EvalErrorKind, template: &'static str, operands: [&JqValue; N]) -> JaqError {
    ErrorCause::Operands(kind, template, operands.map(JqValue::clone).into()).into_error(None)
}

pub fn raise_value(value: JqValue) -> JaqError {
    ErrorCause::Raised(value).into_error(None)
}

pub fn raise_literal(text: JqValue) -> JaqError {
    ErrorCause::RaisedLiteral(text).into_error(None)
}

/// Sets the error's byte `offset` in the script, unless it already has one.
#[cold]
pub fn attach_offset(error: JaqError, offset: usize) -> JaqError {
    match error.into_val() {
        JqValue::Error(inner) => {
            inner.offset.set(inner.offset.get().or(Some(offset)));
            JaqError::new(JqValue::Error(inner))
        }
        text => ErrorCause::Library(text).into_error(Some(offset)),
    }
}

/// Returns the input of the `catch` handler for `error`.
pub fn to_catch_input(error: JqValue) -> JqValue {
    let JqValue::Error(inner) = &error else {
        return error;
    };
    match &inner.cause {
        ErrorCause::Operands(_, template, operands) => format_template(template, operands, JqValue::to_string).into(),
        ErrorCause::Raised(value) | ErrorCause::RaisedLiteral(value) | ErrorCause::Library(value) => value.clone(),
    }
}

/// Converts an uncaught `error` of the script `source`.
#[cold]
pub fn to_runtime_error(error: JaqError, source: &str) -> Box<ScriptRuntimeError> {
    let error = error.into_val();
    let JqValue::Error(inner) = &error else {
        return to_runtime_error(attach_offset(JaqError::new(error), 0), source);
    };
    let offset = inner.offset.get().unwrap_or(0);
    let detail = convert::to_text(to_catch_input(error.clone())).expect_string().map(truncate_detail).ok();
    let (kind, message) = match &inner.cause {
        ErrorCause::Operands(kind, template, operands) => {
            (*kind, format_template(template, operands, |operand| operand.get_type_info().1.into()))
        }
        ErrorCause::Raised(_) => (EvalErrorKind::Raised, "the script called `error`".into()),
        ErrorCause::RaisedLiteral(_) => (EvalErrorKind::Raised, detail.clone().unwrap_or_default()),
        ErrorCause::Library(_) if detail.as_ref().is_some_and(|text| text.starts_with("invalid path")) => {
            (EvalErrorKind::Type, "a path is needed here, such as `.a[0]`, and not a computed value".into())
        }
        ErrorCause::Library(_) => {
            let mut words = source[offset..]
                .split(|character: char| !character.is_ascii_alphanumeric() && !"_@".contains(character));
            let name = words.next().unwrap_or_default();
            (EvalErrorKind::Value, format!("`{name}` cannot use its input or an argument"))
        }
    };
    let detail = detail.filter(|detail| *detail != message);
    Box::new(ScriptRuntimeError { kind, offset, message, detail })
}

fn truncate_detail(text: &str) -> String {
    text[..text.floor_char_boundary(1000)].into()
}

fn format_template(template: &str, operands: &[JqValue], format_operand: impl Fn(&JqValue) -> String) -> String {
    limiter::charge_steps(8);
    let formatted = operands.iter().map(format_operand).chain(std::iter::repeat(String::new()));
    template.split("{}").zip(formatted).map(|(before, operand)| format!("{before}{operand}")).collect()
}
