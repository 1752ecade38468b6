//! The arithmetic operators `+`, `-`, `*` and `/`.

use super::{EvalError, EvalResult, JsltEvaluator, JsltNumber, ValueResult, WithSpan, to_finite_decimal};
use crate::EvalErrorKind;
use crate::ir::{IrNode, IrOperation};
use crate::json::{JsonValue, dedupe};
use crate::syntax::Operator;

impl<'a> JsltEvaluator<'a> {
    #[inline(never)]
    pub(super) fn eval_arithmetic(
        &mut self,
        first: &IrNode,
        mut operations: &[IrOperation],
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        bind_operand!(first = self, first, context);
        let Some(IrOperation { operator, right, span }) = operations.split_off_first() else {
            return Ok(*first);
        };
        bind_operand!(right = self, right, context);
        if let (JsonValue::Int(left), JsonValue::Int(right), []) = (first, right, operations) {
            return apply_to_integers(*operator, *left, *right).with_span(span);
        }
        let mut left = self.apply_operator(*operator, first, right, &mut operations, context).with_span(span)?;
        while let Some(IrOperation { operator, right, span }) = operations.split_off_first() {
            bind_operand!(right = self, right, context);
            left = self.apply_operator(*operator, &left, right, &mut operations, context).with_span(span)?;
        }
        Ok(left)
    }

    /// Applies `operator`. String concatenation also consumes the `+` operations at the start of `remaining`.
    fn apply_operator(
        &mut self,
        operator: Operator,
        left: &JsonValue<'a>,
        right: &JsonValue<'a>,
        remaining: &mut &[IrOperation],
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        match (operator, left, right) {
            (Operator::Add, JsonValue::String(_), _) | (Operator::Add, _, JsonValue::String(_)) => {
                self.concatenate(left, right, remaining, context)
            }
            _ if left.is_number() && right.is_number() => {
                apply_to_numbers(operator, self.expect_number(left)?, self.expect_number(right)?)
            }
            _ => self.apply_to_non_numbers(operator, left, right),
        }
    }

    /// Concatenates `left`, `right` and the operands of the following `+` operations in one allocation.
    fn concatenate(
        &mut self,
        left: &JsonValue<'a>,
        right: &JsonValue<'a>,
        operations: &mut &[IrOperation],
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        let parts_start = self.stack.len();
        let mut bytes = self.push_text(left)? + self.push_text(right)?;
        while let [IrOperation { operator: Operator::Add, right, .. }, remaining @ ..] = operations {
            bind_operand!(value = self, right, context);
            bytes += self.push_text(value)?;
            *operations = remaining;
        }
        let mut joined = self.alloc_string(bytes)?;
        self.stack[parts_start..].iter().filter_map(JsonValue::as_str).for_each(|part| joined.push_str(part));
        self.stack.truncate(parts_start);
        Ok(JsonValue::String(joined.into_bump_str()))
    }

    #[inline(always)]
    fn push_text(&mut self, value: &JsonValue<'a>) -> EvalResult<usize> {
        let text = self.convert_to_text(value)?;
        self.push(JsonValue::String(text))?;
        Ok(text.len())
    }

    fn apply_to_non_numbers(
        &mut self,
        operator: Operator,
        left: &JsonValue<'a>,
        right: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        use JsonValue::{Array, Null, Object, String};
        use Operator::{Add, Multiply};
        match (operator, *left, *right) {
            (Add, Array(left), Array(right)) => {
                let mut items = self.alloc_vec(left.len() + right.len())?;
                items.extend_from_slices_copy(&[left, right]);
                Ok(Array(items.into_bump_slice()))
            }
            (Add, Object(left), Object(right)) => {
                let mut members = self.alloc_vec(left.len() + right.len())?;
                members.extend_from_slices_copy(&[right, left]);
                self.charge_key_hashing(&members)?;
                Ok(Object(dedupe(members.into_bump_slice_mut())))
            }
            (Add, container @ (Array(_) | Object(_)), Null) | (Add, Null, container @ (Array(_) | Object(_))) => {
                Ok(container)
            }
            (Multiply, String(text), count) | (Multiply, count, String(text)) => self.repeat_string(text, &count),
            (_, Null, _) | (_, _, Null) => Ok(Null),
            _ if [left, right].iter().all(|operand| operand.is_number() || operand.as_str().is_some()) => {
                apply_to_numbers(operator, self.coerce_to_number(left)?, self.coerce_to_number(right)?)
            }
            _ => Err(build_operand_error(operator, left, right)),
        }
    }

    fn repeat_string(&mut self, text: &str, count: &JsonValue<'a>) -> ValueResult<'a> {
        let count = if count.is_null() { 0 } else { self.expect_number(count)?.truncate() };
        let count = if text.is_empty() { 0 } else { usize::try_from(count).unwrap_or(0) };
        self.charge_memory::<u8>(text.len().saturating_mul(count))?;
        Ok(JsonValue::String(self.arena.alloc_str(&text.repeat(count))))
    }
}

#[inline(always)]
fn apply_to_integers<'a>(operator: Operator, left: i64, right: i64) -> ValueResult<'a> {
    let exact = match operator {
        Operator::Add => left.checked_add(right),
        Operator::Subtract => left.checked_sub(right),
        Operator::Multiply => left.checked_mul(right),
        _ if right == 0 => return Err(EvalError::division_by_zero()),
        _ if left.wrapping_rem(right) == 0 => left.checked_div(right),
        _ => return Ok(JsonValue::Float(left as f64 / right as f64)),
    };
    exact.map(JsonValue::Int).ok_or_else(EvalError::overflow)
}

fn apply_to_numbers<'a>(operator: Operator, left: JsltNumber<'_>, right: JsltNumber<'_>) -> ValueResult<'a> {
    if let (JsltNumber::Int(left), JsltNumber::Int(right)) = (left, right) {
        return apply_to_integers(operator, left, right);
    }
    if !left.is_decimal() && !right.is_decimal() {
        return Err(EvalError::overflow());
    }
    let (left, right) = (left.to_f64(), right.to_f64());
    to_finite_decimal(match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        _ if right == 0.0 => return Err(EvalError::division_by_zero()),
        _ => left / right,
    })
}

#[cold]
fn build_operand_error(operator: Operator, left: &JsonValue<'_>, right: &JsonValue<'_>) -> Box<EvalError> {
    let symbol = match operator {
        Operator::Add => '+',
        Operator::Subtract => '-',
        Operator::Multiply => '*',
        _ => '/',
    };
    EvalError::new(
        EvalErrorKind::Type,
        &format!("cannot apply `{symbol}` to {} and {}", left.describe_type(), right.describe_type()),
    )
}
