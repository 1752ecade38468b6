//! The broker abstraction: topic administration, consumers, producers, consumer groups and transactions.
//!
//! [`embedded`] implements it on SQLite and [`kafka`] on a Kafka cluster. All calls block, and none for
//! much longer than [`REQUEST_TIMEOUT`].

pub mod embedded;
pub mod kafka;
mod materialized_topic;
mod multi_cluster;
mod scan;
mod tailer;

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::time::Duration;

pub use materialized_topic::MaterializedTopic;
pub use multi_cluster::MultiClusterBroker;
pub use scan::{OffsetSet, read_ranges};
pub use tailer::{StateMachine, TopicTailer};

use crate::model::{Event, JobError, Record, Topic, TopicPartition, TopicSpec};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a send, flush or commit failed.
#[derive(Debug, thiserror::Error)]
pub enum ProduceError {
    #[error(transparent)]
    Job(#[from] JobError),
    /// A non-retriable error caused by one of the records sent to `topic`. Which one is unknown.
    #[error("topic {topic:?} rejected a record: {reason}")]
    Rejected { topic: String, reason: String },
    /// The group rebalanced during the transaction. Abort, seek to the committed offsets and continue.
    #[error("the transaction was interrupted: {0}")]
    Rebalanced(String),
}

impl ProduceError {
    /// Converts a failure to write internal records, which cannot be attributed to an event.
    pub fn into_job_error(self) -> JobError {
        match self {
            Self::Job(error) => error,
            Self::Rejected { .. } => JobError::Misconfigured(self.to_string()),
            Self::Rebalanced(_) => JobError::Fenced(self.to_string()),
        }
    }
}

/// A group's committed offset in one partition, with the metadata that is committed atomically with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetAndMetadata {
    /// The next offset to consume.
    pub offset: i64,
    pub metadata: String,
}

/// Network statistics of one client.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClientStatistics {
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub retries: u64,
    pub timeouts: u64,
    pub disconnects: u64,
    pub rebalances: u64,
    /// The maximum in the last statistics interval, as is `max_throttle_time`.
    pub max_round_trip_time: Duration,
    pub max_throttle_time: Duration,
}

impl ClientStatistics {
    /// Applies `combine` to each counter of `self` and `other`. Keeps the durations of `self`.
    pub fn combine_counters(self, other: &Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            sent_bytes: combine(self.sent_bytes, other.sent_bytes),
            received_bytes: combine(self.received_bytes, other.received_bytes),
            retries: combine(self.retries, other.retries),
            timeouts: combine(self.timeouts, other.timeouts),
            disconnects: combine(self.disconnects, other.disconnects),
            rebalances: combine(self.rebalances, other.rebalances),
            ..self
        }
    }
}

/// Selects an offset in [`Broker::list_offsets`].
#[derive(Clone, Copy, Debug)]
pub enum OffsetSpec {
    /// The log start offset.
    Earliest,
    /// The start of the first open transaction, if any: where a `read_committed` consumer stops.
    LastStable,
    /// The end of the partition, including open transactions.
    HighWatermark,
    /// The first record with a timestamp >= these epoch milliseconds, or else the last stable offset.
    Timestamp(i64),
}

/// What a poll yields, in offset order within each partition.
#[derive(Clone, Copy, Debug)]
pub enum PollItem<'a> {
    Event(&'a Event<'a>),
    /// All records below `offset` were consumed. Offsets have gaps, so only this shows that a consumer caught up.
    PartitionEof {
        topic: &'a str,
        partition: i32,
        offset: i64,
    },
    /// The consumer's position is outside the partition. Seeking does not recover: create a new consumer.
    OffsetOutOfRange {
        topic: &'a str,
        partition: i32,
    },
}

pub type PollVisitor<'v> = dyn FnMut(PollItem<'_>) -> ControlFlow<()> + 'v;

/// A `read_committed` consumer.
pub trait Consumer: Send {
    /// Waits up to `timeout` for records, then visits at most `max_records`. A rebalance or `Thread::unpark`
    /// ends the wait early. A `Break` or an error discards the rest of the batch: seek before polling again.
    fn poll(&mut self, timeout: Duration, max_records: usize, visit: &mut PollVisitor) -> Result<(), JobError>;

    fn seek(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError>;
}

/// Sends records. `topic_index` indexes the topics that the producer was created with.
pub trait RecordSender: Send {
    fn send(&mut self, topic_index: usize, partition: i32, record: &Record) -> Result<(), ProduceError>;
}

/// A non-transactional producer. Create a new one after an error.
pub trait Producer: RecordSender {
    /// Blocks until all sent records are durably stored.
    fn flush(&mut self) -> Result<(), ProduceError>;
}

/// A producer whose records become visible atomically with the group's offsets.
pub trait TransactionalProducer: RecordSender {
    fn commit_transaction(&mut self, offsets: &[(TopicPartition, OffsetAndMetadata)]) -> Result<(), ProduceError>;

    /// Discards the records sent since the last commit. The producer remains usable.
    fn abort_transaction(&mut self) -> Result<(), JobError>;

    /// Returns the statistics since the last call, if there are new ones. Call it often: reports queue up.
    fn take_statistics(&mut self) -> Option<ClientStatistics> {
        None
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum RebalanceEvent {
    /// Newly assigned partitions, possibly none, with their committed offsets. Call [`GroupConsumer::assign`] next.
    Assigned(Vec<(TopicPartition, Option<OffsetAndMetadata>)>),
    Revoked(Vec<TopicPartition>),
}

/// A consumer that is a member of a consumer group. Dropping it leaves the group.
pub trait GroupConsumer: Consumer {
    /// Returns the next assignment change. Call it often, but only between transactions: a revoked
    /// partition belongs to another member as soon as this returns.
    fn poll_rebalance(&mut self) -> Result<Option<RebalanceEvent>, JobError>;

    /// Starts consuming the newly assigned partitions at `offsets`.
    fn assign(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError>;

    /// Keeps the group membership alive as a poll does, without consuming records or blocking.
    fn poll_events(&mut self) -> Result<(), JobError> {
        Ok(())
    }

    /// See [`TransactionalProducer::take_statistics`].
    fn take_statistics(&mut self) -> Option<ClientStatistics> {
        None
    }
}

#[derive(Default)]
pub struct GroupConfig<'a> {
    pub group_id: &'a str,
    /// Unique within the group and stable across restarts.
    pub member_name: &'a str,
    pub inputs: &'a [Topic],
    pub outputs: &'a [Topic],
    /// Static membership: the partitions stay assigned after the member leaves, until its session times out.
    pub is_static: bool,
    /// Disables transactions: sent records may be stored despite an abort or a crash.
    pub at_least_once: bool,
}

pub struct GroupSession {
    // Declared first so that it is dropped before the consumer leaves the group.
    pub producer: Box<dyn TransactionalProducer>,
    pub consumer: Box<dyn GroupConsumer>,
}

pub trait Broker: Send + Sync {
    /// Whether other servers can use the same topics.
    fn is_shared(&self) -> bool;

    /// Returns each topic's name and partition count, sorted by name.
    fn list_topics(&self) -> Result<Vec<(String, i32)>, JobError>;

    fn describe_topics(&self, topics: &[&str]) -> Result<Vec<Topic>, JobError>;

    /// Returns false, and changes nothing, if the topic exists.
    fn create_topic(&self, spec: &TopicSpec) -> Result<bool, JobError>;

    fn delete_topic(&self, topic: &str) -> Result<(), JobError>;

    /// Resolves `offset_spec` for each of `partitions`, in the same order.
    fn list_offsets(&self, partitions: &[TopicPartition], offset_spec: OffsetSpec) -> Result<Vec<i64>, JobError>;

    /// Deletes each partition's records below the given offset. Best effort: some may remain.
    fn delete_records(&self, before_offsets: &[(TopicPartition, i64)]) -> Result<(), JobError>;

    fn create_consumer(&self, start_offsets: &[(TopicPartition, i64)]) -> Result<Box<dyn Consumer>, JobError>;

    fn create_producer(&self, topics: &[Topic]) -> Result<Box<dyn Producer>, JobError>;

    fn join_group(&self, group_config: &GroupConfig) -> Result<GroupSession, JobError>;

    /// Returns the committed offsets of `group`. On Kafka they come from a cache that may lag briefly.
    fn get_cached_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError>;

    /// Returns the committed offsets of `group`, including every commit that completed before the call.
    fn fetch_committed_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError> {
        self.get_cached_offsets(group)
    }

    /// Returns the committed offsets of any consumer group, also an external one, in the order of `partitions`.
    fn list_group_offsets(&self, group: &str, partitions: &[TopicPartition]) -> Result<Vec<Option<i64>>, JobError> {
        let offsets: HashMap<_, _> = self.get_cached_offsets(group)?.into_iter().collect();
        let get_offset = |partition| Some(offsets.get(partition)?.offset);
        Ok(partitions.iter().map(get_offset).collect())
    }

    /// Deletes the committed offsets of a group that will never run again.
    fn delete_group(&self, group: &str) -> Result<(), JobError>;

    fn describe_topic(&self, topic: &str) -> Result<Topic, JobError> {
        Ok(self.describe_topics(&[topic])?.remove(0))
    }

    /// Describes the topics in `names`, omitting those that do not exist.
    fn describe_existing_topics(&self, mut names: BTreeSet<&str>) -> Result<Vec<Topic>, JobError> {
        loop {
            match self.describe_topics(&Vec::from_iter(names.iter().copied())) {
                Err(JobError::MissingTopic(missing)) if names.remove(missing.as_str()) => {}
                result => return result,
            }
        }
    }

    /// Creates the topic if it is missing. Returns its description and whether it was created.
    fn ensure_topic(&self, spec: &TopicSpec) -> Result<(Topic, bool), JobError> {
        ensure_topic(spec, |name| self.describe_topics(&[name]), |spec| self.create_topic(spec))
    }
}

fn ensure_topic(
    spec: &TopicSpec,
    describe: impl Fn(&str) -> Result<Vec<Topic>, JobError>,
    create: impl FnOnce(&TopicSpec) -> Result<bool, JobError>,
) -> Result<(Topic, bool), JobError> {
    // Describe first: without the Create ACL, creating fails even if the topic exists.
    match describe(&spec.name) {
        Err(JobError::MissingTopic(_)) => {
            let created = create(spec)?;
            Ok((describe(&spec.name)?.remove(0), created))
        }
        result => Ok((result?.remove(0), false)),
    }
}
