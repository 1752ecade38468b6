//! Decodes the value of an input record to JSON.

use std::collections::HashMap;
use std::sync::Arc;

use jslt::json::Bump;

use super::route::RecordResult;
use super::{ErrorStage, Pipeline, PipelineInput, RecordError, RecordErrorCode};
use crate::format::avro::{self, AvroDecodeError, RegisteredSchema};
use crate::model::{Event, Limits};
use crate::plan::Ingress;

/// An unusable schema id is fetched again after this time, because it may have been registered since.
const UNUSABLE_SCHEMA_TTL_MS: i64 = 1000;
/// Bounds the cache, because corrupt events can contain arbitrary schema ids.
const MAX_CACHED_SCHEMAS: usize = 1000;

struct CachedSchema {
    schema: Arc<RegisteredSchema>,
    expires_at_ms: i64,
}

#[derive(Default)]
pub struct InputDecoder {
    schemas_by_id: HashMap<i32, CachedSchema>,
}

impl Pipeline {
    /// Call this before each event. It calls `fetch_schema` with the event's schema id unless that is cached.
    #[inline]
    pub fn load_schema<E>(
        &mut self,
        input: &PipelineInput,
        fetch_schema: impl FnOnce(i32) -> Result<Arc<RegisteredSchema>, E>,
    ) -> Result<(), E> {
        let PipelineInput { ingress_id, event, now_ms, .. } = *input;
        let schemas = &mut self.decoder.schemas_by_id;
        if self.plan[ingress_id].formats.avro
            && let Some((id, _)) = event.record.value.and_then(avro::parse_confluent_frame)
            && schemas.get(&id).is_none_or(|cached| now_ms > cached.expires_at_ms)
        {
            let schema = fetch_schema(id)?;
            let expires_at_ms = match *schema {
                RegisteredSchema::Unusable(_) => now_ms + UNUSABLE_SCHEMA_TTL_MS,
                _ => i64::MAX,
            };
            if schemas.len() >= MAX_CACHED_SCHEMAS {
                schemas.clear();
            }
            schemas.insert(id, CachedSchema { schema, expires_at_ms });
        }
        Ok(())
    }
}

impl InputDecoder {
    /// Returns `event` with its value decoded to JSON, or `None` if the value needs no decoding.
    #[inline]
    pub fn decode_event<'a>(
        &self,
        ingress: &Ingress,
        event: &Event<'a>,
        accepts_plain_json: bool,
        arena: &'a Bump,
        scratch: &mut Vec<u8>,
        limits: &Limits,
    ) -> RecordResult<Option<Event<'a>>> {
        let Some(value) = event.record.value else {
            return Ok(None);
        };
        let json = match avro::parse_confluent_frame(value) {
            None if ingress.formats.json || accepts_plain_json => return Ok(None),
            None => {
                let help = r#"if the topic also contains JSON, set `format` to ["json", "avro"]"#;
                Err((RecordErrorCode::InvalidAvro, format!("not in the Confluent wire format; {help}")))
            }
            Some((id, payload)) if ingress.formats.avro => self.decode_payload(id, payload, arena, scratch, limits),
            Some((_, payload)) if avro::looks_like_json(payload) => Ok(payload),
            Some(_) => {
                let help = r#"if it is Avro, add "avro" to `format`"#;
                Err((RecordErrorCode::InvalidJson, format!("not JSON: it starts with a zero byte; {help}")))
            }
        };
        let mut decoded = *event;
        decoded.record.value = Some(
            json.map_err(|(code, message)| RecordError::new(ErrorStage::Deserialize, code, &ingress.uid, message))?,
        );
        Ok(Some(decoded))
    }

    /// Decodes `payload`, the bytes after the Confluent wire format's prefix, with the schema `schema_id`.
    #[inline(never)]
    fn decode_payload<'a>(
        &self,
        schema_id: i32,
        payload: &'a [u8],
        arena: &'a Bump,
        scratch: &mut Vec<u8>,
        limits: &Limits,
    ) -> Result<&'a [u8], (RecordErrorCode, String)> {
        let build_schema_error = |reason: &str| {
            let message = format!("schema {schema_id} cannot be used: {reason}");
            Err((RecordErrorCode::UnknownSchema, message))
        };
        scratch.clear();
        match self.schemas_by_id.get(&schema_id).map(|cached| &*cached.schema) {
            Some(RegisteredSchema::Avro(schema)) => avro::transcode_to_json(schema, payload, limits, scratch)
                .map_err(|error| classify_avro_error(error, schema_id, limits))?,
            Some(RegisteredSchema::Json) => return Ok(payload),
            Some(RegisteredSchema::Unusable(reason)) => return build_schema_error(reason),
            None => {
                return build_schema_error("only a server queries the Schema Registry; write the event as JSON");
            }
        }
        Ok(arena.alloc_slice_copy(scratch))
    }
}

fn classify_avro_error(error: AvroDecodeError, schema_id: i32, limits: &Limits) -> (RecordErrorCode, String) {
    let (nesting, event_bytes) = (limits.nesting, limits.event_bytes);
    match error {
        AvroDecodeError::Datum(reason, offset) => (
            RecordErrorCode::InvalidAvro,
            format!("invalid Avro for schema {schema_id}: {reason}, at byte {offset} of the payload"),
        ),
        AvroDecodeError::TooDeep => {
            (RecordErrorCode::NestingLimit, format!("the event is nested deeper than {nesting} (limit `nesting`)"))
        }
        AvroDecodeError::TooLarge => (
            RecordErrorCode::EventTooLarge,
            format!("the decoded JSON has over {event_bytes} bytes (limit `eventBytes`)"),
        ),
    }
}
