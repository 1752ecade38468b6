//! How a job reads, processes and writes records.

pub mod avro;
pub mod bad_records;
pub mod delivery;
pub mod error_budget;
pub mod error_modes;
pub mod ingress_topics;
pub mod limits;
pub mod remote_cluster;
pub mod start_and_stop;
