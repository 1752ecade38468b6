//! `server`: loads the configuration and the startup apps, sets up logging, and runs the server.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::UsageError;
use super::logging::{self, LogFormat};
use crate::app_config::AppFiles;
use crate::model::Limits;
use crate::server::config::{ServerConfig, ServerFlags};
use crate::server::{self, StartupApp};

#[derive(clap::Args)]
pub struct ServerArgs {
    #[command(flatten)]
    flags: ServerFlags,
    /// Apply this app at startup, named after its directory, unless these files were imported before
    #[arg(long, value_name = "DIRECTORY")]
    app: Vec<PathBuf>,
    /// The format of the log on standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    log_format: LogFormat,
}

impl ServerArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let config = ServerConfig::load(&self.flags).map_err(|error| UsageError(format!("{error:#}")))?;
        let apps = self.app.iter().map(|directory| read_app(directory, &config.limits));
        let apps: Vec<_> = apps.collect::<anyhow::Result<_>>()?;
        let mut names = HashSet::new();
        if let Some(app) = apps.iter().find(|app| !names.insert(&app.name)) {
            bail!(UsageError(format!("two --app directories are named {:?}; rename one", app.name)));
        }

        logging::init_logging(self.log_format)?;
        for warning in &config.warnings {
            tracing::warn!("{warning}");
        }
        server::serve(config, apps).map_err(super::remote::map_usage_error)
    }
}

fn read_app(directory: &Path, limits: &Limits) -> anyhow::Result<StartupApp> {
    let files = AppFiles::read_dir(directory, limits)?;
    // A symlink keeps its own name; only `.` and `..` need resolving.
    let named_path = if directory.file_name().is_some() { directory.into() } else { directory.canonicalize()? };
    let name = named_path.file_name().and_then(|name| name.to_str());
    let name = name.with_context(|| format!("cannot derive an app name from {}", directory.display()))?;
    Ok(StartupApp { name: name.into(), files })
}
