//! Numeric operands, and their conversion from JSON values and strings.

use std::cmp::Ordering;

use super::{EvalError, EvalResult, JsltEvaluator, ValueResult};
use crate::EvalErrorKind;
use crate::json::JsonValue;

#[derive(Clone, Copy)]
pub(crate) enum JsltNumber<'a> {
    Int(i64),
    Decimal(f64),
    /// An integer beyond 64 bits, without leading zeros.
    BigInt(&'a str),
}

impl JsltNumber<'_> {
    pub fn is_decimal(self) -> bool {
        matches!(self, Self::Decimal(_))
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(integer) => integer as f64,
            Self::Decimal(decimal) => decimal,
            Self::BigInt(digits) => digits.parse().unwrap_or(f64::NAN),
        }
    }

    /// Truncates toward zero, saturating at the bounds of `i64`.
    #[inline]
    pub fn truncate(self) -> i64 {
        if let Self::Int(integer) = self { integer } else { self.to_f64() as i64 }
    }

    /// The comparison is exact if both operands are integers.
    pub fn compare(self, other: Self) -> Ordering {
        let sign = |digits: &str| {
            if digits.starts_with('-') { Ordering::Less } else { Ordering::Greater }
        };
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => left.cmp(&right),
            (Self::BigInt(left), Self::Int(_)) => sign(left),
            (Self::Int(_), Self::BigInt(right)) => sign(right).reverse(),
            (Self::BigInt(left), Self::BigInt(right)) => match (sign(left), sign(right)) {
                (Ordering::Greater, Ordering::Greater) => (left.len(), left).cmp(&(right.len(), right)),
                (Ordering::Less, Ordering::Less) => (right.len(), right).cmp(&(left.len(), left)),
                (left, _) => left,
            },
            _ => self.to_f64().partial_cmp(&other.to_f64()).unwrap_or(Ordering::Less),
        }
    }
}

impl<'a> JsltEvaluator<'a> {
    /// Converts a numeric `value`. Any other type is an error.
    #[inline(always)]
    pub fn expect_number(&mut self, value: &JsonValue<'a>) -> EvalResult<JsltNumber<'a>> {
        match *value {
            JsonValue::Int(integer) => Ok(JsltNumber::Int(integer)),
            JsonValue::Float(decimal) => Ok(JsltNumber::Decimal(decimal)),
            JsonValue::Number(digits) => self.parse_number_literal(digits),
            _ => Err(EvalError::wrong_type("a number", value)),
        }
    }

    fn parse_number_literal(&mut self, digits: &'a str) -> EvalResult<JsltNumber<'a>> {
        self.charge_steps(digits.len() / 4)?;
        Ok(if digits.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
            JsltNumber::Decimal(digits.parse().unwrap_or(f64::NAN))
        } else {
            digits.parse().map_or(JsltNumber::BigInt(digits), JsltNumber::Int)
        })
    }

    /// Converts a number, or a string that contains one.
    pub fn coerce_to_number(&mut self, value: &JsonValue<'a>) -> EvalResult<JsltNumber<'a>> {
        let JsonValue::String(text) = value else {
            return self.expect_number(value);
        };
        let number = parse_number(self, text)?.ok_or_else(|| EvalError::bad_value("the text is not a number", text))?;
        self.expect_number(&number)
    }
}

/// Parses `007`, `.5` or `1e3`, but not `+1`, `5.` or surrounding whitespace.
pub(crate) fn parse_number<'a>(evaluator: &mut JsltEvaluator<'a>, text: &'a str) -> EvalResult<Option<JsonValue<'a>>> {
    evaluator.charge_steps(text.len() / 4)?;
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let after_integer_part = unsigned.trim_start_matches(|character: char| character.is_ascii_digit());
    if after_integer_part.is_empty() && !unsigned.is_empty() {
        return Ok(Some(match text.parse() {
            Ok(integer) => JsonValue::Int(integer),
            Err(_) => {
                let sign = &text[..text.len() - unsigned.len()];
                JsonValue::Number(evaluator.alloc_str(&[sign, unsigned.trim_start_matches('0')].concat())?)
            }
        }));
    }
    let is_well_formed = match after_integer_part.as_bytes() {
        [b'.', digit, ..] => digit.is_ascii_digit(),
        [b'e' | b'E', ..] => true,
        _ => false,
    };
    Ok(text.parse().ok().filter(|number: &f64| is_well_formed && number.is_finite()).map(JsonValue::Float))
}

/// Wraps a computed decimal. A non-finite result is an error, since JSON cannot represent it.
#[inline(always)]
pub(crate) fn to_finite_decimal<'a>(number: f64) -> ValueResult<'a> {
    if number.is_finite() {
        Ok(JsonValue::Float(number))
    } else {
        Err(EvalError::new(EvalErrorKind::Arithmetic, "the result is too large for a decimal"))
    }
}

impl EvalError {
    #[cold]
    pub fn overflow() -> Box<Self> {
        Self::new(EvalErrorKind::Arithmetic, "the integer does not fit in 64 bits; compute with a decimal, such as 1.0")
    }

    #[cold]
    pub fn division_by_zero() -> Box<Self> {
        Self::new(EvalErrorKind::Arithmetic, "division by zero")
    }
}
