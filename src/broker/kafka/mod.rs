//! The broker implementation for Kafka, through librdkafka.

mod admin;
mod config;
mod consumer;
mod context;
mod native;
pub(crate) mod offset_store;
mod producer;
mod remote_cluster;
mod retry;
mod security;
mod statistics;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use remote_cluster::RemoteCluster;
pub use security::{list_security_warnings, validate_properties};

use self::admin::KafkaAdmin;
use self::consumer::{KafkaConsumer, KafkaGroupConsumer};
use self::offset_store::OffsetStore;
use self::producer::{AtLeastOnceProducer, ExactlyOnceProducer, GroupProducer, KafkaProducer};
use crate::broker::{
    Broker, Consumer, GroupConfig, GroupSession, OffsetAndMetadata, OffsetSpec, Producer, TransactionalProducer,
};
use crate::model::{JobError, Retention, Topic, TopicDefaults, TopicPartition, TopicSpec};

/// Not `Debug`: the properties hold secrets.
#[derive(Clone)]
pub struct KafkaSettings {
    pub bootstrap_servers: String,
    /// librdkafka properties, applied to every client.
    pub properties: BTreeMap<String, String>,
    /// The name of the Millrace cluster, which prefixes its internal topics and groups.
    pub cluster: String,
    pub topic_defaults: TopicDefaults,
}

pub struct KafkaBroker {
    admin: Arc<KafkaAdmin>,
    offset_store: Arc<OffsetStore>,
}

impl KafkaBroker {
    pub fn connect(settings: KafkaSettings) -> Result<Self, JobError> {
        validate_properties(&settings.properties).map_err(JobError::Misconfigured)?;
        let spec = settings.topic_defaults.build_internal_spec(&settings.cluster, "positions", Retention::Compacted);
        let admin = Arc::new(KafkaAdmin::new(settings)?);
        let (topic, _) =
            super::ensure_topic(&spec, |name| admin.describe_topics(&[name]), |spec| admin.create_topic(spec))?;
        Ok(Self { offset_store: Arc::new(OffsetStore::start(admin.clone(), topic)), admin })
    }
}

impl Broker for KafkaBroker {
    fn is_shared(&self) -> bool {
        true
    }

    fn list_topics(&self) -> Result<Vec<(String, i32)>, JobError> {
        self.admin.list_topics()
    }

    fn describe_topics(&self, topics: &[&str]) -> Result<Vec<Topic>, JobError> {
        self.admin.describe_topics(topics)
    }

    fn create_topic(&self, spec: &TopicSpec) -> Result<bool, JobError> {
        self.admin.create_topic(spec)
    }

    fn delete_topic(&self, topic: &str) -> Result<(), JobError> {
        self.admin.delete_topic(topic)
    }

    fn list_offsets(&self, partitions: &[TopicPartition], offset_spec: OffsetSpec) -> Result<Vec<i64>, JobError> {
        self.admin.list_offsets(partitions, offset_spec)
    }

    fn delete_records(&self, before_offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        self.admin.delete_records(before_offsets)
    }

    fn create_consumer(&self, start_offsets: &[(TopicPartition, i64)]) -> Result<Box<dyn Consumer>, JobError> {
        Ok(Box::new(KafkaConsumer::with_assignment(self.admin.clone(), start_offsets)?))
    }

    fn create_producer(&self, topics: &[Topic]) -> Result<Box<dyn Producer>, JobError> {
        Ok(Box::new(KafkaProducer::with_defaults(&self.admin, topics)?))
    }

    fn join_group(&self, group_config: &GroupConfig) -> Result<GroupSession, JobError> {
        let instance_id = consumer::derive_instance_id(group_config);
        let consumer = KafkaConsumer::with_group(self.admin.clone(), group_config.group_id, instance_id)?;
        // Created before subscribing: it aborts a transaction that this member left open before a restart.
        let producer = GroupProducer::new(&self.admin, group_config, &self.offset_store, consumer.client())?;
        let producer: Box<dyn TransactionalProducer> = if group_config.at_least_once {
            Box::new(AtLeastOnceProducer(producer))
        } else {
            Box::new(ExactlyOnceProducer::new(producer)?)
        };
        let consumer = KafkaGroupConsumer::subscribe(consumer, group_config, self.offset_store.clone())?;
        Ok(GroupSession { producer, consumer: Box::new(consumer) })
    }

    fn get_cached_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError> {
        self.offset_store.get_cached_offsets(group)
    }

    fn fetch_committed_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError> {
        // A crashed worker's open transaction blocks later commits from being read until it times out.
        let offsets = self.offset_store.fetch_offsets(group, super::REQUEST_TIMEOUT * 4)?;
        Ok(offsets.into_iter().collect())
    }

    fn list_group_offsets(&self, group: &str, partitions: &[TopicPartition]) -> Result<Vec<Option<i64>>, JobError> {
        // This consumer never subscribes, so it does not join the group.
        let consumer = KafkaConsumer::with_group(self.admin.clone(), group, None)?;
        let mut committed: BTreeMap<_, _> = consumer
            .fetch_committed_offsets(partitions, super::REQUEST_TIMEOUT)
            .map_err(|error| error.with_context(format_args!("group {group:?}")))?
            .into_iter()
            .collect();
        let take_offset = |partition| Some(committed.remove(partition)??.offset);
        Ok(partitions.iter().map(take_offset).collect())
    }

    fn delete_group(&self, group: &str) -> Result<(), JobError> {
        let producer = self.create_producer(std::slice::from_ref(&self.offset_store.topic))?;
        self.offset_store.delete_offsets(group, producer)?;
        self.admin.delete_group(group);
        Ok(())
    }
}
