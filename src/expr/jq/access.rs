//! Gets, updates and deletes the children of a jq value by key, index or slice.

use std::mem::take;
use std::ops::Range;
use std::rc::Rc;

use super::error::{JaqError, JqResult, type_error, value_error};
use super::object::JqObject;
use super::value::{JqArray, JqValue};
use crate::expr::limiter;

/// Resolves `index` in an array of `length` items. A negative index counts from the end.
fn resolve_index(index: &JqValue, length: usize) -> Option<usize> {
    let index = index.as_float().filter(|index| !index.is_nan())?.floor();
    let position = if index < 0.0 { index + length as f64 } else { index };
    (position >= 0.0).then_some(position as usize)
}

fn resolve_slice(start: &JqValue, end: &JqValue, length: usize) -> JqResult<Range<usize>> {
    let bound = |bound: &JqValue, default: usize, round: fn(f64) -> f64| match bound.as_float() {
        Some(position) if position.is_nan() => Ok(default),
        Some(position) => {
            Ok((round(if position < 0.0 { position + length as f64 } else { position }) as usize).min(length))
        }
        None if bound.is_null() => Ok(default),
        None => Err(type_error("the ends of a slice must be numbers, not {}", [bound])),
    };
    let start = bound(start, 0, f64::floor)?;
    Ok(start..bound(end, length, f64::ceil)?.max(start))
}

/// Returns the bounds of a slice in its path form, `{"start": …, "end": …}`.
fn get_slice_bounds(slice: &JqObject) -> JqResult<(&JqValue, &JqValue)> {
    slice
        .get("start")
        .zip(slice.get("end"))
        .ok_or_else(|| type_error("an object as an index needs `start` and `end`", []))
}

impl JqValue {
    /// `.[key]`
    #[inline]
    pub fn get(&self, key: &Self) -> JqResult {
        Ok(match (self, key) {
            (Self::Object(object), Self::Str(key)) => object.get(key).cloned().unwrap_or_default(),
            (Self::Array(array), Self::Int(_) | Self::Float(_) | Self::Number(_)) => {
                resolve_index(key, array.items.len())
                    .and_then(|position| array.items.get(position))
                    .cloned()
                    .unwrap_or_default()
            }
            (Self::Null, Self::Str(_) | Self::Int(_) | Self::Float(_) | Self::Number(_) | Self::Object(_)) => {
                Self::Null
            }
            (Self::Array(array), Self::Array(needle)) => {
                limiter::charge_steps(array.items.len());
                let is_match_at =
                    |position: &usize| !needle.items.is_empty() && array.items[*position..].starts_with(&needle.items);
                (0..array.items.len()).filter(is_match_at).map(Self::from).collect()
            }
            (Self::Array(_) | Self::Str(_), Self::Object(slice)) => {
                let (start, end) = get_slice_bounds(slice)?;
                self.slice(start, end)?
            }
            _ => return Err(type_error("Cannot index {} with {}", [self, key])),
        })
    }

    /// `.[start:end]`
    pub fn slice(&self, start: &Self, end: &Self) -> JqResult {
        match self {
            Self::Null => Ok(Self::Null),
            Self::Array(array) => {
                Ok(array.items[resolve_slice(start, end, array.items.len())?].iter().cloned().collect())
            }
            Self::Str(text) => {
                limiter::charge_scan(text.len());
                let length = text.chars().count();
                let range = resolve_slice(start, end, length)?;
                let byte_offset = |position| {
                    if length == text.len() {
                        return position;
                    }
                    limiter::charge_steps(position / 32);
                    text.char_indices().nth(position).map_or(text.len(), |(byte_offset, _)| byte_offset)
                };
                Ok(Self::from_text(&text[byte_offset(range.start)..byte_offset(range.end)]))
            }
            _ => Err(type_error("Cannot slice {}", [self])),
        }
    }

    /// `.[key] |= update`, in place if this value is not shared. A `None` from `update` deletes the child.
    pub fn update<E: From<JaqError>>(
        self,
        key: &Self,
        update: impl FnOnce(Self) -> Result<Option<Self>, E>,
    ) -> Result<Self, E> {
        match (self, key) {
            (Self::Object(mut object), Self::Str(key)) => {
                let owned = Rc::make_mut(&mut object);
                let position = owned.find_index(key);
                match (
                    position,
                    update(position.map(|position| owned.replace(position, Self::Null)).unwrap_or_default())?,
                ) {
                    (Some(position), Some(value)) => _ = owned.replace(position, value),
                    (Some(position), None) => owned.remove(|index| index == position),
                    (None, Some(value)) => owned.push(key.clone(), value),
                    (None, None) => {}
                }
                Ok(Self::Object(object))
            }
            (Self::Array(mut array), Self::Int(_) | Self::Float(_) | Self::Number(_)) => {
                let owned = Rc::make_mut(&mut array);
                let position = resolve_index(key, owned.items.len())
                    .ok_or_else(|| value_error("Out of bounds negative array index", []))?;
                let value = update(owned.items.get_mut(position).map(take).unwrap_or_default())?;
                owned.set_item(position, value);
                Ok(Self::Array(array))
            }
            (Self::Array(array), Self::Object(slice)) => {
                let (start, end) = get_slice_bounds(slice)?;
                let range = resolve_slice(start, end, array.items.len())?;
                let middle = update(array.items[range.clone()].iter().cloned().collect())?
                    .unwrap_or_else(|| Self::from_iter([]));
                let parts = [&array.items[..range.start], middle.expect_array()?, &array.items[range.end..]];
                Ok(parts.into_iter().flatten().cloned().collect())
            }
            (Self::Null, Self::Str(_) | Self::Int(_) | Self::Float(_) | Self::Number(_) | Self::Object(_)) => {
                let Some(value) = update(Self::Null)? else {
                    return Ok(Self::Null);
                };
                let empty = if matches!(key, Self::Str(_)) { JqObject::build_value([]) } else { Self::from_iter([]) };
                Ok(empty.set(key, value)?)
            }
            (other, _) => Err(type_error("Cannot index {} with {}", [&other, key]).into()),
        }
    }

    fn set(self, key: &Self, value: Self) -> JqResult {
        let constant: Box<dyn FnOnce(Self) -> JqResult<Option<Self>>> = Box::new(|_| Ok(Some(value)));
        self.update(key, constant)
    }

    /// Updates the value at `path`, and creates any missing containers along it.
    pub fn update_path(self, path: &[Self], update: &mut dyn FnMut(Self) -> JqResult) -> JqResult {
        limiter::charge_recursion(1);
        let Some((key, rest)) = path.split_first() else {
            return update(self);
        };
        self.update(key, |child| child.update_path(rest, update).map(Some))
    }

    /// Deletes all `paths` at once, so that one deletion does not shift the indexes of another.
    pub fn delete_paths(mut self, paths: &mut [&[Self]]) -> JqResult {
        limiter::charge_recursion(1);
        if self.is_null() || paths.iter().any(|path| path.is_empty()) {
            return Ok(Self::Null);
        }
        paths.sort_by_key(|path| &path[0]);
        let mut removed = Vec::new();
        for group in paths.chunk_by_mut(|left, right| left[0] == right[0]) {
            let key = &group[0][0];
            let is_absent = self.get(key)?.is_null();
            if group.iter().any(|path| path.len() == 1) {
                removed.push(self.select_indexes(key)?);
            } else if !is_absent {
                group.iter_mut().for_each(|path| *path = &path[1..]);
                self = self.update(key, |child| child.delete_paths(group).map(Some))?;
            }
        }
        if removed.iter().any(|ranges| !ranges.is_empty()) {
            self.remove(&removed);
        }
        Ok(self)
    }

    /// Returns the indexes of the children that `key` selects.
    fn select_indexes(&self, key: &Self) -> JqResult<Range<usize>> {
        let position = match (self, key) {
            (Self::Object(object), Self::Str(key)) => object.find_index(key),
            (Self::Array(array), Self::Object(slice)) => {
                let (start, end) = get_slice_bounds(slice)?;
                return resolve_slice(start, end, array.items.len());
            }
            (Self::Array(array), _) if key.as_number().is_some() => {
                resolve_index(key, array.items.len()).filter(|position| *position < array.items.len())
            }
            _ => return Err(type_error("Cannot delete {} from {}", [key, self])),
        };
        Ok(position.map_or(0..0, |position| position..position + 1))
    }

    fn remove(&mut self, ranges: &[Range<usize>]) {
        let mut removed_flags = vec![false; ranges.iter().map(|range| range.end).max().unwrap_or(0)];
        ranges.iter().for_each(|range| removed_flags[range.clone()].fill(true));
        let is_removed = |position: usize| removed_flags.get(position) == Some(&true);
        match self {
            Self::Object(object) => Rc::make_mut(object).remove(is_removed),
            Self::Array(array) => {
                let kept = array.items.iter().enumerate().filter(|(position, _)| !is_removed(*position));
                *self = kept.map(|(_, item)| item.clone()).collect();
            }
            _ => {}
        }
    }
}

impl JqArray {
    /// Sets the item at `position`, or removes it if `item` is `None`. A gap is padded with nulls.
    fn set_item(&mut self, position: usize, item: Option<JqValue>) {
        let length = self.items.len();
        match item {
            Some(item) if position < length => {
                item.propagate_depth(&mut self.inner_depth);
                self.items[position] = item;
            }
            Some(item) => {
                self.reserve((position - length).saturating_add(1));
                self.items.resize(position, JqValue::Null);
                self.push(item);
            }
            None if position < length => {
                limiter::charge_steps((length - position) / 16);
                self.items.remove(position);
            }
            None => {}
        }
    }
}
