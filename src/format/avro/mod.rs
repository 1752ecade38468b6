//! Parses Confluent's wire format, and transcodes Avro's binary encoding to JSON. No I/O.

mod schema;
mod transcode;

pub use schema::WriterSchema;
pub use transcode::{AvroDecodeError, transcode_to_json};

/// The schema that a Schema Registry holds under a schema id.
#[derive(Debug)]
pub enum RegisteredSchema {
    Avro(WriterSchema),
    /// The payload is JSON text.
    Json,
    /// The schema cannot decode any event. The reason contains no event content.
    Unusable(String),
}

/// Returns the schema id and the payload if `value` starts with a zero byte and a 4-byte id. No JSON text does.
#[inline]
pub fn parse_confluent_frame(value: &[u8]) -> Option<(i32, &[u8])> {
    let (&[0, id @ ..], payload) = value.split_first_chunk::<5>()? else {
        return None;
    };
    Some((i32::from_be_bytes(id), payload))
}

/// Guesses whether a framed payload is JSON, for an ingress that has no Schema Registry.
pub fn looks_like_json(payload: &[u8]) -> bool {
    matches!(payload.trim_ascii_start(), [b'{' | b'[', ..])
}

#[cfg(test)]
mod tests;
