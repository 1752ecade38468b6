//! Computes the inputs and outputs of one ingress, operation or egress for a tap, by running the plan again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::format::record_batch::RecordContent;

use crate::pipeline::{
    AcceptAll, Aggregator, AppIdentity, ErrorStage, OutputRecord, Pipeline, PipelineInput, PipelineOptions,
    RecordError, TraceEvent,
};
use crate::plan::{EgressId, IngressId, OperationId, Plan, PlanNode};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Sample)]
pub struct TapSample {
    pub source: SampleSource,
    #[serde(rename = "in")]
    pub inputs: Vec<RecordContent>,
    #[serde(rename = "out")]
    pub outputs: Vec<RecordContent>,
    pub outcome: SampleOutcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Provenance)]
#[serde(untagged)]
pub enum SampleSource {
    Event {
        topic: String,
        partition: i32,
        offset: i64,
    },
    #[serde(rename_all = "camelCase")]
    Summary {
        correlation_id: String,
        status: String,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Verdict)]
pub enum SampleOutcome {
    Passed,
    Filtered,
    Failed,
}

/// Keeps no state between events, because a tap reads the committed summaries instead of computing them.
pub struct TapSampler {
    plan: Arc<Plan>,
    /// The ingress, operation or egress that is tapped.
    target: PlanNode,
    pub pipeline: Pipeline,
    aggregator: Aggregator,
}

impl TapSampler {
    /// If `uid` does not exist, the error lists the uids of the plan.
    pub fn new(plan: &Arc<Plan>, app: &str, uid: &str) -> Result<Self, String> {
        let Some(target) = plan.nodes().find(|&node| plan.node_uid(node) == uid) else {
            let uids = Vec::from_iter(plan.nodes().map(|node| plan.node_uid(node))).join(", ");
            return Err(format!(
                "the deployed version has no ingress, operation or enabled egress {uid:?}; choose from {uids}"
            ));
        };
        Ok(Self {
            plan: plan.clone(),
            target,
            pipeline: Pipeline::new(plan.clone(), PipelineOptions::without_job(app)),
            aggregator: Aggregator::new(plan.clone(), AppIdentity::without_job(app)),
        })
    }

    /// Whether events of the ingress `ingress_id` can reach the target.
    pub fn samples_ingress(&self, ingress_id: IngressId) -> bool {
        match self.target {
            PlanNode::Ingress(target) => target == ingress_id,
            PlanNode::Operation(_) => true,
            PlanNode::Egress(target) => {
                self.plan[ingress_id].egresses.contains(&target) || self.plan.dead_letter_queue == Some(target)
            }
        }
    }

    /// Whether the target emits or receives summaries of the operation `operation_id`.
    pub fn samples_operation(&self, operation_id: OperationId) -> bool {
        match self.target {
            PlanNode::Ingress(_) => false,
            PlanNode::Operation(target) => target == operation_id,
            PlanNode::Egress(target) => self.plan[operation_id].egresses.contains(&target),
        }
    }

    /// Returns `None` if the event of `input` does not reach the target.
    pub fn sample_event(&mut self, input: &PipelineInput) -> Option<TapSample> {
        let PipelineInput { ingress_id, event, .. } = *input;
        let (uid, mut decoded) = (&self.plan[ingress_id].uid, None);
        let (mut results, mut anonymized, mut is_selected) = (None, Vec::new(), true);
        let observer = |trace_uid: &str, trace: TraceEvent| match trace {
            _ if trace_uid != uid => {}
            TraceEvent::Decoded(json) => decoded = Some(json.to_vec()),
            TraceEvent::Selected(selected) => is_selected = selected,
            TraceEvent::Transformed(values) => {
                results = Some(Vec::from_iter(values.iter().map(ToString::to_string)));
            }
            TraceEvent::Anonymized(value) => anonymized.push(value.to_string()),
            _ => {}
        };
        let result = (self.pipeline).process_traced(input, &AcceptAll, observer);
        let input_json = decoded.as_deref().or(event.record.value);
        let ingress_error = result.error.filter(|error| error.uid == *uid);
        let results = (!anonymized.is_empty()).then_some(anonymized).or(results);
        let to_content = |json: &String| RecordContent::new(None, Some(json.as_bytes()));
        let copy_input = || vec![RecordContent::new(event.record.key, input_json)];
        let ingress_outputs = match results {
            _ if ingress_error.is_some() || !is_selected => Vec::new(),
            None if input_json.is_none() && result.outputs.is_empty() => Vec::new(),
            None => copy_input(),
            Some(results) => results.iter().map(to_content).collect(),
        };
        let source =
            SampleSource::Event { topic: event.topic.into(), partition: event.partition, offset: event.offset };
        let script_error = result.error.filter(|error| error.stage != ErrorStage::Deliver);
        Some(match self.target {
            PlanNode::Ingress(_) => TapSample::new(source, copy_input(), ingress_outputs, ingress_error),
            PlanNode::Egress(egress_id) if self.plan.dead_letter_queue == Some(egress_id) => {
                TapSample::new(source, copy_input(), Vec::new(), Some(result.error?))
            }
            _ if ingress_outputs.is_empty() => return None,
            PlanNode::Operation(target) => {
                let mut sample = TapSample::new(source, ingress_outputs, Vec::new(), script_error);
                if result.keyed_events.iter().any(|event| event.operation_id == target) {
                    sample.outcome = SampleOutcome::Passed;
                }
                sample
            }
            PlanNode::Egress(target) => {
                let uid = &self.plan[target].uid;
                let error = script_error.or(result.error.filter(|error| error.uid == *uid));
                TapSample::new(source, ingress_outputs, collect_outputs(result.outputs, target), error)
            }
        })
    }

    /// `stored` is a committed summary. Returns `None` if the target does not receive it.
    pub fn sample_summary(
        &mut self,
        operation_id: OperationId,
        correlation_id: &str,
        stored: &[u8],
        now_ms: i64,
    ) -> Option<TapSample> {
        let rendered = self.aggregator.render_summary(operation_id, correlation_id, stored, now_ms).ok()?;
        let source =
            SampleSource::Summary { correlation_id: correlation_id.into(), status: rendered.status.as_str().into() };
        let summary = vec![RecordContent::new(None, rendered.json)];
        let PlanNode::Egress(target) = self.target else {
            return Some(TapSample::new(source, Vec::new(), summary, None));
        };
        let (outputs, error) = match &rendered.outputs {
            _ if !rendered.egresses.contains(&target) => return None,
            Ok(outputs) => (collect_outputs(outputs, target), None),
            Err(error) => (Vec::new(), Some(&**error)),
        };
        Some(TapSample::new(source, summary, outputs, error))
    }
}

fn collect_outputs(outputs: &[OutputRecord], egress_id: EgressId) -> Vec<RecordContent> {
    let outputs = outputs.iter().filter(|output| output.egress_id == egress_id);
    Vec::from_iter(outputs.map(|output| RecordContent::new(output.payload.key(), output.payload.value())))
}

impl TapSample {
    fn new(
        source: SampleSource,
        inputs: Vec<RecordContent>,
        outputs: Vec<RecordContent>,
        error: Option<&RecordError>,
    ) -> Self {
        Self {
            outcome: match error {
                Some(_) => SampleOutcome::Failed,
                None if outputs.is_empty() => SampleOutcome::Filtered,
                None => SampleOutcome::Passed,
            },
            error: error.map(|error| format!("{error:#}")),
            source,
            inputs,
            outputs,
        }
    }
}
