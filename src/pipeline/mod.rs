//! Processes an event into outputs, a dead letter or a cancellation, without I/O and without a clock.
//!
//! An event passes through the modules `decode`, `route` and `output`; a record error goes to `error_handler`.
//! Everything that is built for an event is allocated in an arena that is reset for the next event.

pub(crate) mod dead_letter;
mod decode;
mod error;
mod error_handler;
mod input;
mod masked_key;
pub(crate) mod operation;
pub mod outbox_entry;
mod outcome;
mod output;
mod rejection;
mod route;

use std::sync::Arc;

use jslt::json::{Bump, JsonValue};

use crate::model::Record;

use crate::plan::{EgressId, Plan};
pub use dead_letter::{
    DeadLetter, DeadLetterId, OperationOrigin, ReplayContext, parse_dead_letter_id, strip_error_headers,
};
pub use error::{ErrorStage, RecordError, RecordErrorCode, SinkRejection};
use error_handler::{ErrorContext, ErrorHandler};
pub use input::{AppIdentity, JobIdentity, PipelineInput, PipelineOptions};
pub use operation::{
    AggregateInput, AggregateResult, AggregateTrigger, Aggregator, KeyedEvent, OperationEvent, OperatorInput,
    RenderedSummary, StateUpdate, SummaryPhase, SummaryTimer, get_status_headers, get_summary_trailer,
};
pub use outcome::{EventCounters, ProcessingResult, RecordOutcome};
pub use output::{HttpRequestMetadata, OutputRecord, OutputRejection, Payload};
use output::{OutputCollector, document};
pub use rejection::{RejectedResult, RequestSource};
use route::{RouteSource, ValueRouter};

/// Buffers that a large event grew beyond this size are freed.
const MAX_RETAINED_BYTES: usize = 4 << 20;

/// Predicts which records a sink would reject permanently, before they are sent.
pub trait SinkValidator {
    fn validate_record(&self, egress_id: EgressId, record: &Record) -> Result<(), SinkRejection>;

    /// Like [`Self::validate_record`], for a document or a request.
    fn validate_async_payload(&self, _egress_id: EgressId, _payload: &Payload) -> Result<(), SinkRejection> {
        Ok(())
    }

    /// The maximum record size of the job's internal topics.
    fn max_internal_record_bytes(&self) -> usize {
        usize::MAX
    }
}

/// A validator that accepts every record.
pub struct AcceptAll;

impl SinkValidator for AcceptAll {
    fn validate_record(&self, _egress_id: EgressId, _record: &Record) -> Result<(), SinkRejection> {
        Ok(())
    }
}

/// A processing step that succeeded at an ingress, operation or egress.
#[derive(Clone, Copy, Debug)]
pub enum TraceEvent<'a> {
    /// The JSON that was decoded from the Confluent wire format.
    Decoded(&'a [u8]),
    Parsed,
    PassedSchema,
    Selected(bool),
    Transformed(&'a [JsonValue<'a>]),
    Anonymized(JsonValue<'a>),
    Keyed(&'a KeyedEvent<'a>),
    Summarized(SummaryPhase, JsonValue<'a>),
}

/// Receives each trace event, with the uid at which it occurred.
trait TraceObserver: FnMut(&str, TraceEvent) {}

impl<F: FnMut(&str, TraceEvent)> TraceObserver for F {}

/// Memory that is reused for each event.
#[derive(Default)]
struct EventBuffers {
    arena: Bump,
    scratch: Vec<u8>,
}

impl EventBuffers {
    #[inline]
    fn reset(&mut self) -> (&Bump, &mut Vec<u8>) {
        if self.arena.allocated_bytes() > MAX_RETAINED_BYTES {
            *self = Self::default();
        }
        self.arena.reset();
        (&self.arena, &mut self.scratch)
    }
}

/// The prefix of default document ids for the most recent input topic.
#[derive(Default)]
struct IdPrefixCache {
    topic_id: String,
    prefix: String,
}

/// Runs the stateless part of a plan. Each worker has its own.
pub struct Pipeline {
    plan: Arc<Plan>,
    error_handler: ErrorHandler,
    /// `None` if the ingresses write only to topics, whose records need no generated id.
    id_prefix_cache: Option<IdPrefixCache>,
    accepts_plain_json: bool,
    decoder: decode::InputDecoder,
    buffers: EventBuffers,
}

impl Pipeline {
    pub fn new(plan: Arc<Plan>, options: PipelineOptions) -> Self {
        Self {
            id_prefix_cache: plan.has_direct_async_egress().then(Default::default),
            plan,
            error_handler: ErrorHandler::new(options.identity),
            accepts_plain_json: options.accepts_plain_json,
            decoder: decode::InputDecoder::default(),
            buffers: EventBuffers::default(),
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Processes one event, and applies the error mode if it fails.
    #[inline]
    pub fn process_event<'a>(
        &'a mut self,
        input: &PipelineInput<'a, '_>,
        validator: &impl SinkValidator,
    ) -> ProcessingResult<'a> {
        self.process_traced(input, validator, |_, _| {})
    }

    /// Like [`Self::process_event`], and calls `observer` with the uid and the trace event of each step.
    pub fn process_traced<'a>(
        &'a mut self,
        input: &PipelineInput<'a, '_>,
        validator: &impl SinkValidator,
        mut observer: impl FnMut(&str, TraceEvent),
    ) -> ProcessingResult<'a> {
        let (arena, scratch) = self.buffers.reset();
        let (plan, event) = (&*self.plan, input.event);
        let ingress = &plan[input.ingress_id];
        let id_prefix = self.id_prefix_cache.as_mut().map_or("", |cache| {
            if cache.prefix.is_empty() || cache.topic_id != input.topic_id {
                input.topic_id.clone_into(&mut cache.topic_id);
                cache.prefix = document::compute_id_prefix(&self.error_handler.identity.app, input.topic_id);
            }
            &cache.prefix
        });
        let mut collector = OutputCollector::new(arena);
        collector.replay = input.replay;
        // A replayed value is JSON even for an Avro ingress if it was edited, or if it comes from an operation.
        let accepts_plain_json = self.accepts_plain_json || input.replay.is_some();
        let decoded = self.decoder.decode_event(ingress, event, accepts_plain_json, arena, scratch, &plan.limits);
        let routing_result = decoded.and_then(|decoded| {
            if let Some(json) = decoded.and_then(|event| event.record.value) {
                observer(&ingress.uid, TraceEvent::Decoded(json));
            }
            let mut router = ValueRouter {
                plan,
                source: RouteSource::Event { ingress, id_prefix },
                event: decoded.as_ref().unwrap_or(event),
                arena,
                scratch,
                validator,
                observer,
                collector: &mut collector,
            };
            router.route_event(ingress)
        });
        let list_undelivered = || {
            let operations = plan.operations.iter().map(|operation| &*operation.uid);
            Vec::from_iter(plan.egress_uids(&ingress.egresses).chain(operations)).join(",")
        };
        match collector.finish(plan, routing_result.err(), list_undelivered) {
            Ok(result) if event.record.value.is_none() => {
                ProcessingResult { outcome: RecordOutcome::Tombstone, ..result }
            }
            Ok(result) => result,
            Err(failure) => self.error_handler.handle_error(
                plan,
                *failure,
                &ErrorContext::from_input(plan, input, arena),
                validator,
            ),
        }
    }
}

#[cfg(test)]
mod tests;
