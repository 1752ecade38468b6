//! The loop of one worker thread: handle rebalances, poll, process, commit.

mod poll;
mod rebalance;

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::commit_policy::CommitPolicy;
use super::in_flight::InFlightBuffer;
use super::{
    Assignment, BatchInterrupt, Bisector, JobContext, LifecycleEvent, Processor, ProcessorStatus, SubTopology,
    SubTopologyKind, TopicRejection, WorkerContext, WorkerMetrics, completion,
};
use crate::broker::{GroupConfig, GroupSession, ProduceError};
use crate::model::JobError;
use crate::registry::Cancellation;

/// Exceeds the time for which dead members can delay a rebalance. A join that takes this long may never complete.
const JOIN_TIMEOUT: Duration = Duration::from_secs(45);
/// A topic's id is verified after this long without a commit. Recreating a topic and fetching from it takes longer.
const INPUT_IDLE_THRESHOLD: Duration = Duration::from_millis(250);
/// A restore is reported as [`WorkerStatus::Restoring`] only after this time.
const RESTORE_REPORT_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkerStatus {
    /// The worker has not yet joined its group, restored its state and committed each partition that has a backlog.
    Starting,
    Running,
    /// The worker has been restoring state stores for more than five seconds.
    Restoring,
    /// An asynchronous sink is failing, and the worker retries with backoff.
    Degraded(JobError),
}

/// `Ok(None)` if the worker was told to stop, `Ok(Some(_))` if it cancels the job.
pub type WorkerResult = Result<Option<Cancellation>, JobError>;

/// Returns the error for a worker that reads an offset or a record from a later epoch.
pub fn build_superseded_error() -> JobError {
    JobError::Fenced("a later deployment has superseded this one".to_owned())
}

pub struct Worker<'a, P: Processor> {
    job: &'a JobContext,
    sub_topology: &'a SubTopology,
    metrics: &'a WorkerMetrics,
    session: GroupSession,
    processor: P,
    /// Set if the sub-topology has asynchronous sinks.
    in_flight: Option<InFlightBuffer<'a, P>>,
    assignment: Assignment,
    commit_policy: CommitPolicy,
    bisector: Bisector,
    has_joined: bool,
    /// Whether any partition assigned so far has a `stopAt`.
    has_stop_conditions: bool,
    /// Indexed by input.
    last_commit_times: Vec<Option<Instant>>,
    restore_start: Option<Instant>,
}

impl<'a, P: Processor> Worker<'a, P> {
    /// Runs until the job stops or is canceled, and commits the preceding records in both cases.
    pub fn run(context: &'a WorkerContext, processor: P) -> WorkerResult {
        let mut worker = Self::join_group(context, processor)?;
        let (mut reported_status, start) = (WorkerStatus::Starting, Instant::now());
        loop {
            if !worker.has_joined && start.elapsed() > JOIN_TIMEOUT {
                return Err(JobError::Unavailable(format!(
                    "consumer group {:?} did not assign partitions within {JOIN_TIMEOUT:?}; if this \
                     persists, look for an unresponsive member",
                    worker.sub_topology.group
                )));
            }
            match worker.run_once() {
                Ok(ControlFlow::Break(cancellation)) => {
                    worker.processor.on_lifecycle_event(LifecycleEvent::Closed)?;
                    return Ok(cancellation);
                }
                Ok(ControlFlow::Continue(())) => {}
                Err(error) => worker.recover_from(error)?,
            }
            let status = worker.poll_status();
            if status != reported_status {
                reported_status = status.clone();
                (context.on_status)(status);
            }
        }
    }

    fn join_group(context: &'a WorkerContext, processor: P) -> Result<Self, JobError> {
        let WorkerContext { job, sub_topology, worker_index, .. } = *context;
        let in_flight = (sub_topology.has_async_sinks).then(|| InFlightBuffer::new(job, sub_topology));
        let in_flight = in_flight.transpose()?;
        // Replay workers are never static members, because they are short-lived. They always use transactions, because
        // a resolution that is stored without its outputs would lose the event.
        let is_replay = sub_topology.kind == SubTopologyKind::Replay;
        let session = job.broker().join_group(&GroupConfig {
            group_id: &sub_topology.group,
            member_name: &format!("{}.{worker_index}", job.server.settings.server_id),
            inputs: &sub_topology.inputs,
            outputs: sub_topology.outputs.topics(),
            is_static: job.server.settings.is_static_member && !is_replay,
            at_least_once: job.plan.settings.is_at_least_once && !is_replay,
        })?;
        Ok(Self {
            job,
            sub_topology,
            metrics: &context.metrics,
            session,
            processor,
            in_flight,
            assignment: Assignment::default(),
            commit_policy: CommitPolicy::new(Instant::now()),
            bisector: Bisector::new(sub_topology.kind),
            has_joined: false,
            has_stop_conditions: false,
            last_commit_times: vec![None; sub_topology.inputs.len()],
            restore_start: None,
        })
    }

    fn poll_status(&mut self) -> WorkerStatus {
        if self.processor.poll_status() == ProcessorStatus::Restoring {
            let restore_start = self.restore_start.get_or_insert_with(Instant::now);
            return match restore_start.elapsed() > RESTORE_REPORT_DELAY {
                true => WorkerStatus::Restoring,
                false => WorkerStatus::Starting,
            };
        }
        self.restore_start = None;
        match self.in_flight.as_ref().and_then(InFlightBuffer::sink_error) {
            Some(error) => WorkerStatus::Degraded(error.clone()),
            None if self.has_joined && self.assignment.has_committed_all() => WorkerStatus::Running,
            None => WorkerStatus::Starting,
        }
    }

    /// Processes one batch, and commits if that is due. Breaks after the final commit.
    fn run_once(&mut self) -> Result<ControlFlow<Option<Cancellation>>, ProduceError> {
        if !self.commit_policy.is_transaction_open() {
            self.metrics.record_client_statistics(&mut self.session);
            self.handle_rebalances()?;
        }
        let (cancellation, has_yielded) = match self.process_batch()? {
            None => (None, false),
            Some(BatchInterrupt::Yield) => (None, true),
            Some(BatchInterrupt::Cancel(cancellation)) => (Some(cancellation), false),
            Some(BatchInterrupt::Error(error)) => return Err(error),
        };
        let cancellation = cancellation
            .or_else(|| (self.job.error_budget.as_ref()?).check_assignment(self.sub_topology.kind, &self.assignment));
        let is_final = cancellation.is_some()
            || (self.job.is_stopping.load(Ordering::Relaxed)
                && self.in_flight.as_mut().is_none_or(InFlightBuffer::poll_shutdown));
        if is_final || has_yielded || self.is_commit_due() {
            self.commit(is_final).inspect_err(|error| {
                if !matches!(error, ProduceError::Rebalanced(_)) {
                    self.metrics.record_commit_failure();
                }
            })?;
        }
        if has_yielded {
            self.session.consumer.seek(&self.assignment.rewind())?;
        }
        if is_final {
            return Ok(ControlFlow::Break(cancellation));
        }
        if self.has_stop_conditions {
            let offsets = completion::take_seek_offsets(&mut self.assignment, self.job.broker())?;
            self.session.consumer.seek(&offsets)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn is_commit_due(&self) -> bool {
        (self.commit_policy.is_transaction_open() && self.bisector.remaining_capacity() == 0)
            || self.commit_policy.is_commit_due(Instant::now())
    }

    fn commit(&mut self, is_final: bool) -> Result<(), ProduceError> {
        let start = Instant::now();
        self.verify_idle_inputs()?;
        if let Some(in_flight) = &self.in_flight {
            in_flight.sync_success_times(&mut self.assignment);
        }
        let transaction = &mut *self.session.producer;
        self.processor.flush(&mut self.assignment, transaction, is_final)?;
        let offsets = self.assignment.encode_dirty_offsets();
        if !offsets.is_empty() {
            transaction.commit_transaction(&offsets)?;
            self.assignment.mark_committed();
            self.bisector.on_offsets_committed(&self.assignment);
            self.processor.on_lifecycle_event(LifecycleEvent::Committed)?;
            self.metrics.record_commit_duration(start.elapsed());
        }
        self.bisector.on_commit();
        self.commit_policy.end_transaction(Instant::now());
        self.metrics.publish();
        Ok(())
    }

    /// The Kafka client silently continues at its old offsets in a recreated topic, and those events would be
    /// processed again once the job notices. So this compares the id of each topic that has been idle.
    fn verify_idle_inputs(&mut self) -> Result<(), JobError> {
        if self.sub_topology.kind.reads_internal_topic() {
            return Ok(());
        }
        let (now, mut idle_topics) = (Instant::now(), Vec::new());
        for partition in self.assignment.iter().filter(|partition| partition.is_dirty()) {
            let last_commit = self.last_commit_times[partition.input.index()].replace(now);
            if last_commit.is_none_or(|last_commit| now - last_commit >= INPUT_IDLE_THRESHOLD) {
                idle_topics.push(self.sub_topology.input(partition.input));
            }
        }
        if idle_topics.is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(idle_topics.iter().map(|topic| topic.name.as_str()));
        let current_topics = self.job.broker().describe_topics(&names)?;
        match idle_topics.iter().zip(current_topics).find(|(known, current)| known.id != current.id) {
            Some((topic, _)) => Err(JobError::Unavailable(format!("topic {:?} was recreated", topic.name))),
            None => Ok(()),
        }
    }

    /// Rewinds to the last commit if `error` is known to have committed nothing, and fails otherwise.
    fn recover_from(&mut self, error: ProduceError) -> Result<(), JobError> {
        tracing::debug!(app = self.job.app.name, "rewinding to the last commit: {error}");
        let outputs = &self.sub_topology.outputs;
        match error {
            ProduceError::Rebalanced(_) => {}
            ProduceError::Rejected { topic, reason } if outputs.topics().iter().any(|output| output.name == topic) => {
                // If the topic's settings have changed, restarted workers find the record without bisecting.
                self.sub_topology.verify_topics_unchanged(self.job.broker())?;
                let is_egress_topic = outputs.is_egress_topic(&topic);
                self.bisector.on_rejection(TopicRejection { topic, reason }, is_egress_topic)?;
            }
            error => return Err(error.into_job_error()),
        }
        self.session.producer.abort_transaction()?;
        self.session.consumer.seek(&self.assignment.rewind())?;
        self.bisector.on_abort();
        self.commit_policy.end_transaction(Instant::now());
        self.metrics.discard_uncommitted();
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.clear()?;
        }
        self.processor.on_lifecycle_event(LifecycleEvent::Rewound)
    }
}
