//! Appends the record batches that a client sends, reusing one producer per HTTP connection.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::admin::Admin;
use crate::api::{ApiError, ProduceResponse};
use crate::broker::Producer;
use crate::format::record_batch::{self, ProduceRecord};
use crate::model::{Record, Topic, current_time_ms, estimate_record_size};

/// How long a topic's partition count and limits are cached.
const METADATA_MAX_AGE: Duration = Duration::from_secs(20);

/// One HTTP connection's producer, which is closed with the connection.
#[derive(Default)]
pub struct ConnectionProducer(Mutex<Option<TopicProducer>>);

struct TopicProducer {
    topic: Topic,
    described_at: Instant,
    producer: Box<dyn Producer>,
}

impl Drop for ConnectionProducer {
    fn drop(&mut self) {
        // Closing a Kafka client blocks, which would stall the other connections.
        if let Some(topic_producer) = self.0.get_mut().take() {
            std::thread::spawn(move || drop(topic_producer));
        }
    }
}

impl ConnectionProducer {
    /// Stores `batch` durably, up to the first record that the topic would reject.
    pub fn append_batch(&self, admin: &Admin, topic_name: &str, batch: &[u8]) -> Result<ProduceResponse, ApiError> {
        admin.check_writable(topic_name)?;
        let mut slot = self.0.lock();
        // Taken out of the slot, so that the next batch gets a new producer after an error.
        let mut topic_producer = TopicProducer::reuse_or_create(slot.take(), admin, topic_name)?;
        let TopicProducer { topic, producer, .. } = &mut topic_producer;
        let mut response = ProduceResponse::default();
        for decoded in record_batch::decode_values::<ProduceRecord>(batch) {
            let result = match decoded {
                Ok(ProduceRecord { partition, record }) => {
                    record.with_record(|record| {
                        match validate_and_partition(record, partition, topic, admin.limits.event_bytes) {
                            Ok(partition) => producer.send(0, partition, record).map(Ok),
                            Err(rejection) => Ok(Err(rejection)),
                        }
                    })?
                }
                Err(error) => Err(format!("it is not in the format {}: {error}", record_batch::CONTENT_TYPE)),
            };
            response.rejection = result.err();
            if response.rejection.is_some() {
                break;
            }
            response.stored_count += 1;
        }
        producer.flush()?;
        *slot = Some(topic_producer);
        Ok(response)
    }
}

impl TopicProducer {
    fn reuse_or_create(cached: Option<Self>, admin: &Admin, topic_name: &str) -> Result<Self, ApiError> {
        let cached = match cached.filter(|cached| cached.topic.name == topic_name) {
            Some(cached) if cached.described_at.elapsed() < METADATA_MAX_AGE => return Ok(cached),
            stale => stale,
        };
        let topic = admin.broker.describe_topic(topic_name)?;
        let producer = match cached {
            Some(cached) if cached.topic == topic => cached.producer,
            _ => admin.broker.create_producer(std::slice::from_ref(&topic))?,
        };
        Ok(Self { topic, described_at: Instant::now(), producer })
    }
}

/// Returns the record's partition, or why it is invalid. A broker would reject the whole batch instead.
fn validate_and_partition(
    record: &Record,
    requested_partition: Option<i32>,
    topic: &Topic,
    max_event_bytes: usize,
) -> Result<i32, String> {
    let Topic { name, partition_count, max_record_bytes, .. } = topic;
    if record.value.is_some_and(|value| value.len() > max_event_bytes) {
        return Err(format!("it is larger than {max_event_bytes} bytes (limit `eventBytes`)"));
    }
    if estimate_record_size(record) > *max_record_bytes {
        return Err(format!(
            "topic {name:?} accepts at most {max_record_bytes} bytes per record (its `max.message.bytes`)"
        ));
    }
    if topic.compacted && record.key.is_none() {
        return Err(format!("topic {name:?} is compacted, so each record needs a key"));
    }
    if (record.timestamp.zip(topic.max_ahead_ms))
        .is_some_and(|(timestamp, max_ahead_ms)| timestamp - current_time_ms() > max_ahead_ms)
    {
        return Err(format!(
            "its timestamp is too far ahead for topic {name:?} (its `message.timestamp.after.max.ms`)"
        ));
    }
    match requested_partition {
        None => Ok(topic.compute_partition(record.key, 0)),
        Some(partition) if (0..*partition_count).contains(&partition) => Ok(partition),
        Some(partition) => {
            Err(format!("topic {name:?} has no partition {partition}, only 0 to {}", partition_count - 1))
        }
    }
}
