//! The processing-time watermark that fires timers. It reaches a timestamp only once all events that had arrived
//! by then are aggregated, so that a backlog cannot make a timer fire early.
//!
//! To advance, it fetches the end offsets of the ingress topics, waits until they are committed, fetches the end
//! offsets of the repartition topic, and waits until those are processed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Assignment, SubTopology};
use crate::broker::{Broker, OffsetSpec};
use crate::model::JobError;

/// The interval between checks of the ingest sub-topology's committed offsets.
const COMMIT_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The minimum interval between two advances of the watermark.
const ADVANCE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct ProcessingTimeWatermark {
    ingress_snapshot: Option<IngressSnapshot>,
    /// By partition of the repartition topic.
    partitions: BTreeMap<i32, PartitionWatermark>,
    /// The earliest time of the next broker request. Set after each response, so a slow broker leaves time to poll.
    next_request_at: Option<Instant>,
}

/// The end offsets of the ingress partitions at `timestamp_ms`.
struct IngressSnapshot {
    timestamp_ms: i64,
    end_offsets: Vec<i64>,
}

#[derive(Default)]
struct PartitionWatermark {
    current_ms: Option<i64>,
    pending: Option<PendingWatermark>,
}

/// Takes effect once the partition is processed up to `end_offset`.
struct PendingWatermark {
    timestamp_ms: i64,
    end_offset: i64,
}

impl ProcessingTimeWatermark {
    /// Returns the watermark of `partition`, which is processed up to `next_offset`.
    pub fn get_watermark_ms(&mut self, partition: i32, next_offset: i64) -> Option<i64> {
        let watermark = self.partitions.get_mut(&partition)?;
        if let Some(pending) = watermark.pending.take_if(|pending| next_offset >= pending.end_offset) {
            watermark.current_ms = Some(pending.timestamp_ms);
        }
        watermark.current_ms
    }

    /// Called after a rewind or a revocation.
    pub fn reset(&mut self) {
        self.partitions.clear();
    }

    /// Makes progress toward a watermark of `now_ms`, without waiting. Call it repeatedly while a timer is overdue.
    pub fn advance(
        &mut self,
        broker: &dyn Broker,
        ingest: &SubTopology,
        assignment: &Assignment,
        now_ms: i64,
    ) -> Result<(), JobError> {
        if self.next_request_at.is_some_and(|next| Instant::now() < next) {
            return Ok(());
        }
        let snapshot = match self.ingress_snapshot.take() {
            Some(snapshot) => snapshot,
            None => IngressSnapshot {
                timestamp_ms: now_ms,
                end_offsets: broker.list_offsets(&ingest.input_partitions(), OffsetSpec::LastStable)?,
            },
        };
        if !ingest.has_committed_up_to(broker, &snapshot.end_offsets)? {
            self.ingress_snapshot = Some(snapshot);
            self.next_request_at = Some(Instant::now() + COMMIT_CHECK_INTERVAL);
            return Ok(());
        }
        let partitions = Vec::from_iter(assignment.iter().map(|partition| partition.topic_partition.clone()));
        for (partition, end_offset) in
            partitions.iter().zip(broker.list_offsets(&partitions, OffsetSpec::HighWatermark)?)
        {
            let watermark = self.partitions.entry(partition.index).or_default();
            watermark.pending.get_or_insert(PendingWatermark { timestamp_ms: snapshot.timestamp_ms, end_offset });
        }
        self.next_request_at = Some(Instant::now() + ADVANCE_INTERVAL);
        Ok(())
    }
}
