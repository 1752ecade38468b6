//! Functions on numbers.

use super::collections::get_items;
use crate::eval::{EvalError, JsltEvaluator, JsltNumber, ValueResult, parse_number, to_finite_decimal};
use crate::json::JsonValue;

pub(super) fn number<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let value = *arguments[0];
    let number = match value {
        JsonValue::String(text) => parse_number(evaluator, text)?,
        _ => Some(value).filter(JsonValue::is_number),
    };
    number.or(arguments.get(1).map(|default| **default)).map(Ok).unwrap_or_else(|| match value {
        JsonValue::Null => Ok(value),
        JsonValue::String(text) => Err(EvalError::bad_value("the text is not a number", text)),
        _ => Err(EvalError::wrong_type("a number or a string", &value)),
    })
}

/// Rounds half up. `(number + 0.5).floor()` would round 0.49999999999999994 to 1.
pub(super) fn round_half_up(number: f64) -> f64 {
    let floor = number.floor();
    if number - floor >= 0.5 { floor + 1.0 } else { floor }
}

#[inline]
pub(super) fn round_to_integer<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    value: &JsonValue<'a>,
    round: impl Fn(f64) -> f64,
) -> ValueResult<'a> {
    let JsltNumber::Decimal(number) = evaluator.expect_number(value)? else {
        return Ok(*value);
    };
    let rounded = round(number);
    if (i64::MIN as f64..i64::MAX as f64).contains(&rounded) {
        Ok(JsonValue::Int(rounded as i64))
    } else {
        Err(EvalError::new(crate::EvalErrorKind::Arithmetic, "the result does not fit in 64 bits"))
    }
}

pub(super) fn sum<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let (mut integer_sum, mut float_sum, mut has_decimal) = (Some(0_i64), 0.0, false);
    for item in get_items(evaluator, arguments[0])? {
        let number = evaluator.expect_number(item)?;
        integer_sum = if let JsltNumber::Int(integer) = number {
            integer_sum.and_then(|sum| sum.checked_add(integer))
        } else {
            None
        };
        float_sum += number.to_f64();
        has_decimal |= number.is_decimal();
    }
    if has_decimal {
        to_finite_decimal(float_sum)
    } else {
        integer_sum.map(JsonValue::Int).ok_or_else(EvalError::overflow)
    }
}

pub(super) fn modulo<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let dividend = evaluator.expect_number(arguments[0])?;
    if arguments[1].is_null() {
        return Ok(JsonValue::Null);
    }
    match (dividend, evaluator.expect_number(arguments[1])?) {
        (_, JsltNumber::Int(0)) => Err(EvalError::division_by_zero()),
        (JsltNumber::Int(dividend), JsltNumber::Int(divisor)) => {
            Ok(JsonValue::Int(dividend.wrapping_rem_euclid(divisor)))
        }
        _ => Err(EvalError::new(crate::EvalErrorKind::Type, "expected integers of up to 64 bits")),
    }
}
