//! Serves the web console's static files, which contain no data and so need no authentication.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::{MethodRouter, get};

use super::ReadinessReceiver;

/// Allows only same-origin files and requests, forbids framing, and blocks DOM injection with Trusted Types.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Builds routes to files of one content type in `src/console`.
macro_rules! static_routes {
    ($content_type:literal: $($name:literal),+) => {
        Router::new()$(.route(
            concat!("/console/", $name),
            build_static_route($content_type, include_str!(concat!("../../console/", $name))),
        ))+
    };
}

pub fn build_routes() -> Router<ReadinessReceiver> {
    let page = include_str!("../../console/index.html");
    Router::new()
        .route("/", build_static_route("text/html; charset=utf-8", page))
        .merge(static_routes!("image/svg+xml": "logo.svg"))
        .merge(static_routes!("text/css; charset=utf-8": "base.css", "pages.css"))
        .merge(static_routes!("text/javascript; charset=utf-8":
            "components/chart.js", "components/dead-letter.js", "components/event.js",
            "components/graph.js", "components/job-actions.js", "components/job-error.js",
            "components/resolve.js", "components/tap.js", "components/widgets.js", "lib/api.js",
            "lib/dom.js", "lib/format.js", "lib/graph-layout.js", "lib/json.js", "lib/monitor.js",
            "lib/poll.js", "main.js", "pages/app.js", "pages/dead-letters.js", "pages/jobs.js",
            "pages/login.js", "pages/playground.js"
        ))
}

fn build_static_route(content_type: &'static str, text: &'static str) -> MethodRouter<ReadinessReceiver> {
    let headers =
        [(CONTENT_TYPE, content_type), (CONTENT_SECURITY_POLICY, SECURITY_POLICY), (REFERRER_POLICY, "same-origin")];
    get((headers, text))
}
