//! The deploy sequence, through which deploy, rollback, apply, reset and restore start a new epoch.

mod offsets;
mod provision;
mod reset;
mod versions;

use std::sync::Arc;

use self::offsets::ResolvedOffsets;
pub(super) use self::offsets::{parse_offset_spec, parse_timestamp_ms};
use super::{Admin, PROGRESS_TIMEOUT};
use crate::api::ApiError;
use crate::model::JobError;
use crate::plan::Plan;
use crate::registry::{App, CommandRejection, DeployCommand, StateNamespaces};
use crate::sink::search::setup;
use crate::supervisor::wait_until;

/// Determines what is validated and created before the deploy command is submitted to the registry.
#[derive(Clone, Copy)]
pub(super) enum DeployKind {
    /// Validates the plan, and creates its indices and topics. A dry run only lists them, and ends there.
    Version { is_dry_run: bool },
    /// Validates the plan, and creates its topics, and its indices if the app is not deployed.
    Restore,
    /// The plan is deployed already, so nothing is validated or created.
    Reset,
}

pub(super) struct DeployRequest<'a> {
    pub kind: DeployKind,
    pub name: &'a str,
    /// `None` if `apply` has yet to create the app.
    pub app: Option<&'a App>,
    pub plan: &'a Plan,
    /// Whether summaries that `plan` cannot use may be dropped.
    pub drop_state: bool,
}

#[derive(Default)]
pub(super) struct DeployOutcome {
    created_topics: Vec<String>,
    created_indices: Vec<String>,
    /// The uids of the operations whose summaries were dropped.
    pub dropped_state: Vec<String>,
    /// As resolved during validation, before missing topics were created.
    offsets: ResolvedOffsets,
}

impl Admin {
    /// `complete_command` runs after the plan's topics exist. It sets the command's version and any start
    /// offsets or state, and returns the app that the command applies to.
    pub(super) fn execute_deploy(
        &self,
        request: &DeployRequest,
        complete_command: impl FnOnce(&mut DeployCommand) -> Result<Arc<App>, ApiError>,
    ) -> Result<DeployOutcome, ApiError> {
        let DeployRequest { kind, name, app, plan, drop_state } = *request;
        let fingerprints =
            plan.operations.iter().map(|operation| (operation.uid.clone(), operation.fingerprint.clone()));
        let mut command = DeployCommand { operations: fingerprints.collect(), drop_state, ..DeployCommand::default() };
        let mut outcome = DeployOutcome::default();
        let create_indices =
            |is_dry_run| setup::create_indices(name, plan, &self.server.settings.search_connections, is_dry_run);
        match kind {
            DeployKind::Version { is_dry_run } => {
                // Validate first, so that a rejected deploy causes no index rollover and no import.
                self.check_connections(plan)?;
                if let Some(app) = app {
                    outcome.dropped_state = command.check_dropped_state(app)?;
                    self.check_changelog_exists(app, &mut command)?;
                }
                outcome.offsets = self.resolve_offsets(app, plan, &command.start_offsets)?;
                outcome.created_indices = create_indices(is_dry_run)?;
                if is_dry_run {
                    outcome.created_topics = self.list_missing_topics(plan)?;
                    return Ok(outcome);
                }
                outcome.created_topics = self.create_missing_topics(plan)?;
            }
            DeployKind::Restore => {
                self.check_connections(plan)?;
                if app.is_none_or(|app| app.deployment.is_none()) {
                    outcome.created_indices = create_indices(false)?;
                }
                outcome.created_topics = self.create_missing_topics(plan)?;
            }
            DeployKind::Reset => {}
        }
        let app = complete_command(&mut command)?;
        outcome.dropped_state = self.start_epoch(&app, plan, command)?;
        Ok(outcome)
    }

    fn check_connections(&self, plan: &Plan) -> Result<(), ApiError> {
        let search_connections = &self.server.settings.search_connections;
        (self.multi_cluster_broker.check_connections(plan.output_topics()))
            .and_then(|()| {
                plan.search_indices().try_for_each(|index| search_connections.get(&index.connection).map(drop))
            })
            .and_then(|()| self.server.settings.http_connections.validate_plan(plan))
            .and_then(|()| self.schemas.check_configured(plan))
            .map_err(ApiError::invalid)
    }

    /// Fails if `command` keeps summaries whose changelog is missing. With `drop_state`, starts a new generation instead.
    fn check_changelog_exists(&self, app: &App, command: &mut DeployCommand) -> Result<(), ApiError> {
        if app.state_namespaces.by_uid.is_empty() || command.state_namespaces.is_some() {
            return Ok(());
        }
        let changelog = self.server.internal_names(app).changelog_topic(app.state_namespaces.generation);
        match self.broker.describe_topic(&changelog) {
            Err(JobError::MissingTopic(_)) if command.drop_state => {
                command.state_namespaces = Some(StateNamespaces::with_random_generation())
            }
            Err(JobError::MissingTopic(_)) => return Err(CommandRejection::StateLost(changelog).into()),
            result => _ = result?,
        }
        Ok(())
    }

    /// Creates the job's internal topics, submits `command`, and deletes the state topics that it replaces.
    /// Returns the uids of the operations whose summaries were dropped.
    fn start_epoch(&self, app: &App, plan: &Plan, mut command: DeployCommand) -> Result<Vec<String>, ApiError> {
        let (previous_generation, has_state) =
            (app.state_namespaces.generation, !app.state_namespaces.by_uid.is_empty());
        self.check_changelog_exists(app, &mut command)?;
        let dropped_state = command.check_dropped_state(app)?;
        command.bounds = self.resolve_offsets(Some(app), plan, &command.start_offsets)?.bounds;
        let generation = command.resolve_state_namespaces(app).generation;
        if !plan.operations.is_empty() {
            self.ensure_state_topics(app, plan, generation)?;
        }
        self.ensure_retry_topics(app, plan, &mut command.retry_delays)?;
        self.registry.deploy_app(&app.name, command)?;
        if has_state && generation != previous_generation {
            wait_until(PROGRESS_TIMEOUT, || {
                let running_epochs = self.supervisor.cluster_status.list_running_epochs(&app.id);
                running_epochs.iter().all(|&epoch| epoch > app.epoch)
            });
            self.delete_state_topics(app, previous_generation);
        }
        Ok(dropped_state)
    }
}
