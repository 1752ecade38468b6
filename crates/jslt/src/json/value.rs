//! The JSON value type that all expression languages share.

use std::fmt;

use super::find_member;

/// An object's key and its value.
pub type ObjectMember<'a> = (&'a str, JsonValue<'a>);

/// A JSON value that borrows from the text it was read from and from an arena.
///
/// A library that requires owned children (jaq's `Val`, jsonpath-rust's `Queryable`) needs a type of its own,
/// converted from a value that was parsed with a [`Projection`](super::Projection).
///
/// `==` compares representations, key order included. Each language has its own equality.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
// A word-sized tag allows store-to-load forwarding when a value is copied right after it is written.
#[repr(u64)]
pub enum JsonValue<'a> {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// A computed decimal. One that is not finite is written as `null`.
    Float(f64),
    /// A number in its source notation: a decimal, `-0`, or an integer beyond 64 bits. Must be valid JSON.
    Number(&'a str),
    String(&'a str),
    Array(&'a [JsonValue<'a>]),
    /// Members in insertion order, with unique keys; see [`dedupe`](super::dedupe).
    Object(&'a [ObjectMember<'a>]),
}

impl<'a> JsonValue<'a> {
    /// Returns the member `key`, if this is an object that contains it.
    #[inline]
    pub fn get(&self, key: &str) -> Option<&'a JsonValue<'a>> {
        find_member(self.as_object()?, key)
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, JsonValue::Null)
    }

    #[inline(always)]
    pub fn is_number(&self) -> bool {
        matches!(self, JsonValue::Int(_) | JsonValue::Float(_) | JsonValue::Number(_))
    }

    /// JSLT's truthiness: false for `null`, `false`, zero, `""`, `[]` and `{}`.
    #[inline]
    pub fn is_truthy(&self) -> bool {
        match *self {
            JsonValue::Null => false,
            JsonValue::Bool(flag) => flag,
            JsonValue::Int(number) => number != 0,
            JsonValue::Float(_) | JsonValue::Number(_) => self.as_f64() != Some(0.0),
            JsonValue::String(text) => !text.is_empty(),
            JsonValue::Array(items) => !items.is_empty(),
            JsonValue::Object(members) => !members.is_empty(),
        }
    }

    #[inline]
    pub fn as_str(&self) -> Option<&'a str> {
        match *self {
            JsonValue::String(text) => Some(text),
            _ => None,
        }
    }

    /// Returns the number if it has integer notation and fits in an `i64`.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            JsonValue::Int(number) => Some(number),
            JsonValue::Number(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    /// Returns the nearest `f64`, which is infinite for a number such as `1e999`.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            JsonValue::Int(number) => Some(number as f64),
            JsonValue::Float(number) => Some(number),
            JsonValue::Number(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    #[inline]
    pub fn as_array(&self) -> Option<&'a [JsonValue<'a>]> {
        match *self {
            JsonValue::Array(items) => Some(items),
            _ => None,
        }
    }

    #[inline]
    pub fn as_object(&self) -> Option<&'a [ObjectMember<'a>]> {
        match *self {
            JsonValue::Object(members) => Some(members),
            _ => None,
        }
    }

    /// Describes the type for error messages: "null", "a number", "an object".
    pub fn describe_type(&self) -> &'static str {
        match self {
            JsonValue::Null => "null",
            JsonValue::Bool(_) => "a boolean",
            JsonValue::Int(_) | JsonValue::Float(_) | JsonValue::Number(_) => "a number",
            JsonValue::String(_) => "a string",
            JsonValue::Array(_) => "an array",
            JsonValue::Object(_) => "an object",
        }
    }
}

/// Compact JSON.
impl fmt::Display for JsonValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        super::write(*self, &mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}
