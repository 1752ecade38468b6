//! Errors that fail a job, as opposed to a single record.

use std::fmt::Display;

/// An error that no single event caused. The job retries, and never skips or dead-letters an event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    #[error("topic {0:?} does not exist; create it, or deploy the app again")]
    MissingTopic(String),
    /// `operation` is the name of the missing ACL operation.
    #[error("the Kafka user lacks the ACL {operation} on topic {topic:?}; docs/security.md lists all that it needs")]
    Forbidden { operation: String, topic: String },
    /// A broker, a service or the disk failed or timed out. A retry may succeed.
    #[error("{0}")]
    Unavailable(String),
    /// A setting, a permission or a topic is wrong. Retries fail until an operator fixes it.
    #[error("{0}")]
    Misconfigured(String),
    /// Stored data cannot be decoded, or has a newer format version.
    #[error("{0}")]
    Corrupt(String),
    /// Another worker or a later deployment owns the partition or the transactional id.
    #[error("{0}")]
    Fenced(String),
    /// A bug, such as a panic in a worker.
    #[error("{0}")]
    Internal(String),
}

impl JobError {
    /// Prefixes the message with `context`. `MissingTopic` and `Forbidden` become `Misconfigured`.
    pub fn with_context(self, context: impl Display) -> Self {
        let message = format!("{context}: {self}");
        match self {
            Self::MissingTopic(_) | Self::Forbidden { .. } | Self::Misconfigured(_) => Self::Misconfigured(message),
            Self::Unavailable(_) => Self::Unavailable(message),
            Self::Corrupt(_) => Self::Corrupt(message),
            Self::Fenced(_) => Self::Fenced(message),
            Self::Internal(_) => Self::Internal(message),
        }
    }
}
