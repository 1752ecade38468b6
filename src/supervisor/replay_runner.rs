//! Runs a job's replay workers on demand, while a request holds a lease or commands are pending.
//! An app that never replays or discards a dead letter has no replay threads.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::worker_pool::{RunnerThread, WorkerPool, WorkerPoolEvent};
use super::{Supervisor, wait_until};
use crate::model::JobError;
use crate::plan::Plan;
use crate::registry::App;
use crate::runtime::{JobContext, ReplayProgress, SubTopologyKind, Topology, WorkerStatus};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// Workers exit after this long without a lease. Replay requests often follow each other closely.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(4);

/// Shared by a replay runner and its leases, under one lock, so that no lease is acquired while the runner closes.
#[derive(Default)]
struct ReplayRunnerState {
    lease_count: usize,
    /// The runner is exiting, so a new lease needs a new runner.
    is_closed: bool,
    /// Cleared when a worker becomes healthy.
    last_error: Option<JobError>,
}

/// Keeps a job's replay workers from exiting on the idle timeout, until it is dropped.
pub struct ReplayLease(Arc<Mutex<ReplayRunnerState>>);

impl ReplayLease {
    fn try_acquire(shared_state: &Arc<Mutex<ReplayRunnerState>>) -> Option<Self> {
        let mut state = shared_state.lock();
        (!state.is_closed).then(|| {
            state.lease_count += 1;
            Self(shared_state.clone())
        })
    }

    pub fn last_error(&self) -> Option<JobError> {
        self.0.lock().last_error.clone()
    }
}

impl Drop for ReplayLease {
    fn drop(&mut self) {
        self.0.lock().lease_count -= 1;
    }
}

struct ReplayRunnerHandle {
    epoch: u64,
    is_parallel: bool,
    state: Arc<Mutex<ReplayRunnerState>>,
    thread: RunnerThread,
}

#[derive(Default)]
pub struct ReplayRunners {
    by_app_id: Mutex<HashMap<String, ReplayRunnerHandle>>,
    is_shutting_down: AtomicBool,
}

impl ReplayRunners {
    pub fn stop_runner(&self, app_id: &str) {
        let runner = self.by_app_id.lock().remove(app_id);
        if let Some(runner) = runner {
            runner.thread.request_shutdown();
            wait_until(SHUTDOWN_TIMEOUT, || runner.thread.is_finished());
        }
    }

    /// Makes all replay workers commit and exit. No more are started afterwards.
    pub(super) fn shutdown(&self) {
        self.is_shutting_down.store(true, Ordering::Relaxed);
        wait_until(SHUTDOWN_TIMEOUT, || self.by_app_id.lock().values().all(|runner| runner.thread.is_finished()));
    }

    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down.load(Ordering::Relaxed)
    }
}

impl Supervisor {
    /// Starts replay workers for the deployed `app`, unless they are running. Replaces the running ones
    /// if their epoch is lower, or if there is only one and `is_parallel` is true.
    pub fn acquire_replay_lease(self: &Arc<Self>, app: &Arc<App>, plan: &Arc<Plan>, is_parallel: bool) -> ReplayLease {
        let mut runners = self.replay_runners.by_app_id.lock();
        if let Some(runner) = runners.get(&app.id)
            && (runner.epoch, runner.is_parallel) >= (app.epoch, is_parallel)
            && let Some(lease) = ReplayLease::try_acquire(&runner.state)
        {
            return lease;
        }
        let state = Arc::default();
        let lease = ReplayLease::try_acquire(&state).expect("a new runner is not closed");
        let runner = ReplayRunner {
            supervisor: self.clone(),
            app: app.clone(),
            plan: plan.clone(),
            is_parallel,
            state: state.clone(),
        };
        let predecessor = runners.remove(&app.id).map(|runner| runner.thread);
        let handle = ReplayRunnerHandle {
            epoch: app.epoch,
            is_parallel,
            state,
            thread: RunnerThread::spawn("replays".into(), predecessor, move |pool| runner.run(pool)),
        };
        runners.insert(app.id.clone(), handle);
        lease
    }
}

struct ReplayRunner {
    supervisor: Arc<Supervisor>,
    app: Arc<App>,
    plan: Arc<Plan>,
    is_parallel: bool,
    state: Arc<Mutex<ReplayRunnerState>>,
}

impl ReplayRunner {
    fn run(&self, mut pool: WorkerPool) {
        while !pool.wait_for_shutdown(Duration::ZERO) && self.should_run() {
            let mut result = self.run_workers(&mut pool);
            pool.stop_workers();
            // A worker can also fail in its last commit.
            while let Some(event) = pool.poll_event(Duration::ZERO) {
                if let WorkerPoolEvent::WorkerExited { result: Err(error), .. } = event {
                    result = result.and(Err(error));
                }
            }
            if let Err(error) = result {
                let previous_error = self.state.lock().last_error.replace(error.clone());
                if previous_error.as_ref() != Some(&error) {
                    tracing::warn!(app = self.app.name, "the replay is restarting: {error}");
                }
                wait_until(RESTART_DELAY, || pool.wait_for_shutdown(Duration::ZERO) || !self.should_run());
            }
        }
        self.state.lock().is_closed = true;
    }

    fn should_run(&self) -> bool {
        let Supervisor { registry, replay_runners, .. } = &*self.supervisor;
        let is_current =
            |latest: Arc<App>| (&latest.id, latest.epoch) == (&self.app.id, self.app.epoch) && latest.should_run();
        let is_closed = self.state.lock().is_closed;
        !is_closed
            && !replay_runners.is_shutting_down()
            && registry.get_cached_app(&self.app.name).is_some_and(is_current)
    }

    /// Starts the workers and monitors them until one exits or they are no longer needed.
    fn run_workers(&self, pool: &mut WorkerPool) -> Result<(), JobError> {
        let (server, app, plan) = (&self.supervisor.server, &self.app, &self.plan);
        let topology = Topology::for_replay(&server.settings.cluster, app, plan).resolve_topics(&*server.broker)?;
        // Replays do not count toward the error budget.
        let job = self.supervisor.create_job_context(app, plan, topology, None);
        pool.start_workers(&job, |sub_topology| match sub_topology.kind {
            SubTopologyKind::Replay if self.is_parallel => sub_topology.worker_count(plan),
            SubTopologyKind::Replay => 1,
            _ => 0,
        })?;
        let mut idle_since = Instant::now();
        while self.should_run() {
            match pool.poll_event(POLL_INTERVAL) {
                None => {}
                Some(WorkerPoolEvent::StatusChanged { status, .. }) => match status {
                    WorkerStatus::Degraded(error) => self.state.lock().last_error = Some(error),
                    WorkerStatus::Running => self.state.lock().last_error = None,
                    WorkerStatus::Starting | WorkerStatus::Restoring => {}
                },
                Some(WorkerPoolEvent::WorkerExited { result, .. }) => return result.map(drop),
                Some(WorkerPoolEvent::ShutdownRequested) => break,
            }
            if self.state.lock().lease_count > 0 {
                idle_since = Instant::now();
            } else if idle_since.elapsed() > IDLE_TIMEOUT {
                self.close_if_drained(&job);
                idle_since = Instant::now();
            }
        }
        Ok(())
    }

    fn close_if_drained(&self, job: &JobContext) {
        let replay = job.topology.replay.as_ref().expect("the topology is for replays");
        let progress = ReplayProgress::fetch(&job.server, &job.app, replay.internal_input());
        if progress.is_ok_and(|progress| progress.committed_offsets == progress.end_offsets) {
            let _ = replay.delete_committed_records(job.broker());
            let mut state = self.state.lock();
            state.is_closed = state.lease_count == 0;
        }
    }
}
