//! Rejects a computed key, document id or correlation id that `mask` changed, because it is no longer unique.

use jslt::json::JsonValue;

use super::{ErrorStage, RecordError, RecordErrorCode};
use crate::app_config::AnonymizeAction;
use crate::expr::EvalContext;
use crate::expr::anonymize::Anonymizer;
use crate::plan::{Egress, KeyStrategy, Operation};

/// Checks the keys that `egress` computes from `value`, which is the ingress's result before anonymization.
///
/// A key script can use a masked field in any way, so this computes the keys with and without masks and compares.
#[inline]
pub fn check_keys<'a>(
    ingress_anonymizer: &'a Option<Anonymizer>,
    egress: &'a Egress,
    value: JsonValue<'a>,
    eval_context: &EvalContext<'a>,
) -> Result<(), Box<RecordError>> {
    let KeyStrategy::Computed(key) = &egress.key else {
        return Ok(());
    };
    let mut anonymizers = ingress_anonymizer.iter().chain(&egress.anonymizer);
    if !anonymizers.any(|anonymizer| anonymizer.has_action(AnonymizeAction::Mask)) {
        return Ok(());
    }
    let compute_keys = |with_masks: bool| -> Option<Vec<JsonValue>> {
        let anonymize = |anonymizer: &'a Option<Anonymizer>, value| match anonymizer {
            Some(anonymizer) if with_masks => anonymizer.apply(value, eval_context).ok(),
            Some(anonymizer) => anonymizer.apply_without_masks(value, eval_context).ok(),
            None => Some(value),
        };
        let inputs = [anonymize(ingress_anonymizer, value)?];
        let results = match &egress.transformer {
            Some(transformer) => transformer.transform(inputs[0], eval_context).ok()?,
            None => &inputs,
        };
        results
            .iter()
            .map(|&result| key.evaluate_single(anonymize(&egress.anonymizer, result)?, eval_context).ok())
            .collect()
    };
    let unmasked = compute_keys(false);
    // A key that uses random numbers or the clock differs between evaluations even without masks.
    if compute_keys(true) == unmasked || compute_keys(false) != unmasked {
        return Ok(());
    }
    let message = "`mask` changed the key or id, so different events would share it; use `hash` on that field";
    Err(RecordError::new(ErrorStage::Transform, RecordErrorCode::MaskedKey, &egress.uid, message.into()))
}

/// Checks the correlation id of `value`, which is the ingress's result before anonymization.
#[cold]
pub fn check_correlation_id<'a>(
    anonymizer: &'a Anonymizer,
    operation: &'a Operation,
    value: JsonValue<'a>,
    eval_context: &EvalContext<'a>,
) -> Result<(), Box<RecordError>> {
    let compute_id =
        |event: Option<JsonValue<'a>>| operation.correlation_path.evaluate_single(event?, eval_context).ok();
    if !anonymizer.has_action(AnonymizeAction::Mask)
        || compute_id(anonymizer.apply(value, eval_context).ok())
            == compute_id(anonymizer.apply_without_masks(value, eval_context).ok())
    {
        return Ok(());
    }
    let message = "`mask` changed the correlation id, so different ids would share a summary; use `hash` on that field";
    Err(RecordError::new(ErrorStage::Aggregate, RecordErrorCode::MaskedKey, &operation.uid, message.into()))
}
