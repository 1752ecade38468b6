//! Handlers for apps and their versions.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Extension, Query};

use super::{HandlerResult, ReadyAdmin};
use crate::admin::Admin;
use crate::api::{
    AppDetail, AppGraph, AppList, ApplyQuery, ApplyResponse, Caller, ChangeResponse, DeployQuery, DeployResponse,
    DiffQuery, EncodedAppFiles, ImportResponse, NameQuery, StreamLine, VersionQuery, paths,
};
use crate::local::diff::DiffReport;
use crate::server::streams::json_lines::{JSON_LINES, NoItem, StreamLineWriter};

/// Lists the apps.
#[utoipa::path(get, path = paths::APPS_LIST, responses((status = OK, body = AppList)))]
pub async fn list_apps(admin: ReadyAdmin) -> HandlerResult {
    admin.run_json(Admin::list_apps).await
}

/// Describes an app, with its versions and its job.
#[utoipa::path(get, path = paths::APPS_DESCRIBE, params(NameQuery), responses((status = OK, body = AppDetail)))]
pub async fn describe_app(
    admin: ReadyAdmin,
    Extension(caller): Extension<Caller>,
    Query(query): Query<NameQuery>,
) -> HandlerResult {
    admin.run_json(move |admin| admin.describe_app(&query.name, caller.role)).await
}

/// Returns the data flow graph of a version: by default the deployed one, or else the latest.
#[utoipa::path(
    get, path = paths::APPS_GRAPH, operation_id = "graph_app", params(VersionQuery),
    responses((status = OK, body = AppGraph))
)]
pub async fn get_app_graph(admin: ReadyAdmin, Query(query): Query<VersionQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.get_app_graph(&query.name, query.version)).await
}

/// Returns the files of a version, by default the latest.
#[utoipa::path(get, path = paths::APPS_EXPORT, params(VersionQuery), responses((status = OK, body = EncodedAppFiles)))]
pub async fn export_app(admin: ReadyAdmin, Query(query): Query<VersionQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.export_app(&query.name, query.version)).await
}

/// Registers an app's name.
#[utoipa::path(post, path = paths::APPS_CREATE, params(NameQuery), responses((status = OK, body = ChangeResponse)))]
pub async fn create_app(admin: ReadyAdmin, Query(query): Query<NameQuery>) -> HandlerResult {
    admin.run_json(move |admin| Ok(ChangeResponse { changed: admin.registry.create_app(&query.name)? })).await
}

/// Stores files as an app's next version, without affecting its job.
#[utoipa::path(
    post, path = paths::APPS_IMPORT, params(NameQuery), request_body = EncodedAppFiles,
    responses((status = OK, body = ImportResponse))
)]
pub async fn import_app(
    admin: ReadyAdmin,
    Query(query): Query<NameQuery>,
    Json(files): Json<EncodedAppFiles>,
) -> HandlerResult {
    admin.run_json(move |admin| admin.import_app(&query.name, &files.into_files()?)).await
}

/// Creates, imports and deploys an app, skipping what is already done.
#[utoipa::path(
    post, path = paths::APPS_APPLY, params(ApplyQuery), request_body = EncodedAppFiles,
    responses((status = OK, body = ApplyResponse))
)]
pub async fn apply_app(
    admin: ReadyAdmin,
    Query(query): Query<ApplyQuery>,
    Json(files): Json<EncodedAppFiles>,
) -> HandlerResult {
    let operation = move |admin: &Admin| {
        let mut applied = admin.apply_app(&query.name, &files.into_files()?, query.drop_state, query.dry_run)?;
        if let Some(deployed) = applied.deployed.as_mut().filter(|_| !query.dry_run) {
            deployed.job = Some(admin.wait_for_job(&query.name)?);
        }
        Ok(applied)
    };
    admin.run_json(operation).await
}

/// Reports how new files would change the outputs of the most recent events.
#[utoipa::path(
    post, path = paths::APPS_DIFF, params(DiffQuery), request_body = EncodedAppFiles,
    responses((status = OK, content_type = JSON_LINES, body = inline(StreamLine<NoItem, DiffReport>)))
)]
pub async fn diff_app(
    admin: ReadyAdmin,
    Query(query): Query<DiffQuery>,
    Json(files): Json<EncodedAppFiles>,
) -> HandlerResult {
    let operation = move |admin: &Arc<Admin>| {
        let request = admin.prepare_diff(&query, &files.into_files()?)?;
        StreamLineWriter::spawn(admin, |admin, writer| {
            request.execute(admin, |done, total| writer.report_progress(done, total))
        })
    };
    admin.run(operation).await
}

/// Runs a version, by default the latest.
#[utoipa::path(post, path = paths::APPS_DEPLOY, params(DeployQuery), responses((status = OK, body = DeployResponse)))]
pub async fn deploy_app(admin: ReadyAdmin, Query(query): Query<DeployQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.deploy_app(&query.name, query.version, query.drop_state)).await
}

/// Runs a version, by default the one that ran before the deployed one.
#[utoipa::path(post, path = paths::APPS_ROLLBACK, params(DeployQuery), responses((status = OK, body = DeployResponse)))]
pub async fn roll_back_app(admin: ReadyAdmin, Query(query): Query<DeployQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.rollback_app(&query.name, query.version, query.drop_state)).await
}

/// Stops and removes an app's job, but keeps its committed offsets.
#[utoipa::path(post, path = paths::APPS_UNDEPLOY, params(NameQuery), responses((status = OK, body = ChangeResponse)))]
pub async fn undeploy_app(admin: ReadyAdmin, Query(query): Query<NameQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.undeploy_app(&query.name)).await
}

/// Deletes an app with its versions, committed offsets and summaries.
#[utoipa::path(post, path = paths::APPS_DELETE, params(NameQuery), responses((status = OK, body = ChangeResponse)))]
pub async fn delete_app(admin: ReadyAdmin, Query(query): Query<NameQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.delete_app(&query.name)).await
}
