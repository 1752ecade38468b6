//! The binary and JSON encodings of records between the CLI and the server.
//!
//! A request body is a sequence of postcard-encoded [`ProduceRecord`] values. A response is a stream of chunks:
//! a little-endian `u32` length, then that many bytes of [`ResponseFrame`] values.

use std::borrow::Cow;
use std::convert::Infallible;
use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use jslt::json::{self, Bump, Projection};
use postcard::{DeserializerError, UnexpectedEnd};
use serde::de::Error;
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::Bytes;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::model::{Header, Record};

/// Includes the format version. Any change to the postcard types below needs a new version.
pub const CONTENT_TYPE: &str = "application/vnd.millrace.records.v1";

/// A producer closes its batch at this size, so a batch is at most one record larger.
pub const BATCH_BYTES: usize = 4 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WireRecord<'a> {
    pub timestamp: Option<i64>,
    #[serde(borrow)]
    pub key: Option<&'a Bytes>,
    pub value: Option<&'a Bytes>,
    pub headers: Vec<(&'a Bytes, Option<&'a Bytes>)>,
}

/// A record to produce. Without `partition` it is partitioned by key, or goes to partition 0 if it has none.
#[derive(Serialize, Deserialize)]
pub struct ProduceRecord<'a> {
    pub partition: Option<i32>,
    #[serde(borrow)]
    pub record: WireRecord<'a>,
}

#[derive(Serialize, Deserialize)]
pub enum ResponseFrame<'a> {
    Record {
        partition: i32,
        offset: i64,
        #[serde(borrow)]
        record: WireRecord<'a>,
    },
    /// An informational message for the user.
    Notice(&'a str),
    /// A stream that ends without `End` or `Failed` was truncated.
    End,
    Failed(&'a str),
}

impl<'a> WireRecord<'a> {
    pub fn new(record: &Record<'a>) -> Self {
        let header = |header: &Header<'a>| (Bytes::new(header.name), header.value.map(Bytes::new));
        Self {
            timestamp: record.timestamp,
            key: record.key.map(Bytes::new),
            value: record.value.map(Bytes::new),
            headers: record.headers.iter().map(header).collect(),
        }
    }

    pub fn with_record<T>(&self, visit: impl FnOnce(&Record) -> T) -> T {
        let headers: Vec<_> =
            (self.headers.iter()).map(|(name, value)| Header { name, value: value.map(AsRef::as_ref) }).collect();
        visit(&Record {
            key: self.key.map(AsRef::as_ref),
            value: self.value.map(AsRef::as_ref),
            headers: &headers,
            timestamp: self.timestamp,
        })
    }
}

pub fn encode_value(value: &impl Serialize, buffer: &mut Vec<u8>) {
    postcard::to_extend(value, buffer).expect("writing to a Vec cannot fail");
}

/// Iterates over the postcard values in `bytes`, stopping after the first error.
pub fn decode_values<'a, T: Deserialize<'a>>(
    mut bytes: &'a [u8],
) -> impl Iterator<Item = Result<T, DeserializerError<UnexpectedEnd, Infallible>>> {
    std::iter::from_fn(move || {
        let remaining = std::mem::take(&mut bytes);
        (!remaining.is_empty()).then(|| {
            postcard::take_from_bytes(remaining).map(|(value, rest)| {
                bytes = rest;
                value
            })
        })
    })
}

/// Builds one length-prefixed chunk of a response. An empty chunk is a keep-alive.
pub struct ResponseChunk(Vec<u8>);

impl Default for ResponseChunk {
    fn default() -> Self {
        Self(vec![0; size_of::<u32>()])
    }
}

impl ResponseChunk {
    pub fn push(&mut self, frame: &ResponseFrame) {
        encode_value(frame, &mut self.0);
    }

    pub fn size(&self) -> usize {
        self.0.len() - size_of::<u32>()
    }

    pub fn finish(mut self) -> Vec<u8> {
        let length = u32::try_from(self.size()).expect("a record is smaller than 2 GiB");
        self.0[..size_of::<u32>()].copy_from_slice(&length.to_le_bytes());
        self.0
    }

    /// Reads the next chunk's encoded frames into `frames`, replacing its contents.
    pub fn read_frames(source: &mut impl Read, frames: &mut Vec<u8>) -> io::Result<()> {
        let mut length = [0; size_of::<u32>()];
        source.read_exact(&mut length)?;
        frames.resize(u32::from_le_bytes(length) as usize, 0);
        source.read_exact(frames)
    }
}

/// Bytes in JSON: a string if they are UTF-8, otherwise `{"base64": …}`.
#[derive(Clone, PartialEq, ToSchema)]
#[schema(as = Data, value_type = TextOrBase64)]
pub struct JsonBytes<'a>(Cow<'a, [u8]>);

#[derive(Deserialize, ToSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"expected a string, {"base64": …} or null; JSON goes in a string"#
)]
enum TextOrBase64 {
    Text(String),
    Binary { base64: String },
}

impl<'a> JsonBytes<'a> {
    pub fn from_slice(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }

    pub fn copy_from_slice(bytes: &[u8]) -> Self {
        Self(bytes.to_vec().into())
    }

    pub fn as_slice(&self) -> &[u8] {
        &self.0
    }

    pub fn as_serde_bytes(&self) -> &Bytes {
        Bytes::new(&self.0)
    }
}

impl Serialize for JsonBytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(&self.0) {
            return serializer.serialize_str(text);
        }
        let mut object = serializer.serialize_map(Some(1))?;
        object.serialize_entry("base64", &BASE64_STANDARD.encode(&self.0))?;
        object.end()
    }
}

impl<'de> Deserialize<'de> for JsonBytes<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Cow::Owned(match TextOrBase64::deserialize(deserializer)? {
            TextOrBase64::Text(text) => text.into_bytes(),
            TextOrBase64::Binary { base64 } => BASE64_STANDARD.decode(base64).map_err(D::Error::custom)?,
        })))
    }
}

/// A record for display. It has `value` if the value is JSON, `raw` if it is not, and neither if it is null.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Content)]
pub struct RecordContent {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<JsonBytes<'static>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    pub value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<JsonBytes<'static>>,
}

impl RecordContent {
    pub fn new(key: Option<&[u8]>, bytes: Option<&[u8]>) -> Self {
        let value = bytes.and_then(to_single_line_json);
        Self {
            key: key.map(JsonBytes::copy_from_slice),
            raw: bytes.filter(|_| value.is_none()).map(JsonBytes::copy_from_slice),
            value,
        }
    }
}

/// Returns `bytes` as single-line JSON, or `None` if they are invalid or nested too deeply for other parsers.
pub fn to_single_line_json(bytes: &[u8]) -> Option<Box<RawValue>> {
    const MAX_DEPTH: usize = 100;
    json::parse(bytes, &Bump::new(), &Projection::empty(), MAX_DEPTH).ok()?;
    RawValue::from_string(str::from_utf8(bytes).ok()?.replace(['\n', '\r'], " ")).ok()
}
