//! Writes a failed HTTP request to the retry topic of its next delay.

use std::time::{Duration, Instant};

use super::records::RetryRecord;
use crate::broker::{ProduceError, RecordSender};
use crate::model::{Record, current_time_ms};
use crate::pipeline::RequestSource;
use crate::runtime::{InternalOutput, JobContext, OutputTopics, WorkerMetrics};
use crate::sink::http::RetryState;
use crate::sink::router::RejectedOutput;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct RetryScheduler<'a> {
    job: &'a JobContext,
    outputs: &'a OutputTopics,
    metrics: &'a WorkerMetrics,
    last_logged_at: Option<Instant>,
}

impl<'a> RetryScheduler<'a> {
    pub fn new(job: &'a JobContext, outputs: &'a OutputTopics, metrics: &'a WorkerMetrics) -> Self {
        Self { job, outputs, metrics, last_logged_at: None }
    }

    /// Does nothing if `rejection` is not retriable. `original` has the key and headers of `source`.
    pub fn schedule_retry(
        &mut self,
        producer: &mut dyn RecordSender,
        rejection: &RejectedOutput,
        mut source: RequestSource,
        original: Record,
    ) -> Result<(), ProduceError> {
        let egress = &self.job.plan[rejection.egress_id];
        let (Some(call), Some(endpoint)) = (&rejection.retry, egress.http_endpoint()) else {
            return Ok(());
        };
        let (mut key, mut headers) = (original.key, original.headers.to_vec());
        // A replayed event is always stored, because it may differ from the original record and was already in an
        // internal topic.
        if let RequestSource::Event { origin, value, replay: None } = &mut source
            && !self.should_store_events(origin.ingress)
        {
            (*value, key) = (None, None);
            headers.retain(|header| header.name == b"traceparent");
        }
        let delay_ms = endpoint.retry_delays_ms[call.retry_state.retry_count];
        let retry_state = RetryState {
            retry_count: call.retry_state.retry_count + 1,
            // Relative to the current time, so that a topic's records become due in offset order.
            due_at_ms: delay_ms.saturating_add(current_time_ms()),
            ..call.retry_state
        };
        let (uid, reason) = (&egress.uid, &rejection.reason);
        self.metrics.update_span(|span| span.record_retry(uid, retry_state.retry_count, reason));
        if self.last_logged_at.is_none_or(|logged_at| logged_at.elapsed() >= LOG_INTERVAL) {
            self.last_logged_at = Some(Instant::now());
            tracing::warn!(app = self.job.app.name, "{uid}: {reason}; such requests are retried");
        }
        let output = self.outputs.get_internal(InternalOutput::Retry { delay_ms });
        RetryRecord::new(uid, &call.request_metadata, &call.body, retry_state, source)
            .append_to(output, producer, key, &headers)
    }

    /// Whether retry records store the original event. Only a dead letter needs it, and it must not reach an internal
    /// topic if its ingress has `anonymize` rules.
    fn should_store_events(&self, ingress_uid: &str) -> bool {
        let plan = &self.job.plan;
        plan.dead_letter_queue.is_some()
            && !(plan.ingresses.iter()).any(|ingress| ingress.uid == ingress_uid && ingress.anonymizer.is_some())
    }
}
