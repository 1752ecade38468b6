//! Pauses a job, drains its internal topics, and writes a savepoint file.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use crate::admin::{Admin, PROGRESS_TIMEOUT};
use crate::api::{ApiError, SavepointInfo, SavepointQuery};
use crate::broker::{OffsetSpec, read_ranges};
use crate::format::record_batch::{self, WireRecord};
use crate::model::JobError;
use crate::plan::Plan;
use crate::registry::{App, CommandRejection, RetryTopicUsage};
use crate::runtime::{SubTopology, Topology};
use crate::state::StateManager;
use crate::state::savepoint::{SavepointHeader, SavepointWriter};
use crate::supervisor::wait_until_drained;

/// A pause expires unless it is renewed, in case the server that requested it dies.
const PAUSE_DURATION: SignedDuration = SignedDuration::from_secs(20);
const PAUSE_RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// The job is assumed to be paused when its committed offsets are unchanged for this long.
const QUIESCENCE_INTERVAL: Duration = Duration::from_millis(160);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_ATTEMPTS: usize = 5;

impl Admin {
    /// Takes a savepoint of the named job, or of every job that is not canceled.
    pub fn take_savepoints(&self, query: &SavepointQuery) -> Result<Vec<SavepointInfo>, ApiError> {
        let apps = match &query.name {
            Some(name) => vec![self.registry.get_app(name)?],
            None => Vec::from_iter(self.registry.list_apps()?.into_iter().filter(|app| app.should_run())),
        };
        let savepoints = apps.iter().map(|app| {
            let plan = self.get_plan(app, app.require_deployment()?.version)?;
            let path = self.take_savepoint(app, &plan, query.cancel_job)?;
            tracing::info!(app = app.name, "took the savepoint {}", path.display());
            Ok(SavepointInfo {
                name: app.name.clone(),
                jid: app.id.clone(),
                state: self.wait_for_job(&app.name)?.state,
                location: path.display().to_string(),
            })
        });
        savepoints.collect()
    }

    fn take_savepoint(&self, app: &App, plan: &Plan, cancel_job: bool) -> Result<PathBuf, ApiError> {
        let topology = Topology::new(&self.cluster, app, plan).resolve_topics(&*self.broker)?;
        let mut paused_job = PausedJob { admin: self, app, renewed_at: None };
        for _ in 0..MAX_ATTEMPTS {
            if let Some(path) = paused_job.try_write_savepoint(&topology)? {
                // Canceled while still paused, so that no event is processed after the savepoint.
                if cancel_job {
                    self.registry.cancel_job(&app.name)?;
                }
                return Ok(path);
            }
        }
        let message = "the job does not pause; check that the clocks of all servers agree";
        Err(JobError::Unavailable(message.into()).into())
    }
}

/// Guard that pauses a job's ingresses. Dropping it ends the pause.
struct PausedJob<'a> {
    admin: &'a Admin,
    app: &'a App,
    renewed_at: Option<Instant>,
}

impl Drop for PausedJob<'_> {
    fn drop(&mut self) {
        let _ = self.admin.registry.pause_job(&self.app.name, None);
    }
}

impl PausedJob<'_> {
    fn renew_pause_if_due(&mut self) -> Result<(), ApiError> {
        if self.renewed_at.is_none_or(|renewed_at| renewed_at.elapsed() > PAUSE_RENEWAL_INTERVAL) {
            let expires_at = Timestamp::now() + PAUSE_DURATION;
            self.admin.registry.pause_job(&self.app.name, Some(expires_at))?;
            self.renewed_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Returns the file's path, or `None` if the job advanced meanwhile, so that the copy is inconsistent.
    fn try_write_savepoint(&mut self, topology: &Topology) -> Result<Option<PathBuf>, ApiError> {
        let (admin, app) = (self.admin, self.app);
        let fetch_ingest_offsets = || topology.ingest.fetch_latest_committed_offsets(&*admin.broker);
        self.renewed_at = None;
        self.renew_pause_if_due()?;
        // Workers do not acknowledge a pause, so wait until the committed offsets stop changing.
        let mut offsets = fetch_ingest_offsets()?;
        for _ in 0..MAX_ATTEMPTS {
            std::thread::sleep(QUIESCENCE_INTERVAL);
            if std::mem::replace(&mut offsets, fetch_ingest_offsets()?) == offsets {
                break;
            }
        }
        for sub_topology in topology.aggregate.iter().chain(&topology.outbox) {
            self.drain_sub_topology(sub_topology)?;
        }

        let header = SavepointHeader {
            app: app.name.clone(),
            version: app.require_deployment()?.version,
            taken_at: Timestamp::now(),
            start_offsets: topology.ingest.to_start_offsets(&offsets),
            state_namespaces: app.state_namespaces.clone(),
            jid: app.id.clone(),
            retry_delays_ms: app.retry_topics.list_delays(RetryTopicUsage::Draining).collect(),
            invalidated_replays: app.reset_history.invalidated_replays.clone(),
        };
        let mut writer = SavepointWriter::create(&admin.savepoint_directory.join(&app.name), &header)?;
        if topology.aggregate.is_some() {
            self.copy_summaries(&mut writer)?;
        }
        // Timers fire during the pause too. Their summaries are in the outbox, and no longer in the state stores.
        if let Some(outbox) = &topology.outbox {
            self.drain_sub_topology(outbox)?;
        }
        let has_all_retries = self.copy_retries(&topology.retries, &mut writer)?;
        if admin.registry.get_app(&app.name)?.epoch != app.epoch {
            return Err(CommandRejection::ConcurrentDeploy(app.name.clone()).into());
        }
        let is_consistent = has_all_retries && fetch_ingest_offsets()? == offsets;
        Ok(is_consistent.then(|| writer.finish()).transpose()?)
    }

    fn drain_sub_topology(&mut self, sub_topology: &SubTopology) -> Result<(), ApiError> {
        let (admin, app_name) = (self.admin, &self.app.name);
        wait_until_drained(&*admin.broker, sub_topology, |stall_duration| {
            let is_canceled = admin.registry.get_app(app_name)?.require_deployment()?.cancellation.is_some();
            if is_canceled || stall_duration > PROGRESS_TIMEOUT {
                return Err(CommandRejection::NotDrained(app_name.clone()).into());
            }
            self.renew_pause_if_due()?;
            std::thread::sleep(DRAIN_POLL_INTERVAL);
            Ok(())
        })
    }

    /// Reads the changelog, since the state stores are distributed over the servers. Restores one partition
    /// at a time, to limit the additional memory and disk space.
    fn copy_summaries(&mut self, writer: &mut SavepointWriter) -> Result<(), ApiError> {
        let (broker, names) = (&self.admin.broker, self.admin.server.internal_names(self.app));
        let changelog = broker.describe_topic(&names.changelog_topic(self.app.state_namespaces.generation))?;
        for partition in 0..changelog.partition_count {
            let temp_directory = writer.create_temp_directory()?;
            let get_no_deadline = Arc::new(|_: &[u8], _: &[u8]| None);
            let mut state_manager =
                StateManager::new(broker.clone(), changelog.clone(), temp_directory.path().into(), get_no_deadline);
            state_manager.assign_partition(partition)?;
            while state_manager.is_restoring() {
                self.renew_pause_if_due()?;
                state_manager.restore_batch()?;
            }
            state_manager.store_mut(partition).for_each(|key, summary| writer.append_entry(key, summary))?;
        }
        Ok(())
    }

    /// Pending retries are copied instead of drained, since they may not be due for hours. Returns false if some
    /// were deleted from their topic during the copy.
    fn copy_retries(&mut self, retries: &[SubTopology], writer: &mut SavepointWriter) -> Result<bool, ApiError> {
        let broker = &*self.admin.broker;
        // Fetched before any end offset, so that a request that moves to another retry topic is not missed.
        let committed_offsets = retries.iter().map(|retry| retry.fetch_latest_committed_offsets(broker));
        let committed_offsets = committed_offsets.collect::<Result<Vec<_>, _>>()?;
        let mut buffer = Vec::new();
        for (retry, offsets) in retries.iter().zip(committed_offsets) {
            writer.start_next_section()?;
            let ranges = offsets.iter().zip(retry.fetch_end_offsets(broker)?);
            let mut unread_ranges = Vec::from_iter(ranges.map(|(&start, end)| start..end));
            while !unread_ranges.iter().all(Range::is_empty) {
                self.renew_pause_if_due()?;
                read_ranges(broker, retry.internal_input(), &mut unread_ranges, |event| {
                    buffer.clear();
                    record_batch::encode_value(&WireRecord::new(&event.record), &mut buffer);
                    writer.append_entry(&[], &buffer)
                })?;
            }
            let log_start_offsets = broker.list_offsets(&retry.input_partitions(), OffsetSpec::Earliest)?;
            if log_start_offsets.iter().zip(&offsets).any(|(log_start, offset)| log_start > offset) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
