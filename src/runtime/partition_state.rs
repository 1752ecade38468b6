//! What is committed for a partition, and how the offset to resume at is derived from it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::broker::OffsetAndMetadata;
use crate::model::{JobError, Topic, versioned};
use crate::pipeline::EventCounters;
use crate::registry::TopicOffsets;
use crate::sink::http::SuccessTimes;

const FORMAT_VERSION: u32 = 1;

/// Committed with each offset, so that the counters are as exact as the outputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OffsetMetadata {
    pub epoch: u64,
    pub topic_id: String,
    pub counters: EventCounters,
    /// Events that retention deleted before the job read them.
    #[serde(rename = "missed")]
    pub missed_count: u64,
    /// For the outbox topic: the version of the last document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub document_version: Option<i64>,
    /// For the repartition topic: how many events of the batch at the committed offset are processed.
    #[serde(rename = "taken", default, skip_serializing_if = "is_zero")]
    pub processed_event_count: usize,
    /// Tells other servers, and this one after a restart, when each HTTP egress last succeeded.
    #[serde(rename = "successes", default, skip_serializing_if = "SuccessTimes::is_empty")]
    pub success_times: SuccessTimes,
    /// Whether the partition has reached its `stopAt`. Valid only in `epoch`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_stopped: bool,
}

impl OffsetMetadata {
    pub fn has_stopped_in(&self, epoch: u64) -> bool {
        self.has_stopped && self.epoch == epoch
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// Why a partition does not resume at its committed offset.
#[derive(Debug, PartialEq, Eq)]
pub enum OffsetResetReason {
    Expired {
        missed_count: u64,
    },
    TopicRecreated,
    /// The partition lost its last records, as in an unclean leader election.
    Truncated,
}

impl std::fmt::Display for OffsetResetReason {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Expired { missed_count } => {
                write!(f, "retention removed {missed_count} events before they were read")
            }
            Self::TopicRecreated => f.write_str("the topic was deleted and recreated"),
            Self::Truncated => f.write_str("the partition now ends before the committed offset"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionState {
    pub next_offset: i64,
    pub metadata: OffsetMetadata,
}

impl PartitionState {
    pub fn decode(committed: &OffsetAndMetadata) -> Result<Self, JobError> {
        // Offsets that an external tool has set for the group have no metadata.
        let metadata = if committed.metadata.is_empty() {
            OffsetMetadata::default()
        } else {
            versioned::decode_json(FORMAT_VERSION, committed.metadata.as_bytes()).map_err(|cause| {
                JobError::Corrupt(format!("the metadata of the job's committed offset cannot be used: {cause}"))
            })?
        };
        Ok(Self { next_offset: committed.offset, metadata })
    }

    pub(super) fn encode(&self) -> OffsetAndMetadata {
        OffsetAndMetadata { offset: self.next_offset, metadata: versioned::encode_json(FORMAT_VERSION, &self.metadata) }
    }

    /// Returns the state to resume from. `reset` is the epoch and the target of the topic's last reset or restore.
    pub fn resolve(
        committed: Option<Self>,
        topic: &Topic,
        partition: i32,
        reset: Option<&(u64, TopicOffsets)>,
        available_offsets: Range<i64>,
    ) -> (Self, Option<OffsetResetReason>) {
        let state = match reset {
            Some((epoch, target)) => Self::apply_reset(committed, partition, *epoch, target),
            None => committed,
        };
        let mut state = state.unwrap_or(Self { next_offset: available_offsets.start, ..Self::default() });
        let reason = state.clamp_offset(&topic.id, available_offsets);
        (state, reason)
    }

    /// A reset overrides the offsets committed before `reset_epoch`, and keeps the counters.
    fn apply_reset(committed: Option<Self>, partition: i32, reset_epoch: u64, target: &TopicOffsets) -> Option<Self> {
        let Some(next_offset) = target.get_offset(partition) else {
            return committed;
        };
        if let Some(Self { next_offset: committed_offset, metadata }) = &committed {
            let is_past_target = metadata.epoch + 1 == reset_epoch
                && metadata.topic_id == target.topic_id
                && *committed_offset > next_offset;
            if metadata.epoch >= reset_epoch || (target.is_forward_only && is_past_target) {
                return committed;
            }
        }
        let metadata = OffsetMetadata { topic_id: target.topic_id.clone(), ..committed.unwrap_or_default().metadata };
        Some(Self { next_offset, metadata })
    }

    fn clamp_offset(&mut self, topic_id: &str, available: Range<i64>) -> Option<OffsetResetReason> {
        let Self { next_offset, metadata } = self;
        let is_recreated = !metadata.topic_id.is_empty() && metadata.topic_id != topic_id;
        topic_id.clone_into(&mut metadata.topic_id);
        let (offset, reason) = if is_recreated {
            (available.start, OffsetResetReason::TopicRecreated)
        } else if *next_offset < available.start {
            let missed_count = (available.start - *next_offset) as u64;
            metadata.missed_count += missed_count;
            (available.start, OffsetResetReason::Expired { missed_count })
        } else if *next_offset > available.end {
            (available.end, OffsetResetReason::Truncated)
        } else {
            return None;
        };
        (*next_offset, metadata.processed_event_count) = (offset, 0);
        Some(reason)
    }
}

#[cfg(test)]
mod tests {
    use super::OffsetResetReason::*;
    use super::*;

    #[test]
    fn reset_overrides_earlier_commits_unless_forward_only_and_passed() {
        for (epoch, committed_offset, is_forward_only, expected_offset) in [
            (4, 5, true, 10),
            (4, 15, true, 15),
            (4, 15, false, 10),
            // A reset in epoch 4 may have invalidated this commit.
            (3, 15, true, 10),
            (5, 15, false, 15),
        ] {
            let target = TopicOffsets { topic_id: String::new(), offsets: vec![Some(10)], is_forward_only };
            let mut state = PartitionState::default();
            (state.next_offset, state.metadata.epoch) = (committed_offset, epoch);
            let state = PartitionState::apply_reset(Some(state), 0, 5, &target).unwrap();
            assert_eq!(state.next_offset, expected_offset, "{epoch} {committed_offset}");
        }
    }

    #[test]
    fn resolve_clamps_to_available_offsets() {
        let topic = r#"{"name": "in", "id": "new", "partitions": 1, "maxRecordBytes": 1, "compacted": false}"#;
        let topic: Topic = serde_json::from_str(topic).unwrap();
        let build_state = |next_offset, topic_id: &str| {
            let metadata = OffsetMetadata { topic_id: topic_id.into(), missed_count: 1, ..Default::default() };
            Some(PartitionState { next_offset, metadata })
        };
        for (committed, next_offset, missed_count, expected_reason) in [
            (None, 10, 0, None),
            (build_state(10, "new"), 10, 1, None),
            (build_state(20, "new"), 20, 1, None),
            (build_state(15, ""), 15, 1, None),
            (build_state(7, "new"), 10, 4, Some(Expired { missed_count: 3 })),
            (build_state(15, "old"), 10, 1, Some(TopicRecreated)),
            (build_state(21, "new"), 20, 1, Some(Truncated)),
        ] {
            let (state, reason) = PartitionState::resolve(committed, &topic, 0, None, 10..20);
            assert_eq!(
                (state.next_offset, state.metadata.missed_count, reason),
                (next_offset, missed_count, expected_reason)
            );
            assert_eq!(state.metadata.topic_id, "new");
        }
    }
}
