//! Finds the input record whose output the broker rejected. No I/O.
//!
//! The broker does not say which record of a transaction it rejected. So the worker repeats the transaction in
//! halves until one input record is left, and the processor then applies the error mode to that record.

use super::{Assignment, SubTopologyKind};
use crate::broker::ProduceError;
use crate::model::{Event, JobError, TopicPartition};
use crate::registry::RecordCoordinates;

/// The broker's rejection of an output record that had passed the local checks.
pub struct TopicRejection {
    pub topic: String,
    pub reason: String,
}

impl TopicRejection {
    fn into_job_error(self) -> JobError {
        let Self { topic, reason } = self;
        ProduceError::Rejected { topic, reason }.into_job_error()
    }
}

struct RejectedInput {
    record: RecordCoordinates,
    rejections: Vec<TopicRejection>,
}

pub struct Bisector {
    kind: SubTopologyKind,
    /// The number of input records in the open transaction, and the first of them.
    record_count: usize,
    first_record: Option<RecordCoordinates>,
    /// One of the next `candidate_count` input records has a rejected output. Zero unless bisecting.
    candidate_count: usize,
    /// A repartition batch with a rejected output. Each of its events gets its own transaction.
    split_batch: Option<RecordCoordinates>,
    rejected_inputs: Vec<RejectedInput>,
}

impl Bisector {
    pub fn new(kind: SubTopologyKind) -> Self {
        Self {
            kind,
            record_count: 0,
            first_record: None,
            candidate_count: 0,
            split_batch: None,
            rejected_inputs: Vec::new(),
        }
    }

    /// Returns the topics that are known to reject the outputs of `event`.
    #[inline]
    pub fn find_rejections(&self, event: &Event) -> &[TopicRejection] {
        let input = self.rejected_inputs.iter().find(|input| input.record.matches(event));
        input.map_or(&[], |input| &input.rejections)
    }

    /// The repartition batch whose events must be committed one at a time.
    pub fn split_batch(&self) -> Option<&RecordCoordinates> {
        self.split_batch.as_ref()
    }

    /// How many more input records the open transaction may contain.
    pub(super) fn remaining_capacity(&self) -> usize {
        match self.candidate_count {
            0 => usize::MAX,
            candidate_count => candidate_count.div_ceil(2) - self.record_count,
        }
    }

    /// Called for each input record that enters the transaction.
    #[inline]
    pub(super) fn add_record(&mut self, partition: &TopicPartition, offset: i64) {
        if self.record_count == 0 {
            self.first_record = Some(RecordCoordinates { partition: partition.clone(), offset });
        }
        self.record_count += 1;
    }

    /// Called after a commit that stored offsets. Drops the rejections that no longer apply.
    pub(super) fn on_offsets_committed(&mut self, assignment: &Assignment) {
        self.first_record = None;
        self.split_batch.take_if(|batch| assignment.is_record_committed(batch));
        // In a split batch, a rejection applies only to the one event that was just committed.
        self.rejected_inputs
            .retain(|input| self.kind != SubTopologyKind::Aggregate && !assignment.is_record_committed(&input.record));
    }

    pub(super) fn on_commit(&mut self) {
        self.candidate_count = self.candidate_count.saturating_sub(self.record_count);
        self.record_count = 0;
    }

    pub(super) fn on_abort(&mut self) {
        self.record_count = 0;
    }

    /// Narrows the search to the open transaction. Fails if the rejection cannot become a record error.
    pub(super) fn on_rejection(&mut self, rejection: TopicRejection, is_egress_topic: bool) -> Result<(), JobError> {
        let Some(record) = self.first_record.take() else {
            return Err(rejection.into_job_error());
        };
        self.candidate_count = self.record_count;
        if self.record_count != 1 {
            return Ok(());
        }
        // Outbox and retry workers write only dead letters to egress topics, and no error mode applies to those.
        if !is_egress_topic || matches!(self.kind, SubTopologyKind::Outbox | SubTopologyKind::Retry) {
            return Err(rejection.into_job_error());
        }
        if self.kind == SubTopologyKind::Aggregate && self.split_batch.as_ref() != Some(&record) {
            self.split_batch = Some(record);
        } else if let Some(input) = self.rejected_inputs.iter_mut().find(|input| input.record == record) {
            input.rejections.push(rejection);
        } else {
            self.rejected_inputs.push(RejectedInput { record, rejections: vec![rejection] });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reject_transaction(bisector: &mut Bisector) -> Result<(), JobError> {
        let rejection = TopicRejection { topic: "out".into(), reason: "invalid".into() };
        let result = bisector.on_rejection(rejection, true);
        bisector.on_abort();
        result
    }

    #[test]
    fn finds_the_rejected_record_in_few_aborts() {
        let (mut random, partition) = (fastrand::Rng::with_seed(3), TopicPartition::new("in", 0));
        for _ in 0..200 {
            let total_count = random.usize(1..2000);
            let rejected_offset = random.usize(..total_count);
            let mut bisector = Bisector::new(SubTopologyKind::Ingest);
            let (mut committed_offset, mut abort_count) = (0, 0);
            while bisector.rejected_inputs.is_empty() {
                let record_count = bisector.remaining_capacity().min(total_count - committed_offset);
                let offsets = committed_offset..committed_offset + record_count;
                (offsets.clone()).for_each(|offset| bisector.add_record(&partition, offset as i64));
                if offsets.contains(&rejected_offset) {
                    reject_transaction(&mut bisector).unwrap();
                    abort_count += 1;
                } else {
                    bisector.on_commit();
                    committed_offset = offsets.end;
                }
            }
            assert_eq!(bisector.rejected_inputs[0].record.offset, rejected_offset as i64);
            assert!(abort_count <= 13, "{abort_count} aborts for {total_count} records");
        }
    }

    #[test]
    fn repartition_batch_is_split_before_an_event_is_rejected() {
        let mut bisector = Bisector::new(SubTopologyKind::Aggregate);
        for expected_count in [0, 1] {
            bisector.add_record(&TopicPartition::new("repartition", 0), 7);
            reject_transaction(&mut bisector).unwrap();
            assert_eq!(bisector.split_batch().map(|batch| batch.offset), Some(7));
            assert_eq!(bisector.rejected_inputs.len(), expected_count);
        }
    }

    #[test]
    fn rejection_without_an_input_record_is_a_job_error() {
        assert!(reject_transaction(&mut Bisector::new(SubTopologyKind::Aggregate)).is_err());
    }
}
