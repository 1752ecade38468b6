//! Spans, as received by a mock OTLP collector.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use super::*;
use crate::served::support::http_service::{MockHttpServer, build_response};

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT_SPAN_ID: &str = "b7ad6b7169203331";

fn build_traced_record(value: &str, trace_flags: &str) -> Value {
    let header = format!("00-{TRACE_ID}-{PARENT_SPAN_ID}-{trace_flags}");
    json!({"key": "k", "value": value, "headers": [["traceparent", header]]})
}

fn start_tracing_server(collector: &MockHttpServer, config: Value, ratio: f64) -> TestServer {
    let mut server = TestServer::new(Backend::Embedded);
    let flags = format!("--otlp-endpoint={} --trace-ratio={ratio}", collector.url);
    server.start_with_flags(config, &flags);
    server
}

/// Stops the server, which flushes its buffered spans, and returns all spans in order of end time.
fn stop_and_collect_spans(mut server: TestServer, collector: &MockHttpServer) -> Vec<Span> {
    server.stop();
    let requests = collector.find_requests(|request| request.path == "/v1/traces");
    let exports = (requests.into_iter()).map(|request| ExportTraceServiceRequest::decode(request.raw_body));
    let resources = exports.flat_map(|export| export.unwrap().resource_spans);
    let scopes = resources.flat_map(|resource| resource.scope_spans);
    let mut spans = Vec::from_iter(scopes.flat_map(|scope| scope.spans));
    spans.sort_by_key(|span| span.end_time_unix_nano);
    spans
}

fn get_attribute<'a>(span: &'a Span, key: &str) -> &'a str {
    let attribute = span.attributes.iter().find(|attribute| attribute.key == key);
    match attribute.and_then(|attribute| attribute.value.as_ref()?.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => text,
        _ => "",
    }
}

#[test]
fn trace_context_propagates_through_retries_and_a_replay() {
    let collector = MockHttpServer::with_handler(|_| build_response(200));
    let response_status = Arc::new(AtomicU16::new(500));
    let handler_status = response_status.clone();
    let service = MockHttpServer::with_handler(move |request| match request.body.is_object() {
        true => build_response(handler_status.load(Ordering::Relaxed)),
        false => build_response(200),
    });
    let config = json!({"connections": {"http": {"type": "http", "url": service.url}}});
    let server = start_tracing_server(&collector, config, 0.0);
    let mut app = build_passthrough_app(DLQ_MODE);
    app["egresses"][0] = json!({"uid": "H", "type": "http", "retry": ["100ms", "200ms"]});
    server.apply_app(&app);
    server.produce_records("@in", &[build_traced_record(r#"{"a":"secret"}"#, "01"), build_traced_record("1", "00")]);
    wait_until("the dead letter", || server.consume_records("@dlq").pop());
    response_status.store(200, Ordering::Relaxed);
    assert_eq!(server.resolve_dead_letters("replay"), json!({"delivered": 1}));

    let spans = stop_and_collect_spans(server, &collector);
    let span_fields = spans.iter().map(|span| {
        let [outcome, error] = ["millrace.outcome", "error.type"].map(|key| get_attribute(span, key));
        (&*span.name, span.events.len(), outcome, error)
    });
    assert_eq!(
        Vec::from_iter(span_fields),
        [
            ("ingest app", 1, "delivered", ""),
            ("retry app", 1, "", ""),
            ("retry app", 0, "deadLettered", "retries-exhausted"),
            ("replay app", 0, "delivered", ""),
        ]
    );
    assert!(spans.iter().all(|span| hex::encode(&span.trace_id) == TRACE_ID));
    assert_eq!(hex::encode(&spans[0].parent_span_id), PARENT_SPAN_ID);
    assert!(spans[1..].iter().all(|span| span.parent_span_id == spans[0].span_id));
    assert!(!format!("{spans:?}").contains("secret"));
}

#[test]
fn trace_ratio_samples_events_without_a_valid_parent() {
    let collector = MockHttpServer::with_handler(|_| build_response(200));
    let server = start_tracing_server(&collector, json!({}), 0.25);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    server.produce_records("@in", &vec![build_traced_record("1", "invalid"); 400]);
    server.wait_for_read_count(400);
    let spans = stop_and_collect_spans(server, &collector);
    // A ratio of 0.25 samples about 100 of the 400 events.
    assert!((50..150).contains(&spans.len()), "{}", spans.len());
    assert!(spans.iter().all(|span| span.parent_span_id.is_empty()));
}

#[test]
fn unreachable_collector_does_not_affect_delivery() {
    let collector = MockHttpServer::new_unreachable();
    let mut server = start_tracing_server(&collector, json!({}), 1.0);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    server.produce_lines("@in", "1\n".repeat(5000));
    assert_eq!(server.wait_for_read_count(5000), OutcomeCounts { delivered: 5000, ..Default::default() });
    let has_warned = || server.read_log().contains("--otlp-endpoint").then_some(());
    wait_until("the warning", has_warned);
    server.stop();
}

#[test]
fn invalid_tracing_flags_are_rejected() {
    let server = TestServer::new(Backend::Embedded);
    for (flags, expected_error) in [
        ("--otlp-endpoint=localhost:4318", "--otlp-endpoint must"),
        ("--otlp-endpoint=http://127.0.0.1:4318 --trace-ratio=5", "--trace-ratio must"),
        ("--trace-ratio=1", "--otlp-endpoint"),
    ] {
        server.assert_failure(&format!("server {flags}"), 2, expected_error);
    }
}
