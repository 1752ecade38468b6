//! Built-ins for arrays and objects.

use jaq_core::ValT;

use super::super::convert;
use super::super::error::{JqResult, type_error, value_error};
use super::super::object::JqObject;
use super::super::value::{JqArray, JqValue};
use crate::expr::limiter;

pub fn length(value: JqValue) -> JqResult {
    match &value {
        JqValue::Null => Ok(JqValue::Int(0)),
        JqValue::Str(text) => {
            limiter::charge_scan(text.len());
            Ok(text.chars().count().into())
        }
        JqValue::Array(array) => Ok(array.items.len().into()),
        JqValue::Object(object) => Ok(object.members().len().into()),
        _ => match value.as_float() {
            Some(number) if number < 0.0 => -value,
            Some(_) => Ok(value),
            None => Err(type_error("{} has no length", [&value])),
        },
    }
}

pub fn has(container: &JqValue, key: &JqValue) -> JqResult {
    Ok(JqValue::Bool(match (container, key, key.as_float()) {
        (JqValue::Object(object), JqValue::Str(key), _) => object.find_index(key).is_some(),
        (JqValue::Array(array), _, Some(index)) => (0.0..array.items.len() as f64).contains(&index),
        (JqValue::Null, ..) => false,
        _ => {
            return Err(type_error("Cannot check whether {} has the key {}", [container, key]));
        }
    }))
}

pub fn contains(haystack: &JqValue, needle: &JqValue) -> JqResult {
    if haystack.get_type_info() != needle.get_type_info() {
        return Err(type_error("{} and {} cannot have their containment checked", [haystack, needle]));
    }
    Ok(contains_recursively(haystack, needle).into())
}

fn contains_recursively(haystack: &JqValue, needle: &JqValue) -> bool {
    limiter::charge_steps(1);
    match (haystack, needle) {
        (JqValue::Str(haystack), JqValue::Str(needle)) => {
            limiter::charge_scan(haystack.len());
            haystack.contains(needle.as_str())
        }
        (JqValue::Array(haystack), JqValue::Array(needle)) => {
            needle.items.iter().all(|needle| haystack.items.iter().any(|item| contains_recursively(item, needle)))
        }
        (JqValue::Object(haystack), JqValue::Object(needle)) => needle
            .members()
            .iter()
            .all(|(key, needle)| haystack.get(key).is_some_and(|value| contains_recursively(value, needle))),
        _ => haystack == needle,
    }
}

pub fn indices(haystack: &JqValue, needle: &JqValue) -> JqResult {
    match (haystack, needle) {
        (JqValue::Str(haystack), JqValue::Str(needle)) => {
            limiter::charge_steps(haystack.len() / 16 * (1 + needle.len() / 64));
            let starts = haystack.char_indices().enumerate();
            let found =
                starts.filter(|(_, (byte, _))| !needle.is_empty() && haystack[*byte..].starts_with(needle.as_str()));
            Ok(found.map(|(index, _)| index.into()).collect())
        }
        (JqValue::Array(_), JqValue::Array(_)) => haystack.get(needle),
        (JqValue::Array(_), _) => haystack.get(&JqValue::from_iter([needle.clone()])),
        _ => haystack.get(needle),
    }
}

pub fn binary_search(sorted: &JqValue, needle: &JqValue) -> JqResult {
    Ok(sorted
        .expect_array()?
        .binary_search(needle)
        .map_or_else(|insertion_point| JqValue::Int(-1 - insertion_point as i64), JqValue::from))
}

pub fn reverse(value: &JqValue) -> JqResult {
    match value {
        JqValue::Null => Ok(JqValue::from_iter([])),
        JqValue::Str(text) => {
            limiter::charge_steps(text.len() / 8);
            Ok(text.chars().rev().collect::<String>().into())
        }
        _ => Ok(value.expect_array()?.iter().rev().cloned().collect()),
    }
}

pub fn flatten(value: &JqValue, depth: &JqValue) -> JqResult {
    fn flatten_into(value: &JqValue, depth: f64, flat: &mut JqArray) -> JqResult<()> {
        for item in value.iter_children()? {
            match item {
                JqValue::Array(_) if depth > 0.0 => flatten_into(item, depth - 1.0, flat)?,
                _ => flat.push(item.clone()),
            }
        }
        Ok(())
    }
    let depth = depth.as_float().filter(|depth| *depth >= 0.0);
    let mut flat = JqArray::with_capacity(0);
    flatten_into(value, depth.ok_or_else(|| value_error("flatten depth must not be negative", []))?, &mut flat)?;
    Ok(flat.into())
}

pub fn to_entries(value: JqValue) -> JqResult {
    value
        .key_values()
        .map(|entry| entry.map(|(key, value)| JqObject::build_value([("key", key), ("value", value)])))
        .collect()
}

/// Accepts the same alternative field names as jq, and converts a number or boolean key to a string.
pub fn from_entries(entries: &JqValue) -> JqResult {
    let mut object = JqObject::with_capacity(0);
    for entry in entries.iter_children()? {
        let JqValue::Object(entry) = entry else {
            return Err(type_error("{} is not an entry with a key and a value", [entry]));
        };
        let mut keys = ["key", "k", "name", "Name", "Key", "K"].into_iter().filter_map(|name| entry.get(name));
        let key = match keys.find(|key| !key.is_null()).cloned().unwrap_or_default() {
            key @ (JqValue::Null | JqValue::Array(_) | JqValue::Object(_)) => key,
            key => convert::to_text(key),
        };
        let value = ["value", "v", "Value"].into_iter().find_map(|name| entry.get(name));
        object.insert(key.expect_key()?, value.cloned().unwrap_or_default());
    }
    Ok(object.into())
}

pub fn delete_paths(value: JqValue, paths: &JqValue) -> JqResult {
    let mut paths = paths.expect_array()?.iter().map(JqValue::expect_array).collect::<JqResult<Vec<_>>>()?;
    limiter::charge_steps(paths.len());
    value.delete_paths(&mut paths)
}
