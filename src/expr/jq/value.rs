//! The jq value type. jaq cannot borrow from the event, so values are reference-counted.
//!
//! Building or traversing a value is charged to the [`limiter`]. Nesting is limited to [`MAX_DEPTH`], so
//! recursion over a value, including its drop, cannot overflow the stack.

use std::cmp::Ordering;
use std::fmt;
use std::rc::Rc;

use ecow::EcoString;
use jaq_core::val::Range;
use jslt::EvalErrorKind;
use jslt::json::{JsonValue, MAX_DEPTH};

use super::error::{JqEvalError, JqResult, type_error};
use super::object::JqObject;
use crate::expr::{decimal, limiter};

/// Estimated size of an empty array or object.
pub const CONTAINER_BYTES: usize = 64;

/// Up to this magnitude, an `f64` represents every integer exactly.
const MAX_EXACT_INTEGER: f64 = (1_u64 << 53) as f64;

#[derive(Clone, Debug, Default)]
#[repr(u64)]
pub enum JqValue {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// A computed number that is not a small integer.
    Float(f64),
    /// A number in its source notation.
    Number(EcoString),
    Str(EcoString),
    Array(Rc<JqArray>),
    Object(Rc<JqObject>),
    /// Occurs only inside a jaq error, whose payload must be a value.
    Error(Rc<JqEvalError>),
}

#[derive(Debug)]
pub struct JqArray {
    pub items: Vec<JqValue>,
    /// An upper bound on the nesting depth of the items.
    pub inner_depth: usize,
}

impl Clone for JqArray {
    fn clone(&self) -> Self {
        limiter::charge_memory(CONTAINER_BYTES + size_of_val(&*self.items));
        Self { items: self.items.clone(), inner_depth: self.inner_depth }
    }
}

impl JqArray {
    #[inline]
    pub fn with_capacity(capacity: usize) -> Self {
        limiter::charge_memory(CONTAINER_BYTES + capacity.saturating_mul(size_of::<JqValue>()));
        Self { items: Vec::with_capacity(capacity), inner_depth: 0 }
    }

    #[inline]
    pub fn reserve(&mut self, additional: usize) {
        let (length, capacity) = (self.items.len(), self.items.capacity());
        if additional > capacity - length {
            let new_capacity = length.saturating_add(additional).max(2 * capacity).max(4);
            limiter::charge_memory((new_capacity - capacity).saturating_mul(size_of::<JqValue>()));
            self.items.reserve_exact(new_capacity - length);
        }
    }

    #[inline]
    pub fn push(&mut self, item: JqValue) {
        self.reserve(1);
        item.propagate_depth(&mut self.inner_depth);
        self.items.push(item);
    }
}

impl JqValue {
    #[inline]
    pub fn from_text(text: &str) -> Self {
        limiter::charge_memory(text.len());
        Self::Str(text.into())
    }

    /// Raises a container's `inner_depth` to cover this value, and aborts at [`MAX_DEPTH`].
    #[inline]
    pub fn propagate_depth(&self, inner_depth: &mut usize) {
        let depth = match self {
            Self::Array(array) => array.inner_depth + 1,
            Self::Object(object) => object.inner_depth + 1,
            _ => return,
        };
        if depth >= MAX_DEPTH {
            limiter::abort(EvalErrorKind::DepthLimit, "the script nests arrays and objects more than 1000 deep");
        }
        *inner_depth = depth.max(*inner_depth);
    }

    #[inline]
    pub fn is_true(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false))
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    pub fn as_number(&self) -> Option<JsonValue<'_>> {
        match self {
            Self::Int(number) => Some(JsonValue::Int(*number)),
            Self::Float(number) => Some(JsonValue::Float(*number)),
            Self::Number(digits) => Some(JsonValue::Number(digits)),
            _ => None,
        }
    }

    #[inline]
    pub fn as_float(&self) -> Option<f64> {
        decimal::to_f64(self.as_number()?)
    }

    #[inline]
    pub fn expect_string(&self) -> JqResult<&str> {
        match self {
            Self::Str(text) => Ok(text),
            _ => Err(type_error("{} is not a string", [self])),
        }
    }

    #[inline]
    pub fn expect_key(&self) -> JqResult<&EcoString> {
        match self {
            Self::Str(key) => Ok(key),
            _ => Err(type_error("Cannot use {} as object key", [self])),
        }
    }

    #[inline]
    pub fn expect_array(&self) -> JqResult<&[Self]> {
        match self {
            Self::Array(array) => Ok(&array.items),
            _ => Err(type_error("{} is not an array", [self])),
        }
    }

    /// An array's items or an object's values.
    #[inline]
    pub fn iter_children(&self) -> JqResult<impl Iterator<Item = &Self>> {
        match self {
            Self::Array(_) | Self::Object(_) => Ok((0..).map_while(|index| self.get_child(index))),
            _ => Err(type_error("Cannot iterate over {}", [self])),
        }
    }

    #[inline]
    pub fn get_child(&self, index: usize) -> Option<&Self> {
        limiter::charge_steps(1);
        match self {
            Self::Array(array) => array.items.get(index),
            Self::Object(object) => object.members().get(index).map(|(_, value)| value),
            _ => None,
        }
    }

    /// Returns the rank of this value's type in jq's ordering, and the type's name.
    pub fn get_type_info(&self) -> (u8, &'static str) {
        match self {
            Self::Null | Self::Error(_) => (0, "null"),
            Self::Bool(_) => (1, "boolean"),
            Self::Int(_) | Self::Float(_) | Self::Number(_) => (2, "number"),
            Self::Str(_) => (3, "string"),
            Self::Array(_) => (4, "array"),
            Self::Object(_) => (5, "object"),
        }
    }
}

impl From<bool> for JqValue {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<isize> for JqValue {
    fn from(number: isize) -> Self {
        Self::Int(number as i64)
    }
}

impl From<usize> for JqValue {
    fn from(number: usize) -> Self {
        Self::Int(number as i64)
    }
}

/// jq has a single number type, so `10 / 2` is `5`.
impl From<f64> for JqValue {
    fn from(number: f64) -> Self {
        let integer = number as i64;
        if integer as f64 == number && number.abs() <= MAX_EXACT_INTEGER {
            Self::Int(integer)
        } else {
            Self::Float(number)
        }
    }
}

impl From<String> for JqValue {
    fn from(text: String) -> Self {
        Self::from_text(&text)
    }
}

impl From<JqArray> for JqValue {
    #[inline]
    fn from(array: JqArray) -> Self {
        Self::Array(Rc::new(array))
    }
}

impl From<JqObject> for JqValue {
    #[inline]
    fn from(object: JqObject) -> Self {
        Self::Object(Rc::new(object))
    }
}

/// Converts a slice to its path form.
impl From<Range<JqValue>> for JqValue {
    fn from(range: Range<JqValue>) -> Self {
        JqObject::build_value([("start", range.start.unwrap_or_default()), ("end", range.end.unwrap_or_default())])
    }
}

impl FromIterator<JqValue> for JqValue {
    fn from_iter<I: IntoIterator<Item = JqValue>>(items: I) -> Self {
        let items = items.into_iter();
        let mut array = JqArray::with_capacity(items.size_hint().0);
        items.for_each(|item| array.push(item));
        array.into()
    }
}

impl PartialEq for JqValue {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(number), _) if number.is_nan() => false,
            (Self::Array(left), Self::Array(right)) => {
                limiter::charge_steps(1 + left.items.len().min(right.items.len()) / 4);
                left.items == right.items
            }
            (Self::Object(left), Self::Object(right)) => {
                left.members().len() == right.members().len()
                    && left.members().iter().all(|(key, value)| right.get(key) == Some(value))
            }
            _ => self.cmp(other).is_eq(),
        }
    }
}

impl Eq for JqValue {}

impl PartialOrd for JqValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for JqValue {
    fn cmp(&self, other: &Self) -> Ordering {
        limiter::charge_steps(1);
        match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => left.cmp(right),
            (Self::Str(left), Self::Str(right)) => {
                limiter::charge_steps(left.len().min(right.len()) / 256);
                left.cmp(right)
            }
            (Self::Array(left), Self::Array(right)) => left.items.cmp(&right.items),
            (Self::Object(left), Self::Object(right)) => left.compare(right),
            _ => match (self.as_number(), other.as_number()) {
                (Some(left), Some(right)) => decimal::compare(left, right),
                _ => self.get_type_info().cmp(&other.get_type_info()),
            },
        }
    }
}

/// For error messages: the type, and a prefix of a scalar. Containers may be projected, so showing their
/// contents would make a caught message depend on the app's other scripts.
impl fmt::Display for JqValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.get_type_info().1;
        let truncate = |text: &str| match text.split_at(text.floor_char_boundary(60)) {
            (all, "") => all.to_owned(),
            (start, _) => format!("{start}..."),
        };
        match self {
            Self::Bool(flag) => write!(f, "{kind} ({flag})"),
            Self::Int(number) => write!(f, "{kind} ({number})"),
            Self::Float(number) => write!(f, "{kind} ({number:?})"),
            Self::Number(digits) => write!(f, "{kind} ({})", truncate(digits)),
            Self::Str(text) => write!(f, "{kind} ({})", JsonValue::String(&truncate(text))),
            _ => f.write_str(kind),
        }
    }
}
