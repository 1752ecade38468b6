//! Key lookup, and JSLT's equality and ordering.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::{EvalError, EvalResult, JsltEvaluator, ValueResult, WithSpan};
use crate::EvalErrorKind;
use crate::ir::{IrNode, IrOperation};
use crate::json::{JsonValue, MAX_DEPTH, ObjectMember, find_member, keys_equal};
use crate::syntax::Operator;

/// Larger objects get a hash index after `SEARCHES_BEFORE_INDEX` linear searches.
const MAX_LINEAR_SEARCH_MEMBERS: usize = 64;
const SEARCHES_BEFORE_INDEX: usize = 24;
/// Comparing a longer key or string is charged to the step limit.
const MAX_UNCHARGED_STRING_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct MemberIndex<'a> {
    search_count: usize,
    value_by_key: HashMap<&'a str, &'a JsonValue<'a>>,
}

impl<'a> JsltEvaluator<'a> {
    /// Evaluates `.key`: `null` unless `value` is an object that contains `key`.
    #[inline(always)]
    pub(super) fn get_member(&mut self, value: &JsonValue<'a>, key: &str) -> EvalResult<&'a JsonValue<'a>> {
        let JsonValue::Object(members) = value else {
            return Ok(&JsonValue::Null);
        };
        Ok(self.find_member(members, key)?.unwrap_or(&JsonValue::Null))
    }

    #[inline(always)]
    pub fn find_member(&mut self, members: &'a [ObjectMember<'a>], key: &str) -> EvalResult<Option<&'a JsonValue<'a>>> {
        if members.len() > MAX_LINEAR_SEARCH_MEMBERS || key.len() > MAX_UNCHARGED_STRING_BYTES {
            return self.find_member_slow_path(members, key);
        }
        Ok(find_member(members, key))
    }

    #[cold]
    fn find_member_slow_path(
        &mut self,
        members: &'a [ObjectMember<'a>],
        key: &str,
    ) -> EvalResult<Option<&'a JsonValue<'a>>> {
        let object_id = (members.as_ptr().addr(), members.len());
        let index = self.lazy_state().indexes.entry(object_id).or_default();
        index.search_count += 1;
        match index.search_count.cmp(&SEARCHES_BEFORE_INDEX) {
            Ordering::Less => {
                self.charge_steps(members.len() / 16)?;
                self.charge_scan(members.len() * (key.len() / 8))?;
                return Ok(find_member(members, key));
            }
            Ordering::Equal => {
                self.charge_memory::<ObjectMember>(members.len())?;
                self.charge_key_hashing(members)?;
                let value_by_key = members.iter().map(|(key, value)| (*key, value)).collect();
                self.lazy_state().indexes.entry(object_id).or_default().value_by_key = value_by_key;
            }
            Ordering::Greater => self.charge_steps(4 + key.len() / 16)?,
        }
        Ok(self.lazy_state().indexes[&object_id].value_by_key.get(key).copied())
    }

    /// Charges for inserting the keys of `members` into a hash table.
    pub(super) fn charge_key_hashing(&mut self, members: &[ObjectMember<'a>]) -> EvalResult<()> {
        self.charge_steps(members.iter().map(|(key, _)| 2 + key.len() / 16).sum())
    }

    #[inline(never)]
    pub(super) fn eval_comparison(
        &mut self,
        left: &IrNode,
        operation: &IrOperation,
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        bind_operand!(left = self, left, context);
        bind_operand!(right = self, &operation.right, context);
        let order = match (operation.operator, left, right) {
            (_, JsonValue::Int(left), JsonValue::Int(right)) => left.cmp(right),
            (Operator::Equal | Operator::NotEqual, ..) => {
                if self.are_equal(left, right).with_span(&operation.span)? {
                    Ordering::Equal
                } else {
                    Ordering::Less
                }
            }
            _ => self.compare(left, right).with_span(&operation.span)?,
        };
        Ok(JsonValue::Bool(match operation.operator {
            Operator::Equal => order.is_eq(),
            Operator::NotEqual => order.is_ne(),
            Operator::Less => order.is_lt(),
            Operator::LessOrEqual => order.is_le(),
            Operator::Greater => order.is_gt(),
            _ => order.is_ge(),
        }))
    }

    /// JSLT's `==`: numbers are compared by value, and other types with [`Self::are_identical`].
    #[inline(always)]
    pub fn are_equal(&mut self, left: &JsonValue<'a>, right: &JsonValue<'a>) -> EvalResult<bool> {
        if left.is_number() && right.is_number() {
            Ok(self.compare(left, right)?.is_eq())
        } else {
            self.are_identical(left, right)
        }
    }

    /// Structural equality, under which an integer never equals a decimal.
    #[inline(always)]
    pub fn are_identical(&mut self, left: &JsonValue<'a>, right: &JsonValue<'a>) -> EvalResult<bool> {
        match (left, right) {
            (JsonValue::String(left), JsonValue::String(right)) if left.len() <= MAX_UNCHARGED_STRING_BYTES => {
                Ok(keys_equal(left, right))
            }
            _ => self.are_identical_with_depth_limit(left, right, MAX_DEPTH),
        }
    }

    fn are_identical_with_depth_limit(
        &mut self,
        left: &JsonValue<'a>,
        right: &JsonValue<'a>,
        remaining_depth: usize,
    ) -> EvalResult<bool> {
        self.charge_steps(1)?;
        match (*left, *right) {
            (JsonValue::String(left), JsonValue::String(right)) => {
                self.charge_scan(left.len().min(right.len()))?;
                Ok(left == right)
            }
            (JsonValue::Array(left), JsonValue::Array(right)) if left.len() == right.len() => {
                for (left, right) in left.iter().zip(right) {
                    if !self.are_identical_with_depth_limit(left, right, Self::decrement_depth(remaining_depth)?)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (JsonValue::Object(left), JsonValue::Object(right)) if left.len() == right.len() => {
                for ((key, left), same_index_member) in left.iter().zip(right) {
                    self.charge_scan(key.len())?;
                    let found = if keys_equal(key, same_index_member.0) {
                        Some(&same_index_member.1)
                    } else {
                        self.find_member(right, key)?
                    };
                    if !found.map_or(Ok(false), |right| {
                        self.are_identical_with_depth_limit(left, right, Self::decrement_depth(remaining_depth)?)
                    })? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (JsonValue::Null, JsonValue::Null) => Ok(true),
            (JsonValue::Bool(left), JsonValue::Bool(right)) => Ok(left == right),
            _ if left.is_number() && right.is_number() => {
                let (left, right) = (self.expect_number(left)?, self.expect_number(right)?);
                Ok(left.is_decimal() == right.is_decimal() && left.compare(right).is_eq())
            }
            _ => Ok(false),
        }
    }

    /// Orders numbers by value, strings by UTF-16 code units, and `null` before everything.
    pub fn compare(&mut self, left: &JsonValue<'a>, right: &JsonValue<'a>) -> EvalResult<Ordering> {
        match (left, right) {
            (JsonValue::String(left), JsonValue::String(right)) => {
                self.charge_steps(left.len().min(right.len()) / 8)?;
                Ok(compare_utf16(left, right))
            }
            (JsonValue::Null, _) | (_, JsonValue::Null) => Ok(right.is_null().cmp(&left.is_null())),
            _ if left.is_number() && right.is_number() => {
                Ok(self.expect_number(left)?.compare(self.expect_number(right)?))
            }
            _ => Err(EvalError::new(
                EvalErrorKind::Type,
                &format!("cannot compare {} with {}", left.describe_type(), right.describe_type()),
            )),
        }
    }
}

pub(super) fn compare_utf16(left: &str, right: &str) -> Ordering {
    let prefix_length = left.bytes().zip(right.bytes()).take_while(|(left, right)| left == right).count();
    let prefix_length = left.floor_char_boundary(prefix_length);
    left[prefix_length..].encode_utf16().cmp(right[prefix_length..].encode_utf16())
}
