//! Delivery guarantees through crashes, rebalances and outages.

pub mod cluster;
pub mod exactly_once;
pub mod exactly_once_state;
pub mod kafka_outage;
