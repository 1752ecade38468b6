//! The encoding of a record batch: concatenated postcard records in one lz4 block.

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::model::{Header, JobError, Record, current_time_ms};

/// Large enough to compress well, and small enough to fit in the CPU cache.
pub const MAX_BATCH_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct StoredRecord<'a> {
    /// The number of offsets directly before this record that compaction removed.
    gap: u64,
    timestamp: i64,
    #[serde(borrow)]
    key: Option<&'a Bytes>,
    value: Option<&'a Bytes>,
    headers: Vec<(&'a Bytes, Option<&'a Bytes>)>,
}

#[derive(Default)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    offset_count: i64,
    max_timestamp: i64,
}

pub struct CompressedBatch {
    pub data: Vec<u8>,
    /// The number of offsets that the batch spans, including gaps.
    pub offset_count: i64,
    /// Determines when the batch expires.
    pub max_timestamp: i64,
}

impl BatchBuilder {
    pub fn push(&mut self, record: &Record) {
        self.push_at(self.offset_count, record);
    }

    /// `offset` is relative to the start of the batch.
    pub fn push_at(&mut self, offset: i64, record: &Record) {
        let timestamp = record.timestamp.unwrap_or_else(current_time_ms);
        let headers = record.headers.iter().map(|header| (Bytes::new(header.name), header.value.map(Bytes::new)));
        let stored = StoredRecord {
            gap: (offset - self.offset_count) as u64,
            timestamp,
            key: record.key.map(Bytes::new),
            value: record.value.map(Bytes::new),
            headers: headers.collect(),
        };
        postcard::to_extend(&stored, &mut self.bytes).expect("writing to a Vec cannot fail");
        self.offset_count = offset + 1;
        self.max_timestamp = self.max_timestamp.max(timestamp);
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn compress(self) -> CompressedBatch {
        let data = lz4_flex::block::compress_prepend_size(&self.bytes);
        CompressedBatch { data, offset_count: self.offset_count, max_timestamp: self.max_timestamp }
    }
}

pub fn decompress(data: &[u8]) -> Result<Vec<u8>, JobError> {
    lz4_flex::block::decompress_size_prepended(data).map_err(build_corrupt_batch_error)
}

/// Calls `visit` with the offset and record of each entry in a batch that starts at `next_offset`.
pub fn for_each_record(
    mut next_offset: i64,
    mut bytes: &[u8],
    mut visit: impl FnMut(i64, &Record),
) -> Result<(), JobError> {
    while !bytes.is_empty() {
        let ((), size) = decode_next_record(&mut next_offset, bytes, |offset, record| visit(offset, &record))?;
        bytes = &bytes[size..];
    }
    Ok(())
}

/// Decodes the first record of `bytes`, calls `visit` with it and advances `next_offset` past it.
/// Returns the result of `visit` and the record's encoded size.
pub fn decode_next_record<T>(
    next_offset: &mut i64,
    bytes: &[u8],
    visit: impl FnOnce(i64, Record) -> T,
) -> Result<(T, usize), JobError> {
    let (stored, rest) = postcard::take_from_bytes::<StoredRecord>(bytes).map_err(build_corrupt_batch_error)?;
    let headers: Vec<Header> =
        (stored.headers.iter()).map(|(name, value)| Header { name, value: value.map(AsRef::as_ref) }).collect();
    let record = Record {
        key: stored.key.map(AsRef::as_ref),
        value: stored.value.map(AsRef::as_ref),
        headers: &headers,
        timestamp: Some(stored.timestamp),
    };
    *next_offset += stored.gap as i64 + 1;
    Ok((visit(*next_offset - 1, record), bytes.len() - rest.len()))
}

fn build_corrupt_batch_error(cause: impl std::fmt::Display) -> JobError {
    JobError::Corrupt(format!("embedded topics contain a corrupt batch ({cause}); restore a backup"))
}
