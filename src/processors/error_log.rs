//! Counts and logs record errors, with a rate limit on the log.

use std::time::{Duration, Instant};

use crate::model::{Event, JobError, TopicPartition};
use crate::pipeline::{ProcessingResult, RecordError, RecordOutcome};
use crate::registry::{Cancellation, RecordCoordinates};
use crate::runtime::{BatchInterrupt, JobContext, ProcessResult, WorkerMetrics};

const RATE_LIMIT_WINDOW: Duration = Duration::from_secs(10);
const MAX_LINES_PER_WINDOW: u64 = 20;

pub struct ErrorLog<'a> {
    app_name: &'a str,
    is_verbose: bool,
    metrics: &'a WorkerMetrics,
    window_start: Option<Instant>,
    /// The number of record errors in the current window.
    error_count: u64,
}

impl<'a> ErrorLog<'a> {
    pub fn new(job: &'a JobContext, metrics: &'a WorkerMetrics) -> Self {
        Self {
            app_name: &job.app.name,
            is_verbose: job.plan.settings.verbose_logs,
            metrics,
            window_start: None,
            error_count: 0,
        }
    }

    /// Reports the error of `result`, if any. Fails if it cancels the job or its dead letter was rejected.
    #[inline]
    pub fn check_result(&mut self, event: &Event, result: &ProcessingResult) -> ProcessResult {
        match result.error {
            Some(error) => self.report_error(event, error, result),
            None => Ok(()),
        }
    }

    #[cold]
    fn report_error(&mut self, event: &Event, error: &RecordError, result: &ProcessingResult) -> ProcessResult {
        self.metrics.record_error(error, result.outcome);
        let Event { topic, partition, offset, .. } = *event;
        let location = format_args!("{topic} partition {partition} offset {offset}");
        if let Some(rejection) = result.dead_letter_rejection {
            let message = format!("the dead letter for {location} cannot be written: {rejection}");
            return Err(JobError::Misconfigured(message).into());
        }
        self.window_start.get_or_insert_with(Instant::now);
        self.error_count += 1;
        let action = match result.outcome {
            RecordOutcome::Canceled => "it cancels the job",
            _ if self.error_count > MAX_LINES_PER_WINDOW => return Ok(()),
            RecordOutcome::DeadLettered => "sent to the dead-letter queue",
            _ => "skipped",
        };
        let description = if self.is_verbose { format!("{error:#}") } else { error.to_string() };
        tracing::error!(app = self.app_name, "{location}: {description}; {action}");
        if result.outcome != RecordOutcome::Canceled {
            return Ok(());
        }
        Err(Box::new(BatchInterrupt::Cancel(Cancellation {
            message: format!("{location}: {error}"),
            detail: error.detail.clone(),
            failed_record: Some(RecordCoordinates { partition: TopicPartition::new(topic, partition), offset }),
        })))
    }

    pub fn close_expired_window(&mut self) {
        if self.window_start.is_some_and(|start| start.elapsed() >= RATE_LIMIT_WINDOW) {
            self.close_window();
        }
    }

    fn close_window(&mut self) {
        let suppressed_count = std::mem::take(&mut self.error_count).saturating_sub(MAX_LINES_PER_WINDOW);
        self.window_start = None;
        if suppressed_count > 0 {
            tracing::error!(
                app = self.app_name,
                "{suppressed_count} more events failed; they are counted, but not logged individually"
            );
        }
    }
}

impl Drop for ErrorLog<'_> {
    fn drop(&mut self) {
        self.close_window();
    }
}
