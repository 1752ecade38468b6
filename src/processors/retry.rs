//! The retry processor: resends each HTTP request of one retry topic when it is due.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::records::RetryRecord;
use super::retry_scheduler::RetryScheduler;
use super::sink_failure::TerminalFailureHandler;
use crate::model::{Event, JobError};
use crate::pipeline::{RecordOutcome, RejectedResult, RequestSource, SinkRejection};
use crate::runtime::{
    AssignedPartition, Assignment, DispatchResult, JobContext, LifecycleEvent, PartitionState, ProcessResult,
    Processor, ProcessorContext, ProcessorStatus, SinkResults, WorkerContext, WorkerMetrics,
};
use crate::sink::http::ConcurrencyLimiter;
use crate::sink::router::SinkRecord;
use crate::sink::search::IndexWriteKind;

/// How often the success times that other servers have committed are fetched.
const SUCCESS_REFRESH_INTERVAL: Duration = Duration::from_millis(500);

pub struct RetryProcessor<'a> {
    job: &'a JobContext,
    metrics: &'a WorkerMetrics,
    retry_scheduler: RetryScheduler<'a>,
    failure_handler: TerminalFailureHandler<'a>,
    /// One per HTTP egress.
    limiters: Vec<Arc<ConcurrencyLimiter>>,
    in_flight_count: usize,
    last_refresh_at: Option<Instant>,
}

#[derive(Default)]
pub struct DispatchedRetry {
    /// False if the deployed version no longer has the request's egress.
    has_egress: bool,
}

impl<'a> RetryProcessor<'a> {
    pub fn new(context: &'a WorkerContext) -> Self {
        let (job, outputs, metrics) = (context.job, &context.sub_topology.outputs, &context.metrics);
        let limiters = job.plan.http_endpoints().filter_map(|(egress_id, endpoint)| {
            let connection = job.server.settings.http_connections.get(&endpoint.connection).ok()?;
            Some(connection.get_limiter(&job.app.id, &job.plan[egress_id].uid, endpoint.concurrency))
        });
        Self {
            job,
            metrics,
            retry_scheduler: RetryScheduler::new(job, outputs, metrics),
            failure_handler: TerminalFailureHandler::new(job, outputs, metrics),
            limiters: limiters.collect(),
            in_flight_count: 0,
            last_refresh_at: None,
        }
    }

    /// Fetches when each HTTP egress last succeeded on any server. A request that fails its last retry is a record
    /// error only if other requests have succeeded since its first failure; otherwise the service has an outage.
    fn refresh_success_times(&mut self) -> Result<(), JobError> {
        if self.last_refresh_at.is_some_and(|refreshed_at| refreshed_at.elapsed() < SUCCESS_REFRESH_INTERVAL) {
            return Ok(());
        }
        for sub_topology in self.job.topology.iter() {
            for (_, committed) in self.job.broker().get_cached_offsets(&sub_topology.group)? {
                let success_times = PartitionState::decode(&committed)?.metadata.success_times;
                self.limiters.iter().for_each(|limiter| limiter.observe_success_times(&success_times));
            }
        }
        self.last_refresh_at = Some(Instant::now());
        Ok(())
    }
}

impl Processor for RetryProcessor<'_> {
    type InFlightState = DispatchedRetry;

    fn dispatch(
        &mut self,
        event: &Event,
        _: &AssignedPartition,
        _: &ProcessorContext,
        mut send: impl FnMut(SinkRecord),
    ) -> Result<DispatchResult<DispatchedRetry>, JobError> {
        let (retry, _) = RetryRecord::decode(event)?;
        self.refresh_success_times()?;
        self.in_flight_count += 1;
        let plan = &self.job.plan;
        let mut http_egresses = plan.http_endpoints().map(|(egress_id, _)| egress_id);
        let egress_id = http_egresses.find(|&egress_id| plan[egress_id].uid == retry.egress_uid);
        if let Some(egress_id) = egress_id {
            send(SinkRecord {
                sequence_number: 0,
                egress_id,
                result_index: 0,
                id: "",
                body: retry.body(),
                write_kind: IndexWriteKind::Event,
                version: 0,
                request_metadata: retry.request_metadata,
                retry_state: retry.retry_state,
            });
        }
        Ok(DispatchResult::from_state(DispatchedRetry { has_egress: egress_id.is_some() }))
    }

    /// A request is counted only once, when it leaves the retry topics.
    fn process(
        &mut self,
        event: &Event,
        results: SinkResults<DispatchedRetry>,
        partition: &mut AssignedPartition,
        context: &mut ProcessorContext,
    ) -> ProcessResult {
        let (retry, original) = RetryRecord::decode(event)?;
        self.in_flight_count -= 1;
        let original_event = Event { record: original, ..retry.source.origin().to_event() };
        let is_event = matches!(retry.source, RequestSource::Event { .. });
        self.metrics.start_span(is_event.then_some(&original_event), context.now_ms.max(retry.retry_state.due_at_ms));
        let failure_reason = match results.rejections.first() {
            Some(rejection) if rejection.retry.is_some() => {
                self.retry_scheduler.schedule_retry(context.producer, rejection, retry.source, original)?;
                partition.state.next_offset = event.offset + 1;
                return Ok(());
            }
            Some(rejection) => Some(&rejection.reason),
            None => (!results.state.has_egress).then_some(&SinkRejection::EgressGone),
        };
        let mut outcome = RecordOutcome::Delivered;
        if let Some(reason) = failure_reason {
            let failure = RejectedResult {
                source: retry.source,
                original,
                egress_uid: retry.egress_uid,
                result_index: retry.result_index(),
                reason,
            };
            outcome = self.failure_handler.handle_failure(failure, context.producer)?;
        }
        self.metrics.update_span(|span| span.record_outcome(outcome));
        partition.state.metadata.counters.count_outcome(outcome);
        partition.state.next_offset = event.offset + 1;
        Ok(())
    }

    fn punctuate(&mut self, assignment: &mut Assignment, _: &mut ProcessorContext) -> ProcessResult {
        self.failure_handler.error_log.close_expired_window();
        // Forces a first commit. Without one, the job would count as starting until the first request is due.
        if !assignment.has_committed_all() {
            assignment.mark_all_dirty();
        }
        if self.in_flight_count > 0 {
            self.refresh_success_times()?;
        }
        Ok(())
    }

    fn on_lifecycle_event(&mut self, event: LifecycleEvent) -> Result<(), JobError> {
        if let LifecycleEvent::Rewound = event {
            self.in_flight_count = 0;
        }
        Ok(())
    }

    fn poll_status(&self) -> ProcessorStatus {
        ProcessorStatus::READY
    }
}
