//! The replay processor: executes commands to replay or discard dead letters.
//!
//! A replayed event passes through the ingest processor, and the dead letter's resolution is committed in the
//! transaction of its outputs. All commands for one dead letter are in one partition.

use std::collections::HashSet;
use std::sync::Arc;

use super::apply_lifecycle_event;
use super::ingest::{IngestEvent, IngestProcessor, IngestState};
use crate::broker::{ProduceError, RecordSender};
use crate::model::{Event, JobError};
use crate::pipeline::{DeadLetterId, RecordOutcome, ReplayContext};
use crate::processors::records::resolution::{self, Resolution, ResolutionStatus, ResolveCommand};
use crate::runtime::{
    AssignedPartition, Assignment, DispatchResult, InternalOutput, JobContext, LifecycleEvent, OutputId, ProcessResult,
    Processor, ProcessorContext, ProcessorStatus, SinkResults, TopicRejection, WorkerContext, build_superseded_error,
};
use crate::sink::router::SinkRecord;
use crate::sink::search::{self, IndexWriteKind};
use crate::state::StateManager;

pub struct ReplayProcessor<'a> {
    job: &'a JobContext,
    ingest: IngestProcessor<'a>,
    /// The resolutions by dead letter id. The resolutions topic is their changelog.
    state_manager: StateManager,
    resolutions_output: OutputId,
    in_flight_ids: HashSet<DeadLetterId>,
    resolution_buffer: Vec<u8>,
}

pub struct DispatchedCommand {
    should_execute: bool,
    ingest_state: IngestState,
}

impl<'a> ReplayProcessor<'a> {
    pub fn new(context: &'a WorkerContext) -> Self {
        let job = context.job;
        let resolutions = context.sub_topology.outputs.get_internal(InternalOutput::Resolutions);
        let directory = job.server.settings.dead_letter_directory(&job.app);
        // Resolutions have no timers.
        let get_deadline = Arc::new(|_: &[u8], _: &[u8]| None);
        Self {
            job,
            ingest: IngestProcessor::new(context),
            state_manager: StateManager::new(
                job.server.broker.clone(),
                resolutions.topic.clone(),
                directory,
                get_deadline,
            ),
            resolutions_output: resolutions.id,
            in_flight_ids: HashSet::new(),
            resolution_buffer: Vec::new(),
        }
    }

    /// Only the first command for a dead letter is executed, unless a restore has invalidated its resolution.
    fn should_execute(&mut self, command: &ResolveCommand, partition: i32) -> Result<bool, JobError> {
        let (app, id) = (&self.job.app, &command.key.id);
        if command.epoch > app.epoch {
            return Err(build_superseded_error());
        }
        let resolution = self.state_manager.store_mut(partition).get(id)?;
        let is_resolved = resolution.is_some_and(|stored| {
            !Resolution::decode_and_check_invalidated(stored, &app.reset_history.invalidated_replays)
        });
        Ok(!is_resolved && !self.in_flight_ids.contains(id))
    }

    /// Calls `on_event` with the command's event. Returns `None` for a discard, or if a later deployment has
    /// removed the ingress, operation or egress that the replay needs.
    fn with_replayed_event<T>(
        &mut self,
        command: &ResolveCommand,
        topic_rejections: &[TopicRejection],
        now_ms: i64,
        on_event: impl FnOnce(&mut IngestProcessor, IngestEvent, &ReplayContext) -> T,
    ) -> Option<T> {
        let (replay, record) = command.replay.as_ref()?;
        let input = self.ingest.register_replay_input(replay, replay.resolve_ingress(&self.job.plan).ok()?);
        Some(record.with_record(|record| {
            let event = &Event { record: *record, ..replay.origin.to_event() };
            on_event(
                &mut self.ingest,
                IngestEvent { event, input, topic_rejections, now_ms, replay: Some(replay) },
                replay,
            )
        }))
    }
}

impl Processor for ReplayProcessor<'_> {
    type InFlightState = Option<DispatchedCommand>;

    fn dispatch(
        &mut self,
        event: &Event,
        _: &AssignedPartition,
        context: &ProcessorContext,
        mut send: impl FnMut(SinkRecord),
    ) -> Result<DispatchResult<Self::InFlightState>, JobError> {
        let command: ResolveCommand = resolution::decode_value(event)?;
        let should_execute = self.should_execute(&command, event.partition)?;
        let mut result = None;
        if should_execute {
            self.in_flight_ids.insert(command.key.id);
            let rejections = context.bisector.find_rejections(event);
            result = self.with_replayed_event(&command, rejections, context.now_ms, |ingest, replayed, replay| {
                let version = search::compute_version(replay.first_processed_ms, replayed.event.offset);
                ingest.dispatch_event(replayed, |sink_record| {
                    send(SinkRecord { write_kind: IndexWriteKind::Replay, version, ..sink_record })
                })
            });
        }
        let result = result.unwrap_or(Ok(DispatchResult::from_state(IngestState::NotDispatched)))?;
        Ok(DispatchResult {
            state: Some(DispatchedCommand { should_execute, ingest_state: result.state }),
            heap_bytes: result.heap_bytes,
            cancels_job: false,
        })
    }

    fn process(
        &mut self,
        event: &Event,
        results: SinkResults<Self::InFlightState>,
        partition: &mut AssignedPartition,
        context: &mut ProcessorContext,
    ) -> ProcessResult {
        let command: ResolveCommand = resolution::decode_value(event)?;
        let id = command.key.id;
        let (should_execute, state) = match results.state {
            Some(dispatched) => (dispatched.should_execute, dispatched.ingest_state),
            None => (self.should_execute(&command, event.partition)?, IngestState::NotDispatched),
        };
        let mut status = None;
        if should_execute {
            self.in_flight_ids.remove(&id);
            let results = SinkResults { state, rejections: results.rejections };
            let rejections = context.bisector.find_rejections(event);
            let outcome = self.with_replayed_event(&command, rejections, context.now_ms, |ingest, replayed, _| {
                ingest.process_event(replayed, results, context.producer)
            });
            status = command.replay.is_none().then_some(ResolutionStatus::Discarded);
            if let Some(outcome) = outcome.transpose()? {
                partition.state.metadata.counters.count_outcome(outcome);
                status = Some(match outcome {
                    RecordOutcome::DeadLettered => ResolutionStatus::FailedAgain,
                    RecordOutcome::Filtered => ResolutionStatus::Filtered,
                    _ => ResolutionStatus::Delivered,
                });
            }
        }
        let store = self.state_manager.store_mut(event.partition);
        if let Some(status) = status {
            let resolution = Resolution {
                partition: command.key.partition,
                offset: command.key.offset,
                status,
                request_id: command.request_id,
                resolved_at_ms: context.now_ms,
                epoch: self.job.app.epoch,
                first_processed_at_ms: command.replay.as_ref().map(|(replay, _)| replay.first_processed_ms),
            };
            resolution::encode_value(&resolution, &mut self.resolution_buffer);
            store.stage_change(&id, Some(&self.resolution_buffer));
        } else if let Some(resolution) = store.get(&id)?.map(<[u8]>::to_vec) {
            // The dead-letter queue can hold several records with one id. The dead-letter index drops the resolution
            // when the first of them expires, so write it again to keep the later ones resolved.
            store.stage_change(&id, Some(&resolution));
        }
        partition.state.next_offset = event.offset + 1;
        Ok(())
    }

    fn punctuate(&mut self, assignment: &mut Assignment, context: &mut ProcessorContext) -> ProcessResult {
        if self.state_manager.is_restoring() {
            self.state_manager.restore_batch()?;
        }
        self.ingest.punctuate(assignment, context)
    }

    fn flush(
        &mut self,
        assignment: &mut Assignment,
        producer: &mut dyn RecordSender,
        is_final: bool,
    ) -> Result<(), ProduceError> {
        self.ingest.flush(assignment, producer, is_final)?;
        self.state_manager.send_staged_changes(producer, self.resolutions_output.index())?;
        Ok(())
    }

    fn on_lifecycle_event(&mut self, event: LifecycleEvent) -> Result<(), JobError> {
        if let LifecycleEvent::Rewound = event {
            self.in_flight_ids.clear();
        }
        apply_lifecycle_event(&mut self.state_manager, event)?;
        self.ingest.on_lifecycle_event(event)
    }

    fn poll_status(&self) -> ProcessorStatus {
        // Reports `Busy` instead of `Restoring`, because the job counts as running while resolutions are restored.
        if self.state_manager.is_restoring() { ProcessorStatus::Busy } else { ProcessorStatus::READY_WITH_PUNCTUATION }
    }
}
