//! Manages the state stores of one worker's partitions, and restores them from the changelog.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::page_file::build_storage_error;
use super::{DeadlineExtractor, StateStore};
use crate::broker::{Broker, Consumer, OffsetSpec, PollItem, ProduceError, RecordSender};
use crate::model::{JobError, Record, Topic, TopicPartition, current_time_ms};

// Restore batches are short, so that the worker keeps polling its consumer group.
const RESTORE_BATCH_PAGES: u64 = 2000;
const RESTORE_BATCH_RECORDS: usize = 4096;
const RESTORE_POLL_TIMEOUT: Duration = Duration::from_millis(20);

pub struct StateManager {
    broker: Arc<dyn Broker>,
    changelog: Topic,
    directory: PathBuf,
    extract_deadline: DeadlineExtractor,
    stores: BTreeMap<i32, StateStore>,
    /// The partitions being restored, each with its target offset.
    restoring: BTreeMap<i32, i64>,
    consumer: Option<Box<dyn Consumer>>,
}

impl StateManager {
    pub fn new(
        broker: Arc<dyn Broker>,
        changelog: Topic,
        directory: PathBuf,
        extract_deadline: DeadlineExtractor,
    ) -> Self {
        let (stores, restoring) = Default::default();
        Self { broker, changelog, directory, extract_deadline, stores, restoring, consumer: None }
    }

    fn build_topic_partition(&self, partition: i32) -> TopicPartition {
        TopicPartition::new(&self.changelog.name, partition)
    }

    /// Returns high watermarks, because a failed owner's open transaction keeps the last stable offset lower.
    pub fn fetch_end_offsets(&self, partitions: &[i32]) -> Result<Vec<i64>, JobError> {
        let partitions = Vec::from_iter(partitions.iter().map(|&partition| self.build_topic_partition(partition)));
        self.broker.list_offsets(&partitions, OffsetSpec::HighWatermark)
    }

    pub fn assign_partition(&mut self, partition: i32) -> Result<(), JobError> {
        std::fs::create_dir_all(&self.directory).map_err(|error| build_storage_error(&self.directory, &error))?;
        let end_offset = self.fetch_end_offsets(&[partition])?[0];
        let path = self.directory.join(format!("{partition}.sqlite"));
        let now_ms = current_time_ms();
        let store = StateStore::open(&path, &self.changelog.id, end_offset, self.extract_deadline.clone(), now_ms)?;
        self.stores.insert(partition, store);
        self.restoring.insert(partition, end_offset);
        self.consumer = None;
        Ok(())
    }

    /// Saves and closes the store. The file is kept in case the partition is assigned again.
    pub fn revoke_partition(&mut self, partition: i32) -> Result<(), JobError> {
        self.restoring.remove(&partition);
        // The consumer also fetches the partitions that have finished restoring.
        self.consumer = None;
        self.stores.remove(&partition).map_or(Ok(()), |mut store| store.save())
    }

    #[inline]
    pub fn store_mut(&mut self, partition: i32) -> &mut StateStore {
        self.stores.get_mut(&partition).expect("the partition is assigned")
    }

    pub fn stores_mut(&mut self) -> impl Iterator<Item = (i32, &mut StateStore)> {
        self.stores.iter_mut().map(|(partition, store)| (*partition, store))
    }

    /// Sends the staged changes to the producer's topic `changelog_index`. Returns whether there were any.
    pub fn send_staged_changes(
        &self,
        producer: &mut dyn RecordSender,
        changelog_index: usize,
    ) -> Result<bool, ProduceError> {
        let mut has_changes = false;
        for (&partition, store) in &self.stores {
            for (key, value) in store.staged_changes() {
                has_changes = true;
                let record = Record { key: Some(key), value, ..Record::default() };
                producer.send(changelog_index, partition, &record)?;
            }
        }
        Ok(has_changes)
    }

    pub fn is_restoring(&self) -> bool {
        !self.restoring.is_empty()
    }

    /// Restores one batch: from the local files first, then from the changelog.
    pub fn restore_batch(&mut self) -> Result<(), JobError> {
        for store in self.stores.values_mut() {
            if !store.load_pages(RESTORE_BATCH_PAGES)? {
                return Ok(());
            }
        }
        let mut consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => {
                self.restoring.retain(|partition, end_offset| self.stores[partition].offset() < *end_offset);
                if self.restoring.is_empty() {
                    return Ok(());
                }
                self.create_consumer()?
            }
        };
        let mut result = Ok(());
        consumer.poll(RESTORE_POLL_TIMEOUT, RESTORE_BATCH_RECORDS, &mut |item| {
            result = self.apply_poll_item(item);
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        self.consumer = self.is_restoring().then_some(consumer);
        result
    }

    fn create_consumer(&self) -> Result<Box<dyn Consumer>, JobError> {
        let start_offsets = self.restoring.keys().map(|&partition| {
            let offset = self.stores[&partition].offset();
            (self.build_topic_partition(partition), offset)
        });
        self.broker.create_consumer(&Vec::from_iter(start_offsets))
    }

    #[inline]
    fn apply_poll_item(&mut self, item: PollItem) -> Result<(), JobError> {
        match item {
            PollItem::Event(event) => {
                let store = self.store_mut(event.partition);
                store.apply_change(event.record.key.unwrap_or_default(), event.record.value)?;
                store.advance_offset(event.offset + 1);
            }
            PollItem::PartitionEof { partition, offset, .. } => {
                self.store_mut(partition).advance_offset(offset);
                let end_offset = self.restoring.get(&partition);
                if end_offset.is_some_and(|end_offset| offset >= *end_offset) {
                    self.restoring.remove(&partition);
                    self.store_mut(partition).save()?;
                }
            }
            PollItem::OffsetOutOfRange { topic, partition } => {
                return Err(JobError::Corrupt(format!(
                    "{topic} partition {partition} has lost records that contained summaries; \
                     restore a savepoint, or run `processing-jobs reset --drop-state`"
                )));
            }
        }
        Ok(())
    }
}
