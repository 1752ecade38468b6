//! Parses librdkafka's statistics reports. Field names are those of its STATISTICS.md.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;

use crate::broker::ClientStatistics;

#[derive(Deserialize)]
struct StatisticsReport {
    tx_bytes: u64,
    rx_bytes: u64,
    brokers: HashMap<String, BrokerStatistics>,
    cgrp: Option<GroupStatistics>,
}

#[derive(Deserialize)]
struct BrokerStatistics {
    txretries: u64,
    req_timeouts: u64,
    disconnects: u64,
    /// In microseconds.
    rtt: WindowStatistics,
    /// In milliseconds.
    throttle: WindowStatistics,
}

#[derive(Deserialize)]
struct WindowStatistics {
    max: u64,
}

#[derive(Deserialize)]
struct GroupStatistics {
    rebalance_cnt: u64,
}

/// Converts a client's cumulative counters into deltas.
#[derive(Default)]
pub struct StatisticsTracker {
    previous: ClientStatistics,
    latest: Option<ClientStatistics>,
}

impl StatisticsTracker {
    pub fn record_report(&mut self, json: &[u8]) {
        let Ok(report) = serde_json::from_slice::<StatisticsReport>(json) else {
            return tracing::debug!(target: "librdkafka", "cannot parse the statistics report");
        };
        let per_broker = |get_value: fn(&BrokerStatistics) -> u64| report.brokers.values().map(get_value);
        self.latest = Some(ClientStatistics {
            sent_bytes: report.tx_bytes,
            received_bytes: report.rx_bytes,
            retries: per_broker(|broker| broker.txretries).sum(),
            timeouts: per_broker(|broker| broker.req_timeouts).sum(),
            disconnects: per_broker(|broker| broker.disconnects).sum(),
            rebalances: report.cgrp.as_ref().map_or(0, |group| group.rebalance_cnt),
            max_round_trip_time: Duration::from_micros(per_broker(|broker| broker.rtt.max).max().unwrap_or(0)),
            max_throttle_time: Duration::from_millis(per_broker(|broker| broker.throttle.max).max().unwrap_or(0)),
        });
    }

    pub fn take_delta(&mut self) -> Option<ClientStatistics> {
        let latest = self.latest.take()?;
        // Saturating, because a broker's counters disappear when it leaves the cluster.
        let previous = std::mem::replace(&mut self.previous, latest);
        Some(latest.combine_counters(&previous, u64::saturating_sub))
    }
}
