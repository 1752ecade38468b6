//! Builds job reports from the registry, the cluster status and the committed offsets.

mod input_offsets;
mod lag_age;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use self::input_offsets::InputOffsets;
pub(super) use self::lag_age::LagAgeCache;
use super::Admin;
use crate::api::{JobReport, JobState, PartitionReport};
use crate::broker::OffsetSpec;
use crate::model::{JobError, TopicPartition};
use crate::pipeline::EventCounters;
use crate::registry::{App, Deployment, RetryTopicUsage};
use crate::runtime::{OffsetResetReason, PartitionState, SubTopology, SubTopologyKind, Topology};
use crate::supervisor::LocalJobState;
use crate::telemetry::metrics::{JobMetrics, RecordCounts};

#[derive(Debug)]
pub struct LocalJobMetrics {
    pub name: String,
    pub state: JobState,
    pub metrics: JobMetrics,
}

type CommittedStates = HashMap<TopicPartition, PartitionState>;

/// Returns the reported state, the time at which the job entered it, and the error that caused it.
fn derive_job_state(deployment: &Deployment, state: Option<LocalJobState>) -> (JobState, Timestamp, Option<String>) {
    let build_starting_state =
        |since| (JobState::Restarting, since, Some("starting: waiting for its partitions".into()));
    match (&deployment.cancellation, state) {
        _ if deployment.is_finished => (JobState::Finished, deployment.changed_at, None),
        (Some(cancellation), _) => (JobState::Canceled, deployment.changed_at, Some(cancellation.message.clone())),
        (_, Some(LocalJobState::Running { since })) => (JobState::Running, since, None),
        (_, Some(LocalJobState::Restarting { since, cause, .. })) => (JobState::Restarting, since, Some(cause)),
        (_, Some(LocalJobState::Failed { since, cause })) => (JobState::Failed, since, Some(cause)),
        (_, Some(LocalJobState::Starting { since })) => build_starting_state(since),
        (_, None) => build_starting_state(deployment.changed_at),
    }
}

fn sum_counters(committed: &CommittedStates) -> EventCounters {
    let mut total = EventCounters::default();
    committed.values().for_each(|state| total += state.metadata.counters);
    total
}

impl Admin {
    /// Skips the `apps` that are not deployed.
    pub fn build_job_reports(&self, apps: &[Arc<App>]) -> Result<Vec<JobReport>, JobError> {
        let mut reports = self.build_reports_without_lag_age(apps)?;
        self.lag_age_cache.set_lag_seconds(&*self.broker, &mut reports);
        Ok(reports)
    }

    /// Returns this server's metrics for every deployed job, without a request to the broker.
    pub fn list_local_job_metrics(&self) -> Vec<LocalJobMetrics> {
        let jobs = self.registry.list_cached_apps().into_iter().filter_map(|app| {
            let local_state = self.supervisor.cluster_status.get_job_state(&app);
            Some(LocalJobMetrics {
                state: derive_job_state(app.deployment.as_ref()?, local_state).0,
                metrics: self.server.metrics.get_job_metrics(&app.id).lock().clone(),
                name: app.name.clone(),
            })
        });
        jobs.collect()
    }

    /// Reads no events, and so leaves `lag_seconds` unset for partitions that lag.
    pub(super) fn build_reports_without_lag_age(&self, apps: &[Arc<App>]) -> Result<Vec<JobReport>, JobError> {
        let jobs = Vec::from_iter(apps.iter().filter_map(|app| {
            let deployment = app.deployment.as_ref()?;
            let plan = self.supervisor.get_deployed_plan(app).ok();
            Some((app, deployment, plan.map(|plan| Topology::new(&self.cluster, app, &plan))))
        }));
        let sub_topologies = jobs.iter().flat_map(|(.., topology)| topology).flat_map(Topology::iter);
        let inputs = InputOffsets::fetch(&*self.broker, &Vec::from_iter(sub_topologies))?;
        (jobs.iter())
            .map(|(app, deployment, topology)| self.build_report(app, deployment, topology.as_ref(), &inputs))
            .collect()
    }

    /// `topology` is `None` if the deployed version does not compile on this server.
    fn build_report(
        &self,
        app: &App,
        deployment: &Deployment,
        topology: Option<&Topology<String>>,
        inputs: &InputOffsets,
    ) -> Result<JobReport, JobError> {
        // The status is read before the registry, or a job that has just ended would appear to be starting.
        let local_state = self.supervisor.cluster_status.get_job_state(app);
        let latest_app = (self.registry.get_cached_app(&app.name))
            .filter(|latest| (&latest.id, latest.epoch) == (&app.id, app.epoch));
        let deployment = latest_app.as_ref().and_then(|app| app.deployment.as_ref()).unwrap_or(deployment);
        let (state, since, error) = derive_job_state(deployment, local_state);

        let names = self.server.internal_names(app);
        let committed = self.fetch_committed_states(&names.ingest_group())?;
        let mut report = JobReport {
            jid: app.id.clone(),
            name: app.name.clone(),
            state,
            error,
            error_detail: deployment.cancellation.as_ref().and_then(|cancellation| cancellation.detail.clone()),
            lag: 0,
            lag_seconds: None,
            // These totals include topics that only an earlier version read.
            counters: sum_counters(&committed),
            missed_count: committed.values().map(|state| state.metadata.missed_count).sum(),
            context_counters: None,
            outbox_counters: None,
            retry_counters: None,
            version: deployment.version,
            since,
            partitions: Vec::new(),
            edge_counts: Vec::new(),
            error_counts: Vec::new(),
        };
        if let Some(topology) = topology {
            add_ingress_partitions(&mut report, app, &topology.ingest, inputs, committed);
        }
        report.lag_seconds = (report.lag == 0).then_some(0);
        // In data-flow order, so that an event that advances between two fetches is still counted.
        for sub_topology in topology.into_iter().flat_map(Topology::downstream) {
            self.add_internal_lag(&mut report, sub_topology, inputs)?;
        }
        for delay_ms in app.retry_topics.list_delays(RetryTopicUsage::Retired) {
            let committed = self.fetch_committed_states(&names.retry_group(delay_ms))?;
            *report.retry_counters.get_or_insert_default() += sum_counters(&committed);
        }
        RecordCounts { edge_counts: report.edge_counts, error_counts: report.error_counts } =
            self.supervisor.cluster_status.sum_record_counts(&app.id);
        Ok(report)
    }

    /// Adds the lag and the counters of a sub-topology that reads an internal topic.
    fn add_internal_lag(
        &self,
        report: &mut JobReport,
        sub_topology: &SubTopology<String>,
        inputs: &InputOffsets,
    ) -> Result<(), JobError> {
        let (partitions, offset_ranges): (Vec<_>, Vec<_>) = (inputs.iter_offset_ranges(sub_topology))
            .flat_map(|(topic, offset_ranges)| topic.all_partitions().zip(offset_ranges))
            .unzip();
        let end_offsets = self.broker.list_offsets(&partitions, OffsetSpec::HighWatermark)?;
        let committed = self.fetch_committed_states(&sub_topology.group)?;
        for ((partition, offset_range), end_offset) in partitions.iter().zip(offset_ranges).zip(end_offsets) {
            let offset = committed.get(partition).map_or(offset_range.start, |state| state.next_offset);
            report.lag += (end_offset - offset).max(0) as u64;
        }
        match sub_topology.kind {
            SubTopologyKind::Aggregate => report.context_counters = Some(sum_counters(&committed)),
            SubTopologyKind::Outbox => report.outbox_counters = Some(sum_counters(&committed)),
            _ => {}
        }
        Ok(())
    }

    fn fetch_committed_states(&self, group: &str) -> Result<CommittedStates, JobError> {
        (self.broker.get_cached_offsets(group)?.into_iter())
            .map(|(partition, committed)| Ok((partition, PartitionState::decode(&committed)?)))
            .collect()
    }
}

fn add_ingress_partitions(
    report: &mut JobReport,
    app: &App,
    ingest: &SubTopology<String>,
    inputs: &InputOffsets,
    mut committed: CommittedStates,
) {
    for (topic, offset_ranges) in inputs.iter_offset_ranges(ingest) {
        for partition in ingest.sources.select_partitions(topic) {
            let offset_range = &offset_ranges[partition.index as usize];
            // Unbounded above, since the job may have advanced after the end offset was fetched.
            let (state, reset_reason) = PartitionState::resolve(
                committed.remove(&partition),
                topic,
                partition.index,
                app.start_offsets.get(&topic.name),
                offset_range.start..i64::MAX,
            );
            let end_offset = match ingest.sources.find_stop_condition(topic, partition.index) {
                Some(_) if state.metadata.has_stopped_in(app.epoch) => state.next_offset,
                Some(stop) => offset_range.end.min(stop.offset),
                None => offset_range.end,
            };
            // A running job commits the count of expired events itself, but a canceled job cannot.
            if let (Some(OffsetResetReason::Expired { missed_count }), JobState::Canceled) =
                (reset_reason, report.state)
            {
                report.missed_count += missed_count;
            }
            let lag = (end_offset - state.next_offset).max(0) as u64;
            report.lag += lag;
            report.partitions.push(PartitionReport {
                topic: partition.topic,
                partition: partition.index,
                offset: state.next_offset,
                end_offset: end_offset.max(state.next_offset),
                lag,
                lag_seconds: (lag == 0).then_some(0),
                counters: state.metadata.counters,
            });
        }
    }
}
