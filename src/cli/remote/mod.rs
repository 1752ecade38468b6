//! The commands that call a server's API.

mod apps;
mod client;
mod dead_letters;
mod display;
mod env;
mod jobs;
mod kafka;
mod stream;

pub use apps::{RemoteAppCommand, RemoteConfCommand};
pub use dead_letters::DeadLettersCommand;
pub use env::EnvCommand;
pub use jobs::JobsCommand;
pub use kafka::KafkaCommand;

use super::UsageError;
use crate::api::{ApiError, ErrorCode};

/// Converts the API's `invalid` error to a usage error, which exits with code 2.
pub fn map_usage_error(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(ApiError { code: ErrorCode::Invalid, .. }) => UsageError(format!("{error:#}")).into(),
        _ => error,
    }
}
