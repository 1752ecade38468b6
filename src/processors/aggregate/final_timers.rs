//! Stops each aggregate partition of a bounded job once its last events are processed and their completion
//! delays have expired.

use std::time::{Duration, Instant};

use crate::model::{Event, JobError, TopicPartition};
use crate::runtime::{AssignedPartition, Assignment, JobContext, SubTopology};
use crate::state::StateManager;

/// The interval between checks of whether the ingresses have stopped.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct FinalTimers<'a> {
    job: &'a JobContext,
    aggregate: &'a SubTopology,
    max_delay_ms: i64,
    next_check_at: Instant,
    /// Set once the ingresses have stopped.
    partition_ends: Option<Vec<PartitionEnd>>,
}

struct PartitionEnd {
    partition: TopicPartition,
    end_offset: i64,
    /// When `end_offset` was first seen committed.
    reached_at_ms: Option<i64>,
}

impl<'a> FinalTimers<'a> {
    pub fn new(job: &'a JobContext, aggregate: &'a SubTopology) -> Self {
        let delays = job.plan.operations.iter().map(|operation| operation.delay_ms);
        Self {
            job,
            aggregate,
            max_delay_ms: delays.max().unwrap_or(0),
            next_check_at: Instant::now(),
            partition_ends: None,
        }
    }

    /// Extends the partition's end past `record`, because a replay can add events after the ingresses have stopped.
    pub fn on_record(&mut self, record: &Event, partition: &mut AssignedPartition) {
        partition.state.metadata.has_stopped = false;
        for end in self.partition_ends.iter_mut().flatten() {
            if end.partition.index == record.partition && record.offset >= end.end_offset {
                (end.end_offset, end.reached_at_ms) = (record.offset + 1, None);
            }
        }
    }

    /// Marks the finished partitions as stopped. Call it only after all expired timers have fired.
    pub fn stop_finished_partitions(
        &mut self,
        assignment: &mut Assignment,
        stores: &mut StateManager,
        now_ms: i64,
    ) -> Result<(), JobError> {
        if self.partition_ends.is_none() && Instant::now() >= self.next_check_at {
            if self.job.topology.ingest.has_stopped(self.job.broker())? {
                let end_offsets = self.aggregate.fetch_end_offsets(self.job.broker())?;
                let ends = (self.aggregate.input_partitions().into_iter().zip(end_offsets))
                    .map(|(partition, end_offset)| PartitionEnd { partition, end_offset, reached_at_ms: None });
                self.partition_ends = Some(ends.collect());
            }
            self.next_check_at = Instant::now() + STOP_CHECK_INTERVAL;
        }
        for end in self.partition_ends.iter_mut().flatten() {
            if let Some(partition) = assignment.find(&end.partition.topic, end.partition.index)
                && partition.committed().next_offset >= end.end_offset
            {
                let cutoff_ms = end.reached_at_ms.get_or_insert(now_ms).saturating_add(self.max_delay_ms);
                let earliest_deadline = stores.store_mut(partition.index()).get_earliest_deadline();
                if earliest_deadline.is_none_or(|deadline_ms| deadline_ms > cutoff_ms) {
                    partition.mark_stopped();
                }
            }
        }
        Ok(())
    }
}
