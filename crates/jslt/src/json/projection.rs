//! Projections: the parts of a document that a program can read.

use super::members::{KEY_HASH_BUCKETS, hash_key, keys_equal};

/// A tree of the paths that are read. The parser validates the rest of a document but does not build it.
///
/// A scalar at a path in the tree is always built. A container keeps its type, but holds only the members
/// or elements that the tree selects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Projection {
    is_full: bool,
    /// Projections of named members, which override `members`.
    keys: Vec<(Box<str>, Projection)>,
    /// For each key hash, the index in `keys` where the search starts. Empty if `keys` is.
    first_index_by_hash: Vec<u32>,
    members: Option<Box<Projection>>,
    elements: Option<Box<Projection>>,
}

impl Projection {
    /// Selects a scalar, or only the type of a container. It is the identity of [`Self::merge`].
    pub fn empty() -> Self {
        Self::default()
    }

    /// Selects the entire value.
    pub fn full() -> Self {
        Self { is_full: true, ..Self::default() }
    }

    /// Selects a container's size and keys, but not the contents of nested containers.
    pub fn shallow() -> Self {
        Self::children(Self::empty())
    }

    /// Selects `inner` in the member `name` of an object.
    pub fn key(name: &str, inner: Self) -> Self {
        Self::empty().with_key(name, inner)
    }

    /// Selects `inner` in every element of an array.
    pub fn elements(inner: Self) -> Self {
        Self { elements: Some(Box::new(inner)), ..Self::default() }
    }

    /// Selects `inner` in every member of an object.
    pub fn members(inner: Self) -> Self {
        Self { members: Some(Box::new(inner)), ..Self::default() }
    }

    /// Selects `inner` in every element or member.
    pub fn children(inner: Self) -> Self {
        Self { elements: Some(Box::new(inner.clone())), ..Self::members(inner) }
    }

    /// Sets the projection of the member `name`, which must not be in `keys` yet.
    pub(crate) fn with_key(mut self, name: &str, inner: Self) -> Self {
        self.first_index_by_hash.resize(KEY_HASH_BUCKETS, u32::MAX);
        let first = &mut self.first_index_by_hash[hash_key(name)];
        *first = (*first).min(self.keys.len() as u32);
        self.keys.push((name.into(), inner));
        self
    }

    /// Extends this projection to its union with `other`.
    pub fn merge(&mut self, other: &Self) {
        if self.is_full || other.is_full {
            *self = Self::full();
            return;
        }
        for (name, inner) in &mut self.keys {
            if let Some(other_inner) = other.get_member(name) {
                inner.merge(other_inner);
            }
        }
        for (name, other_inner) in &other.keys {
            if self.find_named(name).is_none() {
                let mut inner = self.members.as_deref().cloned().unwrap_or_default();
                inner.merge(other_inner);
                *self = std::mem::take(self).with_key(name, inner);
            }
        }
        for (target, source) in [(&mut self.members, &other.members), (&mut self.elements, &other.elements)] {
            if let Some(source) = source {
                target.get_or_insert_default().merge(source);
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Returns the projection of the member `name`, or `None` if it is not selected.
    #[inline]
    pub fn get_member(&self, name: &str) -> Option<&Self> {
        self.find_named(name).map(|(_, inner)| inner).or(self.get_other_members())
    }

    /// Returns the projection of array elements, or `None` if they are not selected.
    #[inline]
    pub fn get_elements(&self) -> Option<&Self> {
        if self.is_full { Some(self) } else { self.elements.as_deref() }
    }

    /// Returns the projection of members that are not in `keys`.
    #[inline]
    pub(crate) fn get_other_members(&self) -> Option<&Self> {
        if self.is_full { Some(self) } else { self.members.as_deref() }
    }

    /// Returns the number of nodes in the tree.
    pub(crate) fn count_nodes(&self) -> usize {
        let unnamed = self.members.iter().chain(&self.elements).map(|inner| &**inner);
        1 + self.keys.iter().map(|(_, inner)| inner).chain(unnamed).map(Self::count_nodes).sum::<usize>()
    }

    /// The projections of named members.
    #[inline]
    pub(crate) fn keys(&self) -> &[(Box<str>, Projection)] {
        &self.keys
    }

    /// Returns the index of `name` in [`Self::keys`], and its projection.
    #[inline(always)]
    pub(super) fn find_named(&self, name: &str) -> Option<(usize, &Self)> {
        let mut index = *self.first_index_by_hash.get(hash_key(name))? as usize;
        loop {
            let (key, inner) = self.keys.get(index)?;
            if keys_equal(key, name) {
                return Some((index, inner));
            }
            index += 1;
        }
    }
}
