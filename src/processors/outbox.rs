//! The outbox processor: delivers summaries from the outbox topic to search indices and HTTP services.

use std::collections::HashMap;

use super::retry_scheduler::RetryScheduler;
use super::sink_failure::TerminalFailureHandler;
use crate::model::{Event, JobError, Record, versioned};
use crate::pipeline::outbox_entry::{OutboxEntry, SummaryStatus};
use crate::pipeline::{RecordOutcome, RejectedResult, RequestSource, SinkRejection};
use crate::plan::{Destination, Egress, EgressId, Plan};
use crate::runtime::{
    AssignedPartition, Assignment, DispatchResult, LifecycleEvent, ProcessResult, Processor, ProcessorContext,
    ProcessorStatus, SinkResults, WorkerContext,
};
use crate::sink::http::RetryState;
use crate::sink::router::SinkRecord;
use crate::sink::search::{self, IndexWriteKind};

pub struct OutboxProcessor<'a> {
    plan: &'a Plan,
    retry_scheduler: RetryScheduler<'a>,
    failure_handler: TerminalFailureHandler<'a>,
    /// The document version that was dispatched last, by partition.
    last_versions: HashMap<i32, i64>,
}

#[derive(Default)]
pub struct DispatchedEntry {
    document_version: i64,
    /// False if the deployed version no longer has the entry's egress.
    has_egress: bool,
}

impl<'a> OutboxProcessor<'a> {
    pub fn new(context: &'a WorkerContext) -> Self {
        let (job, outputs, metrics) = (context.job, &context.sub_topology.outputs, &context.metrics);
        Self {
            plan: &job.plan,
            retry_scheduler: RetryScheduler::new(job, outputs, metrics),
            failure_handler: TerminalFailureHandler::new(job, outputs, metrics),
            last_versions: HashMap::new(),
        }
    }
}

fn decode_entry<'e>(event: &Event<'e>) -> Result<OutboxEntry<'e>, JobError> {
    OutboxEntry::decode(event.record.value.unwrap_or_default())
        .map_err(|cause| versioned::build_corrupt_record_error(event, &cause))
}

/// A later version of the app may have removed the entry's egress, or changed its uid.
fn find_egress(plan: &Plan, entry: &OutboxEntry) -> Option<EgressId> {
    let has_same_uid = |egress: &Egress| {
        let is_compatible = match egress.destination {
            Destination::Topic(_) => false,
            Destination::SearchIndex(_) => entry.index_name.is_some(),
            Destination::Http(_) => !entry.request_metadata.is_empty(),
        };
        is_compatible && egress.uid == entry.egress_uid
    };
    let has_same_index =
        |egress: &Egress| egress.search_index().is_some_and(|index| Some(&*index.name) == entry.index_name);
    plan.find_egress(has_same_uid).or_else(|| plan.find_egress(has_same_index))
}

impl Processor for OutboxProcessor<'_> {
    type InFlightState = DispatchedEntry;

    fn dispatch(
        &mut self,
        event: &Event,
        partition: &AssignedPartition,
        _: &ProcessorContext,
        mut send: impl FnMut(SinkRecord),
    ) -> Result<DispatchResult<DispatchedEntry>, JobError> {
        let entry = decode_entry(event)?;
        // The version is deterministic, and increases even if the record timestamps do not.
        let committed_version = partition.state.metadata.document_version.unwrap_or(0);
        let version = self.last_versions.entry(event.partition).or_insert(committed_version);
        *version = search::compute_version(event.record.timestamp.unwrap_or(0), event.offset).max(*version + 1);

        let egress_id = find_egress(self.plan, &entry);
        if let Some(egress_id) = egress_id {
            send(SinkRecord {
                sequence_number: 0,
                egress_id,
                result_index: entry.result_index,
                write_kind: match entry.status {
                    SummaryStatus::Open => IndexWriteKind::OpenSummary,
                    SummaryStatus::Completed => IndexWriteKind::CompletedSummary,
                    SummaryStatus::Expired => IndexWriteKind::ExpiredSummary,
                },
                version: *version,
                id: entry.document_id,
                body: entry.summary,
                request_metadata: entry.request_metadata,
                retry_state: RetryState::default(),
            });
        }
        Ok(DispatchResult::from_state(DispatchedEntry { document_version: *version, has_egress: egress_id.is_some() }))
    }

    fn process(
        &mut self,
        event: &Event,
        results: SinkResults<DispatchedEntry>,
        partition: &mut AssignedPartition,
        context: &mut ProcessorContext,
    ) -> ProcessResult {
        let DispatchedEntry { document_version, has_egress } = results.state;
        let mut outcome = if has_egress { RecordOutcome::Delivered } else { RecordOutcome::Filtered };
        let rejection = results.rejections.first();
        if rejection.is_some() || !has_egress {
            let entry = decode_entry(event)?;
            let source = RequestSource::Summary(entry);
            let original = Record { key: event.record.key, ..Record::default() };
            if let Some(rejection) = rejection.filter(|rejection| rejection.retry.is_some()) {
                self.retry_scheduler.schedule_retry(context.producer, rejection, source, original)?;
            } else if rejection.is_some() || entry.index_name.is_none() {
                // An HTTP request whose egress was removed fails, as it would in a retry topic.
                let failure = RejectedResult {
                    source,
                    original,
                    egress_uid: entry.egress_uid,
                    result_index: entry.result_index,
                    reason: rejection.map_or(&SinkRejection::EgressGone, |rejection| &rejection.reason),
                };
                outcome = self.failure_handler.handle_failure(failure, context.producer)?;
            }
        }
        partition.state.metadata.counters.count_outcome(outcome);
        partition.state.metadata.document_version = Some(document_version);
        partition.state.next_offset = event.offset + 1;
        Ok(())
    }

    fn punctuate(&mut self, _: &mut Assignment, _: &mut ProcessorContext) -> ProcessResult {
        self.failure_handler.error_log.close_expired_window();
        Ok(())
    }

    fn on_lifecycle_event(&mut self, event: LifecycleEvent) -> Result<(), JobError> {
        if let LifecycleEvent::Rewound = event {
            self.last_versions.clear();
        }
        Ok(())
    }

    fn poll_status(&self) -> ProcessorStatus {
        ProcessorStatus::READY_WITH_PUNCTUATION
    }
}
