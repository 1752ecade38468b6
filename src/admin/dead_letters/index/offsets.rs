//! Tracks which offsets of a topic have been indexed, and splits the remainder into chunks.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::broker::{Broker, OffsetSpec};
use crate::model::{JobError, Topic};

/// The maximum number of offsets per partition that one SQLite transaction indexes.
const MAX_OFFSETS_PER_CHUNK: i64 = 500_000;

/// A topic's metadata and offset ranges at the time of the fetch.
pub struct TopicSnapshot {
    pub topic: Topic,
    /// Per partition, the log start offset and the high watermark.
    pub ranges: Vec<Range<i64>>,
}

impl TopicSnapshot {
    pub fn fetch(broker: &dyn Broker, name: &str) -> Result<Self, JobError> {
        let topic = broker.describe_topic(name)?;
        let partitions = Vec::from_iter(topic.all_partitions());
        let starts = broker.list_offsets(&partitions, OffsetSpec::Earliest)?.into_iter();
        let bounds = starts.zip(broker.list_offsets(&partitions, OffsetSpec::HighWatermark)?);
        let ranges = bounds.map(|(start, end)| start..end).collect();
        Ok(Self { topic, ranges })
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct IndexedOffsets {
    topic_id: String,
    /// Indexed by partition.
    #[serde(rename = "taken")]
    pub ranges: Vec<Range<i64>>,
}

impl IndexedOffsets {
    /// False if the topic was recreated or truncated after it was indexed.
    pub fn is_valid_for(&self, snapshot: &TopicSnapshot) -> bool {
        let mut ranges = self.ranges.iter().zip(&snapshot.ranges);
        self.ranges.is_empty()
            || (self.topic_id == snapshot.topic.id && ranges.all(|(indexed, available)| indexed.end <= available.end))
    }

    /// Returns the next offsets to index per partition, or `None` if all of `snapshot` is indexed.
    pub fn next_chunk(&mut self, snapshot: &TopicSnapshot) -> Option<Vec<Range<i64>>> {
        self.topic_id.clone_from(&snapshot.topic.id);
        self.ranges.resize(snapshot.ranges.len(), 0..0);
        let ranges = self.ranges.iter().zip(&snapshot.ranges);
        let chunk = Vec::from_iter(ranges.map(|(indexed, available)| {
            let start = indexed.end.max(available.start);
            start..available.end.min(start + MAX_OFFSETS_PER_CHUNK)
        }));
        (!chunk.iter().all(Range::is_empty)).then_some(chunk)
    }

    /// Advances to the `unread` remainder of a chunk, and returns whether to read another chunk. An open
    /// transaction in one partition must not stop the others, or resolutions would precede their dead letters.
    pub fn advance(&mut self, unread: &[Range<i64>]) -> bool {
        let mut has_full_chunk = false;
        for (indexed, unread) in self.ranges.iter_mut().zip(unread) {
            has_full_chunk |= unread.start - indexed.end >= MAX_OFFSETS_PER_CHUNK;
            indexed.end = unread.start;
        }
        has_full_chunk || unread.iter().all(Range::is_empty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocked_partition_stops_indexing_only_after_others_are_read() {
        let mut indexed = IndexedOffsets { topic_id: String::new(), ranges: vec![0..0, 0..0] };
        let end = MAX_OFFSETS_PER_CHUNK + 5;
        assert!(indexed.advance(&[7..9, MAX_OFFSETS_PER_CHUNK..MAX_OFFSETS_PER_CHUNK]));
        assert!(!indexed.advance(&[7..9, end..end]));
        assert_eq!(indexed.ranges, [0..7, 0..end]);
    }
}
