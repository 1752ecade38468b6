//! Produces replay and discard commands for a job's replay workers, and waits until they are executed.
//! An app's first request creates the topics for commands and resolutions.

use std::sync::Arc;
use std::time::Duration;

use crate::admin::{Admin, PROGRESS_TIMEOUT};
use crate::api::{ApiError, ErrorCode};
use crate::broker::{ProduceError, Producer};
use crate::model::{JobError, Record, Retention, Topic, estimate_record_size};
use crate::plan::Plan;
use crate::processors::records::resolution::{self, ResolveCommand};
use crate::registry::{App, RegistryError};
use crate::runtime::{IngressSources, ReplayProgress, SubTopology, Topology};
use crate::supervisor::{LocalJobState, ReplayLease, wait_until_drained, wait_while_pending};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Commands are flushed in batches of at most this count and size. At most two batches are pending,
/// which bounds the effect of a request after its client has disconnected.
const MAX_BATCH_COMMANDS: u64 = 50_000;
const MAX_BATCH_BYTES: usize = 64 << 20;

fn build_not_running_error(cause: &str) -> ApiError {
    ApiError::new(ErrorCode::Conflict, format!("dead letters are replayed and discarded by their job, and {cause}"))
}

impl Admin {
    pub(super) fn check_job_accepts_commands(&self, app: &App) -> Result<(), ApiError> {
        let name = &app.name;
        let cause = match (&app.deployment, self.supervisor.cluster_status.get_job_state(app)) {
            (None, _) => format!("app {name:?} is not deployed; run `processing-app deploy` first"),
            (Some(deployment), _) if deployment.cancellation.is_some() && !deployment.is_finished => {
                format!("the job of {name:?} is CANCELED; run `processing-jobs resume` first")
            }
            (_, Some(LocalJobState::Failed { cause, .. })) => {
                format!("the job of {name:?} has FAILED; deploy a version that runs: {cause}")
            }
            _ if self.supervisor.replay_runners.is_shutting_down() => "this server is stopping".into(),
            _ => return Ok(()),
        };
        Err(build_not_running_error(&cause))
    }

    /// Starts the job's replay workers: one, or with `is_parallel` as many as the job's `parallelism`.
    pub(super) fn create_command_producer(
        &self,
        app: &Arc<App>,
        plan: &Arc<Plan>,
        is_parallel: bool,
    ) -> Result<ResolveCommandProducer<'_>, ApiError> {
        self.check_job_accepts_commands(app)?;
        // The first request fixes the partition count, since it determines which worker owns a dead letter.
        let ingest = SubTopology::for_ingest(&self.cluster, app, plan).resolve_topics(&*self.broker)?;
        let partition_count = ingest.inputs.iter().map(|topic| topic.partition_count).max();
        let names = self.server.internal_names(app);
        let resolutions =
            self.ensure_internal_topic(&names.resolutions_topic(), Retention::Compacted, partition_count)?;
        let commands_topic = self.ensure_internal_topic(
            &names.replay_commands_topic(),
            Retention::Unlimited,
            Some(resolutions.partition_count),
        )?;
        if commands_topic.partition_count != resolutions.partition_count {
            let (commands, resolutions) = (&commands_topic.name, &resolutions.name);
            let message =
                format!("topics {commands:?} and {resolutions:?} have different partition counts; delete the first");
            return Err(JobError::Misconfigured(message).into());
        }
        Ok(ResolveCommandProducer {
            admin: self,
            app: app.clone(),
            plan: plan.clone(),
            is_parallel,
            lease: self.supervisor.acquire_replay_lease(app, plan, is_parallel),
            producer: self.broker.create_producer(std::slice::from_ref(&commands_topic))?,
            topic: commands_topic,
            command_count: 0,
            batch_command_count: 0,
            batch_bytes: 0,
            flushed_end_offsets: Vec::new(),
            buffer: Vec::new(),
        })
    }

    /// Stops the app's replay workers on this server, and deletes their consumer group and topics.
    pub(in crate::admin) fn delete_replay_state(&self, app: &App) -> Result<(), JobError> {
        self.supervisor.replay_runners.stop_runner(&app.id);
        self.dead_letter_index_locks.lock().remove(&app.id);
        let names = self.server.internal_names(app);
        if self.broker.describe_topic(&names.resolutions_topic()).is_ok() {
            self.broker.delete_group(&names.replay_group())?;
            self.delete_unused_topics([names.replay_commands_topic(), names.resolutions_topic()]);
        }
        Ok(())
    }
}

/// Produces the commands of one request. Each `on_progress` receives the number executed so far.
pub struct ResolveCommandProducer<'a> {
    admin: &'a Admin,
    app: Arc<App>,
    plan: Arc<Plan>,
    is_parallel: bool,
    lease: ReplayLease,
    topic: Topic,
    producer: Box<dyn Producer>,
    command_count: u64,
    batch_command_count: u64,
    batch_bytes: usize,
    /// The end offsets of `topic` after the last flush.
    flushed_end_offsets: Vec<i64>,
    buffer: Vec<u8>,
}

impl ResolveCommandProducer<'_> {
    /// Returns false if `command` exceeds the topic's maximum record size.
    pub fn push(
        &mut self,
        command: &ResolveCommand,
        on_progress: impl FnMut(u64) -> Result<(), ApiError>,
    ) -> Result<bool, ApiError> {
        resolution::encode_value(command, &mut self.buffer);
        let record = Record { key: Some(&command.key.id), value: Some(&self.buffer), ..Record::default() };
        if estimate_record_size(&record) > self.topic.max_record_bytes {
            return Ok(false);
        }
        // The source partition is the same in every copy of a dead letter, and preserves the events' order.
        let partition = self.topic.compute_partition(None, command.key.partition);
        self.producer.send(0, partition, &record).map_err(ProduceError::into_job_error)?;
        self.command_count += 1;
        self.batch_command_count += 1;
        self.batch_bytes += self.buffer.len();
        if self.batch_command_count >= MAX_BATCH_COMMANDS || self.batch_bytes >= MAX_BATCH_BYTES {
            let previous_end_offsets = self.flush()?;
            self.wait_for_commands(&previous_end_offsets, on_progress)?;
        }
        Ok(true)
    }

    /// Returns after all commands are executed, and their events have passed the contexts and the outbox.
    pub fn finish(mut self, mut on_progress: impl FnMut(u64) -> Result<(), ApiError>) -> Result<(), ApiError> {
        let (cluster, broker) = (&self.admin.cluster, &*self.admin.broker);
        self.flush()?;
        // Even a running job is reopened, since it may be about to finish.
        if IngressSources::new(cluster, &self.plan).is_bounded() {
            self.reopen_job()?;
        }
        self.wait_for_commands(&self.flushed_end_offsets.clone(), &mut on_progress)?;
        let replay = SubTopology::for_replay(cluster, &self.app, &self.plan).resolve_topics(broker);
        let _ = replay.and_then(|replay| replay.delete_committed_records(broker));
        let topology = Topology::new(cluster, &self.app, &self.plan);
        for sub_topology in topology.aggregate.into_iter().chain(topology.outbox) {
            wait_until_drained(broker, &sub_topology.resolve_topics(broker)?, |stall_duration| {
                on_progress(self.command_count)?;
                self.keep_workers_running(stall_duration)
            })?;
            on_progress(self.command_count)?;
        }
        Ok(())
    }

    /// Returns the end offsets after the previous flush.
    fn flush(&mut self) -> Result<Vec<i64>, JobError> {
        self.producer.flush().map_err(ProduceError::into_job_error)?;
        (self.batch_command_count, self.batch_bytes) = (0, 0);
        let progress = ReplayProgress::fetch(&self.admin.server, &self.app, &self.topic)?;
        Ok(std::mem::replace(&mut self.flushed_end_offsets, progress.end_offsets))
    }

    fn wait_for_commands(
        &mut self,
        target_offsets: &[i64],
        mut on_progress: impl FnMut(u64) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let (server, app, topic) = (&self.admin.server, self.app.clone(), self.topic.clone());
        let (command_count, end_offsets) = (self.command_count, self.flushed_end_offsets.clone());
        let poll_progress = || {
            let committed_offsets = ReplayProgress::fetch(server, &app, &topic)?.committed_offsets;
            let sum_lag = |ends: &[i64]| -> u64 {
                ends.iter().zip(&committed_offsets).map(|(end, offset)| (end - offset).max(0) as u64).sum()
            };
            on_progress(command_count.saturating_sub(sum_lag(&end_offsets)))?;
            Ok((sum_lag(target_offsets) > 0).then_some(committed_offsets))
        };
        wait_while_pending(poll_progress, |stall_duration| self.keep_workers_running(stall_duration))
    }

    /// Keeps the job and its replay workers running, also across deploys, and sleeps for one poll interval.
    /// Fails when `stall_duration` reaches [`PROGRESS_TIMEOUT`].
    fn keep_workers_running(&mut self, stall_duration: Duration) -> Result<(), ApiError> {
        let Admin { registry, supervisor, .. } = self.admin;
        let app = (registry.get_cached_app(&self.app.name).filter(|app| app.id == self.app.id))
            .ok_or_else(|| build_not_running_error("the app has been deleted"))?;
        self.admin.check_job_accepts_commands(&app)?;
        // A finished job is reopened only while commands are pending, or it would finish again immediately.
        if !app.should_run() {
            self.reopen_job()?;
        }
        if app.epoch != self.app.epoch {
            self.plan = supervisor.get_deployed_plan(&app)?;
            self.app = app;
        }
        self.lease = supervisor.acquire_replay_lease(&self.app, &self.plan, self.is_parallel);
        if stall_duration < PROGRESS_TIMEOUT {
            std::thread::sleep(POLL_INTERVAL);
            return Ok(());
        }
        let cause = match (self.lease.last_error(), supervisor.cluster_status.get_job_state(&self.app)) {
            (Some(error), _) => error.to_string(),
            (_, Some(LocalJobState::Restarting { cause, .. })) => cause,
            _ => "see `processing-jobs describe`".into(),
        };
        let message = format!("the job has made no progress for {PROGRESS_TIMEOUT:?}: {cause}");
        Err(JobError::Unavailable(message).into())
    }

    fn reopen_job(&self) -> Result<(), ApiError> {
        (self.admin.registry.reopen_job(&self.app.name)).map_err(|error| match error {
            RegistryError::Rejected(rejection) => build_not_running_error(&rejection.to_string()),
            RegistryError::Job(error) => error.into(),
        })
    }
}
