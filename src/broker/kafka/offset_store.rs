//! A copy of all groups' committed offsets in the compacted topic `<cluster>.positions`.
//!
//! It is written in the same transaction as the offsets, and outlives Kafka's `offsets.retention.minutes`.
//! Every server tails the topic, so reading a job's offsets needs no request.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::admin::KafkaAdmin;
use super::consumer::KafkaConsumer;
use crate::broker::{
    OffsetAndMetadata, OffsetSpec, ProduceError, Producer, REQUEST_TIMEOUT, RecordSender, StateMachine, TopicTailer,
};
use crate::model::{Event, JobError, Record, Topic, TopicPartition, versioned};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredOffset {
    offset: i64,
    #[serde(rename = "note")]
    metadata: String,
}

#[derive(Default)]
struct OffsetsByGroup(HashMap<String, BTreeMap<TopicPartition, OffsetAndMetadata>>);

impl StateMachine for OffsetsByGroup {
    fn apply(&mut self, event: &Event) -> Result<(), String> {
        let (group, topic, index): (String, String, i32) =
            serde_json::from_slice(event.record.key.unwrap_or_default()).map_err(|error| error.to_string())?;
        let partition = TopicPartition { topic, index };
        if let Some(value) = event.record.value {
            let StoredOffset { offset, metadata } = versioned::decode_json(FORMAT_VERSION, value)?;
            self.0.entry(group).or_default().insert(partition, OffsetAndMetadata { offset, metadata });
        } else if let Some(offsets) = self.0.get_mut(&group) {
            offsets.remove(&partition);
            if offsets.is_empty() {
                self.0.remove(&group);
            }
        }
        Ok(())
    }
}

pub struct OffsetStore {
    pub topic: Topic,
    admin: Arc<KafkaAdmin>,
    tailer: Arc<TopicTailer<OffsetsByGroup>>,
    has_caught_up: AtomicBool,
}

impl OffsetStore {
    pub fn start(admin: Arc<KafkaAdmin>, topic: Topic) -> Self {
        let (tailer_admin, partition) = (admin.clone(), TopicPartition::new(&topic.name, 0));
        let tailer = TopicTailer::start(&topic.name, OffsetsByGroup::default(), move |offset| {
            let start_offsets = [(partition.clone(), offset)];
            Ok(Box::new(KafkaConsumer::with_assignment(tailer_admin.clone(), &start_offsets)?))
        });
        Self { topic, admin, tailer, has_caught_up: AtomicBool::new(false) }
    }

    /// Returns the offsets tailed so far, which may lag. Only the first call waits to catch up.
    pub fn get_cached_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError> {
        if !self.has_caught_up.load(Ordering::Relaxed) {
            self.catch_up(OffsetSpec::LastStable, REQUEST_TIMEOUT)?;
        }
        Ok(self.get_group_offsets(group).into_iter().collect())
    }

    /// Returns the offsets after all commits so far, waiting for other groups' open transactions to end.
    pub fn fetch_offsets(
        &self,
        group: &str,
        timeout: Duration,
    ) -> Result<BTreeMap<TopicPartition, OffsetAndMetadata>, JobError> {
        self.catch_up(OffsetSpec::HighWatermark, timeout)?;
        Ok(self.get_group_offsets(group))
    }

    pub fn delete_offsets(&self, group: &str, mut producer: Box<dyn Producer>) -> Result<(), JobError> {
        let offsets = self.fetch_offsets(group, REQUEST_TIMEOUT)?;
        let result = offsets.keys().try_for_each(|partition| send_offset(&mut *producer, 0, group, partition, None));
        result.and_then(|()| producer.flush()).map_err(ProduceError::into_job_error)?;
        self.catch_up(OffsetSpec::LastStable, REQUEST_TIMEOUT)
    }

    fn catch_up(&self, offset_spec: OffsetSpec, timeout: Duration) -> Result<(), JobError> {
        let end_offset = self.admin.list_offsets(&[TopicPartition::new(&self.topic.name, 0)], offset_spec)?[0];
        self.tailer.wait_for_offset(end_offset, timeout)?;
        self.has_caught_up.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn get_group_offsets(&self, group: &str) -> BTreeMap<TopicPartition, OffsetAndMetadata> {
        self.tailer.with_state(|groups| groups.0.get(group).cloned().unwrap_or_default())
    }
}

/// Sends `offset`, or a tombstone for `None`, to the offset store topic, which is `topic_index` in `producer`.
pub fn send_offset(
    producer: &mut dyn RecordSender,
    topic_index: usize,
    group: &str,
    partition: &TopicPartition,
    offset: Option<&OffsetAndMetadata>,
) -> Result<(), ProduceError> {
    let key = serde_json::json!([group, partition.topic, partition.index]).to_string();
    let value = offset.cloned().map(|OffsetAndMetadata { offset, metadata }| {
        versioned::encode_json(FORMAT_VERSION, &StoredOffset { offset, metadata })
    });
    let record = Record { key: Some(key.as_bytes()), value: value.as_deref().map(str::as_bytes), ..Record::default() };
    producer.send(topic_index, 0, &record)
}
