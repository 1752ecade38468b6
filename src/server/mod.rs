//! The HTTP server: its configuration, authentication, routes, startup and shutdown.

mod auth;
pub mod config;
pub(crate) mod home;
mod lifecycle;
mod listener;
mod metrics;
mod routes;
mod startup;
mod streams;

pub use home::{HomeDirectory, ServerLogin};
pub use lifecycle::serve;
pub use startup::StartupApp;
