//! Caches each app's count of unresolved dead letters, since counting can take longer than a scrape.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::admin::Admin;
use crate::api::{DeadLetterFilter, Role};
use crate::model::STACK_BYTES;

/// How long a scrape waits for a refresh before it uses the previous counts.
const REFRESH_WAIT_TIMEOUT: Duration = Duration::from_secs(1);
/// The counts' TTL is this multiple of the refresh duration, which bounds the CPU share of refreshing.
const TTL_FACTOR: u32 = 100;
const MAX_TTL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct UnresolvedCountCache {
    cached: Mutex<CachedCounts>,
    refreshed: Condvar,
}

#[derive(Default)]
struct CachedCounts {
    by_app: Vec<(String, u64)>,
    is_refreshing: bool,
    expires_at: Option<Instant>,
}

impl UnresolvedCountCache {
    /// Returns the name and count of each deployed app that has a dead-letter queue.
    pub fn get_counts(self: &Arc<Self>, admin: &Arc<Admin>) -> Vec<(String, u64)> {
        let mut cached = self.cached.lock();
        let is_expired = cached.expires_at.is_none_or(|expiry| expiry <= Instant::now());
        if is_expired && !cached.is_refreshing {
            let (cache, admin) = (self.clone(), admin.clone());
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            cached.is_refreshing = thread.spawn(move || cache.refresh(&admin)).is_ok();
            self.refreshed.wait_while_for(&mut cached, |cached| cached.is_refreshing, REFRESH_WAIT_TIMEOUT);
        }
        cached.by_app.clone()
    }

    fn refresh(&self, admin: &Admin) {
        let started_at = Instant::now();
        let mut apps = admin.registry.list_cached_apps();
        apps.retain(|app| app.deployment.is_some());
        let by_app = Vec::from_iter(apps.iter().filter_map(|app| {
            let filter = DeadLetterFilter { name: app.name.clone(), ..DeadLetterFilter::default() };
            let summary = admin.summarize_dead_letters(&filter, Role::Viewer).ok()?;
            Some((filter.name, summary.unresolved))
        }));
        *self.cached.lock() = CachedCounts {
            by_app,
            is_refreshing: false,
            expires_at: Some(Instant::now() + MAX_TTL.min(started_at.elapsed() * TTL_FACTOR)),
        };
        self.refreshed.notify_all();
    }
}
