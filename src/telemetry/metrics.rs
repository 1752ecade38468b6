//! Per-job counters and histograms of this server's workers, cumulative since the server started.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::broker::ClientStatistics;
use crate::plan::Plan;
use crate::registry::App;

/// The number of records that one ingress or operation has sent to one operation or egress.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Flow)]
pub struct EdgeRecordCount {
    pub from: String,
    pub to: String,
    pub records: u64,
}

/// The number of record errors with one stage and code at one ingress, operation or egress.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Failures)]
pub struct RecordErrorCount {
    pub uid: String,
    pub stage: String,
    pub code: String,
    pub count: u64,
}

/// A snapshot of a job's record counts, as published in a server's heartbeat.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordCounts {
    #[serde(rename = "flows")]
    pub edge_counts: Vec<EdgeRecordCount>,
    #[serde(rename = "failures")]
    pub error_counts: Vec<RecordErrorCount>,
}

impl RecordCounts {
    pub fn sum(snapshots: impl IntoIterator<Item = Self>) -> Self {
        let mut total = JobMetrics::default();
        for snapshot in snapshots {
            for EdgeRecordCount { from, to, records } in snapshot.edge_counts {
                total.get_edge_counter(&from, &to).inc_by(records);
            }
            snapshot.error_counts.into_iter().for_each(|errors| total.add_record_errors(errors));
        }
        total.snapshot_counts()
    }
}

#[derive(Clone, Debug, Default)]
pub struct JobMetrics {
    /// Keyed by the uids of an edge's source and target.
    edge_counters: BTreeMap<[String; 2], Counter>,
    /// Keyed by uid, stage and error code.
    record_error_counts: BTreeMap<[String; 3], u64>,
    /// Keyed by the name of the sub-topology's kind, such as `ingest`.
    pub processors: BTreeMap<&'static str, ProcessorMetrics>,
    pub job_error_count: u64,
    pub commit_failures: u64,
    pub dead_letter_write_failures: u64,
    /// The time of the last record error or job error.
    pub last_error_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct ProcessorMetrics {
    /// Seconds per commit.
    pub commit_duration: Histogram,
    /// Seconds per batch.
    pub processing_duration: Histogram,
    /// Keyed by client type: `consumer` or `producer`.
    pub client_statistics: BTreeMap<&'static str, ClientStatistics>,
}

impl Default for ProcessorMetrics {
    fn default() -> Self {
        Self {
            commit_duration: Histogram::new(exponential_buckets(0.001, 2.0, 14)),
            processing_duration: Histogram::new(exponential_buckets(0.000_016, 4.0, 9)),
            client_statistics: BTreeMap::new(),
        }
    }
}

impl JobMetrics {
    pub fn snapshot_counts(&self) -> RecordCounts {
        let edges = self.edge_counters.clone().into_iter();
        let edge_counts = edges.map(|([from, to], counter)| EdgeRecordCount { from, to, records: counter.get() });
        let errors = self.record_error_counts.clone().into_iter();
        let error_counts = errors.map(|([uid, stage, code], count)| RecordErrorCount { uid, stage, code, count });
        RecordCounts { edge_counts: edge_counts.collect(), error_counts: error_counts.collect() }
    }

    pub fn add_record_errors(&mut self, errors: RecordErrorCount) {
        let key = [errors.uid, errors.stage, errors.code];
        *self.record_error_counts.entry(key).or_default() += errors.count;
    }

    pub fn count_job_error(&mut self, is_dead_letter_write_failure: bool) {
        self.job_error_count += 1;
        self.dead_letter_write_failures += u64::from(is_dead_letter_write_failure);
        self.last_error_at = Some(Timestamp::now());
    }

    pub fn get_edge_counter(&mut self, from_uid: &str, to_uid: &str) -> Counter {
        let edge = [from_uid.to_owned(), to_uid.to_owned()];
        self.edge_counters.entry(edge).or_default().clone()
    }

    /// Registers the edges of `plan` and removes all other uids, which bounds label cardinality.
    pub fn sync_labels(&mut self, plan: &Plan) {
        let mut previous_counters = std::mem::take(&mut self.edge_counters);
        for (from, to) in plan.edges() {
            let edge = [from, to].map(|node| plan.node_uid(node).to_owned());
            let counter = previous_counters.remove(&edge).unwrap_or_default();
            self.edge_counters.insert(edge, counter);
        }
        (self.record_error_counts).retain(|[uid, ..], _| plan.nodes().any(|node| plan.node_uid(node) == uid));
    }
}

/// The metrics of all jobs on this server, keyed by app id.
#[derive(Default)]
pub struct MetricsRegistry(Mutex<HashMap<String, Arc<Mutex<JobMetrics>>>>);

impl MetricsRegistry {
    pub fn get_job_metrics(&self, app_id: &str) -> Arc<Mutex<JobMetrics>> {
        self.0.lock().entry(app_id.to_owned()).or_default().clone()
    }

    pub fn retain_deployed(&self, apps: &[Arc<App>]) {
        let is_deployed = |id: &str| (apps.iter()).any(|app| app.id == id && app.deployment.is_some());
        self.0.lock().retain(|id, _| is_deployed(id));
    }
}
