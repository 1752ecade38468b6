//! Replays a dead letter of an operation: an event that failed in it, or a summary that was not delivered.

use jslt::json::{self, Projection};

use super::context::SummaryTransition;
use super::{
    AggregateOperator, KeyedEvent, OperationEvent, OperatorContext, OperatorError, OperatorInput, StoredSummary,
    parse_internal_json,
};
use crate::expr::{EvalContext, kafka};
use crate::pipeline::dead_letter::OperationOrigin;
use crate::pipeline::outbox_entry::SummaryStatus;
use crate::pipeline::route::{RecordResult, RoutedValue, ValueRouter};
use crate::pipeline::{ErrorStage, RecordError, RecordErrorCode, ReplayContext, SinkValidator, TraceObserver};
use crate::plan::Ingress;

impl<'a, V: SinkValidator, O: TraceObserver> ValueRouter<'a, '_, V, O> {
    /// Routes the record directly to its operation, because it has already passed the ingress's scripts.
    #[cold]
    pub fn replay_to_operation(&mut self, ingress: &'a Ingress, origin: OperationOrigin<'a>) -> RecordResult<()> {
        let (plan, arena, uid) = (self.plan, self.arena, origin.operation_uid);
        let parse = |bytes| {
            json::parse(bytes, arena, &Projection::full(), json::MAX_DEPTH)
                .map_err(|error| RecordError::from_parse_error(uid, &error))
        };
        let operation_id = plan.operation_ids().find(|&id| plan[id].uid == uid);
        let operation_id = operation_id.expect("the operation was found when the replay's ingress was resolved");
        let json = self.event.record.value.unwrap_or_default();
        let value = parse(json)?;
        if origin.summary_status.is_some() {
            let key = self.event.record.key.unwrap_or_default();
            let keyed_event = KeyedEvent {
                correlation_id: arena.alloc_str(&String::from_utf8_lossy(key)),
                event_time_ms: 0,
                input: OperatorInput::Event { json, timestamp: None, completes: false },
                kafka_json: origin.kafka_json,
                encoded_replay: self.encode_replay(None),
            };
            self.collector.keyed_events.push(OperationEvent { operation_id, keyed_event });
            return Ok(());
        }
        let kafka = match origin.kafka_json {
            Some(kafka_json) => parse(kafka_json)?,
            None => kafka::build_variable(self.event, &Projection::full(), arena),
        };
        let eval_context =
            EvalContext { arena, variables: std::slice::from_ref(arena.alloc(kafka)), limits: &plan.limits };
        let values = &mut [RoutedValue::new(value, Some(json))];
        self.route_to_operation(ingress, operation_id, values, &eval_context)
    }

    /// Encodes the current replay for a keyed event. `event_json` is set if the operator's input lacks it.
    #[cold]
    pub(super) fn encode_replay(&mut self, event_json: Option<&'a [u8]>) -> Option<&'a [u8]> {
        let mut replay = *self.collector.replay?;
        // A dead letter from an ingress holds the untransformed event, so the operation uses `event_json` instead.
        replay.original_value = replay.operation_origin.and(replay.original_value).or(event_json);
        self.scratch.clear();
        replay.encode(self.scratch);
        Some(self.arena.alloc_slice_copy(self.scratch))
    }
}

impl<'a> OperatorContext<'a> {
    /// Like [`Self::apply_event`], for an `event` that comes from a dead letter.
    #[cold]
    pub fn apply_replay(
        &self,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        event: &KeyedEvent<'a>,
        replay: &'a ReplayContext<'a>,
        stored: Option<StoredSummary<'a>>,
    ) -> Result<SummaryTransition<'a>, OperatorError> {
        let (operation, arena) = (self.operation, router.arena);
        let fail_with_summary_gone = |message: &str| {
            let code = RecordErrorCode::SummaryGone;
            Err(RecordError::new(ErrorStage::Aggregate, code, &operation.uid, message.into()).into())
        };
        let replayed_summary =
            replay.operation_origin.and_then(|origin| Some((origin.summary_status?, origin.instance_id)));
        let (Some((status, instance_id)), OperatorInput::Event { json, .. }) = (replayed_summary, event.input) else {
            let retention_ms = operation.expire_after_ms.unwrap_or(i64::MAX).min(operation.keep_for_ms);
            let age_ms = self.now_ms.saturating_sub(event.event_time_ms);
            if stored.is_none() && age_ms > retention_ms && !replay.force {
                return fail_with_summary_gone(
                    "the event is older than the retention period of summaries, and has no stored summary; \
                     `replay --force` starts a new one with it",
                );
            }
            return self.apply_event(router, event, stored);
        };

        let same_instance = stored.filter(|summary| summary.instance_id == instance_id);
        let is_superseded = match (same_instance, status) {
            (Some(summary), _) if summary.status() != status => true,
            (Some(summary), _) => {
                let current = self.render_summary(router, &summary, None);
                let current = current.map_err(OperatorError::Corrupt)?;
                let emitted = replay.original_value.unwrap_or(json);
                !dispatch!(operation, operator => operator.is_up_to_date(&current, emitted, arena))
            }
            (None, SummaryStatus::Open) => true,
            (None, SummaryStatus::Expired) if stored.is_none() => false,
            (None, _) if replay.force => false,
            (None, _) => {
                return fail_with_summary_gone(
                    "the summary is no longer stored, so a later one may have been written; \
                     `replay --force` writes it anyway",
                );
            }
        };
        let value = parse_internal_json(json, &Projection::full(), arena).map_err(OperatorError::Corrupt)?;
        router.collector.replay = Some(replay);
        Ok(SummaryTransition {
            summary: self.create_summary(instance_id),
            emitted: (!is_superseded).then(|| RoutedValue::new(value, Some(json))),
            is_changed: false,
        })
    }
}
