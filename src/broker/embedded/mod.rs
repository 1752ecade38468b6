//! A single-process broker that stores topics in one SQLite file. A commit is durable when it returns.

pub(crate) mod batch;
mod catalog;
mod compaction;
mod consumer;
mod group_consumer;
mod producer;
mod store;

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::catalog::{TopicCatalog, TopicEntry};
use self::consumer::EmbeddedConsumer;
use self::group_consumer::EmbeddedGroupConsumer;
use self::producer::EmbeddedProducer;
use self::store::SqliteStore;
use crate::broker::{Broker, Consumer, GroupConfig, GroupSession, OffsetAndMetadata, OffsetSpec, Producer};
use crate::model::{JobError, Retention, Topic, TopicPartition, TopicSpec, current_time_ms};

const DEFAULT_PARTITIONS: i32 = 4;
const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);

pub struct EmbeddedBroker(Arc<EmbeddedState>);

struct EmbeddedState {
    store: SqliteStore,
    /// Modified only while the store's write connection is locked, so it is never ahead of the database.
    catalog: Mutex<TopicCatalog>,
    _directory_lock: File,
}

impl EmbeddedBroker {
    pub fn open(directory: &Path) -> Result<Self, JobError> {
        let context = format!("cannot open the topics in {}", directory.display());
        let build_io_error = |error| JobError::Unavailable(format!("{context}: {error}"));
        std::fs::create_dir_all(directory).map_err(build_io_error)?;
        let directory_lock = File::create(directory.join("lock")).map_err(build_io_error)?;
        directory_lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                JobError::Misconfigured(format!("{context}: another server is using them; stop it first"))
            }
            TryLockError::Error(error) => build_io_error(error),
        })?;
        let store = SqliteStore::open(directory).map_err(|error| error.with_context(&context))?;
        let catalog = Mutex::new(TopicCatalog::new(store.load_topics()?));
        let shared = Arc::new(EmbeddedState { store, catalog, _directory_lock: directory_lock });

        let weak_state = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            let mut delay = CLEANUP_INTERVAL;
            loop {
                std::thread::sleep(delay);
                let Some(shared) = weak_state.upgrade() else {
                    return;
                };
                delay = match shared.run_cleanup_step() {
                    Ok(true) => Duration::from_millis(1),
                    Ok(false) => CLEANUP_INTERVAL,
                    Err(error) => {
                        tracing::warn!("cannot delete expired records: {error}");
                        CLEANUP_INTERVAL * 60
                    }
                };
            }
        });
        Ok(Self(shared))
    }
}

impl EmbeddedState {
    /// Runs one bounded step of retention, deletion or compaction, so that commits are blocked only briefly.
    /// Returns whether more work may remain.
    fn run_cleanup_step(&self) -> Result<bool, JobError> {
        let now_ms = current_time_ms();
        let expiring = self.catalog.lock().list_expiring_partitions(now_ms);
        for (partition, row_id, cutoff_ms) in expiring {
            let mut connection = self.store.lock_writer();
            if let Some(start) = connection.expire_batches(row_id, partition.index, cutoff_ms)? {
                self.catalog.lock().bounds_mut(&partition)?.start = start;
            }
        }
        let has_freed = self.store.lock_writer().free_deleted_batches()?;
        if !has_freed {
            self.compact(now_ms)?;
        }
        Ok(has_freed)
    }
}

impl Broker for EmbeddedBroker {
    fn is_shared(&self) -> bool {
        false
    }

    fn list_topics(&self) -> Result<Vec<(String, i32)>, JobError> {
        let catalog = self.0.catalog.lock();
        Ok(catalog.topics.iter().map(|(name, entry)| (name.clone(), entry.topic.partition_count)).collect())
    }

    fn describe_topics(&self, topics: &[&str]) -> Result<Vec<Topic>, JobError> {
        let catalog = self.0.catalog.lock();
        topics.iter().map(|name| Ok(catalog.get_topic(name)?.topic.clone())).collect()
    }

    fn create_topic(&self, spec: &TopicSpec) -> Result<bool, JobError> {
        let topic = Topic {
            name: spec.name.clone(),
            id: uuid::Uuid::new_v4().simple().to_string(),
            partition_count: spec.partition_count.unwrap_or(DEFAULT_PARTITIONS),
            max_record_bytes: spec.max_record_bytes,
            compacted: spec.retention == Retention::Compacted,
            retention_ms: match spec.retention {
                Retention::Limited(retention) => Some(retention.as_millis().try_into().unwrap_or(i64::MAX)),
                _ => None,
            },
            max_ahead_ms: None,
            max_behind_ms: None,
        };
        let mut connection = self.0.store.lock_writer();
        if self.0.catalog.lock().topics.contains_key(&topic.name) {
            return Ok(false);
        }
        let row_id = connection.create_topic(&topic)?;
        let bounds = vec![0..0; topic.partition_count as usize];
        self.0.catalog.lock().topics.insert(topic.name.clone(), TopicEntry { row_id, topic, bounds });
        Ok(true)
    }

    fn delete_topic(&self, topic: &str) -> Result<(), JobError> {
        let mut connection = self.0.store.lock_writer();
        let row_id = self.0.catalog.lock().get_topic(topic)?.row_id;
        connection.delete_topic(row_id)?;
        let mut catalog = self.0.catalog.lock();
        catalog.topics.remove(topic);
        catalog.unpark_waiters(row_id);
        Ok(())
    }

    fn list_offsets(&self, partitions: &[TopicPartition], offset_spec: OffsetSpec) -> Result<Vec<i64>, JobError> {
        let resolve_offset = |partition: &TopicPartition| {
            let (row_id, bounds) = self.0.catalog.lock().get_row_id_and_bounds(partition)?;
            Ok(match offset_spec {
                OffsetSpec::Earliest => bounds.start,
                OffsetSpec::LastStable | OffsetSpec::HighWatermark => bounds.end,
                OffsetSpec::Timestamp(timestamp) => {
                    self.0.store.find_offset_by_timestamp(row_id, partition.index, bounds, timestamp)?
                }
            })
        };
        partitions.iter().map(resolve_offset).collect()
    }

    fn delete_records(&self, before_offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        for (partition, start) in before_offsets {
            let mut connection = self.0.store.lock_writer();
            let (row_id, bounds) = self.0.catalog.lock().get_row_id_and_bounds(partition)?;
            let start = bounds.end.min(*start);
            if start > bounds.start {
                connection.advance_start_offset(row_id, partition.index, start)?;
                self.0.catalog.lock().bounds_mut(partition)?.start = start;
            }
        }
        Ok(())
    }

    fn create_consumer(&self, start_offsets: &[(TopicPartition, i64)]) -> Result<Box<dyn Consumer>, JobError> {
        let mut consumer = EmbeddedConsumer::new(self.0.clone());
        consumer.seek(start_offsets)?;
        Ok(Box::new(consumer))
    }

    fn create_producer(&self, topics: &[Topic]) -> Result<Box<dyn Producer>, JobError> {
        Ok(Box::new(EmbeddedProducer::new(self.0.clone(), topics, None)))
    }

    fn join_group(&self, group_config: &GroupConfig) -> Result<GroupSession, JobError> {
        let group = Some(group_config.group_id.to_owned());
        Ok(GroupSession {
            producer: Box::new(EmbeddedProducer::new(self.0.clone(), group_config.outputs, group)),
            consumer: Box::new(EmbeddedGroupConsumer::join(self.0.clone(), group_config)),
        })
    }

    fn get_cached_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError> {
        self.0.store.load_offsets(group)
    }

    fn delete_group(&self, group: &str) -> Result<(), JobError> {
        self.0.store.lock_writer().delete_offsets(group)
    }
}
