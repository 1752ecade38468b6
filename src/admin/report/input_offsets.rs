//! Fetches the input topics and offset ranges of many jobs in a few batched requests.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use crate::broker::{Broker, OffsetSpec};
use crate::model::{JobError, Topic};
use crate::runtime::SubTopology;

/// A topic and, by partition, its range from the log start offset to the last stable offset.
type TopicOffsetRanges = (Topic, Vec<Range<i64>>);

pub struct InputOffsets {
    by_topic: HashMap<String, TopicOffsetRanges>,
    /// The name and partition count of every topic. Empty unless a job has a `topicPattern`.
    all_topics: Vec<(String, i32)>,
}

impl InputOffsets {
    /// Skips missing and forbidden topics, which their jobs report as errors.
    pub fn fetch(broker: &dyn Broker, sub_topologies: &[&SubTopology<String>]) -> Result<Self, JobError> {
        let sources = || sub_topologies.iter().map(|sub_topology| &sub_topology.sources);
        let has_patterns = sources().any(|sources| sources.has_patterns());
        let all_topics = if has_patterns { broker.list_topics()? } else { Vec::new() };
        let matched_names = Vec::from_iter(sources().flat_map(|sources| sources.match_patterns(&all_topics)));
        let names = sub_topologies.iter().flat_map(|sub_topology| &sub_topology.inputs).chain(&matched_names);
        let mut names = BTreeSet::from_iter(names.map(String::as_str));
        let topics = loop {
            match broker.describe_existing_topics(names.clone()) {
                Err(JobError::Forbidden { topic, .. }) if names.remove(topic.as_str()) => {}
                result => break result?,
            }
        };
        let partitions = Vec::from_iter(topics.iter().flat_map(Topic::all_partitions));
        let mut ranges = (broker.list_offsets(&partitions, OffsetSpec::Earliest)?.into_iter())
            .zip(broker.list_offsets(&partitions, OffsetSpec::LastStable)?)
            .map(|(start, end)| start..end);
        let by_topic = topics.into_iter().map(|topic| {
            let ranges = ranges.by_ref().take(topic.partition_count as usize).collect();
            (topic.name.clone(), (topic, ranges))
        });
        Ok(Self { by_topic: by_topic.collect(), all_topics })
    }

    pub fn iter_offset_ranges(&self, sub_topology: &SubTopology<String>) -> impl Iterator<Item = &TopicOffsetRanges> {
        let matched_names = sub_topology.sources.match_patterns(&self.all_topics);
        sub_topology.inputs.iter().cloned().chain(matched_names).filter_map(|name| self.by_topic.get(&name))
    }
}
