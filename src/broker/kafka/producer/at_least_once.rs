//! Commits without transactions: flushes the outputs, then commits the offsets. A failure in between
//! duplicates the outputs.

use rdkafka::consumer::{CommitMode, Consumer as _};

use super::group::{GroupProducer, check_membership, is_rebalance_error, to_commit_list};
use crate::broker::{ClientStatistics, OffsetAndMetadata, ProduceError, Producer, RecordSender, TransactionalProducer};
use crate::model::{JobError, Record, TopicPartition};

pub struct AtLeastOnceProducer(pub GroupProducer);

impl RecordSender for AtLeastOnceProducer {
    fn send(&mut self, topic_index: usize, partition: i32, record: &Record) -> Result<(), ProduceError> {
        self.0.producer.send(topic_index, partition, record)
    }
}

impl TransactionalProducer for AtLeastOnceProducer {
    fn commit_transaction(&mut self, offsets: &[(TopicPartition, OffsetAndMetadata)]) -> Result<(), ProduceError> {
        self.0.producer.flush()?;
        check_membership(&self.0.consumer)?;
        let list = to_commit_list(offsets);
        if let Err(error) = self.0.consumer.commit(&list, CommitMode::Sync) {
            let cause = format!("cannot commit: {error}");
            return Err(match error.rdkafka_error_code() {
                Some(code) if is_rebalance_error(code) => ProduceError::Rebalanced(cause),
                _ => JobError::Unavailable(self.0.consumer.context().append_last_error(cause)).into(),
            });
        }
        // Written last, because only the group commit above detects that this member was fenced.
        let result = self.0.send_to_offset_store(offsets).and_then(|()| self.0.producer.flush());
        Ok(result.map_err(ProduceError::into_job_error)?)
    }

    fn abort_transaction(&mut self) -> Result<(), JobError> {
        self.0.recreate_producer()
    }

    fn take_statistics(&mut self) -> Option<ClientStatistics> {
        self.0.producer.take_statistics()
    }
}
