//! Deploys a version of an app: `deploy`, `rollback` and `apply`.

use super::{DeployKind, DeployOutcome, DeployRequest};
use crate::admin::Admin;
use crate::admin::apps::get_version_or_latest;
use crate::api::{ApiError, ApplyResponse, DeployResponse, EgressSummary, ErrorCode, ImportResponse};
use crate::app_config::AppFiles;
use crate::model::split_topic_name;
use crate::plan::{self, Plan};
use crate::registry::{App, validate_app_name};

impl Admin {
    /// Deploys `version`, by default the latest, and waits until it runs or fails.
    pub fn deploy_app(&self, name: &str, version: Option<u32>, drop_state: bool) -> Result<DeployResponse, ApiError> {
        let app = self.registry.get_app(name)?;
        let version = get_version_or_latest(&app, version)?.number;
        let plan = self.get_plan(&app, version)?;
        let request = DeployRequest {
            kind: DeployKind::Version { is_dry_run: false },
            name,
            app: Some(&app),
            plan: &plan,
            drop_state,
        };
        let outcome = self.execute_deploy(&request, |command| {
            command.version = version;
            Ok(app.clone())
        })?;
        Ok(DeployResponse { job: Some(self.wait_for_job(name)?), ..build_response(outcome, version, &plan) })
    }

    /// Deploys `version`, by default the one that ran before the deployed version.
    pub fn rollback_app(&self, name: &str, version: Option<u32>, drop_state: bool) -> Result<DeployResponse, ApiError> {
        if version.is_some() {
            return self.deploy_app(name, version, drop_state);
        }
        let app = self.registry.get_app(name)?;
        let deployed_version = app.require_deployment()?.version;
        let Some(previous_version) = app.get_previous_version() else {
            let message = format!("app {name:?} ran no version before {deployed_version}; choose one with --version");
            return Err(ApiError::new(ErrorCode::Conflict, message));
        };
        self.deploy_app(name, Some(previous_version), drop_state)
    }

    /// Creates the app, imports `files` and deploys them, skipping what is up to date. Does not wait for the job.
    pub fn apply_app(
        &self,
        name: &str,
        files: &AppFiles,
        drop_state: bool,
        is_dry_run: bool,
    ) -> Result<ApplyResponse, ApiError> {
        validate_app_name(name)?;
        let plan = self.compile_app(files)?;
        let app = self.find_app(name)?;
        let (app, warnings) = (app.as_deref(), plan.warnings.to_string());
        if let Some(version) = app.and_then(|app| find_deployed_version(app, files)) {
            let imported = ImportResponse { version, changed: false, warnings };
            return Ok(ApplyResponse { created: false, imported, deployed: None });
        }

        // A dry run reports these predictions. Otherwise the registry's results replace them.
        let (mut created, (mut version, mut changed)) = (app.is_none(), predict_import(app, files));
        let request = DeployRequest { kind: DeployKind::Version { is_dry_run }, name, app, plan: &plan, drop_state };
        let outcome = self.execute_deploy(&request, |command| {
            created = self.registry.create_app(name)?;
            (version, changed) = self.registry.import_version(name, files)?;
            command.version = version;
            Ok(self.registry.get_app(name)?)
        })?;
        Ok(ApplyResponse {
            created,
            imported: ImportResponse { version, changed, warnings },
            deployed: Some(build_response(outcome, version, &plan)),
        })
    }
}

fn build_response(outcome: DeployOutcome, version: u32, plan: &Plan) -> DeployResponse {
    let egresses = plan.egresses.iter().map(|egress| {
        // Only topics on the server's own cluster are written in the job's transaction.
        let is_transactional =
            egress.topic().is_some() && egress.remote_cluster().is_none() && !plan.settings.is_at_least_once;
        EgressSummary {
            uid: egress.uid.clone(),
            topic: egress.topic().map(|topic| split_topic_name(topic).1.into()),
            index: egress.search_index().map(|index| index.name.clone()),
            connection: match &egress.destination {
                plan::Destination::Topic(_) => egress.remote_cluster().map(String::from),
                plan::Destination::SearchIndex(_) => None,
                plan::Destination::Http(endpoint) => Some(endpoint.connection.clone()),
            },
            guarantee: if is_transactional { "EXACTLY_ONCE" } else { "AT_LEAST_ONCE" }.into(),
        }
    });
    DeployResponse {
        version,
        created_topics: outcome.created_topics,
        created_indices: outcome.created_indices,
        dropped_state: outcome.dropped_state,
        initial_lag: outcome.offsets.initial_lag,
        unmatched_patterns: outcome.offsets.unmatched_patterns,
        egresses: egresses.collect(),
        job: None,
    }
}

/// The number of the deployed version, if it consists of exactly `files`.
fn find_deployed_version(app: &App, files: &AppFiles) -> Option<u32> {
    let deployed = app.get_version(app.deployment.as_ref()?.version).ok()?;
    (app.find_version_with_files(files)?.archive == deployed.archive).then_some(deployed.number)
}

/// The version number that importing `files` would return, and whether that version would be new.
fn predict_import(app: Option<&App>, files: &AppFiles) -> (u32, bool) {
    let latest_number = app.and_then(|app| app.versions.last()).map_or(0, |version| version.number);
    let identical_version = app.and_then(|app| app.find_version_with_files(files));
    let is_new = identical_version.is_none_or(|version| version.number != latest_number);
    (latest_number + u32::from(is_new), is_new)
}
