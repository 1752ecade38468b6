//! Tracks a job's retry topics. After its delay is removed, a topic is consumed until it is empty. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RetryTopicUsage {
    /// Permanently empty. Its committed counts still contribute to the job's totals.
    Retired,
    /// Written only by earlier app versions.
    Draining,
    Active,
}

/// Keyed by delay in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RetryTopicRegistry(BTreeMap<i64, RetryTopicUsage>);

/// The retry delays of a deploy, in milliseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RetryDelayUpdate {
    /// The delays that the deployed version uses.
    #[serde(rename = "written")]
    pub active: BTreeSet<i64>,
    /// The draining delays whose topics were found empty.
    pub drained: BTreeSet<i64>,
}

impl RetryTopicRegistry {
    /// Returns the delays whose usage is at least `min_usage`.
    pub fn list_delays(&self, min_usage: RetryTopicUsage) -> impl Iterator<Item = i64> {
        let matching = self.0.iter().filter(move |(_, usage)| **usage >= min_usage);
        matching.map(|(delay, _)| *delay)
    }

    pub(super) fn apply_deploy(&mut self, delays: &RetryDelayUpdate) {
        for (delay, usage) in &mut self.0 {
            *usage = match *usage {
                // The previous version may write to the topic until its workers stop.
                RetryTopicUsage::Active => RetryTopicUsage::Draining,
                RetryTopicUsage::Draining if !delays.drained.contains(delay) => RetryTopicUsage::Draining,
                _ => RetryTopicUsage::Retired,
            };
        }
        (self.0).extend(delays.active.iter().map(|&delay| (delay, RetryTopicUsage::Active)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_delay_is_consumed_until_drained() {
        let mut retry_topics = RetryTopicRegistry::default();
        for (active, drained, consumed) in [
            (&[1, 2][..], &[][..], &[1, 2][..]),
            (&[2], &[1], &[1, 2]),
            (&[3], &[], &[1, 2, 3]),
            (&[2, 3], &[1, 2], &[2, 3]),
        ] {
            retry_topics.apply_deploy(&RetryDelayUpdate {
                active: active.iter().copied().collect(),
                drained: drained.iter().copied().collect(),
            });
            assert_eq!(Vec::from_iter(retry_topics.list_delays(RetryTopicUsage::Active)), active);
            assert_eq!(Vec::from_iter(retry_topics.list_delays(RetryTopicUsage::Draining)), consumed);
        }
        assert_eq!(retry_topics.list_delays(RetryTopicUsage::Retired).count(), 3);
    }
}
