//! Stateful operations, savepoints and stored formats.

pub mod contexts;
pub mod savepoints;
pub mod stored_formats;
