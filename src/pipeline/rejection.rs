//! Applies the error mode to outputs that a sink rejected after they were sent. No script runs again.

use bumpalo::collections::Vec as ArenaVec;

use super::dead_letter::parse_result_indices;
use super::error_handler::{ErrorContext, RecordFailure};
use super::outbox_entry::OutboxEntry;
use super::{
    OperationOrigin, OutputRejection, Pipeline, PipelineInput, ProcessingResult, RecordError, RecordOutcome,
    ReplayContext, SinkRejection, SinkValidator,
};
use crate::model::{EventOrigin, Record};
use crate::plan::EgressId;
use serde::{Deserialize, Serialize};

/// The event or summary that a request was built from. It is stored in retry topic records.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum RequestSource<'a> {
    /// The event's key and headers are those of the enclosing Kafka record.
    Event {
        #[serde(borrow)]
        origin: EventOrigin<'a>,
        /// `None` if it was not stored. A dead letter then refers to the original record.
        #[serde(borrow, with = "serde_bytes")]
        value: Option<&'a [u8]>,
        /// Set if the event was replayed from a dead letter, which a new dead letter supersedes.
        #[serde(borrow)]
        replay: Option<ReplayContext<'a>>,
    },
    #[serde(borrow)]
    Summary(OutboxEntry<'a>),
}

impl<'a> RequestSource<'a> {
    pub fn origin(&self) -> EventOrigin<'a> {
        match self {
            Self::Event { origin, .. } | Self::Summary(OutboxEntry { origin, .. }) => *origin,
        }
    }

    pub fn value(&self) -> Option<&'a [u8]> {
        match self {
            Self::Event { value, .. } => *value,
            Self::Summary(entry) => Some(entry.summary),
        }
    }
}

/// A result from the outbox or a retry topic that has failed permanently.
pub struct RejectedResult<'a> {
    pub source: RequestSource<'a>,
    /// The record that holds the key and headers of `source`.
    pub original: Record<'a>,
    pub egress_uid: &'a str,
    pub result_index: usize,
    pub reason: &'a SinkRejection,
}

impl Pipeline {
    /// Applies the error mode to `result`, which [`Self::process_event`] returned for `input`, after sinks have
    /// responded with `rejections`. `result.outputs` must contain only the Kafka records, and `sent_egresses` the
    /// egress of each output that went to an asynchronous sink.
    #[cold]
    pub fn handle_sink_rejections<'a>(
        &'a mut self,
        input: &PipelineInput<'a, '_>,
        result: &ProcessingResult<'a>,
        sent_egresses: &[EgressId],
        mut rejections: Vec<OutputRejection>,
        validator: &impl SinkValidator,
    ) -> ProcessingResult<'a> {
        let (plan, arena) = (&*self.plan, self.buffers.reset().0);
        let egresses = &plan[input.ingress_id].egresses;
        let has_accepted_output = |egress_id: &EgressId| {
            let rejected_count = rejections.iter().filter(|rejection| rejection.egress_id == *egress_id).count();
            sent_egresses.iter().filter(|sent| *sent == egress_id).count() > rejected_count
        };
        let reached_egresses = Vec::from_iter(egresses.iter().copied().filter(has_accepted_output));

        // One dead letter covers all rejections, in routing order, so it replaces any dead letter in `result`.
        rejections.extend_from_slice(result.rejections);
        rejections.sort_by_key(|rejection| {
            (egresses.iter().position(|&egress_id| egress_id == rejection.egress_id), rejection.result_index)
        });
        let mut outputs = ArenaVec::from_iter_in(result.outputs.iter().copied(), arena);
        if result.outcome == RecordOutcome::DeadLettered {
            outputs.pop();
        }
        let failure = RecordFailure {
            keyed_events: result.keyed_events,
            ..RecordFailure::from_rejections(plan, rejections, outputs, &reached_egresses, input.replay)
        };
        self.error_handler.handle_error(plan, failure, &ErrorContext::from_input(plan, input, arena), validator)
    }

    /// Applies the error mode to `rejected`. With `may_skip`, it is skipped instead of canceling the job.
    pub fn handle_rejected_result<'a>(
        &'a mut self,
        rejected: &RejectedResult<'a>,
        may_skip: bool,
        now_ms: i64,
        validator: &impl SinkValidator,
    ) -> ProcessingResult<'a> {
        let RejectedResult { source, original, egress_uid, mut result_index, reason } = *rejected;
        let (origin, arena) = (source.origin(), self.buffers.reset().0);
        let mut context = ErrorContext::new(&origin, origin.to_event().record, may_skip, now_ms);
        let replay = match source {
            RequestSource::Event { value, replay, .. } => {
                context.event.record = Record { value, timestamp: origin.timestamp, ..original };
                // HTTP sinks receive no tombstones, so `None` means that the retry record did not store the value.
                context.is_value_missing = value.is_none();
                replay
            }
            RequestSource::Summary(entry) => {
                context.event.record.key = Some(entry.correlation_id.as_bytes());
                context.event.record.value = entry.dead_letter_data.original_summary.or(Some(entry.summary));
                context.operation_origin = Some(OperationOrigin {
                    operation_uid: entry.operation_uid,
                    summary_status: Some(entry.status),
                    instance_id: entry.dead_letter_data.instance_id,
                    kafka_json: None,
                });
                let replay = entry.dead_letter_data.encoded_replay.and_then(|bytes| ReplayContext::decode(bytes).ok());
                // In a replay, the entry's index counts only the results that the replay targets.
                result_index = (replay.filter(|replay| !replay.targets_all_results(egress_uid)))
                    .and_then(|replay| parse_result_indices(replay.undelivered, egress_uid).nth(entry.result_index))
                    .unwrap_or(entry.result_index);
                replay
            }
        };
        let failure = RecordFailure {
            // Other results of the egress may have been delivered.
            unreached: Some(String::new()),
            ..RecordFailure::new(
                RecordError::from_rejection(egress_uid, reason),
                format!("{egress_uid}#{result_index}"),
                replay.map(|replay| &*arena.alloc(replay)),
                arena,
            )
        };
        self.error_handler.handle_error(&self.plan, failure, &context, validator)
    }
}
