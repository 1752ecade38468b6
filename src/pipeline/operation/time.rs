//! Extracts and formats event time.

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use jslt::json::{Bump, JsonValue};

use crate::expr::EvalContext;
use crate::pipeline::route::RecordResult;
use crate::pipeline::{ErrorStage, RecordError, RecordErrorCode};
use crate::plan::Ingress;

/// Formats epoch milliseconds in UTC, with three fractional digits.
pub fn format_iso_8601(time_ms: i64, arena: &Bump) -> &str {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    let timestamp = Timestamp::from_millisecond(time_ms).unwrap_or_default();
    arena.alloc_str(&PRINTER.timestamp_to_string(&timestamp))
}

/// Returns the event time in epoch milliseconds, and its original text if that is in ISO 8601.
#[inline]
pub fn extract_event_time<'a>(
    ingress: &'a Ingress,
    uid: &str,
    event: JsonValue<'a>,
    eval_context: &EvalContext<'a>,
) -> RecordResult<(i64, Option<&'a str>)> {
    let value = match &ingress.timestamp_path {
        Some(path) => (path.evaluate_single(event, eval_context))
            .map_err(|error| RecordError::from_script_error(ErrorStage::Aggregate, uid, *error))?,
        None => event.get("timestamp").copied().unwrap_or_default(),
    };
    parse_time(value).ok_or_else(|| {
        let message = if value.is_null() {
            "the event has no `timestamp`; set the ingress's `timestampPath` to the field with the event time"
        } else {
            "the event's time is neither ISO 8601 with an offset, such as 2026-05-07T09:30:00Z, nor epoch milliseconds"
        };
        RecordError::new(ErrorStage::Aggregate, RecordErrorCode::InvalidTimestamp, uid, message.into())
            .with_detail((!value.is_null()).then(|| value.to_string()))
    })
}

#[inline]
fn parse_time(value: JsonValue<'_>) -> Option<(i64, Option<&str>)> {
    let milliseconds = match value {
        JsonValue::String(text) => match text.parse::<Timestamp>() {
            Ok(time) => return Some((time.as_millisecond(), Some(text))),
            // Require 12 digits, so that a date such as 20260507 is not read as milliseconds.
            Err(_) => text.parse().ok().filter(|_| text.len() >= 12)?,
        },
        _ => value.as_i64().or_else(|| Some(value.as_f64()? as i64))?,
    };
    Timestamp::from_millisecond(milliseconds).ok().map(|_| (milliseconds, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_iso_8601_and_epoch_milliseconds() {
        let noon = Some(1_778_155_200_000);
        for (value, expected) in [
            (JsonValue::String("2026-05-07T12:00:00Z"), noon),
            (JsonValue::String("2026-05-07T08:00:00.000-04:00"), noon),
            (JsonValue::String("2026-05-07T12:00:00.000+0000"), noon),
            (JsonValue::String("1778155200000"), noon),
            (JsonValue::Int(1_778_155_200_000), noon),
            (JsonValue::Number("1.7781552e12"), noon),
            (JsonValue::String("2026-05-07T12:00:00"), None),
            (JsonValue::String("20260507"), None),
            (JsonValue::Int(i64::MAX), None),
            (JsonValue::Bool(true), None),
            (JsonValue::Null, None),
        ] {
            assert_eq!(parse_time(value).map(|(time_ms, _)| time_ms), expected, "{value}");
        }
    }
}
