//! The history of resets and restores, which determines whether a dead letter is still current. No I/O.

use serde::{Deserialize, Serialize};

use super::{TopicOffsets, TopicOffsetsMap};
use crate::model::EventOrigin;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResetHistory {
    /// The epoch, topic and target offsets of each reset that could seek backwards.
    resets: Vec<(u64, String, TopicOffsets)>,
    pub invalidated_replays: Vec<InvalidatedReplays>,
}

/// Identifies the replays whose effect on the summaries a savepoint restore has reverted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InvalidatedReplays {
    /// When the savepoint was taken, in epoch milliseconds.
    #[serde(rename = "takenAt")]
    pub savepoint_time_ms: i64,
    /// The last epoch before the restore.
    pub epoch: u64,
}

impl ResetHistory {
    pub(super) fn record_reset(&mut self, epoch: u64, start_offsets: &TopicOffsetsMap) {
        let backward_resets = start_offsets.iter().filter(|(_, target)| !target.is_forward_only);
        (self.resets).extend(backward_resets.map(|(topic, target)| (epoch, topic.clone(), target.clone())));
    }

    /// Whether a reset after `reset_epoch` moved the job to or before the record at `origin`.
    pub fn is_reprocessed(&self, origin: &EventOrigin, reset_epoch: u64) -> bool {
        self.resets.iter().any(|(epoch, topic, target)| {
            *epoch > reset_epoch
                && (topic.as_str(), target.topic_id.as_str()) == (origin.topic, origin.topic_id)
                && (target.get_offset(origin.partition)).is_some_and(|offset| offset <= origin.offset)
        })
    }
}
