//! Applies a keyed event or a timer to a stored summary, giving a state update and outputs, or a record error.

use std::sync::Arc;

use jslt::json::{JsonValue, Projection};

use super::{
    KeyedEvent, OperatorContext, OperatorError, OperatorInput, StoredSummary, SummaryPhase, parse_internal_json,
};
use crate::expr::kafka;
use crate::model::EventOrigin;
use crate::pipeline::dead_letter::OperationOrigin;
use crate::pipeline::error_handler::{ErrorContext, ErrorHandler};
use crate::pipeline::outbox_entry::{self, SummaryStatus};
use crate::pipeline::output::{OutputCollector, document};
use crate::pipeline::route::{RecordResult, RouteSource, ValueRouter};
use crate::pipeline::{
    AcceptAll, AppIdentity, EventBuffers, EventCounters, OutputRecord, ProcessingResult, RecordOutcome, ReplayContext,
    SinkValidator, TraceEvent,
};
use crate::plan::{EgressId, OperationId, Plan};

#[derive(Clone, Copy)]
pub enum AggregateTrigger<'a> {
    Event(&'a KeyedEvent<'a>, EventOrigin<'a>),
    /// The summary's deadline has passed.
    Timer {
        correlation_id: &'a str,
    },
}

impl<'a> AggregateTrigger<'a> {
    pub fn correlation_id(self) -> &'a str {
        match self {
            Self::Event(keyed_event, _) => keyed_event.correlation_id,
            Self::Timer { correlation_id } => correlation_id,
        }
    }
}

pub struct AggregateInput<'a, 'r> {
    pub operation_id: OperationId,
    pub trigger: AggregateTrigger<'a>,
    /// The encoded summary of the trigger's correlation id, if there is one.
    pub stored: Option<&'r [u8]>,
    pub now_ms: i64,
}

/// What the caller must do to the summary's entry in the state store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateUpdate<'a> {
    Keep,
    Put(&'a [u8]),
    Delete,
}

pub struct AggregateResult<'a> {
    pub result: ProcessingResult<'a>,
    pub state_update: StateUpdate<'a>,
    /// The status of the summary in the outputs.
    pub status: SummaryStatus,
    pub origin: EventOrigin<'a>,
    pub dead_letter_data: outbox_entry::DeadLetterData<'a>,
}

impl AggregateResult<'_> {
    /// Counts the outcome in `counters`. A timer is not an event, so it is counted only if it fails.
    pub fn update_counters(&self, trigger: AggregateTrigger, counters: &mut EventCounters) {
        if matches!(trigger, AggregateTrigger::Event(..)) || self.result.error.is_some() {
            counters.count_outcome(self.result.outcome);
        }
    }
}

/// A stored summary as it is emitted, and the records that its `egresses` produce from it.
pub struct RenderedSummary<'a> {
    pub status: SummaryStatus,
    pub json: Option<&'a [u8]>,
    pub egresses: &'a [EgressId],
    pub outputs: RecordResult<&'a [OutputRecord<'a>]>,
}

/// Runs the operations of a plan. Each worker has its own.
pub struct Aggregator {
    plan: Arc<Plan>,
    error_handler: ErrorHandler,
    buffers: EventBuffers,
    encoded_summary: Vec<u8>,
}

impl Aggregator {
    pub fn new(plan: Arc<Plan>, identity: AppIdentity) -> Self {
        Self {
            plan,
            error_handler: ErrorHandler::new(identity),
            buffers: EventBuffers::default(),
            encoded_summary: Vec::new(),
        }
    }

    /// Routes the `stored` summary to its egresses, without changing it or validating the outputs.
    pub fn render_summary<'a>(
        &'a mut self,
        operation_id: OperationId,
        correlation_id: &'a str,
        stored: &'a [u8],
        now_ms: i64,
    ) -> Result<RenderedSummary<'a>, String> {
        let (arena, scratch) = self.buffers.reset();
        let operation = &self.plan[operation_id];
        let summary = StoredSummary::decode(stored)?;
        let (status, origin) = (summary.status(), summary.origin.unwrap_or_default());
        let mut event = origin.to_event();
        let kafka = kafka::build_variable(&event, &Projection::full(), arena);
        event.record.key = Some(correlation_id.as_bytes());
        let context = OperatorContext { operation, correlation_id, kafka, origin, now_ms };
        let (app, uid) = (&self.error_handler.identity.app, &operation.uid);
        let mut collector = OutputCollector::new(arena);
        let mut router = ValueRouter {
            plan: &self.plan,
            event: &event,
            source: RouteSource::Summary {
                compute_id: &|| document::compute_summary_id(app, uid, correlation_id, summary.instance_id),
                status,
            },
            arena,
            scratch,
            validator: &AcceptAll,
            observer: |_: &str, _: TraceEvent| {},
            collector: &mut collector,
        };
        let rendered = context.render_summary(&mut router, &summary, None)?;
        let json = rendered.json;
        let result = context.emit_summary(&mut router, rendered, status);
        Ok(RenderedSummary {
            status,
            json,
            egresses: context.select_egresses(status),
            outputs: result.map(|()| collector.outputs.into_bump_slice()),
        })
    }

    /// Applies `trigger` to the `stored` summary, and the error mode to any record error. If `may_skip`
    /// returns true, that error does not cancel the job. `Err` means that `stored` or `trigger` is corrupt.
    pub fn apply_trigger<'a>(
        &'a mut self,
        input: AggregateInput<'a, '_>,
        may_skip: impl FnOnce(&EventOrigin) -> bool,
        validator: &impl SinkValidator,
        observer: impl FnMut(&str, TraceEvent),
    ) -> Result<AggregateResult<'a>, String> {
        let AggregateInput { operation_id, trigger, stored, now_ms } = input;
        let (arena, scratch) = self.buffers.reset();
        let (plan, operation) = (&*self.plan, &self.plan[operation_id]);
        let stored = stored.map(|bytes| StoredSummary::decode(arena.alloc_slice_copy(bytes))).transpose()?;
        let (keyed_event, origin) = match trigger {
            AggregateTrigger::Event(keyed_event, origin) => (Some(keyed_event), Some(origin)),
            AggregateTrigger::Timer { .. } => (None, stored.and_then(|summary| summary.origin)),
        };
        let encoded_replay = keyed_event.and_then(|event| event.encoded_replay);
        let replay = encoded_replay.map(ReplayContext::decode).transpose()?;
        let replay = replay.map(|replay| &*arena.alloc(replay));
        let origin = replay.map_or(origin.unwrap_or_default(), |replay| replay.origin);
        let (correlation_id, mut event) = (trigger.correlation_id(), origin.to_event());
        let kafka_json = keyed_event.and_then(|event| event.kafka_json);
        let kafka = match (&operation.kafka_projection, kafka_json) {
            (None, _) => JsonValue::Null,
            (_, Some(json)) => parse_internal_json(json, &Projection::full(), arena)?,
            (Some(projection), None) => kafka::build_variable(&event, projection, arena),
        };
        event.record.key = Some(correlation_id.as_bytes());
        let mut output_event = event;
        output_event.record.timestamp = Some(now_ms);

        let mut collector = OutputCollector::new(arena);
        let mut router = ValueRouter {
            plan,
            event: &output_event,
            // Replaced below, when the summary's instance id and status are known.
            source: RouteSource::Summary { compute_id: &String::new, status: SummaryStatus::Open },
            arena,
            scratch,
            validator,
            observer,
            collector: &mut collector,
        };
        let context = OperatorContext { operation, correlation_id, kafka, origin, now_ms };
        let transition = match (keyed_event, replay) {
            (Some(event), None) => context.apply_event(&mut router, event, stored),
            (Some(event), Some(replay)) => context.apply_replay(&mut router, event, replay, stored),
            (None, _) => Ok(context.fire_timer(&mut router, stored.ok_or("a timer has no summary")?)?),
        };
        let transition = match transition {
            Ok(transition) => Ok(transition),
            Err(OperatorError::Record(error)) => Err(error),
            Err(OperatorError::Corrupt(reason)) => return Err(reason),
        };

        let input_json = match keyed_event.map(|event| event.input) {
            Some(OperatorInput::Event { json, .. }) => Some(json),
            // A duration's input lacks the event, so its dead letter takes the value from the failed replay.
            _ => replay.filter(|_| transition.is_err()).and_then(|replay| replay.original_value),
        };
        let replayed_summary =
            replay.and_then(|replay| replay.operation_origin).filter(|origin| origin.summary_status.is_some());
        let mut summary_json = replayed_summary.and(input_json);
        let mut status = replayed_summary.and_then(|origin| origin.summary_status).unwrap_or(SummaryStatus::Open);
        let mut instance_id = replayed_summary.map_or(0, |origin| origin.instance_id);
        let mut state_update = StateUpdate::Keep;
        let is_expired =
            keyed_event.is_none() && stored.is_some_and(|summary| summary.timer.phase != SummaryPhase::Completing);
        let result = transition.and_then(|transition| {
            instance_id = transition.summary.instance_id;
            if is_expired {
                (status, state_update) = (SummaryStatus::Expired, StateUpdate::Delete);
            } else if replayed_summary.is_none() {
                status = transition.summary.status();
            }
            if transition.is_changed && !is_expired {
                transition.summary.encode(&mut self.encoded_summary);
                state_update = StateUpdate::Put(&self.encoded_summary);
            }
            let Some(emitted) = transition.emitted else {
                return Ok(());
            };
            summary_json = emitted.json;
            let (app, uid) = (&self.error_handler.identity.app, &operation.uid);
            let source = RouteSource::Summary {
                compute_id: &|| document::compute_summary_id(app, uid, correlation_id, instance_id),
                status,
            };
            context.emit_summary(&mut ValueRouter { source, ..router }, emitted, status)
        });

        // If a script fails and the event is available, the state is unchanged and the dead letter holds the
        // event. After any other error the state is updated and the dead letter holds the summary.
        let failed_input = input_json.filter(|_| result.is_err() && replayed_summary.is_none());
        let list_undelivered = || match failed_input {
            Some(_) => operation.uid.clone(),
            None => Vec::from_iter(plan.egress_uids(context.select_egresses(status))).join(","),
        };
        let mut result = match collector.finish(plan, result.err(), list_undelivered) {
            Ok(result) => result,
            Err(mut failure) => {
                // If a replayed event was aggregated and only its summary failed, the replay itself has succeeded.
                failure.replay = replay.filter(|_| failed_input.is_some() || replayed_summary.is_some());
                event.record.value = failed_input.or(summary_json);
                let error_context = ErrorContext {
                    operation_origin: Some(OperationOrigin {
                        operation_uid: &operation.uid,
                        summary_status: failed_input.is_none().then_some(status),
                        instance_id,
                        kafka_json,
                    }),
                    ..ErrorContext::new(&origin, event.record, may_skip(&origin), now_ms)
                };
                self.error_handler.handle_error(plan, *failure, &error_context, validator)
            }
        };
        if failed_input.is_some() || result.outcome == RecordOutcome::Canceled {
            state_update = StateUpdate::Keep;
        } else if result.outcome == RecordOutcome::Filtered {
            result.outcome = RecordOutcome::Delivered;
        }
        Ok(AggregateResult {
            result,
            state_update,
            status,
            origin,
            dead_letter_data: outbox_entry::DeadLetterData {
                instance_id,
                original_summary: plan.dead_letter_queue.and(summary_json),
                encoded_replay: replayed_summary.and(encoded_replay),
            },
        })
    }
}
