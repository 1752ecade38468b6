//! Savepoints: consistent snapshots of a job's offsets, summaries and pending retries, each in one file.

mod restore;
mod snapshot;
