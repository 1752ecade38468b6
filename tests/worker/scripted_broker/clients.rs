//! The consumers and the transactional producer of the scripted broker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use millrace::broker::{
    Consumer, GroupConsumer, OffsetAndMetadata, PollItem, PollVisitor, ProduceError, RebalanceEvent, RecordSender,
    TransactionalProducer,
};
use millrace::model::{Event, JobError, OwnedRecord, Record, Topic, TopicPartition};

use super::log::TransactionStatus;
use super::{BrokerState, INJECTED_ERROR_MESSAGE, InjectionPoint, OUTPUT_TOPIC, ScriptedBroker};

/// Identifies a group member and its transactional id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId {
    pub group_id: String,
    pub name: String,
}

struct FetchCursor {
    partition: TopicPartition,
    next_offset: i64,
    reported_end_offset: Option<i64>,
}

struct FetchedItem {
    partition: TopicPartition,
    offset: i64,
    /// `None` for the end of the partition.
    record: Option<Arc<OwnedRecord>>,
}

/// Fetches committed records from its partitions round-robin.
struct PartitionFetcher {
    broker: ScriptedBroker,
    cursors: VecDeque<FetchCursor>,
}

impl PartitionFetcher {
    fn new(broker: &ScriptedBroker) -> Self {
        Self { broker: broker.clone(), cursors: VecDeque::new() }
    }

    fn seek(&mut self, offsets: &[(TopicPartition, i64)]) {
        for (partition, next_offset) in offsets.iter().cloned() {
            self.cursors.retain(|cursor| cursor.partition != partition);
            self.cursors.push_back(FetchCursor { partition, next_offset, reported_end_offset: None });
        }
    }

    /// Advances past the whole batch, so a worker that stops visiting it and does not seek loses records.
    fn fetch_batch(&mut self, timeout: Duration, max_records: usize) -> Vec<FetchedItem> {
        let (state, mut batch) = (self.broker.0.lock(), Vec::new());
        self.cursors.rotate_left(self.cursors.len().min(1));
        for FetchCursor { partition, next_offset, reported_end_offset } in &mut self.cursors {
            for (offset, record) in state.logs.read_committed(partition, *next_offset) {
                if batch.len() >= max_records {
                    return batch;
                }
                batch.push(FetchedItem { partition: partition.clone(), offset, record: Some(record) });
                *next_offset = offset + 1;
            }
            let end_offset = state.logs.get_last_stable_offset(partition);
            if end_offset >= *next_offset && reported_end_offset.replace(end_offset) != Some(end_offset) {
                batch.push(FetchedItem { partition: partition.clone(), offset: end_offset, record: None });
            }
        }
        drop(state);
        if batch.is_empty() {
            thread::park_timeout(timeout);
        }
        batch
    }
}

fn visit_batch(batch: &[FetchedItem], visit: &mut PollVisitor) {
    let _ = batch.iter().try_for_each(|item| {
        let (topic, partition, offset) = (item.partition.topic.as_str(), item.partition.index, item.offset);
        let Some(record) = &item.record else {
            return visit(PollItem::PartitionEof { topic, partition, offset });
        };
        visit(PollItem::Event(&Event { topic, partition, offset, record: record.as_record(&record.headers()) }))
    });
}

/// A consumer outside any group. Workers create one only to restore state stores from the changelog.
pub struct RestoreConsumer(PartitionFetcher);

impl RestoreConsumer {
    pub fn new(broker: &ScriptedBroker, start_offsets: &[(TopicPartition, i64)]) -> Self {
        let mut fetcher = PartitionFetcher::new(broker);
        fetcher.seek(start_offsets);
        Self(fetcher)
    }
}

impl Consumer for RestoreConsumer {
    fn poll(&mut self, timeout: Duration, max_records: usize, visit: &mut PollVisitor) -> Result<(), JobError> {
        visit_batch(&self.0.fetch_batch(timeout, max_records), visit);
        Ok(())
    }

    fn seek(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        self.0.seek(offsets);
        Ok(())
    }
}

pub struct ScriptedGroupConsumer {
    fetcher: PartitionFetcher,
    member: MemberId,
    subscribed: Vec<TopicPartition>,
}

impl ScriptedGroupConsumer {
    pub fn join(broker: &ScriptedBroker, member: MemberId, inputs: &[Topic]) -> Self {
        broker.subscribe_current_thread();
        broker.0.lock().get_group(&member.group_id).add_member(&member.name);
        broker.notify_subscribers();
        let subscribed = inputs.iter().flat_map(Topic::all_partitions).collect();
        Self { fetcher: PartitionFetcher::new(broker), member, subscribed }
    }
}

impl Consumer for ScriptedGroupConsumer {
    fn poll(&mut self, timeout: Duration, max_records: usize, visit: &mut PollVisitor) -> Result<(), JobError> {
        let batch = self.fetcher.fetch_batch(timeout, max_records);
        if batch.iter().any(|item| item.record.is_some()) {
            self.fetcher.broker.0.lock().inject_fault(&self.member, InjectionPoint::Poll)?;
        }
        visit_batch(&batch, visit);
        Ok(())
    }

    fn seek(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        self.fetcher.seek(offsets);
        Ok(())
    }
}

impl GroupConsumer for ScriptedGroupConsumer {
    fn poll_rebalance(&mut self) -> Result<Option<RebalanceEvent>, JobError> {
        let PartitionFetcher { broker, cursors } = &mut self.fetcher;
        let mut state = broker.0.lock();
        let consumed = cursors.iter().map(|cursor| cursor.partition.clone()).collect();
        let group = state.get_group(&self.member.group_id);
        let event = group.poll_rebalance(&self.member.name, &self.subscribed, consumed);
        if let Some(RebalanceEvent::Revoked(revoked)) = &event {
            cursors.retain(|cursor| !revoked.contains(&cursor.partition));
        }
        Ok(event.inspect(|_| state.notify_subscribers()))
    }

    fn assign(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        self.seek(offsets)
    }
}

impl Drop for ScriptedGroupConsumer {
    fn drop(&mut self) {
        let mut state = self.fetcher.broker.0.lock();
        state.get_group(&self.member.group_id).remove_member(&self.member.name);
        state.notify_subscribers();
    }
}

pub struct ScriptedProducer {
    broker: ScriptedBroker,
    member: MemberId,
    epoch: u64,
    topics: Vec<Topic>,
    /// Whether the open transaction has a record for a topic other than the changelog.
    has_output_record: bool,
    has_rejected_record: bool,
}

impl ScriptedProducer {
    pub fn new(broker: &ScriptedBroker, member: MemberId, topics: &[Topic]) -> Self {
        Self {
            broker: broker.clone(),
            epoch: broker.0.lock().fence_producer(&member),
            member,
            topics: topics.to_vec(),
            has_output_record: false,
            has_rejected_record: false,
        }
    }

    fn check_epoch(&self, state: &BrokerState) -> Result<(), JobError> {
        let is_current = state.producer_epochs[&self.member] == self.epoch;
        is_current.then_some(()).ok_or_else(|| JobError::Fenced(INJECTED_ERROR_MESSAGE.into()))
    }
}

impl RecordSender for ScriptedProducer {
    fn send(&mut self, topic_index: usize, partition: i32, record: &Record) -> Result<(), ProduceError> {
        let (state, topic) = (&mut *self.broker.0.lock(), &self.topics[topic_index].name);
        self.check_epoch(state)?;
        let value = String::from_utf8_lossy(record.value.unwrap_or_default());
        self.has_rejected_record |= topic == OUTPUT_TOPIC && value.contains(r#""rejected":true"#);
        self.has_output_record |= !topic.ends_with(".changelog");
        let open_transaction = state.open_transactions.entry(self.member.clone());
        let transaction_id = *open_transaction.or_insert_with(|| state.logs.begin_transaction());
        state.logs.append_record(transaction_id, TopicPartition::new(topic, partition), record);
        Ok(state.inject_fault(&self.member, InjectionPoint::Send)?)
    }
}

impl TransactionalProducer for ScriptedProducer {
    fn commit_transaction(&mut self, offsets: &[(TopicPartition, OffsetAndMetadata)]) -> Result<(), ProduceError> {
        let mut state = self.broker.0.lock();
        if self.has_output_record {
            state.inject_fault(&self.member, InjectionPoint::BeforeCommit)?;
        }
        self.check_epoch(&state)?;
        if self.has_rejected_record {
            return Err(ProduceError::Rejected { topic: OUTPUT_TOPIC.into(), reason: "invalid record".into() });
        }
        let group = state.get_group(&self.member.group_id);
        if !group.is_current_member(&self.member.name) {
            return Err(ProduceError::Rebalanced("illegal generation".into()));
        }
        group.committed_offsets.extend(offsets.iter().cloned());
        state.end_transaction(&self.member, TransactionStatus::Committed);
        if std::mem::take(&mut self.has_output_record) {
            state.inject_fault(&self.member, InjectionPoint::AfterCommit)?;
        }
        Ok(())
    }

    fn abort_transaction(&mut self) -> Result<(), JobError> {
        let mut state = self.broker.0.lock();
        self.check_epoch(&state)?;
        state.end_transaction(&self.member, TransactionStatus::Aborted);
        (self.has_output_record, self.has_rejected_record) = (false, false);
        state.inject_fault(&self.member, InjectionPoint::Abort)
    }
}
