//! The life cycle of a summary, common to all operators: apply an event, fire the timer, emit.

use jslt::json::JsonValue;

use super::{AggregateOperator, KeyedEvent, OperatorError, StoredSummary, SummaryPhase, SummaryTimer};
use crate::expr::EvalContext;
use crate::model::EventOrigin;
use crate::pipeline::outbox_entry::SummaryStatus;
use crate::pipeline::route::{RecordResult, RoutedValue, ValueRouter};
use crate::pipeline::{SinkValidator, TraceEvent, TraceObserver};
use crate::plan::{EgressId, Operation};

/// The effect of an event or a timer on a summary.
pub struct SummaryTransition<'a> {
    pub summary: StoredSummary<'a>,
    /// The rendered summary, if it is to be emitted.
    pub emitted: Option<RoutedValue<'a>>,
    pub is_changed: bool,
}

/// The arguments of one invocation of an operation, for one correlation id.
pub struct OperatorContext<'a> {
    pub operation: &'a Operation,
    pub correlation_id: &'a str,
    /// The value of `$kafka`.
    pub kafka: JsonValue<'a>,
    pub origin: EventOrigin<'a>,
    pub now_ms: i64,
}

impl<'a> OperatorContext<'a> {
    pub fn create_summary(&self, instance_id: i64) -> StoredSummary<'a> {
        StoredSummary {
            timer: SummaryTimer { phase: SummaryPhase::Open, started_ms: self.now_ms },
            instance_id,
            completed_at: None,
            state: dispatch!(self.operation, operator => operator.create_state()),
            origin: None,
        }
    }

    pub fn apply_event(
        &self,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        event: &KeyedEvent<'a>,
        stored: Option<StoredSummary<'a>>,
    ) -> Result<SummaryTransition<'a>, OperatorError> {
        let operation = self.operation;
        let previous = stored.filter(|summary| summary.accepts_event(event.event_time_ms, operation));
        let mut summary = previous.unwrap_or_else(|| {
            self.create_summary(StoredSummary::compute_instance_id(&self.origin, event.event_time_ms))
        });
        let is_late = summary.timer.phase == SummaryPhase::Completed;
        let update = dispatch!(operation, operator => operator.update_summary(self, router, event, &mut summary))?;
        summary.advance_timer(update.is_complete, operation, self.origin, self.now_ms);

        // A late event emits a completed summary again only if it changes the content.
        let is_updated = !is_late || previous.is_some_and(|previous| !previous.has_same_content(&summary));
        let emitted = (is_updated && !self.select_egresses(summary.status()).is_empty())
            .then(|| self.render_summary(router, &summary, update.value))
            .transpose()
            .map_err(OperatorError::Corrupt)?;
        if let Some(value) = update.value.or(emitted.as_ref().map(|emitted| emitted.value)) {
            (router.observer)(&operation.uid, TraceEvent::Summarized(summary.timer.phase, value));
        }
        Ok(SummaryTransition { summary, emitted, is_changed: previous != Some(summary) })
    }

    pub fn fire_timer(
        &self,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        mut summary: StoredSummary<'a>,
    ) -> Result<SummaryTransition<'a>, String> {
        let emitted = (summary.timer.phase != SummaryPhase::Completed)
            .then(|| self.render_summary(router, &summary, None))
            .transpose()?;
        summary.timer = SummaryTimer { phase: SummaryPhase::Completed, started_ms: self.now_ms };
        summary.origin = None;
        Ok(SummaryTransition { summary, emitted, is_changed: true })
    }

    /// See [`AggregateOperator::render_summary`].
    pub fn render_summary(
        &self,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        summary: &StoredSummary<'a>,
        parsed: Option<JsonValue<'a>>,
    ) -> Result<RoutedValue<'a>, String> {
        dispatch!(self.operation, operator => operator.render_summary(self, router, summary, parsed))
    }

    /// Applies the output selector to `summary`, then routes it to the egresses for `status`.
    pub fn emit_summary(
        &self,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        summary: RoutedValue<'a>,
        status: SummaryStatus,
    ) -> RecordResult<()> {
        let mut eval_context = EvalContext {
            arena: router.arena,
            variables: router.arena.alloc(self.build_variables(summary.value)),
            limits: &router.plan.limits,
        };
        let selector = dispatch!(self.operation, operator => operator.output_selector());
        if !router.apply_selector(&self.operation.uid, selector, summary.value, &eval_context)? {
            return Ok(());
        }
        // Egress scripts can read only `$kafka`, which is the first variable.
        eval_context.variables = &eval_context.variables[..1];
        let values = &mut [summary];
        let mut egresses = self.select_egresses(status).iter();
        egresses.try_for_each(|&egress| router.route_to_egress(egress, values, &eval_context))
    }

    /// Returns the egresses that receive a summary with `status`.
    pub fn select_egresses(&self, status: SummaryStatus) -> &'a [EgressId] {
        match status {
            SummaryStatus::Open => &self.operation.open_summary_egresses,
            SummaryStatus::Completed | SummaryStatus::Expired => &self.operation.egresses,
        }
    }

    /// Returns the values of the first four [`crate::plan::OPERATION_VARIABLES`].
    pub fn build_variables(&self, summary: JsonValue<'a>) -> [JsonValue<'a>; 4] {
        let name = JsonValue::String(&self.operation.name);
        [self.kafka, name, JsonValue::String(self.correlation_id), summary]
    }

    #[cold]
    pub fn describe_type_mismatch(&self) -> String {
        format!("its type differs from the type of operation {}", self.operation.uid)
    }
}
