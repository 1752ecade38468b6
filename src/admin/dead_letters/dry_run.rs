//! Simulates a replay by running the deployed plan locally, without writing anything.
//!
//! Of the destinations, only topic limits are checked. Operations run as if they had no stored summary.

use std::collections::HashMap;
use std::sync::Arc;

use super::{CauseCounter, DeadLetterQueue};
use crate::admin::Admin;
use crate::api::{DryRunOutput, FailureInfo, ResolutionReport, Role};
use crate::http_client::schema_registry::SchemaResolver;
use crate::local::{ExecutorEvent, LocalExecutor};
use crate::model::{Event, JobError, Record, Topic, current_time_ms};
use crate::pipeline::{
    DeadLetter, ErrorStage, PipelineInput, PipelineOptions, ProcessingResult, RecordError, RecordOutcome,
    ReplayContext, SinkRejection, SinkValidator,
};
use crate::plan::{EgressId, Plan};
use crate::sink;

pub struct ReplayDryRun {
    schemas: SchemaResolver,
    executor: LocalExecutor<TopicLimits>,
    results: DryRunResults,
}

/// Indexed by egress; `None` if the egress has no topic, or its topic could not be described.
struct TopicLimits(Vec<Option<Topic>>);

impl SinkValidator for TopicLimits {
    fn validate_record(&self, egress: EgressId, record: &Record) -> Result<(), SinkRejection> {
        let topic = self.0[egress.index()].as_ref();
        topic.map_or(Ok(()), |topic| sink::kafka::validate_record(topic, record, current_time_ms()))
    }
}

/// A cause's stage, code, uid and script.
type CauseKey = [String; 4];

struct DryRunResults {
    plan: Arc<Plan>,
    report: ResolutionReport,
    counter: CauseCounter<CauseKey>,
    messages: HashMap<CauseKey, String>,
    keeps_outputs: bool,
}

impl DryRunResults {
    /// Returns whether processing succeeded.
    fn record_outcome(&mut self, result: &ProcessingResult) -> bool {
        let outputs = result.outputs.iter();
        let outputs =
            outputs.filter(|output| self.keeps_outputs && Some(output.egress_id) != self.plan.dead_letter_queue);
        self.report.outputs.extend(outputs.map(|output| DryRunOutput::from_output(&self.plan, output)));
        result.error.inspect(|error| self.record_error(error)).is_none()
    }

    fn record_error(&mut self, error: &RecordError) {
        let script = error.script_location().unwrap_or_default();
        let cause_key = [error.stage.as_str(), error.code.as_str(), &error.uid, &script].map(String::from);
        (self.messages.entry(cause_key.clone())).or_insert_with(|| error.format_message(true));
        self.counter.add(cause_key, current_time_ms());
        self.report.failed_again += 1;
    }
}

impl ReplayDryRun {
    pub fn new(admin: &Admin, queue: &DeadLetterQueue, keeps_outputs: bool) -> Self {
        let DeadLetterQueue { app, plan, .. } = queue;
        let topics = plan.egresses.iter().map(|egress| admin.broker.describe_topic(egress.topic()?).ok());
        Self {
            schemas: admin.schemas.clone(),
            executor: LocalExecutor::new(
                plan,
                PipelineOptions::without_job(&app.name),
                current_time_ms(),
                TopicLimits(topics.collect()),
            ),
            results: DryRunResults {
                plan: plan.clone(),
                report: ResolutionReport::default(),
                counter: CauseCounter::new(),
                messages: HashMap::new(),
                keeps_outputs,
            },
        }
    }

    pub fn process(
        &mut self,
        dead_letter: &DeadLetter,
        replay: &ReplayContext,
        record: &Record,
    ) -> Result<(), JobError> {
        let Self { schemas, executor, results } = self;
        let Ok(ingress_id) = replay.resolve_ingress(&results.plan) else {
            return Ok(());
        };
        let event = Event { record: *record, ..replay.origin.to_event() };
        // Forced, since a dry run does not know whether the summary is still stored.
        let replay = ReplayContext { force: true, ..*replay };
        let input = PipelineInput {
            topic_id: replay.origin.topic_id,
            replay: Some(&replay),
            ..PipelineInput::new(ingress_id, &event, executor.now_ms())
        };
        schemas.load_schema(&mut executor.pipeline, &input)?;
        let (mut has_succeeded, mut is_filtered, mut has_keyed_events, mut egress_ids) =
            (true, true, false, Vec::new());
        executor.process_event(&input, 0, |executor_event| {
            if let ExecutorEvent::Processed(result, _) = executor_event
                && has_succeeded
            {
                has_succeeded = results.record_outcome(result);
                is_filtered &= result.outcome == RecordOutcome::Filtered;
                has_keyed_events |= !result.keyed_events.is_empty();
                egress_ids.extend(result.outputs.iter().map(|output| output.egress_id));
            }
        });
        let depends_on_response =
            |egress_id: EgressId| dead_letter.code == "refused" || executor.validator.0[egress_id.index()].is_none();
        let is_uncertain = has_keyed_events
            || (dead_letter.stage == ErrorStage::Deliver.as_str() && egress_ids.into_iter().any(depends_on_response));
        if has_succeeded && is_filtered {
            results.report.filtered += 1;
        } else if has_succeeded {
            results.report.delivered += 1;
            results.report.unverified_count += u64::from(is_uncertain);
        }
        Ok(())
    }

    pub fn into_report(self) -> ResolutionReport {
        let DryRunResults { report, counter, messages, .. } = self.results;
        let causes = counter.into_sorted_groups(|key| {
            let [stage, code, uid, script] = &key;
            FailureInfo::for_role([stage, code, uid, script, &messages[&key]], Role::Admin)
        });
        ResolutionReport { causes, ..report }
    }
}
