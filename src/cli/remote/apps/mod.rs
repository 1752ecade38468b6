//! `processing-app`: creates, deploys and manages apps on the server.

mod diff;
mod files;

use std::path::PathBuf;

use clap::Subcommand;

pub use self::files::RemoteConfCommand;
use self::files::{ImportArgs, print_warnings, upload_app};
use super::client::ApiClient;
use super::display::{
    escape_control_chars, format_count, format_timestamp, format_value, print_fields, print_if_json, print_line,
    print_response, print_table,
};
use super::jobs;
use crate::api::{
    AppDetail, AppList, ApplyQuery, ApplyResponse, ChangeResponse, DeployQuery, DeployResponse, DiffQuery, NameQuery,
    paths,
};
use crate::cli::{OutputFormat, print_stderr};

#[derive(Subcommand)]
pub enum RemoteAppCommand {
    /// Register an app's name, unless it exists
    Create(NameQuery),
    /// The same as `processing-conf import`
    Import(ImportArgs),
    /// Run the latest version, resuming from the job's committed offsets
    Deploy(DeployQuery),
    /// Create, import and deploy in one step; does nothing if the files are unchanged
    Apply {
        #[command(flatten)]
        query: ApplyQuery,
        /// The directory that contains processing-conf.json
        #[arg(long)]
        directory: PathBuf,
    },
    /// Show how a new version would change the outputs of the most recent events; writes nothing
    Diff {
        #[command(flatten)]
        query: DiffQuery,
        /// The directory that contains the new version's processing-conf.json
        #[arg(long)]
        directory: PathBuf,
    },
    /// List the apps
    List,
    /// Show an app's versions and its job
    Describe(NameQuery),
    /// Stop and remove the job; the app keeps its versions and committed offsets
    Undeploy(NameQuery),
    /// Run an earlier version, resuming from the job's committed offsets
    Rollback {
        #[command(flatten)]
        query: DeployQuery,
        /// The version to run [default: the one that ran before the deployed version]
        #[arg(long, value_name = "NUMBER")]
        version: Option<u32>,
    },
    /// Delete an app with its job, versions, summaries and committed offsets; its topics are kept
    Delete(NameQuery),
}

impl RemoteAppCommand {
    pub fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        let client = ApiClient::discover()?;
        let post_change = |path, query: &NameQuery, changed_message: &str, unchanged_message: &str| {
            let response: ChangeResponse = client.post(path, query)?;
            let message = if response.changed { changed_message } else { unchanged_message };
            print_stderr(format_args!("App {:?} {message}.", query.name));
            print_if_json(output, &response)
        };
        let deploy = |path, query, version| {
            let query = DeployQuery { version, ..query };
            let deployed: DeployResponse = client.post(path, &query)?;
            print_if_json(output, &deployed)?;
            print_deploy_result(&query.name, &deployed, false)
        };
        match self {
            Self::Create(query) => post_change(paths::APPS_CREATE, &query, "is created", "already exists"),
            Self::Import(arguments) => arguments.run(&client, output),
            Self::Deploy(query) => deploy(paths::APPS_DEPLOY, query, None),
            Self::Apply { query, directory } => {
                let applied = upload_app(&client, paths::APPS_APPLY, &query, &directory)?;
                print_if_json(output, &applied)?;
                print_apply_result(&query, &applied)
            }
            Self::Diff { query, directory } => diff::diff_app(&client, &query, &directory, output),
            Self::List => print_response(output, &client.get(paths::APPS_LIST, &())?, print_app_list),
            Self::Describe(query) => {
                print_response(output, &client.get(paths::APPS_DESCRIBE, &query)?, print_app_detail)
            }
            Self::Undeploy(query) => post_change(paths::APPS_UNDEPLOY, &query, "is undeployed", "was not deployed"),
            Self::Rollback { query, version } => deploy(paths::APPS_ROLLBACK, query, version),
            Self::Delete(query) => post_change(paths::APPS_DELETE, &query, "is deleted", "was deleted already"),
        }
    }
}

fn print_apply_result(query: &ApplyQuery, applied: &ApplyResponse) -> anyhow::Result<()> {
    print_warnings(&applied.imported);
    let (name, version) = (&query.name, applied.imported.version);
    let Some(deployed) = &applied.deployed else {
        print_stderr(format_args!("Nothing to do: version {version} of app {name:?} has these files and is deployed."));
        return Ok(());
    };
    let (create_verb, import_verb) =
        if query.dry_run { ("Would create", "Would import") } else { ("Created", "Imported") };
    if applied.created {
        print_stderr(format_args!("{create_verb} app {name:?}."));
    }
    if applied.imported.changed {
        print_stderr(format_args!("{import_verb} version {version}."));
    }
    print_deploy_result(name, deployed, query.dry_run)
}

fn print_deploy_result(name: &str, deployed: &DeployResponse, dry_run: bool) -> anyhow::Result<()> {
    let (create_verb, deploy_verb) = if dry_run { ("Would create", "Would deploy") } else { ("Created", "Deployed") };
    for topic in &deployed.created_topics {
        print_stderr(format_args!("{create_verb} topic {topic:?}."));
    }
    for index in &deployed.created_indices {
        print_stderr(format_args!("{create_verb} index {index:?}."));
    }
    jobs::print_dropped_state(&deployed.dropped_state, dry_run);
    print_stderr(format_args!("{deploy_verb} version {} of app {name:?}.", deployed.version));
    for egress in &deployed.egresses {
        let (action, target) = match (&egress.topic, &egress.index) {
            (Some(_), _) => ("writes topic", &egress.topic),
            (_, Some(_)) => ("writes index", &egress.index),
            _ => ("calls connection", &egress.connection),
        };
        let cluster = egress.topic.as_ref().and(egress.connection.as_ref());
        let cluster = cluster.map_or_else(String::new, |name| format!(" on connection {name:?}"));
        print_stderr(format_args!(
            "  {} {action} {:?}{cluster}: {}",
            escape_control_chars(&egress.uid),
            target.as_deref().unwrap_or_default(),
            egress.guarantee
        ));
    }
    for pattern in &deployed.unmatched_patterns {
        print_stderr(format_args!("warning: no topic matches the `topicPattern` {pattern:?} yet"));
    }
    let verb = if deployed.initial_lag == 1 { "is" } else { "are" };
    print_stderr(format_args!("{} {verb} waiting.", format_count(deployed.initial_lag, "event")));
    deployed.job.as_ref().map_or(Ok(()), jobs::check_job_started)
}

fn print_app_list(list: &AppList) -> anyhow::Result<()> {
    if list.apps.is_empty() {
        print_stderr("There are no apps yet; add one with `processing-app apply`.");
    }
    let rows = list.apps.iter().map(|app| {
        [
            app.name.clone(),
            format_value(&app.latest_version),
            format_value(&app.deployed_version),
            format_timestamp(app.created_at),
        ]
    });
    print_table(&["NAME", "LATEST", "DEPLOYED", "CREATED"], rows)
}

fn print_app_detail(app: &AppDetail) -> anyhow::Result<()> {
    let mut fields = vec![("Name", app.summary.name.clone()), ("Created", format_timestamp(app.summary.created_at))];
    match &app.job {
        Some(job) => fields.extend(jobs::format_job_fields(job)),
        None => fields.push(("State", "not deployed".into())),
    }
    print_fields(fields)?;
    print_line("")?;
    let rows = app.versions.iter().map(|version| {
        let is_deployed = app.summary.deployed_version == Some(version.version);
        [
            format!("{}{}", version.version, if is_deployed { " (deployed)" } else { "" }),
            format_timestamp(version.imported_at),
            version.bytes.to_string(),
            version.digest.chars().take(12).collect(),
        ]
    });
    print_table(&["VERSION", "IMPORTED", "BYTES", "DIGEST"], rows)
}
