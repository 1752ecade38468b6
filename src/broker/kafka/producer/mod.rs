//! The librdkafka producer: sends records, applies backpressure and classifies delivery failures.

mod at_least_once;
mod exactly_once;
mod group;
mod timeout_executor;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, Producer as _};
use rdkafka::types::RDKafkaErrorCode;

pub use self::at_least_once::AtLeastOnceProducer;
pub use self::exactly_once::ExactlyOnceProducer;
pub use self::group::GroupProducer;
use super::admin::KafkaAdmin;
use super::config;
use super::context::{DeliveryFailure, KafkaClientContext};
use super::native::{self, TopicHandle};
use super::security::TokenRegistration;
use crate::broker::{ClientStatistics, ProduceError, Producer, REQUEST_TIMEOUT, RecordSender};
use crate::model::{JobError, Record, Topic, estimate_record_size};

const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(20);
const QUEUE_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long to wait for the remaining delivery reports after a failure.
const DELIVERY_REPORT_TIMEOUT: Duration = Duration::from_millis(500);

/// A soft limit on queued bytes. librdkafka's own limit must be higher, to admit the largest record.
const BACKPRESSURE_BYTES: usize = 4 << 20;
const BACKPRESSURE_CHECK_BYTES: usize = BACKPRESSURE_BYTES / 16;

pub struct KafkaProducer {
    /// The records and bytes sent since the queue length was last checked.
    unchecked_records: usize,
    unchecked_bytes: usize,
    topics: Vec<(String, TopicHandle)>,
    _token_registration: Option<TokenRegistration>,
    pub client: Arc<BaseProducer<KafkaClientContext>>,
}

impl KafkaProducer {
    /// Creates a non-transactional producer.
    pub fn with_defaults(admin: &KafkaAdmin, topics: &[Topic]) -> Result<Self, JobError> {
        Self::new(admin, &config::build_producer_config(&admin.settings, topics, None), topics)
    }

    pub fn new(admin: &KafkaAdmin, config: &ClientConfig, topics: &[Topic]) -> Result<Self, JobError> {
        let client: BaseProducer<KafkaClientContext> = config
            .create_with_context(KafkaClientContext::default())
            .map_err(|error| JobError::Misconfigured(format!("cannot create a Kafka producer: {error}")))?;
        let _token_registration = admin.register_client(client.client())?;
        let handles = topics.iter().map(|Topic { name, .. }| {
            let handle = TopicHandle::new(client.client(), name);
            Ok((name.clone(), handle.ok_or_else(|| JobError::MissingTopic(name.clone()))?))
        });
        let producer = Self {
            unchecked_records: 0,
            unchecked_bytes: 0,
            topics: handles.collect::<Result<_, JobError>>()?,
            _token_registration,
            client: Arc::new(client),
        };
        // librdkafka requests a producer id after a metadata response from a known broker, or else after
        // 500 ms. The first response only discovers the brokers, so two requests avoid the delay.
        let topic = topics.first().map(|topic| topic.name.as_str());
        let fetch_metadata = || producer.client.client().fetch_metadata(topic, REQUEST_TIMEOUT);
        match fetch_metadata().and_then(|_| fetch_metadata()) {
            Ok(_) => Ok(producer),
            Err(error) => Err(producer.diagnose_failure(error).into_job_error()),
        }
    }

    pub fn take_statistics(&self) -> Option<ClientStatistics> {
        self.client.poll(Duration::ZERO);
        self.client.context().statistics.lock().take_delta()
    }

    fn get_delivery_failure(&self) -> Option<DeliveryFailure> {
        self.client.context().delivery_failure.lock().clone()
    }

    /// Flushes for up to `timeout` and handles delivery reports. Returns whether the queue is empty.
    fn try_flush(&self, timeout: Duration) -> bool {
        let is_flushed = native::flush(self.client.client(), timeout);
        // Each poll serves one event.
        for _ in 0..if is_flushed { 1 } else { 64 } {
            self.client.poll(Duration::ZERO);
        }
        is_flushed
    }

    /// Blocks while more than `BACKPRESSURE_BYTES` are queued, estimated from the average size of recent records.
    fn apply_backpressure(&mut self, record: &Record) {
        self.unchecked_records += 1;
        self.unchecked_bytes += estimate_record_size(record);
        if self.unchecked_bytes >= BACKPRESSURE_CHECK_BYTES {
            let max_in_flight = (BACKPRESSURE_BYTES * self.unchecked_records / self.unchecked_bytes).max(2);
            (self.unchecked_records, self.unchecked_bytes) = (0, 0);
            while self.client.in_flight_count() as usize > max_in_flight && self.get_delivery_failure().is_none() {
                self.try_flush(QUEUE_POLL_INTERVAL);
            }
        }
    }

    /// Finds the root cause of a failure in the delivery reports, falling back to `first_error`.
    pub fn diagnose_failure(&self, first_error: impl std::fmt::Display) -> ProduceError {
        let deadline = Instant::now() + DELIVERY_REPORT_TIMEOUT;
        while !self.try_flush(QUEUE_POLL_INTERVAL) && Instant::now() < deadline {}
        let cause = match self.get_delivery_failure() {
            Some(failure) if failure.is_rejection() => {
                return ProduceError::Rejected { topic: failure.topic, reason: failure.code.to_string() };
            }
            // A missing ACL fails the whole transaction, and librdkafka does not report for which topic.
            Some(failure) if failure.is_purged() => {
                let topics = self.client.context().purged_topics.lock();
                let topics = Vec::from_iter(topics.iter().map(|topic| format!("{topic:?}")));
                format!("cannot write to topic {}", topics.join(" or "))
            }
            Some(DeliveryFailure { topic, code }) => format!("cannot write to topic {topic:?}: {code}"),
            None => format!("cannot write to Kafka: {first_error}"),
        };
        JobError::Unavailable(self.client.context().append_last_error(cause)).into()
    }
}

impl RecordSender for KafkaProducer {
    fn send(&mut self, topic_index: usize, partition: i32, record: &Record) -> Result<(), ProduceError> {
        self.apply_backpressure(record);
        let (name, handle) = &self.topics[topic_index];
        loop {
            match native::produce(self.client.client(), handle, partition, record) {
                Ok(()) => return Ok(()),
                // Queued records are eventually delivered or time out, which frees capacity.
                Err(RDKafkaErrorCode::QueueFull) if self.get_delivery_failure().is_none() => {
                    self.try_flush(QUEUE_POLL_INTERVAL);
                }
                Err(code @ RDKafkaErrorCode::MessageSizeTooLarge) => {
                    return Err(ProduceError::Rejected { topic: name.clone(), reason: code.to_string() });
                }
                Err(code) => return Err(self.diagnose_failure(format_args!("topic {name:?}: {code}"))),
            }
        }
    }
}

impl Producer for KafkaProducer {
    fn flush(&mut self) -> Result<(), ProduceError> {
        loop {
            let is_flushed = self.try_flush(FLUSH_POLL_INTERVAL);
            if let Some(failure) = self.get_delivery_failure() {
                return Err(self.diagnose_failure(failure.code));
            }
            if let Some((_, cause)) = self.client.client().fatal_error() {
                return Err(self.diagnose_failure(cause));
            }
            if is_flushed {
                return Ok(());
            }
        }
    }
}
