//! Resolves `startFrom`, `stopAt` and `--to` to offsets, which the deploy command records.

use std::collections::{BTreeSet, HashMap};

use crate::admin::Admin;
use crate::api::ApiError;
use crate::app_config::{LogBoundary, TimestampConfig};
use crate::broker::{OffsetAndMetadata, OffsetSpec};
use crate::model::{Topic, TopicPartition};
use crate::plan::{IngressSource, Plan, SourceOffsets, SourceStart, SourceStop};
use crate::registry::{App, CommandRejection, OffsetBounds, TopicOffsets, TopicOffsetsMap};
use crate::runtime::{IngressSources, PartitionState};

#[derive(Default)]
pub(super) struct ResolvedOffsets {
    pub bounds: OffsetBounds,
    /// The number of offsets from the job's start offsets to its stop offsets or the log ends.
    pub initial_lag: u64,
    pub unmatched_patterns: Vec<String>,
}

/// Parses an RFC 3339 timestamp or epoch milliseconds.
pub fn parse_timestamp_ms(text: &str) -> Option<i64> {
    TimestampConfig::Text(text.into()).to_epoch_ms()
}

/// Parses the value of `--to`.
pub fn parse_offset_spec(text: &str) -> Result<OffsetSpec, ApiError> {
    match (text, parse_timestamp_ms(text)) {
        ("earliest", _) => Ok(OffsetSpec::Earliest),
        ("latest", _) => Ok(OffsetSpec::LastStable),
        (_, Some(timestamp_ms)) => Ok(OffsetSpec::Timestamp(timestamp_ms)),
        _ => Err(ApiError::invalid(format!(
            "cannot reset to {text:?}: expected `earliest`, `latest`, a timestamp with a UTC offset such as \
             2026-05-07T09:30:00Z, or epoch milliseconds"
        ))),
    }
}

/// The key of a pattern in `OffsetBounds::sources`. The slashes distinguish it from every topic name.
fn build_pattern_key(source: &IngressSource) -> Option<String> {
    Some(format!("/{}/", source.pattern.as_ref()?.text))
}

fn reject_out_of_bounds<T>(message: String) -> Result<T, ApiError> {
    Err(CommandRejection::OutOfBounds(message).into())
}

fn find_configured_offset(offsets: &SourceOffsets, partition: &TopicPartition) -> Option<i64> {
    offsets.get(&partition.topic)?.get(&partition.index).copied()
}

/// Rejects a partition in `partitions`, `startFrom` or `stopAt` that `topic` does not have.
fn check_partitions_exist(source: &IngressSource, topic: &Topic) -> Result<(), ApiError> {
    let mut references = Vec::from_iter(source.partitions.iter().flatten().map(|&index| ("partitions", index)));
    let mut add_references = |config_key, offsets: &SourceOffsets| {
        let offsets = offsets.get(&topic.name).into_iter().flatten();
        references.extend(offsets.map(|(&index, _)| (config_key, index)));
    };
    if let SourceStart::Offsets(offsets) = &source.start {
        add_references("startFrom", offsets);
    }
    if let Some(SourceStop::Offsets(offsets)) = &source.stop {
        add_references("stopAt", offsets);
    }
    match references.iter().find(|(_, index)| *index >= topic.partition_count) {
        Some((config_key, index)) => reject_out_of_bounds(format!(
            "`{config_key}` names partition {index}, but topic {:?} has only 0 to {}; correct it",
            topic.name,
            topic.partition_count - 1
        )),
        None => Ok(()),
    }
}

impl Admin {
    /// Skips missing topics. `startFrom` does not apply to the topics in `explicit_starts`, whose start
    /// offsets a reset or a restore sets.
    pub(super) fn resolve_offsets(
        &self,
        app: Option<&App>,
        plan: &Plan,
        explicit_starts: &TopicOffsetsMap,
    ) -> Result<ResolvedOffsets, ApiError> {
        let (broker, sources) = (&*self.broker, IngressSources::new(&self.cluster, plan));
        let topics = sources.describe_existing_topics(broker)?;
        let mut committed_offsets: HashMap<TopicPartition, OffsetAndMetadata> = HashMap::new();
        if let Some(app) = app.filter(|app| app.epoch > 0) {
            committed_offsets.extend(broker.get_cached_offsets(&self.server.internal_names(app).ingest_group())?);
        }
        let committed_topics = BTreeSet::from_iter(committed_offsets.keys().map(|partition| partition.topic.clone()));
        let was_deployed = |key: &String| app.is_some_and(|app| app.consumed_sources.contains(key));

        let mut resolved = ResolvedOffsets::default();
        for source in sources.iter() {
            resolved.bounds.sources.extend(build_pattern_key(source));
            if let Some(pattern) = &source.pattern
                && !topics.iter().any(|topic| pattern.matches(&topic.name))
            {
                resolved.unmatched_patterns.push(pattern.text.clone());
            }
        }
        for topic in &topics {
            let source = sources.find_source(&topic.name).expect("the topic was listed by a source");
            check_partitions_exist(source, topic)?;
            resolved.bounds.sources.insert(topic.name.clone());
            let partitions = Vec::from_iter(sources.select_partitions(topic));
            let is_new_input = !(committed_topics.contains(&topic.name)
                || explicit_starts.contains_key(&topic.name)
                || was_deployed(&topic.name)
                || build_pattern_key(source).as_ref().is_some_and(was_deployed));
            // Start offsets, with the epoch that set them. They override the offsets committed in earlier epochs.
            let mut start_override = app.and_then(|app| app.start_offsets.get(&topic.name)).cloned();
            if is_new_input && source.start != SourceStart::Boundary(LogBoundary::Earliest) {
                let offsets = self.resolve_start_offsets(&source.start, &partitions)?;
                let start = TopicOffsets::new(topic, partitions.iter().zip(offsets));
                // The maximum epoch overrides every committed offset.
                start_override = Some((u64::MAX, start.clone()));
                resolved.bounds.start_offsets.insert(topic.name.clone(), start);
            }

            let mut end_offsets = broker.list_offsets(&partitions, OffsetSpec::HighWatermark)?;
            match &source.stop {
                Some(SourceStop::Offsets(offsets)) => {
                    let stop_offsets = partitions.iter().zip(&mut end_offsets).map(|(partition, end_offset)| {
                        let stop_offset = find_configured_offset(offsets, partition).unwrap_or(*end_offset);
                        *end_offset = stop_offset.min(*end_offset);
                        (partition, stop_offset)
                    });
                    resolved.bounds.stop_offsets.insert(topic.name.clone(), TopicOffsets::new(topic, stop_offsets));
                }
                Some(SourceStop::Time(timestamp_ms)) => {
                    end_offsets = broker.list_offsets(&partitions, OffsetSpec::Timestamp(*timestamp_ms))?
                }
                None => {}
            }
            let log_start_offsets = broker.list_offsets(&partitions, OffsetSpec::Earliest)?;
            for ((partition, log_start), end_offset) in partitions.iter().zip(log_start_offsets).zip(end_offsets) {
                let committed = committed_offsets.get(partition).map(PartitionState::decode).transpose()?;
                let (state, _) = PartitionState::resolve(
                    committed,
                    topic,
                    partition.index,
                    start_override.as_ref(),
                    log_start..i64::MAX,
                );
                resolved.initial_lag += (end_offset - state.next_offset).max(0) as u64;
            }
        }
        Ok(resolved)
    }

    fn resolve_start_offsets(&self, start: &SourceStart, partitions: &[TopicPartition]) -> Result<Vec<i64>, ApiError> {
        let list_offsets = |spec| self.broker.list_offsets(partitions, spec);
        let list_boundary_offsets = |boundary| match boundary {
            LogBoundary::Earliest => list_offsets(OffsetSpec::Earliest),
            LogBoundary::Latest => list_offsets(OffsetSpec::LastStable),
        };
        let (requested_offsets, fallback) = match start {
            SourceStart::Boundary(boundary) => return Ok(list_boundary_offsets(*boundary)?),
            SourceStart::Time(timestamp_ms) => return Ok(list_offsets(OffsetSpec::Timestamp(*timestamp_ms))?),
            SourceStart::Offsets(offsets) => {
                let configured = partitions.iter().map(|partition| find_configured_offset(offsets, partition));
                (configured.collect(), LogBoundary::Earliest)
            }
            SourceStart::Group { name, fallback } => {
                let committed = self.broker.list_group_offsets(name, partitions)?;
                if let (Some(index), None) = (committed.iter().position(Option::is_none), fallback) {
                    return reject_out_of_bounds(format!(
                        "group {name:?} has committed no offset for {}; check its name, or \
                         add \"fallback\": \"earliest\" or \"latest\" to `startFrom`",
                        partitions[index]
                    ));
                }
                (committed, fallback.unwrap_or(LogBoundary::Earliest))
            }
        };
        // A group's offset may precede the log start. The job reports the difference as missed events.
        let is_explicit = matches!(start, SourceStart::Offsets(_));
        let log_ranges = list_offsets(OffsetSpec::Earliest)?.into_iter().zip(list_offsets(OffsetSpec::HighWatermark)?);
        for ((partition, requested), (log_start, log_end)) in partitions.iter().zip(&requested_offsets).zip(log_ranges)
        {
            if let Some(offset) = requested.filter(|&offset| offset > log_end || (is_explicit && offset < log_start)) {
                return reject_out_of_bounds(format!(
                    "`startFrom` resolves to offset {offset} of {partition}, which can be read from \
                     {log_start} to {log_end}; correct it"
                ));
            }
        }
        let offsets = requested_offsets.into_iter().zip(list_boundary_offsets(fallback)?);
        Ok(offsets.map(|(requested, fallback)| requested.unwrap_or(fallback)).collect())
    }
}
