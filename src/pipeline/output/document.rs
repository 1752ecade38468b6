//! Ids and validation of the documents of a search index.

use bumpalo::collections::Vec as ArenaVec;
use jslt::json::Bump;
use sha2::{Digest, Sha256};

use crate::model::Event;
use crate::pipeline::SinkRejection;

const MAX_ID_BYTES: usize = 512;

/// Identifies the pair of app and input topic. A recreated topic has another `topic_id`.
pub fn compute_id_prefix(app: &str, topic_id: &str) -> String {
    let hash = Sha256::new().chain_update(app).chain_update([0]);
    hex::encode(&hash.chain_update(topic_id).finalize()[..8])
}

/// Builds an id that is deterministic and unique for each output. Consecutive ids share a prefix,
/// which Lucene looks up faster than a hash.
pub(super) fn build_default_id<'a>(
    prefix: &str,
    event: &Event,
    uid: &str,
    result_index: usize,
    arena: &'a Bump,
) -> &'a [u8] {
    let mut id = ArenaVec::with_capacity_in(prefix.len() + uid.len() + 32, arena);
    id.extend_from_slice_copy(prefix.as_bytes());
    for part in [
        itoa::Buffer::new().format(event.partition),
        itoa::Buffer::new().format(event.offset),
        uid,
        itoa::Buffer::new().format(result_index),
    ] {
        id.push(b'-');
        id.extend_from_slice_copy(part.as_bytes());
    }
    id.into_bump_slice()
}

/// Returns an id that is unique to one summary and stable across its updates.
pub fn compute_summary_id(app: &str, operation_uid: &str, correlation_id: &str, instance_id: i64) -> String {
    let mut hash = Sha256::new().chain_update(instance_id.to_be_bytes());
    for part in [app, operation_uid, correlation_id] {
        hash = hash.chain_update(part).chain_update([0]);
    }
    hex::encode(&hash.finalize()[..16])
}

/// Checks the size of `id` and that `body` is an object. An id that is too long would fail the whole bulk request.
#[inline]
pub fn validate_document(id: &[u8], body: &[u8]) -> Result<(), SinkRejection> {
    let size = id.len();
    if !(1..=MAX_ID_BYTES).contains(&size) {
        Err(SinkRejection::InvalidIdSize { size, limit: MAX_ID_BYTES })
    } else if body.trim_ascii_start().starts_with(b"{") {
        Ok(())
    } else {
        Err(SinkRejection::NotAnObject)
    }
}
