//! `processing-jobs savepoint`, `restore` and `reset`.

use std::time::Duration;

use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::check_job_started;
use crate::api::{ResetQuery, ResetResponse, RestoreQuery, RestoreResponse, SavepointInfo, SavepointQuery, paths};
use crate::cli::remote::client::ApiClient;
use crate::cli::remote::display::{
    escape_control_chars, format_timestamp, print_if_json, print_line, print_table, with_spinner,
};
use crate::cli::{OutputFormat, print_stderr};

/// The server does not respond until it has copied every summary.
const COPY_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

fn post_with_copy_timeout<T: DeserializeOwned>(
    client: &ApiClient,
    path: &str,
    query: &impl Serialize,
) -> anyhow::Result<T> {
    let request = client.build_request(Method::POST, path, query);
    with_spinner("copying the summaries", || client.fetch_json(request.timeout(COPY_TIMEOUT)))
}

pub fn take_savepoints(client: &ApiClient, query: &SavepointQuery, output: OutputFormat) -> anyhow::Result<()> {
    let savepoints: Vec<SavepointInfo> = post_with_copy_timeout(client, paths::JOBS_SAVEPOINTS, query)?;
    if savepoints.is_empty() {
        print_stderr("No job is running, so no savepoint was taken.");
    }
    for savepoint in &savepoints {
        print_stderr(format_args!("Took a savepoint of {:?}; the job is {}.", savepoint.name, savepoint.state));
        if output == OutputFormat::Table {
            print_line(escape_control_chars(&savepoint.location))?;
        }
    }
    print_if_json(output, &savepoints)
}

pub fn restore_job(client: &ApiClient, mut query: RestoreQuery, output: OutputFormat) -> anyhow::Result<()> {
    // The server has a different working directory.
    if let Ok(absolute_path) = query.location.canonicalize() {
        query.location = absolute_path;
    }
    let restored: RestoreResponse = post_with_copy_timeout(client, paths::JOBS_RESTORE, &query)?;
    print_stderr(format_args!(
        "Restored the savepoint that was taken of {:?}, version {}, at {}.",
        restored.app,
        restored.version,
        format_timestamp(restored.taken_at)
    ));
    for topic in &restored.unknown_topics {
        print_stderr(format_args!(
            "{topic:?} is not the topic that the savepoint was taken on, so it is read from {}.",
            query.to.as_deref().unwrap_or("its start")
        ));
    }
    print_dropped_state(&restored.dropped_state, false);
    print_if_json(output, &restored)?;
    check_job_started(&restored.job)
}

pub fn print_dropped_state(uids: &[String], dry_run: bool) {
    for uid in uids {
        let verb = if dry_run { "Would drop" } else { "Dropped" };
        print_stderr(format_args!("{verb} the summaries of {}.", escape_control_chars(uid)));
    }
}

pub fn reset_job(client: &ApiClient, query: &ResetQuery, output: OutputFormat) -> anyhow::Result<()> {
    let response: ResetResponse = client.post(paths::JOBS_RESET, query)?;
    if output == OutputFormat::Table && query.to.is_some() {
        let rows = response.partitions.iter().map(|change| {
            [change.topic.clone(), change.partition.to_string(), change.from.to_string(), change.to.to_string()]
        });
        print_table(&["TOPIC", "PARTITION", "FROM", "TO"], rows)?;
    }
    print_if_json(output, &response)?;
    let summaries = if query.drop_state { " and its summaries dropped" } else { "" };
    let verb = if query.dry_run { "would be" } else { "is" };
    print_stderr(format_args!("The job of {:?} {verb} reset{summaries}.", query.name));
    response.job.as_ref().map_or(Ok(()), check_job_started)
}
