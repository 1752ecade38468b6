//! Sinks, which write output records to Kafka topics, search indices and HTTP services.

mod backoff;
pub mod http;
pub mod kafka;
pub mod router;
pub mod search;
