//! Queries about a sub-topology's topics and committed offsets.
//!
//! Every list of offsets is in the order of [`SubTopology::input_partitions`].

use std::collections::HashMap;

use super::SubTopology;
use crate::broker::{Broker, OffsetAndMetadata, OffsetSpec};
use crate::model::{JobError, Topic, TopicPartition};
use crate::plan::Plan;
use crate::registry::{TopicOffsets, TopicOffsetsMap};
use crate::runtime::PartitionState;

impl SubTopology {
    pub fn input_partitions(&self) -> Vec<TopicPartition> {
        (self.partitions_with_topics().map(|(_, partition)| partition)).collect()
    }

    fn partitions_with_topics(&self) -> impl Iterator<Item = (&Topic, TopicPartition)> {
        self.inputs
            .iter()
            .flat_map(|topic| (self.sources.select_partitions(topic)).map(move |partition| (topic, partition)))
    }

    /// The number of workers on each server.
    pub fn worker_count(&self, plan: &Plan) -> usize {
        let count_cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let parallelism = plan.settings.parallelism.unwrap_or_else(count_cores);
        parallelism.min(self.input_partitions().len())
    }

    /// Fails if a topic's current metadata differs from the metadata that the running workers were started with.
    pub fn verify_topics_unchanged(&self, broker: &dyn Broker) -> Result<(), JobError> {
        let topics = || self.inputs.iter().chain(self.outputs.topics());
        let current = broker.describe_topics(&Vec::from_iter(topics().map(|topic| topic.name.as_str())))?;
        match topics().zip(&current).find(|(known, current)| known != current) {
            Some((topic, _)) => Err(JobError::Unavailable(format!("topic {:?} has changed", topic.name))),
            None => Ok(()),
        }
    }

    /// Returns a log message if an ingress has a topic or partitions that are missing from `inputs`.
    pub fn detect_new_inputs(&self, broker: &dyn Broker) -> Result<Option<String>, JobError> {
        if self.kind.reads_internal_topic() {
            return Ok(None);
        }
        let topics = self.sources.describe_existing_topics(broker)?;
        Ok(topics.iter().find_map(|Topic { name, id, partition_count, .. }| {
            let Some(known) = self.inputs.iter().find(|known| known.name == *name) else {
                return Some(format!("topic {name:?} matches a `topicPattern`"));
            };
            (known.id == *id && known.partition_count < *partition_count)
                .then(|| format!("topic {name:?} now has {partition_count} partitions"))
        }))
    }

    /// Returns the high watermarks, which include open transactions.
    pub fn fetch_end_offsets(&self, broker: &dyn Broker) -> Result<Vec<i64>, JobError> {
        broker.list_offsets(&self.input_partitions(), OffsetSpec::HighWatermark)
    }

    /// Returns the offsets at which workers would resume. They may trail the last commit briefly.
    pub fn fetch_committed_offsets(&self, broker: &dyn Broker) -> Result<Vec<i64>, JobError> {
        self.resolve_offsets(broker, broker.get_cached_offsets(&self.group)?)
    }

    /// Like [`Self::fetch_committed_offsets`], but includes every commit that preceded the call.
    pub fn fetch_latest_committed_offsets(&self, broker: &dyn Broker) -> Result<Vec<i64>, JobError> {
        self.resolve_offsets(broker, broker.fetch_committed_offsets(&self.group)?)
    }

    /// Returns the offsets at which workers would resume after `committed`, given resets and retention.
    pub fn resolve_offsets(
        &self,
        broker: &dyn Broker,
        committed: Vec<(TopicPartition, OffsetAndMetadata)>,
    ) -> Result<Vec<i64>, JobError> {
        let committed: HashMap<_, _> = committed.into_iter().collect();
        let start_offsets = broker.list_offsets(&self.input_partitions(), OffsetSpec::Earliest)?;
        (self.partitions_with_topics().zip(start_offsets))
            .map(|((topic, partition), start_offset)| {
                let state = committed.get(&partition).map(PartitionState::decode).transpose()?;
                let reset = self.find_reset(&topic.name);
                let (state, _) = PartitionState::resolve(state, topic, partition.index, reset, start_offset..i64::MAX);
                Ok(state.next_offset)
            })
            .collect()
    }

    /// Whether each partition is committed up to its end offset, or has reached its `stopAt`.
    pub fn has_committed_up_to(&self, broker: &dyn Broker, end_offsets: &[i64]) -> Result<bool, JobError> {
        let offsets = self.fetch_committed_offsets(broker)?;
        let stopped = match self.kind.reads_internal_topic() {
            true => Vec::new(),
            false => self.fetch_stopped_partitions(broker)?,
        };
        let mut partitions = self.input_partitions().into_iter().zip(offsets).zip(end_offsets);
        Ok(partitions.all(|((partition, offset), end_offset)| {
            offset >= *end_offset || stopped.binary_search(&partition).is_ok()
        }))
    }

    /// Whether every partition has committed `has_stopped` in this epoch.
    pub fn has_stopped(&self, broker: &dyn Broker) -> Result<bool, JobError> {
        let stopped = self.fetch_stopped_partitions(broker)?;
        Ok((self.input_partitions().iter()).all(|partition| stopped.binary_search(partition).is_ok()))
    }

    /// The result is sorted.
    fn fetch_stopped_partitions(&self, broker: &dyn Broker) -> Result<Vec<TopicPartition>, JobError> {
        let mut stopped = Vec::new();
        for (partition, committed) in broker.get_cached_offsets(&self.group)? {
            if PartitionState::decode(&committed)?.metadata.has_stopped_in(self.epoch) {
                stopped.push(partition);
            }
        }
        stopped.sort();
        Ok(stopped)
    }

    /// Groups `offsets` by topic, as the registry stores them for a reset or a savepoint.
    pub fn to_start_offsets(&self, offsets: &[i64]) -> TopicOffsetsMap {
        let partitions = self.input_partitions();
        let by_topic = self.inputs.iter().map(|topic| {
            let offsets =
                (partitions.iter().zip(offsets.iter().copied())).filter(|(partition, _)| partition.topic == topic.name);
            (topic.name.clone(), TopicOffsets::new(topic, offsets))
        });
        by_topic.collect()
    }

    /// Deletes the records below the committed offsets, if the input is an internal topic.
    pub fn delete_committed_records(&self, broker: &dyn Broker) -> Result<(), JobError> {
        if !self.kind.reads_internal_topic() {
            return Ok(());
        }
        let (topic, mut offsets) = (self.internal_input(), Vec::new());
        for (partition, committed) in broker.get_cached_offsets(&self.group)? {
            let topic_id = PartitionState::decode(&committed)?.metadata.topic_id;
            if topic.name == partition.topic && topic.id == topic_id {
                offsets.push((partition, committed.offset));
            }
        }
        if offsets.is_empty() {
            return Ok(());
        }
        broker.delete_records(&offsets)
    }
}
