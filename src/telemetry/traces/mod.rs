//! OpenTelemetry spans for sampled events.
//!
//! The id of an event's first span is derived from its record coordinates, so a retry or replay on any
//! server joins the same trace without additional record headers.

mod export;

use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{self, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SpanData};
use siphasher::sip128::{Hasher128, SipHasher13};

pub use export::Tracer;

use crate::model::{Event, Record};
use crate::pipeline::{RecordError, RecordOutcome, SinkRejection};

/// Sampled events beyond this limit get no span.
const MAX_SPANS_PER_TRANSACTION: usize = 1024;

/// The spans of one worker's open transaction. They end when it commits.
pub struct SpanBuffer {
    tracer: Arc<Tracer>,
    app: Arc<str>,
    /// Seeded with the app id.
    hasher: SipHasher13,
    processor_name: &'static str,
    /// Whether this is the first processor that an event passes through.
    is_ingest: bool,
    spans: Vec<EventSpan>,
    /// Whether the last element of `spans` belongs to the event being processed.
    has_current_span: bool,
}

impl SpanBuffer {
    pub fn new(tracer: Arc<Tracer>, app: &str, app_id: &str, processor_name: &'static str, is_ingest: bool) -> Self {
        let mut hasher = SipHasher13::new();
        app_id.hash(&mut hasher);
        Self { tracer, app: app.into(), hasher, processor_name, is_ingest, spans: Vec::new(), has_current_span: false }
    }

    /// `event` must have the coordinates at which it was originally consumed.
    pub fn start_span(&mut self, event: Option<&Event>, started_ms: i64) {
        let event = event.filter(|_| self.spans.len() < MAX_SPANS_PER_TRANSACTION);
        let span = event.and_then(|event| self.build_span(event, started_ms));
        self.has_current_span = span.is_some();
        self.spans.extend(span);
    }

    fn build_span(&self, event: &Event, started_ms: i64) -> Option<EventSpan> {
        let mut hasher = self.hasher;
        (event.topic, event.partition, event.offset).hash(&mut hasher);
        let hash = hasher.finish128();
        let upstream = extract_upstream_context(&event.record);
        let trace_id = match &upstream {
            Some(upstream) => upstream.is_sampled().then(|| upstream.trace_id())?,
            None => (self.tracer.is_sampled(hash.h1)).then(|| TraceId::from(hash.as_u128()))?,
        };
        let root_span_id = SpanId::from(hash.h2);
        let (id, parent) = match &upstream {
            _ if !self.is_ingest => (RandomIdGenerator::default().new_span_id(), root_span_id),
            Some(upstream) => (root_span_id, upstream.span_id()),
            None => (root_span_id, SpanId::INVALID),
        };
        let state = upstream.map(|context| context.trace_state().clone()).unwrap_or_default();
        let start_time = SystemTime::UNIX_EPOCH + Duration::from_millis(started_ms as u64);
        Some(EventSpan(SpanData {
            span_context: SpanContext::new(trace_id, id, TraceFlags::SAMPLED, false, state),
            parent_span_id: parent,
            parent_span_is_remote: self.is_ingest && parent != SpanId::INVALID,
            span_kind: SpanKind::Consumer,
            name: format!("{} {}", self.processor_name, self.app).into(),
            start_time,
            end_time: start_time,
            attributes: vec![
                KeyValue::new("messaging.system", "kafka"),
                KeyValue::new("messaging.operation.type", "process"),
                KeyValue::new("messaging.destination.name", event.topic.to_owned()),
                KeyValue::new("messaging.destination.partition.id", event.partition.to_string()),
                KeyValue::new("messaging.kafka.offset", event.offset),
                KeyValue::new("millrace.app", self.app.clone()),
            ],
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("millrace").build(),
        }))
    }

    pub fn current_span(&mut self) -> Option<&mut EventSpan> {
        self.spans.last_mut().filter(|_| self.has_current_span)
    }

    pub fn export(&mut self) {
        let end_time = SystemTime::now();
        for EventSpan(span) in self.spans.drain(..) {
            self.tracer.export_span(SpanData { end_time, ..span });
        }
    }

    pub fn clear(&mut self) {
        self.spans.clear();
    }
}

/// Contains no event data, and therefore neither the record key nor error details.
pub struct EventSpan(SpanData);

impl EventSpan {
    pub fn record_outcome(&mut self, outcome: RecordOutcome) {
        (self.0.attributes).push(KeyValue::new("millrace.outcome", outcome.as_str()));
    }

    pub fn record_error(&mut self, error: &RecordError) {
        self.0.status = Status::error(error.to_string());
        self.0.attributes.extend([
            KeyValue::new("error.type", error.code.as_str()),
            KeyValue::new("millrace.uid", error.uid.clone()),
        ]);
    }

    /// Records that retry number `attempt` was scheduled for the egress `uid`.
    pub fn record_retry(&mut self, uid: &str, attempt: usize, rejection: &SinkRejection) {
        let attributes = vec![
            KeyValue::new("millrace.uid", uid.to_owned()),
            KeyValue::new("millrace.retry.attempt", attempt as i64),
            KeyValue::new("millrace.retry.cause", rejection.to_string()),
        ];
        let event = trace::Event::new("retry scheduled", SystemTime::now(), attributes, 0);
        self.0.events.events.push(event);
    }
}

struct HeaderExtractor<'a>(&'a Record<'a>);

impl Extractor for HeaderExtractor<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        let header = self.0.headers.iter().rfind(|header| header.name == name.as_bytes())?;
        str::from_utf8(header.value?).ok()
    }

    fn keys(&self) -> Vec<&str> {
        let names = self.0.headers.iter().map(|header| str::from_utf8(header.name));
        names.flatten().collect()
    }
}

/// Returns the span context of a valid `traceparent` header.
fn extract_upstream_context(record: &Record) -> Option<SpanContext> {
    let headers = HeaderExtractor(record);
    headers.get("traceparent")?;
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}
