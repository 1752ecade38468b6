//! Metrics and traces of running jobs.

pub mod metrics;
pub mod traces;
