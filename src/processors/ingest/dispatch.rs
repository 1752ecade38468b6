//! Ingest for apps with asynchronous sinks: an event's requests are sent first, and the rest of its result is
//! written once they have completed.

use super::{IngestEvent, IngestProcessor};
use crate::broker::RecordSender;
use crate::model::{JobError, OwnedRecord};
use crate::pipeline::{
    OperationEvent, OutputRecord, OutputRejection, Payload, ProcessingResult, RecordError, RecordOutcome,
    RequestSource, SinkRejection,
};
use crate::plan::{EgressId, PlanNode};
use crate::runtime::{DispatchResult, ProcessResult};
use crate::sink::http::RetryState;
use crate::sink::router::{RejectedOutput, SinkRecord};
use crate::sink::search::{self, IndexWriteKind};

#[derive(Default)]
pub enum IngestState {
    #[default]
    NotDispatched,
    Dispatched(BufferedResult),
}

/// An owned [`ProcessingResult`]. It is not recomputed, because a script that reads the clock must give all
/// egresses the same result.
pub struct BufferedResult {
    outcome: RecordOutcome,
    kafka_records: Vec<BufferedRecord>,
    /// The egress of each output that was sent to an asynchronous sink.
    sent_egresses: Vec<EgressId>,
    /// The keyed events in postcard's encoding. Empty if there are none.
    encoded_keyed_events: Vec<u8>,
    error: Option<Box<RecordError>>,
    rejections: Box<[OutputRejection]>,
    dead_letter_rejection: Option<Box<SinkRejection>>,
}

struct BufferedRecord {
    egress_id: EgressId,
    record: OwnedRecord,
}

impl IngestProcessor<'_> {
    /// Runs the pipeline, passes the outputs for asynchronous sinks to `send`, and buffers the others.
    pub fn dispatch_event(
        &mut self,
        ingested: IngestEvent,
        mut send: impl FnMut(SinkRecord),
    ) -> Result<DispatchResult<IngestState>, JobError> {
        self.run_pipeline(ingested, |result, writer| {
            let ingress = PlanNode::Ingress(writer.inputs[ingested.input.index()].ingress_id);
            let (mut kafka_records, mut sent_egresses) = (Vec::new(), Vec::new());
            for &OutputRecord { egress_id, payload } in result.outputs {
                let result_index = match payload {
                    Payload::KafkaRecord(record) => {
                        kafka_records.push(BufferedRecord { egress_id, record: OwnedRecord::from_record(&record) });
                        continue;
                    }
                    Payload::Document { result_index, .. } => result_index,
                    Payload::Request { metadata, .. } => metadata.result_index,
                };
                writer.metrics.count_edge(ingress, PlanNode::Egress(egress_id));
                sent_egresses.push(egress_id);
                send(SinkRecord {
                    sequence_number: 0,
                    egress_id,
                    result_index,
                    write_kind: IndexWriteKind::Event,
                    version: search::compute_version(ingested.now_ms, ingested.event.offset),
                    id: &String::from_utf8_lossy(payload.key().unwrap_or_default()),
                    body: payload.value().unwrap_or_default(),
                    request_metadata: &payload.encode_request_metadata(),
                    retry_state: RetryState::default(),
                });
            }
            let encoded_keyed_events = match result.keyed_events {
                [] => Vec::new(),
                keyed_events => postcard::to_vec(keyed_events).expect("keyed events are serializable"),
            };
            let record_bytes: usize =
                kafka_records.iter().map(|buffered| buffered.record.estimate_memory_bytes()).sum();
            DispatchResult {
                heap_bytes: encoded_keyed_events.len() + record_bytes + size_of_val(result.rejections),
                cancels_job: result.outcome == RecordOutcome::Canceled,
                state: IngestState::Dispatched(BufferedResult {
                    outcome: result.outcome,
                    kafka_records,
                    sent_egresses,
                    encoded_keyed_events,
                    error: result.error.cloned().map(Box::new),
                    rejections: result.rejections.into(),
                    dead_letter_rejection: result.dead_letter_rejection.cloned().map(Box::new),
                }),
            }
        })
    }

    /// Writes the result of a dispatched event, and schedules its retries.
    pub(super) fn complete_event(
        &mut self,
        ingested: IngestEvent,
        buffered: &BufferedResult,
        rejections: &[RejectedOutput],
        producer: &mut dyn RecordSender,
    ) -> ProcessResult<RecordOutcome> {
        let headers = Vec::from_iter(buffered.kafka_records.iter().map(|buffered| buffered.record.headers()));
        let outputs =
            Vec::from_iter(buffered.kafka_records.iter().zip(&headers).map(|(buffered, headers)| OutputRecord {
                egress_id: buffered.egress_id,
                payload: Payload::KafkaRecord(buffered.record.as_record(headers)),
            }));
        let keyed_events: Vec<OperationEvent> = match &buffered.encoded_keyed_events[..] {
            [] => Vec::new(),
            encoded => postcard::from_bytes(encoded).expect("dispatch_event encoded it"),
        };
        let mut result = ProcessingResult {
            outcome: buffered.outcome,
            outputs: &outputs,
            keyed_events: &keyed_events,
            error: buffered.error.as_deref(),
            rejections: &buffered.rejections,
            dead_letter_rejection: buffered.dead_letter_rejection.as_deref(),
        };
        let final_rejections = rejections.iter().filter(|rejected| rejected.retry.is_none());
        let final_rejections = Vec::from_iter(final_rejections.map(|rejected| OutputRejection {
            egress_id: rejected.egress_id,
            result_index: rejected.result_index,
            reason: rejected.reason.clone(),
        }));
        if !final_rejections.is_empty() {
            let (input, checks) = (self.writer.build_input(self.job, ingested), self.writer.build_checks(ingested));
            result = self.pipeline.handle_sink_rejections(
                &input,
                &result,
                &buffered.sent_egresses,
                final_rejections,
                &checks,
            );
        }
        // Written before the retries are scheduled, because an event that cancels the job must schedule none.
        let outcome = self.writer.write_result(ingested, &result, producer)?;
        for rejection in rejections {
            let source = RequestSource::Event {
                origin: self.writer.inputs[ingested.input.index()].build_origin(ingested.event),
                value: ingested.event.record.value,
                replay: ingested.replay.copied(),
            };
            self.retry_scheduler.schedule_retry(producer, rejection, source, ingested.event.record)?;
        }
        Ok(outcome)
    }
}
