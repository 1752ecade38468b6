//! A remote Kafka cluster, on which the server stores no state and joins no group.
//!
//! Callers use qualified topic names (`<connection>:<topic>`), and the Kafka clients unqualified ones.

use std::sync::Arc;
use std::time::Duration;

use super::KafkaSettings;
use super::admin::KafkaAdmin;
use super::consumer::KafkaConsumer;
use super::producer::KafkaProducer;
use crate::broker::{Consumer, OffsetSpec, PollItem, PollVisitor, ProduceError, Producer, RecordSender};
use crate::model::{Event, JobError, Record, Topic, TopicPartition, TopicSpec, qualify_topic_name, split_topic_name};

pub struct RemoteCluster {
    connection: ConnectionName,
    admin: Arc<KafkaAdmin>,
}

#[derive(Clone)]
struct ConnectionName(String);

impl ConnectionName {
    fn qualify_topic(&self, topic: &str) -> String {
        qualify_topic_name(Some(&self.0), topic)
    }

    fn qualify_error(&self, error: JobError) -> JobError {
        match error {
            JobError::MissingTopic(topic) => JobError::MissingTopic(self.qualify_topic(&topic)),
            other => other.with_context(format_args!("connection {:?}", self.0)),
        }
    }

    fn qualify_produce_error(&self, error: ProduceError) -> ProduceError {
        match error {
            ProduceError::Rejected { topic, reason } => {
                ProduceError::Rejected { topic: self.qualify_topic(&topic), reason }
            }
            other => self.qualify_error(other.into_job_error()).into(),
        }
    }
}

fn unqualify_topic(topic: &str) -> &str {
    split_topic_name(topic).1
}

fn unqualify_partition(partition: &TopicPartition) -> TopicPartition {
    TopicPartition::new(unqualify_topic(&partition.topic), partition.index)
}

fn unqualify_offsets(offsets: &[(TopicPartition, i64)]) -> Vec<(TopicPartition, i64)> {
    offsets.iter().map(|(partition, offset)| (unqualify_partition(partition), *offset)).collect()
}

impl RemoteCluster {
    /// Does not connect, so the server starts even if this cluster is down.
    pub fn open(connection: &str, settings: KafkaSettings) -> Result<Self, JobError> {
        let connection = ConnectionName(connection.to_owned());
        let admin = KafkaAdmin::new(settings).map_err(|error| connection.qualify_error(error))?;
        Ok(Self { connection, admin: Arc::new(admin) })
    }

    fn qualify_result<T>(&self, result: Result<T, JobError>) -> Result<T, JobError> {
        result.map_err(|error| self.connection.qualify_error(error))
    }

    pub(in crate::broker) fn describe_topic(&self, topic: &str) -> Result<Topic, JobError> {
        let description = self.qualify_result(self.admin.describe_topics(&[unqualify_topic(topic)]))?.remove(0);
        Ok(Topic { name: topic.to_owned(), ..description })
    }

    pub(in crate::broker) fn create_topic(&self, spec: &TopicSpec) -> Result<bool, JobError> {
        let spec = TopicSpec { name: unqualify_topic(&spec.name).to_owned(), ..*spec };
        self.qualify_result(self.admin.create_topic(&spec))
    }

    pub(in crate::broker) fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        offset_spec: OffsetSpec,
    ) -> Result<Vec<i64>, JobError> {
        let partitions = Vec::from_iter(partitions.iter().map(unqualify_partition));
        self.qualify_result(self.admin.list_offsets(&partitions, offset_spec))
    }

    pub(in crate::broker) fn create_consumer(
        &self,
        start_offsets: &[(TopicPartition, i64)],
    ) -> Result<Box<dyn Consumer>, JobError> {
        let consumer = KafkaConsumer::with_assignment(self.admin.clone(), &unqualify_offsets(start_offsets));
        Ok(Box::new(QualifiedClient(self.qualify_result(consumer)?, self.connection.clone())))
    }

    pub(in crate::broker) fn create_producer(&self, topics: &[Topic]) -> Result<Box<dyn Producer>, JobError> {
        let topics = Vec::from_iter(
            topics.iter().map(|topic| Topic { name: unqualify_topic(&topic.name).to_owned(), ..topic.clone() }),
        );
        let producer = self.qualify_result(KafkaProducer::with_defaults(&self.admin, &topics))?;
        Ok(Box::new(QualifiedClient(producer, self.connection.clone())))
    }
}

/// Wraps a client to qualify its topic names and errors with the connection name.
struct QualifiedClient<T>(T, ConnectionName);

impl RecordSender for QualifiedClient<KafkaProducer> {
    fn send(&mut self, topic_index: usize, partition: i32, record: &Record) -> Result<(), ProduceError> {
        (self.0.send(topic_index, partition, record)).map_err(|error| self.1.qualify_produce_error(error))
    }
}

impl Producer for QualifiedClient<KafkaProducer> {
    fn flush(&mut self) -> Result<(), ProduceError> {
        self.0.flush().map_err(|error| self.1.qualify_produce_error(error))
    }
}

impl Consumer for QualifiedClient<KafkaConsumer> {
    fn poll(&mut self, timeout: Duration, max_records: usize, visit: &mut PollVisitor) -> Result<(), JobError> {
        let Self(consumer, connection) = self;
        let result = consumer.poll(timeout, max_records, &mut |item| match item {
            PollItem::Event(event) => {
                visit(PollItem::Event(&Event { topic: &connection.qualify_topic(event.topic), ..*event }))
            }
            PollItem::PartitionEof { topic, partition, offset } => {
                visit(PollItem::PartitionEof { topic: &connection.qualify_topic(topic), partition, offset })
            }
            PollItem::OffsetOutOfRange { topic, partition } => {
                visit(PollItem::OffsetOutOfRange { topic: &connection.qualify_topic(topic), partition })
            }
        });
        result.map_err(|error| connection.qualify_error(error))
    }

    fn seek(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        (self.0.seek(&unqualify_offsets(offsets))).map_err(|error| self.1.qualify_error(error))
    }
}
