//! Connects to the broker, applies the `--app` arguments, and publishes the server's readiness.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::watch;

use super::config::{KafkaConnectionConfig, Secret, ServerConfig};
use super::home::{HomeDirectory, ServerIdentity};
use crate::admin::Admin;
use crate::api::{ApiError, ErrorCode};
use crate::app_config::AppFiles;
use crate::broker::embedded::EmbeddedBroker;
use crate::broker::kafka::{KafkaBroker, KafkaSettings, RemoteCluster};
use crate::broker::{Broker, MultiClusterBroker};
use crate::plan::Plan;
use crate::registry::validate_app_name;
use crate::runtime::RuntimeSettings;

/// The minimum time from the end of a failed attempt to the next attempt.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(500);
/// The minimum time between the starts of two attempts, which limits load and log volume.
const MIN_RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub enum Readiness {
    Starting,
    /// The last connection attempt failed with this message.
    Waiting(String),
    Ready(Arc<Admin>),
}

impl Readiness {
    pub fn get_admin(&self) -> Result<Arc<Admin>, ApiError> {
        let cause = match self {
            Self::Ready(admin) if !admin.is_shutting_down() => return Ok(admin.clone()),
            Self::Ready(_) => "it is stopping",
            Self::Starting => "it is still starting",
            Self::Waiting(cause) => cause,
        };
        Err(ApiError::new(ErrorCode::Unavailable, format!("the server is not ready: {cause}")))
    }
}

/// An app given with `--app`.
pub struct StartupApp {
    pub name: String,
    pub files: AppFiles,
}

pub struct ServerStartup {
    pub config: ServerConfig,
    pub home: HomeDirectory,
    pub identity: ServerIdentity,
    pub apps: Vec<StartupApp>,
}

impl ServerStartup {
    /// Retries while Kafka or a search server is unavailable. Any other error terminates the server.
    pub fn run(self, readiness: &watch::Sender<Readiness>) -> anyhow::Result<()> {
        let error_context = |app: &StartupApp| format!("--app {:?}", app.name);
        let hash_key = self.resolve_hash_key();
        for app in &self.apps {
            let plan = Plan::compile(&app.files, &self.config.limits, hash_key.as_deref());
            validate_app_name(&app.name)
                .map_err(ApiError::from)
                .and(plan.map_err(ApiError::from))
                .with_context(|| error_context(app))?;
        }

        let uses_kafka = self.config.kafka.is_some();
        // An internal topic that another server has just created may not be known to all brokers yet.
        let connect = || {
            self.connect().map_err(|error| match error.code {
                ErrorCode::NotFound => ApiError::new(ErrorCode::Unavailable, error.message),
                _ => error,
            })
        };
        let admin = Arc::new(retry_while_unavailable(readiness, uses_kafka, connect)?);
        let uses_remote_service =
            uses_kafka || !self.config.search.0.is_empty() || !self.config.remote_clusters.is_empty();
        for app in &self.apps {
            let check_applied = || admin.is_previously_applied(&app.name, &app.files);
            if retry_while_unavailable(readiness, uses_kafka, check_applied)? {
                tracing::info!("app {:?} was imported before, and is left as it is", app.name);
                continue;
            }
            let apply = || admin.apply_app(&app.name, &app.files, false, false);
            let applied = retry_while_unavailable(readiness, uses_remote_service, apply);
            let version = applied.with_context(|| error_context(app))?.imported.version;
            tracing::info!("applied app {:?}, version {version}", app.name);
        }

        let broker_description = match &admin.bootstrap_servers {
            Some(servers) => format!("Kafka at {servers}"),
            None => "embedded topics".into(),
        };
        tracing::info!("ready: cluster {:?}, on {broker_description}", admin.cluster);
        readiness.send_replace(Readiness::Ready(admin));
        Ok(())
    }

    /// The generated key is used only with the embedded broker, since all servers of a cluster need the same key.
    fn resolve_hash_key(&self) -> Option<Vec<u8>> {
        let is_embedded = self.config.kafka.is_none();
        let generated_key = is_embedded.then(|| Secret::new(self.identity.hash_key.as_str()));
        Some(self.config.hash_key.clone().or(generated_key)?.expose().to_vec())
    }

    fn connect(&self) -> Result<Admin, ApiError> {
        let config = &self.config;
        let create_directory = |name| {
            (self.home.create_subdirectory(name))
                .map_err(|error| ApiError::new(ErrorCode::Unavailable, format!("{error:#}")))
        };
        let savepoint_directory =
            config.savepoint_directory.clone().map_or_else(|| create_directory("savepoints"), Ok)?;
        let build_kafka_settings = |kafka: &KafkaConnectionConfig| KafkaSettings {
            bootstrap_servers: kafka.bootstrap_servers.clone(),
            properties: kafka.properties.clone(),
            cluster: config.cluster.clone(),
            topic_defaults: config.topics.clone(),
        };
        let local_broker: Arc<dyn Broker> = match &config.kafka {
            Some(kafka) => Arc::new(KafkaBroker::connect(build_kafka_settings(kafka))?),
            None => Arc::new(EmbeddedBroker::open(&create_directory("topics")?)?),
        };
        let mut remote_clusters = BTreeMap::new();
        for (name, kafka) in &config.remote_clusters {
            let cluster = RemoteCluster::open(name, build_kafka_settings(kafka))?;
            remote_clusters.insert(name.clone(), Arc::new(cluster));
        }
        let broker = Arc::new(MultiClusterBroker { local: local_broker, remotes: remote_clusters });
        let server_id = config.instance_id.as_ref().unwrap_or(&self.identity.server_id);
        let settings = RuntimeSettings {
            cluster: config.cluster.clone(),
            server_id: server_id.clone(),
            is_static_member: config.instance_id.is_some(),
            limits: config.limits,
            hash_key: self.resolve_hash_key(),
            search_connections: config.search.clone(),
            http_connections: config.http.clone(),
            schema_resolver: config.schemas.clone(),
            topic_defaults: config.topics.clone(),
            tracer: config.tracer.clone(),
            state_directory: create_directory("state")?,
        };
        let bootstrap_servers = config.kafka.as_ref().map(|kafka| kafka.bootstrap_servers.clone());
        Ok(Admin::start(broker, settings, savepoint_directory, bootstrap_servers)?)
    }
}

fn retry_while_unavailable<T>(
    readiness: &watch::Sender<Readiness>,
    is_retriable: bool,
    attempt: impl Fn() -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    loop {
        let started_at = Instant::now();
        match attempt() {
            Err(error) if error.code == ErrorCode::Unavailable && is_retriable => {
                tracing::warn!("not ready, trying again: {error}");
                readiness.send_replace(Readiness::Waiting(error.message));
                let remaining_interval = MIN_RETRY_INTERVAL.saturating_sub(started_at.elapsed());
                std::thread::sleep(MIN_RETRY_DELAY.max(remaining_interval));
            }
            result => return result,
        }
    }
}
