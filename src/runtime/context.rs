//! The state that workers share per server and per job run, and the arguments of one worker.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::{ErrorBudgetTracker, InternalNames, SubTopology, Topology, WorkerMetrics, WorkerStatus};
use crate::broker::Broker;
use crate::http_client::schema_registry::SchemaResolver;
use crate::model::{Event, Limits, TopicDefaults};
use crate::pipeline::{AppIdentity, JobIdentity};
use crate::plan::Plan;
use crate::registry::{App, Deployment};
use crate::sink::{http, search};
use crate::telemetry::metrics::MetricsRegistry;
use crate::telemetry::traces::Tracer;

/// The server settings that apply to jobs. Not `Debug`, because `hash_key` is a secret.
#[derive(Clone)]
pub struct RuntimeSettings {
    pub cluster: String,
    /// Stable across restarts, so that a restarted server aborts its open transactions immediately.
    pub server_id: String,
    /// Whether consumers use static membership, and so keep their partitions during a restart.
    pub is_static_member: bool,
    pub limits: Limits,
    pub hash_key: Option<Vec<u8>>,
    pub topic_defaults: TopicDefaults,
    pub search_connections: search::SearchConnections,
    pub http_connections: http::HttpSinkConnections,
    pub schema_resolver: SchemaResolver,
    pub tracer: Option<Arc<Tracer>>,
    /// The root directory of this server's state stores.
    pub state_directory: PathBuf,
}

impl RuntimeSettings {
    pub fn cluster_state_directory(&self) -> PathBuf {
        self.state_directory.join(&self.cluster)
    }

    /// Contains the state stores of the app's summaries.
    pub fn app_state_directory(&self, app: &App) -> PathBuf {
        self.cluster_state_directory().join(&app.id)
    }

    /// Contains the app's dead-letter index and the state stores of its resolutions.
    pub fn dead_letter_directory(&self, app: &App) -> PathBuf {
        let name = format!("{}.letters", app.id);
        self.cluster_state_directory().join(name)
    }
}

/// Shared by all jobs on a server.
pub struct ServerContext {
    pub broker: Arc<dyn Broker>,
    pub settings: RuntimeSettings,
    pub metrics: Arc<MetricsRegistry>,
}

impl ServerContext {
    pub fn internal_names(&self, app: &App) -> InternalNames {
        InternalNames::new(&self.settings.cluster, app)
    }
}

/// Shared by the workers of one run of a job. Restarting the workers creates a new one.
pub struct JobContext {
    pub server: Arc<ServerContext>,
    pub app: Arc<App>,
    pub deployment: Deployment,
    pub plan: Arc<Plan>,
    pub topology: Topology,
    /// Set if the app has an `errorBudget`.
    pub error_budget: Option<Arc<ErrorBudgetTracker>>,
    /// Returns whether the job is paused. Workers call it before each poll, because a pause does not restart them.
    pub is_paused: Box<dyn Fn() -> bool + Send + Sync>,
    /// Tells the workers to commit and exit.
    pub is_stopping: AtomicBool,
    /// Set when an event is about to cancel the job, so that no more events are admitted.
    pub is_draining: AtomicBool,
}

impl JobContext {
    pub fn broker(&self) -> &dyn Broker {
        &*self.server.broker
    }

    /// The state namespace of each operation, in the plan's order.
    pub fn state_namespaces(&self) -> Vec<u32> {
        (self.plan.operations.iter()).map(|operation| self.app.state_namespaces.by_uid[&operation.uid].id).collect()
    }

    pub fn build_identity(&self) -> AppIdentity {
        let reset_epoch = self.app.start_offsets.values().map(|(epoch, _)| *epoch).max().unwrap_or(0);
        let job = Some(JobIdentity { jid: self.app.id.clone(), reset_epoch });
        AppIdentity { app: self.app.name.clone(), version: self.deployment.version.into(), job }
    }

    /// Whether a user requested to skip `event` if it fails, instead of canceling the job.
    #[inline]
    pub fn may_skip_event(&self, event: &Event) -> bool {
        self.deployment.skipped_records.iter().any(|record| record.matches(event))
    }
}

/// The arguments of one worker thread.
pub struct WorkerContext<'a> {
    pub job: &'a JobContext,
    pub sub_topology: &'a SubTopology,
    /// Unique per sub-topology on this server.
    pub worker_index: usize,
    /// Called whenever the worker's status changes.
    pub on_status: &'a dyn Fn(WorkerStatus),
    pub metrics: WorkerMetrics,
}

impl<'a> WorkerContext<'a> {
    pub fn new(
        job: &'a JobContext,
        sub_topology: &'a SubTopology,
        worker_index: usize,
        on_status: &'a dyn Fn(WorkerStatus),
    ) -> Self {
        Self { job, sub_topology, worker_index, on_status, metrics: WorkerMetrics::new(job, sub_topology.kind) }
    }
}
