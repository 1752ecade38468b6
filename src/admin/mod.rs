//! The operations behind the API, independent of HTTP. Each module adds methods to [`Admin`].

mod apps;
pub mod dead_letters;
mod deploy;
pub mod diff;
pub mod eval;
pub mod events;
pub mod graph;
mod jobs;
mod report;
mod savepoint;
mod tap;
pub mod topics;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use self::report::LagAgeCache;
pub use self::report::LocalJobMetrics;
use crate::api::{ApiError, Caller, ServerHealth};
use crate::broker::{Broker, MultiClusterBroker};
use crate::http_client::schema_registry::SchemaResolver;
use crate::model::{JobError, Limits, TopicDefaults};
use crate::registry::Registry;
use crate::runtime::{RuntimeSettings, ServerContext};
use crate::supervisor::Supervisor;

/// How long an admin operation waits for a job to make progress. Exceeds the consumer group's session
/// timeout, during which a dead server keeps its partitions.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Admin {
    pub broker: Arc<dyn Broker>,
    pub registry: Arc<Registry>,
    pub cluster: String,
    pub limits: Limits,
    pub topic_defaults: TopicDefaults,
    pub schemas: SchemaResolver,
    /// `None` with the embedded broker.
    pub bootstrap_servers: Option<String>,
    /// The same object as `broker`, for validating the names of Kafka connections.
    multi_cluster_broker: Arc<MultiClusterBroker>,
    server: Arc<ServerContext>,
    supervisor: Arc<Supervisor>,
    savepoint_directory: PathBuf,
    lag_age_cache: LagAgeCache,
    /// Keyed by app id. Each is held while the app's dead-letter index is open.
    dead_letter_index_locks: Mutex<HashMap<String, Arc<Mutex<()>>>>,
    is_shutting_down: AtomicBool,
}

impl Admin {
    /// Reads the registry and starts the jobs that should run.
    pub fn start(
        multi_cluster_broker: Arc<MultiClusterBroker>,
        settings: RuntimeSettings,
        savepoint_directory: PathBuf,
        bootstrap_servers: Option<String>,
    ) -> Result<Self, JobError> {
        let broker: Arc<dyn Broker> = multi_cluster_broker.clone();
        let registry = Registry::open(broker.clone(), &settings.cluster, &settings.topic_defaults)?;
        let server = Arc::new(ServerContext { broker: broker.clone(), settings, metrics: Arc::default() });
        Ok(Self {
            supervisor: Supervisor::start(server.clone(), registry.clone())?,
            broker,
            registry,
            cluster: server.settings.cluster.clone(),
            limits: server.settings.limits,
            topic_defaults: server.settings.topic_defaults.clone(),
            schemas: server.settings.schema_resolver.clone(),
            bootstrap_servers,
            multi_cluster_broker,
            server,
            savepoint_directory: std::path::absolute(&savepoint_directory).unwrap_or(savepoint_directory),
            lag_age_cache: LagAgeCache::default(),
            dead_letter_index_locks: Mutex::default(),
            is_shutting_down: AtomicBool::new(false),
        })
    }

    /// Reads the registry topic, so that it fails while the brokers are unavailable.
    pub fn get_health(&self, caller: Caller) -> Result<ServerHealth, ApiError> {
        self.registry.list_apps()?;
        Ok(ServerHealth {
            status: "ready".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            cluster: self.cluster.clone(),
            bootstrap_servers: self.bootstrap_servers.clone(),
            limits: self.limits,
            user: caller,
        })
    }

    /// Ends streaming responses, and makes every worker commit and leave its consumer group.
    pub fn shutdown(&self) {
        self.is_shutting_down.store(true, Ordering::Relaxed);
        self.supervisor.shutdown();
    }

    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down.load(Ordering::Relaxed)
    }
}
