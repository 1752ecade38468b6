//! The commands that change an app, and their validation and state transitions. No I/O.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    App, AppArchive, AppVersion, Cancellation, CommandRejection, Deployment, InvalidatedReplays, OffsetBounds,
    OperationFingerprints, RetryDelayUpdate, StateNamespaces, TopicOffsetsMap, validate_app_name,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RegistryCommand {
    Create {
        id: String,
    },
    Import {
        archive: AppArchive,
    },
    Deploy(DeployCommand),
    Pause {
        until: Option<Timestamp>,
    },
    Undeploy,
    /// If `epoch` is set, the command is ignored in any other epoch.
    Cancel {
        epoch: Option<u64>,
        cause: Cancellation,
    },
    /// Ignored in any other epoch.
    Finish {
        epoch: u64,
    },
    /// Restarts a job in the same epoch, so ingresses stay at their `stopAt`. Invalidates a concurrent `Finish`.
    Reopen,
    Resume {
        skip_failed: bool,
    },
    Delete,
}

/// Starts a new epoch. Resets and restores are also deploy commands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeployCommand {
    pub version: u32,
    pub operations: OperationFingerprints,
    /// Allows dropping the state of removed or changed operations.
    pub drop_state: bool,
    /// If set, replaces the app's namespaces.
    #[serde(rename = "lineages")]
    pub state_namespaces: Option<StateNamespaces>,
    #[serde(rename = "starts")]
    pub start_offsets: TopicOffsetsMap,
    #[serde(rename = "delays", default)]
    pub retry_delays: RetryDelayUpdate,
    #[serde(default)]
    pub bounds: OffsetBounds,
    /// If set, replaces the list in the app's `reset_history`.
    #[serde(rename = "undone")]
    pub invalidated_replays: Option<Vec<InvalidatedReplays>>,
}

impl DeployCommand {
    /// Returns the uids of the operations that lose their state. Fails if there are any without `drop_state`.
    pub fn check_dropped_state(&self, app: &App) -> Result<Vec<String>, CommandRejection> {
        let dropped =
            self.state_namespaces.as_ref().unwrap_or(&app.state_namespaces).find_dropped_uids(&self.operations);
        if dropped.is_empty() || self.drop_state { Ok(dropped) } else { Err(CommandRejection::WouldDropState(dropped)) }
    }

    pub fn resolve_state_namespaces(&self, app: &App) -> StateNamespaces {
        self.state_namespaces.as_ref().unwrap_or(&app.state_namespaces).clone().apply_deploy(&self.operations)
    }
}

impl RegistryCommand {
    /// Validates the command and returns whether it would change `app`, which is `None` if `name` is unknown.
    pub fn check(&self, name: &str, app: Option<&App>) -> Result<bool, CommandRejection> {
        let existing = app.ok_or_else(|| CommandRejection::NoSuchApp(name.to_owned()));
        match self {
            Self::Create { .. } => validate_app_name(name).map(|()| app.is_none()),
            Self::Import { archive } => {
                Ok(!existing?.get_latest_version().is_ok_and(|latest| latest.archive == *archive))
            }
            Self::Deploy(deploy) => {
                let app = existing?;
                app.get_version(deploy.version)?;
                deploy.check_dropped_state(app).map(|_| true)
            }
            Self::Pause { until } => Ok(existing?.require_deployment()?.paused_until != *until),
            Self::Undeploy => Ok(existing?.deployment.is_some()),
            Self::Cancel { epoch, .. } => {
                let app = existing?;
                Ok(app.require_deployment()?.cancellation.is_none() && epoch.is_none_or(|epoch| epoch == app.epoch))
            }
            Self::Finish { epoch } => {
                let app = existing?;
                Ok(app.require_deployment()?.cancellation.is_none() && *epoch == app.epoch)
            }
            Self::Reopen => {
                let deployment = existing?.require_deployment()?;
                Ok(deployment.is_finished || deployment.cancellation.is_none())
            }
            Self::Resume { skip_failed } => {
                let deployment = existing?.require_deployment()?;
                let canceled = (deployment.cancellation.as_ref()).filter(|_| !deployment.is_finished);
                if *skip_failed && canceled.is_none_or(|cause| cause.failed_record.is_none()) {
                    return Err(CommandRejection::NothingToSkip(name.to_owned()));
                }
                Ok(canceled.is_some())
            }
            Self::Delete => existing.map(|_| true),
        }
    }

    /// Applies a command for which [`Self::check`] returned true. Returns `None` if the app is deleted.
    pub fn apply(self, name: &str, app: Option<App>, submitted_at: Timestamp) -> Option<App> {
        if let Self::Create { id } = self {
            return Some(App { name: name.to_owned(), id, created_at: submitted_at, ..App::default() });
        }
        let mut app = app?;
        match self {
            Self::Create { .. } | Self::Delete => return None,
            Self::Import { archive } => {
                let number = app.versions.len() as u32 + 1;
                app.versions.push(AppVersion { number, imported_at: submitted_at, archive });
            }
            Self::Deploy(deploy) => {
                app.epoch += 1;
                // Deploying a lower version rolls back the higher ones.
                app.version_history.retain(|&version| version < deploy.version);
                app.version_history.push(deploy.version);
                app.state_namespaces = deploy.resolve_state_namespaces(&app);
                app.retry_topics.apply_deploy(&deploy.retry_delays);
                app.reset_history.record_reset(app.epoch, &deploy.start_offsets);
                if let Some(invalidated_replays) = deploy.invalidated_replays {
                    app.reset_history.invalidated_replays = invalidated_replays;
                }
                let initial_offsets = deploy.bounds.start_offsets.into_iter();
                let initial_offsets = initial_offsets.filter(|(topic, _)| !app.consumed_sources.contains(topic));
                let start_offsets = initial_offsets.chain(deploy.start_offsets);
                app.start_offsets.extend(start_offsets.map(|(topic, offsets)| (topic, (app.epoch, offsets))));
                app.consumed_sources.extend(deploy.bounds.sources);
                app.deployment = Some(Deployment {
                    is_finished: false,
                    stop_offsets: deploy.bounds.stop_offsets,
                    version: deploy.version,
                    paused_until: None,
                    changed_at: submitted_at,
                    cancellation: None,
                    skipped_records: Vec::new(),
                });
            }
            Self::Pause { until } => app.deployment.as_mut()?.paused_until = until,
            Self::Undeploy => app.deployment = None,
            Self::Cancel { cause, .. } => {
                let deployment = app.deployment.as_mut()?;
                (deployment.cancellation, deployment.changed_at) = (Some(cause), submitted_at);
            }
            Self::Finish { .. } => {
                let deployment = app.deployment.as_mut()?;
                (deployment.is_finished, deployment.changed_at) = (true, submitted_at);
                deployment.cancellation =
                    Some(Cancellation { message: "it has reached `stopAt`".into(), detail: None, failed_record: None });
            }
            Self::Reopen => {
                let deployment = app.deployment.as_mut()?;
                (deployment.is_finished, deployment.cancellation, deployment.changed_at) = (false, None, submitted_at);
            }
            Self::Resume { skip_failed } => {
                app.epoch += 1;
                let deployment = app.deployment.as_mut()?;
                deployment.changed_at = submitted_at;
                let failed_record = deployment.cancellation.take().and_then(|cause| cause.failed_record);
                if let Some(coordinates) = failed_record.filter(|_| skip_failed) {
                    // Keep the entries of other partitions, whose records may not have been skipped yet.
                    deployment.skipped_records.retain(|earlier| earlier.partition != coordinates.partition);
                    deployment.skipped_records.push(coordinates);
                }
            }
        }
        Some(app)
    }
}

#[cfg(test)]
mod tests;
