//! An in-memory [`Broker`] with transactions and consumer groups, which injects the faults of a script.

mod clients;
mod group;
mod log;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread::{self, Thread, ThreadId};

use clients::{MemberId, RestoreConsumer, ScriptedGroupConsumer, ScriptedProducer};
use group::ConsumerGroup;
use log::{PartitionLogs, TransactionId, TransactionStatus};
use millrace::broker::{Broker, Consumer, GroupConfig, GroupSession, OffsetAndMetadata, OffsetSpec, Producer};
use millrace::model::{JobError, OwnedRecord, Record, Topic, TopicPartition, TopicSpec};
use parking_lot::Mutex;

/// The partition count of every topic.
pub const PARTITION_COUNT: i32 = 4;
/// A commit is rejected if its transaction has a record for this topic that contains `"rejected":true`.
pub const OUTPUT_TOPIC: &str = "out";
/// The message of each job error that a fault causes.
pub const INJECTED_ERROR_MESSAGE: &str = "injected fault";

/// The call of a group member at which a fault is injected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectionPoint {
    /// A poll that has records to return.
    Poll,
    /// After a record is appended to the open transaction.
    Send,
    /// Before a commit takes effect. Only commits with records for a topic other than the changelog count.
    BeforeCommit,
    /// After such a commit has taken effect.
    AfterCommit,
    /// After an abort.
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    /// The member's partitions are revoked after its transaction, and then assigned to it again.
    Revoke,
    /// A new generation moves each partition to the next member. It interrupts the open transactions.
    Rebalance,
    /// The member's session times out. It keeps processing as a zombie while others take over its partitions.
    Evict,
    /// The transaction coordinator aborts the member's transaction and fences its producer.
    FenceProducer,
    /// The call returns [`JobError::Unavailable`].
    Fail,
    /// The worker unwinds with [`InjectedCrash`]. Its transaction stays open until it joins again.
    Crash,
}

/// The panic payload of [`FaultKind::Crash`].
pub struct InjectedCrash;

struct ScriptedFault {
    group_id: String,
    point: InjectionPoint,
    fault: FaultKind,
}

#[derive(Default)]
struct BrokerState {
    logs: PartitionLogs,
    groups: BTreeMap<String, ConsumerGroup>,
    open_transactions: BTreeMap<MemberId, TransactionId>,
    producer_epochs: BTreeMap<MemberId, u64>,
    /// Each fault is injected once, at the first matching call.
    script: Vec<ScriptedFault>,
    /// The threads that are unparked after each change.
    subscribers: HashMap<ThreadId, Thread>,
}

impl BrokerState {
    fn get_group(&mut self, group_id: &str) -> &mut ConsumerGroup {
        self.groups.entry(group_id.into()).or_default()
    }

    fn notify_subscribers(&self) {
        self.subscribers.values().for_each(Thread::unpark);
    }

    fn end_transaction(&mut self, member: &MemberId, status: TransactionStatus) {
        if let Some(transaction_id) = self.open_transactions.remove(member) {
            self.logs.end_transaction(transaction_id, status);
        }
        self.notify_subscribers();
    }

    /// Aborts the member's open transaction, and returns its new producer epoch.
    fn fence_producer(&mut self, member: &MemberId) -> u64 {
        self.end_transaction(member, TransactionStatus::Aborted);
        let epoch = self.producer_epochs.entry(member.clone()).or_default();
        *epoch += 1;
        *epoch
    }

    /// Injects the first fault of the script that matches the member's group and `point`, if there is one.
    fn inject_fault(&mut self, member: &MemberId, point: InjectionPoint) -> Result<(), JobError> {
        let is_match = |entry: &ScriptedFault| entry.group_id == member.group_id && entry.point == point;
        let Some(index) = self.script.iter().position(is_match) else {
            return Ok(());
        };
        self.notify_subscribers();
        match self.script.remove(index).fault {
            FaultKind::Revoke => self.get_group(&member.group_id).request_revocation(&member.name),
            FaultKind::Rebalance => self.get_group(&member.group_id).rotate_assignment(),
            FaultKind::Evict => self.get_group(&member.group_id).remove_member(&member.name),
            FaultKind::FenceProducer => _ = self.fence_producer(member),
            FaultKind::Fail => return Err(JobError::Unavailable(INJECTED_ERROR_MESSAGE.into())),
            FaultKind::Crash => std::panic::resume_unwind(Box::new(InjectedCrash)),
        }
        Ok(())
    }
}

/// Every topic exists and retains all its records.
#[derive(Clone, Default)]
pub struct ScriptedBroker(Arc<Mutex<BrokerState>>);

impl ScriptedBroker {
    /// Unparks the current thread after each later change.
    pub fn subscribe_current_thread(&self) {
        self.0.lock().subscribers.insert(thread::current().id(), thread::current());
    }

    pub fn notify_subscribers(&self) {
        self.0.lock().notify_subscribers();
    }

    pub fn schedule_fault(&self, group_id: &str, point: InjectionPoint, fault: FaultKind) {
        self.0.lock().script.push(ScriptedFault { group_id: group_id.into(), point, fault });
    }

    pub fn count_pending_faults(&self) -> usize {
        self.0.lock().script.len()
    }

    pub fn has_open_transactions(&self) -> bool {
        !self.0.lock().open_transactions.is_empty()
    }

    pub fn count_members_with_partitions(&self, group_id: &str) -> usize {
        self.0.lock().get_group(group_id).count_members_with_partitions()
    }

    /// Writes `values` to their partitions in one transaction, as records without a key.
    pub fn produce_values(&self, values: impl IntoIterator<Item = (TopicPartition, String)>) {
        let mut state = self.0.lock();
        let transaction_id = state.logs.begin_transaction();
        for (partition, value) in values {
            let record = Record { value: Some(value.as_bytes()), ..Record::default() };
            state.logs.append_record(transaction_id, partition, &record);
        }
        state.logs.end_transaction(transaction_id, TransactionStatus::Committed);
        state.notify_subscribers();
    }

    pub fn read_committed(&self, partition: &TopicPartition) -> Vec<Arc<OwnedRecord>> {
        self.0.lock().logs.read_committed(partition, 0).map(|(_, record)| record).collect()
    }
}

impl Broker for ScriptedBroker {
    fn is_shared(&self) -> bool {
        true
    }

    fn describe_topics(&self, names: &[&str]) -> Result<Vec<Topic>, JobError> {
        let describe_topic = |name: &&str| Topic {
            name: name.to_string(),
            id: format!("{name}-id"),
            partition_count: PARTITION_COUNT,
            max_record_bytes: 1 << 20,
            compacted: false,
            retention_ms: None,
            max_ahead_ms: None,
            max_behind_ms: None,
        };
        Ok(names.iter().map(describe_topic).collect())
    }

    fn list_offsets(&self, partitions: &[TopicPartition], offset_spec: OffsetSpec) -> Result<Vec<i64>, JobError> {
        let state = self.0.lock();
        let resolve_offset = |partition| match offset_spec {
            OffsetSpec::Earliest => 0,
            OffsetSpec::LastStable => state.logs.get_last_stable_offset(partition),
            OffsetSpec::HighWatermark => state.logs.get_high_watermark(partition),
            OffsetSpec::Timestamp(_) => unimplemented!("workers do not look up timestamps"),
        };
        Ok(partitions.iter().map(resolve_offset).collect())
    }

    fn create_consumer(&self, start_offsets: &[(TopicPartition, i64)]) -> Result<Box<dyn Consumer>, JobError> {
        Ok(Box::new(RestoreConsumer::new(self, start_offsets)))
    }

    fn join_group(&self, config: &GroupConfig) -> Result<GroupSession, JobError> {
        let member = MemberId { group_id: config.group_id.into(), name: config.member_name.into() };
        Ok(GroupSession {
            producer: Box::new(ScriptedProducer::new(self, member.clone(), config.outputs)),
            consumer: Box::new(ScriptedGroupConsumer::join(self, member, config.inputs)),
        })
    }

    fn get_cached_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError> {
        Ok(Vec::from_iter(self.0.lock().get_group(group).committed_offsets.clone()))
    }

    fn list_topics(&self) -> Result<Vec<(String, i32)>, JobError> {
        unimplemented!("the test apps have no `topicPattern`")
    }

    fn create_topic(&self, _: &TopicSpec) -> Result<bool, JobError> {
        unimplemented!("workers do not create topics")
    }

    fn delete_topic(&self, _: &str) -> Result<(), JobError> {
        unimplemented!("workers do not delete topics")
    }

    fn delete_records(&self, _: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        unimplemented!("workers do not delete records")
    }

    fn create_producer(&self, _: &[Topic]) -> Result<Box<dyn Producer>, JobError> {
        unimplemented!("workers use only transactional producers")
    }

    fn delete_group(&self, _: &str) -> Result<(), JobError> {
        unimplemented!("workers do not delete groups")
    }
}
