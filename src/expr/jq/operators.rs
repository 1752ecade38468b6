//! jq's arithmetic. Integer results are exact within 64 bits, and fall back to `f64` beyond.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};
use std::rc::Rc;

use ecow::{EcoString, eco_format};
use jslt::EvalErrorKind;

use super::error::{self, JqResult, type_error};
use super::object::JqObject;
use super::value::JqValue;
use crate::expr::limiter;

/// Applies `integer_op`, falling back to `float_op`. Returns `None` unless both operands are numbers.
#[inline]
fn calculate(
    left: &JqValue,
    right: &JqValue,
    integer_op: fn(i64, i64) -> Option<i64>,
    float_op: fn(f64, f64) -> f64,
) -> Option<JqValue> {
    limiter::charge_steps(1);
    if let (JqValue::Int(left), JqValue::Int(right)) = (left, right)
        && let Some(result) = integer_op(*left, *right)
    {
        return Some(JqValue::Int(result));
    }
    Some(float_op(left.as_float()?, right.as_float()?).into())
}

/// Appends `suffix` in place if `text` is not shared, so that repeated appends take linear time.
#[inline]
pub fn append(text: &mut EcoString, suffix: &str) {
    let length = text.len() + suffix.len();
    if length > EcoString::INLINE_LIMIT {
        limiter::charge_memory(if length > text.capacity() { 2 * length } else { 0 });
        let old_pointer = text.as_ptr();
        text.reserve(suffix.len());
        limiter::charge_memory(if text.as_ptr() == old_pointer { 0 } else { length });
    }
    text.push_str(suffix);
}

impl Add for JqValue {
    type Output = JqResult;

    #[inline]
    fn add(self, other: Self) -> JqResult {
        match (self, other) {
            (Self::Null, value) | (value, Self::Null) => {
                limiter::charge_steps(1);
                Ok(value)
            }
            (Self::Str(mut text), Self::Str(suffix)) => {
                limiter::charge_scan(suffix.len());
                append(&mut text, &suffix);
                Ok(Self::Str(text))
            }
            (Self::Array(mut array), Self::Array(right)) => {
                limiter::charge_steps(1 + right.items.len() / 8);
                let owned = Rc::make_mut(&mut array);
                owned.reserve(right.items.len());
                right.items.iter().for_each(|item| owned.push(item.clone()));
                Ok(Self::Array(array))
            }
            (Self::Object(mut object), Self::Object(right)) => {
                limiter::charge_steps(1);
                let owned = Rc::make_mut(&mut object);
                right.members().iter().for_each(|(key, value)| owned.insert(key, value.clone()));
                Ok(Self::Object(object))
            }
            (left, right) => calculate(&left, &right, i64::checked_add, f64::add)
                .ok_or_else(|| type_error("{} and {} cannot be added", [&left, &right])),
        }
    }
}

impl Sub for JqValue {
    type Output = JqResult;

    fn sub(self, other: Self) -> JqResult {
        if let (Self::Array(array), Self::Array(excluded)) = (&self, &other) {
            limiter::charge_steps(array.items.len());
            let mut excluded: Vec<_> = excluded.items.iter().collect();
            excluded.sort_unstable();
            return Ok(array.items.iter().filter(|item| excluded.binary_search(item).is_err()).cloned().collect());
        }
        calculate(&self, &other, i64::checked_sub, f64::sub)
            .ok_or_else(|| type_error("{} and {} cannot be subtracted", [&self, &other]))
    }
}

impl Mul for JqValue {
    type Output = JqResult;

    #[inline]
    fn mul(self, other: Self) -> JqResult {
        match (self, other) {
            (Self::Object(object), Self::Object(right)) => Ok(merge(object, &right)),
            (Self::Str(text), count) | (count, Self::Str(text)) if count.as_number().is_some() => {
                Ok(repeat(&text, &count))
            }
            (left, right) => calculate(&left, &right, i64::checked_mul, f64::mul)
                .ok_or_else(|| type_error("{} and {} cannot be multiplied", [&left, &right])),
        }
    }
}

fn repeat(text: &str, count: &JqValue) -> JqValue {
    let Some(count) = count.as_float().filter(|count| *count >= 0.0) else {
        return JqValue::Null;
    };
    limiter::charge_memory(text.len().saturating_mul(count as usize));
    text.repeat(count as usize).into()
}

fn merge(mut object: Rc<JqObject>, right: &JqObject) -> JqValue {
    let owned = Rc::make_mut(&mut object);
    for (key, value) in right.members() {
        let old = owned.find_index(key).map(|index| owned.replace(index, JqValue::Null));
        match (old, value) {
            (Some(JqValue::Object(old)), JqValue::Object(new)) => owned.insert(key, merge(old, new)),
            _ => owned.insert(key, value.clone()),
        }
    }
    JqValue::Object(object)
}

impl Div for JqValue {
    type Output = JqResult;

    fn div(self, other: Self) -> JqResult {
        if let (Self::Str(text), Self::Str(separator)) = (&self, &other) {
            return Ok(split(text, separator));
        }
        divide(
            &self,
            &other,
            other.as_float(),
            |left, right| (left.checked_rem(right)? == 0).then(|| left / right),
            f64::div,
        )
    }
}

impl Rem for JqValue {
    type Output = JqResult;

    fn rem(self, other: Self) -> JqResult {
        divide(&self, &other, other.as_float().map(f64::trunc), i64::checked_rem, |left, right| {
            left.trunc() % right.trunc()
        })
    }
}

fn divide(
    left: &JqValue,
    right: &JqValue,
    divisor: Option<f64>,
    integer_op: fn(i64, i64) -> Option<i64>,
    float_op: fn(f64, f64) -> f64,
) -> JqResult {
    let result = calculate(left, right, integer_op, float_op)
        .ok_or_else(|| type_error("{} and {} cannot be divided", [left, right]))?;
    if divisor == Some(0.0) {
        return Err(error::build_error(
            EvalErrorKind::Arithmetic,
            "{} and {} cannot be divided because the divisor is zero",
            [left, right],
        ));
    }
    Ok(result)
}

pub fn split(text: &str, separator: &str) -> JqValue {
    limiter::charge_scan(text.len() + separator.len());
    let mut characters = separator.chars();
    match (characters.next(), characters.next()) {
        _ if text.is_empty() => JqValue::from_iter([]),
        (None, _) => text.split_inclusive(|_| true).map(JqValue::from_text).collect(),
        (Some(character), None) => text.split(character).map(JqValue::from_text).collect(),
        _ => text.split(separator).map(JqValue::from_text).collect(),
    }
}

impl Neg for JqValue {
    type Output = JqResult;

    fn neg(self) -> JqResult {
        if let Self::Number(digits) = &self {
            limiter::charge_memory(digits.len());
            return Ok(Self::Number(digits.strip_prefix('-').map_or_else(|| eco_format!("-{digits}"), Into::into)));
        }
        calculate(&Self::Int(0), &self, i64::checked_sub, f64::sub)
            .ok_or_else(|| type_error("{} cannot be negated", [&self]))
    }
}
