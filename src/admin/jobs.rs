//! Lists, cancels, resumes and undeploys jobs, and waits for a change to take effect.

use std::sync::Arc;

use super::{Admin, PROGRESS_TIMEOUT};
use crate::api::{ApiError, ChangeResponse, JobChangeResponse, JobList, JobReport, Role};
use crate::registry::{App, CommandRejection};
use crate::supervisor::{LocalJobState, wait_until};

/// Fewer consecutive job errors than this are treated as transient, and do not fail a deploy.
const PERSISTENT_ERROR_COUNT: u32 = 3;

fn require_deployed(name: &str, report: Option<JobReport>) -> Result<JobReport, ApiError> {
    Ok(report.ok_or_else(|| CommandRejection::NotDeployed(name.to_owned()))?)
}

impl Admin {
    pub fn list_jobs(&self, role: Role) -> Result<JobList, ApiError> {
        let jobs = self.build_reports_for_role(&self.registry.list_apps()?, role)?;
        Ok(JobList { jobs })
    }

    pub fn describe_job(&self, name: &str, role: Role) -> Result<JobReport, ApiError> {
        let mut reports = self.build_reports_for_role(&[self.registry.get_app(name)?], role)?;
        require_deployed(name, reports.pop())
    }

    pub fn cancel_job(&self, name: &str) -> Result<JobChangeResponse, ApiError> {
        let changed = self.registry.cancel_job(name)?;
        Ok(JobChangeResponse { changed, job: self.wait_for_job(name)? })
    }

    /// Starts a new epoch of the existing deployment, without the validation and provisioning of a deploy.
    pub fn resume_job(&self, name: &str, skip_failed: bool) -> Result<JobChangeResponse, ApiError> {
        let changed = self.registry.resume_job(name, skip_failed)?;
        Ok(JobChangeResponse { changed, job: self.wait_for_job(name)? })
    }

    /// Returns after the workers have stopped.
    pub fn undeploy_app(&self, name: &str) -> Result<ChangeResponse, ApiError> {
        let changed = self.registry.undeploy_app(name)?;
        self.wait_until_converged(name)?;
        Ok(ChangeResponse { changed })
    }

    /// Waits for the last change to take effect, and returns the report that an admin sees.
    pub fn wait_for_job(&self, name: &str) -> Result<JobReport, ApiError> {
        require_deployed(name, self.wait_until_converged(name)?)
    }

    /// Only admins get `error_detail`, since it may quote an event.
    pub(super) fn build_reports_for_role(&self, apps: &[Arc<App>], role: Role) -> Result<Vec<JobReport>, ApiError> {
        let mut reports = self.build_job_reports(apps)?;
        if role != Role::Admin {
            reports.iter_mut().for_each(|report| report.error_detail = None);
        }
        Ok(reports)
    }

    /// A timeout is not an error: the report shows the job's state. `None` if the app is not deployed.
    fn wait_until_converged(&self, name: &str) -> Result<Option<JobReport>, ApiError> {
        let mut app = self.registry.get_app(name)?;
        wait_until(PROGRESS_TIMEOUT, || {
            self.registry.get_cached_app(name).is_none_or(|latest| {
                app = latest;
                self.has_converged(&app)
            })
        });
        Ok(self.build_reports_without_lag_age(&[app])?.pop())
    }

    /// Whether every live server has the job in its desired state, or the job fails persistently.
    fn has_converged(&self, app: &App) -> bool {
        let cluster_status = &self.supervisor.cluster_status;
        let running_epochs = cluster_status.list_running_epochs(&app.id);
        if !app.should_run() {
            return running_epochs.is_empty();
        }
        match cluster_status.get_job_state(app) {
            Some(LocalJobState::Running { .. }) => running_epochs.iter().all(|&epoch| epoch == app.epoch),
            Some(LocalJobState::Restarting { error_count, is_restoring, .. }) => {
                error_count >= PERSISTENT_ERROR_COUNT && !is_restoring
            }
            Some(LocalJobState::Failed { .. }) => true,
            Some(LocalJobState::Starting { .. }) | None => false,
        }
    }
}
