//! The part of a group member's producer that is shared by both processing guarantees.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::producer::Producer as _;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::KafkaProducer;
use crate::broker::kafka::admin::KafkaAdmin;
use crate::broker::kafka::consumer::{SharedConsumer, to_partition_list};
use crate::broker::kafka::offset_store::{OffsetStore, send_offset};
use crate::broker::kafka::{config, native};
use crate::broker::{GroupConfig, OffsetAndMetadata, ProduceError};
use crate::model::{JobError, Topic, TopicPartition};

pub const TRANSACTION_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct GroupProducer {
    pub producer: KafkaProducer,
    admin: Arc<KafkaAdmin>,
    config: ClientConfig,
    /// The output topics, then the offset store topic.
    topics: Vec<Topic>,
    pub consumer: SharedConsumer,
    group: String,
}

impl GroupProducer {
    pub fn new(
        admin: &Arc<KafkaAdmin>,
        group_config: &GroupConfig,
        offset_store: &OffsetStore,
        consumer: &SharedConsumer,
    ) -> Result<Self, JobError> {
        let transactional_id =
            (!group_config.at_least_once).then(|| format!("{}.{}", group_config.group_id, group_config.member_name));
        let topics = [group_config.outputs, std::slice::from_ref(&offset_store.topic)].concat();
        let config = config::build_producer_config(&admin.settings, &topics, transactional_id.as_deref());
        let config = config::enable_statistics(config);
        Ok(Self {
            producer: start_producer(admin, &config, &topics)?,
            admin: admin.clone(),
            config,
            topics,
            consumer: consumer.clone(),
            group: group_config.group_id.to_owned(),
        })
    }

    /// Discards the queued records, and aborts the open transaction if there is one.
    pub fn recreate_producer(&mut self) -> Result<(), JobError> {
        self.producer = start_producer(&self.admin, &self.config, &self.topics)?;
        Ok(())
    }

    pub fn send_to_offset_store(
        &mut self,
        offsets: &[(TopicPartition, OffsetAndMetadata)],
    ) -> Result<(), ProduceError> {
        let (producer, topic_index) = (&mut self.producer, self.topics.len() - 1);
        offsets.iter().try_for_each(|(partition, offset)| {
            send_offset(producer, topic_index, &self.group, partition, Some(offset))
        })
    }
}

/// Initializing transactions aborts any transaction left open under the same transactional id.
fn start_producer(admin: &KafkaAdmin, config: &ClientConfig, topics: &[Topic]) -> Result<KafkaProducer, JobError> {
    let producer = KafkaProducer::new(admin, config, topics)?;
    if config.get("transactional.id").is_some() {
        let result = producer.client.init_transactions(TRANSACTION_REQUEST_TIMEOUT);
        result.map_err(|error| producer.diagnose_failure(error).into_job_error())?;
    }
    Ok(producer)
}

pub fn is_rebalance_error(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::{AssignmentLost, IllegalGeneration, RebalanceInProgress, UnknownMemberId};
    matches!(code, IllegalGeneration | UnknownMemberId | RebalanceInProgress | AssignmentLost)
}

pub fn build_assignment_lost_error() -> ProduceError {
    ProduceError::Rebalanced("its partitions were lost".to_owned())
}

pub fn check_membership(consumer: &SharedConsumer) -> Result<(), ProduceError> {
    let is_member = !consumer.assignment_lost() && native::is_current_member(consumer.client());
    is_member.then_some(()).ok_or_else(build_assignment_lost_error)
}

pub fn to_commit_list(offsets: &[(TopicPartition, OffsetAndMetadata)]) -> TopicPartitionList {
    let entries = offsets.iter();
    let list = to_partition_list(entries.map(|(partition, committed)| (partition, Offset::Offset(committed.offset))));
    for (mut element, (_, committed)) in list.elements().into_iter().zip(offsets) {
        element.set_metadata(&committed.metadata);
    }
    list
}
