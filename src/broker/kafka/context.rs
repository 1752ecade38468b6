//! Stores what librdkafka's callbacks report during a poll, for the caller of that poll.

use std::collections::{BTreeSet, VecDeque};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{ClientContext, Message, TopicPartitionList};

use super::security::append_hint;
use super::statistics::StatisticsTracker;
use crate::model::TopicPartition;

#[derive(Default)]
pub struct KafkaClientContext {
    /// The last client error, which often explains a timeout.
    last_error: Mutex<Option<String>>,
    pub delivery_failure: Mutex<Option<DeliveryFailure>>,
    /// The topics of the records that were purged when a transaction failed.
    pub purged_topics: Mutex<BTreeSet<String>>,
    /// The group's rebalance blocks until each of these is acknowledged.
    pub pending_changes: Mutex<VecDeque<AssignmentChange>>,
    pub statistics: Mutex<StatisticsTracker>,
}

#[derive(Clone)]
pub struct DeliveryFailure {
    pub topic: String,
    pub code: RDKafkaErrorCode,
}

pub enum AssignmentChange {
    Assign(Vec<TopicPartition>),
    Revoke(Vec<TopicPartition>),
}

impl DeliveryFailure {
    /// Whether the record was only purged because of another failure.
    pub fn is_purged(&self) -> bool {
        matches!(self.code, RDKafkaErrorCode::PurgeQueue | RDKafkaErrorCode::PurgeInflight)
    }

    /// Higher for failures that are more likely to be the root cause.
    fn rank_as_root_cause(&self) -> (bool, bool) {
        (self.is_rejection(), !self.is_purged())
    }

    /// Whether a record caused the failure, and not the brokers or the network.
    pub fn is_rejection(&self) -> bool {
        matches!(
            self.code,
            RDKafkaErrorCode::MessageSizeTooLarge
                | RDKafkaErrorCode::MessageBatchTooLarge
                | RDKafkaErrorCode::InvalidRecord
                | RDKafkaErrorCode::InvalidTimestamp
        )
    }
}

impl KafkaClientContext {
    /// Appends librdkafka's last error to `cause`, and clears it.
    pub fn append_last_error(&self, cause: impl std::fmt::Display) -> String {
        append_hint(match self.last_error.lock().take() {
            Some(last_error) => format!("{cause}; {last_error}"),
            None => cause.to_string(),
        })
    }
}

impl ClientContext for KafkaClientContext {
    // Debug level only: relevant failures become job errors, which are logged once per job.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility}: {message}");
        if facility == "TXNERR" {
            *self.last_error.lock() = Some(message.to_owned());
        }
    }

    fn stats_raw(&self, json: &[u8]) {
        self.statistics.lock().record_report(json);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{error}: {reason}");
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock() = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for KafkaClientContext {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        let Err((error, message)) = result else {
            return;
        };
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown);
        let failure = DeliveryFailure { topic: message.topic().to_owned(), code };
        if failure.is_purged() {
            self.purged_topics.lock().insert(failure.topic.clone());
        }
        // One failure purges other records too, and their delivery reports may arrive first.
        let mut current = self.delivery_failure.lock();
        if current.as_ref().is_none_or(|current| failure.rank_as_root_cause() > current.rank_as_root_cause()) {
            *current = Some(failure);
        }
    }
}

impl ConsumerContext for KafkaClientContext {
    fn rebalance(&self, _: &BaseConsumer<Self>, event_code: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let elements = list.elements();
        let partitions =
            elements.iter().map(|element| TopicPartition::new(element.topic(), element.partition())).collect();
        self.pending_changes.lock().push_back(match event_code {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => AssignmentChange::Assign(partitions),
            _ => AssignmentChange::Revoke(partitions),
        });
    }
}
