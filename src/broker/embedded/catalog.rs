//! In-memory topic and group metadata, so that waiting for records needs no SQL query.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::thread::Thread;

use crate::model::{JobError, Topic, TopicPartition};

pub struct TopicEntry {
    /// The primary key in the `topics` table, which is never reused.
    pub row_id: i64,
    pub topic: Topic,
    /// The start and end offsets, by partition.
    pub bounds: Vec<Range<i64>>,
}

#[derive(Default)]
pub struct EmbeddedGroup {
    /// Each member's id and the thread to unpark on a rebalance.
    pub members: Vec<(uuid::Uuid, Thread)>,
    pub owners: HashMap<TopicPartition, uuid::Uuid>,
}

impl EmbeddedGroup {
    pub fn unpark_members(&self) {
        self.members.iter().for_each(|(_, thread)| thread.unpark());
    }
}

pub struct TopicCatalog {
    pub topics: BTreeMap<String, TopicEntry>,
    pub groups: HashMap<String, EmbeddedGroup>,
    /// The threads that wait for a topic to change, by the topic's row id.
    waiters: HashMap<i64, Vec<Thread>>,
}

impl TopicCatalog {
    pub fn new(entries: Vec<TopicEntry>) -> Self {
        let topics = entries.into_iter().map(|entry| (entry.topic.name.clone(), entry)).collect();
        Self { topics, groups: HashMap::new(), waiters: HashMap::new() }
    }

    /// Registers the current thread to be unparked when the topic changes.
    pub fn add_waiter(&mut self, topic_row_id: i64) {
        let (waiters, current) = (self.waiters.entry(topic_row_id).or_default(), std::thread::current());
        if !waiters.iter().any(|thread| thread.id() == current.id()) {
            waiters.push(current);
        }
    }

    pub fn remove_waiter(&mut self, topic_row_id: i64) {
        let current = std::thread::current().id();
        if let Some(waiters) = self.waiters.get_mut(&topic_row_id) {
            waiters.retain(|thread| thread.id() != current);
        }
    }

    pub fn unpark_waiters(&mut self, topic_row_id: i64) {
        self.waiters.remove(&topic_row_id).iter().flatten().for_each(Thread::unpark);
    }

    pub fn get_topic(&self, topic: &str) -> Result<&TopicEntry, JobError> {
        self.topics.get(topic).ok_or_else(|| JobError::MissingTopic(topic.to_owned()))
    }

    /// Returns the row id of the partition's topic, and the partition's start and end offsets.
    pub fn get_row_id_and_bounds(&self, partition: &TopicPartition) -> Result<(i64, Range<i64>), JobError> {
        let entry = self.get_topic(&partition.topic)?;
        let bounds =
            entry.bounds.get(partition.index as usize).ok_or_else(|| build_missing_partition_error(partition))?;
        Ok((entry.row_id, bounds.clone()))
    }

    pub fn bounds_mut(&mut self, partition: &TopicPartition) -> Result<&mut Range<i64>, JobError> {
        self.topics
            .get_mut(&partition.topic)
            .and_then(|entry| entry.bounds.get_mut(partition.index as usize))
            .ok_or_else(|| build_missing_partition_error(partition))
    }

    /// Returns the topic row id, index and offset bounds of each partition of a compacted topic.
    pub fn list_compacted_partitions(&self) -> Vec<(i64, i32, Range<i64>)> {
        let entries = self.topics.values().filter(|entry| entry.topic.compacted);
        let partitions = entries
            .flat_map(|entry| (0..).zip(&entry.bounds).map(|(index, bounds)| (entry.row_id, index, bounds.clone())));
        partitions.collect()
    }

    /// Returns each non-empty partition with limited retention, its topic row id and its cutoff timestamp.
    pub fn list_expiring_partitions(&self, now_ms: i64) -> Vec<(TopicPartition, i64, i64)> {
        let mut partitions = Vec::new();
        for entry in self.topics.values() {
            let Some(retention) = entry.topic.retention_ms else {
                continue;
            };
            for (partition, bounds) in entry.topic.all_partitions().zip(&entry.bounds) {
                if !bounds.is_empty() {
                    partitions.push((partition, entry.row_id, now_ms.saturating_sub(retention)));
                }
            }
        }
        partitions
    }
}

fn build_missing_partition_error(partition: &TopicPartition) -> JobError {
    JobError::Misconfigured(format!("{partition} does not exist"))
}
