//! The concurrency limit and last success time of one egress, shared by the workers of a server.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};

use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Success times are committed in the offset metadata, which is limited to 4 KB.
const MAX_SUCCESS_TIMES: usize = 100;

/// The send time of each egress's latest successful request, in epoch microseconds, keyed by uid digest.
pub type SuccessTimes = BTreeMap<String, i64>;

pub struct ConcurrencyLimiter {
    uid_digest: String,
    requests: Semaphore,
    /// Limits retries to half of the permits, so that retries that time out cannot starve first attempts.
    retries: Semaphore,
    last_success_us: AtomicI64,
}

impl ConcurrencyLimiter {
    pub(super) fn new(uid: &str, concurrency: usize) -> Self {
        Self {
            uid_digest: hex::encode(&Sha256::digest(uid)[..4]),
            requests: Semaphore::new(concurrency),
            retries: Semaphore::new(concurrency.div_ceil(2)),
            last_success_us: AtomicI64::new(0),
        }
    }

    pub(super) async fn acquire_permits(&self, is_retry: bool) -> [Option<SemaphorePermit<'_>>; 2] {
        let retry_permit = match is_retry {
            true => self.retries.acquire().await.ok(),
            false => None,
        };
        [retry_permit, self.requests.acquire().await.ok()]
    }

    pub(super) fn has_succeeded_since(&self, time_us: i64) -> bool {
        self.last_success_us.load(Ordering::Relaxed) > time_us
    }

    pub(super) fn record_success(&self, sent_at_us: i64) {
        self.last_success_us.fetch_max(sent_at_us, Ordering::Relaxed);
    }

    /// Merges the success times committed by other servers, or by this one before a restart.
    pub fn observe_success_times(&self, success_times: &SuccessTimes) {
        self.record_success(success_times.get(&self.uid_digest).copied().unwrap_or(0));
    }

    /// Merges `success_times` into `limiters`, then replaces it with the merged times of those limiters.
    pub(super) fn sync_success_times<'a>(limiters: impl Iterator<Item = &'a Self>, success_times: &mut SuccessTimes) {
        let merged = limiters.take(MAX_SUCCESS_TIMES).map(|limiter| {
            limiter.observe_success_times(success_times);
            let time_us = limiter.last_success_us.load(Ordering::Relaxed);
            (limiter.uid_digest.clone(), time_us)
        });
        *success_times = merged.collect();
    }
}
