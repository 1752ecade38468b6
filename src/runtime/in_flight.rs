//! Buffers input records until the asynchronous sinks have responded to their requests.
//!
//! Only then do a record's offset, topic outputs and dead letter enter the transaction, in input order. So an
//! outage keeps no transaction open, and a commit never passes a record that a sink will reject.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::{
    AssignedPartition, Assignment, BatchInterrupt, Bisector, InputId, JobContext, ProcessResult, Processor,
    ProcessorContext, ProcessorStatus, SinkResults, SubTopology,
};
use crate::broker::RecordSender;
use crate::model::{Event, JobError, OwnedRecord};
use crate::sink::router::{AsyncSink, RejectedOutput, SinkRecord, SinkRouter};

/// The worker stops polling while this many bytes are buffered.
const MAX_BUFFERED_BYTES: usize = 16 << 20;
/// The poll timeout while requests are in flight.
const POLL_TIMEOUT: Duration = Duration::from_millis(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(20);
/// How long a stopping worker waits for responses, so that the next owner need not repeat the requests.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

struct InFlightEntry<S> {
    input: InputId,
    partition: i32,
    offset: i64,
    size_bytes: usize,
    /// `None` for an end-of-partition marker.
    record: Option<InFlightRecord<S>>,
}

struct InFlightRecord<S> {
    record: OwnedRecord,
    state: S,
    dispatched_at_ms: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum BufferState {
    Accepting,
    /// The last buffered record cancels the job.
    Canceling,
    /// A revocation discarded the entries, so the remaining partitions must be read again.
    Invalidated,
}

pub struct InFlightBuffer<'a, P: Processor> {
    job: &'a JobContext,
    sub_topology: &'a SubTopology,
    sinks: SinkRouter,
    entries: VecDeque<InFlightEntry<P::InFlightState>>,
    buffered_bytes: usize,
    first_sequence_number: u64,
    /// By sequence number.
    rejections: HashMap<u64, Vec<RejectedOutput>>,
    state: BufferState,
    shutdown_start: Option<Instant>,
    sink_error: Option<JobError>,
}

fn create_sinks(job: &JobContext) -> Result<SinkRouter, JobError> {
    let settings = &job.server.settings;
    SinkRouter::new(&job.app.id, &job.plan, &settings.search_connections, &settings.http_connections)
}

impl<'a, P: Processor> InFlightBuffer<'a, P> {
    pub fn new(job: &'a JobContext, sub_topology: &'a SubTopology) -> Result<Self, JobError> {
        Ok(Self {
            job,
            sub_topology,
            sinks: create_sinks(job)?,
            entries: VecDeque::new(),
            buffered_bytes: 0,
            first_sequence_number: 0,
            rejections: HashMap::new(),
            state: BufferState::Accepting,
            shutdown_start: None,
            sink_error: None,
        })
    }

    /// Sends the requests of `event`, and buffers it.
    pub fn dispatch_record(
        &mut self,
        processor: &mut P,
        event: &Event,
        partition: &AssignedPartition,
        context: &ProcessorContext,
    ) -> ProcessResult {
        if self.state != BufferState::Accepting {
            return Ok(());
        }
        let sequence_number = self.first_sequence_number + self.entries.len() as u64;
        let mut heap_bytes = 0;
        let result = processor.dispatch(event, partition, context, |sink_record| {
            heap_bytes += sink_record.body.len();
            self.sinks.push(&SinkRecord { sequence_number, ..sink_record });
        })?;
        if result.cancels_job {
            self.state = BufferState::Canceling;
        }
        let record = OwnedRecord::from_record(&event.record);
        heap_bytes += result.heap_bytes + record.estimate_memory_bytes();
        let record = InFlightRecord { record, state: result.state, dispatched_at_ms: context.now_ms };
        self.push_entry(partition, event.offset, heap_bytes, Some(record));
        Ok(())
    }

    pub fn push_end_marker(&mut self, partition: &AssignedPartition, end_offset: i64) {
        if self.state == BufferState::Accepting {
            self.push_entry(partition, end_offset, 0, None);
        }
    }

    fn push_entry(
        &mut self,
        partition: &AssignedPartition,
        offset: i64,
        heap_bytes: usize,
        record: Option<InFlightRecord<P::InFlightState>>,
    ) {
        let size_bytes = heap_bytes + size_of::<InFlightEntry<P::InFlightState>>();
        self.buffered_bytes += size_bytes;
        self.entries.push_back(InFlightEntry {
            input: partition.input,
            partition: partition.index(),
            offset,
            size_bytes,
            record,
        });
    }

    /// Collects the sinks' responses, and processes the oldest records up to the first with an outstanding request.
    pub fn process_completed(
        &mut self,
        processor: &mut P,
        assignment: &mut Assignment,
        producer: &mut dyn RecordSender,
        bisector: &mut Bisector,
    ) -> ProcessResult {
        if self.state == BufferState::Invalidated {
            self.state = BufferState::Accepting;
            return Err(BatchInterrupt::Yield.into());
        }
        // If the worker does not poll its consumer, it must block here instead.
        let is_polling = self.limit_poll_timeout(processor.poll_status()).is_some();
        let is_first_complete =
            !self.entries.is_empty() && self.first_sequence_number < self.get_first_incomplete_sequence_number();
        let timeout = if is_polling || is_first_complete { Duration::ZERO } else { RESPONSE_TIMEOUT };
        for rejection in self.sinks.poll(timeout)? {
            self.rejections.entry(rejection.sequence_number).or_default().push(rejection);
        }
        self.sink_error = self.sinks.persistent_error();

        let first_incomplete = self.get_first_incomplete_sequence_number();
        while bisector.remaining_capacity() > 0
            && self.first_sequence_number < first_incomplete
            && let Some(entry) = self.entries.pop_front()
        {
            let rejections = &self.rejections.remove(&self.first_sequence_number).unwrap_or_default();
            self.first_sequence_number += 1;
            self.buffered_bytes -= entry.size_bytes;
            let topic = &self.sub_topology.input(entry.input).name;
            let partition = (assignment.find(topic, entry.partition)).expect("a revocation clears the buffer");
            let Some(InFlightRecord { record, state, dispatched_at_ms }) = entry.record else {
                partition.advance_to_end(entry.offset);
                continue;
            };
            bisector.add_record(&partition.topic_partition, entry.offset);
            let headers = record.headers();
            let event =
                Event { topic, partition: entry.partition, offset: entry.offset, record: record.as_record(&headers) };
            let mut context = ProcessorContext { producer, bisector, now_ms: dispatched_at_ms };
            processor.process(&event, SinkResults { state, rejections }, partition, &mut context)?;
        }
        Ok(())
    }

    /// The lowest sequence number with an outstanding request, or `u64::MAX`.
    fn get_first_incomplete_sequence_number(&self) -> u64 {
        self.sinks.oldest_in_flight().unwrap_or(u64::MAX)
    }

    /// Returns the maximum timeout of the next poll, or `None` to apply backpressure.
    pub fn limit_poll_timeout(&self, status: ProcessorStatus) -> Option<Duration> {
        let is_accepting = self.state == BufferState::Accepting
            && self.shutdown_start.is_none()
            && self.buffered_bytes < MAX_BUFFERED_BYTES
            && !self.sinks.is_saturated();
        match status {
            ProcessorStatus::Ready { max_poll_timeout } if is_accepting => Some(if self.entries.is_empty() {
                max_poll_timeout
            } else if self.sink_error.is_some() {
                RESPONSE_TIMEOUT
            } else {
                POLL_TIMEOUT
            }),
            _ => None,
        }
    }

    /// An error that a sink is retrying with backoff.
    pub fn sink_error(&self) -> Option<&JobError> {
        self.sink_error.as_ref()
    }

    /// Stops accepting records, and returns whether the worker may exit now.
    pub fn poll_shutdown(&mut self) -> bool {
        let shutdown_start = *self.shutdown_start.get_or_insert_with(Instant::now);
        self.entries.is_empty()
            || self.sinks.is_oldest_delayed()
            || self.sink_error.is_some()
            || shutdown_start.elapsed() >= SHUTDOWN_TIMEOUT
    }

    /// Merges the sinks' last success times with those in the offset metadata, in both directions.
    pub fn sync_success_times(&self, assignment: &mut Assignment) {
        for partition in assignment.iter_mut() {
            self.sinks.merge_success_times(&mut partition.state.metadata.success_times);
        }
    }

    /// Discards all entries. If an abandoned request still reaches a search index, later writes have a higher version.
    pub fn clear(&mut self) -> Result<(), JobError> {
        self.sinks = create_sinks(self.job)?;
        self.entries.clear();
        self.rejections.clear();
        self.buffered_bytes = 0;
        self.state = BufferState::Accepting;
        self.sink_error = None;
        Ok(())
    }

    /// Discards all entries after a revocation. If there were any, the next batch yields to read them again.
    pub fn invalidate(&mut self) -> Result<(), JobError> {
        let needs_rewind = !self.entries.is_empty() || self.state == BufferState::Invalidated;
        self.clear()?;
        if needs_rewind {
            self.state = BufferState::Invalidated;
        }
        Ok(())
    }
}
