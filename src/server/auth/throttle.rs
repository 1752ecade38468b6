//! Slows down password guessing without locking any user out.
//!
//! Attempts from one address are serialized, and a failure delays the next attempt. A correct password is
//! delayed too, since response time would otherwise reveal the result.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

const FAILURE_DELAY: Duration = Duration::from_millis(100);
/// Addresses are hashed into a fixed number of buckets, which bounds memory.
const BUCKET_COUNT: usize = 256;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct LoginThrottle {
    hasher: RandomState,
    /// The earliest time of each bucket's next attempt. The mutex serves waiters in FIFO order.
    buckets: Vec<Mutex<Instant>>,
    /// The earliest time of the next warning, and the total number of failed attempts.
    warnings: parking_lot::Mutex<(Instant, u64)>,
}

impl LoginThrottle {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            hasher: RandomState::new(),
            buckets: (0..BUCKET_COUNT).map(|_| Mutex::new(now)).collect(),
            warnings: parking_lot::Mutex::new((now, 0)),
        }
    }

    /// Waits until `address` may be told the result of its login attempt.
    pub async fn throttle_attempt(&self, address: IpAddr, is_password_correct: bool) {
        let network = match address {
            IpAddr::V4(address) => address.to_bits().into(),
            // A single host can use any address of its /64.
            IpAddr::V6(address) => address.to_bits() >> 64,
        };
        let bucket = self.hasher.hash_one::<u128>(network) as usize % BUCKET_COUNT;
        let mut next_attempt_at = self.buckets[bucket].lock().await;
        if *next_attempt_at > Instant::now() {
            sleep_until(*next_attempt_at).await;
        }
        if !is_password_correct {
            *next_attempt_at = Instant::now() + FAILURE_DELAY;
            self.log_failure(address);
        }
    }

    /// Omits the user name, since users sometimes enter their password in that field.
    fn log_failure(&self, address: IpAddr) {
        let (next_warning_at, failure_count) = &mut *self.warnings.lock();
        *failure_count += 1;
        if Instant::now() >= *next_warning_at {
            *next_warning_at = Instant::now() + WARNING_INTERVAL;
            tracing::warn!("a login from {address} was rejected ({failure_count} since startup)");
        }
    }
}
