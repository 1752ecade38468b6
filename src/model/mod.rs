//! The types that every layer shares: records, topics, job errors, limits and the versioned encoding.

pub mod error_budget;
pub mod internal_topics;
mod job_error;
mod limits;
mod record;
mod topic;
pub mod versioned;

pub use job_error::JobError;
pub use limits::*;
pub use record::*;
pub use topic::*;

/// The wall-clock time in epoch milliseconds.
pub fn current_time_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
