//! Retries requests that fail briefly while cluster metadata propagates.

use std::time::{Duration, Instant};

use crate::broker::REQUEST_TIMEOUT;

pub const RETRY_BACKOFF: Duration = Duration::from_millis(10);

/// Repeats `attempt` while `should_retry`, for up to [`REQUEST_TIMEOUT`]. Returns the last result.
pub fn retry_while<T>(backoff: Duration, mut attempt: impl FnMut() -> T, should_retry: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    loop {
        let result = attempt();
        if !should_retry(&result) || Instant::now() >= deadline {
            return result;
        }
        std::thread::sleep(backoff);
    }
}
