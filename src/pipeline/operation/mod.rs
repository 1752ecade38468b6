//! Stateful operations, keyed by correlation id.
//!
//! Before the repartition topic, `keyed_event` turns an event into the input of each operation that selects it.
//! After it, `aggregator` applies that input to the stored summary. Each operation type is an [`AggregateOperator`].

/// Evaluates `$call` with `$operator` bound to the [`AggregateOperator`] of `$operation`, using static dispatch.
macro_rules! dispatch {
    ($operation:expr, $operator:ident => $call:expr) => {
        match &$operation.kind {
            $crate::plan::OperationKind::Duration($operator) => $call,
            $crate::plan::OperationKind::Custom($operator) => $call,
        }
    };
}

mod aggregator;
mod context;
mod custom;
mod duration;
mod keyed_event;
mod replay;
pub(crate) mod summary;
mod time;

use jslt::json::{self, Bump, JsonValue, Projection};

use super::route::{RecordResult, RoutedValue, ValueRouter};
use super::{RecordError, SinkValidator, TraceObserver};
use crate::expr::{EvalContext, Expression};
use crate::plan::Ingress;
pub use aggregator::{AggregateInput, AggregateResult, AggregateTrigger, Aggregator, RenderedSummary, StateUpdate};
use context::OperatorContext;
pub use keyed_event::{KeyedEvent, OperationEvent, OperatorInput};

use summary::{OperatorState, StoredSummary};
pub use summary::{SummaryPhase, SummaryTimer, get_status_headers, get_summary_trailer};

/// The behavior of one operation type, implemented on its compiled form in `plan`.
trait AggregateOperator {
    /// Runs at the ingress. Returns the event time in epoch milliseconds and the operator's input,
    /// or `None` if the operation `uid` does not select `event`.
    fn select_input<'a>(
        &'a self,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        ingress: &'a Ingress,
        uid: &str,
        event: &mut RoutedValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<Option<(i64, OperatorInput<'a>)>>;

    /// Returns the state of a summary before its first event.
    fn create_state(&self) -> OperatorState<'static>;

    /// Applies `event` to `summary.state` and `summary.completed_at`. The caller advances the timer.
    fn update_summary<'a>(
        &'a self,
        context: &OperatorContext<'a>,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        event: &KeyedEvent<'a>,
        summary: &mut StoredSummary<'a>,
    ) -> Result<SummaryUpdate<'a>, OperatorError>;

    /// Returns `summary` as it is emitted. `parsed` is the [`SummaryUpdate::value`], if there is one.
    fn render_summary<'a>(
        &self,
        context: &OperatorContext<'a>,
        router: &mut ValueRouter<'a, '_, impl SinkValidator, impl TraceObserver>,
        summary: &StoredSummary<'a>,
        parsed: Option<JsonValue<'a>>,
    ) -> Result<RoutedValue<'a>, String>;

    /// Whether the `emitted` JSON, taken from a dead letter, still matches the rendered summary `current`.
    fn is_up_to_date<'a>(&self, current: &RoutedValue<'a>, emitted: &'a [u8], arena: &'a Bump) -> bool;

    /// The condition that a summary must meet to be emitted.
    fn output_selector(&self) -> Option<&Expression> {
        None
    }
}

struct SummaryUpdate<'a> {
    /// Whether all completion conditions are met.
    is_complete: bool,
    /// The updated summary, if the operator has already built it.
    value: Option<JsonValue<'a>>,
}

enum OperatorError {
    /// Caused by the event, so the error mode applies.
    Record(Box<RecordError>),
    /// The stored summary or the keyed event is invalid, which is a job error.
    Corrupt(String),
}

impl From<Box<RecordError>> for OperatorError {
    fn from(error: Box<RecordError>) -> Self {
        Self::Record(error)
    }
}

/// Parses JSON that the job itself wrote to an internal topic.
fn parse_internal_json<'a>(bytes: &'a [u8], projection: &Projection, arena: &'a Bump) -> Result<JsonValue<'a>, String> {
    json::parse(bytes, arena, projection, json::MAX_DEPTH).map_err(|error| format!("it is not JSON: {error}"))
}
