//! Serializes compact JSON, with computed decimals in Java's notation.

use std::collections::TryReserveError;

use jiter::JsonWriter;

use super::JsonValue;

type WriteResult = Result<(), TryReserveError>;

/// Appends `value` as compact JSON.
///
/// # Panics
///
/// If allocation fails.
pub fn write(value: JsonValue<'_>, out: &mut Vec<u8>) {
    let mut writer = JsonWriter::new(out);
    write_value(&value, &mut writer).expect("no memory is left for the JSON");
    writer.finish();
}

/// Appends `text` as a JSON string, quotes included.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    write(JsonValue::String(text), out);
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn write_value(value: &JsonValue<'_>, writer: &mut JsonWriter<'_>) -> WriteResult {
    match *value {
        JsonValue::String(text) => call_in_own_frame(|| writer.write_str(text)),
        JsonValue::Int(number) => call_in_own_frame(|| writer.write_i64(number)),
        JsonValue::Bool(flag) => call_in_own_frame(|| writer.write_bool(flag)),
        JsonValue::Float(number) if number.is_finite() => write_decimal(number, writer),
        JsonValue::Null | JsonValue::Float(_) => call_in_own_frame(|| writer.write_null()),
        JsonValue::Number(digits) => writer.write_raw(digits),
        JsonValue::Array(items) => write_array(items, writer),
        JsonValue::Object(members) => write_object(members, writer),
    }
}

/// In a debug build, keeps the large frames of jiter's inlined methods out of the recursion.
#[inline(always)]
fn call_in_own_frame(write: impl FnOnce() -> WriteResult) -> WriteResult {
    write()
}

fn write_array(items: &[JsonValue<'_>], writer: &mut JsonWriter<'_>) -> WriteResult {
    call_in_own_frame(|| writer.start_array())?;
    for item in items {
        write_value(item, writer)?;
    }
    call_in_own_frame(|| writer.end_array_of(items.is_empty()))
}

fn write_object(members: &[super::ObjectMember<'_>], writer: &mut JsonWriter<'_>) -> WriteResult {
    call_in_own_frame(|| writer.start_object())?;
    for (key, value) in members {
        call_in_own_frame(|| writer.write_key(key))?;
        write_value(value, writer)?;
    }
    call_in_own_frame(|| writer.end_object_of(members.is_empty()))
}

/// Writes the shortest digits that round-trip: positional in `0.001..1e7`, otherwise like `1.0E7`.
fn write_decimal(number: f64, writer: &mut JsonWriter<'_>) -> WriteResult {
    if number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        return writer.write_f64(number);
    }
    let mut buffer = ryu::Buffer::new();
    let shortest = buffer.format_finite(number.abs());
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let point = mantissa.find('.').unwrap_or(mantissa.len());
    let significant = mantissa.trim_start_matches(['0', '.']);
    let zeros = (mantissa.len() - significant.len()).saturating_sub(1);
    let exponent = exponent.parse().unwrap_or(0) + point as i32 - 1 - zeros as i32;

    let mut digits = significant.trim_end_matches(['0', '.']).bytes().filter(u8::is_ascii_digit);
    let leading_bytes = [digits.next().unwrap_or(b'0'), b'.', digits.next().unwrap_or(b'0')];
    let mut exponent_buffer = itoa::Buffer::new();
    let sign = (number < 0.0).then_some(b'-');
    let bytes = sign
        .into_iter()
        .chain(leading_bytes)
        .chain(digits)
        .chain(*b"E")
        .chain(exponent_buffer.format(exponent).bytes());
    let mut text = [0; 32];
    let length = text.iter_mut().zip(bytes).map(|(slot, byte)| *slot = byte).count();
    writer.write_raw_ascii(&text[..length])
}
