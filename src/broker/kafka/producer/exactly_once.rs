//! Commits outputs and offsets in one Kafka transaction, fenced by the consumer group generation.

use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::Producer as _;

use super::group::{
    GroupProducer, TRANSACTION_REQUEST_TIMEOUT, build_assignment_lost_error, check_membership, is_rebalance_error,
    to_commit_list,
};
use super::timeout_executor::{TimedOut, TimeoutExecutor};
use crate::broker::kafka::native;
use crate::broker::{ClientStatistics, OffsetAndMetadata, ProduceError, Producer, RecordSender, TransactionalProducer};
use crate::model::{JobError, Record, TopicPartition};

pub struct ExactlyOnceProducer {
    inner: GroupProducer,
    in_transaction: bool,
    executor: TimeoutExecutor,
}

impl ExactlyOnceProducer {
    pub fn new(inner: GroupProducer) -> Result<Self, JobError> {
        Ok(Self { inner, in_transaction: false, executor: TimeoutExecutor::start()? })
    }

    fn ensure_transaction(&mut self) -> Result<(), ProduceError> {
        if !self.in_transaction {
            self.classify_error(self.inner.producer.client.begin_transaction())?;
            self.in_transaction = true;
        }
        Ok(())
    }

    fn classify_error(&self, result: KafkaResult<()>) -> Result<(), ProduceError> {
        result.map_err(|error| match &error {
            KafkaError::Transaction(cause) if is_rebalance_error(cause.code()) => {
                ProduceError::Rebalanced(cause.string())
            }
            _ => self.inner.producer.diagnose_failure(error),
        })
    }

    fn send_offsets(&self, offsets: &[(TopicPartition, OffsetAndMetadata)]) -> Result<(), ProduceError> {
        let list = to_commit_list(offsets);
        let metadata = self.inner.consumer.group_metadata().ok_or_else(build_assignment_lost_error)?;
        // Checked after reading the metadata: a loss after this point fails the broker's generation check.
        check_membership(&self.inner.consumer)?;
        // After a broker failure librdkafka can block here forever, ignoring the timeout, and stall the
        // whole group. Offsets that arrive after the timeout are never committed.
        let client = self.inner.producer.client.clone();
        let send = move || client.send_offsets_to_transaction(&list, &metadata, TRANSACTION_REQUEST_TIMEOUT);
        let sent = self.executor.run_with_timeout(TRANSACTION_REQUEST_TIMEOUT, send).map_err(|TimedOut| {
            JobError::Unavailable("cannot commit: the group coordinator does not respond".into())
        })?;
        self.classify_error(sent)
    }
}

impl RecordSender for ExactlyOnceProducer {
    fn send(&mut self, topic_index: usize, partition: i32, record: &Record) -> Result<(), ProduceError> {
        self.ensure_transaction()?;
        self.inner.producer.send(topic_index, partition, record)
    }
}

impl TransactionalProducer for ExactlyOnceProducer {
    fn commit_transaction(&mut self, offsets: &[(TopicPartition, OffsetAndMetadata)]) -> Result<(), ProduceError> {
        assert!(!offsets.is_empty(), "only offsets fence a transaction");
        self.ensure_transaction()?;
        self.inner.send_to_offset_store(offsets)?;
        // Starts sending the records concurrently with the offsets.
        native::flush(self.inner.producer.client.client(), Duration::ZERO);
        self.send_offsets(offsets)?;
        self.inner.producer.flush()?;
        // If this call fails, the transaction may still have committed. Only a job error is safe:
        // the job then restarts from the group's committed offsets.
        if let Err(error) = self.inner.producer.client.commit_transaction(TRANSACTION_REQUEST_TIMEOUT) {
            let cause = self.inner.producer.client.context().append_last_error(format_args!("cannot commit: {error}"));
            return Err(JobError::Unavailable(cause).into());
        }
        self.in_transaction = false;
        Ok(())
    }

    // A producer often fails its next transaction after an abort, so it is recreated instead.
    fn abort_transaction(&mut self) -> Result<(), JobError> {
        if self.in_transaction {
            self.inner.recreate_producer()?;
            self.in_transaction = false;
        }
        Ok(())
    }

    fn take_statistics(&mut self) -> Option<ClientStatistics> {
        self.inner.producer.take_statistics()
    }
}
