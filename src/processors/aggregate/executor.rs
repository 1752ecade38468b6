//! Applies one event or timer: reads the stored summary, stages its new value, and appends the outputs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::open_documents::{DocumentDeletion, OpenDocumentUpdate, has_open_documents, update_open_documents};
use crate::broker::{ProduceError, RecordSender};
use crate::model::{EventOrigin, JobError, Record, estimate_record_size};
use crate::pipeline::{
    AggregateInput, AggregateResult, AggregateTrigger, Aggregator, Payload, SinkRejection, SinkValidator, StateUpdate,
    SummaryTimer, get_summary_trailer, outbox_entry,
};
use crate::plan::{EgressId, OperationId, PlanNode};
use crate::processors::error_log::ErrorLog;
use crate::processors::output_checks::check_topic_record;
use crate::processors::records::{encode_summary_key, split_summary_key};
use crate::runtime::{
    AssignedPartition, InternalOutput, JobContext, OutputTopic, OutputTopics, ProcessResult, ProcessorContext,
    TopicRejection, WorkerMetrics, build_superseded_error,
};
use crate::state::{DeadlineExtractor, StateStore};

/// The bytes of an outbox record that are reserved for the fields other than the summary.
const OUTBOX_OVERHEAD_BYTES: usize = 16 << 10;

/// The partition that an event or a timer belongs to.
pub struct PartitionScope<'a> {
    pub store: &'a mut StateStore,
    pub partition: &'a mut AssignedPartition,
    /// The topics that are known to reject the event's outputs.
    pub topic_rejections: &'a [TopicRejection],
}

pub struct AggregateExecutor<'a> {
    job: &'a JobContext,
    metrics: &'a WorkerMetrics,
    outputs: SummaryOutputs<'a>,
    /// Operations by state namespace.
    operations: BTreeMap<u32, OperationId>,
    aggregator: Aggregator,
    pub error_log: ErrorLog<'a>,
    key_buffer: Vec<u8>,
    outbox_buffer: Vec<u8>,
}

struct SummaryOutputs<'a> {
    topics: &'a OutputTopics,
    changelog: OutputTopic<'a>,
    outbox: Option<OutputTopic<'a>>,
}

impl SummaryOutputs<'_> {
    fn outbox(&self) -> OutputTopic<'_> {
        (self.outbox).expect("an operation with an asynchronous sink has an outbox")
    }

    fn append_to_outbox(
        &self,
        producer: &mut dyn RecordSender,
        entry: &outbox_entry::OutboxEntry,
        buffer: &mut Vec<u8>,
    ) -> Result<(), ProduceError> {
        buffer.clear();
        entry.encode(buffer);
        let record = Record { key: Some(entry.correlation_id.as_bytes()), value: Some(buffer), ..Record::default() };
        let outbox = self.outbox();
        outbox.append(producer, outbox.topic.compute_partition(record.key, 0), &record)
    }
}

struct SummaryOutputChecks<'a> {
    outputs: &'a SummaryOutputs<'a>,
    topic_rejections: &'a [TopicRejection],
    now_ms: i64,
}

impl SinkValidator for SummaryOutputChecks<'_> {
    #[inline]
    fn validate_record(&self, egress_id: EgressId, record: &Record) -> Result<(), SinkRejection> {
        check_topic_record(
            self.outputs.topics.get_by_egress(egress_id).topic,
            record,
            self.topic_rejections,
            self.now_ms,
        )
    }

    fn validate_async_payload(&self, _: EgressId, payload: &Payload) -> Result<(), SinkRejection> {
        let record = Record { key: payload.key(), value: payload.value(), ..Record::default() };
        let size = estimate_record_size(&record) + payload.encode_request_metadata().len() + OUTBOX_OVERHEAD_BYTES;
        let limit = self.outputs.outbox().topic.max_record_bytes;
        if size > limit {
            return Err(SinkRejection::TooLarge { size, limit });
        }
        Ok(())
    }

    fn max_internal_record_bytes(&self) -> usize {
        self.outputs.changelog.topic.max_record_bytes
    }
}

impl<'a> AggregateExecutor<'a> {
    pub fn new(job: &'a JobContext, outputs: &'a OutputTopics, metrics: &'a WorkerMetrics) -> Self {
        Self {
            job,
            metrics,
            outputs: SummaryOutputs {
                topics: outputs,
                changelog: outputs.get_internal(InternalOutput::Changelog),
                outbox: outputs.find_internal(InternalOutput::Outbox),
            },
            operations: job.state_namespaces().into_iter().zip(job.plan.operation_ids()).collect(),
            aggregator: Aggregator::new(job.plan.clone(), job.build_identity()),
            error_log: ErrorLog::new(job, metrics),
            key_buffer: Vec::new(),
            outbox_buffer: Vec::new(),
        }
    }

    /// The summaries of a dropped operation expire immediately, so that [`Self::fire_timer`] deletes them.
    pub fn build_deadline_extractor(&self) -> DeadlineExtractor {
        let (plan, operations) = (self.job.plan.clone(), self.operations.clone());
        Arc::new(move |key, summary| {
            let (state_namespace, _) = postcard::take_from_bytes(key).ok()?;
            match operations.get(&state_namespace) {
                Some(&operation_id) => SummaryTimer::from_stored_summary(summary)?.deadline_ms(&plan[operation_id]),
                None => Some(0),
            }
        })
    }

    /// Fires the timer of the summary `key`, whose committed deadline is <= `watermark_ms`. Does nothing if an
    /// uncommitted event has moved the deadline past the watermark.
    pub fn fire_timer(
        &mut self,
        key: &[u8],
        watermark_ms: i64,
        scope: &mut PartitionScope,
        context: &mut ProcessorContext,
    ) -> ProcessResult {
        let (state_namespace, correlation_id) =
            split_summary_key(key).ok_or_else(|| scope.store.discard_corrupt_file())?;
        let Some(&operation_id) = self.operations.get(&state_namespace) else {
            scope.store.stage_change(key, None);
            return Ok(());
        };
        let timer = scope.store.get(key)?.and_then(SummaryTimer::from_stored_summary);
        let deadline = timer.and_then(|timer| timer.deadline_ms(&self.job.plan[operation_id]));
        if deadline.is_none_or(|deadline_ms| deadline_ms > watermark_ms) {
            return Ok(());
        }
        self.update_summary(state_namespace, AggregateTrigger::Timer { correlation_id }, scope, context)
    }

    #[inline]
    pub fn update_summary(
        &mut self,
        state_namespace: u32,
        trigger: AggregateTrigger,
        scope: &mut PartitionScope,
        context: &mut ProcessorContext,
    ) -> ProcessResult {
        let JobContext { app, plan, .. } = self.job;
        let Some(&operation_id) = self.operations.get(&state_namespace) else {
            // An unknown state namespace belongs to a dropped operation, or to one that a later deployment added.
            let is_dropped = state_namespace <= app.state_namespaces.last_id;
            return if is_dropped { Ok(()) } else { Err(build_superseded_error().into()) };
        };
        let (operation, correlation_id) = (&plan[operation_id], trigger.correlation_id());
        encode_summary_key(state_namespace, correlation_id, &mut self.key_buffer);
        let (key, outputs, now_ms) = (&self.key_buffer, &self.outputs, context.now_ms);

        let checks = SummaryOutputChecks { outputs, topic_rejections: scope.topic_rejections, now_ms };
        let may_skip = |origin: &EventOrigin| self.job.may_skip_event(&origin.to_event());
        let input = AggregateInput { operation_id, trigger, stored: scope.store.get(key)?, now_ms };
        let aggregated = (self.aggregator)
            .apply_trigger(input, may_skip, &checks, |_, _| {})
            .map_err(|cause| JobError::Corrupt(format!("a summary of {} cannot be used: {cause}", operation.uid)))?;
        let AggregateResult { result, state_update, status, origin, dead_letter_data } = aggregated;
        self.error_log.check_result(&origin.to_event(), &result)?;
        self.metrics.record_result(PlanNode::Operation(operation_id), &result);

        let build_empty_entry = |egress_id: EgressId| outbox_entry::OutboxEntry {
            egress_uid: &plan[egress_id].uid,
            index_name: plan[egress_id].search_index().map(|index| index.name.as_str()),
            operation_uid: &operation.uid,
            correlation_id,
            document_id: "",
            result_index: 0,
            status: outbox_entry::SummaryStatus::Expired,
            origin,
            summary: &[],
            dead_letter_data: outbox_entry::DeadLetterData::default(),
            request_metadata: &[],
        };
        for results in result.outputs.chunk_by(|left, right| left.egress_id == right.egress_id) {
            for (result_index, output) in results.iter().enumerate() {
                if let Payload::KafkaRecord(record) = &output.payload {
                    let topic = outputs.topics.get_by_egress(output.egress_id);
                    topic.append_egress_record(context.producer, record, scope.partition.index(), now_ms)?;
                    continue;
                }
                let summary = output.payload.value().unwrap_or_default();
                let request = &output.payload.encode_request_metadata();
                let capacity =
                    (outputs.outbox().topic.max_record_bytes).saturating_sub(OUTBOX_OVERHEAD_BYTES + request.len());
                let entry = outbox_entry::OutboxEntry {
                    document_id: &String::from_utf8_lossy(output.payload.key().unwrap_or_default()),
                    result_index,
                    status,
                    summary,
                    dead_letter_data: dead_letter_data.trim_to_fit(summary, capacity),
                    request_metadata: request,
                    ..build_empty_entry(output.egress_id)
                };
                outputs.append_to_outbox(context.producer, &entry, &mut self.outbox_buffer)?;
            }
        }

        let mut documents = OpenDocumentUpdate::default();
        if has_open_documents(plan, operation) && state_update != StateUpdate::Keep {
            let stored_list = scope.store.get(key)?.map_or(&[][..], get_summary_trailer);
            documents = update_open_documents(plan, stored_list, result.outputs, status)
                .ok_or_else(|| scope.store.discard_corrupt_file())?;
        }
        for DocumentDeletion { egress_id, document_id } in &documents.deletions {
            // An expired entry without a summary deletes the document.
            let entry = outbox_entry::OutboxEntry { document_id, ..build_empty_entry(*egress_id) };
            outputs.append_to_outbox(context.producer, &entry, &mut self.outbox_buffer)?;
        }
        match state_update {
            StateUpdate::Keep => {}
            StateUpdate::Put(summary) if documents.encoded_list.is_empty() => {
                scope.store.stage_change(key, Some(summary))
            }
            StateUpdate::Put(summary) => {
                scope.store.stage_change(key, Some(&[summary, &documents.encoded_list].concat()))
            }
            StateUpdate::Delete => scope.store.stage_change(key, None),
        }
        aggregated.update_counters(trigger, &mut scope.partition.state.metadata.counters);
        Ok(())
    }
}
