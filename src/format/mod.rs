//! Converts bytes to and from JSON and records. Only `event_file` reads a file.

pub mod avro;
pub mod event_file;
pub mod record_batch;
