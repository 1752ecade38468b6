//! Buffers records in memory, and writes them in one SQLite transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::EmbeddedState;
use super::batch::{BatchBuilder, CompressedBatch, MAX_BATCH_BYTES};
use super::store::BatchRow;
use crate::broker::{OffsetAndMetadata, ProduceError, Producer, RecordSender, TransactionalProducer};
use crate::model::{JobError, Record, Topic, TopicPartition, estimate_record_size};

/// A non-transactional producer flushes when this many batches are full.
const MAX_BUFFERED_BATCHES: usize = 64;

pub struct EmbeddedProducer {
    shared: Arc<EmbeddedState>,
    topics: Vec<Topic>,
    /// The consumer group of a transactional producer.
    group: Option<String>,
    /// By topic index and partition.
    open_batches: BTreeMap<(usize, i32), BatchBuilder>,
    full_batches: Vec<((usize, i32), CompressedBatch)>,
}

impl EmbeddedProducer {
    pub fn new(shared: Arc<EmbeddedState>, topics: &[Topic], group: Option<String>) -> Self {
        Self { shared, topics: topics.to_vec(), group, open_batches: BTreeMap::new(), full_batches: Vec::new() }
    }

    fn write_batches(&mut self, offsets: &[(TopicPartition, OffsetAndMetadata)]) -> Result<(), JobError> {
        let mut batches = std::mem::take(&mut self.full_batches);
        let open_batches = std::mem::take(&mut self.open_batches);
        batches.extend(open_batches.into_iter().map(|(batch_key, batch)| (batch_key, batch.compress())));

        let mut connection = self.shared.store.lock_writer();
        let mut end_offsets = BTreeMap::new();
        let mut rows = Vec::with_capacity(batches.len());
        let catalog = self.shared.catalog.lock();
        for ((topic_index, index), batch) in &batches {
            let partition = TopicPartition::new(&self.topics[*topic_index].name, *index);
            let (topic_row_id, bounds) = catalog.get_row_id_and_bounds(&partition)?;
            let end = end_offsets.entry(partition).or_insert(bounds.end);
            *end += batch.offset_count;
            rows.push(BatchRow { topic_row_id, partition: *index, end: *end, batch });
        }
        drop(catalog);

        connection.commit(&rows, self.group.as_deref().unwrap_or_default(), offsets)?;
        let mut catalog = self.shared.catalog.lock();
        for (partition, end) in end_offsets {
            catalog.bounds_mut(&partition)?.end = end;
        }
        rows.iter().for_each(|row| catalog.unpark_waiters(row.topic_row_id));
        Ok(())
    }
}

impl RecordSender for EmbeddedProducer {
    fn send(&mut self, topic_index: usize, partition: i32, record: &Record) -> Result<(), ProduceError> {
        let Topic { name, max_record_bytes, compacted, .. } = &self.topics[topic_index];
        let reject = |reason: String| Err(ProduceError::Rejected { topic: name.clone(), reason });
        if estimate_record_size(record) > *max_record_bytes {
            return reject(format!("it is larger than the limit of {max_record_bytes} bytes"));
        }
        if *compacted && record.key.is_none() {
            return reject("a compacted topic needs a key".to_owned());
        }

        let batch_key = (topic_index, partition);
        let batch = self.open_batches.entry(batch_key).or_default();
        batch.push(record);
        if batch.size() >= MAX_BATCH_BYTES {
            self.full_batches.extend(self.open_batches.remove(&batch_key).map(|batch| (batch_key, batch.compress())));
            if self.group.is_none() && self.full_batches.len() >= MAX_BUFFERED_BATCHES {
                self.flush()?;
            }
        }
        Ok(())
    }
}

impl Producer for EmbeddedProducer {
    fn flush(&mut self) -> Result<(), ProduceError> {
        Ok(self.write_batches(&[])?)
    }
}

impl TransactionalProducer for EmbeddedProducer {
    fn commit_transaction(&mut self, offsets: &[(TopicPartition, OffsetAndMetadata)]) -> Result<(), ProduceError> {
        Ok(self.write_batches(offsets)?)
    }

    fn abort_transaction(&mut self) -> Result<(), JobError> {
        self.open_batches.clear();
        self.full_batches.clear();
        Ok(())
    }
}
