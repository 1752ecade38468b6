//! The offsets at which a job starts and stops consuming. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{Topic, TopicPartition};

/// Offsets at which to start or stop consuming a topic. Start offsets override committed offsets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicOffsets {
    /// The offsets are invalid for a topic with another id.
    pub topic_id: String,
    /// Indexed by partition. `None` keeps the committed offset. A partition added later starts at 0.
    pub offsets: Vec<Option<i64>>,
    /// Never seek backwards to these offsets. The job keeps running during a reset, and may have passed them.
    #[serde(default)]
    pub is_forward_only: bool,
}

impl TopicOffsets {
    pub fn new<'a>(topic: &Topic, partition_offsets: impl IntoIterator<Item = (&'a TopicPartition, i64)>) -> Self {
        let mut offsets = vec![None; topic.partition_count as usize];
        for (partition, offset) in partition_offsets {
            offsets[partition.index as usize] = Some(offset);
        }
        Self { topic_id: topic.id.clone(), offsets, is_forward_only: false }
    }

    pub fn get_offset(&self, partition: i32) -> Option<i64> {
        *self.offsets.get(partition as usize).unwrap_or(&Some(0))
    }
}

/// Keyed by topic name.
pub type TopicOffsetsMap = BTreeMap<String, TopicOffsets>;

/// An app version's `startFrom` and `stopAt`, resolved to offsets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OffsetBounds {
    /// The topic names and patterns that the version subscribes to.
    pub sources: BTreeSet<String>,
    /// Ignored for a topic that an earlier deploy has consumed.
    #[serde(rename = "starts")]
    pub start_offsets: TopicOffsetsMap,
    /// Exclusive.
    #[serde(rename = "stops")]
    pub stop_offsets: TopicOffsetsMap,
}
