//! Sends one worker's calls to one egress, and retries job errors with backoff.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::classify::{HttpOutcome, HttpResponseClass, RetryHistory};
use super::keyed_queue::KeyedQueue;
use super::{ConcurrencyLimiter, HttpCall, HttpSinkConnection};
use crate::model::JobError;
use crate::pipeline::HttpRequestMetadata;
use crate::plan::HttpEndpoint;
use crate::sink::backoff::Backoff;
use crate::sink::router::RejectedOutput;

const INITIAL_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

pub struct CallCompletion {
    pub sequence_number: u64,
    /// `None` if the call was delivered.
    pub rejection: Option<RejectedOutput>,
}

pub struct HttpDispatcher {
    pub uid: String,
    pub endpoint: HttpEndpoint,
    pub connection: Arc<HttpSinkConnection>,
    pub limiter: Arc<ConcurrencyLimiter>,
    pub completions: Sender<CallCompletion>,
    pub last_error: Mutex<Option<OngoingError>>,
}

/// The latest of consecutive job errors.
#[derive(Clone)]
pub struct OngoingError {
    pub error: JobError,
    /// The time of the first of them.
    pub since: Instant,
}

impl HttpDispatcher {
    pub async fn run(self: Arc<Self>, mut calls: UnboundedReceiver<HttpCall>) {
        let (mut queue, mut in_flight) = (KeyedQueue::new(), JoinSet::new());
        let (mut backoff, mut resume_at) = (Backoff::new(INITIAL_BACKOFF, MAX_BACKOFF), Instant::now());
        loop {
            let is_paused = Instant::now() < resume_at;
            // After a job error, one request at a time probes whether the service has recovered.
            let max_in_flight = if backoff.is_active() { 1 } else { self.endpoint.concurrency };
            while !is_paused
                && in_flight.len() < max_in_flight
                && let Some(call) = queue.take()
            {
                in_flight.spawn(self.clone().send_call(call));
            }
            let joined = tokio::select! {
                Some(joined) = in_flight.join_next() => joined,
                call = calls.recv() => {
                    let Some(call) = call else { return };
                    queue.add(call.key_hash, call);
                    continue;
                }
                () = sleep_until(resume_at), if is_paused => continue,
            };
            // The sink detects that this task has finished, and reports the panic.
            let Ok((call, class)) = joined else { return };
            let (rejection, is_final) = match class {
                HttpResponseClass::Delivered => (None, true),
                HttpResponseClass::Rejected(rejection) => (Some(rejection), true),
                HttpResponseClass::RetryLater(rejection) => (Some(rejection), false),
                HttpResponseClass::JobError(error) => {
                    self.record_error(&error);
                    queue.requeue(call);
                    // Concurrent failures increase the backoff only once.
                    if Instant::now() >= resume_at {
                        resume_at = Instant::now() + backoff.next_delay();
                    }
                    continue;
                }
            };
            if Instant::now() >= resume_at && backoff.is_active() {
                backoff.reset();
                *self.last_error.lock() = None;
            }
            queue.finish(call.key_hash);
            let sequence_number = call.sequence_number;
            let rejection = rejection.map(|rejection| RejectedOutput {
                sequence_number,
                egress_id: call.egress_id,
                result_index: call.result_index,
                reason: rejection,
                retry: (!is_final).then(|| call.into()),
            });
            let _ = self.completions.send(CallCompletion { sequence_number, rejection });
        }
    }

    fn record_error(&self, error: &JobError) {
        let mut last_error = self.last_error.lock();
        let since = last_error.take().map_or_else(Instant::now, |ongoing| ongoing.since);
        *last_error = Some(OngoingError { error: self.connection.add_context(&self.uid, error), since });
    }

    async fn send_call(self: Arc<Self>, mut call: HttpCall) -> (HttpCall, HttpResponseClass) {
        let Some(metadata) = HttpRequestMetadata::decode(&call.request_metadata) else {
            let error = JobError::Corrupt("a stored request is corrupt".into());
            return (call, HttpResponseClass::JobError(error));
        };
        let _permits = self.limiter.acquire_permits(call.retry_state.retry_count > 0).await;
        self.connection.wait_until_unthrottled().await;
        // Evaluated before sending, because a success during this request may only mean that an outage has ended.
        let history = RetryHistory {
            has_retries_left: call.retry_state.retry_count < self.endpoint.retry_delays_ms.len(),
            is_isolated_failure: (call.retry_state.first_failed_at_us)
                .is_some_and(|time| self.limiter.has_succeeded_since(time)),
        };
        let sent_at_us = Timestamp::now().as_microsecond();
        let body = call.body.clone();
        let outcome = self.connection.send(&self.endpoint, &metadata, body).await;
        if outcome.is_ambiguous() {
            let now = Timestamp::now().as_microsecond();
            call.retry_state.first_failed_at_us.get_or_insert(now);
        }
        let class = outcome.classify(history);
        if class == HttpResponseClass::Delivered {
            self.limiter.record_success(sent_at_us);
        } else if let HttpResponseClass::JobError(_) = class
            && let HttpOutcome::Response { retry_after, .. } = outcome
            && let Some(retry_after) = retry_after
        {
            self.connection.throttle_for(retry_after);
        }
        (call, class)
    }
}
