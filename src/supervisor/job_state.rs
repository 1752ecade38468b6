//! The state machine of a job on one server. No I/O.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// Restarted workers must stay healthy this long to count as running, since a failing partition may be assigned late.
const MIN_HEALTHY_DURATION: Duration = Duration::from_secs(1);

/// Serialized in heartbeats, which servers of other versions read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum LocalJobState {
    Starting {
        since: Timestamp,
    },
    Running {
        since: Timestamp,
    },
    /// Lasts across worker restarts, until every partition has made progress again.
    Restarting {
        since: Timestamp,
        cause: String,
        #[serde(rename = "faults")]
        error_count: u32,
        /// Whether `cause` is a slow state restore, which ends without intervention.
        #[serde(default, rename = "restoring", skip_serializing_if = "std::ops::Not::not")]
        is_restoring: bool,
    },
    /// The error is not retriable.
    Failed {
        since: Timestamp,
        cause: String,
    },
}

impl LocalJobState {
    pub fn to_restarting(&self, cause: String, is_restoring: bool, now: Timestamp) -> Self {
        let (since, error_count) = match *self {
            Self::Restarting { since, error_count, .. } => (since, error_count.saturating_add(1)),
            _ => (now, 1),
        };
        Self::Restarting { since, cause, error_count, is_restoring }
    }

    /// How much longer all workers must stay healthy before the transition to `Running`.
    /// `None` if this state has no such transition.
    pub fn get_time_until_running(&self, healthy_duration: Duration) -> Option<Duration> {
        match self {
            Self::Starting { .. } => Some(Duration::ZERO),
            Self::Restarting { .. } => Some(MIN_HEALTHY_DURATION.saturating_sub(healthy_duration)),
            Self::Running { .. } | Self::Failed { .. } => None,
        }
    }

    /// The delay before the workers are started.
    pub fn get_backoff(&self) -> Duration {
        match self {
            Self::Restarting { error_count, .. } => {
                MAX_BACKOFF.min(INITIAL_BACKOFF.saturating_mul(2u32.saturating_pow(error_count - 1)))
            }
            _ => Duration::ZERO,
        }
    }

    /// A job's cluster-wide state is the local state with the highest precedence.
    pub fn precedence(&self) -> u8 {
        match self {
            Self::Starting { .. } => 0,
            Self::Running { .. } => 1,
            Self::Restarting { .. } => 2,
            Self::Failed { .. } => 3,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn build_restarting_state(error_count: u32) -> LocalJobState {
        LocalJobState::Restarting { since: START, cause: error_count.to_string(), error_count, is_restoring: false }
    }

    #[test]
    fn consecutive_errors_double_the_backoff_and_keep_the_first_timestamp() {
        let mut state = LocalJobState::Running { since: Timestamp::MIN };
        for (error_count, backoff_ms) in (1..).zip([100, 200, 400, 800, 1600, 3200, 5000, 5000]) {
            let now = Timestamp::from_second(i64::from(error_count) - 1).unwrap();
            state = state.to_restarting(u32::to_string(&error_count), false, now);
            assert_eq!(state, build_restarting_state(error_count));
            assert_eq!(state.get_backoff(), Duration::from_millis(backoff_ms));
        }
        let saturated = build_restarting_state(u32::MAX).to_restarting(String::new(), false, START);
        assert_eq!(saturated.get_backoff(), MAX_BACKOFF);
    }

    #[test]
    fn only_a_restarting_job_must_stay_healthy_before_it_is_running() {
        let failed = LocalJobState::Failed { since: START, cause: "invalid".into() };
        for (state, healthy_ms, expected_ms) in [
            (LocalJobState::Starting { since: START }, 0, Some(0)),
            (build_restarting_state(1), 400, Some(600)),
            (build_restarting_state(1), 1500, Some(0)),
            (failed, 9000, None),
        ] {
            let actual = state.get_time_until_running(Duration::from_millis(healthy_ms));
            assert_eq!(actual, expected_ms.map(Duration::from_millis));
        }
    }
}
