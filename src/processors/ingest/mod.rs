//! The ingest processor: runs each ingress event through the pipeline, and appends its outputs to the transaction.

mod dispatch;

pub use dispatch::IngestState;

use super::create_pipeline;
use super::error_log::ErrorLog;
use super::output_checks::EventOutputChecks;
use super::records::{RepartitionEvent, RepartitionWriter};
use super::retry_scheduler::RetryScheduler;
use crate::broker::{ProduceError, RecordSender};
use crate::model::{Event, EventOrigin, JobError};
use crate::pipeline::{OperationEvent, Pipeline, PipelineInput, ProcessingResult, RecordOutcome, ReplayContext};
use crate::plan::{IngressId, Plan, PlanNode};
use crate::runtime::{
    AssignedPartition, Assignment, Bisector, DispatchResult, InputId, InternalOutput, JobContext, LifecycleEvent,
    OutputTopics, ProcessResult, Processor, ProcessorContext, ProcessorStatus, SinkResults, TopicRejection,
    WorkerContext, WorkerMetrics,
};
use crate::sink::router::SinkRecord;

pub struct IngestProcessor<'a> {
    job: &'a JobContext,
    pipeline: Pipeline,
    writer: ResultWriter<'a>,
    retry_scheduler: RetryScheduler<'a>,
}

/// An event from an ingress topic or from a replay command.
#[derive(Clone, Copy)]
pub struct IngestEvent<'a> {
    pub event: &'a Event<'a>,
    pub input: InputId,
    /// The topics that are known to reject its outputs.
    pub topic_rejections: &'a [TopicRejection],
    pub now_ms: i64,
    pub replay: Option<&'a ReplayContext<'a>>,
}

impl<'a> IngestEvent<'a> {
    #[inline]
    fn new(event: &'a Event<'a>, input: InputId, bisector: &'a Bisector, now_ms: i64) -> Self {
        let topic_rejections = bisector.find_rejections(event);
        Self { event, input, topic_rejections, now_ms, replay: None }
    }
}

/// A topic and the ingress that reads it.
struct IngressInput {
    ingress_id: IngressId,
    ingress_uid: String,
    topic_id: String,
}

impl IngressInput {
    fn new(plan: &Plan, ingress_id: IngressId, topic_id: &str) -> Self {
        Self { ingress_id, ingress_uid: plan[ingress_id].uid.clone(), topic_id: topic_id.to_owned() }
    }

    #[inline]
    fn build_origin<'a>(&'a self, event: &Event<'a>) -> EventOrigin<'a> {
        EventOrigin::from_event(event, &self.ingress_uid, &self.topic_id)
    }
}

/// Appends the pipeline's results to the transaction.
struct ResultWriter<'a> {
    /// Indexed by [`InputId`]: the ingest sub-topology's inputs, followed by those that replays have added.
    inputs: Vec<IngressInput>,
    outputs: &'a OutputTopics,
    /// Set if the app has operations.
    repartition: Option<RepartitionWriter<'a>>,
    /// Indexed by operation.
    state_namespaces: Vec<u32>,
    error_log: ErrorLog<'a>,
    metrics: &'a WorkerMetrics,
}

impl ResultWriter<'_> {
    #[inline]
    fn build_input<'e: 'r, 'r>(&'r self, job: &JobContext, ingested: IngestEvent<'e>) -> PipelineInput<'e, 'r> {
        let IngestEvent { event, input, now_ms, replay, .. } = ingested;
        let IngressInput { ingress_id, topic_id, .. } = &self.inputs[input.index()];
        PipelineInput { ingress_id: *ingress_id, event, topic_id, now_ms, replay, may_skip: job.may_skip_event(event) }
    }

    #[inline]
    fn build_checks<'r>(&'r self, ingested: IngestEvent<'r>) -> EventOutputChecks<'r> {
        EventOutputChecks {
            topic_rejections: ingested.topic_rejections,
            max_internal_record_bytes: self
                .repartition
                .as_ref()
                .map_or(usize::MAX, RepartitionWriter::max_record_bytes),
            ..EventOutputChecks::new(self.outputs, ingested.now_ms)
        }
    }

    #[inline]
    fn write_result(
        &mut self,
        ingested: IngestEvent,
        result: &ProcessingResult,
        producer: &mut dyn RecordSender,
    ) -> ProcessResult<RecordOutcome> {
        let IngestEvent { event, now_ms, .. } = ingested;
        let input = &self.inputs[ingested.input.index()];
        self.metrics.start_span(Some(event), now_ms);
        self.error_log.check_result(event, result)?;
        self.metrics.record_result(PlanNode::Ingress(input.ingress_id), result);
        for output in result.outputs {
            let record = output.payload.as_kafka_record().expect("other payloads were dispatched");
            self.outputs.get_by_egress(output.egress_id).append_egress_record(
                producer,
                record,
                event.partition,
                now_ms,
            )?;
        }
        if let Some(repartition) = &mut self.repartition {
            for &OperationEvent { operation_id, keyed_event } in result.keyed_events {
                let event = RepartitionEvent {
                    state_namespace: self.state_namespaces[operation_id.index()],
                    origin: input.build_origin(event),
                    keyed_event,
                };
                repartition.add_event(producer, ingested.input, &event)?;
            }
        }
        Ok(result.outcome)
    }
}

impl<'a> IngestProcessor<'a> {
    pub fn new(context: &'a WorkerContext) -> Self {
        let (job, outputs, metrics) = (context.job, &context.sub_topology.outputs, &context.metrics);
        let mut inputs = Vec::new();
        for topic in &job.topology.ingest.inputs {
            let ingress_id = (job.plan.find_ingress(&topic.name)).expect("each input has an ingress");
            inputs.push(IngressInput::new(&job.plan, ingress_id, &topic.id));
        }
        Self {
            job,
            pipeline: create_pipeline(job),
            writer: ResultWriter {
                inputs,
                outputs,
                repartition: outputs.find_internal(InternalOutput::Repartition).map(RepartitionWriter::new),
                state_namespaces: job.state_namespaces(),
                error_log: ErrorLog::new(job, metrics),
                metrics,
            },
            retry_scheduler: RetryScheduler::new(job, outputs, metrics),
        }
    }

    /// Returns the input for the topic and ingress of `replay`. Adds one if the job no longer reads that topic.
    pub fn register_replay_input(&mut self, replay: &ReplayContext, ingress_id: IngressId) -> InputId {
        let (inputs, topic_id) = (&mut self.writer.inputs, replay.origin.topic_id);
        let index = (inputs.iter())
            .position(|input| input.ingress_id == ingress_id && input.topic_id == topic_id)
            .unwrap_or(inputs.len());
        if index == inputs.len() {
            inputs.push(IngressInput::new(&self.job.plan, ingress_id, topic_id));
        }
        InputId::new(index)
    }

    /// Appends the outputs of `ingested` to the transaction. The caller advances the offset.
    #[inline]
    pub fn process_event(
        &mut self,
        ingested: IngestEvent,
        results: SinkResults<IngestState>,
        producer: &mut dyn RecordSender,
    ) -> ProcessResult<RecordOutcome> {
        if let IngestState::Dispatched(buffered) = &results.state {
            return self.complete_event(ingested, buffered, results.rejections, producer);
        }
        self.run_pipeline(ingested, |result, writer| writer.write_result(ingested, result, producer))?
    }

    #[inline]
    fn run_pipeline<T>(
        &mut self,
        ingested: IngestEvent,
        on_result: impl FnOnce(&ProcessingResult, &mut ResultWriter) -> T,
    ) -> Result<T, JobError> {
        let input = self.writer.build_input(self.job, ingested);
        self.job.server.settings.schema_resolver.load_schema(&mut self.pipeline, &input)?;
        let result = self.pipeline.process_event(&input, &self.writer.build_checks(ingested));
        Ok(on_result(&result, &mut self.writer))
    }
}

impl Processor for IngestProcessor<'_> {
    type InFlightState = IngestState;

    fn dispatch(
        &mut self,
        event: &Event,
        partition: &AssignedPartition,
        context: &ProcessorContext,
        send: impl FnMut(SinkRecord),
    ) -> Result<DispatchResult<IngestState>, JobError> {
        self.dispatch_event(IngestEvent::new(event, partition.input, context.bisector, context.now_ms), send)
    }

    #[inline]
    fn process(
        &mut self,
        event: &Event,
        results: SinkResults<IngestState>,
        partition: &mut AssignedPartition,
        context: &mut ProcessorContext,
    ) -> ProcessResult {
        let ingested = IngestEvent::new(event, partition.input, context.bisector, context.now_ms);
        let outcome = self.process_event(ingested, results, context.producer)?;
        partition.state.next_offset = event.offset + 1;
        partition.state.metadata.counters.count_outcome(outcome);
        Ok(())
    }

    fn punctuate(&mut self, _: &mut Assignment, _: &mut ProcessorContext) -> ProcessResult {
        self.writer.error_log.close_expired_window();
        Ok(())
    }

    fn flush(&mut self, _: &mut Assignment, producer: &mut dyn RecordSender, _: bool) -> Result<(), ProduceError> {
        (self.writer.repartition.as_mut()).map_or(Ok(()), |repartition| repartition.flush(producer))
    }

    fn on_lifecycle_event(&mut self, event: LifecycleEvent) -> Result<(), JobError> {
        if let (LifecycleEvent::Rewound, Some(repartition)) = (event, &mut self.writer.repartition) {
            repartition.clear();
        }
        Ok(())
    }

    fn poll_status(&self) -> ProcessorStatus {
        ProcessorStatus::READY
    }
}
