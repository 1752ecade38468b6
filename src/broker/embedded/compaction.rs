//! Log compaction: retains the last record of each key, at its original offset.

use std::collections::HashMap;
use std::ops::Range;

use siphasher::sip128::SipHasher13;

use super::EmbeddedState;
use super::batch::{self, BatchBuilder, MAX_BATCH_BYTES};
use super::store::BatchRow;
use crate::model::{JobError, Record, Retention};

/// The minimum number of new offsets that triggers a compaction.
const MIN_DIRTY_OFFSETS: i64 = 20_000;

/// The result of a partition's last compaction.
#[derive(Clone, Copy, Default)]
pub struct CompactionCheckpoint {
    /// The partition's end offset at that time.
    pub end: i64,
    pub retained_count: i64,
}

impl EmbeddedState {
    /// Compacts each partition that has doubled since its last compaction, which amortizes the cost.
    pub(super) fn compact(&self, now_ms: i64) -> Result<(), JobError> {
        let partitions = self.catalog.lock().list_compacted_partitions();
        for (topic_row_id, partition, bounds) in
            partitions.into_iter().filter(|(.., bounds)| bounds.end >= MIN_DIRTY_OFFSETS)
        {
            let checkpoint = self.store.load_compaction_checkpoint(topic_row_id, partition)?;
            if bounds.end - checkpoint.end >= MIN_DIRTY_OFFSETS.max(checkpoint.retained_count) {
                self.compact_partition(topic_row_id, partition, bounds, now_ms)?;
            }
        }
        Ok(())
    }

    fn compact_partition(
        &self,
        topic_row_id: i64,
        partition: i32,
        bounds: Range<i64>,
        now_ms: i64,
    ) -> Result<(), JobError> {
        let hasher = SipHasher13::new_with_key(uuid::Uuid::new_v4().as_bytes());
        let hash_key = |record: &Record| hasher.hash(record.key.unwrap_or_default()).as_u64();
        // First pass: find the latest offset of each key.
        let (mut latest_offsets, mut record_count, mut next_offset) = (HashMap::new(), 0, bounds.start);
        let mut has_tombstones = false;
        while next_offset < bounds.end
            && let Some((batch_offsets, bytes)) = self.store.read_batch(topic_row_id, partition, next_offset)?
        {
            batch::for_each_record(batch_offsets.start, &bytes, |offset, record| {
                latest_offsets.insert(hash_key(record), offset);
                has_tombstones |= record.value.is_none();
                record_count += 1;
            })?;
            next_offset = batch_offsets.end;
        }

        // Second pass: rewrite the batches with only those records, unless nothing would be removed.
        let (end, mut retained_count) = (next_offset, 0);
        let (mut builder, mut start, mut next_offset) = (BatchBuilder::default(), bounds.start, bounds.start);
        if record_count == latest_offsets.len() && !has_tombstones {
            (next_offset, retained_count) = (end, record_count as i64);
        }
        while next_offset < end
            && let Some((batch_offsets, bytes)) = self.store.read_batch(topic_row_id, partition, next_offset)?
        {
            batch::for_each_record(batch_offsets.start, &bytes, |offset, record| {
                let is_expired_tombstone =
                    record.value.is_none() && record.timestamp < Some(now_ms - Retention::TOMBSTONE_RETENTION_MS);
                if latest_offsets.get(&hash_key(record)) == Some(&offset) && !is_expired_tombstone {
                    builder.push_at(offset - start, record);
                    retained_count += 1;
                }
            })?;
            next_offset = batch_offsets.end;
            if builder.size() >= MAX_BATCH_BYTES / 2 || next_offset == end {
                let mut batch = std::mem::take(&mut builder).compress();
                batch.offset_count = next_offset - start;
                let row = BatchRow { topic_row_id, partition, end: next_offset, batch: &batch };
                self.store.lock_writer().replace_batches(&row)?;
                start = next_offset;
            }
        }
        let checkpoint = CompactionCheckpoint { end, retained_count };
        self.store.lock_writer().save_compaction_checkpoint(topic_row_id, partition, checkpoint)
    }
}
