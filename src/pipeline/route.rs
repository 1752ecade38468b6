//! Routes a value through the selectors, transformers and anonymizers of its ingress and egresses.

use jslt::json::{self, Bump, JsonValue};

use super::outbox_entry::SummaryStatus;
use super::output::OutputCollector;
use super::{ErrorStage, RecordError, RecordErrorCode, SinkValidator, TraceEvent, TraceObserver, masked_key};
use crate::expr::anonymize::Anonymizer;
use crate::expr::{EvalContext, Expression, kafka};
use crate::model::Event;
use crate::plan::{EgressId, Ingress, Plan};

pub type RecordResult<T> = Result<T, Box<RecordError>>;

/// What is being routed. It determines the default document ids and the headers of the outputs.
#[derive(Clone, Copy)]
pub enum RouteSource<'a, 'r> {
    Event { ingress: &'a Ingress, id_prefix: &'r str },
    Summary { compute_id: &'r dyn Fn() -> String, status: SummaryStatus },
}

/// Routes one event or summary. `'a` is the lifetime of the outputs.
pub struct ValueRouter<'a, 'r, V, O> {
    pub plan: &'a Plan,
    pub source: RouteSource<'a, 'r>,
    pub event: &'r Event<'a>,
    pub arena: &'a Bump,
    pub scratch: &'r mut Vec<u8>,
    pub validator: &'r V,
    pub observer: O,
    pub collector: &'r mut OutputCollector<'a>,
}

/// A result of an ingress or an operation.
pub struct RoutedValue<'a> {
    pub value: JsonValue<'a>,
    /// `value` serialized, cached so that all egresses share it.
    pub json: Option<&'a [u8]>,
    pub value_before_anonymization: JsonValue<'a>,
}

impl<'a> RoutedValue<'a> {
    pub fn new(value: JsonValue<'a>, json: Option<&'a [u8]>) -> Self {
        Self { value, json, value_before_anonymization: value }
    }
}

#[inline]
pub fn evaluate_condition<'a>(
    uid: &str,
    condition: &'a Expression,
    value: JsonValue<'a>,
    eval_context: &EvalContext<'a>,
) -> RecordResult<bool> {
    let result = condition.matches(value, eval_context);
    result.map_err(|error| RecordError::from_script_error(ErrorStage::Select, uid, *error))
}

impl<'a, V: SinkValidator, O: TraceObserver> ValueRouter<'a, '_, V, O> {
    /// After an error, the outputs collected so far must be discarded.
    #[inline]
    pub fn route_event(&mut self, ingress: &'a Ingress) -> RecordResult<()> {
        let (arena, uid, replay) = (self.arena, &ingress.uid, self.collector.replay);
        if let Some(operation_origin) = replay.and_then(|replay| replay.operation_origin) {
            return self.replay_to_operation(ingress, operation_origin);
        }
        let Some(json) = self.event.record.value else {
            self.forward_tombstone(ingress);
            return Ok(());
        };
        let value = self.parse_event(ingress, json)?;
        let variables = match &ingress.kafka_projection {
            Some(projection) => std::slice::from_ref(arena.alloc(kafka::build_variable(self.event, projection, arena))),
            None => &[],
        };
        let eval_context = EvalContext { arena, variables, limits: &self.plan.limits };
        if !self.apply_selector(uid, ingress.selector.as_ref(), value, &eval_context)? {
            return Ok(());
        }
        let values = match &ingress.transformer {
            Some(transformer) => {
                let results = self.apply_transformer(uid, transformer, value, &eval_context)?.iter();
                arena.alloc_slice_fill_iter(results.map(|&value| RoutedValue::new(value, None)))
            }
            None => &mut [RoutedValue::new(value, Some(json))][..],
        };
        if let Some(anonymizer) = &ingress.anonymizer {
            for routed in &mut *values {
                routed.value = self.apply_anonymizer(uid, anonymizer, routed.value, &eval_context)?;
                routed.json = None;
            }
        }
        for &egress_id in &ingress.egresses {
            self.route_to_egress(egress_id, values, &eval_context)?;
        }
        // An event that an egress rejected has already reached the operations, so its replay skips them.
        if replay.is_none_or(|replay| replay.unreached.is_none()) {
            for operation_id in self.plan.operation_ids() {
                self.route_to_operation(ingress, operation_id, values, &eval_context)?;
            }
        }
        Ok(())
    }

    /// Validates the whole event, but builds only the parts that scripts read.
    #[inline]
    fn parse_event(&mut self, ingress: &Ingress, json: &'a [u8]) -> RecordResult<JsonValue<'a>> {
        let (uid, limits) = (&ingress.uid, &self.plan.limits);
        if json.len() > limits.event_bytes {
            return Err(RecordError::from_event_size(uid, json.len(), limits.event_bytes));
        }
        let value = json::parse(json, self.arena, &ingress.projection, limits.nesting)
            .map_err(|error| RecordError::from_parse_error(uid, &error))?;
        (self.observer)(uid, TraceEvent::Parsed);
        if let Some(schema) = &ingress.schema {
            schema.validate_event(&value).map_err(|violation| {
                let code = RecordErrorCode::SchemaViolation;
                RecordError::new(ErrorStage::Validate, code, uid, violation.message).with_detail(Some(violation.detail))
            })?;
            (self.observer)(uid, TraceEvent::PassedSchema);
        }
        Ok(value)
    }

    #[inline]
    pub fn route_to_egress(
        &mut self,
        egress_id: EgressId,
        values: &mut [RoutedValue<'a>],
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<()> {
        let egress = &self.plan[egress_id];
        let uid = &egress.uid;
        if !self.collector.is_target(uid, None) {
            return Ok(());
        }
        let mut result_indices = 0..;
        for routed in values {
            let value = routed.value;
            if !self.apply_selector(uid, egress.selector.as_ref(), value, eval_context)? {
                continue;
            }
            let results = match &egress.transformer {
                Some(transformer) => self.apply_transformer(uid, transformer, value, eval_context)?,
                None => std::slice::from_ref(&value),
            };
            for (&result, result_index) in results.iter().zip(&mut result_indices) {
                let result = match &egress.anonymizer {
                    Some(anonymizer) => self.apply_anonymizer(uid, anonymizer, result, eval_context)?,
                    None => result,
                };
                self.write_result(egress_id, result_index, result, routed, eval_context)?;
            }
            if !results.is_empty() {
                let ingress_anonymizer = match self.source {
                    RouteSource::Event { ingress, .. } => &ingress.anonymizer,
                    RouteSource::Summary { .. } => &None,
                };
                masked_key::check_keys(ingress_anonymizer, egress, routed.value_before_anonymization, eval_context)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn apply_selector(
        &mut self,
        uid: &str,
        selector: Option<&'a Expression>,
        value: JsonValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<bool> {
        let Some(selector) = selector else {
            return Ok(true);
        };
        let is_selected = evaluate_condition(uid, selector, value, eval_context)?;
        (self.observer)(uid, TraceEvent::Selected(is_selected));
        Ok(is_selected)
    }

    #[inline]
    fn apply_transformer(
        &mut self,
        uid: &str,
        transformer: &'a Expression,
        value: JsonValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<&'a [JsonValue<'a>]> {
        let results = transformer
            .transform(value, eval_context)
            .map_err(|error| RecordError::from_script_error(ErrorStage::Transform, uid, *error))?;
        (self.observer)(uid, TraceEvent::Transformed(results));
        Ok(results)
    }

    fn apply_anonymizer(
        &mut self,
        uid: &str,
        anonymizer: &'a Anonymizer,
        value: JsonValue<'a>,
        eval_context: &EvalContext<'a>,
    ) -> RecordResult<JsonValue<'a>> {
        let anonymized = anonymizer
            .apply(value, eval_context)
            .map_err(|error| RecordError::from_script_error(ErrorStage::Transform, uid, *error))?;
        (self.observer)(uid, TraceEvent::Anonymized(anonymized));
        Ok(anonymized)
    }
}
