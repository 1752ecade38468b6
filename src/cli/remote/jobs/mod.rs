//! `processing-jobs`: shows and controls the jobs of deployed apps.

mod savepoints;
mod tap;

use anyhow::bail;
use clap::Subcommand;

pub use self::savepoints::print_dropped_state;
use super::client::ApiClient;
use super::display::{
    escape_control_chars, event, format_count, format_timestamp, format_value, print_fields, print_if_json, print_line,
    print_response, print_table,
};
use crate::api::{
    FailedEvent, JobChangeResponse, JobList, JobReport, JobState, NameQuery, ResetQuery, RestoreQuery, ResumeQuery,
    SavepointQuery, TapQuery, paths,
};
use crate::cli::{OutputFormat, print_stderr};
use crate::pipeline::EventCounters;

const FINISHED_MESSAGE: &str = "The job is FINISHED: it has reached `stopAt`. A deploy resumes it from there.";

#[derive(Subcommand)]
pub enum JobsCommand {
    /// List the jobs, with their state, lag and counters
    List,
    /// Show one job and its partitions
    Describe(NameQuery),
    /// Print a live sample of what enters and leaves an ingress, operation or egress
    Tap(TapQuery),
    /// Stop a job after a commit; it keeps its committed offsets
    Cancel(NameQuery),
    /// Resume a canceled job from its committed offsets
    Resume(ResumeQuery),
    /// Reset a job's offsets, or drop its summaries, and restart it
    Reset(ResetQuery),
    /// Write a job's offsets and summaries to a file on the server, and print its location
    Savepoint(SavepointQuery),
    /// Restart a job with the offsets and summaries of a savepoint
    Restore(RestoreQuery),
}

impl JobsCommand {
    pub fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        let client = ApiClient::discover()?;
        match self {
            Self::List => print_response(output, &client.get(paths::JOBS_LIST, &())?, print_job_list),
            Self::Describe(query) => {
                let job: JobReport = client.get(paths::JOBS_DESCRIBE, &query)?;
                print_response(output, &job, print_job_detail)?;
                if job.state == JobState::Canceled && output == OutputFormat::Table {
                    print_failed_event(&client, &query)?;
                }
                Ok(())
            }
            Self::Tap(query) => tap::tap_job(&client, &query, output),
            Self::Reset(query) => savepoints::reset_job(&client, &query, output),
            Self::Savepoint(query) => savepoints::take_savepoints(&client, &query, output),
            Self::Restore(query) => savepoints::restore_job(&client, query, output),
            Self::Cancel(query) => {
                let response: JobChangeResponse = client.post(paths::JOBS_CANCEL, &query)?;
                if response.job.state == JobState::Finished {
                    print_stderr(FINISHED_MESSAGE);
                    return print_if_json(output, &response);
                }
                let state = if response.changed { "is canceled" } else { "was canceled already" };
                print_stderr(format_args!(
                    "The job of {:?} {state}; `processing-jobs resume` continues from its committed offsets.",
                    query.name
                ));
                print_if_json(output, &response)
            }
            Self::Resume(query) => {
                let response: JobChangeResponse = client.post(paths::JOBS_RESUME, &query)?;
                if !response.changed {
                    print_stderr(format_args!("The job of {:?} was not canceled.", query.name));
                }
                print_if_json(output, &response)?;
                check_job_started(&response.job)
            }
        }
    }
}

/// Fails if the job did not start. `CANCELED` only warns, since an event can cancel a job at any time.
pub fn check_job_started(job: &JobReport) -> anyhow::Result<()> {
    let state = job.state;
    match state {
        JobState::Running => print_stderr(format_args!("The job is {state}, with a lag of {}.", job.lag)),
        JobState::Canceled => {
            print_stderr(format_args!("warning: the job started, and is now {state}: {}", format_job_error(job)))
        }
        JobState::Finished => print_stderr(FINISHED_MESSAGE),
        JobState::Restarting => bail!("the job is {state}, and keeps retrying: {}", format_job_error(job)),
        JobState::Failed => bail!("the job is {state}: {}", format_job_error(job)),
    }
    Ok(())
}

fn format_job_error(job: &JobReport) -> String {
    escape_control_chars(job.error.as_deref().unwrap_or_default())
}

fn print_job_list(list: &JobList) -> anyhow::Result<()> {
    if list.jobs.is_empty() {
        print_stderr("There are no jobs; `processing-app deploy` starts one.");
    }
    let rows = list.jobs.iter().map(|job| {
        let EventCounters { read, delivered, filtered, tombstones, skipped, dead_lettered } = job.counters;
        let numbers = [job.version.into(), job.lag, read, delivered, filtered, tombstones, skipped, dead_lettered];
        [job.name.clone(), job.state.to_string()].into_iter().chain(numbers.map(|number| number.to_string()))
    });
    let header = ["NAME", "STATE", "VERSION", "LAG", "READ", "DELIVERED", "FILTERED", "TOMBSTONES", "SKIPPED", "DLQ"];
    print_table(&header, rows)?;
    // Printed below the table, since an error can be long.
    for job in &list.jobs {
        if job.error.is_some() {
            let (since, error) = (format_timestamp(job.since), format_job_error(job));
            print_line(format_args!("\n{} is {} since {since}: {error}", job.name, job.state))?;
        }
        if job.missed_count > 0 {
            print_line(format_args!("\n{}: {}", job.name, format_missed_events(job)))?;
        }
    }
    Ok(())
}

fn format_missed_events(job: &JobReport) -> String {
    format!("retention removed {} before the job could read them", format_count(job.missed_count, "event"))
}

fn print_job_detail(job: &JobReport) -> anyhow::Result<()> {
    print_fields([("Name", job.name.clone())].into_iter().chain(format_job_fields(job)))?;
    print_line("")?;
    let rows = job.partitions.iter().map(|partition| {
        let numbers = [partition.partition.into(), partition.offset, partition.end_offset, partition.lag as i64];
        [partition.topic.clone()]
            .into_iter()
            .chain(numbers.map(|number| number.to_string()))
            .chain([format_value(&partition.lag_seconds), partition.counters.read.to_string()])
    });
    print_table(&["TOPIC", "PARTITION", "OFFSET", "END", "LAG", "SECONDS", "READ"], rows)
}

/// Prints nothing for a viewer, or if the event is unavailable; the cause was already printed.
fn print_failed_event(client: &ApiClient, query: &NameQuery) -> anyhow::Result<()> {
    let Ok(FailedEvent { content, .. }) = client.get(paths::JOBS_FAILED_EVENT, query) else {
        return Ok(());
    };
    print_line("\nThe event that canceled it:")?;
    print_fields(event::format_key_and_headers(&content))?;
    event::print_value("Value", &content, "kafka consumer-json")
}

fn format_counters(counters: EventCounters) -> String {
    let EventCounters { read, delivered, filtered, tombstones, skipped, dead_lettered } = counters;
    format!(
        "{read} = {delivered} delivered + {filtered} filtered + {tombstones} tombstones \
         + {skipped} skipped + {dead_lettered} dead-lettered"
    )
}

pub fn format_job_fields(job: &JobReport) -> Vec<(&'static str, String)> {
    let fields = [
        ("Job", Some(job.jid.clone())),
        ("Version", Some(job.version.to_string())),
        ("State", Some(format!("{} since {}", job.state, format_timestamp(job.since)))),
        ("Cause", job.error.clone()),
        ("Detail", job.error_detail.clone()),
        ("Lag", Some(job.lag.to_string())),
        ("Behind", job.lag_seconds.map(|age| format_count(age, "second"))),
        ("Read", Some(format_counters(job.counters))),
        ("Contexts", job.context_counters.map(format_counters)),
        ("Outbox", job.outbox_counters.map(format_counters)),
        ("Retries", job.retry_counters.map(format_counters)),
        ("Missed", (job.missed_count > 0).then(|| format_missed_events(job))),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
