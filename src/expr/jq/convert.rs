//! Conversions between borrowed JSON values, jq values and JSON text.

use bumpalo::collections::Vec as ArenaVec;
use jslt::json::{self, Bump, JsonValue, ObjectMember, Projection};

use super::error::{JqResult, value_error};
use super::object::JqObject;
use super::value::{JqArray, JqValue};
use crate::expr::limiter;

/// Copies the parts of `value` that `projection` selects. It may hold more, parsed for other scripts.
#[inline]
pub fn from_json_value(value: &JsonValue, projection: &Projection) -> JqValue {
    match *value {
        JsonValue::Null => JqValue::Null,
        JsonValue::Bool(flag) => JqValue::Bool(flag),
        JsonValue::Int(number) => JqValue::Int(number),
        JsonValue::Float(number) => number.into(),
        JsonValue::Number(digits) => {
            limiter::charge_memory(digits.len());
            JqValue::Number(digits.into())
        }
        JsonValue::String(text) => JqValue::from_text(text),
        JsonValue::Array(items) => import_array(items, projection),
        JsonValue::Object(members) => import_object(members, projection),
    }
}

fn import_array(items: &[JsonValue], projection: &Projection) -> JqValue {
    let Some(projection) = projection.get_elements() else {
        return JqArray::with_capacity(0).into();
    };
    items.iter().map(|item| from_json_value(item, projection)).collect()
}

fn import_object(members: &[ObjectMember], projection: &Projection) -> JqValue {
    let mut object = JqObject::with_capacity(members.len());
    for (key, value) in members {
        if let Some(projection) = projection.get_member(key) {
            limiter::charge_memory(key.len());
            object.push((*key).into(), from_json_value(value, projection));
        }
    }
    object.into()
}

/// Converts a script's result to a JSON value in `arena`. Fails for NaN and infinities.
pub fn to_json_value<'a>(value: &JqValue, arena: &'a Bump) -> JqResult<JsonValue<'a>> {
    let mut exporter = Exporter { arena, is_valid_json: true };
    let exported = exporter.export_value(value);
    if exporter.is_valid_json {
        Ok(exported)
    } else {
        Err(value_error("the result contains NaN or an infinity, which JSON cannot represent", []))
    }
}

/// `tojson`
pub fn to_json(value: &JqValue) -> JqValue {
    if let JqValue::Int(number) = value {
        return JqValue::from_text(itoa::Buffer::new().format(*number));
    }
    limiter::charge_steps(4);
    let (arena, mut text) = (Bump::new(), Vec::new());
    let exported = Exporter { arena: &arena, is_valid_json: true }.export_value(value);
    // The text is in memory twice: in the output buffer and in the resulting value.
    limiter::charge_memory(arena.allocated_bytes());
    json::write(exported, &mut text);
    JqValue::from_text(&String::from_utf8_lossy(&text))
}

/// `tostring`
#[inline]
pub fn to_text(value: JqValue) -> JqValue {
    match value {
        JqValue::Str(_) => value,
        _ => to_json(&value),
    }
}

/// `fromjson`
pub fn from_json(text: &str) -> Option<JqValue> {
    // Two bytes of text can become one value, which the parser stores twice.
    limiter::charge_memory(text.len() * size_of::<JsonValue>());
    limiter::charge_steps(4);
    let (arena, full) = (Bump::new(), Projection::full());
    let value = json::parse(text.as_bytes(), &arena, &full, json::DEFAULT_MAX_DEPTH).ok()?;
    Some(from_json_value(&value, &full))
}

struct Exporter<'a> {
    arena: &'a Bump,
    is_valid_json: bool,
}

impl<'a> Exporter<'a> {
    #[inline]
    fn export_value(&mut self, value: &JqValue) -> JsonValue<'a> {
        match value {
            JqValue::Null | JqValue::Error(_) => JsonValue::Null,
            JqValue::Bool(flag) => JsonValue::Bool(*flag),
            JqValue::Int(number) => JsonValue::Int(*number),
            JqValue::Float(number) => self.export_float(*number),
            JqValue::Number(digits) => JsonValue::Number(self.export_text(digits)),
            JqValue::Str(text) => JsonValue::String(self.export_text(text)),
            JqValue::Array(array) => self.export_array(array),
            JqValue::Object(object) => self.export_object(object),
        }
    }

    fn export_array(&mut self, array: &JqArray) -> JsonValue<'a> {
        limiter::charge_memory(array.items.len() * size_of::<JsonValue>());
        let arena = self.arena;
        JsonValue::Array(
            ArenaVec::from_iter_in(array.items.iter().map(|item| self.export_value(item)), arena).into_bump_slice(),
        )
    }

    fn export_object(&mut self, object: &JqObject) -> JsonValue<'a> {
        limiter::charge_memory(object.members().len() * size_of::<ObjectMember>());
        let arena = self.arena;
        let members = object.members().iter().map(|(key, value)| (self.export_text(key), self.export_value(value)));
        JsonValue::Object(ArenaVec::from_iter_in(members, arena).into_bump_slice())
    }

    #[inline]
    fn export_text(&self, text: &str) -> &'a str {
        limiter::charge_serialized(text);
        self.arena.alloc_str(text)
    }

    /// Uses jq's notation, which matches the JSON writer's only in `1e-3..1e7`.
    fn export_float(&mut self, number: f64) -> JsonValue<'a> {
        limiter::charge_steps(2);
        self.is_valid_json &= number.is_finite();
        let (number, magnitude) = (number.clamp(f64::MIN, f64::MAX), number.abs());
        if number.is_nan() || (1e-3..1e7).contains(&magnitude) {
            return JsonValue::Float(number);
        }
        if (1e-4..1e17).contains(&magnitude) {
            return JsonValue::Number(self.export_text(&number.to_string()));
        }
        let text = format!("{number:e}");
        let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
        JsonValue::Number(self.export_text(&format!("{mantissa}e{:+03}", exponent.parse().unwrap_or(0))))
    }
}
