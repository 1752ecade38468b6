//! Errors for commands that are invalid in an app's current state.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandRejection {
    #[error(
        "{0:?} is not a valid app name: use up to 128 letters, digits, '.', '_' and '-', \
         with '/' between parts that start with a letter, a digit or '_'"
    )]
    InvalidName(String),
    #[error("there is no app {0:?}; see `processing-app list`, or create it with `processing-app create`")]
    NoSuchApp(String),
    #[error("app {0:?} has no files yet; run `processing-conf import` first")]
    NothingImported(String),
    #[error("app {0:?} has no version {1}; `processing-app describe` lists its versions")]
    NoSuchVersion(String, u32),
    #[error("app {0:?} is not deployed; run `processing-app deploy`")]
    NotDeployed(String),
    #[error("no event has canceled the job of {0:?}, so there is none to skip; omit --skip-failed")]
    NothingToSkip(String),
    #[error(
        "this version removes {}, or changes the `correlationPath` or `type`, so the stored summaries \
         would be lost; revert that change, or add --drop-state",
        .0.join(", ")
    )]
    WouldDropState(Vec<String>),
    #[error(
        "topic {0:?}, which stored the app's summaries, no longer exists; restore a savepoint, or add --drop-state \
         to continue without them"
    )]
    StateLost(String),
    #[error("the summaries would count the reprocessed events twice; add --drop-state")]
    WouldCountTwice,
    #[error(
        "the job of {0:?} has unprocessed events and is making no progress; \
         see `processing-jobs describe`, and take the savepoint once it runs"
    )]
    NotDrained(String),
    #[error("app {0:?} was deployed again during the savepoint; take another")]
    ConcurrentDeploy(String),
    /// `startFrom` or `stopAt` refers to a position that the topic does not have.
    #[error("{0}")]
    OutOfBounds(String),
}
