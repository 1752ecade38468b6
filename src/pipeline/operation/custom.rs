//! The `custom` operation: an aggregation script folds each event into a JSON summary.

use jslt::json::{Bump, JsonValue, Projection};

use super::time::{extract_event_time, format_iso_8601};
use super::{
    AggregateOperator, KeyedEvent, OperatorContext, OperatorError, OperatorInput, OperatorState, StoredSummary,
    SummaryPhase, SummaryUpdate, parse_internal_json,
};
use crate::expr::{EvalContext, Expression};
use crate::pipeline::route::{RecordResult, RoutedValue, ValueRouter, evaluate_condition};
use crate::pipeline::{ErrorStage, RecordError, RecordErrorCode, SinkValidator, TraceObserver};
use crate::plan::{CustomOperation, Ingress};

impl AggregateOperator for CustomOperation {
    #[inline]
    fn select_input<'a>(
        &'a self,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        ingress: &'a Ingress,
        uid: &str,
        event: &mut RoutedValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<Option<(i64, OperatorInput<'a>)>> {
        if !router.apply_selector(uid, self.in_selector.as_ref(), event.value, eval_context)? {
            return Ok(None);
        }
        let completes = match &self.completion {
            Some(condition) => evaluate_condition(uid, condition, event.value, eval_context)?,
            None => false,
        };
        let (time_ms, timestamp) = extract_event_time(ingress, uid, event.value, eval_context)?;
        let json = router.serialize_cached(event);
        Ok(Some((time_ms, OperatorInput::Event { json, timestamp, completes })))
    }

    fn create_state(&self) -> OperatorState<'static> {
        OperatorState::Custom { max_event_time: i64::MIN, condition_met_at: None, json: b"null" }
    }

    fn update_summary<'a>(
        &'a self,
        context: &OperatorContext<'a>,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        event: &KeyedEvent<'a>,
        summary: &mut StoredSummary<'a>,
    ) -> Result<SummaryUpdate<'a>, OperatorError> {
        let (
            OperatorInput::Event { json: event_json, timestamp, completes },
            OperatorState::Custom { max_event_time, condition_met_at, json },
        ) = (event.input, &mut summary.state)
        else {
            return Err(OperatorError::Corrupt(context.describe_type_mismatch()));
        };
        let (arena, time_ms, uid) = (router.arena, event.event_time_ms, &context.operation.uid);
        if completes && summary.timer.phase != SummaryPhase::Completed {
            summary.completed_at = summary.completed_at.max(Some(time_ms));
        }
        let parse = |json, projection| parse_internal_json(json, projection, arena).map_err(OperatorError::Corrupt);
        let full_projection = Projection::full();
        let (event, previous) = (parse(event_json, &self.projection)?, parse(json, &full_projection)?);
        let is_most_recent = JsonValue::Bool(time_ms >= *max_event_time);
        let build_eval_context = |summary| {
            let timestamp = JsonValue::String(timestamp.unwrap_or_else(|| format_iso_8601(time_ms, arena)));
            let [kafka, name, id, summary] = context.build_variables(summary);
            let timestamp_millis = JsonValue::Int(time_ms);
            let variables = arena.alloc([kafka, name, id, summary, event, is_most_recent, timestamp, timestamp_millis]);
            EvalContext { arena, variables, limits: &router.plan.limits }
        };
        let to_record_error = |error: Box<_>| RecordError::from_script_error(ErrorStage::Aggregate, uid, *error);

        let result = self.aggregation.evaluate_single(event, &build_eval_context(previous));
        let value = add_correlation_id(result.map_err(to_record_error)?, context.correlation_id, arena);
        *max_event_time = time_ms.max(*max_event_time);
        if let (Some(condition), None) = (&self.aggregation_completion, *condition_met_at) {
            let is_met = condition.matches(value, &build_eval_context(value));
            *condition_met_at = is_met.map_err(to_record_error)?.then_some(*max_event_time);
        }
        *json = router.serialize_json(value);
        let (size, limit) = (json.len(), router.max_internal_payload_bytes());
        if size > limit {
            let message = format!(
                "the summary would have {size} bytes, over the changelog's limit of {limit} (limit `eventBytes`); store less data in it"
            );
            return Err(RecordError::new(ErrorStage::Aggregate, RecordErrorCode::SummaryTooLarge, uid, message).into());
        }

        // At least one condition must be configured, and every configured one must be met.
        let event_condition = self.completion.as_ref().map(|_| summary.completed_at);
        let summary_condition = self.aggregation_completion.as_ref().map(|_| *condition_met_at);
        let met_times = [event_condition, summary_condition];
        Ok(SummaryUpdate {
            is_complete: met_times != [None, None] && !met_times.contains(&Some(None)),
            value: Some(value),
        })
    }

    fn render_summary<'a>(
        &self,
        context: &OperatorContext<'a>,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        summary: &StoredSummary<'a>,
        parsed: Option<JsonValue<'a>>,
    ) -> Result<RoutedValue<'a>, String> {
        let OperatorState::Custom { json, .. } = summary.state else {
            return Err(context.describe_type_mismatch());
        };
        let parse = || parse_internal_json(json, &Projection::full(), router.arena);
        Ok(RoutedValue::new(parsed.map_or_else(parse, Ok)?, Some(json)))
    }

    fn is_up_to_date<'a>(&self, current: &RoutedValue<'a>, emitted: &'a [u8], _: &'a Bump) -> bool {
        current.json == Some(emitted)
    }

    fn output_selector(&self) -> Option<&Expression> {
        self.out_selector.as_ref()
    }
}

/// Appends `correlationId` to a `summary` object that does not have that field.
fn add_correlation_id<'a>(summary: JsonValue<'a>, id: &'a str, arena: &'a Bump) -> JsonValue<'a> {
    match summary {
        JsonValue::Object(members) if summary.get("correlationId").is_none() => {
            let id_member = ("correlationId", JsonValue::String(id));
            let member = |index| members.get(index).copied().unwrap_or(id_member);
            JsonValue::Object(arena.alloc_slice_fill_with(members.len() + 1, member))
        }
        _ => summary,
    }
}
