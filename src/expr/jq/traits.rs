//! Implements the value traits of jaq's interpreter and standard library.

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{Exn, ValX};
use jslt::EvalErrorKind;

use super::convert;
use super::error::{JqResult, type_error, value_error};
use super::object::JqObject;
use super::value::{JqArray, JqValue};
use crate::expr::limiter;

/// jaq stores a path as a linked list and drops it recursively. Only path steps that do not descend into
/// the value can make it unboundedly long, so each is charged for the stack that dropping it needs.
const PATH_STEP_BYTES: usize = 512;

impl JqValue {
    /// Whether `.[key]?` applies to this value.
    fn is_indexable_by(&self, key: &Self) -> bool {
        match (self, key) {
            (Self::Null | Self::Object(_), Self::Str(_)) => true,
            (Self::Null | Self::Array(_), _) => key.as_number().is_some() || matches!(key, Self::Object(_)),
            _ => false,
        }
    }
}

impl jaq_core::ValT for JqValue {
    fn from_num(digits: &str) -> JqResult {
        let unsigned = digits.trim_start_matches('-').as_bytes();
        let has_leading_zero = matches!(unsigned, [b'0', b'0'..=b'9', ..]);
        limiter::charge_memory(digits.len());
        if !has_leading_zero {
            return Ok(Self::Number(digits.into()));
        }
        digits.parse::<f64>().map(Self::from).map_err(|_| value_error("a number is malformed", []))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(members: I) -> JqResult {
        let members = members.into_iter();
        let mut object = JqObject::with_capacity(members.size_hint().0);
        for (key, value) in members {
            object.insert(key.expect_key()?, value);
        }
        Ok(object.into())
    }

    fn key_values(self) -> BoxIter<'static, JqResult<(Self, Self)>> {
        if let Err(error) = self.iter_children() {
            return box_once(Err(error));
        }
        Box::new((0..).map_while(move |index| {
            let value = self.get_child(index)?.clone();
            Some(Ok(match &self {
                Self::Object(object) => (Self::Str(object.members()[index].0.clone()), value),
                _ => (index.into(), value),
            }))
        }))
    }

    fn values(self) -> BoxIter<'static, JqResult> {
        if let Err(error) = self.iter_children() {
            return box_once(Err(error));
        }
        Box::new((0..).map_while(move |index| self.get_child(index).cloned().map(Ok)))
    }

    fn index(self, key: &Self) -> JqResult {
        if self.is_null() || matches!(key, Self::Array(_) | Self::Object(_)) {
            limiter::charge_memory(PATH_STEP_BYTES);
        }
        self.get(key)
    }

    fn range(self, range: Range<&Self>) -> JqResult {
        limiter::charge_memory(PATH_STEP_BYTES);
        self.slice(range.start.unwrap_or(&Self::Null), range.end.unwrap_or(&Self::Null))
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        limiter::charge_recursion(1);
        match &self {
            Self::Array(array) => {
                let mut updated = JqArray::with_capacity(array.items.len());
                for item in &array.items {
                    limiter::charge_steps(1);
                    update(item.clone()).next().transpose()?.into_iter().for_each(|item| updated.push(item));
                }
                Ok(updated.into())
            }
            Self::Object(object) => {
                let mut updated = JqObject::with_capacity(object.members().len());
                for (key, value) in object.members() {
                    limiter::charge_steps(1);
                    update(value.clone())
                        .next()
                        .transpose()?
                        .into_iter()
                        .for_each(|value| updated.push(key.clone(), value));
                }
                Ok(updated.into())
            }
            _ => opt.fail(self, |value| Exn::from(type_error("Cannot iterate over {}", [&value]))),
        }
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        key: &Self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        limiter::charge_recursion(1);
        if matches!(opt, Opt::Optional) && !self.is_indexable_by(key) {
            return Ok(self);
        }
        self.update(key, |child| update(child).next().transpose())
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        self.map_index(&Self::from(range.start.cloned()..range.end.cloned()), opt, update)
    }

    fn as_bool(&self) -> bool {
        self.is_true()
    }

    fn into_string(self) -> Self {
        convert::to_text(self)
    }
}

impl jaq_std::ValT for JqValue {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        let Self::Array(array) = &self else {
            return Err(self);
        };
        // Sorting and grouping store a vector of keys for each item.
        limiter::charge_memory(4 * size_of_val(&*array.items));
        Ok(array.items.iter().cloned().collect())
    }

    fn is_int(&self) -> bool {
        matches!(self, Self::Int(_)) || matches!(self, Self::Number(digits) if !digits.contains(['.', 'e', 'E']))
    }

    fn as_isize(&self) -> Option<isize> {
        match self {
            Self::Int(number) => (*number).try_into().ok(),
            _ => None,
        }
    }

    fn as_f64(&self) -> Option<f64> {
        self.as_float()
    }

    fn is_utf8_str(&self) -> bool {
        matches!(self, Self::Str(_))
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        let Self::Str(text) = self else { return None };
        // The caller may build an escaped copy, up to six times as long, before that can be charged.
        limiter::charge_steps(text.len() / 2);
        Some(text.as_bytes())
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        from_utf8(part)
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        from_utf8(bytes.as_ref())
    }
}

fn from_utf8(bytes: &[u8]) -> JqValue {
    str::from_utf8(bytes).map_or_else(
        |_| limiter::abort(EvalErrorKind::Value, "a function returned a string that is not valid UTF-8"),
        JqValue::from_text,
    )
}
