//! Partition logs with Kafka's transaction semantics: markers, aborted records and a last stable offset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace::model::{OwnedRecord, Record, TopicPartition};

pub type TransactionId = usize;

#[derive(Clone, Copy, PartialEq)]
pub enum TransactionStatus {
    Open,
    Committed,
    Aborted,
}

struct LogEntry {
    transaction_id: TransactionId,
    /// `None` for a transaction marker.
    record: Option<Arc<OwnedRecord>>,
}

struct TransactionMetadata {
    status: TransactionStatus,
    /// The partitions that get a marker when the transaction ends.
    partitions: BTreeSet<TopicPartition>,
}

#[derive(Default)]
pub struct PartitionLogs {
    /// An entry's index is its offset.
    entries: BTreeMap<TopicPartition, Vec<LogEntry>>,
    /// Indexed by [`TransactionId`].
    transactions: Vec<TransactionMetadata>,
}

impl PartitionLogs {
    pub fn begin_transaction(&mut self) -> TransactionId {
        self.transactions.push(TransactionMetadata { status: TransactionStatus::Open, partitions: BTreeSet::new() });
        self.transactions.len() - 1
    }

    pub fn append_record(&mut self, transaction_id: TransactionId, partition: TopicPartition, record: &Record) {
        self.transactions[transaction_id].partitions.insert(partition.clone());
        let record = Some(Arc::new(OwnedRecord::from_record(record)));
        self.entries.entry(partition).or_default().push(LogEntry { transaction_id, record });
    }

    pub fn end_transaction(&mut self, transaction_id: TransactionId, final_status: TransactionStatus) {
        let TransactionMetadata { status, partitions } = &mut self.transactions[transaction_id];
        *status = final_status;
        for partition in std::mem::take(partitions) {
            self.entries.entry(partition).or_default().push(LogEntry { transaction_id, record: None });
        }
    }

    pub fn get_high_watermark(&self, partition: &TopicPartition) -> i64 {
        self.get_entries(partition).len() as i64
    }

    pub fn get_last_stable_offset(&self, partition: &TopicPartition) -> i64 {
        let entries = self.get_entries(partition).iter();
        entries.take_while(|entry| self.get_status(entry) != TransactionStatus::Open).count() as i64
    }

    /// Returns the committed records from `start_offset` to the last stable offset, each with its offset.
    pub fn read_committed(
        &self,
        partition: &TopicPartition,
        start_offset: i64,
    ) -> impl Iterator<Item = (i64, Arc<OwnedRecord>)> {
        (0..self.get_last_stable_offset(partition))
            .zip(self.get_entries(partition))
            .skip(start_offset as usize)
            .filter(|(_, entry)| self.get_status(entry) == TransactionStatus::Committed)
            .filter_map(|(offset, entry)| Some((offset, entry.record.clone()?)))
    }

    fn get_entries(&self, partition: &TopicPartition) -> &[LogEntry] {
        self.entries.get(partition).map_or(&[], Vec::as_slice)
    }

    fn get_status(&self, entry: &LogEntry) -> TransactionStatus {
        self.transactions[entry.transaction_id].status
    }
}
