//! Handlers for dead letters.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Extension, Query};
use utoipa_axum::router::UtoipaMethodRouterExt;
use utoipa_axum::routes;

use super::{ApiRoutes, HandlerResult, ReadyAdmin};
use crate::admin::Admin;
use crate::admin::dead_letters::ResolutionRequest;
use crate::api::{
    ApiError, Caller, DeadLetterDetail, DeadLetterFilter, DeadLetterList, DeadLetterListQuery, DeadLetterQuery,
    DeadLetterSummary, DiscardQuery, ExportedDeadLetter, ReplayBody, ReplayQuery, ResolutionReport, StreamLine, paths,
};
use crate::server::streams::json_lines::{JSON_LINES, NoItem, StreamLineWriter};

pub fn build_viewer_routes() -> ApiRoutes {
    ApiRoutes::default().routes(routes!(summarize_dead_letters)).routes(routes!(list_dead_letters))
}

pub fn build_admin_routes(edits_limit: DefaultBodyLimit) -> ApiRoutes {
    ApiRoutes::default()
        .routes(routes!(show_dead_letter))
        .routes(routes!(export_dead_letters))
        .routes(routes!(replay_dead_letters).layer(edits_limit))
        .routes(routes!(discard_dead_letters))
}

/// Counts an app's dead letters by cause.
#[utoipa::path(
    get, path = paths::DEAD_LETTERS_SUMMARY, operation_id = "summarize_letters",
    params(DeadLetterFilter), responses((status = OK, body = DeadLetterSummary))
)]
async fn summarize_dead_letters(
    admin: ReadyAdmin,
    Extension(caller): Extension<Caller>,
    Query(query): Query<DeadLetterQuery>,
) -> HandlerResult {
    admin.run_json(move |admin| admin.summarize_dead_letters(&query.filter, caller.role)).await
}

/// Lists the unresolved dead letters, oldest first.
#[utoipa::path(
    get, path = paths::DEAD_LETTERS_LIST, operation_id = "list_letters",
    params(DeadLetterFilter, DeadLetterListQuery), responses((status = OK, body = DeadLetterList))
)]
async fn list_dead_letters(
    admin: ReadyAdmin,
    Extension(caller): Extension<Caller>,
    Query(query): Query<DeadLetterListQuery>,
) -> HandlerResult {
    admin.run_json(move |admin| admin.list_dead_letters(&query, caller.role)).await
}

/// Shows one dead letter.
#[utoipa::path(
    get, path = paths::DEAD_LETTERS_SHOW, operation_id = "show_letter",
    params(DeadLetterFilter), responses((status = OK, body = DeadLetterDetail))
)]
async fn show_dead_letter(admin: ReadyAdmin, Query(query): Query<DeadLetterQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.show_dead_letter(&query.filter)).await
}

/// Streams the unresolved dead letters. The result is their count.
#[utoipa::path(
    get, path = paths::DEAD_LETTERS_EXPORT, operation_id = "export_letters", params(DeadLetterFilter),
    responses((status = OK, content_type = JSON_LINES, body = inline(StreamLine<ExportedDeadLetter, u64>)))
)]
async fn export_dead_letters(admin: ReadyAdmin, Query(query): Query<DeadLetterQuery>) -> HandlerResult {
    let operation = move |admin: &Arc<Admin>| {
        let selected = admin.select_dead_letters(&query.filter)?;
        StreamLineWriter::spawn(admin, move |admin, writer| {
            let mut exported_count = 0;
            admin.export_dead_letters(&selected, |dead_letter| {
                writer.write_item(dead_letter)?;
                exported_count += 1;
                writer.report_progress(exported_count, selected.count())
            })?;
            Ok(exported_count)
        })
    };
    admin.run(operation).await
}

/// Processes dead letters, optionally edited, with the deployed version.
#[utoipa::path(
    post, path = paths::DEAD_LETTERS_REPLAY, operation_id = "replay_letters",
    params(DeadLetterFilter, ReplayQuery), request_body = Option<ReplayBody>,
    responses((status = OK, content_type = JSON_LINES, body = inline(StreamLine<NoItem, ResolutionReport>)))
)]
async fn replay_dead_letters(admin: ReadyAdmin, Query(query): Query<ReplayQuery>, body: Bytes) -> HandlerResult {
    let operation = move |admin: &Arc<Admin>| {
        let edits = (!body.is_empty()).then(|| serde_json::from_slice(&body)).transpose();
        let edits: Option<ReplayBody> =
            edits.map_err(|error| ApiError::invalid(format!("the edits cannot be read: {error}")))?;
        stream_resolution(admin, admin.prepare_replay(&query, edits.map(|edits| edits.dead_letters))?)
    };
    admin.run(operation).await
}

/// Resolves dead letters without delivering them.
#[utoipa::path(
    post, path = paths::DEAD_LETTERS_DISCARD, operation_id = "discard_letters",
    params(DeadLetterFilter, DiscardQuery),
    responses((status = OK, content_type = JSON_LINES, body = inline(StreamLine<NoItem, ResolutionReport>)))
)]
async fn discard_dead_letters(admin: ReadyAdmin, Query(query): Query<DiscardQuery>) -> HandlerResult {
    admin.run(move |admin| stream_resolution(admin, admin.prepare_discard(&query)?)).await
}

fn stream_resolution(admin: &Arc<Admin>, request: ResolutionRequest) -> HandlerResult {
    StreamLineWriter::spawn(admin, |admin, writer| {
        request.execute(admin, |done, total| writer.report_progress(done, total))
    })
}
