//! The `ibm-bai-utils.jslt` module: masks every string and number under a matching key, at any depth.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::PrecompiledArguments;
use super::regexes::with_regex;
use crate::eval::{EvalError, JsltEvaluator, ValueResult};
use crate::json::{JsonValue, MAX_DEPTH};
use crate::regex::JavaRegex;

type MaskFn = for<'a> fn(&mut JsltEvaluator<'a>, &str) -> ValueResult<'a>;

pub(super) fn mask_with_stars<'a>(evaluator: &mut JsltEvaluator<'a>, text: &str) -> ValueResult<'a> {
    evaluator.charge_steps(text.len() / 2)?;
    let mut masked = evaluator.alloc_string(text.len())?;
    masked.extend(text.chars().map(|character| if character.is_alphanumeric() { '*' } else { character }));
    Ok(JsonValue::String(masked.into_bump_str()))
}

pub(super) fn mask_with_base64<'a>(evaluator: &mut JsltEvaluator<'a>, text: &str) -> ValueResult<'a> {
    evaluator.charge_steps(4 + text.len() / 16)?;
    evaluator.alloc_str(&STANDARD.encode(text)).map(JsonValue::String)
}

pub(super) fn obfuscate<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    arguments: &[&JsonValue<'a>],
    precompiled: &PrecompiledArguments,
    mask: MaskFn,
) -> ValueResult<'a> {
    let subject = arguments[1];
    // A scalar has no keys to match, so it would be returned unmasked.
    if !matches!(subject, JsonValue::Object(_) | JsonValue::Array(_) | JsonValue::Null) {
        return Err(EvalError::wrong_type("an object", subject));
    }
    with_regex(evaluator, precompiled, arguments[0], |evaluator, key_regex| {
        KeyMasker { key_regex, mask }.apply(evaluator, subject, false, MAX_DEPTH)
    })
}

struct KeyMasker<'r> {
    key_regex: &'r JavaRegex,
    mask: MaskFn,
}

impl KeyMasker<'_> {
    fn apply<'a>(
        &self,
        evaluator: &mut JsltEvaluator<'a>,
        value: &JsonValue<'a>,
        is_masked: bool,
        remaining_depth: usize,
    ) -> ValueResult<'a> {
        evaluator.charge_steps(2)?;
        match *value {
            JsonValue::Array(items) => evaluator.map_items(items, |evaluator, item| {
                self.apply(evaluator, item, is_masked, JsltEvaluator::decrement_depth(remaining_depth)?)
            }),
            JsonValue::Object(members) => {
                let members = evaluator.map_members(members, |evaluator, (key, member)| {
                    let is_masked = is_masked || self.key_regex.is_match(evaluator, key)?;
                    self.apply(evaluator, member, is_masked, JsltEvaluator::decrement_depth(remaining_depth)?)
                });
                members.map(|members| JsonValue::Object(members))
            }
            JsonValue::String(text) | JsonValue::Number(text) if is_masked => (self.mask)(evaluator, text),
            JsonValue::Int(_) | JsonValue::Float(_) if is_masked => {
                evaluator.convert_to_text(value).and_then(|text| (self.mask)(evaluator, text))
            }
            other => Ok(other),
        }
    }
}
