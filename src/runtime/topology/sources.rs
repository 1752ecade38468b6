//! The topics and partitions that a job's ingresses subscribe to, and their `stopAt` conditions.

use crate::broker::Broker;
use crate::model::{JobError, Topic, TopicPartition, internal_topics};
use crate::plan::{IngressSource, Plan, SourceStop};
use crate::registry::TopicOffsetsMap;
use crate::runtime::StopCondition;

/// Empty for a sub-topology that reads an internal topic.
#[derive(Default)]
pub struct IngressSources {
    cluster: String,
    /// Indexed by ingress.
    sources: Vec<IngressSource>,
    /// The `stopAt` offsets that the deployment resolved, by topic.
    pub(super) stop_offsets: TopicOffsetsMap,
}

impl IngressSources {
    pub fn new(cluster: &str, plan: &Plan) -> Self {
        let sources = plan.ingresses.iter().map(|ingress| ingress.source.clone());
        Self { cluster: cluster.to_owned(), sources: sources.collect(), stop_offsets: TopicOffsetsMap::default() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &IngressSource> {
        self.sources.iter()
    }

    pub fn has_patterns(&self) -> bool {
        self.iter().any(|source| source.pattern.is_some())
    }

    /// Returns the names among the cluster's `topics` that match a `topicPattern` and are not internal.
    pub fn match_patterns(&self, topics: &[(String, i32)]) -> Vec<String> {
        let clusters = internal_topics::find_cluster_names(&self.cluster, topics);
        (topics.iter().map(|(name, _)| name))
            .filter(|name| self.find_source(name).is_some_and(|source| source.pattern.is_some()))
            .filter(|name| !internal_topics::is_internal_topic(&clusters, name))
            .cloned()
            .collect()
    }

    pub(super) fn discover_topics(&self, broker: &dyn Broker) -> Result<Vec<String>, JobError> {
        if !self.has_patterns() {
            return Ok(Vec::new());
        }
        Ok(self.match_patterns(&broker.list_topics()?))
    }

    /// Describes the named and the matching topics, omitting those that do not exist.
    pub fn describe_existing_topics(&self, broker: &dyn Broker) -> Result<Vec<Topic>, JobError> {
        let matching = self.discover_topics(broker)?;
        let named = self.iter().flat_map(|source| &source.topics);
        broker.describe_existing_topics(named.chain(&matching).map(String::as_str).collect())
    }

    pub fn find_source(&self, topic: &str) -> Option<&IngressSource> {
        self.iter().find(|source| source.reads_topic(topic))
    }

    /// Returns false if an ingress's `partitions` key excludes `partition`.
    pub fn includes_partition(&self, partition: &TopicPartition) -> bool {
        (self.find_source(&partition.topic)).is_none_or(|source| source.reads_partition(partition.index))
    }

    /// Returns the partitions of `topic` that the job reads.
    pub fn select_partitions(&self, topic: &Topic) -> impl Iterator<Item = TopicPartition> {
        let source = self.find_source(&topic.name);
        (topic.all_partitions())
            .filter(move |partition| source.is_none_or(|source| source.reads_partition(partition.index)))
    }

    /// Whether every ingress has a `stopAt`, so that the job finishes.
    pub fn is_bounded(&self) -> bool {
        !self.sources.is_empty() && self.iter().all(|source| source.stop.is_some())
    }

    pub fn find_stop_condition(&self, topic: &Topic, partition: i32) -> Option<StopCondition> {
        Some(match self.find_source(&topic.name)?.stop.as_ref()? {
            SourceStop::Time(timestamp_ms) => StopCondition::at_timestamp(*timestamp_ms),
            SourceStop::Offsets(_) => {
                let offset = (self.stop_offsets.get(&topic.name))
                    .filter(|offsets| offsets.topic_id == topic.id)
                    .and_then(|offsets| offsets.get_offset(partition));
                // A partition that was created after the deployment has no records before the stop.
                StopCondition::at_offset(offset.unwrap_or(0))
            }
        })
    }
}
