//! Generates `/openapi.json`, adding the security and error responses shared by groups of routes.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use utoipa::OpenApi;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};

use super::ApiRoutes;
use crate::api::{ErrorBody, paths};
use crate::server::streams::json_lines::JSON_LINES;

const SECURITY_SCHEMES: [(&str, HttpAuthScheme); 2] =
    [("basic", HttpAuthScheme::Basic), ("token", HttpAuthScheme::Bearer)];

#[derive(OpenApi)]
#[openapi(
    info(title = "Millrace"),
    servers((url = "/")),
    components(schemas(ErrorBody))
)]
struct BaseDocument;

#[derive(Clone, Copy, PartialEq)]
pub enum AccessLevel {
    Anyone,
    Viewers,
    Admins,
}

/// A status, its description, and whether an operation can return it.
type ErrorResponseSpec = (StatusCode, &'static str, fn(&Operation) -> bool);

#[rustfmt::skip]
const ERROR_RESPONSES: [ErrorResponseSpec; 10] = [
    (StatusCode::BAD_REQUEST, "`invalid`: the request, a name or the app is invalid.", |_| true),
    (StatusCode::UNAUTHORIZED, "`unauthenticated`: the credentials are missing or wrong.", |_| true),
    (StatusCode::FORBIDDEN, "`forbidden`: it requires the admin role, or is a cross-site request.", |_| true),
    (StatusCode::NOT_FOUND, "`not-found`: no such app, version, topic or event.", has_parameters),
    (StatusCode::CONFLICT, "`conflict`: the current state does not allow the request.", has_parameters),
    (StatusCode::PAYLOAD_TOO_LARGE, "`too-large`: the body is far beyond the server's `limits`.", has_body),
    (StatusCode::UNSUPPORTED_MEDIA_TYPE, "`invalid`: the body has an unsupported content type.", has_body),
    (StatusCode::UNPROCESSABLE_ENTITY, "`invalid`: the body does not match the schema.", has_body),
    (StatusCode::INTERNAL_SERVER_ERROR, "`internal`: a bug; the server's log has the cause.", |_| true),
    (StatusCode::SERVICE_UNAVAILABLE, "`unavailable`: the server or its topics are not ready.", |_| true),
];

fn has_parameters(operation: &Operation) -> bool {
    operation.parameters.iter().flatten().next().is_some()
}

fn has_body(operation: &Operation) -> bool {
    operation.request_body.is_some()
}

fn iter_operations(document: &mut openapi::OpenApi) -> impl Iterator<Item = (&str, &mut Operation)> {
    document.paths.paths.iter_mut().flat_map(|(path, item)| {
        let operations = [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten();
        operations.map(|operation| (path.as_str(), operation))
    })
}

fn format_response_name(status: StatusCode) -> String {
    status.canonical_reason().unwrap_or_default().replace(' ', "")
}

/// Only documents `access`; the caller adds the middleware that enforces it.
pub fn document_access(access: AccessLevel, mut routes: ApiRoutes) -> ApiRoutes {
    for (_, operation) in iter_operations(routes.get_openapi_mut()) {
        if access == AccessLevel::Anyone {
            operation.security = Some(Vec::new());
            continue;
        }
        let roles = (access == AccessLevel::Admins).then_some("admin");
        operation.security = Some(SECURITY_SCHEMES.map(|(name, _)| SecurityRequirement::new(name, roles)).into());
        for (status, _, applies_to) in ERROR_RESPONSES {
            if applies_to(operation) {
                let reference = Ref::from_response_name(format_response_name(status));
                operation.responses.responses.insert(status.as_str().into(), reference.into());
            }
        }
    }
    routes
}

#[derive(Clone)]
pub struct OpenApiDocument(Arc<openapi::OpenApi>);

impl OpenApiDocument {
    pub fn from_paths(paths: openapi::OpenApi) -> Self {
        Self(finalize_document(BaseDocument::openapi().merge_from(paths)).into())
    }
}

/// Describes this API.
#[utoipa::path(get, path = "/openapi.json", responses((status = OK, body = Object)))]
pub async fn describe_api(Extension(document): Extension<OpenApiDocument>) -> Response {
    Json(&*document.0).into_response()
}

fn finalize_document(mut document: openapi::OpenApi) -> openapi::OpenApi {
    let components = document.components.get_or_insert_default();
    for (name, scheme) in SECURITY_SCHEMES {
        components.add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
    }
    for (status, description, _) in ERROR_RESPONSES {
        let body = Content::new(Some(Ref::from_schema_name("ErrorBody")));
        let response = ResponseBuilder::new().description(description);
        let response = response.content("application/json", body);
        components.responses.insert(format_response_name(status), response.into());
    }
    for (path, operation) in iter_operations(&mut document) {
        operation.tags = Some(vec![derive_tag(path).into()]);
        if let Some(RefOr::T(response)) = operation.responses.responses.get_mut("200") {
            response.description = if response.content.contains_key(JSON_LINES) {
                "A stream of lines that each match the schema."
            } else {
                "Success."
            }
            .into();
        }
    }
    document
}

/// Returns the tag for `path`, such as `apps` or `kafka`.
fn derive_tag(path: &str) -> &str {
    let path = path.strip_prefix(paths::PREFIX).unwrap_or(path);
    let path = path.strip_prefix("/processing").unwrap_or(path);
    path[1..].split_once('/').map_or("server", |(first, _)| first)
}
