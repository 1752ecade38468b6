//! Lists, imports, exports, compiles and deletes apps.

use std::sync::Arc;

use super::{Admin, PROGRESS_TIMEOUT};
use crate::api::{
    ApiError, AppDetail, AppList, AppSummary, ChangeResponse, EncodedAppFiles, ImportResponse, Role, VersionSummary,
};
use crate::app_config::AppFiles;
use crate::model::split_topic_name;
use crate::plan::Plan;
use crate::registry::{App, AppVersion, CommandRejection, RegistryError, RetryTopicUsage};
use crate::supervisor::wait_until;

fn summarize_app(app: &App) -> AppSummary {
    AppSummary {
        name: app.name.clone(),
        created_at: app.created_at,
        latest_version: app.versions.last().map(|version| version.number),
        deployed_version: app.deployment.as_ref().map(|deployment| deployment.version),
        previous_version: app.get_previous_version(),
    }
}

pub(super) fn get_version_or_latest(app: &App, number: Option<u32>) -> Result<&AppVersion, CommandRejection> {
    number.map_or_else(|| app.get_latest_version(), |number| app.get_version(number))
}

impl Admin {
    pub fn list_apps(&self) -> Result<AppList, ApiError> {
        let apps = self.registry.list_apps()?;
        Ok(AppList { apps: apps.iter().map(|app| summarize_app(app)).collect() })
    }

    pub fn describe_app(&self, app_name: &str, role: Role) -> Result<AppDetail, ApiError> {
        let app = self.registry.get_app(app_name)?;
        let versions = app.versions.iter().map(|version| VersionSummary {
            version: version.number,
            imported_at: version.imported_at,
            digest: version.archive.digest.clone(),
            bytes: version.archive.size_bytes,
        });
        Ok(AppDetail {
            summary: summarize_app(&app),
            versions: versions.collect(),
            job: self.build_reports_for_role(std::slice::from_ref(&app), role)?.pop(),
        })
    }

    pub fn export_app(&self, app_name: &str, version: Option<u32>) -> Result<EncodedAppFiles, ApiError> {
        let app = self.registry.get_app(app_name)?;
        let version = get_version_or_latest(&app, version)?;
        Ok(EncodedAppFiles::from_files(&self.registry.read_files(version)?))
    }

    pub fn import_app(&self, app_name: &str, files: &AppFiles) -> Result<ImportResponse, ApiError> {
        let warnings = self.compile_app(files)?.warnings.to_string();
        let (version, changed) = self.registry.import_version(app_name, files)?;
        Ok(ImportResponse { version, changed, warnings })
    }

    /// Deletes an app and, after its workers have stopped, its consumer groups and internal topics.
    pub fn delete_app(&self, app_name: &str) -> Result<ChangeResponse, ApiError> {
        let app = self.registry.get_app(app_name)?;
        self.registry.delete_app(app_name)?;
        let names = self.server.internal_names(&app);
        // Epoch 0: the app was never deployed, so it has no consumer groups.
        if app.epoch > 0 {
            let cluster_status = &self.supervisor.cluster_status;
            wait_until(PROGRESS_TIMEOUT, || cluster_status.list_running_epochs(&app.id).is_empty());
            self.broker.delete_group(&names.ingest_group())?;
            self.delete_replay_state(&app)?;
        }
        for delay_ms in app.retry_topics.list_delays(RetryTopicUsage::Retired) {
            self.broker.delete_group(&names.retry_group(delay_ms))?;
        }
        if app.state_namespaces != Default::default() || app.retry_topics != Default::default() {
            self.broker.delete_group(&names.aggregate_group())?;
            self.broker.delete_group(&names.outbox_group())?;
            let prefix = names.topic_prefix();
            let topics = self.broker.list_topics()?.into_iter().map(|(topic, _)| topic);
            self.delete_unused_topics(topics.filter(|topic| topic.starts_with(&prefix)));
        }
        Ok(ChangeResponse { changed: true })
    }

    /// Whether `files` are a version of an app that has been deployed at least once.
    pub fn is_previously_applied(&self, app_name: &str, files: &AppFiles) -> Result<bool, ApiError> {
        let app = self.find_app(app_name)?;
        Ok(app.is_some_and(|app| app.epoch > 0 && app.find_version_with_files(files).is_some()))
    }

    pub(super) fn find_app(&self, name: &str) -> Result<Option<Arc<App>>, ApiError> {
        match self.registry.get_app(name) {
            Err(RegistryError::Rejected(CommandRejection::NoSuchApp(_))) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    pub fn compile_app(&self, files: &AppFiles) -> Result<Plan, ApiError> {
        let plan = Plan::compile(files, &self.limits, self.server.settings.hash_key.as_deref())?;
        self.check_topic_names(&plan)?;
        Ok(plan)
    }

    /// Returns the deployed version's plan from the cache, or compiles any other `version`.
    pub fn get_plan(&self, app: &App, version: u32) -> Result<Arc<Plan>, ApiError> {
        // A version that failed to compile is compiled again, for diagnostics in the API's format.
        if app.require_deployment().is_ok_and(|deployment| deployment.version == version)
            && let Ok(plan) = self.supervisor.get_deployed_plan(app)
        {
            return self.check_topic_names(&plan).map(|()| plan);
        }
        let files = self.registry.read_files(app.get_version(version)?)?;
        self.compile_app(&files).map(Arc::new)
    }

    fn check_topic_names(&self, plan: &Plan) -> Result<(), ApiError> {
        let mut topics = plan.input_topics().chain(plan.output_topics());
        topics.try_for_each(|topic| self.check_writable(split_topic_name(topic).1))
    }
}
