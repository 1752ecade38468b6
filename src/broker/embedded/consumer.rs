//! Consumes the assigned partitions round-robin, one batch at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::{EmbeddedState, batch};
use crate::broker::{Consumer, PollItem, PollVisitor};
use crate::model::{Event, JobError, TopicPartition};

pub struct EmbeddedConsumer {
    shared: Arc<EmbeddedState>,
    /// The first cursor is the active one.
    cursors: VecDeque<PartitionCursor>,
    /// The batch that the active cursor is reading.
    current_batch: Option<LoadedBatch>,
}

struct PartitionCursor {
    partition: TopicPartition,
    topic_row_id: i64,
    next_offset: i64,
    /// Whether EOF or out-of-range was already reported for `next_offset`.
    is_reported: bool,
}

struct LoadedBatch {
    bytes: Vec<u8>,
    consumed_bytes: usize,
    /// The offsets of the bytes not yet consumed.
    offsets: Range<i64>,
}

enum CursorStatus {
    HasRecords,
    EndOfPartition,
    OutOfRange,
}

impl EmbeddedConsumer {
    pub fn new(shared: Arc<EmbeddedState>) -> Self {
        Self { shared, cursors: VecDeque::new(), current_batch: None }
    }

    pub fn unassign(&mut self, partition: &TopicPartition) {
        self.current_batch = None;
        self.cursors.retain(|cursor| cursor.partition != *partition);
    }

    /// Makes active a cursor with records, or an unreported EOF or out-of-range. Waits up to `timeout` for one.
    fn select_cursor(&mut self, mut timeout: Duration) -> Result<Option<CursorStatus>, JobError> {
        let mut catalog = self.shared.catalog.lock();
        loop {
            for _ in 0..self.cursors.len() {
                self.cursors.rotate_left(1);
                let cursor = &self.cursors[0];
                let (topic_row_id, bounds) = catalog.get_row_id_and_bounds(&cursor.partition)?;
                if topic_row_id != cursor.topic_row_id {
                    let topic = &cursor.partition.topic;
                    return Err(JobError::Unavailable(format!("topic {topic:?} was recreated")));
                }
                if bounds.contains(&cursor.next_offset) {
                    return Ok(Some(CursorStatus::HasRecords));
                }
                if !cursor.is_reported {
                    let at_end = cursor.next_offset == bounds.end;
                    return Ok(Some(if at_end { CursorStatus::EndOfPartition } else { CursorStatus::OutOfRange }));
                }
            }
            if timeout.is_zero() {
                return Ok(None);
            }
            let topic_row_ids = || self.cursors.iter().map(|cursor| cursor.topic_row_id);
            topic_row_ids().for_each(|topic_row_id| catalog.add_waiter(topic_row_id));
            MutexGuard::unlocked(&mut catalog, || std::thread::park_timeout(std::mem::take(&mut timeout)));
            topic_row_ids().for_each(|topic_row_id| catalog.remove_waiter(topic_row_id));
        }
    }

    fn load_batch(&mut self) -> Result<(), JobError> {
        let cursor = &mut self.cursors[0];
        cursor.is_reported = false;
        let batch = self.shared.store.read_batch(cursor.topic_row_id, cursor.partition.index, cursor.next_offset)?;
        // Retention may have deleted the batch concurrently. The next selection then reports out-of-range.
        self.current_batch = batch
            .filter(|(offsets, _)| offsets.start <= cursor.next_offset)
            .map(|(offsets, bytes)| LoadedBatch { bytes, consumed_bytes: 0, offsets });
        let (_, bounds) = self.shared.catalog.lock().get_row_id_and_bounds(&cursor.partition)?;
        if self.current_batch.is_none() && bounds.contains(&cursor.next_offset) {
            return Err(JobError::Corrupt(format!(
                "{} is missing offset {}; restore a backup",
                cursor.partition, cursor.next_offset
            )));
        }
        Ok(())
    }
}

impl Consumer for EmbeddedConsumer {
    fn poll(&mut self, mut timeout: Duration, mut max_records: usize, visit: &mut PollVisitor) -> Result<(), JobError> {
        while max_records > 0 {
            let flow = if let Some(current_batch) = &mut self.current_batch {
                let cursor = &mut self.cursors[0];
                let rest = &current_batch.bytes[current_batch.consumed_bytes..];
                if rest.is_empty() {
                    cursor.next_offset = current_batch.offsets.end;
                    self.current_batch = None;
                    continue;
                }
                let TopicPartition { topic, index } = &cursor.partition;
                let (flow, size) =
                    batch::decode_next_record(&mut current_batch.offsets.start, rest, |offset, record| {
                        (offset >= cursor.next_offset)
                            .then(|| visit(PollItem::Event(&Event { topic, partition: *index, offset, record })))
                    })?;
                current_batch.consumed_bytes += size;
                let Some(flow) = flow else { continue };
                cursor.next_offset = current_batch.offsets.start;
                max_records -= 1;
                flow
            } else {
                let Some(status) = self.select_cursor(timeout)? else {
                    break;
                };
                let cursor = &mut self.cursors[0];
                cursor.is_reported = true;
                let (topic, partition) = (&cursor.partition.topic, cursor.partition.index);
                match status {
                    CursorStatus::EndOfPartition => {
                        visit(PollItem::PartitionEof { topic, partition, offset: cursor.next_offset })
                    }
                    CursorStatus::OutOfRange => visit(PollItem::OffsetOutOfRange { topic, partition }),
                    CursorStatus::HasRecords => {
                        self.load_batch()?;
                        continue;
                    }
                }
            };
            if flow.is_break() {
                break;
            }
            timeout = Duration::ZERO;
        }
        Ok(())
    }

    fn seek(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        for (partition, next_offset) in offsets.iter().cloned() {
            let (topic_row_id, _) = self.shared.catalog.lock().get_row_id_and_bounds(&partition)?;
            self.unassign(&partition);
            self.cursors.push_back(PartitionCursor { partition, topic_row_id, next_offset, is_reported: false });
        }
        Ok(())
    }
}
