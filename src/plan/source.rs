//! The topics and partitions that an ingress consumes, and its start and stop offsets.

use std::collections::BTreeMap;

use crate::app_config::{
    self, LogBoundary, StartFromConfig, StopAtConfig, TimestampConfig, TopicPattern, parse_partition_number,
};

/// By topic, then by partition.
pub type SourceOffsets = BTreeMap<String, BTreeMap<i32, i64>>;

#[derive(Clone, Debug)]
pub struct IngressSource {
    /// Empty if there is a pattern. No other ingress of the plan consumes these topics.
    pub topics: Vec<String>,
    pub pattern: Option<TopicPattern>,
    /// `None` means all partitions.
    pub partitions: Option<Vec<i32>>,
    pub start: SourceStart,
    pub stop: Option<SourceStop>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceStart {
    Boundary(LogBoundary),
    /// In epoch milliseconds.
    Time(i64),
    Offsets(SourceOffsets),
    Group {
        name: String,
        fallback: Option<LogBoundary>,
    },
}

#[derive(Clone, Debug)]
pub enum SourceStop {
    /// In epoch milliseconds.
    Time(i64),
    /// A partition without an offset stops at its end offset at the time of the deploy.
    Offsets(SourceOffsets),
}

fn convert_offsets(config: Option<&app_config::OffsetsByTopic>) -> SourceOffsets {
    let topics = config.into_iter().flatten().map(|(topic, by_partition)| {
        let by_partition = by_partition
            .iter()
            .filter_map(|(key, &offset)| Some((parse_partition_number(key)?, offset.try_into().unwrap_or(i64::MAX))));
        (topic.clone(), by_partition.collect())
    });
    topics.collect()
}

impl IngressSource {
    /// Ignores invalid parts of `config`, which validation has already reported.
    pub(super) fn compile(config: &app_config::IngressConfig) -> Self {
        let to_epoch_ms = |timestamp: &Option<TimestampConfig>| timestamp.as_ref()?.to_epoch_ms();
        let start = match &config.start_from {
            None => SourceStart::Boundary(LogBoundary::Earliest),
            Some(StartFromConfig::Boundary(boundary)) => SourceStart::Boundary(*boundary),
            Some(StartFromConfig::Position(position)) => match (to_epoch_ms(&position.timestamp), &position.group) {
                (Some(time_ms), _) => SourceStart::Time(time_ms),
                (_, Some(name)) => SourceStart::Group { name: name.clone(), fallback: position.fallback },
                _ => SourceStart::Offsets(convert_offsets(position.offsets.as_ref())),
            },
        };
        let stop = config.stop_at.as_ref().map(|stop| match stop {
            StopAtConfig::Boundary(_) => SourceStop::Offsets(SourceOffsets::new()),
            StopAtConfig::Position(position) => match to_epoch_ms(&position.timestamp) {
                Some(time_ms) => SourceStop::Time(time_ms),
                None => SourceStop::Offsets(convert_offsets(position.offsets.as_ref())),
            },
        });
        let topics = config.topic.iter().chain(config.topics.iter().flatten());
        Self {
            topics: topics.cloned().collect(),
            pattern: config.compile_pattern(),
            partitions: config.partitions.clone(),
            start,
            stop,
        }
    }

    /// Checks only the name. A server also excludes internal topics from the matches of a pattern.
    pub fn reads_topic(&self, topic: &str) -> bool {
        self.topics.iter().any(|name| name == topic) || self.pattern.iter().any(|pattern| pattern.matches(topic))
    }

    pub fn reads_partition(&self, partition: i32) -> bool {
        (self.partitions.as_ref()).is_none_or(|partitions| partitions.contains(&partition))
    }
}
