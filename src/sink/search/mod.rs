//! The OpenSearch and Elasticsearch sink.
//!
//! [`setup`] creates indices at deploy time. A worker's [`SearchSink`] partitions documents by id among bulk
//! workers. Each has one request in flight, which preserves the write order of an id.

mod aliases;
mod batch;
mod bulk;
mod bulk_worker;
mod classify;
mod connection;
pub mod setup;
mod sink;

pub use batch::IndexWriteKind;
pub use connection::SearchConnections;
pub use sink::SearchSink;

/// Computes a document's external version, so that the later write wins in any arrival order. `time_ms` is in the
/// high bits because offsets are not comparable across partitions. A replay reads both from its dead letter.
pub fn compute_version(time_ms: i64, offset: i64) -> i64 {
    (time_ms.max(0) << 20).saturating_add(offset)
}
