//! Building arrays and objects, looping, indexing and slicing.

use std::collections::HashMap;

use bumpalo::collections::Vec as ArenaVec;

use super::{EvalError, EvalResult, JsltEvaluator, JsonStyle, ValueResult, WithSpan, count_utf16_units};
use crate::EvalErrorKind;
use crate::ir::{IrLoop, IrMatcher, IrNode, IrObject};
use crate::json::{JsonValue, ObjectMember, dedupe, keys_equal};
use crate::syntax::SourceSpan;

/// Whether `value` is `null`, `[]` or `{}`, which object constructors omit.
#[inline(always)]
pub(super) fn is_null_or_empty(value: &JsonValue<'_>) -> bool {
    matches!(value, JsonValue::Null | JsonValue::Array([]) | JsonValue::Object([]))
}

/// Builds an object with two members.
#[inline]
pub(crate) fn build_entry<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    first: ObjectMember<'a>,
    second: ObjectMember<'a>,
) -> ValueResult<'a> {
    evaluator.alloc_slice(&[first, second]).map(JsonValue::Object)
}

impl<'a> JsltEvaluator<'a> {
    #[inline(never)]
    pub(super) fn eval_array(
        &mut self,
        nodes: &[IrNode],
        span: &SourceSpan,
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        self.map_items(nodes, |this, node| this.eval(node, context)).with_span(span)
    }

    #[inline(never)]
    pub(super) fn eval_object(&mut self, object: &IrObject, context: &JsonValue<'a>) -> ValueResult<'a> {
        let span = &object.span;
        let mut copied: &[ObjectMember<'a>] = &[];
        if let Some(matcher) = &object.matcher {
            let source = matcher.path.iter().try_fold(*context, |value, key| self.get_member(&value, key).copied());
            copied = source.with_span(span)?.as_object().unwrap_or_default();
        }
        let mut members = self.alloc_vec(object.pairs.len() + copied.len()).with_span(span)?;
        for (key, value) in &object.pairs {
            self.eval_pair(key, value, context, &mut members).with_span(span)?;
        }
        if let Some(matcher) = &object.matcher {
            self.apply_matcher(matcher, copied, &mut members).with_span(span)?;
        }
        if !object.has_computed_key {
            return Ok(JsonValue::Object(members.into_bump_slice()));
        }
        let count = members.len();
        self.charge_key_hashing(&members).with_span(span)?;
        match dedupe(members.into_bump_slice_mut()) {
            members if members.len() == count => Ok(JsonValue::Object(members)),
            _ => Err(EvalError::new(EvalErrorKind::Value, "a computed key repeats another key of the object"))
                .with_span(span),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn eval_pair(
        &mut self,
        key: &IrNode,
        value: &IrNode,
        context: &JsonValue<'a>,
        members: &mut ArenaVec<'a, ObjectMember<'a>>,
    ) -> EvalResult<()> {
        bind_operand!(value = self, value, context);
        if !is_null_or_empty(value) {
            let key = match key {
                IrNode::Constant(JsonValue::String(key)) => key,
                _ => self.eval_computed_key(key, context)?,
            };
            members.push((key, *value));
        }
        Ok(())
    }

    fn eval_computed_key(&mut self, key: &IrNode, context: &JsonValue<'a>) -> EvalResult<&'a str> {
        let key = self.eval(key, context)?;
        key.as_str().ok_or_else(|| EvalError::wrong_type("a string as the key", &key))
    }

    fn apply_matcher(
        &mut self,
        matcher: &IrMatcher,
        copied: &[ObjectMember<'a>],
        members: &mut ArenaVec<'a, ObjectMember<'a>>,
    ) -> EvalResult<()> {
        self.charge_steps(matcher.step_cost.saturating_mul(copied.len()))?;
        for (key, value) in copied {
            if !matcher.excluded.iter().any(|excluded| keys_equal(excluded, key)) {
                members.push((
                    key,
                    if let IrNode::Dot = matcher.value { *value } else { self.eval(&matcher.value, value)? },
                ));
            }
        }
        Ok(())
    }

    /// Returns an array's items, an object's members as `{"key", "value"}` entries, or `None` for `null`.
    #[inline(always)]
    pub fn convert_to_sequence(&mut self, value: &JsonValue<'a>) -> EvalResult<Option<&'a [JsonValue<'a>]>> {
        match value {
            JsonValue::Array(items) => Ok(Some(items)),
            JsonValue::Null => Ok(None),
            JsonValue::Object(members) => self.build_entries(members),
            _ => Err(EvalError::wrong_type("an array or an object", value)),
        }
    }

    fn build_entries(&mut self, members: &[ObjectMember<'a>]) -> EvalResult<Option<&'a [JsonValue<'a>]>> {
        let entries = self.map_items(members, |this, (key, value)| {
            build_entry(this, ("key", JsonValue::String(key)), ("value", *value))
        });
        Ok(entries?.as_array())
    }

    /// Builds an array by applying `map` to each of `items`.
    #[inline]
    pub fn map_items<T>(
        &mut self,
        items: &[T],
        mut map: impl FnMut(&mut Self, &T) -> ValueResult<'a>,
    ) -> ValueResult<'a> {
        let mut mapped = self.alloc_vec(items.len())?;
        for item in items {
            mapped.push(map(self, item)?);
        }
        Ok(JsonValue::Array(mapped.into_bump_slice()))
    }

    /// Copies `members`, replacing each value with the result of `map`.
    #[inline]
    pub fn map_members(
        &mut self,
        members: &[ObjectMember<'a>],
        mut map: impl FnMut(&mut Self, &ObjectMember<'a>) -> ValueResult<'a>,
    ) -> EvalResult<&'a mut [ObjectMember<'a>]> {
        let mut mapped = self.alloc_vec(members.len())?;
        for member in members {
            mapped.push((member.0, map(self, member)?));
        }
        Ok(mapped.into_bump_slice_mut())
    }

    /// Evaluates the loop's sequence and charges for its iterations.
    #[inline(always)]
    fn eval_loop_items(
        &mut self,
        ir_loop: &IrLoop,
        context: &JsonValue<'a>,
    ) -> EvalResult<Option<&'a [JsonValue<'a>]>> {
        bind_operand!(sequence = self, &ir_loop.sequence, context);
        let items = self.convert_to_sequence(sequence).with_span(&ir_loop.span)?;
        self.charge_steps(ir_loop.step_cost.saturating_mul(items.map_or(0, <[_]>::len))).with_span(&ir_loop.span)?;
        Ok(items)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn passes_filter(&mut self, ir_loop: &IrLoop, item: &JsonValue<'a>) -> EvalResult<bool> {
        self.assign_lets(&ir_loop.lets, item)?;
        match &ir_loop.filter {
            Some(filter) => self.eval_condition(filter, item),
            None => Ok(true),
        }
    }

    #[inline(never)]
    pub(super) fn eval_comprehension(&mut self, ir_loop: &IrLoop, context: &JsonValue<'a>) -> ValueResult<'a> {
        let Some(items) = self.eval_loop_items(ir_loop, context)? else {
            return Ok(JsonValue::Null);
        };
        if let Some(key) = &ir_loop.key {
            return self.eval_object_comprehension(ir_loop, key, items).with_span(&ir_loop.span);
        }
        let mut results = self.alloc_vec(items.len()).with_span(&ir_loop.span)?;
        for item in items {
            if self.passes_filter(ir_loop, item)? {
                bind_operand!(result = self, &ir_loop.value, item);
                results.push(*result);
            }
        }
        Ok(JsonValue::Array(results.into_bump_slice()))
    }

    #[inline(never)]
    fn eval_object_comprehension(
        &mut self,
        ir_loop: &IrLoop,
        key: &IrNode,
        items: &[JsonValue<'a>],
    ) -> ValueResult<'a> {
        let mut members = self.alloc_vec(items.len())?;
        for item in items {
            if self.passes_filter(ir_loop, item)? {
                self.eval_pair(key, &ir_loop.value, item, &mut members)?;
            }
        }
        self.charge_key_hashing(&members)?;
        Ok(JsonValue::Object(dedupe(members.into_bump_slice_mut())))
    }

    /// Groups are ordered by the first occurrence of their key.
    #[inline(never)]
    pub(super) fn eval_group_by(&mut self, ir_loop: &IrLoop, context: &JsonValue<'a>) -> ValueResult<'a> {
        let (Some(items), Some(key)) = (self.eval_loop_items(ir_loop, context)?, &ir_loop.key) else {
            return Ok(JsonValue::Null);
        };
        let mut build_groups = || {
            let mut index_by_key = HashMap::new();
            let mut groups = self.alloc_vec(items.len())?;
            for item in items {
                let (key, value) = (self.eval(key, item)?, self.eval(&ir_loop.value, item)?);
                let group_key = match key {
                    JsonValue::String(text) => (true, text),
                    _ => (false, self.serialize_json(&key, JsonStyle::Sorted)?),
                };
                self.charge_steps(4 + group_key.1.len() / 16)?;
                let group_index = *index_by_key.entry(group_key).or_insert_with(|| {
                    groups.push((key, ArenaVec::new_in(self.arena)));
                    groups.len() - 1
                });
                self.push_item(&mut groups[group_index].1, value)?;
            }
            let mut results = self.alloc_vec(groups.len())?;
            for (key, values) in groups {
                results.push(build_entry(self, ("key", key), ("values", JsonValue::Array(values.into_bump_slice())))?);
            }
            Ok(JsonValue::Array(results.into_bump_slice()))
        };
        build_groups().with_span(&ir_loop.span)
    }

    /// Evaluates `index`, resolving a negative one from the end. The result may be out of bounds.
    fn resolve_index(&mut self, index: &IrNode, length: usize, context: &JsonValue<'a>) -> EvalResult<i64> {
        bind_operand!(index = self, index, context);
        let index = self.expect_number(index)?.truncate();
        Ok(if index < 0 { index + length as i64 } else { index })
    }

    fn get_length(&mut self, sequence: JsonValue<'a>) -> EvalResult<usize> {
        match sequence {
            JsonValue::String(text) => count_utf16_units(self, text),
            _ => Ok(sequence.as_array().map_or(0, <[_]>::len)),
        }
    }

    pub(super) fn eval_index(
        &mut self,
        sequence: JsonValue<'a>,
        index: &IrNode,
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        let length = self.get_length(sequence)?;
        let position =
            usize::try_from(self.resolve_index(index, length, context)?).ok().filter(|position| *position < length);
        match (sequence, position) {
            (JsonValue::Array(items), Some(position)) => Ok(items[position]),
            (JsonValue::String(text), Some(position)) => self.substring(text, length, position..position + 1),
            (JsonValue::String(text), None) => Err(EvalError::bad_value("the index lies outside the string", text)),
            _ => Ok(JsonValue::Null),
        }
    }

    pub(super) fn eval_slice(
        &mut self,
        sequence: JsonValue<'a>,
        from: &IrNode,
        to: Option<&IrNode>,
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        let length = self.get_length(sequence)?;
        let clamp = |position: i64| position.clamp(0, length as i64) as usize;
        let from = clamp(self.resolve_index(from, length, context)?);
        let to = to.map_or(Ok(length), |to| self.resolve_index(to, length, context).map(clamp))?.max(from);
        match sequence {
            JsonValue::String(text) => self.substring(text, length, from..to),
            _ => Ok(sequence.as_array().map_or(JsonValue::Null, |items| JsonValue::Array(&items[from..to]))),
        }
    }
}
