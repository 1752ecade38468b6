//! `processing-app init`: creates a starter app with a test.

use std::path::PathBuf;

use crate::app_config::AppFiles;
use crate::cli::{UsageError, print_stderr};

macro_rules! starter_files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../apps/starter/", $name)))),*] };
}

const STARTER_FILES: [(&str, &str); 4] = starter_files!(
    "processing-conf.json",
    "summarize.jslt",
    "tests/orders.events.jsonl",
    "tests/orders.expected.jsonl"
);

#[derive(clap::Args)]
pub struct InitCommand {
    /// The output directory; it is created if it does not exist
    #[arg(long, value_name = "DIR")]
    directory: PathBuf,
}

impl InitCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let mut paths = STARTER_FILES.iter().map(|(name, _)| self.directory.join(name));
        if let Some(existing) = paths.find(|path| path.symlink_metadata().is_ok()) {
            return Err(UsageError(format!("{} already exists; choose another directory", existing.display())).into());
        }
        AppFiles::from_files(STARTER_FILES)?.write_dir(&self.directory)?;
        let directory = self.directory.display();
        print_stderr(format_args!(
            "Wrote an app to {directory}. Try it:\n  management-cli processing-app test --directory={directory}"
        ));
        Ok(())
    }
}
