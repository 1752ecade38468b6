//! Loads a fixture of `test-data/formats/kafka` into the test broker, under a new cluster name.
//!
//! The cluster name, the topic ids and the digests of app files are replaced with strings of the same length, so
//! binary records stay valid. Transaction markers are not loaded, so committed offsets are translated.

use std::path::Path;
use std::time::Duration;

use pollster::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::served::support::{Backend, TestServer, wait_until};

#[derive(Deserialize)]
struct KafkaFixture {
    cluster: String,
    topics: Vec<FixtureTopic>,
    offsets: Vec<FixtureOffset>,
}

/// A topic with one partition.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FixtureTopic {
    name: String,
    id: String,
    compacted: bool,
    max_record_bytes: usize,
    records: Vec<FixtureRecord>,
}

/// Each character of a string is one byte.
#[derive(Deserialize)]
struct FixtureRecord {
    offset: i64,
    key: Option<String>,
    value: Option<String>,
    headers: Vec<(String, Option<String>)>,
}

#[derive(Deserialize)]
struct FixtureOffset {
    group: String,
    topic: String,
    offset: i64,
    metadata: String,
}

fn encode_latin1(text: &str) -> Vec<u8> {
    text.chars().map(|character| u8::try_from(character).unwrap()).collect()
}

impl KafkaFixture {
    fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap()
    }

    /// Returns the offset in the loaded `topic_name` that corresponds to `original_offset`.
    fn translate_offset(&self, topic_name: &str, original_offset: i64) -> i64 {
        let topic = self.topics.iter().find(|topic| topic.name == topic_name);
        topic.expect(topic_name).records.partition_point(|record| record.offset < original_offset) as i64
    }

    /// Returns the old and the new digest of each chunk of app files.
    fn compute_chunk_digests(&self) -> impl Iterator<Item = (String, String)> {
        self.topics.iter().flat_map(|topic| &topic.records).filter_map(|record| {
            let old_digest = record.key.as_ref()?.strip_prefix("chunk/1/")?;
            let new_digest = Sha256::digest(encode_latin1(record.value.as_ref()?));
            Some((old_digest.to_owned(), hex::encode(new_digest)))
        })
    }

    /// Returns the old and the new id of each topic.
    fn create_topics(&self, config: &ClientConfig) -> Vec<(String, String)> {
        let admin: AdminClient<DefaultClientContext> = config.create().unwrap();
        // rdkafka has no call for topic ids, and a server describes the internal topics of other clusters only.
        let other_cluster = TestServer::start_new(Backend::Kafka);
        let create_topic = |topic: &FixtureTopic| {
            let max_bytes = topic.max_record_bytes.to_string();
            let new_topic = NewTopic::new(&topic.name, 1, TopicReplication::Fixed(1))
                .set("cleanup.policy", if topic.compacted { "compact" } else { "delete" })
                .set("max.message.bytes", &max_bytes)
                .set("retention.ms", "-1");
            block_on(admin.create_topics([&new_topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
            let description = other_cluster.run_json_command(&format!("kafka topics create --topic={}", topic.name));
            (topic.id.clone(), description["topic"]["id"].as_str().unwrap().to_owned())
        };
        self.topics.iter().map(create_topic).collect()
    }

    fn produce_records(&self, config: &ClientConfig) {
        let producer: BaseProducer = config.clone().set("enable.idempotence", "true").create().unwrap();
        for topic in &self.topics {
            for record in &topic.records {
                let mut value = record.value.clone();
                if topic.name.ends_with(".positions")
                    && let Some(value) = &mut value
                {
                    let (_group, topic_name, _partition): (String, String, i32) =
                        serde_json::from_str(record.key.as_ref().unwrap()).unwrap();
                    let mut committed: Value = serde_json::from_str(value).unwrap();
                    committed["offset"] =
                        json!(self.translate_offset(&topic_name, committed["offset"].as_i64().unwrap()));
                    *value = committed.to_string();
                }
                let headers = record.headers.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
                    let value = value.as_deref().map(encode_latin1);
                    headers.insert(Header { key, value: value.as_ref() })
                });
                let [key, value] = [&record.key, &value].map(|text| text.as_deref().map(encode_latin1));
                let mut message = BaseRecord::<[u8], [u8]>::to(&topic.name).partition(0).headers(headers);
                (message.key, message.payload) = (key.as_deref(), value.as_deref());
                producer.send(message).map_err(|(error, _)| error).unwrap();
            }
        }
        producer.flush(Duration::from_secs(60)).unwrap();
    }

    fn commit_offsets(&self, config: &ClientConfig) {
        for committed in &self.offsets {
            let consumer: BaseConsumer = config.clone().set("group.id", &committed.group).create().unwrap();
            let mut offsets = TopicPartitionList::new();
            let mut partition = offsets.add_partition(&committed.topic, 0);
            partition.set_offset(Offset::Offset(self.translate_offset(&committed.topic, committed.offset))).unwrap();
            partition.set_metadata(&committed.metadata);
            wait_until("the offset commit", || consumer.commit(&offsets, CommitMode::Sync).ok());
        }
    }
}

/// Returns a server, not yet started, whose cluster has the fixture at `path`. Without `has_group_offsets`, the
/// offsets are only in the positions topic, as after Kafka has expired an idle group.
pub fn load_kafka_fixture(path: &Path, has_group_offsets: bool) -> TestServer {
    let server = TestServer::new(Backend::Kafka);
    let broker = server.broker().unwrap();
    let config = ClientConfig::from_iter([("bootstrap.servers".to_owned(), broker.address.clone())]);

    let original_text = std::fs::read_to_string(path).unwrap();
    let old_cluster = KafkaFixture::parse(&original_text).cluster;
    assert_eq!(old_cluster.len(), broker.cluster_name.len());
    let mut text = original_text.replace(&old_cluster, &broker.cluster_name);
    let renamed = KafkaFixture::parse(&text);
    for (old, new) in renamed.compute_chunk_digests().chain(renamed.create_topics(&config)) {
        text = text.replace(&old, &new);
    }

    let fixture = KafkaFixture::parse(&text);
    fixture.produce_records(&config);
    if has_group_offsets {
        fixture.commit_offsets(&config);
    }
    server
}
