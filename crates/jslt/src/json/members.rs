//! Key comparison, lookup and linear-time deduplication for object members.

use std::collections::HashMap;

use super::{JsonValue, ObjectMember};

pub(super) const KEY_HASH_BUCKETS: usize = 128;

/// Up to this many members, a linear search is faster than hashing.
const MAX_LINEAR_SEARCH: usize = 48;

/// String equality that is inlined for keys of up to 16 bytes, where the `memcmp` call would dominate.
#[inline(always)]
pub(crate) fn keys_equal(left: &str, right: &str) -> bool {
    fn get_end_chunks<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    let (left, right) = (left.as_bytes(), right.as_bytes());
    left.len() == right.len()
        && match left.len() {
            4..=7 => get_end_chunks::<4>(left) == get_end_chunks::<4>(right),
            8..=16 => get_end_chunks::<8>(left) == get_end_chunks::<8>(right),
            2..=3 => get_end_chunks::<2>(left) == get_end_chunks::<2>(right),
            1 => left[0] == right[0],
            _ => left == right,
        }
}

/// Returns a cheap hash in `0..KEY_HASH_BUCKETS`.
#[inline(always)]
pub(super) fn hash_key(key: &str) -> usize {
    match *key.as_bytes() {
        [first, .., last] => (key.len() * 11 + usize::from(first) * 5 + usize::from(last)) % KEY_HASH_BUCKETS,
        _ => key.len(),
    }
}

/// Returns the value of the member `key`.
#[inline(always)]
pub(crate) fn find_member<'a>(members: &'a [ObjectMember<'a>], key: &str) -> Option<&'a JsonValue<'a>> {
    for (name, value) in members {
        if keys_equal(name, key) {
            return Some(value);
        }
    }
    None
}

/// Removes duplicate keys in place. A key keeps its first position and its last value.
#[inline]
pub fn dedupe<'m, 'a>(members: &'m mut [ObjectMember<'a>]) -> &'m [ObjectMember<'a>] {
    let mut seen_hashes = 0;
    let are_distinct = members.len() <= MAX_LINEAR_SEARCH
        && members.iter().enumerate().all(|(index, (key, _))| {
            let bit = 1_u128 << hash_key(key);
            let is_new = seen_hashes & bit == 0 || !members[..index].iter().any(|member| keys_equal(member.0, key));
            seen_hashes |= bit;
            is_new
        });
    if are_distinct { members } else { remove_duplicates(members) }
}

#[cold]
fn remove_duplicates<'m, 'a>(members: &'m mut [ObjectMember<'a>]) -> &'m [ObjectMember<'a>] {
    let mut index_by_key = HashMap::with_capacity(members.len());
    for index in 0..members.len() {
        let next = index_by_key.len();
        members[*index_by_key.entry(members[index].0).or_insert(next)] = members[index];
    }
    &members[..index_by_key.len()]
}
