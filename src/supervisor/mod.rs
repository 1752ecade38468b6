//! Reconciles the jobs that run on this server with the desired state in the registry.
//!
//! The [`Supervisor`] keeps one runner thread for each job that should run. A runner starts the job's
//! workers in a worker pool, and restarts them after a job error. Replay workers run on demand.

pub(crate) mod cluster_status;
mod job_state;
mod plan_cache;
mod replay_runner;
mod runner;
mod wait;
mod worker_pool;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

pub use self::cluster_status::ClusterStatus;
pub use self::job_state::LocalJobState;
use self::plan_cache::PlanCache;
pub use self::replay_runner::{ReplayLease, ReplayRunners};
use self::runner::JobRunnerHandle;
pub use self::wait::{wait_until, wait_until_drained, wait_while_pending};
use crate::model::JobError;
use crate::plan::Plan;
use crate::registry::{App, Registry};
use crate::runtime::{ErrorBudgetTracker, JobContext, ServerContext, Topology};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Supervisor {
    pub server: Arc<ServerContext>,
    pub cluster_status: ClusterStatus,
    pub replay_runners: ReplayRunners,
    registry: Arc<Registry>,
    plan_cache: PlanCache,
    /// Keyed by app id. `None` after shutdown has begun.
    job_runners: Mutex<Option<HashMap<String, JobRunnerHandle>>>,
}

impl Supervisor {
    pub fn start(server: Arc<ServerContext>, registry: Arc<Registry>) -> Result<Arc<Self>, JobError> {
        let supervisor = Arc::new(Self {
            cluster_status: ClusterStatus::start(&server)?,
            server,
            registry,
            replay_runners: ReplayRunners::default(),
            plan_cache: PlanCache::default(),
            job_runners: Mutex::new(Some(HashMap::new())),
        });
        // One pending notification is enough, since each reconciliation covers all apps.
        let (sender, notifications) = mpsc::sync_channel(1);
        supervisor.registry.add_listener(move || _ = sender.try_send(()));
        supervisor.reconcile();
        let weak_supervisor = Arc::downgrade(&supervisor);
        std::thread::spawn(move || {
            while notifications.recv().is_ok()
                && let Some(supervisor) = weak_supervisor.upgrade()
            {
                supervisor.reconcile();
            }
        });
        Ok(supervisor)
    }

    pub fn get_deployed_plan(&self, app: &App) -> Result<Arc<Plan>, JobError> {
        self.plan_cache.get_or_compile(&self.registry, &self.server.settings, app)
    }

    /// Makes every worker commit and leave its consumer group.
    pub fn shutdown(&self) {
        let runners = self.job_runners.lock().take().unwrap_or_default();
        let threads = || runners.values().map(|runner| &runner.thread);
        threads().for_each(|thread| thread.request_shutdown());
        self.replay_runners.shutdown();
        if !wait_until(SHUTDOWN_TIMEOUT, || threads().all(|thread| thread.is_finished())) {
            tracing::warn!("some workers did not stop in time; their uncommitted events will be reprocessed");
        }
        self.cluster_status.wait_for_tombstone();
    }

    fn reconcile(self: &Arc<Self>) {
        let mut runners = self.job_runners.lock();
        let Some(runners) = runners.as_mut() else {
            return;
        };
        let apps = self.registry.list_cached_apps();
        self.server.metrics.retain_deployed(&apps);
        self.plan_cache.retain_deployed(&apps);
        self.delete_orphaned_state_directories(&apps);
        let mut previous_runners = std::mem::take(runners);
        for app in apps {
            let Some(deployment) = app.deployment.clone().filter(|_| app.should_run()) else {
                continue;
            };
            let runner = match previous_runners.remove(&app.id) {
                Some(runner) if runner.is_current(&app, &deployment) => runner,
                predecessor => JobRunnerHandle::spawn(self.clone(), app.clone(), deployment, predecessor),
            };
            runners.insert(app.id.clone(), runner);
        }
        // A stopping runner is retained, so that a successor can wait for it.
        for (app_id, runner) in previous_runners {
            runner.thread.request_shutdown();
            if !runner.thread.is_finished() {
                runners.insert(app_id, runner);
            }
        }
    }

    /// Deletes the local state of apps that were deleted or no longer have contexts.
    fn delete_orphaned_state_directories(&self, apps: &[Arc<App>]) {
        let settings = &self.server.settings;
        let entries = std::fs::read_dir(settings.cluster_state_directory());
        for directory in entries.into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_owner = |app: &Arc<App>| {
                (directory == settings.app_state_directory(app) && !app.state_namespaces.by_uid.is_empty())
                    || directory == settings.dead_letter_directory(app)
            };
            if !apps.iter().any(is_owner) {
                let _ = std::fs::remove_dir_all(&directory);
            }
        }
    }

    fn create_job_context(
        &self,
        app: &Arc<App>,
        plan: &Arc<Plan>,
        topology: Topology,
        error_budget: Option<Arc<ErrorBudgetTracker>>,
    ) -> Arc<JobContext> {
        let (registry, app_name) = (self.registry.clone(), app.name.clone());
        // A savepoint that cancels the job ends its pause before the workers are told to stop, so a
        // canceled job counts as paused.
        let is_paused = move || {
            let app = registry.get_cached_app(&app_name);
            app.as_ref().and_then(|app| app.deployment.as_ref()).is_some_and(|deployment| {
                deployment.cancellation.is_some()
                    || deployment.paused_until.is_some_and(|until| Timestamp::now() < until)
            })
        };
        Arc::new(JobContext {
            server: self.server.clone(),
            app: app.clone(),
            deployment: app.deployment.clone().expect("runners are started only for deployed apps"),
            plan: plan.clone(),
            topology,
            error_budget,
            is_paused: Box::new(is_paused),
            is_stopping: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
        })
    }
}
