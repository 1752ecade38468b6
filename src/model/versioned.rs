//! Versioned JSON and postcard encodings of internal records and offset metadata.

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::job_error::JobError;
use crate::model::Event;

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Deserialize)]
struct VersionField {
    format: u32,
}

pub fn encode_json<T: Serialize>(version: u32, content: &T) -> String {
    serde_json::to_string(&Versioned { format: version, content }).expect("stored types always serialize")
}

pub fn decode_json<T: DeserializeOwned>(version: u32, bytes: &[u8]) -> Result<T, String> {
    let format_parse_error =
        |error: serde_json::Error| format!("it was not written by Millrace (parse error at column {})", error.column());
    match serde_json::from_slice::<VersionField>(bytes).map_err(format_parse_error)?.format {
        actual if actual == version => serde_json::from_slice(bytes).map_err(format_parse_error),
        actual => Err(format_version_error(actual, version)),
    }
}

/// Fails only if `bytes` are a JSON record with a format version newer than `version`.
pub fn reject_newer_format(version: u32, bytes: &[u8]) -> Result<(), String> {
    match serde_json::from_slice(bytes) {
        Ok(VersionField { format: actual }) if actual > version => Err(format_version_error(actual, version)),
        _ => Ok(()),
    }
}

/// Closes `connection` without the WAL checkpoint that would modify a database of a newer format.
pub fn close_without_checkpoint(connection: Connection) {
    let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
}

/// Appends the byte `version` and the postcard encoding of `content` to `buffer`.
#[inline]
pub fn encode_binary<T: Serialize>(version: u8, content: &T, buffer: &mut Vec<u8>) {
    buffer.push(version);
    postcard::to_extend(content, buffer).expect("stored types always serialize");
}

/// Decodes the output of [`encode_binary`]. Returns the value and the remaining bytes.
#[inline]
pub fn decode_binary<'a, T: Deserialize<'a>>(version: u8, bytes: &'a [u8]) -> Result<(T, &'a [u8]), String> {
    match bytes.split_first() {
        Some((&actual, _)) if actual != version => Err(format_version_error(actual.into(), version.into())),
        _ => postcard::take_from_bytes(bytes.get(1..).unwrap_or_default())
            .map_err(|_| "it is corrupt, or was not written by Millrace".into()),
    }
}

/// Returns the error for an undecodable record in an internal topic.
pub fn build_corrupt_record_error(event: &Event, cause: &str) -> JobError {
    let (topic, partition, offset) = (event.topic, event.partition, event.offset);
    JobError::Corrupt(format!("{topic} partition {partition} offset {offset} cannot be used: {cause}"))
}

fn format_version_error(actual: u32, expected: u32) -> String {
    format!("it has format {actual}, and this version reads format {expected}; upgrade this server")
}
