//! The aggregate processor: applies the events of the repartition topic to summaries, and fires timers.

mod executor;
mod final_timers;
pub(crate) mod open_documents;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use executor::{AggregateExecutor, PartitionScope};
use final_timers::FinalTimers;

use super::apply_lifecycle_event;
use super::records::decode_repartition_batch;
use crate::broker::{ProduceError, RecordSender};
use crate::model::{Event, JobError, current_time_ms, versioned};
use crate::pipeline::AggregateTrigger;
use crate::runtime::{
    AssignedPartition, Assignment, BatchInterrupt, InternalOutput, JobContext, LifecycleEvent, OutputId, ProcessResult,
    ProcessingTimeWatermark, Processor, ProcessorContext, ProcessorStatus, SinkResults, WorkerContext,
};
use crate::state::StateManager;

/// The checkpoint interval of a changing store. A restart restores about this much time from the changelog.
const CHECKPOINT_INTERVAL_MS: i64 = 2000;
/// An idle store is checkpointed too, or a restart would treat it as stale.
const IDLE_CHECKPOINT_INTERVAL_MS: i64 = 3_600_000;
/// One record contains many events, so the processor yields before slow scripts exceed the transaction timeout.
const MAX_BATCH_DURATION: Duration = Duration::from_millis(500);
const EVENTS_PER_DURATION_CHECK: usize = 4;
const MAX_PUNCTUATION_DURATION: Duration = Duration::from_millis(20);

pub struct AggregateProcessor<'a> {
    job: &'a JobContext,
    executor: AggregateExecutor<'a>,
    stores: StateManager,
    changelog_output: OutputId,
    watermark: ProcessingTimeWatermark,
    /// Set if the job is bounded.
    final_timers: Option<FinalTimers<'a>>,
    batch_start: Option<Instant>,
    /// Whether the last punctuation ran out of time before it had fired all expired timers.
    has_timer_backlog: bool,
    has_changes_since_checkpoint: bool,
    last_checkpoint_ms: i64,
    /// The changelog's end offsets by partition, if the next commit writes a checkpoint.
    pending_checkpoint: BTreeMap<i32, i64>,
}

impl<'a> AggregateProcessor<'a> {
    pub fn new(context: &'a WorkerContext) -> Result<Self, JobError> {
        let WorkerContext { job, sub_topology, .. } = *context;
        let repartition = sub_topology.internal_input();
        let changelog = sub_topology.outputs.get_internal(InternalOutput::Changelog);
        if repartition.partition_count != changelog.topic.partition_count {
            return Err(JobError::Misconfigured(format!(
                "the partition count of {:?} or {:?} was changed, so summaries cannot be found; restore a savepoint",
                repartition.name, changelog.topic.name
            )));
        }
        let executor = AggregateExecutor::new(job, &sub_topology.outputs, &context.metrics);
        let directory = job.server.settings.app_state_directory(&job.app);
        let get_deadline = executor.build_deadline_extractor();
        Ok(Self {
            job,
            executor,
            stores: StateManager::new(job.server.broker.clone(), changelog.topic.clone(), directory, get_deadline),
            changelog_output: changelog.id,
            watermark: ProcessingTimeWatermark::default(),
            final_timers: (job.topology.ingest.sources.is_bounded()).then(|| FinalTimers::new(job, sub_topology)),
            batch_start: None,
            has_timer_backlog: false,
            has_changes_since_checkpoint: false,
            last_checkpoint_ms: current_time_ms(),
            pending_checkpoint: BTreeMap::new(),
        })
    }

    fn fire_timers(&mut self, assignment: &mut Assignment, context: &mut ProcessorContext) -> ProcessResult {
        let (start, now_ms, mut has_overdue_timer) = (Instant::now(), context.now_ms, false);
        for partition in assignment.iter_mut().filter(|partition| !partition.state.metadata.has_stopped) {
            let watermark_ms = self.watermark.get_watermark_ms(partition.index(), partition.state.next_offset);
            let store = self.stores.store_mut(partition.index());
            let mut scope = PartitionScope { store, partition, topic_rejections: &[] };
            while let Some(watermark_ms) = watermark_ms
                && let Some(expired_keys) = scope.store.poll_expired_keys(watermark_ms)?
            {
                if let Some(key) = expired_keys.pop() {
                    scope.partition.mark_dirty();
                    self.executor.fire_timer(&key, watermark_ms, &mut scope, context)?;
                }
                if start.elapsed() > MAX_PUNCTUATION_DURATION {
                    self.has_timer_backlog = true;
                    return Ok(());
                }
            }
            has_overdue_timer |= scope.store.get_earliest_deadline().is_some_and(|deadline_ms| deadline_ms <= now_ms);
        }
        if has_overdue_timer {
            self.watermark.advance(self.job.broker(), &self.job.topology.ingest, assignment, now_ms)?;
        }
        if let Some(final_timers) = &mut self.final_timers {
            final_timers.stop_finished_partitions(assignment, &mut self.stores, now_ms)?;
        }
        Ok(())
    }

    fn is_checkpoint_due(&self, now_ms: i64) -> bool {
        let interval_ms =
            if self.has_changes_since_checkpoint { CHECKPOINT_INTERVAL_MS } else { IDLE_CHECKPOINT_INTERVAL_MS };
        (now_ms - self.last_checkpoint_ms).abs() >= interval_ms
    }
}

impl Processor for AggregateProcessor<'_> {
    type InFlightState = ();

    fn process(
        &mut self,
        batch: &Event,
        _: SinkResults<()>,
        partition: &mut AssignedPartition,
        context: &mut ProcessorContext,
    ) -> ProcessResult {
        let start = *self.batch_start.get_or_insert_with(Instant::now);
        let is_split = context.bisector.split_batch().is_some_and(|split| split.matches(batch));
        if let Some(final_timers) = &mut self.final_timers {
            final_timers.on_record(batch, partition);
        }
        if partition.state.next_offset != batch.offset {
            partition.state.next_offset = batch.offset;
            partition.state.metadata.processed_event_count = 0;
        }
        let events = decode_repartition_batch(batch.record.value.unwrap_or_default())
            .skip(partition.state.metadata.processed_event_count);
        let mut scope = PartitionScope {
            store: self.stores.store_mut(batch.partition),
            partition,
            topic_rejections: context.bisector.find_rejections(batch),
        };
        for (index, event) in events.enumerate() {
            if index > 0
                && (is_split || (index % EVENTS_PER_DURATION_CHECK == 0 && start.elapsed() > MAX_BATCH_DURATION))
            {
                return Err(BatchInterrupt::Yield.into());
            }
            let event = event.map_err(|cause| versioned::build_corrupt_record_error(batch, &cause))?;
            let trigger = AggregateTrigger::Event(&event.keyed_event, event.origin);
            self.executor.update_summary(event.state_namespace, trigger, &mut scope, context)?;
            scope.partition.state.metadata.processed_event_count += 1;
            scope.partition.mark_dirty();
        }
        partition.state.next_offset = batch.offset + 1;
        partition.state.metadata.processed_event_count = 0;
        if is_split || start.elapsed() > MAX_BATCH_DURATION {
            return Err(BatchInterrupt::Yield.into());
        }
        Ok(())
    }

    fn punctuate(&mut self, assignment: &mut Assignment, context: &mut ProcessorContext) -> ProcessResult {
        (self.batch_start, self.has_timer_backlog) = (None, false);
        self.executor.error_log.close_expired_window();
        if self.stores.is_restoring() {
            return Ok(self.stores.restore_batch()?);
        }
        if self.is_checkpoint_due(context.now_ms) {
            assignment.mark_all_dirty();
        }
        // While a batch is split, each transaction must contain the outputs of one event only.
        if context.bisector.split_batch().is_some() {
            return Ok(());
        }
        self.fire_timers(assignment, context)
    }

    fn flush(
        &mut self,
        assignment: &mut Assignment,
        producer: &mut dyn RecordSender,
        is_final: bool,
    ) -> Result<(), ProduceError> {
        self.batch_start = None;
        if !self.stores.is_restoring()
            && (self.is_checkpoint_due(current_time_ms()) || (is_final && self.has_changes_since_checkpoint))
        {
            // The end offsets are fetched before a commit that includes all partitions. If it succeeds, this
            // worker still owned them, so no record below those offsets is from a later owner.
            assignment.mark_all_dirty();
            let partitions = Vec::from_iter(assignment.iter().map(AssignedPartition::index));
            let end_offsets = self.stores.fetch_end_offsets(&partitions)?;
            self.pending_checkpoint = partitions.into_iter().zip(end_offsets).collect();
            self.has_changes_since_checkpoint = false;
        }
        self.has_changes_since_checkpoint |=
            self.stores.send_staged_changes(producer, self.changelog_output.index())?;
        Ok(())
    }

    fn on_lifecycle_event(&mut self, event: LifecycleEvent) -> Result<(), JobError> {
        apply_lifecycle_event(&mut self.stores, event)?;
        match event {
            LifecycleEvent::Revoked(_) => self.watermark.reset(),
            LifecycleEvent::Committed => {
                for (partition, end_offset) in std::mem::take(&mut self.pending_checkpoint) {
                    self.last_checkpoint_ms = current_time_ms();
                    self.stores.store_mut(partition).checkpoint(end_offset, self.last_checkpoint_ms)?;
                }
            }
            LifecycleEvent::Rewound => {
                self.watermark.reset();
                self.has_changes_since_checkpoint |= !self.pending_checkpoint.is_empty();
                self.pending_checkpoint.clear();
                self.batch_start = None;
            }
            LifecycleEvent::Assigned(_) | LifecycleEvent::Closed => {}
        }
        Ok(())
    }

    fn poll_status(&self) -> ProcessorStatus {
        if self.stores.is_restoring() {
            ProcessorStatus::Restoring
        } else if self.has_timer_backlog {
            ProcessorStatus::Busy
        } else {
            ProcessorStatus::READY_WITH_PUNCTUATION
        }
    }
}
