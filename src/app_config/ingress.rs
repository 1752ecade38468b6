//! The keys that select an ingress's topics, partitions and offset range, and their validation.

use std::collections::{BTreeMap, HashSet};

use fancy_regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::validate::with_pointers;
use super::{AppConfig, DiagnosticCollector, IngressConfig, TimestampConfig, is_topic_name};

/// By topic, then by partition.
pub type OffsetsByTopic = BTreeMap<String, BTreeMap<String, u64>>;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum StartFromConfig {
    Boundary(LogBoundary),
    Position(StartPositionConfig),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum LogBoundary {
    Earliest,
    Latest,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct StartPositionConfig {
    /// Starts at the first record with at least this timestamp: ISO 8601, or epoch milliseconds.
    pub timestamp: Option<TimestampConfig>,
    /// The first offsets to read, as {"orders": {"0": 42}}. Other partitions are read from their start.
    pub offsets: Option<OffsetsByTopic>,
    /// Starts at the committed offsets of this consumer group.
    pub group: Option<String>,
    /// Where to start in a partition without an offset in `group`. Default: the deploy fails.
    pub fallback: Option<LogBoundary>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum StopAtConfig {
    Boundary(LatestKeyword),
    Position(StopPositionConfig),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum LatestKeyword {
    Latest,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct StopPositionConfig {
    /// Stops before the first record with at least this timestamp: ISO 8601, or epoch milliseconds.
    pub timestamp: Option<TimestampConfig>,
    /// The first offsets not to read, as {"orders": {"0": 42}}. Other partitions stop as at "latest".
    pub offsets: Option<OffsetsByTopic>,
}

/// A regular expression that matches whole topic names.
#[derive(Clone, Debug)]
pub struct TopicPattern {
    pub text: String,
    anchored: Regex,
}

impl TopicPattern {
    pub fn new(text: &str) -> Result<Self, String> {
        // Compiled without the anchors first, or `a)|(b` would escape from them.
        let anchored = Regex::new(text).and_then(|_| Regex::new(&format!(r"\A(?:{text})\z")));
        Ok(Self { text: text.to_owned(), anchored: anchored.map_err(|error| error.to_string())? })
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.anchored.is_match(topic).unwrap_or(false)
    }
}

impl IngressConfig {
    /// The topics in `topic` and `topics`, each with its JSON pointer.
    pub fn list_named_topics(&self, pointer: &str) -> Vec<(String, &String)> {
        let single = self.topic.iter().map(|name| (format!("{pointer}/topic"), name));
        let multiple = self.topics.as_deref().unwrap_or_default();
        single.chain(with_pointers(format!("{pointer}/topics"), multiple)).collect()
    }

    pub fn compile_pattern(&self) -> Option<TopicPattern> {
        TopicPattern::new(self.topic_pattern.as_ref()?).ok()
    }
}

pub(super) fn check_ingresses(config: &AppConfig, collector: &mut DiagnosticCollector) {
    for (pointer, ingress) in config.list_ingresses() {
        check_topic_keys(ingress, &pointer, collector);
        check_partitions(ingress, &pointer, collector);
        if let Some(StartFromConfig::Position(position)) = &ingress.start_from {
            check_start_position(position, ingress, &pointer, collector);
        }
        if let Some(StopAtConfig::Position(position)) = &ingress.stop_at {
            check_stop_position(position, ingress, &pointer, collector);
        }
    }
    check_patterns(config, collector);
    if let Some(unbounded) = config.ingresses.iter().find(|ingress| ingress.stop_at.is_none()) {
        for (pointer, _) in config.list_ingresses().filter(|(_, ingress)| ingress.stop_at.is_some()) {
            let message = format!("the job never finishes, as `{}` has no `stopAt`", unbounded.uid);
            let help = "give every ingress a `stopAt`, unless only this one is to stop";
            collector.add_warning(&format!("{pointer}/stopAt"), message, help);
        }
    }
}

/// Reports an error if the object at `pointer` has more than one of `keys`. Returns false if it has none.
fn check_exclusive_keys(keys: &[(&str, bool)], pointer: &str, collector: &mut DiagnosticCollector) -> bool {
    let mut present_keys = keys.iter().filter(|(_, is_set)| *is_set).map(|key| key.0);
    let Some(first) = present_keys.next() else {
        let is_invalid = |(key, _): &(&str, _)| collector.invalid_keys.contains(&format!("{pointer}/{key}"));
        return keys.iter().any(is_invalid);
    };
    for key in present_keys {
        let message = format!("`{first}` and `{key}` cannot both be given");
        collector.add_error(&format!("{pointer}/{key}"), message, "keep one of them");
    }
    true
}

fn check_topic_keys(ingress: &IngressConfig, pointer: &str, collector: &mut DiagnosticCollector) {
    let keys = [
        ("topic", ingress.topic.is_some()),
        ("topics", ingress.topics.is_some()),
        ("topicPattern", ingress.topic_pattern.is_some()),
    ];
    if !check_exclusive_keys(&keys, pointer, collector) {
        let help = "add \"topic\", \"topics\" or \"topicPattern\" to this object";
        collector.add_error(pointer, "`topic` is missing", help);
    }
    if ingress.topics.as_ref().is_some_and(Vec::is_empty) {
        collector.add_error(&format!("{pointer}/topics"), "`topics` is empty", "add one");
    }
    let cause = match ingress.topic_pattern.as_deref() {
        Some("") => Some("it is empty".to_owned()),
        text => text.and_then(|text| TopicPattern::new(text).err()),
    };
    if let Some(cause) = cause {
        let help = "write a regular expression for whole names, such as \"orders-.*\"";
        collector.add_error(&format!("{pointer}/topicPattern"), format!("this pattern cannot be used: {cause}"), help);
    }
}

fn check_partitions(ingress: &IngressConfig, pointer: &str, collector: &mut DiagnosticCollector) {
    let Some(partitions) = &ingress.partitions else {
        return;
    };
    let pointer = format!("{pointer}/partitions");
    if ingress.topics.is_some() || ingress.topic_pattern.is_some() {
        let help = "give each topic an ingress of its own";
        collector.add_error(&pointer, "`partitions` is only valid with `topic`", help);
    } else if partitions.is_empty() {
        let help = "add one, or remove `partitions` to read them all";
        collector.add_error(&pointer, "`partitions` is empty", help);
    }
    let mut seen = HashSet::new();
    for (pointer, number) in with_pointers(pointer, partitions) {
        if collector.get_span(&pointer).is_some() && !seen.insert(number) {
            let message = format!("partition {number} is given twice");
            collector.add_error(&pointer, message, "keep one of them");
        }
    }
}

fn check_start_position(
    position: &StartPositionConfig,
    ingress: &IngressConfig,
    pointer: &str,
    collector: &mut DiagnosticCollector,
) {
    let position_pointer = format!("{pointer}/startFrom");
    let keys = [
        ("timestamp", position.timestamp.is_some()),
        ("offsets", position.offsets.is_some()),
        ("group", position.group.is_some()),
    ];
    if !check_exclusive_keys(&keys, &position_pointer, collector) {
        let help = "add \"timestamp\", \"offsets\" or \"group\"";
        collector.add_error(&position_pointer, "this does not say where to start", help);
    } else if position.fallback.is_some() && (position.timestamp.is_some() || position.offsets.is_some()) {
        let message = "`fallback` is only valid with `group`";
        collector.add_error(&format!("{position_pointer}/fallback"), message, "remove it");
    }
    if (position.group.as_ref()).is_some_and(|name| name.is_empty() || name.contains(char::is_control)) {
        let help = "write the `group.id` of the consumers to take over from";
        collector.add_error(&format!("{position_pointer}/group"), "this is not a valid consumer group id", help);
    }
    check_timestamp(position.timestamp.as_ref(), &position_pointer, collector);
    check_offsets(position.offsets.as_ref(), ingress, pointer, &position_pointer, collector);
}

fn check_stop_position(
    position: &StopPositionConfig,
    ingress: &IngressConfig,
    pointer: &str,
    collector: &mut DiagnosticCollector,
) {
    let position_pointer = format!("{pointer}/stopAt");
    let keys = [("timestamp", position.timestamp.is_some()), ("offsets", position.offsets.is_some())];
    if !check_exclusive_keys(&keys, &position_pointer, collector) {
        let help = "add \"timestamp\" or \"offsets\"";
        collector.add_error(&position_pointer, "this does not say where to stop", help);
    }
    check_timestamp(position.timestamp.as_ref(), &position_pointer, collector);
    check_offsets(position.offsets.as_ref(), ingress, pointer, &position_pointer, collector);
    if let Some(StartFromConfig::Position(start)) = &ingress.start_from
        && let Some(start) = start.timestamp.as_ref().and_then(TimestampConfig::to_epoch_ms)
        && let Some(stop) = position.timestamp.as_ref().and_then(TimestampConfig::to_epoch_ms)
        && stop <= start
    {
        let message = "this is not after `startFrom`, so nothing would be read";
        collector.add_error(&format!("{position_pointer}/timestamp"), message, "write a later time");
    }
}

fn check_timestamp(timestamp: Option<&TimestampConfig>, pointer: &str, collector: &mut DiagnosticCollector) {
    if timestamp.is_some_and(|timestamp| timestamp.to_epoch_ms().is_none()) {
        let help = "write one with its offset, such as \"2026-05-07T09:30:00Z\", or epoch milliseconds";
        collector.add_error(&format!("{pointer}/timestamp"), "this is not a valid timestamp", help);
    }
}

/// Parses a partition key of [`OffsetsByTopic`]. Only the canonical decimal form is accepted.
pub fn parse_partition_number(key: &str) -> Option<i32> {
    (key.parse().ok()).filter(|number: &i32| *number >= 0 && number.to_string() == key)
}

fn check_offsets(
    offsets: Option<&OffsetsByTopic>,
    ingress: &IngressConfig,
    ingress_pointer: &str,
    parent_pointer: &str,
    collector: &mut DiagnosticCollector,
) {
    let (named_topics, pattern) = (ingress.list_named_topics(ingress_pointer), ingress.compile_pattern());
    for (topic, by_partition) in offsets.into_iter().flatten() {
        let pointer = format!("{parent_pointer}/offsets/{topic}");
        let is_subscribed = match &pattern {
            Some(pattern) => is_topic_name(topic) && pattern.matches(topic),
            None => named_topics.is_empty() || named_topics.iter().any(|(_, name)| *name == topic),
        };
        if !is_subscribed {
            let message = format!("this ingress does not read `{topic}`");
            collector.add_error(&pointer, message, "name one of its topics");
        }
        for key in by_partition.keys() {
            let pointer = format!("{pointer}/{key}");
            match (parse_partition_number(key), &ingress.partitions) {
                (None, _) => {
                    let message = format!("`{key}` is not a partition number");
                    collector.add_error(&pointer, message, "write the offsets as {\"0\": 42}");
                }
                (Some(number), Some(selected)) if !selected.contains(&number) => {
                    let message = format!("partition {number} is not among `partitions`");
                    collector.add_error(&pointer, message, "add it there, or remove it here");
                }
                _ => {}
            }
        }
    }
}

/// Overlap between two patterns is not detected. A topic that matches both belongs to the first ingress.
fn check_patterns(config: &AppConfig, collector: &mut DiagnosticCollector) {
    let mut seen = HashSet::new();
    for (pointer, ingress) in config.list_ingresses() {
        let Some(pattern) = ingress.compile_pattern() else {
            continue;
        };
        let pointer = format!("{pointer}/topicPattern");
        let other_ingresses = config.list_ingresses().filter(|(_, other)| !std::ptr::eq(*other, ingress));
        let mut input_topics = other_ingresses.flat_map(|(pointer, other)| other.list_named_topics(&pointer));
        let local_egresses = config.egresses.iter().filter(|egress| egress.get_remote_cluster().is_none());
        let mut output_topics = local_egresses.filter_map(|egress| egress.topic.as_ref());
        let build_help = |topic: &str| {
            let topic = topic.replace('.', "[.]");
            format!("narrow the pattern, or start it with (?!{topic}$)")
        };
        if !seen.insert(pattern.text.clone()) {
            collector.add_error(&pointer, "two ingresses have this pattern", "keep one of them");
        } else if let Some(topic) = output_topics.find(|topic| pattern.matches(topic)) {
            let message = format!("this matches `{topic}`, which the app writes, so events would loop");
            collector.add_error(&pointer, message, build_help(topic));
        } else if let Some((_, topic)) = input_topics.find(|(_, topic)| pattern.matches(topic)) {
            let message = format!("this matches `{topic}`, which another ingress reads");
            collector.add_error(&pointer, message, build_help(topic));
        }
    }
}
