//! Turns the results of an egress into payloads, and collects them with their rejections.

pub mod document;
mod payload;
mod request;

use bumpalo::collections::Vec as ArenaVec;
use jslt::json::{self, Bump, JsonValue};

use super::error_handler::RecordFailure;
use super::route::{RecordResult, RouteSource, RoutedValue, ValueRouter};
use super::{
    ErrorStage, OperationEvent, ProcessingResult, RecordError, RecordErrorCode, RecordOutcome, ReplayContext,
    SinkRejection, SinkValidator, get_status_headers,
};
use crate::expr::{EvalContext, ExpressionErrorKind};
use crate::model::Record;
use crate::plan::{Destination, Egress, EgressId, Ingress, KeyStrategy, Plan};
pub use payload::{OutputRecord, OutputRejection, Payload};
pub use request::HttpRequestMetadata;

/// Collects everything that one event or summary produces.
pub struct OutputCollector<'a> {
    /// The outputs that passed validation.
    pub outputs: ArenaVec<'a, OutputRecord<'a>>,
    pub keyed_events: ArenaVec<'a, OperationEvent<'a>>,
    rejections: Vec<OutputRejection>,
    /// If set, only the targets of this replay receive outputs.
    pub replay: Option<&'a ReplayContext<'a>>,
}

impl<'a> OutputCollector<'a> {
    #[inline]
    pub fn new(arena: &'a Bump) -> Self {
        Self {
            outputs: ArenaVec::new_in(arena),
            keyed_events: ArenaVec::new_in(arena),
            rejections: Vec::new(),
            replay: None,
        }
    }

    #[inline]
    pub fn is_target(&self, uid: &str, result_index: Option<usize>) -> bool {
        self.replay.is_none_or(|replay| replay.targets_result(uid, result_index))
    }

    /// A `routing_error` discards all outputs; `list_undelivered` then returns the uids of all targets.
    #[inline]
    pub fn finish(
        self,
        plan: &Plan,
        routing_error: Option<Box<RecordError>>,
        list_undelivered: impl FnOnce() -> String,
    ) -> Result<ProcessingResult<'a>, Box<RecordFailure<'a>>> {
        let (outputs, keyed_events) = (self.outputs, self.keyed_events.into_bump_slice());
        if let Some(error) = routing_error {
            return Err(RecordFailure::new(error, list_undelivered(), self.replay, outputs.bump()).into());
        }
        if !self.rejections.is_empty() {
            let failure = RecordFailure::from_rejections(plan, self.rejections, outputs, &[], self.replay);
            return Err(RecordFailure { keyed_events, ..failure }.into());
        }
        let is_empty = outputs.is_empty() && keyed_events.is_empty();
        Ok(ProcessingResult {
            outcome: if is_empty { RecordOutcome::Filtered } else { RecordOutcome::Delivered },
            outputs: outputs.into_bump_slice(),
            keyed_events,
            error: None,
            rejections: &[],
            dead_letter_rejection: None,
        })
    }
}

impl<'a, V: SinkValidator, O> ValueRouter<'a, '_, V, O> {
    /// Adds the output for `result`, which the egress's transformer and anonymizer produced from `input`.
    #[inline]
    pub fn write_result(
        &mut self,
        egress_id: EgressId,
        result_index: usize,
        result: JsonValue<'a>,
        input: &mut RoutedValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<()> {
        let egress = &self.plan[egress_id];
        let key = self.compute_key(egress, result_index, result, eval_context)?;
        let value = match (&egress.transformer, &egress.anonymizer) {
            (None, None) => self.serialize_cached(input),
            _ => self.serialize_json(result),
        };
        self.check_memory_limit(&egress.uid, result_index)?;
        self.add_output(egress_id, result_index, key, Some(value));
        Ok(())
    }

    /// Writes the tombstone to the egresses that keep the record key. Selectors do not apply, because it has no value.
    pub fn forward_tombstone(&mut self, ingress: &Ingress) {
        if ingress.forwards_tombstones {
            for &egress_id in &ingress.egresses {
                if matches!(self.plan[egress_id].key, KeyStrategy::Keep) {
                    self.add_output(egress_id, 0, self.event.record.key, None);
                }
            }
        }
    }

    pub fn serialize_json(&mut self, value: JsonValue) -> &'a [u8] {
        self.scratch.clear();
        json::write(value, self.scratch);
        self.arena.alloc_slice_copy(self.scratch)
    }

    #[inline]
    pub fn serialize_cached(&mut self, routed: &mut RoutedValue<'a>) -> &'a [u8] {
        routed.json.get_or_insert_with(|| self.serialize_json(routed.value))
    }

    #[inline]
    fn compute_key(
        &mut self,
        egress: &'a Egress,
        result_index: usize,
        result: JsonValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<Option<&'a [u8]>> {
        let (uid, arena) = (&egress.uid, self.arena);
        Ok(match (&egress.key, self.source) {
            (KeyStrategy::Keep, _) => self.event.record.key,
            (KeyStrategy::Drop, _) => None,
            (KeyStrategy::DefaultDocumentId, RouteSource::Event { id_prefix, .. }) => {
                Some(document::build_default_id(id_prefix, self.event, uid, result_index, arena))
            }
            (KeyStrategy::DefaultDocumentId, RouteSource::Summary { compute_id, .. }) => {
                let id = format!("{}-{uid}-{result_index}", compute_id());
                Some(arena.alloc_str(&id).as_bytes())
            }
            (KeyStrategy::Computed(script), _) => {
                let key = (script.evaluate_key(result, eval_context, self.scratch))
                    .map_err(|error| RecordError::from_script_error(ErrorStage::Transform, uid, *error))?;
                Some(key.as_bytes())
            }
        })
    }

    /// Each script has its own memory limit; this bounds the total when one event produces many records.
    #[inline]
    fn check_memory_limit(&self, uid: &str, result_index: usize) -> RecordResult<()> {
        let limit = self.plan.limits.memory_bytes;
        // The arena doubles as it grows, so it may hold twice the bytes in use.
        if result_index == 0 || self.arena.allocated_bytes() / 2 <= limit {
            return Ok(());
        }
        let code = RecordErrorCode::Expression(ExpressionErrorKind::Script(jslt::EvalErrorKind::MemoryLimit));
        let message = format!("the event's records need over {limit} bytes (limit `memoryBytes`)");
        Err(RecordError::new(ErrorStage::Transform, code, uid, message))
    }

    /// Builds and validates the payload for the destination of the egress. A tombstone has no `value`.
    #[inline]
    fn build_payload(
        &self,
        egress_id: EgressId,
        result_index: usize,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    ) -> Result<Payload<'a>, SinkRejection> {
        let (input, egress) = (self.event.record, &self.plan[egress_id]);
        let summary_status = match self.source {
            RouteSource::Summary { status, .. } => Some(status),
            RouteSource::Event { .. } => None,
        };
        let payload = match &egress.destination {
            Destination::Topic(_) => {
                let headers = match summary_status {
                    Some(status) => get_status_headers(status),
                    None if egress.keeps_headers => input.headers,
                    None => &[],
                };
                let record = Record { key, value, headers, ..input };
                return self.validator.validate_record(egress_id, &record).map(|()| Payload::KafkaRecord(record));
            }
            Destination::SearchIndex(_) => {
                let (id, body) = (key.unwrap_or_default(), value.unwrap_or_default());
                document::validate_document(id, body)?;
                Payload::Document { id, body, result_index, summary_status }
            }
            Destination::Http(endpoint) => {
                self.build_request(&egress.uid, endpoint, result_index, key, value.unwrap_or_default())?
            }
        };
        self.validator.validate_async_payload(egress_id, &payload).map(|()| payload)
    }

    /// Collects an output, or its rejection.
    #[inline]
    fn add_output(&mut self, egress_id: EgressId, result_index: usize, key: Option<&'a [u8]>, value: Option<&'a [u8]>) {
        let uid = &self.plan[egress_id].uid;
        if !self.collector.is_target(uid, Some(result_index)) {
            return;
        }
        match self.build_payload(egress_id, result_index, key, value) {
            Ok(payload) => self.collector.outputs.push(OutputRecord { egress_id, payload }),
            Err(reason) => self.collector.rejections.push(OutputRejection { egress_id, result_index, reason }),
        }
    }
}
