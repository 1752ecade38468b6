//! Applies the error mode to a request from the outbox or a retry topic that has failed permanently.

use super::create_pipeline;
use super::error_log::ErrorLog;
use super::output_checks::EventOutputChecks;
use crate::broker::RecordSender;
use crate::model::current_time_ms;
use crate::pipeline::{Pipeline, RecordOutcome, RejectedResult, SinkRejection};
use crate::runtime::{JobContext, OutputTopics, ProcessResult, WorkerMetrics};

pub struct TerminalFailureHandler<'a> {
    job: &'a JobContext,
    outputs: &'a OutputTopics,
    pipeline: Pipeline,
    pub error_log: ErrorLog<'a>,
}

impl<'a> TerminalFailureHandler<'a> {
    pub fn new(job: &'a JobContext, outputs: &'a OutputTopics, metrics: &'a WorkerMetrics) -> Self {
        Self { job, outputs, pipeline: create_pipeline(job), error_log: ErrorLog::new(job, metrics) }
    }

    pub fn handle_failure(
        &mut self,
        failure: RejectedResult,
        producer: &mut dyn RecordSender,
    ) -> ProcessResult<RecordOutcome> {
        let (origin, now_ms) = (failure.source.origin(), current_time_ms());
        let event = &origin.to_event();
        // Removing an egress must not cancel the job.
        let may_skip = *failure.reason == SinkRejection::EgressGone || self.job.may_skip_event(event);
        let checks = EventOutputChecks::new(self.outputs, now_ms);
        let result = self.pipeline.handle_rejected_result(&failure, may_skip, now_ms, &checks);
        self.error_log.check_result(event, &result)?;
        for dead_letter in result.outputs {
            let record = dead_letter.payload.as_kafka_record().expect("a dead-letter queue is a topic");
            let topic = self.outputs.get_by_egress(dead_letter.egress_id);
            topic.append_egress_record(producer, record, origin.partition, now_ms)?;
        }
        Ok(result.outcome)
    }
}
