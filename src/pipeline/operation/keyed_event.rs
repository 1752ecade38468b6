//! Builds the keyed events that an ingress sends to operations through the repartition topic.
//!
//! Conditions are evaluated at the ingress, so a duration's keyed event carries only their results, not the event.

use jslt::json::{JsonValue, Projection};
use serde::{Deserialize, Serialize};

use super::AggregateOperator;
use crate::expr::{EvalContext, kafka};
use crate::pipeline::route::{RecordResult, RoutedValue, ValueRouter};
use crate::pipeline::{ErrorStage, RecordError, RecordErrorCode, SinkValidator, TraceEvent, TraceObserver, masked_key};
use crate::plan::{Ingress, Operation, OperationId};

const MAX_CORRELATION_ID_BYTES: usize = 4096;
/// Reserved in an internal record for the correlation id and other metadata.
const METADATA_BYTES: usize = MAX_CORRELATION_ID_BYTES + 2048;

/// A keyed event, and the operation that receives it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OperationEvent<'a> {
    pub operation_id: OperationId,
    #[serde(borrow)]
    pub keyed_event: KeyedEvent<'a>,
}

/// The input of one operation, keyed by correlation id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyedEvent<'a> {
    pub correlation_id: &'a str,
    /// The event time, in epoch milliseconds.
    pub event_time_ms: i64,
    pub input: OperatorInput<'a>,
    /// `$kafka` as JSON, if the operation reads the key or headers, which the event's origin lacks.
    #[serde(borrow, with = "serde_bytes")]
    pub kafka_json: Option<&'a [u8]>,
    /// An encoded [`crate::pipeline::ReplayContext`], if the event comes from a dead letter.
    #[serde(borrow, with = "serde_bytes")]
    pub encoded_replay: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OperatorInput<'a> {
    /// The results of a duration's `started` and `completed` conditions.
    DurationFlags { starts: bool, completes: bool },
    /// The whole event, because the script of a later version or of a replay may read any field.
    Event {
        #[serde(with = "serde_bytes")]
        json: &'a [u8],
        /// The original text of the event time, if it is in ISO 8601.
        timestamp: Option<&'a str>,
        completes: bool,
    },
}

impl<'a, V: SinkValidator, O: TraceObserver> ValueRouter<'a, '_, V, O> {
    /// Adds a keyed event for each of `values` that the operation selects.
    #[inline]
    pub fn route_to_operation(
        &mut self,
        ingress: &'a Ingress,
        operation_id: OperationId,
        values: &mut [RoutedValue<'a>],
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<()> {
        let operation = &self.plan[operation_id];
        for value in values {
            if let Some(keyed_event) = self.build_keyed_event(ingress, operation, value, eval_context)? {
                (self.observer)(&operation.uid, TraceEvent::Keyed(&keyed_event));
                self.collector.keyed_events.push(OperationEvent { operation_id, keyed_event });
            }
        }
        Ok(())
    }

    fn build_keyed_event(
        &mut self,
        ingress: &'a Ingress,
        operation: &'a Operation,
        event: &mut RoutedValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<Option<KeyedEvent<'a>>> {
        let uid = &operation.uid;
        let selected =
            dispatch!(operation, operator => operator.select_input(self, ingress, uid, event, eval_context))?;
        let Some((event_time_ms, input)) = selected else {
            return Ok(None);
        };
        let (has_event, input_bytes) = match input {
            OperatorInput::Event { json, timestamp, .. } => (true, json.len() + timestamp.map_or(0, str::len)),
            OperatorInput::DurationFlags { .. } => (false, 0),
        };
        let replay = self.collector.replay;
        if let Some(anonymizer) = &ingress.anonymizer
            && replay.is_none_or(|replay| replay.operation_origin.is_none())
        {
            masked_key::check_correlation_id(anonymizer, operation, event.value_before_anonymization, eval_context)?;
        }
        // Replaying this keyed event's dead letter reruns the scripts that built it, which may read `$kafka`.
        let may_be_replayed = self.plan.dead_letter_queue.is_some() && (has_event || replay.is_some());
        let needs_kafka = ingress.kafka_projection.is_some()
            && (operation.kafka_projection.as_ref().is_some_and(includes_key_or_headers)
                || (may_be_replayed && ingest_reads_key_or_headers(ingress, operation)));
        let encoded_replay = replay.and_then(|_| {
            let event_json = (!has_event).then(|| self.serialize_cached(event));
            self.encode_replay(event_json)
        });
        let correlation_id = self.extract_correlation_id(operation, event.value, eval_context)?;
        let kafka_json = needs_kafka.then(|| self.serialize_json(eval_context.variables[0]));
        let size = input_bytes + kafka_json.map_or(0, <[u8]>::len) + encoded_replay.map_or(0, <[u8]>::len);
        let limit = self.max_internal_payload_bytes();
        if size > limit {
            let message = format!("the operation's input has {size} bytes, over {limit} (limit `eventBytes`)");
            return Err(RecordError::new(ErrorStage::Aggregate, RecordErrorCode::EventTooLarge, uid, message));
        }
        Ok(Some(KeyedEvent { correlation_id, event_time_ms, input, kafka_json, encoded_replay }))
    }

    /// The size limit of an event in the repartition topic, or of a summary in the changelog.
    pub(super) fn max_internal_payload_bytes(&self) -> usize {
        let topic_limit = self.validator.max_internal_record_bytes();
        topic_limit.saturating_sub(METADATA_BYTES).min(self.plan.limits.event_bytes)
    }

    /// A string is used unchanged; any other value is serialized as JSON.
    #[inline]
    fn extract_correlation_id(
        &mut self,
        operation: &'a Operation,
        event: JsonValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<&'a str> {
        let uid = &operation.uid;
        let id = (operation.correlation_path.evaluate_key(event, eval_context, self.scratch))
            .map_err(|error| RecordError::from_script_error(ErrorStage::Aggregate, uid, *error))?;
        if id.len() > MAX_CORRELATION_ID_BYTES {
            let (size, code) = (id.len(), RecordErrorCode::CorrelationIdTooLong);
            let message = format!(
                "the correlation id has {size} bytes, over {MAX_CORRELATION_ID_BYTES}; change `correlationPath`"
            );
            return Err(RecordError::new(ErrorStage::Aggregate, code, uid, message));
        }
        Ok(id)
    }
}

fn includes_key_or_headers(kafka_projection: &Projection) -> bool {
    kafka_projection.get_member("key").or(kafka_projection.get_member("headers")).is_some()
}

/// Whether a script that builds the keyed event reads `$kafka.key` or `$kafka.headers`.
fn ingest_reads_key_or_headers(ingress: &Ingress, operation: &Operation) -> bool {
    let paths = [Some(&*operation.correlation_path), ingress.timestamp_path.as_ref()];
    let scripts = operation.kind.ingress_conditions().into_iter().chain(paths);
    let mut projections = scripts.filter_map(|script| script?.variable_projection(kafka::VARIABLE_NAME));
    projections.any(includes_key_or_headers)
}
