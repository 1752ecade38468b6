//! The HTTP sink.
//!
//! A worker's [`HttpSink`] has one dispatcher per egress, which preserves the order of each key and retries
//! job errors. All dispatchers of an egress on a server share one [`ConcurrencyLimiter`].

mod classify;
mod connection;
mod dispatcher;
mod keyed_queue;
mod limiter;
mod sink;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::plan::EgressId;

pub use connection::{HttpSinkConnection, HttpSinkConnections};
pub use limiter::{ConcurrencyLimiter, SuccessTimes};
pub use sink::HttpSink;

/// The retry progress of one request. It is stored in retry topic records.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RetryState {
    /// The number of retry delays used so far.
    #[serde(rename = "retries")]
    pub retry_count: usize,
    /// The earliest time to send the request, in epoch milliseconds.
    #[serde(rename = "due")]
    pub due_at_ms: i64,
    /// The time of the first ambiguous failure, in epoch microseconds.
    #[serde(rename = "first_failed")]
    pub first_failed_at_us: Option<i64>,
}

/// An owned [`super::router::SinkRecord`].
pub struct HttpCall {
    sequence_number: u64,
    egress_id: EgressId,
    result_index: usize,
    /// Calls with the same hash are sent in order. `None` if the record has no key.
    key_hash: Option<u64>,
    pub body: Bytes,
    pub request_metadata: Box<[u8]>,
    pub retry_state: RetryState,
}
