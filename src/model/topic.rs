//! Topic descriptions, topic creation settings and the key partitioner.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Record;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicPartition {
    pub topic: String,
    pub index: i32,
}

impl TopicPartition {
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.to_owned(), index }
    }

    pub fn matches(&self, topic: &str, index: i32) -> bool {
        self.index == index && self.topic == topic
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} partition {}", self.topic, self.index)
    }
}

/// Returns `<connection>:<topic>` for a topic on a remote cluster, and `topic` for a local one.
pub fn qualify_topic_name(connection: Option<&str>, topic: &str) -> String {
    connection.map_or_else(|| topic.to_owned(), |name| format!("{name}:{topic}"))
}

/// Splits a result of [`qualify_topic_name`] into its connection and topic.
pub fn split_topic_name(name: &str) -> (Option<&str>, &str) {
    (name.rsplit_once(':')).map_or((None, name), |(connection, topic)| (Some(connection), topic))
}

/// An existing topic, with the settings that determine which records it accepts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Topic {
    pub name: String,
    /// Changes when the topic is deleted and recreated.
    pub id: String,
    #[serde(rename = "partitions")]
    pub partition_count: i32,
    /// The topic's `max.message.bytes`.
    pub max_record_bytes: usize,
    /// A compacted topic rejects records without a key.
    pub compacted: bool,
    /// `None`: records never expire.
    pub retention_ms: Option<i64>,
    /// The topic's `message.timestamp.after.max.ms`, if it applies.
    pub max_ahead_ms: Option<i64>,
    /// The topic's `message.timestamp.before.max.ms`, if it applies.
    pub max_behind_ms: Option<i64>,
}

impl Topic {
    pub fn all_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.partition_count).map(|index| TopicPartition::new(&self.name, index))
    }

    /// Whether both have the same topic id, regardless of their connections.
    pub fn has_same_id(&self, other: &Self) -> bool {
        // Brokers before Kafka 2.8 give every topic the id 0.
        self.id == other.id && self.id.bytes().any(|digit| digit != b'0')
    }

    /// Partitions like the Java client. Keyless records follow `source_partition`, which preserves their order.
    pub fn compute_partition(&self, key: Option<&[u8]>, source_partition: i32) -> i32 {
        let hash = key.map_or(source_partition, |key| murmur2::murmur2(key, murmur2::KAFKA_SEED) as i32);
        (hash & i32::MAX) % self.partition_count
    }
}

/// An upper bound on the size of a Kafka batch that holds only `record`, uncompressed.
pub fn estimate_record_size(record: &Record) -> usize {
    const BATCH_AND_RECORD_FRAMING: usize = 61 + 36;
    const HEADER_FRAMING: usize = 10;
    let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers = record.headers.iter().map(|header| HEADER_FRAMING + header.name.len() + len(header.value));
    BATCH_AND_RECORD_FRAMING + len(record.key) + len(record.value) + headers.sum::<usize>()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Retention {
    /// The broker's default; unlimited on the embedded broker.
    #[default]
    BrokerDefault,
    Limited(Duration),
    Unlimited,
    /// The last record of each key is kept forever.
    Compacted,
}

impl Retention {
    /// The `delete.retention.ms` of compacted topics.
    pub const TOMBSTONE_RETENTION_MS: i64 = 7 * 24 * 3600 * 1000;
}

/// A topic to create. `None` selects the broker's default.
#[derive(Clone, Debug)]
pub struct TopicSpec {
    pub name: String,
    pub partition_count: Option<i32>,
    pub replication_factor: Option<i32>,
    pub retention: Retention,
    pub max_record_bytes: usize,
}

/// The server's settings for the topics that it creates.
#[derive(Clone, Debug)]
pub struct TopicDefaults {
    /// Whether a deploy may create an app's missing topics.
    pub auto_create: bool,
    pub partition_count: Option<i32>,
    pub replication_factor: Option<i32>,
    pub retention: Retention,
    pub max_event_bytes: usize,
}

impl TopicDefaults {
    /// Added to `max_event_bytes` for the key, the headers and dead letter headers.
    const RECORD_OVERHEAD_BYTES: usize = 1 << 20;

    pub fn build_spec(&self, name: &str) -> TopicSpec {
        TopicSpec {
            name: name.to_owned(),
            partition_count: self.partition_count,
            replication_factor: self.replication_factor,
            retention: self.retention,
            max_record_bytes: self.max_event_bytes + Self::RECORD_OVERHEAD_BYTES,
        }
    }

    /// Builds the spec of `<cluster>.<purpose>`. It has one partition, so that all servers see the same order.
    pub fn build_internal_spec(&self, cluster: &str, purpose: &str, retention: Retention) -> TopicSpec {
        TopicSpec { partition_count: Some(1), retention, ..self.build_spec(&format!("{cluster}.{purpose}")) }
    }
}

impl Default for TopicDefaults {
    fn default() -> Self {
        Self {
            auto_create: true,
            partition_count: None,
            replication_factor: None,
            retention: Retention::BrokerDefault,
            max_event_bytes: 16 << 20,
        }
    }
}
