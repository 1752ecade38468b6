//! Java-compatible string conversion, and string indexing in UTF-16 code units.

use std::ops::Range;

use super::compare::compare_utf16;
use super::{EvalResult, JsltEvaluator, JsltNumber, ValueResult};
use crate::json::{self, JsonValue};

/// How [`JsltEvaluator::normalize`] rewrites a value before serialization.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JsonStyle {
    /// Decimals in Java's notation, unless that could lose precision.
    Exact,
    /// All decimals in Java's notation.
    Java,
    /// Like `Java`, with sorted keys.
    Sorted,
}

/// The number of decimal digits that always survive a round trip through `f64`.
const MAX_LOSSLESS_DIGITS: usize = 15;

pub(crate) fn count_utf16_units(evaluator: &mut JsltEvaluator<'_>, text: &str) -> EvalResult<usize> {
    evaluator.charge_scan(text.len())?;
    if text.is_ascii() {
        return Ok(text.len());
    }
    evaluator.charge_steps(text.len() / 8)?;
    Ok(text.chars().map(char::len_utf16).sum())
}

impl<'a> JsltEvaluator<'a> {
    /// Returns a string unchanged, and any other value as JSON.
    #[inline(always)]
    pub fn convert_to_text(&mut self, value: &JsonValue<'a>) -> EvalResult<&'a str> {
        if let JsonValue::String(text) = value { Ok(text) } else { self.serialize_json(value, JsonStyle::Java) }
    }

    pub fn serialize_json(&mut self, value: &JsonValue<'a>, style: JsonStyle) -> EvalResult<&'a str> {
        match *value {
            JsonValue::Null => return Ok("null"),
            JsonValue::Bool(flag) => return Ok(if flag { "true" } else { "false" }),
            JsonValue::Int(integer) => return self.alloc_str(itoa::Buffer::new().format(integer)),
            _ => {}
        }
        self.check_output_size(value)?;
        let mut bytes = Vec::new();
        json::write(self.normalize(value, style)?, &mut bytes);
        self.charge_steps(8 + bytes.len() / 16)?;
        capitalize_escapes(&mut bytes);
        self.alloc_str(simdutf8::basic::from_utf8(&bytes).unwrap_or_default())
    }

    pub fn join_strings(&mut self, parts: &[&'a str], separator: &str) -> EvalResult<&'a str> {
        let Some((first, rest)) = parts.split_first() else {
            return Ok("");
        };
        let bytes = rest.iter().fold(first.len(), |bytes, part| bytes.saturating_add(separator.len() + part.len()));
        let mut joined = self.alloc_string(bytes)?;
        joined.push_str(first);
        for part in rest {
            joined.push_str(separator);
            joined.push_str(part);
        }
        Ok(joined.into_bump_str())
    }

    /// Copies `value` with its number literals parsed. Its depth must be within [`json::MAX_DEPTH`].
    pub fn normalize(&mut self, value: &JsonValue<'a>, style: JsonStyle) -> ValueResult<'a> {
        Ok(match *value {
            JsonValue::Number(digits) => match self.expect_number(value)? {
                JsltNumber::Int(integer) => JsonValue::Int(integer),
                JsltNumber::Decimal(decimal)
                    if decimal.is_finite() && (style != JsonStyle::Exact || is_lossless_as_f64(digits, decimal)) =>
                {
                    JsonValue::Float(decimal)
                }
                _ => *value,
            },
            JsonValue::Array(items) => self.map_items(items, |this, item| this.normalize(item, style))?,
            JsonValue::Object(members) => {
                let copy = self.map_members(members, |this, (_, member)| this.normalize(member, style))?;
                if style == JsonStyle::Sorted {
                    copy.sort_unstable_by(|left, right| compare_utf16(left.0, right.0));
                }
                JsonValue::Object(copy)
            }
            other => other,
        })
    }

    /// Slices `text`, of `length` UTF-16 code units, by `units`. A split surrogate pair becomes U+FFFD.
    pub(super) fn substring(&mut self, text: &'a str, length: usize, units: Range<usize>) -> ValueResult<'a> {
        if length == text.len() {
            return Ok(JsonValue::String(&text[units]));
        }
        let slice = text.encode_utf16().skip(units.start).take(units.len());
        let slice: String =
            char::decode_utf16(slice).map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
        self.alloc_str(&slice).map(JsonValue::String)
    }
}

fn is_lossless_as_f64(digits: &str, decimal: f64) -> bool {
    let mantissa = digits.split(['e', 'E']).next().unwrap_or(digits).trim_matches(['-', '0', '.']);
    mantissa.is_empty() || mantissa.len() <= MAX_LOSSLESS_DIGITS && decimal.is_normal()
}

/// Uppercases the hex digits of `\u` escapes, as Java does.
fn capitalize_escapes(json: &mut [u8]) {
    let mut offset = 0;
    while let Some(found) = json.get(offset..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        offset += found + 2;
        if json[offset - 1] == b'u' {
            json[offset..offset + 4].make_ascii_uppercase();
        }
    }
}
