//! The `http` egress, tested against a mock HTTP server.

mod replays;
mod requests;
mod retries;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::served::support::http_service::{MockHttpServer, RecordedRequest};
use crate::served::support::*;

const AUTHORIZATION: &str = "Bearer hunter2";

fn build_server_config(url: &str) -> Value {
    let billing = json!({"type": "http", "url": url, "headers": {"Authorization": AUTHORIZATION}});
    json!({"connections": {"billing": billing}})
}

fn start_server_for(service: &MockHttpServer, backend: Backend) -> TestServer {
    let mut server = TestServer::new(backend);
    server.start(build_server_config(&service.url));
    server
}

/// Adds the `http` egress `H` to `app`. `egress` contains its optional keys.
fn with_http_egress(mut app: Value, mut egress: Value) -> Value {
    let required_keys = [("uid", "H"), ("name", "billing"), ("connection", "billing")];
    for (key, value) in required_keys.into_iter().chain([("type", "http")]) {
        egress[key] = json!(value);
    }
    app["egresses"].as_array_mut().unwrap().push(egress);
    app["settings"]["parallelism"] = json!(1);
    app
}

fn is_accepted(request: &RecordedRequest) -> bool {
    request.response_status == 200
}

fn get_idempotency_keys(requests: &[RecordedRequest]) -> BTreeSet<&str> {
    let keys = requests.iter().map(|request| request.header("idempotency-key"));
    keys.inspect(|key| assert_eq!(key.len(), 32)).collect()
}
