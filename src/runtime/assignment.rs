//! The partitions assigned to a worker, each with its consumed, processed and committed offset.

use super::{InputId, PartitionState, StopCondition};
use crate::broker::OffsetAndMetadata;
use crate::model::TopicPartition;
use crate::registry::RecordCoordinates;

pub struct AssignedPartition {
    pub topic_partition: TopicPartition,
    pub input: InputId,
    /// What the next commit will store.
    pub state: PartitionState,
    /// The next offset to accept from the consumer. It is ahead of `state` while records are in flight.
    pub(super) fetch_offset: i64,
    pub(super) stop_condition: Option<StopCondition>,
    committed: PartitionState,
    /// Whether the next commit must include this partition even if its offset has not changed.
    is_marked_dirty: bool,
    /// Whether this worker has committed this partition, or had nothing to commit for it.
    pub(super) has_committed: bool,
}

impl AssignedPartition {
    pub fn new(topic_partition: TopicPartition, input: InputId, state: PartitionState) -> Self {
        Self {
            topic_partition,
            input,
            fetch_offset: state.next_offset,
            committed: state.clone(),
            state,
            stop_condition: None,
            is_marked_dirty: false,
            has_committed: false,
        }
    }

    /// The partition's index in its topic.
    pub fn index(&self) -> i32 {
        self.topic_partition.index
    }

    pub fn committed(&self) -> &PartitionState {
        &self.committed
    }

    /// Skips the transaction markers and aborted records below `end_offset`.
    pub(super) fn advance_to_end(&mut self, end_offset: i64) {
        self.state.next_offset = end_offset.max(self.state.next_offset);
        self.has_committed |= !self.is_dirty();
    }

    /// Includes the partition in the next commit, which then fails if this worker no longer owns the partition.
    pub fn mark_dirty(&mut self) {
        self.is_marked_dirty = true;
    }

    pub fn mark_stopped(&mut self) {
        if !std::mem::replace(&mut self.state.metadata.has_stopped, true) {
            self.mark_dirty();
        }
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.is_marked_dirty || self.state.next_offset != self.committed.next_offset
    }
}

#[derive(Default)]
pub struct Assignment {
    partitions: Vec<AssignedPartition>,
    /// The index that [`Self::find`] returned last. Consecutive records are mostly from one partition.
    cached_index: usize,
}

impl Assignment {
    pub(super) fn add(&mut self, partition: AssignedPartition) {
        self.partitions.push(partition);
    }

    pub(super) fn remove(&mut self, revoked: &[TopicPartition]) {
        (self.partitions).retain(|partition| !revoked.contains(&partition.topic_partition));
    }

    #[inline]
    pub fn find(&mut self, topic: &str, index: i32) -> Option<&mut AssignedPartition> {
        let is_match = |partition: &AssignedPartition| partition.topic_partition.matches(topic, index);
        if !self.partitions.get(self.cached_index).is_some_and(is_match) {
            self.cached_index = self.partitions.iter().position(is_match)?;
        }
        self.partitions.get_mut(self.cached_index)
    }

    pub fn iter(&self) -> impl Iterator<Item = &AssignedPartition> {
        self.partitions.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut AssignedPartition> {
        self.partitions.iter_mut()
    }

    pub fn mark_all_dirty(&mut self) {
        self.iter_mut().for_each(AssignedPartition::mark_dirty);
    }

    /// Whether every partition was committed by this worker, or had nothing to commit.
    pub fn has_committed_all(&self) -> bool {
        self.iter().all(|partition| partition.has_committed)
    }

    pub(super) fn is_record_committed(&self, record: &RecordCoordinates) -> bool {
        self.iter().any(|partition| {
            partition.topic_partition == record.partition && partition.committed.next_offset > record.offset
        })
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.iter().any(AssignedPartition::is_dirty)
    }

    pub(super) fn encode_dirty_offsets(&self) -> Vec<(TopicPartition, OffsetAndMetadata)> {
        (self.iter().filter(|partition| partition.is_dirty()))
            .map(|partition| (partition.topic_partition.clone(), partition.state.encode()))
            .collect()
    }

    pub(super) fn mark_committed(&mut self) {
        for partition in self.iter_mut().filter(|partition| partition.is_dirty()) {
            partition.committed.clone_from(&partition.state);
            (partition.is_marked_dirty, partition.has_committed) = (false, true);
        }
    }

    /// Discards the uncommitted state, and returns the offsets to seek to.
    pub(super) fn rewind(&mut self) -> Vec<(TopicPartition, i64)> {
        let offsets = self.iter_mut().map(|partition| {
            partition.state.clone_from(&partition.committed);
            partition.fetch_offset = partition.committed.next_offset;
            (partition.topic_partition.clone(), partition.fetch_offset)
        });
        offsets.collect()
    }
}
