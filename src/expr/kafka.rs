//! Builds the `$kafka` variable: an event's topic, partition, offset, key, timestamp and headers.

use base64::prelude::{BASE64_STANDARD, Engine};
use jslt::json::{self, Bump, JsonValue, Projection};

use crate::model::{Event, Header};

pub const VARIABLE_NAME: &str = "kafka";

/// Builds the variable's value. The key and the headers are converted only if `projection` selects them.
pub fn build_variable<'a>(event: &Event<'a>, projection: &Projection, arena: &'a Bump) -> JsonValue<'a> {
    let record = event.record;
    let key = projection.get_member("key").map(|_| bytes_to_json(record.key, arena));
    let headers = projection.get_member("headers").map(|_| headers_to_json(record.headers, arena));
    JsonValue::Object(arena.alloc([
        ("topic", JsonValue::String(event.topic)),
        ("partition", JsonValue::Int(event.partition.into())),
        ("offset", JsonValue::Int(event.offset)),
        ("key", key.unwrap_or_default()),
        ("timestamp", record.timestamp.map_or(JsonValue::Null, JsonValue::Int)),
        ("headers", headers.unwrap_or_default()),
    ]))
}

/// Converts `headers` to an object keyed by name. For a duplicate name, the last value wins.
pub fn headers_to_json<'a>(headers: &[Header<'a>], arena: &'a Bump) -> JsonValue<'a> {
    let members = arena.alloc_slice_fill_iter(headers.iter().map(|header| {
        let name: &str = arena.alloc_str(&String::from_utf8_lossy(header.name));
        (name, bytes_to_json(header.value, arena))
    }));
    JsonValue::Object(json::dedupe(members))
}

/// Converts UTF-8 `bytes` to a string, other bytes to `{"base64": …}`, and `None` to null.
pub fn bytes_to_json<'a>(bytes: Option<&'a [u8]>, arena: &'a Bump) -> JsonValue<'a> {
    let Some(bytes) = bytes else {
        return JsonValue::Null;
    };
    str::from_utf8(bytes).map(JsonValue::String).unwrap_or_else(|_| {
        let encoded = arena.alloc_str(&BASE64_STANDARD.encode(bytes));
        JsonValue::Object(arena.alloc([("base64", JsonValue::String(encoded))]))
    })
}
