//! Bounded reads of selected offsets or offset ranges of one topic.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use crate::broker::{Broker, OffsetSpec, PollItem};
use crate::model::{Event, JobError, Topic, TopicPartition};

const POLL_TIMEOUT: Duration = Duration::from_millis(10);
const MAX_POLL_RECORDS: usize = 2048;
/// Up to this many offsets, consuming and discarding records is faster than a seek.
const MAX_GAP_WITHOUT_SEEK: i64 = 10_000;
/// How long to wait for records that an open transaction blocks.
const OPEN_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(1);
const STALL_TIMEOUT: Duration = Duration::from_secs(15);

/// A set of (partition, offset) pairs in one topic, stored as a sparse bitmap.
#[derive(Default)]
pub struct OffsetSet {
    /// 64-bit words, by partition and `offset >> 6`.
    words: BTreeMap<(i32, i64), u64>,
    count: u64,
}

impl OffsetSet {
    /// Selects the `count` newest records across `topics`, from the partition ends. Returns one set per topic.
    pub fn select_latest(broker: &dyn Broker, topics: &[Topic], count: usize) -> Result<Vec<Self>, JobError> {
        let mut newest_records = BinaryHeap::new();
        for (topic_index, topic) in topics.iter().enumerate() {
            let partitions = Vec::from_iter(topic.all_partitions());
            let start_offsets = broker.list_offsets(&partitions, OffsetSpec::Earliest)?;
            let mut end_offsets = broker.list_offsets(&partitions, OffsetSpec::LastStable)?;
            let (mut record_counts, mut range_length) = (vec![0; end_offsets.len()], count as i64);
            // Offsets have gaps, so the range doubles backwards until it has yielded `count` records.
            loop {
                let mut ranges = Vec::new();
                for ((end, &start), &record_count) in end_offsets.iter_mut().zip(&start_offsets).zip(&record_counts) {
                    let needs_more = record_count < count;
                    let from_offset = start.max(*end - if needs_more { range_length } else { 0 });
                    ranges.push(from_offset..*end);
                    *end = from_offset;
                }
                if ranges.iter().all(Range::is_empty) {
                    break;
                }
                read_ranges(broker, topic, &mut ranges, |event| {
                    let (timestamp, partition) = (event.record.timestamp, event.partition);
                    record_counts[partition as usize] += 1;
                    newest_records.push(Reverse((timestamp, event.offset, topic_index, partition)));
                    if newest_records.len() > count {
                        newest_records.pop();
                    }
                    Ok::<_, JobError>(())
                })?;
                range_length *= 2;
            }
        }
        let mut offset_sets = Vec::from_iter(topics.iter().map(|_| Self::default()));
        for Reverse((_, offset, topic_index, partition)) in newest_records {
            offset_sets[topic_index].insert(partition, offset);
        }
        Ok(offset_sets)
    }

    pub fn insert(&mut self, partition: i32, offset: i64) {
        let word = self.words.entry((partition, offset >> 6)).or_default();
        self.count += !*word >> (offset & 63) & 1;
        *word |= 1 << (offset & 63);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn contains(&self, partition: i32, offset: i64) -> bool {
        self.find_next_offset(partition, offset) == Some(offset)
    }

    /// Returns the first offset >= `from` in `partition`.
    fn find_next_offset(&self, partition: i32, from_offset: i64) -> Option<i64> {
        let mut words = self.words.range((partition, from_offset >> 6)..(partition, i64::MAX));
        words.find_map(|(&(_, word_index), &word)| {
            let skipped_bits = if word_index == from_offset >> 6 { from_offset & 63 } else { 0 };
            let rest = word >> skipped_bits << skipped_bits;
            (rest != 0).then(|| word_index << 6 | i64::from(rest.trailing_zeros()))
        })
    }

    /// Visits the selected records that `topic` still contains, in offset order within each partition.
    pub fn read_records<E: From<JobError>>(
        &self,
        broker: &dyn Broker,
        topic: &Topic,
        visit: impl FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        scan_topic(broker, topic, |partition, from_offset| self.find_next_offset(partition, from_offset), visit)
            .map(drop)
    }
}

/// Visits the records in `ranges`, which is indexed by partition, and advances each range's start past them.
/// Offsets that an open transaction blocks remain in the range.
pub fn read_ranges<E: From<JobError>>(
    broker: &dyn Broker,
    topic: &Topic,
    ranges: &mut [Range<i64>],
    visit: impl FnMut(&Event) -> Result<(), E>,
) -> Result<(), E> {
    let find_next = |partition: i32, from_offset: i64| {
        let range = ranges.get(partition as usize)?;
        Some(from_offset.max(range.start)).filter(|target| *target < range.end)
    };
    let first_unread = scan_topic(broker, topic, find_next, visit)?;
    for (range, first_unread) in ranges.iter_mut().zip(first_unread) {
        range.start = first_unread.unwrap_or(range.end.max(range.start));
    }
    Ok(())
}

struct ScanCursor {
    partition: TopicPartition,
    /// The consumer's position.
    position: i64,
    /// The next requested offset.
    target: Option<i64>,
    is_at_end: bool,
}

/// `find_next(partition, from)` returns the first requested offset >= `from`.
/// Returns each partition's first requested offset that was not reached.
fn scan_topic<E: From<JobError>>(
    broker: &dyn Broker,
    topic: &Topic,
    find_next: impl Fn(i32, i64) -> Option<i64>,
    mut visit: impl FnMut(&Event) -> Result<(), E>,
) -> Result<Vec<Option<i64>>, E> {
    let cursors = topic.all_partitions().map(|partition| ScanCursor {
        position: 0,
        target: find_next(partition.index, 0),
        is_at_end: false,
        partition,
    });
    let mut cursors: Vec<_> = cursors.collect();
    let (mut consumer, mut last_progress) = (None, Instant::now());
    let mut end_offsets = Vec::new();
    while cursors.iter().any(|cursor| cursor.target.is_some()) {
        let Some(active_consumer) = &mut consumer else {
            let partitions = Vec::from_iter(topic.all_partitions());
            end_offsets = broker.list_offsets(&partitions, OffsetSpec::LastStable)?;
            let mut start_offsets = Vec::new();
            for (cursor, start) in cursors.iter_mut().zip(broker.list_offsets(&partitions, OffsetSpec::Earliest)?) {
                let index = cursor.partition.index;
                cursor.target = cursor.target.and_then(|target| find_next(index, target.max(start)));
                cursor.position = cursor.target.unwrap_or(i64::MAX);
                start_offsets.extend(cursor.target.map(|target| (cursor.partition.clone(), target)));
            }
            if last_progress.elapsed() > STALL_TIMEOUT {
                return Err(build_stall_error(topic).into());
            }
            consumer = (!start_offsets.is_empty()).then(|| broker.create_consumer(&start_offsets)).transpose()?;
            continue;
        };
        let (mut visit_result, mut is_out_of_range, mut has_progressed) = (Ok(()), false, false);
        active_consumer.poll(POLL_TIMEOUT, MAX_POLL_RECORDS, &mut |item| {
            let (index, position) = match item {
                PollItem::Event(event) => (event.partition, event.offset),
                PollItem::PartitionEof { partition, offset, .. } => (partition, offset),
                PollItem::OffsetOutOfRange { .. } => {
                    is_out_of_range = true;
                    return ControlFlow::Break(());
                }
            };
            let cursor = &mut cursors[index as usize];
            let Some(mut target) = cursor.target else {
                return ControlFlow::Continue(());
            };
            has_progressed = true;
            // The target offset was a gap, left by compaction or a transaction marker.
            if position > target {
                cursor.target = find_next(index, position);
                target = cursor.target.unwrap_or(i64::MAX);
            }
            (cursor.position, cursor.is_at_end) = (position, matches!(item, PollItem::PartitionEof { .. }));
            if let PollItem::Event(event) = item
                && position == target
            {
                cursor.target = find_next(index, position + 1);
                visit_result = visit(event);
            }
            if visit_result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        visit_result?;
        if is_out_of_range {
            consumer = None;
            continue;
        }
        if has_progressed {
            last_progress = Instant::now();
        }
        let mut pending = cursors.iter().filter(|cursor| cursor.target.is_some());
        match pending.all(|cursor| cursor.is_at_end) {
            true if last_progress.elapsed() > OPEN_TRANSACTION_TIMEOUT => break,
            false if last_progress.elapsed() > STALL_TIMEOUT => {
                return Err(build_stall_error(topic).into());
            }
            _ if cursors.iter().all(|cursor| cursor.target.is_none()) => break,
            _ => {}
        }
        let mut seeks = Vec::new();
        for (cursor, end) in cursors.iter_mut().zip(&end_offsets) {
            let target = cursor.target.unwrap_or(*end).min(*end);
            if target.saturating_sub(cursor.position) > MAX_GAP_WITHOUT_SEEK {
                cursor.position = target;
                seeks.push((cursor.partition.clone(), target));
            }
        }
        active_consumer.seek(&seeks)?;
    }
    Ok(cursors.iter().map(|cursor| cursor.target).collect())
}

fn build_stall_error(topic: &Topic) -> JobError {
    JobError::Unavailable(format!("topic {:?} could not be read for {STALL_TIMEOUT:?}", topic.name))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn offset_set_matches_a_btree_set() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut offset_set, mut expected_set) = (OffsetSet::default(), BTreeSet::new());
        for _ in 0..300 {
            let (partition, offset) = (random.i32(0..3), random.i64(0..700));
            offset_set.insert(partition, offset);
            expected_set.insert((partition, offset));
        }
        assert_eq!(offset_set.count(), expected_set.len() as u64);
        for (partition, from_offset) in
            (0..4).flat_map(|partition| (0..720).map(move |from_offset| (partition, from_offset)))
        {
            let expected = expected_set.range((partition, from_offset)..(partition + 1, 0)).next();
            assert_eq!(offset_set.find_next_offset(partition, from_offset), expected.map(|coordinates| coordinates.1));
        }
    }
}
