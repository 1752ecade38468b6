//! Compiles the deployed version of each app once per epoch.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::model::JobError;
use crate::plan::Plan;
use crate::registry::{App, Registry};
use crate::runtime::RuntimeSettings;

struct CachedPlan {
    epoch: u64,
    /// Compile errors are cached too. Errors in reading the files are not.
    result: OnceLock<Result<Arc<Plan>, JobError>>,
}

/// Keyed by app id.
#[derive(Default)]
pub struct PlanCache(Mutex<HashMap<String, Arc<CachedPlan>>>);

impl PlanCache {
    /// Can fail although the deploy succeeded, because limits and keys can differ between servers.
    pub fn get_or_compile(
        &self,
        registry: &Registry,
        settings: &RuntimeSettings,
        app: &App,
    ) -> Result<Arc<Plan>, JobError> {
        let version = (app.require_deployment())
            .and_then(|deployment| app.get_version(deployment.version))
            .map_err(|rejection| JobError::Internal(rejection.to_string()))?;
        let entry = self.get_entry(app);
        if let Some(result) = entry.result.get() {
            return result.clone();
        }
        let files = registry.read_files(version)?;
        let compile = || {
            let plan = Plan::compile(&files, &settings.limits, settings.hash_key.as_deref());
            plan.map(Arc::new).map_err(|diagnostics| {
                let number = version.number;
                JobError::Misconfigured(format!("version {number} does not compile on this server:\n{diagnostics}"))
            })
        };
        entry.result.get_or_init(compile).clone()
    }

    pub fn retain_deployed(&self, apps: &[Arc<App>]) {
        let is_deployed = |id: &str| apps.iter().any(|app| app.id == id && app.deployment.is_some());
        self.0.lock().retain(|id, _| is_deployed(id));
    }

    /// A caller with a stale `app` gets a temporary entry, so that it does not evict the newer plan.
    fn get_entry(&self, app: &App) -> Arc<CachedPlan> {
        let create_entry = || Arc::new(CachedPlan { epoch: app.epoch, result: OnceLock::new() });
        let mut entries = self.0.lock();
        let entry = entries.entry(app.id.clone()).or_insert_with(create_entry);
        if entry.epoch < app.epoch {
            *entry = create_entry();
        }
        if entry.epoch == app.epoch { entry.clone() } else { create_entry() }
    }
}
