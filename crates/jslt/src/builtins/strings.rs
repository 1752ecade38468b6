//! String functions. A non-string argument is converted to its JSON text.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::collections::get_items;
use crate::EvalErrorKind;
use crate::eval::{EvalError, JsltEvaluator, JsonStyle, ValueResult};
use crate::json::{self, DEFAULT_MAX_DEPTH, JsonParseErrorKind, JsonValue, ObjectMember, Projection};

/// The script's message may contain event data, so it goes into the error's `detail`.
pub(super) fn error<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    Err(EvalError::new(EvalErrorKind::Raised, "the script called `error`")
        .with_detail(evaluator.convert_to_text(arguments[0])?))
}

#[inline]
pub(super) fn convert_case<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    value: &JsonValue<'a>,
    convert_ascii: impl Fn(&mut str),
    convert_unicode: impl Fn(&str) -> String,
) -> ValueResult<'a> {
    let text = evaluator.convert_to_text(value)?;
    if !text.is_ascii() {
        evaluator.charge_steps(text.len())?;
        return evaluator.alloc_str(&convert_unicode(text)).map(JsonValue::String);
    }
    evaluator.charge_memory::<u8>(text.len())?;
    let copy = evaluator.arena.alloc_str(text);
    convert_ascii(copy);
    Ok(JsonValue::String(copy))
}

pub(super) fn trim<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let text = evaluator.convert_to_text(arguments[0])?;
    let trimmed = text.trim_matches(|character| character <= ' ');
    evaluator.charge_steps((text.len() - trimmed.len()) / 8)?;
    Ok(JsonValue::String(trimmed))
}

#[inline]
pub(super) fn has_affix<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    arguments: &[&JsonValue<'a>],
    predicate: impl Fn(&str, &str) -> bool,
) -> ValueResult<'a> {
    let (text, affix) = (evaluator.convert_to_text(arguments[0])?, evaluator.convert_to_text(arguments[1])?);
    evaluator.charge_scan(affix.len())?;
    Ok(JsonValue::Bool(predicate(text, affix)))
}

pub(super) fn join<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let (items, separator) = (get_items(evaluator, arguments[0])?, evaluator.convert_to_text(arguments[1])?);
    let mut parts = evaluator.alloc_vec(items.len())?;
    for item in items {
        parts.push(evaluator.convert_to_text(item)?);
    }
    evaluator.join_strings(&parts, separator).map(JsonValue::String)
}

pub(super) fn sha256_hex<'a>(evaluator: &mut JsltEvaluator<'a>, text: &str) -> ValueResult<'a> {
    evaluator.charge_steps(16 + text.len() / 8)?;
    let mut digits = [0; 64];
    hex::encode_to_slice(Sha256::digest(text), &mut digits).expect("32 bytes make 64 digits");
    evaluator.alloc_str(str::from_utf8(&digits).unwrap_or_default()).map(JsonValue::String)
}

/// Java's `String.hashCode` of the JSON with sorted keys.
pub(super) fn hash_int<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let units = evaluator.serialize_json(arguments[0], JsonStyle::Sorted)?.encode_utf16();
    Ok(JsonValue::Int(units.fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())).into()))
}

pub(super) fn to_json<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    evaluator.serialize_json(arguments[0], JsonStyle::Java).map(JsonValue::String)
}

pub(super) fn from_json<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let text = evaluator.convert_to_text(arguments[0])?;
    evaluator.charge_steps(8 + text.len() / 4)?;
    evaluator.charge_memory::<u8>(text.len())?;
    evaluator.charge_memory::<ObjectMember>(memchr::memchr3_iter(b',', b'[', b'{', text.as_bytes()).count())?;
    match (json::parse(text.as_bytes(), evaluator.arena, &Projection::full(), DEFAULT_MAX_DEPTH), arguments.get(1)) {
        (Ok(value), _) => evaluator.normalize(&value, JsonStyle::Exact),
        (Err(error), _) if error.kind == JsonParseErrorKind::Empty => Ok(JsonValue::Null),
        (Err(_), Some(default)) => Ok(**default),
        (Err(error), None) => Err(EvalError::bad_value(&format!("the text is not JSON: {error}"), text)),
    }
}

/// Returns a random UUID without arguments, or a version 1 UUID from its high and low 64 bits.
pub(super) fn uuid<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    evaluator.charge_steps(32)?;
    let mut to_bits = |half: &JsonValue<'a>| {
        if half.is_null() { Ok(0) } else { evaluator.coerce_to_number(half).map(|number| number.truncate() as u64) }
    };
    let uuid = match arguments {
        [] => Uuid::new_v4(),
        [JsonValue::Null, JsonValue::Null] => Uuid::nil(),
        [high, low] => {
            let (high, low) = (to_bits(high)?, to_bits(low)?);
            Uuid::from_u64_pair(high & !0xffff | 0x1000 | (high & 0xffff) >> 4, low << 2 >> 2 | 1 << 63)
        }
        _ => {
            return Err(EvalError::new(EvalErrorKind::Type, "expected no arguments or two"));
        }
    };
    evaluator.alloc_str(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())).map(JsonValue::String)
}
