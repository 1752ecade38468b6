//! Runs the ingresses and operations of a plan, and keeps the summaries in memory.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::{Event, EventOrigin, Record};
use crate::pipeline::{
    AcceptAll, AggregateInput, AggregateTrigger, Aggregator, EventCounters, OperationEvent, Pipeline, PipelineInput,
    PipelineOptions, ProcessingResult, RecordOutcome, SinkValidator, StateUpdate, SummaryPhase, SummaryTimer,
    TraceEvent,
};
use crate::plan::{IngressId, OperationId, Plan};

/// What the executor reports to its listener.
#[derive(Clone, Copy)]
pub enum ExecutorEvent<'a> {
    /// A step at the ingress, operation or egress with this uid.
    Trace(&'a str, TraceEvent<'a>),
    /// The result for the event with this number: once at its ingress, then once for each operation.
    Processed(&'a ProcessingResult<'a>, u64),
}

/// Assigns a topic, a partition and offsets to values that do not come from a broker.
pub struct SimulatedPartition {
    ingress_id: IngressId,
    pub topic: String,
    partition: i32,
    next_offset: i64,
}

impl SimulatedPartition {
    /// Simulates the first partition of the ingress's first topic.
    pub fn new(plan: &Plan, ingress_id: IngressId) -> Self {
        let source = &plan[ingress_id].source;
        let pattern = source.pattern.as_ref().map(|pattern| &pattern.text);
        let topic = source.topics.first().or(pattern);
        Self {
            ingress_id,
            topic: topic.cloned().unwrap_or_default(),
            partition: *source.partitions.iter().flatten().next().unwrap_or(&0),
            next_offset: 0,
        }
    }
}

/// A summary whose completion delay has started.
struct PendingTimer {
    operation_id: OperationId,
    correlation_id: String,
    event_number: u64,
}

/// The in-memory equivalent of a job's aggregate processor and its state store.
struct InMemoryOperations {
    aggregator: Aggregator,
    /// By operation index, then by correlation id.
    summaries: Vec<HashMap<String, Vec<u8>>>,
    pending_timers: Vec<PendingTimer>,
    counters: EventCounters,
    now_ms: i64,
}

impl InMemoryOperations {
    fn apply_trigger(
        &mut self,
        operation_id: OperationId,
        trigger: AggregateTrigger,
        event_number: u64,
        validator: &impl SinkValidator,
        listener: &mut impl FnMut(ExecutorEvent),
    ) -> RecordOutcome {
        let (summaries, id) = (&mut self.summaries[operation_id.index()], trigger.correlation_id());
        let (stored, now_ms) = (summaries.get(id).map(Vec::as_slice), self.now_ms);
        let observer = |uid: &str, trace: TraceEvent| listener(ExecutorEvent::Trace(uid, trace));
        let is_replay = matches!(trigger, AggregateTrigger::Event(event, _) if event.encoded_replay.is_some());
        let input = AggregateInput { operation_id, trigger, stored, now_ms };
        let Ok(aggregated) = self.aggregator.apply_trigger(input, |_| false, validator, observer) else {
            assert!(is_replay, "only a dead letter can be corrupt, as the same plan wrote the summary");
            return RecordOutcome::Filtered;
        };
        let is_delayed = |summary: &[u8]| {
            SummaryTimer::from_stored_summary(summary).is_some_and(|timer| timer.phase == SummaryPhase::Completing)
        };
        // The clock is fixed, so no summary expires or is deleted. A replayed event stores no summary, because it
        // updates a summary in the job's state store, which is not available here.
        if let StateUpdate::Put(summary) = aggregated.state_update
            && !is_replay
        {
            if is_delayed(summary) && !stored.is_some_and(is_delayed) {
                self.pending_timers.push(PendingTimer { operation_id, correlation_id: id.into(), event_number });
            }
            summaries.insert(id.into(), summary.into());
        }
        aggregated.update_counters(trigger, &mut self.counters);
        listener(ExecutorEvent::Processed(&aggregated.result, event_number));
        aggregated.result.outcome
    }
}

pub struct LocalExecutor<V = AcceptAll> {
    pub counters: EventCounters,
    /// Whether the last event or timer would have canceled a job.
    pub is_canceled: bool,
    pub pipeline: Pipeline,
    plan: Arc<Plan>,
    operations: InMemoryOperations,
    pub validator: V,
}

impl<V: SinkValidator> LocalExecutor<V> {
    /// The clock is fixed at `now_ms`.
    pub fn new(plan: &Arc<Plan>, options: PipelineOptions, now_ms: i64, validator: V) -> Self {
        let aggregator = Aggregator::new(plan.clone(), options.identity.clone());
        Self {
            counters: EventCounters::default(),
            is_canceled: false,
            plan: plan.clone(),
            pipeline: Pipeline::new(plan.clone(), options),
            operations: InMemoryOperations {
                aggregator,
                summaries: vec![HashMap::new(); plan.operations.len()],
                pending_timers: Vec::new(),
                counters: EventCounters::default(),
                now_ms,
            },
            validator,
        }
    }

    pub fn now_ms(&self) -> i64 {
        self.operations.now_ms
    }

    /// Returns a message if the events so far exceed the `errorBudget`. They all count as one window.
    #[inline]
    pub fn check_error_budget(&self) -> Option<String> {
        let budget = self.plan.settings.error_budget?;
        let mut all_counters = [self.counters, self.operations.counters].into_iter();
        all_counters.find_map(|counters| budget.describe_violation(counters.into()))
    }

    /// The counters of the events that were sent to operations, if the app has any.
    pub fn operation_counters(&self) -> Option<EventCounters> {
        (!self.plan.operations.is_empty()).then_some(self.operations.counters)
    }

    /// `event_number` identifies the event to `listener`; it can be the line number in a file.
    #[inline]
    pub fn process_event(&mut self, input: &PipelineInput, event_number: u64, mut listener: impl FnMut(ExecutorEvent)) {
        let (operations, validator) = (&mut self.operations, &self.validator);
        let observer = |uid: &str, trace: TraceEvent| listener(ExecutorEvent::Trace(uid, trace));
        let result = self.pipeline.process_traced(input, validator, observer);
        self.counters.count_outcome(result.outcome);
        listener(ExecutorEvent::Processed(&result, event_number));
        let origin = || EventOrigin::from_event(input.event, &self.plan[input.ingress_id].uid, input.topic_id);
        self.is_canceled = result.outcome == RecordOutcome::Canceled
            || result.keyed_events.iter().any(|OperationEvent { operation_id, keyed_event }| {
                let trigger = AggregateTrigger::Event(keyed_event, origin());
                operations.apply_trigger(*operation_id, trigger, event_number, validator, &mut listener)
                    == RecordOutcome::Canceled
            });
    }

    /// Processes `value` as the next record of `partition`.
    #[inline]
    pub fn process_value(
        &mut self,
        partition: &mut SimulatedPartition,
        value: &[u8],
        event_number: u64,
        listener: impl FnMut(ExecutorEvent),
    ) {
        let event = Event {
            topic: &partition.topic,
            partition: partition.partition,
            offset: partition.next_offset,
            record: Record { value: Some(value), timestamp: Some(self.operations.now_ms), ..Record::default() },
        };
        partition.next_offset += 1;

        self.process_event(&PipelineInput::new(partition.ingress_id, &event, self.now_ms()), event_number, listener);
    }

    /// Fires the timers of all completion delays. Call this at the end of the input.
    pub fn fire_pending_timers(&mut self, mut listener: impl FnMut(ExecutorEvent)) {
        let (operations, validator) = (&mut self.operations, &self.validator);
        let timers = std::mem::take(&mut operations.pending_timers);
        self.is_canceled = self.is_canceled
            || timers.iter().any(|PendingTimer { operation_id, correlation_id, event_number }| {
                let trigger = AggregateTrigger::Timer { correlation_id };
                operations.apply_trigger(*operation_id, trigger, *event_number, validator, &mut listener)
                    == RecordOutcome::Canceled
            });
    }
}
