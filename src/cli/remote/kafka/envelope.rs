//! A whole record as one line of JSON, which `consumer-json` prints and `producer-json` reads.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::api::HeaderPairs;
use crate::format::record_batch::{JsonBytes, ProduceRecord, WireRecord};
use crate::model::Topic;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordEnvelope<'a> {
    topic: Option<Cow<'a, str>>,
    partition: Option<i32>,
    offset: Option<i64>,
    timestamp: Option<i64>,
    key: Option<JsonBytes<'a>>,
    #[serde(default)]
    headers: HeaderPairs<'a>,
    // Required, so that an omitted value is not mistaken for a tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<JsonBytes<'a>>,
}

impl<'a> RecordEnvelope<'a> {
    pub fn from_record(topic: &'a str, partition: i32, offset: i64, record: WireRecord<'a>) -> Self {
        let to_json_bytes = |bytes: &'a Bytes| JsonBytes::from_slice(bytes);
        let headers = record.headers.into_iter();
        Self {
            topic: Some(topic.into()),
            partition: Some(partition),
            offset: Some(offset),
            timestamp: record.timestamp,
            key: record.key.map(to_json_bytes),
            headers: headers.map(|(name, value)| (to_json_bytes(name), value.map(to_json_bytes))).collect(),
            value: record.value.map(to_json_bytes),
        }
    }

    /// If the envelope is from another topic, its partition is recomputed: by key, or for keyless records
    /// from the original partition, which preserves their order.
    pub fn to_produce_record(&self, topic: &Topic) -> ProduceRecord<'_> {
        let is_from_other_topic = self.topic.as_ref().is_some_and(|name| *name != topic.name);
        let key = self.key.as_ref().map(JsonBytes::as_serde_bytes);
        let map_partition = |original_partition| topic.compute_partition(key.map(AsRef::as_ref), original_partition);
        let headers = self.headers.iter();
        ProduceRecord {
            partition: if is_from_other_topic { self.partition.map(map_partition) } else { self.partition },
            record: WireRecord {
                timestamp: self.timestamp,
                key,
                value: self.value.as_ref().map(JsonBytes::as_serde_bytes),
                headers: headers
                    .map(|(name, value)| (name.as_serde_bytes(), value.as_ref().map(JsonBytes::as_serde_bytes)))
                    .collect(),
            },
        }
    }
}
