//! The interface between the worker loop and the per-record logic of a sub-topology.

use std::time::Duration;

use super::{AssignedPartition, Assignment, Bisector};
use crate::broker::{ProduceError, RecordSender};
use crate::model::{Event, JobError, TopicPartition};
use crate::registry::Cancellation;
use crate::sink::router::{RejectedOutput, SinkRecord};

/// A commit contains all records appended to the producer and the state of each dirty partition. Without a dirty
/// partition there is no commit, so a processor that appends must advance a partition or mark it dirty.
pub trait Processor {
    /// What [`Self::dispatch`] passes to [`Self::process`]. The default value if the record was not dispatched.
    type InFlightState: Default;

    /// Passes the record's requests for asynchronous sinks to `send`, which assigns their sequence numbers.
    /// Called only if the sub-topology has such sinks; [`Self::process`] then follows once all have responded.
    fn dispatch(
        &mut self,
        _event: &Event,
        _partition: &AssignedPartition,
        _context: &ProcessorContext,
        _send: impl FnMut(SinkRecord),
    ) -> Result<DispatchResult<Self::InFlightState>, JobError> {
        Ok(DispatchResult::from_state(Default::default()))
    }

    /// Appends the record's outputs to the transaction and advances `partition` past it.
    /// Records arrive in offset order, and arrive again only after a rewind or a [`BatchInterrupt::Yield`].
    fn process(
        &mut self,
        event: &Event,
        results: SinkResults<Self::InFlightState>,
        partition: &mut AssignedPartition,
        context: &mut ProcessorContext,
    ) -> ProcessResult;

    /// Does time-driven work. Called after every poll, including an empty one.
    fn punctuate(&mut self, assignment: &mut Assignment, context: &mut ProcessorContext) -> ProcessResult;

    /// Appends buffered records before a commit. `is_final` if the worker exits after that commit.
    fn flush(
        &mut self,
        _assignment: &mut Assignment,
        _producer: &mut dyn RecordSender,
        _is_final: bool,
    ) -> Result<(), ProduceError> {
        Ok(())
    }

    fn on_lifecycle_event(&mut self, event: LifecycleEvent) -> Result<(), JobError>;

    fn poll_status(&self) -> ProcessorStatus;
}

pub struct ProcessorContext<'a> {
    /// Appends to the open transaction.
    pub producer: &'a mut dyn RecordSender,
    pub bisector: &'a Bisector,
    /// The processing time in epoch milliseconds. For a dispatched record, the time of its dispatch.
    pub now_ms: i64,
}

pub struct DispatchResult<S> {
    pub state: S,
    /// The heap size of `state`, which counts toward the in-flight limit.
    pub heap_bytes: usize,
    /// Whether the record will cancel the job, so that no later record may be dispatched.
    pub cancels_job: bool,
}

impl<S> DispatchResult<S> {
    /// For a `state` without heap allocations.
    pub fn from_state(state: S) -> Self {
        Self { state, heap_bytes: 0, cancels_job: false }
    }
}

/// The result of a record's requests to asynchronous sinks.
#[derive(Default)]
pub struct SinkResults<'a, S> {
    pub state: S,
    /// The requests that failed. All others succeeded.
    pub rejections: &'a [RejectedOutput],
}

#[derive(Clone, Copy)]
pub enum LifecycleEvent<'a> {
    /// Precedes the partition's first record.
    Assigned(&'a TopicPartition),
    /// Another worker already owns the partitions. No transaction is open.
    Revoked(&'a [TopicPartition]),
    Committed,
    /// All work since the last commit is discarded, and its records will be read again.
    Rewound,
    /// Follows the final commit of a clean shutdown.
    Closed,
}

/// Unless it is `Ready`, the worker polls no records, but stays in its group, punctuates and commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessorStatus {
    /// A poll may block for `max_poll_timeout`. A long timeout saves wake-ups, which dominate an idle job's CPU time.
    Ready { max_poll_timeout: Duration },
    /// The processor has work left for [`Processor::punctuate`].
    Busy,
    /// The processor is restoring state stores, and the job does not count as running.
    Restoring,
}

impl ProcessorStatus {
    /// Ready, and needs no punctuation while there are no records.
    pub const READY: Self = Self::Ready { max_poll_timeout: Duration::MAX };
    /// Ready, and needs punctuation at least every 100 ms.
    pub const READY_WITH_PUNCTUATION: Self = Self::Ready { max_poll_timeout: Duration::from_millis(100) };
}

/// Why a batch was not processed to its end.
pub enum BatchInterrupt {
    /// The worker commits what was processed, and the job is canceled.
    Cancel(Cancellation),
    /// The worker commits what was processed, and reads the rest again.
    Yield,
    Error(ProduceError),
}

/// Boxed to keep the per-record return value small.
pub type ProcessResult<T = ()> = Result<T, Box<BatchInterrupt>>;

impl From<ProduceError> for Box<BatchInterrupt> {
    fn from(error: ProduceError) -> Self {
        Box::new(BatchInterrupt::Error(error))
    }
}

impl From<JobError> for Box<BatchInterrupt> {
    fn from(error: JobError) -> Self {
        ProduceError::from(error).into()
    }
}
