//! Authentication and authorization: passwords, roles, logins and server-side request validation.

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::program::run_to_completion;
use crate::served::support::*;

on_both_brokers!(a_viewer_cannot_make_changes_or_see_event_content);

/// Starts a server with the admin `ci` and the viewer `wall`, and returns it with its URL.
pub fn start_server_with_users(backend: Backend) -> (TestServer, String) {
    let mut server = TestServer::new(backend);
    server.write_file("admin.secret", "admin-secret\r\n");
    server.start(json!({"users": [
        {"name": "ci", "role": "admin", "password": {"file": "admin.secret"}},
        {"name": "wall", "role": "viewer", "password": "viewer-secret"},
    ]}));
    let url = server.run_json_command("env info")["url"].as_str().unwrap().to_owned();
    (server, url)
}

pub fn build_request(method: Method, url: &str, path: &str) -> RequestBuilder {
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client.request(method, format!("{url}{path}"))
}

pub fn fetch_status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

#[test]
fn only_the_probes_and_the_console_need_no_password() {
    let (_server, url) = start_server_with_users(Backend::Embedded);
    let get = |path| build_request(Method::GET, &url, path);
    assert_eq!(["/healthz", "/readyz", "/"].map(|path| fetch_status(get(path))), [200; 3]);
    for path in ["/api/v1/health", "/api/v1/processing/jobs/list", "/api/v1/kafka/records?topic=t", "/other"] {
        assert_eq!(fetch_status(get(path)), 401, "{path}");
        for (user, password) in [("ci", ""), ("ci", "viewer-secret"), ("local", "admin-secret")] {
            assert_eq!(fetch_status(get(path).basic_auth(user, Some(password))), 401, "{path}");
        }
    }
    let jobs = get("/api/v1/processing/jobs/list").basic_auth("ci", Some("admin-secret"));
    assert_eq!(jobs.send().unwrap().text().unwrap(), r#"{"jobs":[]}"#);
}

#[test]
fn the_server_rejects_invalid_api_requests() {
    let (server, url) = start_server_with_users(Backend::Embedded);
    server.assert_success("processing-app create --name=app");
    let post =
        |path| build_request(Method::POST, &format!("{url}/api/v1"), path).basic_auth("ci", Some("admin-secret"));
    let import = |files: Value| post("/processing/apps/import?name=app").json(&json!({"files": files}));
    let post_records = || post("/kafka/records?topic=millrace.registry");
    for (request, expected_status, fragment) in [
        (import(json!({"processing-conf.json": "e30="})), 400, "processing-conf.json:1:1"),
        (import(json!({"../outside": ""})), 400, "\"../outside\""),
        (import(json!({"a": "?"})), 400, "base64"),
        (post("/processing/apps/delete"), 400, "`name`"),
        (post("/processing/apps/apply?name=app&dryrun=true"), 400, "`dryrun`"),
        (post("/processing/apps/delete?name=app").header("Sec-Fetch-Site", "cross-site"), 403, "site"),
        (post_records().body("{}"), 400, "application/vnd.millrace.records.v1"),
        (post_records().header("Content-Type", "application/vnd.millrace.records.v1"), 400, "internal"),
        (post("/processing/jobs/list"), 405, "Not Allowed"),
        (post("/other"), 404, "path"),
    ] {
        let response = request.send().unwrap();
        assert_eq!(response.status(), expected_status, "{fragment}");
        assert_contains(response.json::<Value>().unwrap()["error"]["message"].as_str().unwrap(), fragment);
    }
}

fn a_viewer_cannot_make_changes_or_see_event_content(backend: Backend) {
    let (server, url) = start_server_with_users(backend);
    let mut app = build_passthrough_app(CANCEL_MODE);
    app["egresses"][0]["transformer"] = build_inline_jslt("number(.card)");
    server.apply_app(&app);
    server.produce_lines("@in", r#"{"card": "card-secret"}"#);
    assert_contains(&server.wait_for_job_state("CANCELED").to_string(), "card-secret");

    server.assert_success(&format!(
        "env login --management-url={url} --management-username=wall --management-password=viewer-secret"
    ));
    for command in ["processing-jobs list", "processing-jobs describe --name=app", "processing-app describe --name=app"]
    {
        let output = server.run_json_command(command).to_string();
        assert!(output.contains("offset 0") && !output.contains("card-secret"), "{output}");
    }
    for command in [
        "processing-app create --name=other",
        "processing-app import --name=app --directory=app",
        "processing-app apply --name=app --directory=app",
        "processing-app deploy --name=app",
        "processing-app rollback --name=app",
        "processing-app undeploy --name=app",
        "processing-app delete --name=app",
        "processing-conf export --name=app --directory=copy",
        "processing-jobs cancel --name=app",
        "processing-jobs resume --name=app",
        "kafka producer-json --topic=@in",
        "kafka consumer-json --topic=@in",
        "kafka topics create --topic=@other",
        "kafka topics delete --topic=@in",
    ] {
        server.assert_failure(command, 1, "viewer");
    }
    assert!(!server.read_log().contains("-secret"), "{}", server.read_log());
}

#[test]
fn a_remote_client_authenticates_by_login_or_environment_variables() {
    let (_server, url) = start_server_with_users(Backend::Embedded);
    let remote_client = TestServer::new(Backend::Embedded);
    remote_client.assert_failure("processing-app list", 1, "`management-cli server`");
    let login = format!("env login --management-url={url} --management-username=ci");
    remote_client.assert_failure(&format!("{login} --management-password=wrong"), 1, "user \"ci\"");
    remote_client.assert_success(&format!("{login} --management-password=admin-secret"));
    assert_eq!(remote_client.run_json_command("env info")["user"], json!({"name": "ci", "role": "admin"}));

    let mut info = remote_client.build_command("env info");
    // The saved password is not sent to another URL, even if it is the same server.
    info.env("MILLRACE_URL", url.replace("127.0.0.1", "localhost"));
    let stderr = run_to_completion(&mut info, "").stderr;
    assert_contains(&stderr, "MILLRACE_USERNAME");
    assert_contains(&stderr, "MILLRACE_PASSWORD");
    info.env("MILLRACE_USERNAME", "wall").env("MILLRACE_PASSWORD", "viewer-secret");
    assert_contains(&run_to_completion(&mut info, "").stdout, "wall (viewer)");

    remote_client.assert_success("env logout");
    remote_client.assert_failure("processing-app list", 1, "`management-cli server`");
}

#[cfg(unix)]
#[test]
fn the_home_directory_is_accessible_only_to_its_owner() {
    use std::os::unix::fs::PermissionsExt;

    let server = TestServer::start_new(Backend::Embedded);
    for name in ["home", "home/server.json", "home/identity.json", "home/topics"] {
        let mode = server.resolve_path(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
}
