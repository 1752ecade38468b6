//! Blocking waits for a condition, and for a sub-topology to drain its input.

use std::time::{Duration, Instant};

use crate::broker::Broker;
use crate::model::JobError;
use crate::runtime::SubTopology;

const CONDITION_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Returns false if `timeout` elapsed before `condition` became true.
pub fn wait_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(CONDITION_POLL_INTERVAL);
    }
    true
}

/// Calls `poll_progress` until it returns `None`. After any other result it calls `on_pending` with the
/// time since that result last changed. `on_pending` must sleep, or return an error to abort the wait.
pub fn wait_while_pending<P: PartialEq, E>(
    mut poll_progress: impl FnMut() -> Result<Option<P>, E>,
    mut on_pending: impl FnMut(Duration) -> Result<(), E>,
) -> Result<(), E> {
    let (mut last_progress, mut last_change_at) = (None, Instant::now());
    while let progress @ Some(_) = poll_progress()? {
        if progress != last_progress {
            (last_progress, last_change_at) = (progress, Instant::now());
        }
        on_pending(last_change_at.elapsed())?;
    }
    Ok(())
}

/// Waits until `sub_topology` has committed the end offsets that its input has at the time of the call.
/// `on_pending` is as in [`wait_while_pending`].
pub fn wait_until_drained<E: From<JobError>>(
    broker: &dyn Broker,
    sub_topology: &SubTopology,
    on_pending: impl FnMut(Duration) -> Result<(), E>,
) -> Result<(), E> {
    let end_offsets = sub_topology.fetch_end_offsets(broker)?;
    let poll_progress = || {
        let committed = broker.get_cached_offsets(&sub_topology.group)?;
        let offsets = sub_topology.resolve_offsets(broker, committed.clone())?;
        let has_lag = offsets.iter().zip(&end_offsets).any(|(offset, end)| offset < end);
        Ok(has_lag.then_some(committed))
    };
    wait_while_pending(poll_progress, on_pending)
}
