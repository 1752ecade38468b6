//! The admin client: creates, describes and deletes topics, and lists offsets.

mod recently_created;

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use pollster::block_on;
use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::{Client, ClientContext, DefaultClientContext};
use rdkafka::types::RDKafkaErrorCode;

use self::recently_created::RecentlyCreatedTopics;
use super::consumer::{to_offset_list, to_partition_list};
use super::native::ConnectionError;
use super::retry::{RETRY_BACKOFF, retry_while};
use super::security::{TokenEndpoint, TokenRefresher, TokenRegistration, append_hint};
use super::{KafkaSettings, config, native};
use crate::broker::{OffsetSpec, REQUEST_TIMEOUT};
use crate::model::{JobError, Retention, Topic, TopicPartition, TopicSpec};

/// Kafka's default `max.message.bytes`, used if the broker reports none.
const DEFAULT_MAX_RECORD_BYTES: usize = 1_048_588;
/// Small, because only closed segments are compacted and servers read these topics in full at startup.
const COMPACTED_SEGMENT_BYTES: usize = 32 << 20;

pub struct KafkaAdmin {
    recently_created: RecentlyCreatedTopics,
    pub settings: KafkaSettings,
    token_refresher: Option<TokenRefresher>,
    _token_registration: Option<TokenRegistration>,
    client: AdminClient<DefaultClientContext>,
    last_error: parking_lot::Mutex<Option<ConnectionError>>,
}

fn build_admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT))
}

impl KafkaAdmin {
    pub fn new(mut settings: KafkaSettings) -> Result<Self, JobError> {
        let token_endpoint = TokenEndpoint::extract_from(&mut settings.properties).map_err(JobError::Misconfigured)?;
        let client = config::build_admin_config(&settings)
            .create()
            .map_err(|error| JobError::Misconfigured(format!("cannot create a Kafka client: {error}")))?;
        let mut admin = Self {
            settings,
            token_refresher: token_endpoint.map(TokenRefresher::start),
            _token_registration: None,
            client,
            last_error: Default::default(),
            recently_created: RecentlyCreatedTopics::default(),
        };
        admin._token_registration = admin.register_client(admin.client.inner())?;
        Ok(admin)
    }

    /// Registers `client` for OAuth tokens. Every client must call this before its first request.
    pub fn register_client(&self, client: &Client<impl ClientContext>) -> Result<Option<TokenRegistration>, JobError> {
        self.token_refresher.as_ref().map(|token_refresher| token_refresher.register_client(client)).transpose()
    }

    /// Fails if OAuth is configured and no valid token is available.
    fn get_client(&self) -> Result<&AdminClient<DefaultClientContext>, JobError> {
        self.token_refresher.iter().try_for_each(TokenRefresher::wait_for_token)?;
        Ok(&self.client)
    }

    /// Converts a failed request into a job error that includes the last connection error.
    fn check_response<T>(&self, result: Result<T, impl std::fmt::Display>) -> Result<T, JobError> {
        let mut last_error = self.last_error.lock();
        // Use the latest error, but prefer an authentication failure to the disconnect that follows it.
        let errors = native::drain_connection_errors(self.client.inner()).into_iter();
        *last_error = errors.max_by_key(|error| error.is_auth_failure).or(last_error.take());
        let result = result.inspect(|_| *last_error = None);
        result.map_err(|error| {
            let servers = &self.settings.bootstrap_servers;
            let format_message =
                |problem: &str, cause: &str| append_hint(format!("Kafka at {servers} {problem}: {cause}"));
            // A listener with another security protocol may disconnect without any error from librdkafka.
            let hint = "if it is up, check that `security.protocol` matches the listener";
            match &*last_error {
                Some(last) if last.is_auth_failure => {
                    JobError::Misconfigured(format_message("failed authentication", &last.message))
                }
                Some(last) => JobError::Unavailable(format_message("does not respond", &last.message)),
                None => JobError::Unavailable(format_message("does not respond", &format!("{error}; {hint}"))),
            }
        })
    }

    pub fn list_topics(&self) -> Result<Vec<(String, i32)>, JobError> {
        let metadata = self.check_response(self.get_client()?.inner().fetch_metadata(None, REQUEST_TIMEOUT))?;
        let topics = metadata.topics().iter();
        let mut topics: Vec<_> =
            topics.map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32)).collect();
        topics.sort();
        Ok(topics)
    }

    pub fn describe_topics(&self, names: &[&str]) -> Result<Vec<Topic>, JobError> {
        self.recently_created.retry_while_missing(|| self.try_describe_topics(names))
    }

    fn try_describe_topics(&self, names: &[&str]) -> Result<Vec<Topic>, JobError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let distinct = Vec::from_iter(BTreeSet::from_iter(names.iter().copied()));
        let descriptions = self.check_response(native::describe_topics(self.get_client()?.inner(), &distinct))?;
        let configs = self.check_response(native::describe_topic_configs(self.get_client()?.inner(), &distinct))?;
        let described = names.iter().map(|&name| {
            let unknown = RDKafkaErrorCode::UnknownTopicOrPartition;
            let description = descriptions.get(name).cloned().unwrap_or(Err(unknown));
            let (id, partition_count) = description.map_err(|code| to_topic_error("Describe", name, code))?;
            // No fallback to defaults: wrong limits would skip valid records or let backfilled ones expire at once.
            let configs = configs.get(name).map_or(Err(&unknown), Result::as_ref);
            let configs = configs.map_err(|code| to_topic_error("DescribeConfigs", name, *code))?;
            Ok(build_topic(name, id, partition_count, configs))
        });
        described.collect()
    }

    pub fn create_topic(&self, spec: &TopicSpec) -> Result<bool, JobError> {
        let mut configs = vec![("max.message.bytes", spec.max_record_bytes.to_string())];
        match spec.retention {
            Retention::BrokerDefault => {}
            Retention::Limited(retention) => configs.push(("retention.ms", retention.as_millis().to_string())),
            Retention::Unlimited => configs.extend([
                ("cleanup.policy", "delete".to_owned()),
                ("retention.ms", "-1".to_owned()),
                ("retention.bytes", "-1".to_owned()),
            ]),
            Retention::Compacted => configs.extend([
                ("cleanup.policy", "compact".to_owned()),
                ("delete.retention.ms", Retention::TOMBSTONE_RETENTION_MS.to_string()),
                ("segment.bytes", COMPACTED_SEGMENT_BYTES.max(spec.max_record_bytes).to_string()),
            ]),
        }
        let replication = TopicReplication::Fixed(spec.replication_factor.unwrap_or(-1));
        let topic = NewTopic::new(&spec.name, spec.partition_count.unwrap_or(-1), replication);
        let topic = configs.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
        let response = block_on(self.get_client()?.create_topics([&topic], &build_admin_options()));
        let created = match self.check_response(response)?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => false,
            Some(Err((_, code))) => return Err(to_topic_error("Create", &spec.name, code)),
            _ => true,
        };
        self.recently_created.insert(&spec.name, REQUEST_TIMEOUT);
        self.wait_for_metadata(&spec.name, true);
        Ok(created)
    }

    /// Waits for a topic's creation or deletion to propagate from the controller to the brokers.
    fn wait_for_metadata(&self, name: &str, should_exist: bool) {
        let _ = retry_while(
            RETRY_BACKOFF,
            || self.describe_topics(&[name]),
            |result| match result {
                Ok(_) => !should_exist,
                Err(JobError::MissingTopic(_)) => should_exist,
                Err(_) => false,
            },
        );
    }

    pub fn delete_topic(&self, name: &str) -> Result<(), JobError> {
        self.recently_created.remove(name);
        match self.check_response(block_on(self.get_client()?.delete_topics(&[name], &build_admin_options())))?.pop() {
            Some(Err((_, code))) => Err(to_topic_error("Delete", name, code)),
            _ => {
                self.wait_for_metadata(name, false);
                Ok(())
            }
        }
    }

    pub fn delete_records(&self, before_offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        let list = to_offset_list(before_offsets);
        let results =
            self.check_response(block_on(self.get_client()?.delete_records(&list, &build_admin_options())))?;
        results.elements().iter().try_for_each(|element| {
            element.error().map_err(|error| {
                JobError::Unavailable(append_hint(format!(
                    "cannot delete records of topic {:?}: {error}",
                    element.topic()
                )))
            })
        })
    }

    /// Best effort: a group that still has a member cannot be deleted, and expires later.
    pub fn delete_group(&self, group: &str) {
        let result = block_on(self.client.delete_groups(&[group], &build_admin_options()));
        tracing::debug!("deleting group {group:?}: {result:?}");
    }

    pub fn list_offsets(&self, partitions: &[TopicPartition], offset_spec: OffsetSpec) -> Result<Vec<i64>, JobError> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let target = match offset_spec {
            OffsetSpec::Earliest => Offset::Beginning,
            OffsetSpec::LastStable | OffsetSpec::HighWatermark => Offset::End,
            OffsetSpec::Timestamp(timestamp) => Offset::Offset(timestamp.max(0)),
        };
        let requested =
            to_partition_list(BTreeSet::from_iter(partitions).into_iter().map(|partition| (partition, target)));
        // List the end offsets first, or a record produced between the two requests would be skipped.
        let end_offsets = matches!(offset_spec, OffsetSpec::Timestamp(_))
            .then(|| self.list_offsets(partitions, OffsetSpec::LastStable))
            .transpose()?;
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        loop {
            let listed = native::list_offsets(
                self.get_client()?.inner(),
                &requested,
                matches!(offset_spec, OffsetSpec::LastStable | OffsetSpec::Timestamp(_)),
            );
            let listed = match listed {
                Err(RDKafkaErrorCode::UnknownPartition | RDKafkaErrorCode::NoEnt) => Default::default(),
                listed => self.check_response(listed)?,
            };
            let offsets = partitions.iter().enumerate().map(|(index, partition)| {
                let offset = listed.get(partition).copied();
                let end = end_offsets.as_ref().map(|end_offsets| end_offsets[index]);
                offset
                    .unwrap_or(Err(RDKafkaErrorCode::UnknownPartition))
                    .and_then(|offset| offset.or(end).ok_or(RDKafkaErrorCode::OffsetNotAvailable))
                    .map_err(|code| (partition, code))
            });
            let (partition, code) = match offsets.collect::<Result<Vec<_>, _>>() {
                Ok(offsets) => return Ok(offsets),
                Err(failure) => failure,
            };
            if Instant::now() >= deadline {
                return self.check_response(Err(format!("cannot find the offsets of {partition}: {code}")));
            }
            // Fails if the topic was deleted. Otherwise a leader election is in progress.
            self.describe_topics(&[&partition.topic])?;
            std::thread::sleep(RETRY_BACKOFF);
        }
    }
}

/// `operation` is the name of the ACL operation.
fn to_topic_error(operation: &str, topic: &str, code: RDKafkaErrorCode) -> JobError {
    let topic = topic.to_owned();
    match code {
        RDKafkaErrorCode::UnknownTopicOrPartition => JobError::MissingTopic(topic),
        RDKafkaErrorCode::TopicAuthorizationFailed => JobError::Forbidden { operation: operation.to_owned(), topic },
        _ => {
            let action = operation.trim_end_matches("Configs").to_lowercase();
            JobError::Unavailable(format!("cannot {action} topic {topic:?}: {code}"))
        }
    }
}

fn build_topic(name: &str, id: String, partition_count: i32, configs: &HashMap<String, String>) -> Topic {
    let get_config = |key| configs.get(key).map(String::as_str);
    let get_limit = |key| get_config(key)?.parse::<i64>().ok().filter(|limit| (0..i64::MAX).contains(limit));
    let policy = get_config("cleanup.policy").unwrap_or("delete");
    let is_log_append_time = get_config("message.timestamp.type") == Some("LogAppendTime");
    let get_timestamp_limit = |key| get_limit(key).filter(|_| !is_log_append_time);
    Topic {
        name: name.to_owned(),
        id,
        partition_count,
        max_record_bytes: get_limit("max.message.bytes").map_or(DEFAULT_MAX_RECORD_BYTES, |size| size as usize),
        compacted: policy.contains("compact"),
        retention_ms: get_timestamp_limit("retention.ms").filter(|_| policy.contains("delete")),
        max_ahead_ms: get_timestamp_limit("message.timestamp.after.max.ms"),
        max_behind_ms: get_timestamp_limit("message.timestamp.before.max.ms"),
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    use super::*;

    #[test]
    fn list_offsets_fails_when_the_leader_disconnects() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", 1, 1).unwrap();
        let admin = KafkaAdmin::new(KafkaSettings {
            bootstrap_servers: cluster.bootstrap_servers(),
            properties: Default::default(),
            cluster: "c".into(),
            topic_defaults: Default::default(),
        });
        let admin = admin.unwrap();
        let list_end_offset = || admin.list_offsets(&[TopicPartition::new("t", 0)], OffsetSpec::HighWatermark);
        assert_eq!(list_end_offset(), Ok(vec![0]));
        let disconnect = RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT;
        cluster.request_errors(RDKafkaApiKey::ListOffsets, &[disconnect; 1000]);
        let result = list_end_offset();
        assert!(matches!(result, Err(JobError::Unavailable(_))), "{result:?}");

        // Listing the end offset succeeds, and only the timestamp lookup fails.
        cluster.clear_request_errors(RDKafkaApiKey::ListOffsets);
        let mut errors = [disconnect; 1000];
        errors[0] = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        cluster.request_errors(RDKafkaApiKey::ListOffsets, &errors);
        let result = admin.list_offsets(&[TopicPartition::new("t", 0)], OffsetSpec::Timestamp(1));
        assert!(matches!(result, Err(JobError::Unavailable(_))), "{result:?}");
    }
}
