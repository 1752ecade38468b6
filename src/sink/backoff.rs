//! Exponential backoff without jitter or a retry limit.

use std::time::Duration;

pub struct Backoff {
    initial: Duration,
    max: Duration,
    last: Option<Duration>,
}

impl Backoff {
    pub fn new(initial: Duration, max: Duration) -> Self {
        Self { initial, max, last: None }
    }

    pub fn next_delay(&mut self) -> Duration {
        let delay = self.last.map_or(self.initial, |last| self.max.min(last * 2));
        *self.last.insert(delay)
    }

    /// Whether a delay has been returned since the last reset.
    pub fn is_active(&self) -> bool {
        self.last.is_some()
    }

    pub fn reset(&mut self) {
        self.last = None;
    }
}
