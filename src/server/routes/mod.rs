//! Maps paths to handlers, and sets the role that each requires.

mod apps;
mod console;
mod dead_letters;
mod error;
mod jobs;
mod openapi;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Extension, FromRequestParts, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde::Serialize;
use tokio::sync::{Semaphore, watch};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use self::openapi::{AccessLevel, OpenApiDocument, document_access};
use super::auth::{self, Authenticator};
use super::metrics::{self, UnresolvedCountCache};
use super::startup::Readiness;
use crate::admin::{Admin, eval};
use crate::api::{ApiError, Caller, ErrorCode, EvalRequest, EvalResponse, ServerHealth, paths};
use crate::broker::REQUEST_TIMEOUT;
use crate::format::record_batch;
use crate::model::Limits;

pub type ReadinessReceiver = watch::Receiver<Readiness>;
/// Handlers together with their OpenAPI descriptions.
pub type ApiRoutes = OpenApiRouter<ReadinessReceiver>;
pub type HandlerResult = Result<Response, ApiError>;

/// How long a request waits for the first connection attempt, so that it can report that attempt's error.
const STARTUP_TIMEOUT: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(2));

pub fn build_router(readiness: ReadinessReceiver, authenticator: Arc<Authenticator>, limits: &Limits) -> Router {
    let admin_routes =
        document_access(AccessLevel::Admins, build_admin_routes(limits)).layer(from_fn(auth::require_admin));
    let api = document_access(AccessLevel::Viewers, build_viewer_routes(limits)).merge(admin_routes);
    let unprefixed_routes = ApiRoutes::default()
        .routes(routes!(metrics::get_metrics).layer(Extension(Arc::<UnresolvedCountCache>::default())))
        .routes(routes!(openapi::describe_api));
    let probes = ApiRoutes::default().routes(routes!(is_alive)).routes(routes!(is_ready));
    let (router, documented_paths) = document_access(AccessLevel::Viewers, unprefixed_routes)
        .nest(paths::PREFIX, api)
        .fallback(|| async { ApiError::new(ErrorCode::NotFound, "this version has no such path") })
        .layer(from_fn_with_state(authenticator, auth::authenticate))
        .merge(document_access(AccessLevel::Anyone, probes))
        .split_for_parts();
    router
        .merge(console::build_routes())
        .layer(Extension(OpenApiDocument::from_paths(documented_paths)))
        .layer(map_response(finalize_response))
        .with_state(readiness)
}

/// Rejects every request of a client that uses plain HTTP on a TLS listener.
pub fn build_https_required_router() -> Router {
    let message = "this server requires TLS; start its address with https://";
    Router::new().fallback(move || async move { ApiError::invalid(message) })
}

/// Doubles `bytes` to allow for base64, keys and headers, so that a slightly oversized body reaches
/// its handler, whose error names the limit.
fn build_body_limit(bytes: usize) -> DefaultBodyLimit {
    DefaultBodyLimit::max(bytes.saturating_add(record_batch::BATCH_BYTES).saturating_mul(2))
}

fn build_viewer_routes(limits: &Limits) -> ApiRoutes {
    let same_site = || from_fn(auth::require_same_site);
    dead_letters::build_viewer_routes()
        .routes(routes!(get_health))
        .routes(routes!(auth::open_session, auth::close_session).layer(same_site()))
        .routes(routes!(evaluate_script).layer((same_site(), build_body_limit(limits.event_bytes))))
        .routes(routes!(apps::list_apps))
        .routes(routes!(apps::describe_app))
        .routes(routes!(apps::get_app_graph))
        .routes(routes!(jobs::list_jobs))
        .routes(routes!(jobs::describe_job))
        .routes(routes!(topics::list_topics))
}

fn build_admin_routes(limits: &Limits) -> ApiRoutes {
    let (app_limit, records_limit) = (build_body_limit(limits.app_bytes), build_body_limit(limits.event_bytes));
    dead_letters::build_admin_routes(records_limit)
        // Admins only, since an app's files may contain sample events.
        .routes(routes!(apps::export_app))
        .routes(routes!(apps::create_app))
        .routes(routes!(apps::import_app).layer(app_limit))
        .routes(routes!(apps::apply_app).layer(app_limit))
        .routes(routes!(apps::diff_app).layer(app_limit))
        .routes(routes!(apps::deploy_app))
        .routes(routes!(apps::roll_back_app))
        .routes(routes!(apps::undeploy_app))
        .routes(routes!(apps::delete_app))
        .routes(routes!(jobs::show_failed_event))
        .routes(routes!(jobs::tap_job))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(jobs::resume_job))
        .routes(routes!(jobs::take_savepoints))
        .routes(routes!(jobs::restore_job))
        .routes(routes!(jobs::reset_job))
        .routes(routes!(topics::create_topic))
        .routes(routes!(topics::delete_topic))
        .routes(routes!(topics::read_records, topics::write_records).layer(records_limit))
}

/// Converts axum's rejections to `ApiError` bodies, and disables content sniffing and caching.
async fn finalize_response(mut response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|content_type| content_type == "application/json");
    if status == StatusCode::PAYLOAD_TOO_LARGE {
        let message = "the request is too large (limits `appBytes` and `eventBytes`)";
        response = ApiError::new(ErrorCode::TooLarge, message).into_response();
    } else if status.is_client_error() && !is_json {
        let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
        let message = format!("{status} {}", String::from_utf8_lossy(&text));
        response = (status, ApiError::invalid(message.trim_end())).into_response();
    }
    let headers = response.headers_mut();
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// Extracts the `Admin`, or rejects the request if the server is not ready.
pub struct ReadyAdmin(Arc<Admin>);

impl FromRequestParts<ReadinessReceiver> for ReadyAdmin {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, readiness: &ReadinessReceiver) -> Result<Self, ApiError> {
        let mut receiver = readiness.clone();
        let first_attempt = receiver.wait_for(|state| !matches!(state, Readiness::Starting));
        drop(tokio::time::timeout(STARTUP_TIMEOUT, first_attempt).await);
        readiness.borrow().get_admin().map(Self)
    }
}

impl ReadyAdmin {
    /// Runs `operation` on the blocking thread pool, since all admin operations block.
    pub async fn run(self, operation: impl FnOnce(&Arc<Admin>) -> HandlerResult + Send + 'static) -> HandlerResult {
        run_blocking(move || operation(&self.0)).await
    }

    pub async fn run_json<T: Serialize>(
        self,
        operation: impl FnOnce(&Admin) -> Result<T, ApiError> + Send + 'static,
    ) -> HandlerResult {
        self.run(|admin| Ok(Json(operation(admin)?).into_response())).await
    }
}

/// Runs `handler` on the blocking thread pool, and converts a panic to an `internal` error.
pub async fn run_blocking(handler: impl FnOnce() -> HandlerResult + Send + 'static) -> HandlerResult {
    let on_panic = |_| ApiError::new(ErrorCode::Internal, "the server failed; its log has the cause");
    tokio::task::spawn_blocking(handler).await.map_err(on_panic)?
}

/// Liveness probe: succeeds while the server is listening.
#[utoipa::path(get, path = "/healthz", responses((status = OK, body = String)))]
async fn is_alive() -> &'static str {
    "ok\n"
}

/// Readiness probe: succeeds once the server has connected to its broker and loaded its apps.
#[utoipa::path(get, path = "/readyz", responses(
    (status = OK, body = String),
    (status = SERVICE_UNAVAILABLE, description = "It is starting or stopping.", body = String)
))]
async fn is_ready(State(readiness): State<ReadinessReceiver>) -> impl IntoResponse {
    // The cause is omitted, since it names brokers and this route is unauthenticated.
    match readiness.borrow().get_admin() {
        Ok(_) => (StatusCode::OK, "ready\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

/// Describes the server and the user. Fails while Kafka is unreachable.
#[utoipa::path(get, path = paths::HEALTH, operation_id = "health", responses((status = OK, body = ServerHealth)))]
pub async fn get_health(admin: ReadyAdmin, Extension(caller): Extension<Caller>) -> HandlerResult {
    admin.run_json(|admin| admin.get_health(caller)).await
}

/// Evaluates a script on an event.
#[utoipa::path(
    post, path = paths::EVAL, operation_id = "evaluate", request_body = EvalRequest,
    responses((status = OK, body = EvalResponse))
)]
pub async fn evaluate_script(admin: ReadyAdmin, Json(request): Json<EvalRequest>) -> HandlerResult {
    /// Limits concurrent evaluations, since each may use the full step and memory limits.
    static EVAL_PERMITS: Semaphore = Semaphore::const_new(2);
    let permit = EVAL_PERMITS.acquire().await;
    let operation = move |admin: &Admin| {
        // The closure owns the permit, since a script keeps running after its client disconnects.
        let _permit = permit;
        Ok(eval::evaluate_script(&request, admin.limits))
    };
    admin.run_json(operation).await
}
