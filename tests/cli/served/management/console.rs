//! Server support for the web console. `tests/console` tests the pages in a browser.

use reqwest::Method;
use serde_json::Value;

use crate::served::management::access::{build_request, fetch_status, start_server_with_users};
use crate::served::support::*;

#[test]
fn a_login_link_is_single_use_and_grants_the_role_of_its_user() {
    let (server, url) = start_server_with_users(Backend::Embedded);
    server.assert_success(&format!(
        "env login --management-url={url} --management-username=wall --management-password=viewer-secret"
    ));
    let link = server.assert_success("env console").stdout;
    let link_token = link.trim().strip_prefix(&format!("{url}/#login=")).unwrap();
    let api_url = format!("{url}/api/v1");
    let build_bearer_request = |token: &str, method, path| build_request(method, &api_url, path).bearer_auth(token);
    let response = build_bearer_request(link_token, Method::POST, "/sessions").send().unwrap();
    let response: Value = response.json().unwrap();
    let session_token = response["token"].as_str().unwrap();
    for (token, method, path, expected_status) in [
        (link_token, Method::GET, "/health", 401),
        (session_token, Method::GET, "/health", 200),
        (session_token, Method::POST, "/processing/apps/create?name=a", 403),
        (session_token, Method::DELETE, "/sessions", 200),
        (session_token, Method::GET, "/health", 401),
    ] {
        assert_eq!(fetch_status(build_bearer_request(token, method, path)), expected_status, "{path}");
    }
    assert!(!server.read_log().contains(link_token) && !server.read_log().contains(session_token));
}

#[test]
fn cross_origin_requests_are_rejected() {
    let (_server, url) = start_server_with_users(Backend::Embedded);
    let other_port = "http://127.0.0.1:1";
    for (origin, fetch_site, expected_status) in [
        (url.as_str(), None, 200),
        ("http://other.example", None, 403),
        (other_port, None, 403),
        ("null", None, 403),
        (other_port, Some("same-site"), 403),
        // Through a proxy that rewrites `Host`.
        ("https://millrace.example", Some("same-origin"), 200),
    ] {
        for path in ["/api/v1/processing/apps/create?name=a", "/api/v1/sessions"] {
            let mut post = build_request(Method::POST, &url, path).header("Origin", origin);
            if let Some(fetch_site) = fetch_site {
                post = post.header("Sec-Fetch-Site", fetch_site);
            }
            let post = post.basic_auth("ci", Some("admin-secret"));
            assert_eq!(fetch_status(post), expected_status, "{origin} {path}");
        }
    }
}
