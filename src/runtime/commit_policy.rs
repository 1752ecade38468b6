//! Decides the batch size of a worker's polls and the timing of its commits. No I/O.

use std::time::{Duration, Instant};

/// The commit interval under load.
const MAX_COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// The commit interval of a lightly loaded worker, which commits early to reduce latency.
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(10);
/// A worker is lightly loaded if its processing time is below the elapsed time divided by this.
const LIGHT_LOAD_DIVISOR: u32 = 8;
const POLL_TIMEOUT_IN_TRANSACTION: Duration = Duration::from_millis(5);
const POLL_TIMEOUT_WHEN_IDLE: Duration = Duration::from_secs(2);
/// The batch size is halved after a slower batch, so that slow scripts do not exceed the transaction timeout.
const MAX_BATCH_DURATION: Duration = Duration::from_millis(25);
const MAX_BATCH_SIZE: usize = 512;

#[derive(Default)]
pub struct BatchStats {
    /// Records and end-of-partition markers. A backlog can have a marker after each fetch.
    pub item_count: usize,
    pub record_count: usize,
    pub processing_time: Duration,
}

pub struct CommitPolicy {
    batch_size: usize,
    last_commit: Instant,
    transaction_start: Option<Instant>,
    /// The time spent processing records since the last commit.
    processing_time: Duration,
    has_backlog: bool,
}

impl CommitPolicy {
    pub fn new(now: Instant) -> Self {
        Self {
            batch_size: 1,
            last_commit: now,
            transaction_start: None,
            processing_time: Duration::ZERO,
            has_backlog: false,
        }
    }

    pub fn is_transaction_open(&self) -> bool {
        self.transaction_start.is_some()
    }

    pub fn poll_timeout(&self) -> Duration {
        if self.is_transaction_open() { POLL_TIMEOUT_IN_TRANSACTION } else { POLL_TIMEOUT_WHEN_IDLE }
    }

    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Called after each poll. `is_dirty` is whether there is anything to commit.
    pub fn record_batch(&mut self, batch: &BatchStats, is_dirty: bool, now: Instant) {
        self.has_backlog = batch.item_count >= self.batch_size;
        if batch.processing_time > MAX_BATCH_DURATION {
            self.batch_size = batch.record_count.div_ceil(2).max(1);
        } else if self.has_backlog {
            self.batch_size = MAX_BATCH_SIZE.min(self.batch_size * 2);
        }
        self.processing_time += batch.processing_time;
        if is_dirty {
            self.transaction_start.get_or_insert(now);
        }
    }

    pub fn is_commit_due(&self, now: Instant) -> bool {
        let Some(transaction_start) = self.transaction_start else {
            return false;
        };
        let since_commit = now - self.last_commit;
        let is_lightly_loaded = !self.has_backlog && self.processing_time * LIGHT_LOAD_DIVISOR < since_commit;
        now - transaction_start >= MAX_COMMIT_INTERVAL || (is_lightly_loaded && since_commit >= MIN_COMMIT_INTERVAL)
    }

    /// Called after a commit or an abort.
    pub fn end_transaction(&mut self, now: Instant) {
        self.last_commit = now;
        self.transaction_start = None;
        self.processing_time = Duration::ZERO;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    fn build_batch(record_count: usize, processing_time: Duration) -> BatchStats {
        BatchStats { item_count: record_count, record_count, processing_time }
    }

    #[test]
    fn commits_early_only_under_light_load() {
        for (processing_ms, elapsed_ms, is_due) in
            [(0, 9, false), (0, 10, true), (5, 30, false), (2, 30, true), (24, 99, false), (24, 100, true)]
        {
            let start = Instant::now();
            let mut policy = CommitPolicy::new(start);
            policy.batch_size = 100;
            policy.record_batch(&build_batch(10, MILLISECOND * processing_ms), true, start);
            let now = start + MILLISECOND * elapsed_ms;
            assert_eq!(policy.is_commit_due(now), is_due, "{processing_ms} of {elapsed_ms}");
        }
    }

    #[test]
    fn backlog_of_small_fetches_is_not_committed_early() {
        let start = Instant::now();
        let mut policy = CommitPolicy::new(start);
        for _ in 0..10 {
            let mut batch = build_batch(policy.batch_size(), Duration::ZERO);
            // Every second item is an end-of-partition marker.
            batch.record_count /= 2;
            policy.record_batch(&batch, true, start);
            assert!(!policy.is_commit_due(start + MILLISECOND * 50));
        }
        assert_eq!(policy.batch_size(), MAX_BATCH_SIZE);
    }

    #[test]
    fn commit_is_not_due_without_changes() {
        let start = Instant::now();
        let mut policy = CommitPolicy::new(start);
        policy.record_batch(&BatchStats::default(), false, start);
        assert!(!policy.is_commit_due(start + MILLISECOND * 1000));
    }

    #[test]
    fn slow_records_reduce_the_batch_size() {
        let now = Instant::now();
        let mut policy = CommitPolicy::new(now);
        for (time_per_record, expected_size) in [(MILLISECOND / 1000, 512), (MILLISECOND * 100, 1)] {
            for _ in 0..20 {
                let size = policy.batch_size();
                policy.record_batch(&build_batch(size, time_per_record * size as u32), true, now);
            }
            assert_eq!(policy.batch_size(), expected_size);
        }
    }
}
