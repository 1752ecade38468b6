//! The record formats of the internal topics. Postcard fields and variants may be renamed, but never reordered.

pub(crate) mod repartition;
pub mod resolution;
pub(crate) mod retry;

pub(super) use repartition::{RepartitionEvent, RepartitionWriter, decode_repartition_batch};
pub(super) use retry::RetryRecord;

/// Writes the key of a summary to `key`: its operation's state namespace as a varint, then its correlation id.
#[inline]
pub(super) fn encode_summary_key(state_namespace: u32, correlation_id: &str, key: &mut Vec<u8>) {
    key.clear();
    let _ = postcard::to_extend(&state_namespace, &mut *key);
    key.extend_from_slice(correlation_id.as_bytes());
}

/// Returns the state namespace and the correlation id in a summary's key.
pub fn split_summary_key(key: &[u8]) -> Option<(u32, &str)> {
    let (state_namespace, correlation_id) = postcard::take_from_bytes(key).ok()?;
    Some((state_namespace, str::from_utf8(correlation_id).ok()?))
}
