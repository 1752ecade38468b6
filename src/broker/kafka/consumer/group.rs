//! A consumer group member. Rebalances are applied only when the worker polls for them, between
//! transactions, so a revocation never has anything to commit or abort.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use sha2::{Digest, Sha256};

use super::{KafkaConsumer, unassign_partitions};
use crate::broker::kafka::context::AssignmentChange;
use crate::broker::kafka::offset_store::OffsetStore;
use crate::broker::{
    ClientStatistics, Consumer, GroupConfig, GroupConsumer, OffsetAndMetadata, PollVisitor, RebalanceEvent,
};
use crate::model::{JobError, TopicPartition};

/// A crashed worker's open transaction blocks offset fetches until the broker times it out.
const OFFSET_FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const OFFSET_FETCH_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct KafkaGroupConsumer {
    consumer: KafkaConsumer,
    group: String,
    offset_store: Arc<OffsetStore>,
    first_fetch_failure: Option<Instant>,
    is_assignment_pending: bool,
}

/// Returns the `group.instance.id` of a static member. It includes a hash of the inputs, because the
/// broker gives a returning static member its previous assignment whatever its subscription.
pub fn derive_instance_id(group_config: &GroupConfig) -> Option<String> {
    let hash = group_config.inputs.iter().fold(Sha256::new(), |hash, topic| {
        hash.chain_update(&topic.id).chain_update(topic.partition_count.to_be_bytes())
    });
    let inputs_hash = hex::encode(&hash.finalize()[..4]);
    group_config.is_static.then(|| format!("{}.{inputs_hash}", group_config.member_name))
}

impl KafkaGroupConsumer {
    pub fn subscribe(
        consumer: KafkaConsumer,
        group_config: &GroupConfig,
        offset_store: Arc<OffsetStore>,
    ) -> Result<Self, JobError> {
        let topics: Vec<_> = group_config.inputs.iter().map(|topic| topic.name.as_str()).collect();
        let result = consumer.client().subscribe(&topics);
        result.map_err(|error| consumer.build_unavailable_error("join the group", error))?;
        Ok(Self {
            consumer,
            group: group_config.group_id.to_owned(),
            offset_store,
            first_fetch_failure: None,
            is_assignment_pending: false,
        })
    }

    fn fetch_committed_offsets(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<Vec<(TopicPartition, Option<OffsetAndMetadata>)>, JobError> {
        let mut offsets = self.consumer.fetch_committed_offsets(partitions, OFFSET_FETCH_ATTEMPT_TIMEOUT)?;

        // Fall back to the offset store: the group's offsets may have expired, or a tool reset their metadata.
        if offsets.iter().any(|(_, offset)| offset.as_ref().is_none_or(|offset| offset.metadata.is_empty())) {
            let mut stored_offsets = self.offset_store.fetch_offsets(&self.group, OFFSET_FETCH_ATTEMPT_TIMEOUT)?;
            for (partition, offset) in &mut offsets {
                match (offset.as_mut(), stored_offsets.remove(partition)) {
                    (Some(committed), Some(stored)) if committed.metadata.is_empty() => {
                        committed.metadata = stored.metadata
                    }
                    (Some(_), _) => {}
                    (None, stored) => *offset = stored,
                }
            }
        }
        Ok(offsets)
    }
}

impl GroupConsumer for KafkaGroupConsumer {
    fn poll_rebalance(&mut self) -> Result<Option<RebalanceEvent>, JobError> {
        let pending_changes = &self.consumer.client().context().pending_changes;
        let change = pending_changes.lock().pop_front();
        match change {
            None => Ok(None),
            Some(AssignmentChange::Revoke(partitions)) => {
                let result = unassign_partitions(self.consumer.client(), &partitions);
                result.map_err(|error| self.consumer.build_unavailable_error("unassign partitions", error))?;
                Ok(Some(RebalanceEvent::Revoked(partitions)))
            }
            Some(AssignmentChange::Assign(partitions)) => match self.fetch_committed_offsets(&partitions) {
                Ok(offsets) => {
                    self.first_fetch_failure = None;
                    self.is_assignment_pending = true;
                    Ok(Some(RebalanceEvent::Assigned(offsets)))
                }
                Err(error) => {
                    pending_changes.lock().push_front(AssignmentChange::Assign(partitions));
                    let first_failure = *self.first_fetch_failure.get_or_insert_with(Instant::now);
                    if first_failure.elapsed() < OFFSET_FETCH_TIMEOUT { Ok(None) } else { Err(error) }
                }
            },
        }
    }

    fn poll_events(&mut self) -> Result<(), JobError> {
        self.consumer.poll_events()
    }

    fn take_statistics(&mut self) -> Option<ClientStatistics> {
        self.consumer.client().context().statistics.lock().take_delta()
    }

    fn assign(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        self.consumer.assign(offsets)?;
        self.is_assignment_pending = false;
        Ok(())
    }
}

impl Consumer for KafkaGroupConsumer {
    fn poll(&mut self, timeout: Duration, max_records: usize, visit: &mut PollVisitor) -> Result<(), JobError> {
        self.consumer.poll(timeout, max_records, visit)
    }

    fn seek(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        self.consumer.seek(offsets)
    }
}

impl Drop for KafkaGroupConsumer {
    fn drop(&mut self) {
        // Closing blocks until the pending assignment is acknowledged.
        if self.is_assignment_pending {
            self.consumer.client().context().pending_changes.lock().push_front(AssignmentChange::Assign(Vec::new()));
        }
    }
}
