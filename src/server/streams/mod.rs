//! Streamed request and response bodies: JSON Lines, and the binary record batches of the CLI.

pub mod consume;
pub mod json_lines;
pub mod produce;
