//! The stored form of a summary, and its phase transitions.

use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::model::{EventOrigin, Header, versioned};
use crate::pipeline::outbox_entry::SummaryStatus;
use crate::plan::Operation;

const FORMAT_VERSION: u8 = 1;

/// The status header of a summary in an egress topic, indexed by status.
static STATUS_HEADERS: [Header; 3] = [
    build_status_header(SummaryStatus::Open),
    build_status_header(SummaryStatus::Completed),
    build_status_header(SummaryStatus::Expired),
];

const fn build_status_header(status: SummaryStatus) -> Header<'static> {
    Header { name: b"__processing.summary", value: Some(status.as_str().as_bytes()) }
}

pub fn get_status_headers(status: SummaryStatus) -> &'static [Header<'static>] {
    std::slice::from_ref(&STATUS_HEADERS[status as usize])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SummaryPhase {
    Open,
    /// The completion conditions are met, and the delay is running.
    Completing,
    Completed,
}

/// The timer of a summary. Its duration comes from the plan, so a deploy changes it for all summaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SummaryTimer {
    pub phase: SummaryPhase,
    /// Processing time of the last event if the summary is open, and otherwise of the start of its phase.
    pub started_ms: i64,
}

impl SummaryTimer {
    /// Decodes only the timer, which is the first field of a stored summary.
    #[inline]
    pub fn from_stored_summary(summary: &[u8]) -> Option<Self> {
        versioned::decode_binary(FORMAT_VERSION, summary).ok().map(|(timer, _)| timer)
    }

    #[inline]
    pub fn deadline_ms(self, operation: &Operation) -> Option<i64> {
        let duration_ms = match self.phase {
            SummaryPhase::Open => operation.expire_after_ms?,
            SummaryPhase::Completing => operation.delay_ms,
            SummaryPhase::Completed => operation.keep_for_ms,
        };
        Some(self.started_ms.saturating_add(duration_ms))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSummary<'a> {
    pub timer: SummaryTimer,
    /// Distinguishes this summary from earlier and later ones with the same correlation id.
    pub instance_id: i64,
    /// The event time of the completion event.
    pub completed_at: Option<i64>,
    pub state: OperatorState<'a>,
    /// The origin of the last event, stored while a timer may still emit the summary.
    #[serde(borrow)]
    pub origin: Option<EventOrigin<'a>>,
}

/// The type-specific part of a summary. Times are event times in epoch milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OperatorState<'a> {
    Duration {
        started_at: Option<i64>,
    },
    Custom {
        max_event_time: i64,
        /// The `max_event_time` at which `aggregationCompletion` was first true.
        condition_met_at: Option<i64>,
        #[serde(with = "serde_bytes")]
        json: &'a [u8],
    },
}

impl<'a> StoredSummary<'a> {
    /// Derived from the first event instead of the clock, so that reprocessing gives the same id.
    pub fn compute_instance_id(origin: &EventOrigin, time_ms: i64) -> i64 {
        let mut hasher = SipHasher13::new();
        hasher.write(origin.topic_id.as_bytes());
        for number in [origin.partition.into(), origin.offset, time_ms] {
            hasher.write(&number.to_le_bytes());
        }
        // 48 bits are enough within one correlation id, and give a shorter varint.
        (hasher.finish() >> 16) as i64
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, String> {
        versioned::decode_binary(FORMAT_VERSION, bytes).map(|(summary, _)| summary)
    }

    pub fn encode(&self, buffer: &mut Vec<u8>) {
        buffer.clear();
        versioned::encode_binary(FORMAT_VERSION, self, buffer);
    }

    pub fn status(&self) -> SummaryStatus {
        match self.timer.phase {
            SummaryPhase::Open | SummaryPhase::Completing => SummaryStatus::Open,
            SummaryPhase::Completed => SummaryStatus::Completed,
        }
    }

    /// Whether both summaries would be emitted as the same JSON.
    pub fn has_same_content(&self, other: &Self) -> bool {
        match (self.state, other.state) {
            (OperatorState::Custom { json, .. }, OperatorState::Custom { json: other, .. }) => json == other,
            _ => (self.state, self.completed_at) == (other.state, other.completed_at),
        }
    }

    /// The event time of the last event that was needed for completion.
    fn get_completion_time(&self) -> Option<i64> {
        self.completed_at.max(match self.state {
            OperatorState::Duration { started_at } => started_at,
            OperatorState::Custom { condition_met_at, .. } => condition_met_at,
        })
    }

    /// Whether an event at `time_ms` belongs to this summary instead of starting the next one.
    pub fn accepts_event(&self, time_ms: i64, operation: &Operation) -> bool {
        let is_within_delay = |end: i64| time_ms <= end.saturating_add(operation.delay_ms);
        self.timer.phase != SummaryPhase::Completed || self.get_completion_time().is_some_and(is_within_delay)
    }

    /// Updates the timer after an event. `is_complete` is true if all completion conditions are met.
    pub fn advance_timer(&mut self, is_complete: bool, operation: &Operation, origin: EventOrigin<'a>, now_ms: i64) {
        if self.timer.phase == SummaryPhase::Open {
            let phase = match is_complete {
                false => SummaryPhase::Open,
                true if operation.delay_ms > 0 => SummaryPhase::Completing,
                true => SummaryPhase::Completed,
            };
            self.timer = SummaryTimer { phase, started_ms: now_ms };
        }
        let timer_may_emit = self.timer.phase != SummaryPhase::Completed && self.timer.deadline_ms(operation).is_some();
        self.origin = timer_may_emit.then_some(origin);
    }
}

/// Returns the bytes after the encoded summary in `stored`, where the aggregate processor lists open documents.
pub fn get_summary_trailer(stored: &[u8]) -> &[u8] {
    versioned::decode_binary::<StoredSummary>(FORMAT_VERSION, stored).map_or(&[], |(_, trailer)| trailer)
}
