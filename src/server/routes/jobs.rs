//! Handlers for jobs.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, Query};

use super::{HandlerResult, ReadyAdmin};
use crate::admin::Admin;
use crate::api::{
    ApiError, Caller, FailedEvent, JobChangeResponse, JobList, JobReport, NameQuery, ResetQuery, ResetResponse,
    RestoreQuery, RestoreResponse, ResumeQuery, SavepointInfo, SavepointQuery, StreamLine, TapQuery, paths,
};
use crate::local::TapSample;
use crate::server::streams::json_lines::{JSON_LINES, StreamLineWriter};

const DEFAULT_TAP_RATE: u32 = 10;
const MAX_TAP_RATE: u32 = 1000;
const TAP_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Lists the jobs.
#[utoipa::path(get, path = paths::JOBS_LIST, responses((status = OK, body = JobList)))]
pub async fn list_jobs(admin: ReadyAdmin, Extension(caller): Extension<Caller>) -> HandlerResult {
    admin.run_json(move |admin| admin.list_jobs(caller.role)).await
}

/// Describes an app's job.
#[utoipa::path(get, path = paths::JOBS_DESCRIBE, params(NameQuery), responses((status = OK, body = JobReport)))]
pub async fn describe_job(
    admin: ReadyAdmin,
    Extension(caller): Extension<Caller>,
    Query(query): Query<NameQuery>,
) -> HandlerResult {
    admin.run_json(move |admin| admin.describe_job(&query.name, caller.role)).await
}

/// Shows the event that canceled a job.
#[utoipa::path(get, path = paths::JOBS_FAILED_EVENT, params(NameQuery), responses((status = OK, body = FailedEvent)))]
pub async fn show_failed_event(admin: ReadyAdmin, Query(query): Query<NameQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.get_failed_event(&query.name)).await
}

/// Samples the inputs and outputs of an ingress, operation or egress. The result is the sample count.
#[utoipa::path(
    get, path = paths::JOBS_TAP, params(TapQuery),
    responses((status = OK, content_type = JSON_LINES, body = inline(StreamLine<TapSample, u64>)))
)]
pub async fn tap_job(admin: ReadyAdmin, Query(query): Query<TapQuery>) -> HandlerResult {
    admin.run(move |admin| stream_samples(admin, &query)).await
}

fn stream_samples(admin: &Arc<Admin>, query: &TapQuery) -> HandlerResult {
    let rate = query.rate.unwrap_or(DEFAULT_TAP_RATE);
    if !(1..=MAX_TAP_RATE).contains(&rate) {
        return Err(ApiError::invalid(format!("`rate` must be 1 to {MAX_TAP_RATE} samples per second")));
    }
    let mut tap = admin.open_tap(admin.registry.get_app(&query.name)?, &query.uid, rate)?;
    let max_samples = query.max_messages.unwrap_or(u64::MAX);
    let total = query.max_messages.unwrap_or(0);
    StreamLineWriter::spawn(admin, move |_, writer| {
        let mut sample_count = 0;
        while sample_count < max_samples {
            // Also detects that the client has disconnected.
            writer.report_progress(sample_count, total)?;
            std::thread::sleep(TAP_POLL_INTERVAL);
            tap.poll(|sample| {
                if sample_count == max_samples {
                    return Ok(());
                }
                sample_count += 1;
                writer.write_item(&sample)
            })?;
        }
        Ok(sample_count)
    })
}

/// Stops a job after a commit.
#[utoipa::path(post, path = paths::JOBS_CANCEL, params(NameQuery), responses((status = OK, body = JobChangeResponse)))]
pub async fn cancel_job(admin: ReadyAdmin, Query(query): Query<NameQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.cancel_job(&query.name)).await
}

/// Resumes a canceled job.
#[utoipa::path(
    post, path = paths::JOBS_RESUME, params(ResumeQuery),
    responses((status = OK, body = JobChangeResponse))
)]
pub async fn resume_job(admin: ReadyAdmin, Query(query): Query<ResumeQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.resume_job(&query.name, query.skip_failed)).await
}

/// Writes a savepoint of one job, or of all.
#[utoipa::path(
    post, path = paths::JOBS_SAVEPOINTS, params(SavepointQuery),
    responses((status = OK, body = Vec<SavepointInfo>))
)]
pub async fn take_savepoints(admin: ReadyAdmin, Query(query): Query<SavepointQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.take_savepoints(&query)).await
}

/// Runs a job from a savepoint.
#[utoipa::path(
    post, path = paths::JOBS_RESTORE, params(RestoreQuery),
    responses((status = OK, body = RestoreResponse))
)]
pub async fn restore_job(admin: ReadyAdmin, Query(query): Query<RestoreQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.restore_savepoint(&query)).await
}

/// Resets a job's offsets, or drops its summaries.
#[utoipa::path(post, path = paths::JOBS_RESET, params(ResetQuery), responses((status = OK, body = ResetResponse)))]
pub async fn reset_job(admin: ReadyAdmin, Query(query): Query<ResetQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.reset_job(&query)).await
}
