//! Millrace, a stream processor for Kafka. `docs/architecture.md` describes the modules and their layers.

pub mod admin;
pub mod api;
pub mod app_config;
pub mod broker;
pub mod cli;
pub mod expr;
pub mod format;
pub mod http_client;
pub mod local;
pub mod model;
pub mod pipeline;
pub mod plan;
pub mod processors;
pub mod registry;
pub mod runtime;
pub mod server;
pub mod sink;
pub mod state;
pub mod supervisor;
pub mod telemetry;

#[cfg(test)]
mod golden_tests;
