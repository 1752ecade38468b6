//! `errorBudget`: the maximum ratio of failed events in a sliding window. The caller supplies the time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The number of snapshots per window, which sets its resolution.
const SNAPSHOTS_PER_WINDOW: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub struct ErrorBudget {
    pub ratio: f64,
    pub window: Duration,
    pub min_events: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd)]
pub struct ErrorCounts {
    pub read: u64,
    pub failed: u64,
}

impl ErrorBudget {
    /// Returns an error message if the counts exceed the budget.
    pub fn describe_violation(&self, ErrorCounts { read, failed }: ErrorCounts) -> Option<String> {
        (read >= self.min_events && failed as f64 / read as f64 > self.ratio).then(|| {
            format!("{failed} of the last {read} events failed, more than the `errorBudget` ratio of {}", self.ratio)
        })
    }
}

/// Converts cumulative counts into counts over a sliding window.
pub struct ErrorRateWindow {
    duration: Duration,
    total: ErrorCounts,
    /// Earlier values of `total`, oldest first.
    snapshots: VecDeque<(Instant, ErrorCounts)>,
}

impl ErrorRateWindow {
    pub fn new(duration: Duration, total: ErrorCounts) -> Self {
        Self { duration, total, snapshots: VecDeque::new() }
    }

    /// Records the cumulative `total` at `now`, and returns the counts within the window.
    pub fn advance(&mut self, total: ErrorCounts, now: Instant) -> ErrorCounts {
        if (self.snapshots.back()).is_none_or(|(time, _)| now - *time >= self.duration / SNAPSHOTS_PER_WINDOW) {
            self.snapshots.push_back((now, self.total));
        }
        self.snapshots.retain(|(time, _)| now - *time <= self.duration);
        self.total = total;
        let oldest = self.snapshots.front().map_or(total, |snapshot| snapshot.1);
        ErrorCounts { read: total.read.saturating_sub(oldest.read), failed: total.failed.saturating_sub(oldest.failed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_counts(read: u64, failed: u64) -> ErrorCounts {
        ErrorCounts { read, failed }
    }

    #[test]
    fn budget_is_exceeded_above_ratio_after_min_events() {
        for (ratio, read, failed, is_exceeded) in [
            (0.05, 99, 99, false),
            (0.05, 100, 5, false),
            (0.05, 100, 6, true),
            (0.29, 100, 29, false),
            (0.0, 100, 0, false),
            (0.0, 1_000_000, 1, true),
        ] {
            let budget = ErrorBudget { ratio, window: Duration::ZERO, min_events: 100 };
            let violation = budget.describe_violation(build_counts(read, failed));
            assert_eq!(violation.is_some(), is_exceeded, "{failed} of {read}");
        }
    }

    #[test]
    fn old_counts_expire_from_the_window() {
        let (start, mut window) =
            (Instant::now(), ErrorRateWindow::new(Duration::from_secs(100), build_counts(1000, 1000)));
        for (second, total, expected) in [
            (0, build_counts(1010, 1001), build_counts(10, 1)),
            (1, build_counts(1020, 1001), build_counts(20, 1)),
            (60, build_counts(1050, 1004), build_counts(50, 4)),
            (100, build_counts(1050, 1004), build_counts(50, 4)),
            (110, build_counts(1051, 1004), build_counts(31, 3)),
            (900, build_counts(1053, 1005), build_counts(2, 1)),
        ] {
            let now = start + Duration::from_secs(second);
            assert_eq!(window.advance(total, now), expected, "at {second}");
        }
    }
}
