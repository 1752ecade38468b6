//! The result of processing an event, and the counters of outcomes.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{OperationEvent, OutputRecord, OutputRejection, RecordError, SinkRejection};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordOutcome {
    /// At least one egress or operation receives the event, and none rejected it.
    Delivered,
    Filtered,
    Tombstone,
    Skipped,
    DeadLettered,
    /// The job must stop before this event.
    Canceled,
}

impl RecordOutcome {
    /// Returns the name of the outcome's counter.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Filtered => "filtered",
            Self::Tombstone => "tombstones",
            Self::Skipped => "skipped",
            Self::DeadLettered => "deadLettered",
            Self::Canceled => "canceled",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ProcessingResult<'a> {
    pub outcome: RecordOutcome,
    /// Ordered by egress, then by result index. A dead letter comes last.
    pub outputs: &'a [OutputRecord<'a>],
    /// The inputs of the operations that select the event.
    pub keyed_events: &'a [OperationEvent<'a>],
    pub error: Option<&'a RecordError>,
    /// The results that were rejected, in routing order. `error` describes the first.
    pub rejections: &'a [OutputRejection],
    /// Set if even the smallest form of the dead letter was rejected. The caller must not commit the event.
    pub dead_letter_rejection: Option<&'a SinkRejection>,
}

/// The number of events with each outcome. `read` is always the sum of the other counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Counters)]
pub struct EventCounters {
    pub read: u64,
    pub delivered: u64,
    pub filtered: u64,
    pub tombstones: u64,
    pub skipped: u64,
    pub dead_lettered: u64,
}

impl EventCounters {
    /// An event that cancels the job is not counted, because it will be read again.
    #[inline]
    pub fn count_outcome(&mut self, outcome: RecordOutcome) {
        *match outcome {
            RecordOutcome::Delivered => &mut self.delivered,
            RecordOutcome::Filtered => &mut self.filtered,
            RecordOutcome::Tombstone => &mut self.tombstones,
            RecordOutcome::Skipped => &mut self.skipped,
            RecordOutcome::DeadLettered => &mut self.dead_lettered,
            RecordOutcome::Canceled => return,
        } += 1;
        self.read += 1;
    }

    pub fn counts_by_outcome(&self) -> [(RecordOutcome, u64); 5] {
        [
            (RecordOutcome::Delivered, self.delivered),
            (RecordOutcome::Filtered, self.filtered),
            (RecordOutcome::Tombstone, self.tombstones),
            (RecordOutcome::Skipped, self.skipped),
            (RecordOutcome::DeadLettered, self.dead_lettered),
        ]
    }
}

impl fmt::Display for EventCounters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read {}", self.read)?;
        (self.counts_by_outcome().iter()).try_for_each(|(outcome, count)| write!(f, ", {} {count}", outcome.as_str()))
    }
}

impl AddAssign for EventCounters {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.delivered += other.delivered;
        self.filtered += other.filtered;
        self.tombstones += other.tombstones;
        self.skipped += other.skipped;
        self.dead_lettered += other.dead_lettered;
    }
}

impl From<EventCounters> for crate::model::error_budget::ErrorCounts {
    fn from(counters: EventCounters) -> Self {
        Self { read: counters.read, failed: counters.skipped + counters.dead_lettered }
    }
}
