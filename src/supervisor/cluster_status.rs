//! The state of each job on each server. Servers that share a broker exchange heartbeats through the
//! compacted topic `<cluster>.status`.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::{LocalJobState, wait_until};
use crate::broker::{MaterializedTopic, StateMachine};
use crate::model::{Event, JobError, Retention, versioned};
use crate::registry::App;
use crate::runtime::ServerContext;
use crate::telemetry::metrics::{MetricsRegistry, RecordCounts};

const FORMAT_VERSION: u32 = 1;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A server whose last heartbeat is older than this is considered dead.
const HEARTBEAT_TIMEOUT: SignedDuration = SignedDuration::from_secs(8);
const TOMBSTONE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct LocalJobStatus {
    epoch: u64,
    #[serde(rename = "condition")]
    state: LocalJobState,
}

type StatusByAppId = BTreeMap<String, LocalJobStatus>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    #[serde(rename = "at")]
    sent_at: Timestamp,
    jobs: StatusByAppId,
    /// Keyed by app id.
    #[serde(default)]
    counts: BTreeMap<String, RecordCounts>,
}

/// Keyed by server id.
#[derive(Default)]
struct LatestHeartbeats(HashMap<Vec<u8>, Heartbeat>);

impl StateMachine for LatestHeartbeats {
    fn apply(&mut self, event: &Event) -> Result<(), String> {
        let server_id = event.record.key.unwrap_or_default();
        // A heartbeat in a newer format is treated as a tombstone, not as an error.
        match (event.record.value).and_then(|value| versioned::decode_json(FORMAT_VERSION, value).ok()) {
            Some(heartbeat) => self.0.insert(server_id.to_vec(), heartbeat),
            None => self.0.remove(server_id),
        };
        Ok(())
    }
}

/// This server's part of the cluster status, shared with the heartbeat thread.
struct LocalServerStatus {
    server_id: String,
    metrics: Arc<MetricsRegistry>,
    jobs: Mutex<StatusByAppId>,
    jobs_changed: Condvar,
}

impl LocalServerStatus {
    /// Sends a heartbeat at each change and each interval, and one tombstone when no job is left.
    fn send_heartbeats(&self, status_topic: &Weak<MaterializedTopic<LatestHeartbeats>>) {
        let mut last_sent = StatusByAppId::new();
        loop {
            let mut jobs = self.jobs.lock();
            self.jobs_changed.wait_while_for(&mut jobs, |jobs| *jobs == last_sent, HEARTBEAT_INTERVAL);
            if jobs.is_empty() && last_sent.is_empty() {
                continue;
            }
            last_sent.clone_from(&jobs);
            drop(jobs);
            let Some(status_topic) = status_topic.upgrade() else {
                return;
            };
            let value = (!last_sent.is_empty()).then(|| self.encode_heartbeat(&last_sent));
            if let Err(error) = status_topic.send(&self.server_id, value.as_deref().map(str::as_bytes)) {
                tracing::debug!("cannot send this server's heartbeat: {error}");
            }
        }
    }

    fn encode_heartbeat(&self, jobs: &StatusByAppId) -> String {
        let counts = jobs.keys().map(|app_id| (app_id.clone(), self.snapshot_counts(app_id)));
        let heartbeat = Heartbeat { sent_at: Timestamp::now(), jobs: jobs.clone(), counts: counts.collect() };
        versioned::encode_json(FORMAT_VERSION, &heartbeat)
    }

    fn snapshot_counts(&self, app_id: &str) -> RecordCounts {
        self.metrics.get_job_metrics(app_id).lock().snapshot_counts()
    }
}

pub struct ClusterStatus {
    local: Arc<LocalServerStatus>,
    /// `None` with the embedded broker, which has only one server.
    status_topic: Option<Arc<MaterializedTopic<LatestHeartbeats>>>,
}

impl ClusterStatus {
    pub(super) fn start(server: &ServerContext) -> Result<Self, JobError> {
        let settings = &server.settings;
        let local = Arc::new(LocalServerStatus {
            server_id: settings.server_id.clone(),
            metrics: server.metrics.clone(),
            jobs: Mutex::default(),
            jobs_changed: Condvar::new(),
        });
        let mut status_topic = None;
        if server.broker.is_shared() {
            let spec = settings.topic_defaults.build_internal_spec(&settings.cluster, "status", Retention::Compacted);
            let topic = MaterializedTopic::open(server.broker.clone(), &spec, LatestHeartbeats::default())?;
            let (local, topic) = (local.clone(), Arc::downgrade(status_topic.insert(Arc::new(topic))));
            std::thread::spawn(move || local.send_heartbeats(&topic));
        }
        Ok(Self { local, status_topic })
    }

    pub(super) fn set_local_state(&self, app: &App, state: LocalJobState) {
        let status = LocalJobStatus { epoch: app.epoch, state };
        self.local.jobs.lock().insert(app.id.clone(), status);
        self.local.jobs_changed.notify_all();
    }

    pub(super) fn remove_local_state(&self, app: &App) {
        self.local.jobs.lock().remove(&app.id);
        self.local.jobs_changed.notify_all();
    }

    /// Waits until this server's tombstone has been read back from the status topic.
    pub(super) fn wait_for_tombstone(&self) {
        if let Some(topic) = &self.status_topic {
            let server_id = self.local.server_id.as_bytes();
            wait_until(TOMBSTONE_TIMEOUT, || topic.with_state(|heartbeats| !heartbeats.0.contains_key(server_id)));
        }
    }

    /// The job's cluster-wide state in `app.epoch`. Servers in another epoch are ignored.
    pub fn get_job_state(&self, app: &App) -> Option<LocalJobState> {
        let statuses = self.list_statuses(&app.id).filter(|status| status.epoch == app.epoch);
        statuses.map(|status| status.state).max_by_key(LocalJobState::precedence)
    }

    /// The epoch in which each live server runs the job.
    pub fn list_running_epochs(&self, app_id: &str) -> Vec<u64> {
        self.list_statuses(app_id).map(|status| status.epoch).collect()
    }

    /// Sums the job's counts over all live servers.
    pub fn sum_record_counts(&self, app_id: &str) -> RecordCounts {
        let remote = self.map_remote_heartbeats(|heartbeat| heartbeat.counts.get(app_id).cloned());
        RecordCounts::sum(remote.into_iter().chain([self.local.snapshot_counts(app_id)]))
    }

    fn list_statuses(&self, app_id: &str) -> impl Iterator<Item = LocalJobStatus> {
        let local = self.local.jobs.lock().get(app_id).cloned();
        let remote = self.map_remote_heartbeats(|heartbeat| heartbeat.jobs.get(app_id).cloned());
        local.into_iter().chain(remote)
    }

    /// Applies `extract` to the latest heartbeat of every other live server.
    fn map_remote_heartbeats<T>(&self, extract: impl Fn(&Heartbeat) -> Option<T>) -> Vec<T> {
        let (Some(topic), now) = (&self.status_topic, Timestamp::now()) else {
            return Vec::new();
        };
        topic.with_state(|heartbeats| {
            let remote = heartbeats.0.iter().filter(|(server_id, heartbeat)| {
                *server_id != self.local.server_id.as_bytes()
                    && now.duration_since(heartbeat.sent_at) < HEARTBEAT_TIMEOUT
            });
            remote.filter_map(|(_, heartbeat)| extract(heartbeat)).collect()
        })
    }
}
