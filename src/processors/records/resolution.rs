//! The commands that replay or discard a dead letter, and the resolutions that record their results.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::format::record_batch::WireRecord;
use crate::model::{Event, JobError, versioned};
use crate::pipeline::{DeadLetterId, ReplayContext};
use crate::registry::InvalidatedReplays;

const FORMAT_VERSION: u8 = 1;

/// The primary key of the dead-letter index: the source event's partition and offset, and the dead letter's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterKey {
    pub partition: i32,
    pub offset: i64,
    pub id: DeadLetterId,
}

/// Requests the replay or discard of a dead letter. It is ignored if the dead letter is already resolved.
#[derive(Serialize, Deserialize)]
pub struct ResolveCommand<'a> {
    pub key: DeadLetterKey,
    /// Shared by all commands of one API request.
    pub request_id: i64,
    /// The minimum epoch of the executing worker. A worker of an earlier epoch runs a replaced app version.
    pub epoch: u64,
    /// `None` discards the dead letter.
    #[serde(borrow)]
    pub replay: Option<(ReplayContext<'a>, WireRecord<'a>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Standing)]
pub enum ResolutionStatus {
    Unresolved,
    Delivered,
    /// Replayed, and no egress or operation selected it.
    Filtered,
    /// Replayed, failed again, and superseded by a new dead letter.
    FailedAgain,
    Discarded,
}

impl ResolutionStatus {
    /// Indexed by discriminant, which is how the dead-letter index stores a status.
    pub const ALL: [Self; 5] = [Self::Unresolved, Self::Delivered, Self::Filtered, Self::FailedAgain, Self::Discarded];
}

/// A record of the resolutions topic, keyed by the dead letter's id.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Resolution {
    /// The source event's partition and offset, as in [`DeadLetterKey`].
    pub partition: i32,
    pub offset: i64,
    pub status: ResolutionStatus,
    pub request_id: i64,
    pub resolved_at_ms: i64,
    /// The epoch of the worker that resolved the dead letter.
    pub epoch: u64,
    /// When the source event was first processed. `None` for a discarded dead letter.
    pub first_processed_at_ms: Option<i64>,
}

impl Resolution {
    /// Whether a savepoint restore has reverted this replay. An event first processed after the savepoint
    /// is consumed again, so its dead letter stays resolved.
    pub fn is_invalidated(&self, invalidated_replays: &[InvalidatedReplays]) -> bool {
        let is_invalidated_by = |restore: &InvalidatedReplays| {
            self.epoch <= restore.epoch
                && self.resolved_at_ms >= restore.savepoint_time_ms
                && (self.first_processed_at_ms).is_some_and(|time| time < restore.savepoint_time_ms)
        };
        self.status == ResolutionStatus::Delivered && invalidated_replays.iter().any(is_invalidated_by)
    }

    /// Like [`Self::is_invalidated`], for a resolution that [`encode_value`] wrote. False if `bytes` is corrupt.
    pub fn decode_and_check_invalidated(bytes: &[u8], invalidated_replays: &[InvalidatedReplays]) -> bool {
        versioned::decode_binary(FORMAT_VERSION, bytes)
            .is_ok_and(|(value, _): (Self, _)| value.is_invalidated(invalidated_replays))
    }
}

/// Replaces the contents of `buffer` with the versioned encoding of `value`.
pub fn encode_value(value: &impl Serialize, buffer: &mut Vec<u8>) {
    buffer.clear();
    versioned::encode_binary(FORMAT_VERSION, value, buffer);
}

pub fn decode_value<'a, T: Deserialize<'a>>(event: &Event<'a>) -> Result<T, JobError> {
    let decoded = versioned::decode_binary(FORMAT_VERSION, event.record.value.unwrap_or_default());
    decoded.map(|(value, _)| value).map_err(|cause| versioned::build_corrupt_record_error(event, &cause))
}
