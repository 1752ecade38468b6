//! Functions on arrays and objects.

use bumpalo::collections::Vec as ArenaVec;

use crate::EvalErrorKind;
use crate::eval::{EvalError, EvalResult, JsltEvaluator, ValueResult, build_entry, count_utf16_units};
use crate::json::{JsonValue, MAX_DEPTH};

/// Returns the items of the array `value`, and charges one step per item.
#[inline]
pub(super) fn get_items<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    value: &JsonValue<'a>,
) -> EvalResult<&'a [JsonValue<'a>]> {
    let items = value.as_array().ok_or_else(|| EvalError::wrong_type("an array", value))?;
    evaluator.charge_steps(items.len())?;
    Ok(items)
}

pub(super) fn size<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let size = match arguments[0] {
        JsonValue::Array(items) => items.len(),
        JsonValue::Object(members) => members.len(),
        JsonValue::String(text) => count_utf16_units(evaluator, text)?,
        other => {
            return Err(EvalError::wrong_type("an array, an object or a string", other));
        }
    };
    Ok(JsonValue::Int(size as i64))
}

pub(super) fn contains<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let needle = arguments[0];
    let found = match arguments[1] {
        JsonValue::Array(items) => {
            find_index(evaluator, items, |evaluator, item| evaluator.are_identical(item, needle))?.is_some()
        }
        JsonValue::Null => false,
        JsonValue::Object(_) | JsonValue::String(_) if needle.is_null() => false,
        JsonValue::Object(members) => {
            let key = evaluator.convert_to_text(needle)?;
            evaluator.find_member(members, key)?.is_some()
        }
        JsonValue::String(text) => {
            evaluator.charge_scan(text.len())?;
            text.contains(evaluator.convert_to_text(needle)?)
        }
        other => {
            return Err(EvalError::wrong_type("an array, an object or a string to search", other));
        }
    };
    Ok(JsonValue::Bool(found))
}

#[inline(always)]
fn find_index<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    items: &[JsonValue<'a>],
    predicate: impl Fn(&mut JsltEvaluator<'a>, &JsonValue<'a>) -> EvalResult<bool>,
) -> EvalResult<Option<usize>> {
    for (index, item) in items.iter().enumerate() {
        if predicate(evaluator, item)? {
            return evaluator.charge_steps(index / 2).map(|()| Some(index));
        }
    }
    evaluator.charge_steps(items.len() / 2).map(|()| None)
}

pub(super) fn index_of<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let items = get_items(evaluator, arguments[0])?;
    let found = find_index(evaluator, items, |evaluator, item| evaluator.are_equal(item, arguments[1]))?;
    Ok(JsonValue::Int(found.map_or(-1, |index| index as i64)))
}

/// Whether any item of `array` has the truthiness `expected`.
pub(super) fn any_has_truthiness<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    array: &JsonValue<'a>,
    expected: bool,
) -> EvalResult<bool> {
    let items = get_items(evaluator, array)?;
    Ok(find_index(evaluator, items, |evaluator, item| Ok(evaluator.is_truthy(item)? == expected))?.is_some())
}

pub(super) fn get_key<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    if arguments[1].is_null() {
        return Ok(JsonValue::Null);
    }
    let members = arguments[0].as_object().ok_or_else(|| EvalError::wrong_type("an object", arguments[0]))?;
    let key = evaluator.convert_to_text(arguments[1])?;
    Ok(evaluator.find_member(members, key)?.or(arguments.get(2).copied()).copied().unwrap_or_default())
}

pub(super) fn array<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    Ok(evaluator.convert_to_sequence(arguments[0])?.map_or(JsonValue::Null, JsonValue::Array))
}

pub(super) fn flatten<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    fn flatten_into<'a>(
        evaluator: &mut JsltEvaluator<'a>,
        array: &JsonValue<'a>,
        flat: &mut ArenaVec<'a, JsonValue<'a>>,
        remaining_depth: usize,
    ) -> EvalResult<()> {
        let remaining_depth = JsltEvaluator::decrement_depth(remaining_depth)?;
        get_items(evaluator, array)?.iter().try_for_each(|item| match item {
            JsonValue::Array(_) => flatten_into(evaluator, item, flat, remaining_depth),
            _ => evaluator.push_item(flat, *item),
        })
    }
    let mut flat = evaluator.alloc_vec(0)?;
    flatten_into(evaluator, arguments[0], &mut flat, MAX_DEPTH)?;
    Ok(JsonValue::Array(flat.into_bump_slice()))
}

pub(super) fn zip<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    if arguments[1].is_null() {
        return Ok(JsonValue::Null);
    }
    let left = get_items(evaluator, arguments[0])?;
    let right = get_items(evaluator, arguments[1])?;
    if left.len() != right.len() {
        return Err(EvalError::new(EvalErrorKind::Value, "the arrays differ in length"));
    }
    let mut pairs = evaluator.alloc_vec(left.len())?;
    for (left, right) in left.iter().zip(right) {
        pairs.push(JsonValue::Array(evaluator.alloc_slice(&[*left, *right])?));
    }
    Ok(JsonValue::Array(pairs.into_bump_slice()))
}

pub(super) fn zip_with_index<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let items = get_items(evaluator, arguments[0])?;
    let mut entries = evaluator.alloc_vec(items.len())?;
    for (index, item) in (0..).zip(items) {
        entries.push(build_entry(evaluator, ("index", JsonValue::Int(index)), ("value", *item))?);
    }
    Ok(JsonValue::Array(entries.into_bump_slice()))
}
