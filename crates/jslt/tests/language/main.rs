//! Tests the JSLT language and the JSON module through the crate's public API.

mod errors;
mod generators;
mod harness;
mod json;
mod limits;
mod modules;
mod properties;
mod tables;
