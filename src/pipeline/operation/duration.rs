//! The `duration` operation: the time between the earliest start event and the earliest completion event.

use jslt::json::{Bump, JsonValue, Projection};

use super::time::{extract_event_time, format_iso_8601};
use super::{
    AggregateOperator, KeyedEvent, OperatorContext, OperatorError, OperatorInput, OperatorState, StoredSummary,
    SummaryUpdate, parse_internal_json,
};
use crate::app_config::DURATION_FIELDS;
use crate::expr::EvalContext;
use crate::pipeline::route::{RecordResult, RoutedValue, ValueRouter, evaluate_condition};
use crate::pipeline::{SinkValidator, TraceEvent, TraceObserver};
use crate::plan::{DurationOperation, Ingress};

impl AggregateOperator for DurationOperation {
    #[inline]
    fn select_input<'a>(
        &'a self,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        ingress: &'a Ingress,
        uid: &str,
        event: &mut RoutedValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<Option<(i64, OperatorInput<'a>)>> {
        let starts = evaluate_condition(uid, &self.started, event.value, eval_context)?;
        let completes = evaluate_condition(uid, &self.completed, event.value, eval_context)?;
        if !starts && !completes {
            (router.observer)(uid, TraceEvent::Selected(false));
            return Ok(None);
        }
        let (time_ms, _) = extract_event_time(ingress, uid, event.value, eval_context)?;
        Ok(Some((time_ms, OperatorInput::DurationFlags { starts, completes })))
    }

    fn create_state(&self) -> OperatorState<'static> {
        OperatorState::Duration { started_at: None }
    }

    fn update_summary<'a>(
        &'a self,
        context: &OperatorContext<'a>,
        _router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        event: &KeyedEvent<'a>,
        summary: &mut StoredSummary<'a>,
    ) -> Result<SummaryUpdate<'a>, OperatorError> {
        let (OperatorInput::DurationFlags { starts, completes }, OperatorState::Duration { started_at }) =
            (event.input, &mut summary.state)
        else {
            return Err(OperatorError::Corrupt(context.describe_type_mismatch()));
        };
        let keep_earliest =
            |stored: Option<i64>, applies: bool| stored.into_iter().chain(applies.then_some(event.event_time_ms)).min();
        *started_at = keep_earliest(*started_at, starts);
        summary.completed_at = keep_earliest(summary.completed_at, completes);
        Ok(SummaryUpdate { is_complete: started_at.and(summary.completed_at).is_some(), value: None })
    }

    fn render_summary<'a>(
        &self,
        context: &OperatorContext<'a>,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        summary: &StoredSummary<'a>,
        _parsed: Option<JsonValue<'a>>,
    ) -> Result<RoutedValue<'a>, String> {
        let OperatorState::Duration { started_at } = summary.state else {
            return Err(context.describe_type_mismatch());
        };
        let (arena, name) = (router.arena, context.operation.name.as_str());
        let format_time = |time_ms| JsonValue::String(format_iso_8601(time_ms, arena));
        let [start, end] = [started_at, summary.completed_at].map(|time| time.map_or(JsonValue::Null, format_time));
        let bounds = started_at.zip(summary.completed_at);
        let duration_ms = bounds.map_or(JsonValue::Null, |(start, end)| JsonValue::Int(end - start));
        let latest = if end.is_null() { start } else { end };
        let id = JsonValue::String(context.correlation_id);
        let values = [id, JsonValue::String(name), latest, start, end, duration_ms];
        // The last field is named after the operation.
        let member = |index: usize| (*DURATION_FIELDS.get(index).unwrap_or(&name), values[index]);
        let value = JsonValue::Object(arena.alloc_slice_fill_with(values.len(), member));
        Ok(RoutedValue::new(value, Some(router.serialize_json(value))))
    }

    /// Compares only `started` and `completed`, because the operation may have been renamed after it emitted.
    fn is_up_to_date<'a>(&self, current: &RoutedValue<'a>, emitted: &'a [u8], arena: &'a Bump) -> bool {
        let emitted = parse_internal_json(emitted, &Projection::full(), arena).unwrap_or_default();
        let is_equal = |key| current.value.get(key) == emitted.get(key);
        is_equal("started") && is_equal("completed")
    }
}
