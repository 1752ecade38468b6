//! The API's error type: a code from a closed set, and a message for the user.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::app_config::Diagnostics;
use crate::broker::ProduceError;
use crate::model::JobError;
use crate::registry::{CommandRejection, RegistryError};
use crate::sink::search::setup::IndexSetupError;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: ApiError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    Conflict,
    TooLarge,
    Unavailable,
    Internal,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error, ToSchema)]
#[error("{message}")]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: String,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorCode::Invalid, message)
    }
}

impl From<JobError> for ApiError {
    fn from(error: JobError) -> Self {
        match error {
            JobError::MissingTopic(topic) => Self::new(
                ErrorCode::NotFound,
                format!(
                    "topic {topic:?} does not exist; see `kafka topics list`, or create it with `kafka topics create`"
                ),
            ),
            other => Self::new(ErrorCode::Unavailable, other.to_string()),
        }
    }
}

impl From<IndexSetupError> for ApiError {
    fn from(error: IndexSetupError) -> Self {
        match error {
            IndexSetupError::Job(error) => error.into(),
            IndexSetupError::Invalid(cause) => Self::invalid(cause),
        }
    }
}

impl From<ProduceError> for ApiError {
    fn from(error: ProduceError) -> Self {
        match error {
            ProduceError::Job(error) => error.into(),
            ProduceError::Rejected { .. } => Self::new(ErrorCode::Conflict, error),
            ProduceError::Rebalanced(_) => Self::new(ErrorCode::Unavailable, error),
        }
    }
}

impl From<CommandRejection> for ApiError {
    fn from(rejection: CommandRejection) -> Self {
        let code = match rejection {
            CommandRejection::InvalidName(_) => ErrorCode::Invalid,
            CommandRejection::NoSuchApp(_) | CommandRejection::NoSuchVersion(..) => ErrorCode::NotFound,
            CommandRejection::NothingImported(_)
            | CommandRejection::NotDeployed(_)
            | CommandRejection::NothingToSkip(_)
            | CommandRejection::WouldDropState(_)
            | CommandRejection::StateLost(_)
            | CommandRejection::WouldCountTwice
            | CommandRejection::NotDrained(_)
            | CommandRejection::OutOfBounds(_)
            | CommandRejection::ConcurrentDeploy(_) => ErrorCode::Conflict,
        };
        Self::new(code, rejection)
    }
}

impl From<RegistryError> for ApiError {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::Rejected(rejection) => rejection.into(),
            RegistryError::Job(error) => error.into(),
        }
    }
}

impl From<Diagnostics> for ApiError {
    fn from(diagnostics: Diagnostics) -> Self {
        Self::invalid(format!("the app is not valid\n\n{diagnostics}"))
    }
}
