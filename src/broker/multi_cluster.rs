//! Routes broker calls to the server's local cluster or to a remote Kafka cluster.
//!
//! A remote topic is named `<connection>:<topic>`, which is never a valid Kafka topic name. Writes to it are
//! at-least-once: they are flushed before the local commit and are not part of its transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::broker::kafka::RemoteCluster;
use crate::broker::{
    Broker, ClientStatistics, Consumer, GroupConfig, GroupSession, OffsetAndMetadata, OffsetSpec, ProduceError,
    Producer, RecordSender, TransactionalProducer,
};
use crate::model::{JobError, OwnedRecord, Record, Topic, TopicPartition, TopicSpec, split_topic_name};

pub struct MultiClusterBroker {
    pub local: Arc<dyn Broker>,
    /// By connection name.
    pub remotes: BTreeMap<String, Arc<RemoteCluster>>,
}

impl MultiClusterBroker {
    /// Returns `None` for a local topic.
    fn find_remote(&self, topic: &str) -> Result<Option<&Arc<RemoteCluster>>, JobError> {
        let (connection, _) = split_topic_name(topic);
        let get_remote =
            |name| (self.remotes.get(name)).ok_or_else(|| JobError::Misconfigured(format_missing_connection(name)));
        connection.map(get_remote).transpose()
    }

    /// Like [`Self::find_remote`]. Panics unless all `topics` are on the same cluster.
    fn find_common_remote<'t>(
        &self,
        mut topics: impl Iterator<Item = &'t String>,
    ) -> Result<Option<&Arc<RemoteCluster>>, JobError> {
        let Some(first) = topics.next() else {
            return Ok(None);
        };
        let (connection, _) = split_topic_name(first);
        assert!(topics.all(|topic| split_topic_name(topic).0 == connection));
        self.find_remote(first)
    }

    /// Fails if one of `topics` names a connection that is not configured.
    pub fn check_connections<'t>(&self, topics: impl Iterator<Item = &'t str>) -> Result<(), String> {
        let mut connections = topics.filter_map(|topic| split_topic_name(topic).0);
        let missing = connections.find(|name| !self.remotes.contains_key(*name));
        missing.map_or(Ok(()), |name| Err(format_missing_connection(name)))
    }
}

fn format_missing_connection(connection: &str) -> String {
    format!(
        "the server has no `kafka` connection named {connection:?}; add one to `connections` in \
         its configuration"
    )
}

fn is_local(topic: &str) -> bool {
    split_topic_name(topic).0.is_none()
}

impl Broker for MultiClusterBroker {
    fn is_shared(&self) -> bool {
        self.local.is_shared()
    }

    fn list_topics(&self) -> Result<Vec<(String, i32)>, JobError> {
        self.local.list_topics()
    }

    fn describe_topics(&self, topics: &[&str]) -> Result<Vec<Topic>, JobError> {
        let local_topics = Vec::from_iter(topics.iter().copied().filter(|topic| is_local(topic)));
        let mut local_topics = self.local.describe_topics(&local_topics)?.into_iter();
        let described = topics.iter().map(|topic| match self.find_remote(topic)? {
            Some(cluster) => cluster.describe_topic(topic),
            None => Ok(local_topics.next().expect("one description per local topic")),
        });
        described.collect()
    }

    fn create_topic(&self, spec: &TopicSpec) -> Result<bool, JobError> {
        match self.find_remote(&spec.name)? {
            Some(cluster) => cluster.create_topic(spec),
            None => self.local.create_topic(spec),
        }
    }

    fn delete_topic(&self, topic: &str) -> Result<(), JobError> {
        self.local.delete_topic(topic)
    }

    fn list_offsets(&self, partitions: &[TopicPartition], offset_spec: OffsetSpec) -> Result<Vec<i64>, JobError> {
        match self.find_common_remote(partitions.iter().map(|partition| &partition.topic))? {
            Some(cluster) => cluster.list_offsets(partitions, offset_spec),
            None => self.local.list_offsets(partitions, offset_spec),
        }
    }

    fn delete_records(&self, before_offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        self.local.delete_records(before_offsets)
    }

    fn create_consumer(&self, start_offsets: &[(TopicPartition, i64)]) -> Result<Box<dyn Consumer>, JobError> {
        match self.find_common_remote(start_offsets.iter().map(|(partition, _)| &partition.topic))? {
            Some(cluster) => cluster.create_consumer(start_offsets),
            None => self.local.create_consumer(start_offsets),
        }
    }

    fn create_producer(&self, topics: &[Topic]) -> Result<Box<dyn Producer>, JobError> {
        match self.find_common_remote(topics.iter().map(|topic| &topic.name))? {
            Some(cluster) => cluster.create_producer(topics),
            None => self.local.create_producer(topics),
        }
    }

    fn join_group(&self, group_config: &GroupConfig) -> Result<GroupSession, JobError> {
        let (mut local_topics, mut remote_producers, mut routes) =
            (Vec::new(), Vec::<RemoteClusterProducer>::new(), Vec::new());
        for topic in group_config.outputs {
            let remote_index = self.find_remote(&topic.name)?.map(|cluster| {
                let mut existing = remote_producers.iter();
                let existing = existing.position(|remote| Arc::ptr_eq(&remote.cluster, cluster));
                existing.unwrap_or_else(|| {
                    remote_producers.push(RemoteClusterProducer {
                        cluster: cluster.clone(),
                        topics: Vec::new(),
                        producer: None,
                    });
                    remote_producers.len() - 1
                })
            });
            let topics = remote_index.map_or(&mut local_topics, |index| &mut remote_producers[index].topics);
            routes.push(OutputRoute { remote_index, topic_index: topics.len() });
            topics.push(topic.clone());
        }
        let mut session = self.local.join_group(&GroupConfig { outputs: &local_topics, ..*group_config })?;
        if !remote_producers.is_empty() {
            session.producer = Box::new(MultiClusterTransaction {
                local: session.producer,
                buffered_local_records: Vec::new(),
                remote_producers,
                routes,
            });
        }
        Ok(session)
    }

    fn get_cached_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError> {
        self.local.get_cached_offsets(group)
    }

    fn fetch_committed_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError> {
        self.local.fetch_committed_offsets(group)
    }

    fn list_group_offsets(&self, group: &str, partitions: &[TopicPartition]) -> Result<Vec<Option<i64>>, JobError> {
        self.local.list_group_offsets(group, partitions)
    }

    fn delete_group(&self, group: &str) -> Result<(), JobError> {
        self.local.delete_group(group)
    }
}

/// One worker's producer for its output topics on one remote cluster.
struct RemoteClusterProducer {
    cluster: Arc<RemoteCluster>,
    topics: Vec<Topic>,
    /// Created when the first record is sent.
    producer: Option<Box<dyn Producer>>,
}

#[derive(Clone, Copy)]
struct OutputRoute {
    /// An index into `remote_producers`, or `None` for the local cluster.
    remote_index: Option<usize>,
    /// The topic's index in that cluster's producer.
    topic_index: usize,
}

/// Commits the local transaction after the remote clusters have acknowledged their records.
struct MultiClusterTransaction {
    local: Box<dyn TransactionalProducer>,
    /// (topic index, partition, record). Sent at commit, so that a remote outage keeps no transaction open.
    buffered_local_records: Vec<(usize, i32, OwnedRecord)>,
    remote_producers: Vec<RemoteClusterProducer>,
    /// By output topic index.
    routes: Vec<OutputRoute>,
}

impl RecordSender for MultiClusterTransaction {
    fn send(&mut self, topic_index: usize, partition: i32, record: &Record) -> Result<(), ProduceError> {
        let OutputRoute { remote_index, topic_index } = self.routes[topic_index];
        let Some(remote) = remote_index.map(|index| &mut self.remote_producers[index]) else {
            self.buffered_local_records.push((topic_index, partition, OwnedRecord::from_record(record)));
            return Ok(());
        };
        let producer = match &mut remote.producer {
            Some(producer) => producer,
            slot => slot.insert(remote.cluster.create_producer(&remote.topics)?),
        };
        producer.send(topic_index, partition, record)
    }
}

impl TransactionalProducer for MultiClusterTransaction {
    fn commit_transaction(&mut self, offsets: &[(TopicPartition, OffsetAndMetadata)]) -> Result<(), ProduceError> {
        for producer in self.remote_producers.iter_mut().flat_map(|remote| &mut remote.producer) {
            producer.flush()?;
        }
        for (topic_index, partition, record) in self.buffered_local_records.drain(..) {
            (self.local).send(topic_index, partition, &record.as_record(&record.headers()))?;
        }
        self.local.commit_transaction(offsets)
    }

    fn abort_transaction(&mut self) -> Result<(), JobError> {
        self.buffered_local_records.clear();
        self.remote_producers.iter_mut().for_each(|remote| remote.producer = None);
        self.local.abort_transaction()
    }

    fn take_statistics(&mut self) -> Option<ClientStatistics> {
        self.local.take_statistics()
    }
}
