//! Runs one epoch of one job on this server: starts its workers, and restarts them after a job error.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::worker_pool::{RunnerThread, WorkerPool, WorkerPoolEvent, catch_panic};
use super::{LocalJobState, Supervisor, wait_until_drained};
use crate::model::JobError;
use crate::plan::Plan;
use crate::registry::{App, Cancellation, Deployment};
use crate::runtime::{
    ErrorBudgetTracker, JobContext, ReplayProgress, SubTopologyKind, Topology, WorkerStatus, is_job_finished,
};

/// The interval at which new partitions, changed topic settings and deleted topics are detected.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(15);
/// The interval at which `stopAt` and the `errorBudget` are checked against all servers' commits.
const COMPLETION_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const RESTORING_MESSAGE: &str = "its summaries are being restored from the changelog";

pub struct JobRunnerHandle {
    epoch: u64,
    /// Distinguishes a reopened job from its earlier run in the same epoch.
    running_since: Timestamp,
    pub thread: RunnerThread,
}

impl JobRunnerHandle {
    pub fn spawn(
        supervisor: Arc<Supervisor>,
        app: Arc<App>,
        deployment: Deployment,
        predecessor: Option<Self>,
    ) -> Self {
        let (epoch, name) = (app.epoch, format!("job {}", app.name));
        let state = LocalJobState::Starting { since: Timestamp::now() };
        let thread = RunnerThread::spawn(name, predecessor.map(|runner| runner.thread), move |pool| {
            let mut runner =
                JobRunner { supervisor, app, version: deployment.version, state, pool, error_budget: None };
            runner.run();
            runner.supervisor.cluster_status.remove_local_state(&runner.app);
        });
        Self { epoch, running_since: deployment.changed_at, thread }
    }

    pub fn is_current(&self, app: &App, deployment: &Deployment) -> bool {
        (self.epoch, self.running_since) == (app.epoch, deployment.changed_at)
    }
}

/// Why the workers were stopped, other than for a job error.
enum WorkerStopReason {
    Shutdown,
    Canceled(Cancellation),
    Finished,
    /// There are input topics or partitions that the workers were not configured for.
    InputsChanged,
}

/// Why the drain before a cancellation was aborted.
enum DrainInterrupt {
    Shutdown,
    /// An earlier event canceled the job in a downstream sub-topology.
    Canceled(SubTopologyKind, Cancellation),
    Failed(JobError),
}

impl From<JobError> for DrainInterrupt {
    fn from(error: JobError) -> Self {
        Self::Failed(error)
    }
}

struct JobRunner {
    supervisor: Arc<Supervisor>,
    app: Arc<App>,
    version: u32,
    state: LocalJobState,
    pool: WorkerPool,
    /// Retained across worker restarts.
    error_budget: Option<Arc<ErrorBudgetTracker>>,
}

impl JobRunner {
    fn run(&mut self) {
        self.set_state(self.state.clone());
        let plan = match catch_panic("the compiler", || self.supervisor.get_deployed_plan(&self.app)) {
            Ok(plan) => plan,
            Err(error) => {
                self.set_state(LocalJobState::Failed { since: Timestamp::now(), cause: error.to_string() });
                self.pool.wait_for_shutdown(Duration::MAX);
                return;
            }
        };
        self.supervisor.server.metrics.get_job_metrics(&self.app.id).lock().sync_labels(&plan);
        while !self.pool.wait_for_shutdown(self.state.get_backoff()) {
            let stop_reason = self.run_workers(&plan);
            self.pool.stop_workers();
            let registry = &self.supervisor.registry;
            let result = match stop_reason {
                Ok(WorkerStopReason::Shutdown) => Ok(()),
                Ok(WorkerStopReason::Canceled(cancellation)) => {
                    // The worker has already logged a cancellation that an event caused.
                    if cancellation.failed_record.is_none() {
                        tracing::error!(app = self.app.name, "the job is canceled: {}", cancellation.message);
                    }
                    registry.cancel_epoch(&self.app, cancellation)
                }
                Ok(WorkerStopReason::Finished) => registry.finish_epoch(&self.app),
                Ok(WorkerStopReason::InputsChanged) => continue,
                Err(error) => Err(error),
            };
            match result {
                Ok(()) => return,
                Err(error) => self.handle_error(&error, &plan),
            }
        }
    }

    /// Starts the workers and monitors them until they must be stopped.
    fn run_workers(&mut self, plan: &Arc<Plan>) -> Result<WorkerStopReason, JobError> {
        let server = &self.supervisor.server;
        let topology = Topology::new(&server.settings.cluster, &self.app, plan).resolve_topics(&*server.broker)?;
        if let (None, Some(budget)) = (&self.error_budget, plan.settings.error_budget) {
            self.error_budget = Some(ErrorBudgetTracker::new(budget, &*server.broker, &topology)?.into());
        }
        let job = self.supervisor.create_job_context(&self.app, plan, topology, self.error_budget.clone());
        let worker_count = self.pool.start_workers(&job, |sub_topology| sub_topology.worker_count(plan))?;
        self.monitor_workers(&job, worker_count)
    }

    fn monitor_workers(&mut self, job: &JobContext, worker_count: usize) -> Result<WorkerStopReason, JobError> {
        let mut is_worker_healthy = vec![false; worker_count];
        // A job has no workers while its `topicPattern` matches no topic.
        let mut healthy_since = (worker_count == 0).then(Instant::now);
        let can_complete = job.error_budget.is_some() || job.topology.ingest.sources.is_bounded();
        let mut next_maintenance_at = Instant::now() + MAINTENANCE_INTERVAL;
        let mut last_replay_offsets = None;
        self.resume_stalled_replays(job, &mut last_replay_offsets);
        loop {
            if Instant::now() >= next_maintenance_at {
                self.resume_stalled_replays(job, &mut last_replay_offsets);
                if let Some(stop_reason) = maintain_topics(job)? {
                    return Ok(stop_reason);
                }
                next_maintenance_at = Instant::now() + MAINTENANCE_INTERVAL;
            }
            let time_until_running = healthy_since
                .and_then(|since| self.state.get_time_until_running(since.elapsed()))
                .unwrap_or(Duration::MAX);
            if time_until_running.is_zero() {
                self.set_state(LocalJobState::Running { since: Timestamp::now() });
                continue;
            }
            let mut timeout = time_until_running.min(next_maintenance_at.saturating_duration_since(Instant::now()));
            if can_complete {
                if let Some(stop_reason) = check_completion(job)? {
                    return Ok(stop_reason);
                }
                timeout = timeout.min(COMPLETION_CHECK_INTERVAL);
            }
            match self.pool.poll_event(timeout) {
                None => {}
                Some(WorkerPoolEvent::StatusChanged { thread_index, status }) => {
                    is_worker_healthy[thread_index] = status == WorkerStatus::Running;
                    healthy_since = (!is_worker_healthy.contains(&false)).then(Instant::now);
                    self.handle_worker_status(&status, &job.plan);
                }
                Some(WorkerPoolEvent::WorkerExited { kind, result }) => {
                    return match result? {
                        Some(cancellation) => self.drain_and_cancel(job, kind, cancellation),
                        None => Ok(WorkerStopReason::Shutdown),
                    };
                }
                Some(WorkerPoolEvent::ShutdownRequested) => return Ok(WorkerStopReason::Shutdown),
            }
        }
    }

    /// An event has failed in the sub-topology `failed_kind`. Before the job is canceled, the downstream sub-topologies
    /// process the events that precede it. If that is interrupted, the next start fails on the same event again.
    fn drain_and_cancel(
        &mut self,
        job: &JobContext,
        failed_kind: SubTopologyKind,
        cancellation: Cancellation,
    ) -> Result<WorkerStopReason, JobError> {
        job.is_draining.store(true, Ordering::Relaxed);
        let mut downstream = (job.topology.iter())
            .skip_while(|sub_topology| sub_topology.kind != failed_kind)
            .skip(1)
            .filter(|sub_topology| sub_topology.kind != SubTopologyKind::Retry);
        let result = downstream.try_for_each(|sub_topology| {
            wait_until_drained(job.broker(), sub_topology, |_| self.poll_during_drain(job, failed_kind))
        });
        match result {
            Ok(()) => Ok(WorkerStopReason::Canceled(cancellation)),
            Err(DrainInterrupt::Shutdown) => Ok(WorkerStopReason::Shutdown),
            Err(DrainInterrupt::Canceled(kind, earlier_cancellation)) => {
                self.drain_and_cancel(job, kind, earlier_cancellation)
            }
            Err(DrainInterrupt::Failed(error)) => Err(error),
        }
    }

    fn poll_during_drain(&mut self, job: &JobContext, failed_kind: SubTopologyKind) -> Result<(), DrainInterrupt> {
        match self.pool.poll_event(DRAIN_POLL_INTERVAL) {
            None => {}
            Some(WorkerPoolEvent::StatusChanged { status, .. }) => self.handle_worker_status(&status, &job.plan),
            Some(WorkerPoolEvent::WorkerExited { kind, result }) => {
                if let Some(cancellation) = result?
                    && kind != failed_kind
                    && !kind.admits_events()
                {
                    return Err(DrainInterrupt::Canceled(kind, cancellation));
                }
            }
            Some(WorkerPoolEvent::ShutdownRequested) => return Err(DrainInterrupt::Shutdown),
        }
        Ok(())
    }

    /// Starts replay workers for the commands that a stopped server left pending. If the committed offsets
    /// differ from `last_offsets`, which the previous call stored, another server is executing them.
    fn resume_stalled_replays(&self, job: &JobContext, last_offsets: &mut Option<Vec<i64>>) {
        let Ok(pending) = ReplayProgress::fetch_pending(job) else {
            return;
        };
        let offsets = pending.map(|progress| progress.committed_offsets);
        if offsets.is_some() && (last_offsets.is_none() || *last_offsets == offsets) {
            // The lease is not kept, since replay workers do not exit while commands are pending.
            self.supervisor.acquire_replay_lease(&job.app, &job.plan, true);
        }
        *last_offsets = Some(offsets.unwrap_or_default());
    }

    fn handle_worker_status(&mut self, status: &WorkerStatus, plan: &Plan) {
        match status {
            WorkerStatus::Starting | WorkerStatus::Running => {}
            WorkerStatus::Restoring => {
                self.supervisor.server.metrics.get_job_metrics(&self.app.id).lock().count_job_error(false);
                self.set_state(self.state.to_restarting(RESTORING_MESSAGE.into(), true, Timestamp::now()));
            }
            WorkerStatus::Degraded(error) => self.handle_error(error, plan),
        }
    }

    fn handle_error(&mut self, error: &JobError, plan: &Plan) {
        let dead_letter_topic = (plan.dead_letter_queue).and_then(|egress| plan[egress].topic());
        let is_dead_letter_write_failure = matches!(
            error,
            JobError::MissingTopic(topic) | JobError::Forbidden { topic, .. } if Some(&**topic) == dead_letter_topic
        );
        (self.supervisor.server.metrics.get_job_metrics(&self.app.id).lock())
            .count_job_error(is_dead_letter_write_failure);
        self.set_state(self.state.to_restarting(error.to_string(), false, Timestamp::now()));
    }

    fn set_state(&mut self, state: LocalJobState) {
        use LocalJobState::{Failed, Restarting, Running, Starting};
        let (app, version) = (&self.app.name, self.version);
        match (&self.state, &state) {
            // A repeated error is logged only once.
            (Restarting { cause: previous, .. }, Restarting { cause, .. }) if previous == cause => {}
            (_, Restarting { cause, .. }) => tracing::warn!(app, "the job is restarting: {cause}"),
            (_, Failed { cause, .. }) => tracing::error!(app, "the job has failed: {cause}"),
            (_, Running { .. }) => tracing::info!(app, version, "the job is running"),
            (_, Starting { .. }) => {}
        }
        self.supervisor.cluster_status.set_local_state(&self.app, state.clone());
        self.state = state;
    }
}

/// Detects changed topics, and deletes committed records from the job's internal topics.
fn maintain_topics(job: &JobContext) -> Result<Option<WorkerStopReason>, JobError> {
    for sub_topology in job.topology.iter() {
        if let Some(change) = sub_topology.detect_new_inputs(job.broker())? {
            tracing::info!(app = job.app.name, "{change}");
            return Ok(Some(WorkerStopReason::InputsChanged));
        }
        sub_topology.verify_topics_unchanged(job.broker())?;
        if let Err(error) = sub_topology.delete_committed_records(job.broker()) {
            tracing::warn!(app = job.app.name, "cannot delete processed records: {error}");
        }
    }
    Ok(None)
}

/// Checks the commits of all servers for an exceeded `errorBudget` or a reached `stopAt`.
fn check_completion(job: &JobContext) -> Result<Option<WorkerStopReason>, JobError> {
    // Fetched first, so that the error budget also covers the last events.
    let is_finished = is_job_finished(job)?;
    if let Some(error_budget) = &job.error_budget
        && let Some(cancellation) = error_budget.check_committed(job.broker(), &job.topology)?
    {
        return Ok(Some(WorkerStopReason::Canceled(cancellation)));
    }
    if is_finished {
        tracing::info!(app = job.app.name, "the job has finished");
    }
    Ok(is_finished.then_some(WorkerStopReason::Finished))
}
