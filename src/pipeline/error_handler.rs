//! Applies the error mode to a record error from any stage: dead-letter, skip or cancel.

use bumpalo::collections::Vec as ArenaVec;
use jslt::json::Bump;

use super::dead_letter::{DeadLetterBuilder, OperationOrigin};
use super::{
    AppIdentity, OperationEvent, OutputRecord, OutputRejection, Payload, PipelineInput, ProcessingResult, RecordError,
    RecordOutcome, ReplayContext, SinkRejection, SinkValidator,
};
use crate::model::{Event, EventOrigin, Record};
use crate::plan::{EgressId, ErrorMode, Plan};

/// A record error, with the outputs and keyed events that are still to be written.
pub struct RecordFailure<'a> {
    pub error: Box<RecordError>,
    pub outputs: ArenaVec<'a, OutputRecord<'a>>,
    pub keyed_events: &'a [OperationEvent<'a>],
    pub rejections: Vec<OutputRejection>,
    /// See [`ReplayContext::undelivered`].
    pub undelivered: String,
    /// See [`ReplayContext::unreached`]. Set if the error is a rejection.
    pub unreached: Option<String>,
    pub replay: Option<&'a ReplayContext<'a>>,
}

impl<'a> RecordFailure<'a> {
    /// Creates a failure that has no outputs or keyed events to write.
    #[cold]
    pub fn new(
        error: Box<RecordError>,
        undelivered: String,
        replay: Option<&'a ReplayContext<'a>>,
        arena: &'a Bump,
    ) -> Self {
        let outputs = ArenaVec::new_in(arena);
        Self { error, outputs, keyed_events: &[], rejections: Vec::new(), undelivered, unreached: None, replay }
    }

    /// The first of `rejections` becomes the error. `reached_egresses` have accepted an output that `outputs` omits.
    #[cold]
    pub fn from_rejections(
        plan: &Plan,
        rejections: Vec<OutputRejection>,
        outputs: ArenaVec<'a, OutputRecord<'a>>,
        reached_egresses: &[EgressId],
        replay: Option<&'a ReplayContext<'a>>,
    ) -> Self {
        let is_unreached = |&egress_id: &EgressId| {
            rejections.iter().any(|rejection| rejection.egress_id == egress_id)
                && !reached_egresses.contains(&egress_id)
                && outputs.iter().all(|output| output.egress_id != egress_id)
                && replay.is_none_or(|replay| replay.targets_all_results(&plan[egress_id].uid))
        };
        let unreached = Vec::from_iter(plan.egress_ids().filter(is_unreached));
        let undelivered = (rejections.iter())
            .map(|rejection| format!("{}#{}", plan[rejection.egress_id].uid, rejection.result_index));
        Self {
            error: RecordError::from_rejection(&plan[rejections[0].egress_id].uid, &rejections[0].reason),
            undelivered: Vec::from_iter(undelivered).join(","),
            unreached: Some(Vec::from_iter(plan.egress_uids(&unreached)).join(",")),
            outputs,
            keyed_events: &[],
            rejections,
            replay,
        }
    }
}

/// The record that failed, as its dead letter will contain it.
pub struct ErrorContext<'a> {
    pub event: Event<'a>,
    pub ingress_uid: &'a str,
    pub topic_id: &'a str,
    pub operation_origin: Option<OperationOrigin<'a>>,
    /// Whether a user requested to skip this event instead of canceling the job.
    pub may_skip: bool,
    pub now_ms: i64,
    /// Whether only the event's coordinates are available, so that its dead letter must be a pointer.
    pub is_value_missing: bool,
}

impl<'a> ErrorContext<'a> {
    pub fn new(origin: &EventOrigin<'a>, record: Record<'a>, may_skip: bool, now_ms: i64) -> Self {
        Self {
            event: Event { record, ..origin.to_event() },
            ingress_uid: origin.ingress,
            topic_id: origin.topic_id,
            operation_origin: None,
            may_skip,
            now_ms,
            is_value_missing: false,
        }
    }

    #[cold]
    pub fn from_input(plan: &'a Plan, input: &PipelineInput<'a, '_>, arena: &'a Bump) -> Self {
        let origin = EventOrigin::from_event(input.event, &plan[input.ingress_id].uid, arena.alloc_str(input.topic_id));
        Self::new(&origin, input.event.record, input.may_skip, input.now_ms)
    }
}

/// Applies the error mode. It owns the latest error, so that the [`ProcessingResult`] can borrow it.
pub struct ErrorHandler {
    pub identity: AppIdentity,
    error: Option<Box<RecordError>>,
    rejections: Vec<OutputRejection>,
    dead_letter_rejection: Option<SinkRejection>,
}

impl ErrorHandler {
    pub fn new(identity: AppIdentity) -> Self {
        Self { identity, error: None, rejections: Vec::new(), dead_letter_rejection: None }
    }

    #[cold]
    pub fn handle_error<'a>(
        &'a mut self,
        plan: &Plan,
        failure: RecordFailure<'a>,
        context: &ErrorContext<'a>,
        validator: &impl SinkValidator,
    ) -> ProcessingResult<'a> {
        let (mut outputs, mut keyed_events) = (failure.outputs, failure.keyed_events);
        let (error, replay) = (&**self.error.insert(failure.error), failure.replay);
        (self.rejections, self.dead_letter_rejection) = (failure.rejections, None);
        let outcome = if let Some(egress_id) = plan.dead_letter_queue {
            let operation_origin = context.operation_origin.or(replay.and_then(|replay| replay.operation_origin));
            // A replay that delivered nothing keeps the targets of its original dead letter.
            let (undelivered, unreached) = match (replay, operation_origin) {
                _ if failure.unreached.is_some() => (failure.undelivered.as_str(), failure.unreached.as_deref()),
                (Some(replay), _) if replay.unreached.is_some() => (replay.undelivered, replay.unreached),
                (_, Some(origin)) if origin.summary_status.is_none() => (origin.operation_uid, None),
                (Some(replay), Some(_)) => (replay.undelivered, None),
                _ => (failure.undelivered.as_str(), None),
            };
            let builder = DeadLetterBuilder {
                identity: &self.identity,
                context,
                topic_id: replay.map_or(context.topic_id, |replay| replay.origin.topic_id),
                operation_origin,
                error,
                undelivered,
                unreached,
                replay,
            };
            let (record, validation) =
                builder.build(outputs.bump(), |record| validator.validate_record(egress_id, record));
            outputs.push(OutputRecord { egress_id, payload: Payload::KafkaRecord(record) });
            self.dead_letter_rejection = validation.err();
            RecordOutcome::DeadLettered
        } else if context.may_skip || plan.settings.error_mode == ErrorMode::Skip {
            RecordOutcome::Skipped
        } else {
            outputs.clear();
            keyed_events = &[];
            RecordOutcome::Canceled
        };
        ProcessingResult {
            outcome,
            outputs: outputs.into_bump_slice(),
            keyed_events,
            error: Some(error),
            rejections: &self.rejections,
            dead_letter_rejection: self.dead_letter_rejection.as_ref(),
        }
    }
}
