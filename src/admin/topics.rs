//! Lists, creates and deletes topics, and protects internal topics from users.

use super::Admin;
use crate::api::{
    ApiError, ChangeResponse, CreateTopicQuery, CreateTopicResponse, ErrorCode, MAX_PARTITIONS, TopicList, TopicSummary,
};
use crate::app_config::is_topic_name;
use crate::model::internal_topics;

const KAFKA_INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

impl Admin {
    pub fn list_topics(&self) -> Result<TopicList, ApiError> {
        let to_summary = |(name, partitions): (String, i32)| TopicSummary {
            internal: self.is_internal_topic(&name),
            name,
            partitions,
        };
        Ok(TopicList { topics: self.broker.list_topics()?.into_iter().map(to_summary).collect() })
    }

    pub fn create_topic(&self, query: &CreateTopicQuery) -> Result<CreateTopicResponse, ApiError> {
        self.check_writable(&query.topic)?;
        if query.partitions.is_some_and(|count| !(1..=MAX_PARTITIONS).contains(&count)) {
            return Err(ApiError::invalid(format!("a topic has 1 to {MAX_PARTITIONS} partitions")));
        }
        let mut spec = self.topic_defaults.build_spec(&query.topic);
        spec.partition_count = query.partitions.or(spec.partition_count);
        let (topic, created) = if query.implicit && !self.topic_defaults.auto_create {
            (self.broker.describe_topic(&spec.name)?, false)
        } else {
            self.broker.ensure_topic(&spec)?
        };
        if query.partitions.is_some_and(|count| count != topic.partition_count) {
            let message = format!(
                "topic {:?} already exists, with {} partitions; delete it first, or pick another name",
                topic.name, topic.partition_count
            );
            return Err(ApiError::new(ErrorCode::Conflict, message));
        }
        Ok(CreateTopicResponse { topic, created })
    }

    pub fn delete_topic(&self, name: &str) -> Result<ChangeResponse, ApiError> {
        self.check_writable(name)?;
        self.broker.delete_topic(name)?;
        Ok(ChangeResponse { changed: true })
    }

    /// Fails if `name` is not a valid topic name, or is an internal topic.
    pub fn check_writable(&self, name: &str) -> Result<(), ApiError> {
        check_topic_name(name)?;
        if self.is_internal_topic(name) {
            return Err(ApiError::invalid(format!("topic {name:?} is internal to the cluster; use another name")));
        }
        Ok(())
    }

    fn is_internal_topic(&self, name: &str) -> bool {
        let suffix = name.strip_prefix(&self.cluster).and_then(|rest| rest.strip_prefix('.'));
        suffix.is_some_and(|suffix| internal_topics::CLUSTER_TOPIC_SUFFIXES.contains(&suffix))
            || KAFKA_INTERNAL_TOPICS.contains(&name)
            || self.is_job_internal_topic(name)
    }
}

pub fn check_topic_name(name: &str) -> Result<(), ApiError> {
    if is_topic_name(name) {
        return Ok(());
    }
    Err(ApiError::invalid(format!("{name:?} is not a valid topic name; use 1 to 249 letters, digits, `.`, `_` or `-`")))
}
