//! Exports spans in the background. If the collector is slow or unavailable, spans are dropped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor};
use reqwest::Url;

use crate::http_client;

const TRACES_PATH: &str = "/v1/traces";
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Tracer {
    processor: BatchSpanProcessor,
    /// The fraction of events without a `traceparent` header that is sampled.
    sample_ratio: f64,
}

impl Tracer {
    /// Must not be called from an async runtime, because it builds a blocking HTTP client.
    pub fn start(mut collector: Url, sample_ratio: f64, cluster: &str) -> anyhow::Result<Self> {
        let base = collector.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
        collector.set_path(&format!("{base}{TRACES_PATH}"));
        let client = http_client::create_client_builder(collector.as_str(), None).map_err(anyhow::Error::msg)?;
        let client = reqwest::blocking::ClientBuilder::from(client).timeout(EXPORT_TIMEOUT);
        let otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_http_client(client.build()?)
            .with_endpoint(collector)
            .build()?;
        let is_failing = AtomicBool::new(false);
        let mut processor = BatchSpanProcessor::builder(LoggingExporter { otlp, is_failing }).build();
        let resource = Resource::builder().with_attributes([
            KeyValue::new("service.namespace", cluster.to_owned()),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        ]);
        let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "millrace".into());
        processor.set_resource(&resource.with_service_name(name).build());
        Ok(Self { processor, sample_ratio })
    }

    pub(super) fn is_sampled(&self, hash: u64) -> bool {
        (hash as f64) < self.sample_ratio * u64::MAX as f64
    }

    pub(super) fn export_span(&self, span: SpanData) {
        self.processor.on_end(span);
    }

    /// Flushes the queued spans, waiting up to [`SHUTDOWN_TIMEOUT`].
    pub fn shutdown(&self) {
        let _ = self.processor.shutdown_with_timeout(SHUTDOWN_TIMEOUT);
    }
}

/// Logs the first export failure, and the recovery.
#[derive(Debug)]
struct LoggingExporter {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.otlp.export(batch).await;
        match (self.is_failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            (false, Err(error)) => tracing::warn!(
                "spans are being lost; --otlp-endpoint must accept OTLP over HTTP, usually on port 4318: {error}"
            ),
            (true, Ok(())) => tracing::info!("span export has recovered"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
