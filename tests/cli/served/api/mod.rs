//! The HTTP API, called directly instead of through the CLI.

mod description;
mod eval;
mod failed_event;
mod graph;

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::served::management::access::build_request;
use crate::served::support::*;

/// A server with the users `admin` and `viewer`.
struct TestApiClient {
    server: TestServer,
    url: String,
}

impl TestApiClient {
    fn start(backend: Backend, mut config: Value) -> Self {
        let user = |role| json!({"name": role, "role": role, "password": "a-test-password"});
        config["users"] = json!([user("admin"), user("viewer")]);
        let mut server = TestServer::new(backend);
        server.start(config);
        let url = server.run_json_command("env info")["url"].as_str().unwrap().to_owned();
        Self { server, url }
    }

    fn request(&self, user: &str, method: Method, path: &str) -> RequestBuilder {
        build_request(method, &self.url, path).basic_auth(user, Some("a-test-password"))
    }

    /// `path` is relative to `/api/v1/processing`.
    fn get(&self, user: &str, path: &str) -> JsonResponse {
        fetch_json(self.request(user, Method::GET, &format!("/api/v1/processing{path}")))
    }
}

#[derive(Debug, PartialEq)]
struct JsonResponse {
    status: u16,
    body: Value,
}

fn fetch_json(request: RequestBuilder) -> JsonResponse {
    let response = request.send().unwrap();
    JsonResponse { status: response.status().as_u16(), body: response.json().unwrap() }
}

#[track_caller]
fn assert_api_error(response: JsonResponse, expected_status: u16, expected_code: &str, fragment: &str) {
    let JsonResponse { status, body } = response;
    assert_eq!(status, expected_status, "{body}");
    assert_eq!(body["error"]["code"], expected_code, "{body}");
    assert_contains(body["error"]["message"].as_str().unwrap(), fragment);
}
