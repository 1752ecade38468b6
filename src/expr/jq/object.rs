//! A jq object, which keeps its members in insertion order.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::HashMap;

use ecow::EcoString;

use super::value::{CONTAINER_BYTES, JqValue};
use crate::expr::limiter;

type JqMember = (EcoString, JqValue);

/// Up to this many members, a linear search is faster than hashing.
const MAX_LINEAR_SEARCH: usize = 32;

/// Estimated bytes per member in the hash index.
const INDEX_ENTRY_BYTES: usize = 48;

#[derive(Debug)]
pub struct JqObject {
    members: Vec<JqMember>,
    /// Built on the first lookup in a large object.
    #[expect(clippy::box_collection, reason = "boxing reduces the size of unindexed objects")]
    index: OnceCell<Box<HashMap<EcoString, usize>>>,
    /// An upper bound on the nesting depth of the values.
    pub inner_depth: usize,
}

impl Clone for JqObject {
    fn clone(&self) -> Self {
        let mut copy = Self::with_capacity(self.members.len() + 1);
        copy.members.extend_from_slice(&self.members);
        Self { inner_depth: self.inner_depth, ..copy }
    }
}

impl JqObject {
    #[inline]
    pub fn with_capacity(capacity: usize) -> Self {
        limiter::charge_memory(CONTAINER_BYTES + capacity * size_of::<JqMember>());
        Self { members: Vec::with_capacity(capacity), index: OnceCell::new(), inner_depth: 0 }
    }

    /// Builds an object from `members`, whose keys must be distinct.
    pub fn build_value<const N: usize>(members: [(&str, JqValue); N]) -> JqValue {
        let mut object = Self::with_capacity(N);
        for (key, value) in members {
            object.push(key.into(), value);
        }
        object.into()
    }

    #[inline]
    pub fn members(&self) -> &[JqMember] {
        &self.members
    }

    #[inline]
    pub fn find_index(&self, key: &str) -> Option<usize> {
        limiter::charge_scan(key.len());
        if self.members.len() <= MAX_LINEAR_SEARCH {
            let first = key.as_bytes().first();
            let is_key = |candidate: &str| {
                candidate.len() == key.len() && candidate.as_bytes().first() == first && candidate == key
            };
            return self.members.iter().position(|(candidate, _)| is_key(candidate));
        }
        self.index.get_or_init(|| Box::new(self.build_index())).get(key).copied()
    }

    #[cold]
    fn build_index(&self) -> HashMap<EcoString, usize> {
        limiter::charge_memory(self.members.len() * INDEX_ENTRY_BYTES);
        let keys = self.members.iter().map(|(key, _)| key.clone());
        keys.inspect(|key| limiter::charge_scan(key.len())).zip(0..).collect()
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&JqValue> {
        Some(&self.members[self.find_index(key)?].1)
    }

    /// Appends a member. `key` must not be present yet.
    #[inline]
    pub fn push(&mut self, key: EcoString, value: JqValue) {
        if self.members.len() == self.members.capacity() {
            limiter::charge_memory(self.members.len().max(4) * size_of::<JqMember>());
        }
        if let Some(index) = self.index.get_mut() {
            limiter::charge_memory(INDEX_ENTRY_BYTES);
            index.insert(key.clone(), self.members.len());
        }
        value.propagate_depth(&mut self.inner_depth);
        self.members.push((key, value));
    }

    #[inline]
    pub fn insert(&mut self, key: &EcoString, value: JqValue) {
        match self.find_index(key) {
            Some(index) => _ = self.replace(index, value),
            None => self.push(key.clone(), value),
        }
    }

    #[inline]
    pub fn replace(&mut self, index: usize, value: JqValue) -> JqValue {
        value.propagate_depth(&mut self.inner_depth);
        std::mem::replace(&mut self.members[index].1, value)
    }

    /// Removes the members whose index satisfies `is_removed`, preserving order.
    pub fn remove(&mut self, is_removed: impl Fn(usize) -> bool) {
        limiter::charge_steps(self.members.len() / 4);
        let mut positions = 0..;
        self.members.retain(|_| !positions.next().is_some_and(&is_removed));
        self.index.take();
        self.inner_depth = 0;
        self.members.iter().for_each(|(_, value)| value.propagate_depth(&mut self.inner_depth));
    }

    /// jq's ordering: by the sorted keys, then by their values.
    pub fn compare(&self, other: &Self) -> Ordering {
        if self.members.is_empty() || other.members.is_empty() {
            return self.members.len().cmp(&other.members.len());
        }
        let (left, right) = (self.sort_members(), other.sort_members());
        let by_keys = left.iter().map(|member| &member.0).cmp(right.iter().map(|member| &member.0));
        by_keys.then_with(|| left.iter().map(|member| &member.1).cmp(right.iter().map(|member| &member.1)))
    }

    fn sort_members(&self) -> Vec<&JqMember> {
        let mut members: Vec<_> = self.members.iter().collect();
        limiter::charge_steps(members.len());
        members.sort_unstable_by(|left, right| {
            limiter::charge_steps(left.0.len() / 256);
            left.0.cmp(&right.0)
        });
        members
    }
}
