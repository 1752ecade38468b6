//! Direct access to Kafka that bypasses the server: an admin client and `kcat`.

use std::process::Command;
use std::time::Duration;

use pollster::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::program::run_to_completion;
use crate::served::support::wait_until;

pub const KAFKA_TIMEOUT: Duration = Duration::from_secs(30);

pub fn get_bootstrap_servers() -> String {
    std::env::var("MILLRACE_TEST_KAFKA")
        .expect("set MILLRACE_TEST_KAFKA to a broker; `scripts/services start` runs one")
}

pub fn build_client_config() -> ClientConfig {
    ClientConfig::from_iter([("bootstrap.servers".to_owned(), get_bootstrap_servers())])
}

#[track_caller]
pub fn run_kcat(arguments: &[&str], input: impl AsRef<[u8]>) -> String {
    run_kcat_at(&get_bootstrap_servers(), arguments, input)
}

#[track_caller]
pub fn run_kcat_at(address: &str, arguments: &[&str], input: impl AsRef<[u8]>) -> String {
    let result = run_to_completion(Command::new("kcat").args(["-b", address]).args(arguments), input);
    assert_eq!(result.exit_code, 0, "kcat: {}", result.stderr);
    result.stdout
}

fn build_partition_0_offset(topic: &str, offset: i64) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
    list
}

struct GroupDescription {
    group_id: String,
    /// `None` during a rebalance.
    member_count: Option<usize>,
}

/// An admin client for one test's Millrace cluster. Deletes that cluster's topics when dropped.
pub struct TestKafkaAdmin {
    pub cluster_name: String,
    /// The bootstrap address for servers under test.
    pub address: String,
    admin: AdminClient<DefaultClientContext>,
}

impl TestKafkaAdmin {
    pub fn new() -> Self {
        Self::with_addresses(&get_bootstrap_servers(), &get_bootstrap_servers())
    }

    /// `admin_address` is a listener without authentication.
    pub fn with_addresses(address: &str, admin_address: &str) -> Self {
        let cluster_name = format!("test{:012x}", fastrand::u64(..1 << 48));
        Self {
            cluster_name,
            address: address.into(),
            admin: ClientConfig::new().set("bootstrap.servers", admin_address).create().unwrap(),
        }
    }

    pub fn topic_prefix(&self) -> String {
        format!("{}-", self.cluster_name)
    }

    /// Replaces the topic's configuration with `key=value`, and waits until the broker reports it.
    pub fn set_topic_config(&self, topic_name: &str, key: &str, value: &str) {
        let (topic, options) = (ResourceSpecifier::Topic(topic_name), AdminOptions::new());
        let request = AlterConfig::new(topic).set(key, value);
        block_on(self.admin.alter_configs([&request], &options)).unwrap().remove(0).unwrap();
        wait_until("the topic configuration to change", || {
            (self.get_topic_config(topic_name, key)? == value).then_some(())
        });
    }

    pub fn get_topic_config(&self, topic: &str, key: &str) -> Option<String> {
        let (topic, options) = (ResourceSpecifier::Topic(topic), AdminOptions::new());
        let mut configs = block_on(self.admin.describe_configs([&topic], &options)).unwrap();
        configs.remove(0).unwrap().get(key)?.value.clone()
    }

    pub fn increase_partitions(&self, topic: &str, partition_count: usize) {
        let request = NewPartitions::new(topic, partition_count);
        let response = self.admin.create_partitions([&request], &AdminOptions::new());
        block_on(response).unwrap().remove(0).unwrap();
    }

    pub fn delete_topic(&self, topic: &str) {
        block_on(self.admin.delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// Deletes the records of partition 0 before `before_offset`, as retention would.
    pub fn delete_records(&self, topic: &str, before_offset: i64) {
        let offsets = build_partition_0_offset(topic, before_offset);
        block_on(self.admin.delete_records(&offsets, &AdminOptions::new())).unwrap();
    }

    /// Commits `offset` for partition 0, as an external consumer of `group` would.
    pub fn commit_offset(&self, group: &str, topic: &str, offset: i64) {
        let consumer: BaseConsumer = build_client_config().set("group.id", group).create().unwrap();
        let offsets = build_partition_0_offset(topic, offset);
        consumer.commit(&offsets, CommitMode::Sync).unwrap();
    }

    /// Describes the consumer group of the job's last sub-topology.
    fn describe_group(&self) -> Option<GroupDescription> {
        let list = self.admin.inner().fetch_group_list(None, KAFKA_TIMEOUT).ok()?;
        let group = list
            .groups()
            .iter()
            .filter(|group| group.name().starts_with(&self.cluster_name))
            .max_by_key(|group| group.name().len())?;
        let member_count = match group.state() {
            "Empty" => Some(0),
            "Stable" => Some(group.members().len()),
            _ => None,
        };
        Some(GroupDescription { group_id: group.name().to_owned(), member_count })
    }

    /// Waits until the job's group has `expected_count` members, and returns the group id.
    #[track_caller]
    pub fn wait_for_member_count(&self, expected_count: usize) -> String {
        let find_stable_group = || self.describe_group().filter(|group| group.member_count == Some(expected_count));
        wait_until(&format!("{expected_count} group members"), find_stable_group).group_id
    }

    /// The member id of a static member starts with its `group.instance.id`.
    pub fn list_member_ids(&self, group: &str) -> Vec<String> {
        let list = self.admin.inner().fetch_group_list(Some(group), KAFKA_TIMEOUT).unwrap();
        let members = list.groups()[0].members().iter();
        members.map(|member| member.id().to_owned()).collect()
    }

    /// Deletes the job's group, as Kafka does after `offsets.retention.minutes`.
    pub fn expire_group(&self) {
        let group = self.wait_for_member_count(0);
        let response = self.admin.delete_groups(&[&group], &AdminOptions::new());
        block_on(response).unwrap().remove(0).unwrap();
    }
}

impl Drop for TestKafkaAdmin {
    fn drop(&mut self) {
        let Ok(metadata) = self.admin.inner().fetch_metadata(None, KAFKA_TIMEOUT) else {
            return;
        };
        let names = metadata.topics().iter().map(|topic| topic.name());
        let cluster_topics: Vec<_> = names.filter(|name| name.starts_with(&self.cluster_name)).collect();
        if !cluster_topics.is_empty() {
            let _ = block_on(self.admin.delete_topics(&cluster_topics, &AdminOptions::new()));
        }
    }
}
