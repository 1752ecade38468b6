//! `processing-conf import` and `export`: uploads and downloads an app's files.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::{EncodedAppFiles, ImportResponse, NameQuery, VersionQuery, paths};
use crate::app_config::AppFiles;
use crate::cli::remote::client::ApiClient;
use crate::cli::remote::display::{format_count, print_if_json};
use crate::cli::{OutputFormat, UsageError, print_stderr};
use crate::plan::Plan;

#[derive(Subcommand)]
pub enum RemoteConfCommand {
    /// Validate a directory and store it as the app's next version; the job is not affected
    Import(ImportArgs),
    /// Write a version's files to a directory, byte for byte
    Export {
        #[command(flatten)]
        app: NameQuery,
        /// The output directory
        #[arg(long)]
        directory: PathBuf,
        /// The version to export [default: the latest]
        #[arg(long, value_name = "NUMBER")]
        version: Option<u32>,
        /// Overwrite existing files that have different content
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct ImportArgs {
    #[command(flatten)]
    app: NameQuery,
    /// The directory that contains processing-conf.json
    #[arg(long)]
    directory: PathBuf,
}

impl RemoteConfCommand {
    pub fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        let client = ApiClient::discover()?;
        match self {
            Self::Import(arguments) => arguments.run(&client, output),
            Self::Export { app, directory, version, force } => {
                let query = VersionQuery { name: app.name, version };
                let files = client.get::<EncodedAppFiles>(paths::APPS_EXPORT, &query)?.into_files()?;
                let would_be_overwritten = |(name, bytes): &(&str, &[u8])| {
                    std::fs::read(directory.join(name)).is_ok_and(|existing| existing != *bytes)
                };
                if !force && let Some((name, _)) = files.iter().find(would_be_overwritten) {
                    anyhow::bail!(
                        "{:?} has other content, so nothing was written; export to another directory, \
                         or replace such files with --force",
                        directory.join(name)
                    );
                }
                // Not propagated as an `AppFilesError`, which would exit with the code for an invalid app.
                files.write_dir(&directory).map_err(|error| anyhow::anyhow!("{error}"))?;
                let count = format_count(files.iter().count() as u64, "file");
                print_stderr(format_args!("Exported {count} to {}.", directory.display()));
                Ok(())
            }
        }
    }
}

impl ImportArgs {
    pub fn run(self, client: &ApiClient, output: OutputFormat) -> anyhow::Result<()> {
        let imported: ImportResponse = upload_app(client, paths::APPS_IMPORT, &self.app, &self.directory)?;
        print_warnings(&imported);
        let (name, version) = (&self.app.name, imported.version);
        print_stderr(if imported.changed {
            format!("Imported version {version} of app {name:?}; `processing-app deploy` runs it.")
        } else {
            format!("Version {version} of app {name:?} has these files already.")
        });
        print_if_json(output, &imported)
    }
}

/// Reads `directory` within the server's limits, and posts its files to `path`.
pub fn upload_app<T: DeserializeOwned>(
    client: &ApiClient,
    path: &str,
    query: &impl Serialize,
    directory: &Path,
) -> anyhow::Result<T> {
    upload_app_with(client, path, query, directory, |request| client.fetch_json_with_spinner(request))
}

/// Like [`upload_app`], but `call` sends the request and reads the response.
pub fn upload_app_with<T>(
    client: &ApiClient,
    path: &str,
    query: &impl Serialize,
    directory: &Path,
    send_request: impl FnOnce(RequestBuilder) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let limits = client.fetch_limits()?;
    let files = AppFiles::read_dir(directory, &limits)?;
    let result =
        send_request(client.build_request(Method::POST, path, query).json(&EncodedAppFiles::from_files(&files)));
    // The server has rejected the app. Compile it locally too, to render the diagnostics as `validate` does.
    if result.as_ref().is_err_and(anyhow::Error::is::<UsageError>) {
        Plan::compile(&files, &limits, Some(b"any key"))?;
    }
    result
}

pub fn print_warnings(imported: &ImportResponse) {
    if !imported.warnings.is_empty() {
        print_stderr(format_args!("{}\n", imported.warnings));
    }
}
