//! Polls one batch and passes its records to the processor, directly or through the in-flight buffer.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Worker;
use crate::broker::PollItem;
use crate::model::{JobError, current_time_ms};
use crate::runtime::commit_policy::BatchStats;
use crate::runtime::in_flight::InFlightBuffer;
use crate::runtime::{
    AssignedPartition, BatchInterrupt, ProcessResult, Processor, ProcessorContext, ProcessorStatus, SinkResults,
    completion,
};

const PAUSE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// The progress of one poll.
#[derive(Default)]
struct PolledBatch {
    stats: BatchStats,
    /// When its first record arrived.
    start: Option<BatchStart>,
    interrupt: Option<Box<BatchInterrupt>>,
}

#[derive(Clone, Copy)]
struct BatchStart {
    instant: Instant,
    epoch_ms: i64,
}

impl<P: Processor> Worker<'_, P> {
    pub(super) fn process_batch(&mut self) -> Result<Option<BatchInterrupt>, JobError> {
        let mut batch = PolledBatch::default();
        match self.get_max_poll_timeout() {
            None => self.session.consumer.poll_events()?,
            Some(_) if self.is_paused() => {
                self.session.consumer.poll_events()?;
                std::thread::sleep(PAUSE_CHECK_INTERVAL);
            }
            Some(max_timeout) => self.poll_records(max_timeout, &mut batch)?,
        }
        let interrupt = batch.interrupt.or_else(|| self.finish_batch().err());
        if self.has_stop_conditions {
            completion::mark_stopped_partitions(&mut self.assignment, self.job.broker())?;
        }

        let now = Instant::now();
        if let Some(start) = batch.start {
            batch.stats.processing_time = now - start.instant;
            self.metrics.record_batch_duration(batch.stats.processing_time);
        }
        self.commit_policy.record_batch(&batch.stats, self.assignment.is_dirty(), now);
        Ok(interrupt.map(|interrupt| *interrupt))
    }

    /// Returns `None` if the processor or the in-flight buffer applies backpressure.
    fn get_max_poll_timeout(&self) -> Option<Duration> {
        match (&self.in_flight, self.processor.poll_status()) {
            (Some(in_flight), status) => in_flight.limit_poll_timeout(status),
            (None, ProcessorStatus::Ready { max_poll_timeout }) => Some(max_poll_timeout),
            (None, _) => None,
        }
    }

    fn is_paused(&self) -> bool {
        self.sub_topology.kind.admits_events()
            && (self.job.is_draining.load(Ordering::Relaxed) || (self.job.is_paused)())
    }

    fn poll_records(&mut self, max_timeout: Duration, batch: &mut PolledBatch) -> Result<(), JobError> {
        let timeout = self.commit_policy.poll_timeout().min(max_timeout);
        let max_records = self.commit_policy.batch_size().min(self.bisector.remaining_capacity());
        let Self { job, session, processor, in_flight, assignment, bisector, .. } = self;
        let producer = &mut *session.producer;
        session.consumer.poll(timeout, max_records, &mut |item| {
            batch.stats.item_count += 1;
            match item {
                PollItem::Event(event) => {
                    // The consumer can still return records of revoked partitions, and from before a seek.
                    let partition = assignment.find(event.topic, event.partition);
                    let Some(partition) = partition.filter(|partition| event.offset >= partition.fetch_offset) else {
                        return ControlFlow::Continue(());
                    };
                    if let Some(stop) = &mut partition.stop_condition
                        && stop.check_reached(event)
                    {
                        let stop_offset = stop.offset;
                        if partition.fetch_offset < stop_offset {
                            handle_partition_end(partition, stop_offset, in_flight);
                        }
                        return ControlFlow::Continue(());
                    }
                    let now_ms = batch
                        .start
                        .get_or_insert_with(|| BatchStart { instant: Instant::now(), epoch_ms: current_time_ms() })
                        .epoch_ms;
                    batch.stats.record_count += 1;
                    partition.fetch_offset = event.offset + 1;
                    let result = if let Some(in_flight) = in_flight {
                        let context = ProcessorContext { producer, bisector, now_ms };
                        in_flight.dispatch_record(processor, event, partition, &context)
                    } else {
                        bisector.add_record(&partition.topic_partition, event.offset);
                        let mut context = ProcessorContext { producer, bisector, now_ms };
                        processor.process(event, SinkResults::default(), partition, &mut context)
                    };
                    batch.interrupt = result.err();
                }
                PollItem::PartitionEof { topic, partition, offset } => {
                    if let Some(partition) = assignment.find(topic, partition) {
                        let end_offset = partition.stop_condition.map_or(offset, |stop| offset.min(stop.offset));
                        handle_partition_end(partition, end_offset, in_flight);
                    }
                }
                // The restarted worker resolves a valid offset when the partition is assigned.
                PollItem::OffsetOutOfRange { topic, partition } => {
                    let message = format!("the job's offset is out of range in {topic} partition {partition}");
                    batch.interrupt = Some(JobError::Unavailable(message).into());
                }
            }
            if batch.interrupt.is_some() || job.is_stopping.load(Ordering::Relaxed) {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })
    }

    /// Processes the in-flight records that have completed, and punctuates.
    fn finish_batch(&mut self) -> ProcessResult {
        let Self { session, processor, in_flight, assignment, bisector, .. } = self;
        let producer = &mut *session.producer;
        if let Some(in_flight) = in_flight {
            in_flight.process_completed(processor, assignment, producer, bisector)?;
        }
        let now_ms = current_time_ms();
        processor.punctuate(assignment, &mut ProcessorContext { producer, bisector, now_ms })
    }
}

/// Advances `partition` to `end_offset`, after any records that are in flight.
fn handle_partition_end<P: Processor>(
    partition: &mut AssignedPartition,
    end_offset: i64,
    in_flight: &mut Option<InFlightBuffer<P>>,
) {
    partition.fetch_offset = end_offset.max(partition.fetch_offset);
    match in_flight {
        Some(in_flight) => in_flight.push_end_marker(partition, end_offset),
        None => partition.advance_to_end(end_offset),
    }
}
