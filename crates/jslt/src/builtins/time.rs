//! Time functions. JSLT represents a timestamp as seconds since the Unix epoch.

use std::borrow::Cow;

use super::PrecompiledArguments;
use super::numbers::round_half_up;
use crate::eval::{EvalError, EvalResult, JsltEvaluator, ValueResult};
use crate::json::JsonValue;
use crate::time::{JavaTimeZone, TimePattern};

pub(super) fn now<'a>(evaluator: &mut JsltEvaluator<'a>, _: &[&JsonValue<'a>]) -> ValueResult<'a> {
    evaluator.charge_steps(4)?;
    Ok(to_epoch_seconds(jiff::Timestamp::now().as_millisecond()))
}

fn to_epoch_seconds<'a>(milliseconds: i64) -> JsonValue<'a> {
    JsonValue::Float(milliseconds as f64 / 1000.0)
}

#[inline]
fn get_pattern<'a, 'p>(
    evaluator: &mut JsltEvaluator<'a>,
    precompiled: &'p PrecompiledArguments,
    source: &JsonValue<'a>,
) -> EvalResult<Cow<'p, TimePattern>> {
    if let Some(pattern) = &precompiled.pattern {
        evaluator.charge_steps(pattern.step_cost())?;
        return Ok(Cow::Borrowed(pattern));
    }
    let source = evaluator.convert_to_text(source)?;
    evaluator.charge_steps(source.len().saturating_mul(16))?;
    TimePattern::new(source)
        .map(Cow::Owned)
        .map_err(|reason| EvalError::bad_value(&format!("invalid time pattern: {reason}"), source))
}

pub(super) fn parse_time<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    arguments: &[&JsonValue<'a>],
    precompiled: &PrecompiledArguments,
) -> ValueResult<'a> {
    let text = evaluator.convert_to_text(arguments[0])?;
    evaluator.charge_steps(text.len() / 8)?;
    let parsed = get_pattern(evaluator, precompiled, arguments[1])?.parse(text).map(to_epoch_seconds);
    parsed
        .or(arguments.get(2).map(|default| **default))
        .ok_or_else(|| EvalError::bad_value("the text does not fit the time pattern", text))
}

pub(super) fn format_time<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    arguments: &[&JsonValue<'a>],
    precompiled: &PrecompiledArguments,
) -> ValueResult<'a> {
    let milliseconds = round_half_up(evaluator.coerce_to_number(arguments[0])?.to_f64() * 1000.0) as i64;
    let dynamic_zone = match (&precompiled.zone, arguments.get(2)) {
        (None, Some(name)) => {
            let name = evaluator.convert_to_text(name)?;
            evaluator.charge_steps(16 + name.len() / 8)?;
            Some(
                JavaTimeZone::from_id(name)
                    .ok_or_else(|| EvalError::bad_value("expected a time zone such as Europe/Oslo", name))?,
            )
        }
        _ => None,
    };
    let text = get_pattern(evaluator, precompiled, arguments[1])?
        .format(milliseconds, precompiled.zone.as_ref().or(dynamic_zone.as_ref()));
    evaluator.alloc_str(&text).map(JsonValue::String)
}
