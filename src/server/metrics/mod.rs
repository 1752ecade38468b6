//! `/metrics`, in the Prometheus text format. It also responds while Kafka is unreachable.

mod encoder;
mod unresolved;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

pub use unresolved::UnresolvedCountCache;

use self::encoder::{MetricLabels, MetricsEncoder, render_metrics};
use super::routes::{HandlerResult, ReadinessReceiver, run_blocking};
use crate::admin::{Admin, LocalJobMetrics};
use crate::api::{JobReport, JobState};
use crate::broker::ClientStatistics;
use crate::pipeline::EventCounters;
use crate::telemetry::metrics::JobMetrics;

const METRICS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
struct MetricsSnapshot {
    local_jobs: Vec<LocalJobMetrics>,
    /// `None` while the broker is unavailable.
    reports: Option<Vec<JobReport>>,
    unresolved_by_app: Vec<(String, u64)>,
}

/// Returns the metrics in the Prometheus text format.
#[utoipa::path(get, path = "/metrics", operation_id = "scrape", responses((status = OK, body = String)))]
pub async fn get_metrics(
    State(readiness): State<ReadinessReceiver>,
    Extension(cache): Extension<Arc<UnresolvedCountCache>>,
) -> HandlerResult {
    let admin = readiness.borrow().get_admin();
    run_blocking(move || {
        let snapshot = admin.map(|admin| MetricsSnapshot::collect(&admin, &cache));
        let snapshot = snapshot.unwrap_or_default();
        let text = render_metrics(move |encoder| snapshot.encode(encoder));
        Ok(([(CONTENT_TYPE, METRICS_CONTENT_TYPE)], text).into_response())
    })
    .await
}

fn build_app_labels(name: &str) -> MetricLabels<'_> {
    vec![("app", name)]
}

impl MetricsSnapshot {
    fn collect(admin: &Arc<Admin>, cache: &Arc<UnresolvedCountCache>) -> Self {
        let apps = admin.registry.list_apps().ok();
        let reports = apps.and_then(|apps| admin.build_job_reports(&apps).ok());
        Self {
            unresolved_by_app: reports.as_ref().map_or_else(Vec::new, |_| cache.get_counts(admin)),
            local_jobs: admin.list_local_job_metrics(),
            reports,
        }
    }

    fn encode(&self, encoder: &mut MetricsEncoder) -> fmt::Result {
        let version = vec![("version", env!("CARGO_PKG_VERSION"))];
        encoder.encode_gauge("build_info", "The server's release.", [(version, 1)])?;
        let is_ready = [(Vec::new(), i64::from(self.reports.is_some()))];
        encoder.encode_gauge("ready", "Whether the server can use its topics.", is_ready)?;
        self.encode_job_metrics(encoder)?;
        self.encode_worker_metrics(encoder)?;
        self.encode_client_metrics(encoder)
    }

    /// These are cluster-wide; the worker and client metrics cover only this server.
    fn encode_job_metrics(&self, encoder: &mut MetricsEncoder) -> fmt::Result {
        let states = JobState::ALL.map(|state| (state, state.to_string()));
        let samples = self.local_jobs.iter().flat_map(|job| {
            states.iter().map(|(state, name)| {
                let labels = vec![("app", &*job.name), ("state", name)];
                (labels, i64::from(job.state == *state))
            })
        });
        encoder.encode_gauge("job_state", "1 for the state that the job is in.", samples)?;

        let jobs = || self.reports.iter().flatten();
        let samples = jobs().map(|job| (build_app_labels(&job.name), job.version));
        encoder.encode_gauge("job_version", "The deployed version.", samples)?;
        let samples = jobs().map(|job| (build_app_labels(&job.name), job.lag));
        encoder.encode_gauge("lag_records", "Offsets left to read.", samples)?;
        let samples = jobs().filter_map(|job| Some((build_app_labels(&job.name), job.lag_seconds?)));
        encoder.encode_gauge("lag_seconds", "The age of the oldest unread event.", samples)?;
        let samples = jobs().map(|job| (build_app_labels(&job.name), job.missed_count));
        let help = "Events that retention deleted before they were read.";
        encoder.encode_counter("missed_records_total", help, samples)?;
        let samples = self.unresolved_by_app.iter().map(|(name, count)| (build_app_labels(name), *count));
        let help = "Dead letters that are neither replayed nor discarded.";
        encoder.encode_gauge("dead_letters_unresolved", help, samples)?;

        let build_outcome_samples = |name, labels: &[_], counters: Option<EventCounters>| {
            let samples = counters.iter().flat_map(EventCounters::counts_by_outcome).map(|(outcome, count)| {
                let base_labels = [("app", name), ("outcome", outcome.as_str())];
                ([&base_labels, labels].concat(), count)
            });
            Vec::from_iter(samples)
        };
        let samples = jobs().flat_map(|job| build_outcome_samples(&*job.name, &[], Some(job.counters)));
        encoder.encode_counter("records_total", "Events read, by outcome.", samples)?;
        let samples = jobs().flat_map(|job| {
            [("aggregate", job.context_counters), ("deliver", job.outbox_counters), ("retry", job.retry_counters)]
                .map(|(processor, counters)| build_outcome_samples(&*job.name, &[("step", processor)], counters))
        });
        let help = "Records consumed by a downstream processor, by outcome.";
        encoder.encode_counter("step_records_total", help, samples.flatten())
    }

    fn encode_worker_metrics(&self, encoder: &mut MetricsEncoder) -> fmt::Result {
        let jobs = || self.local_jobs.iter().map(|job| (&*job.name, &job.metrics));
        let counts = Vec::from_iter(jobs().map(|(name, metrics)| (name, metrics.snapshot_counts())));
        let samples = counts.iter().flat_map(|(name, counts)| {
            counts.edge_counts.iter().map(|flow| {
                let labels = vec![("app", *name), ("from", &flow.from), ("to", &flow.to)];
                (labels, flow.records)
            })
        });
        encoder.encode_counter("flow_records_total", "Records passed from one uid to the next.", samples)?;
        let samples = counts.iter().flat_map(|(name, counts)| {
            counts.error_counts.iter().map(|failure| {
                let labels = [("uid", &*failure.uid), ("stage", &failure.stage), ("code", &failure.code)];
                ([&build_app_labels(name), &labels[..]].concat(), failure.count)
            })
        });
        encoder.encode_counter("record_errors_total", "Record errors, by uid, stage and code.", samples)?;

        let build_job_samples =
            |count: fn(&JobMetrics) -> u64| jobs().map(move |(name, metrics)| (build_app_labels(name), count(metrics)));
        let help = "Job errors, which are retried.";
        encoder.encode_counter("job_faults_total", help, build_job_samples(|metrics| metrics.job_error_count))?;
        let help = "Commits that failed, other than through a rebalance.";
        let samples = build_job_samples(|metrics| metrics.commit_failures);
        encoder.encode_counter("commit_failures_total", help, samples)?;
        let help = "Job errors that prevented writing dead letters.";
        let samples = build_job_samples(|metrics| metrics.dead_letter_write_failures);
        encoder.encode_counter("dead_letter_write_failures_total", help, samples)?;
        let samples = jobs()
            .map(|(name, metrics)| (build_app_labels(name), metrics.last_error_at.map_or(0, |time| time.as_second())));
        let help = "The time of the last record error or job error, or 0.";
        encoder.encode_gauge("last_error_timestamp_seconds", help, samples)?;

        let processors = || {
            jobs().flat_map(|(name, metrics)| {
                (metrics.processors.iter())
                    .map(move |(processor, metrics)| (vec![("app", name), ("step", processor)], metrics))
            })
        };
        let samples = processors().map(|(labels, processor)| (labels, processor.commit_duration.clone()));
        encoder.encode_histogram("commit_seconds", "The time that a commit takes.", samples)?;
        let samples = processors().map(|(labels, processor)| (labels, processor.processing_duration.clone()));
        encoder.encode_histogram("processing_seconds", "The time to process a batch of events.", samples)
    }

    fn encode_client_metrics(&self, encoder: &mut MetricsEncoder) -> fmt::Result {
        let mut clients: Vec<(MetricLabels, &ClientStatistics)> = Vec::new();
        for LocalJobMetrics { name, metrics, .. } in &self.local_jobs {
            for (processor, metrics) in &metrics.processors {
                let labels = |client| vec![("app", &**name), ("step", *processor), ("client", client)];
                let statistics = metrics.client_statistics.iter();
                clients.extend(statistics.map(|(client, statistics)| (labels(*client), statistics)));
            }
        }
        let mut encode_counter = |name, help, get_count: fn(&ClientStatistics) -> u64| {
            let samples = clients.iter().map(|(labels, statistics)| (labels.clone(), get_count(statistics)));
            encoder.encode_counter(&format!("kafka_{name}_total"), help, samples)
        };
        encode_counter("sent_bytes", "Bytes sent to brokers.", |statistics| statistics.sent_bytes)?;
        encode_counter("received_bytes", "Bytes received from brokers.", |statistics| statistics.received_bytes)?;
        encode_counter("request_retries", "Requests that were retried.", |statistics| statistics.retries)?;
        encode_counter("request_timeouts", "Requests that timed out.", |statistics| statistics.timeouts)?;
        encode_counter("disconnects", "Connections that were lost.", |statistics| statistics.disconnects)?;
        encode_counter("rebalances", "Consumer group rebalances.", |statistics| statistics.rebalances)?;
        let build_client_samples = |get_duration: fn(&ClientStatistics) -> Duration| {
            clients.iter().map(move |(labels, statistics)| (labels.clone(), get_duration(statistics).as_secs_f64()))
        };
        let help = "The longest recent broker round-trip time.";
        let samples = build_client_samples(|statistics| statistics.max_round_trip_time);
        encoder.encode_gauge("kafka_round_trip_seconds", help, samples)?;
        let help = "The longest recent pause that a broker's quota imposed.";
        let samples = build_client_samples(|statistics| statistics.max_throttle_time);
        encoder.encode_gauge("kafka_throttle_seconds", help, samples)
    }
}
