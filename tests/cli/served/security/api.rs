//! TLS, authorization, throttling and request limits of the API.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use crate::program::run_to_completion;
use crate::served::management::access::{build_request, fetch_status};
use crate::served::support::certificates::{self, TlsKeyPair};
use crate::served::support::summing_app::*;
use crate::served::support::*;

fn build_users() -> Value {
    json!([
        {"name": "ci", "role": "admin", "password": "admin-hunter2"},
        {"name": "dashboard", "role": "viewer", "password": "viewer-hunter2"},
    ])
}

fn start_server(mut config: Value, prepare: impl FnOnce(&TestServer)) -> (TestServer, String) {
    let mut server = TestServer::new(Backend::Embedded);
    server.log_level = Some("trace");
    prepare(&server);
    config["users"] = build_users();
    server.start(config);
    let url = server.run_json_command("env info")["url"].as_str().unwrap().to_owned();
    (server, url)
}

fn start_tls_server(key_pair: &TlsKeyPair) -> (TestServer, String) {
    start_server(json!({"tls": {"cert": "tls.crt", "key": "tls.key"}}), |server| {
        server.write_file("tls.crt", format!("\u{feff}{}", key_pair.certificate.replace('\n', "\r\n")));
        server.write_file("tls.key", &key_pair.key);
    })
}

fn build_login_command(url: &str) -> String {
    format!("env login --management-url={url} --management-username=ci --management-password=admin-hunter2")
}

#[test]
fn local_tls_client_needs_no_login_and_remote_client_needs_the_ca() {
    let key_pair = certificates::issue_certificate("api");
    let (server, url) = start_tls_server(&key_pair);
    assert!(url.starts_with("https://"), "{url}");
    server.produce_lines("@in", "1");
    assert_eq!(server.consume_values("@in"), ["1"]);

    let remote_client = TestServer::new(Backend::Embedded);
    remote_client.write_file("ca.pem", certificates::get_ca_certificate());
    remote_client.write_file("other.pem", certificates::issue_certificate("other").certificate);
    for (arguments, exit_code, expected_error) in [
        (build_login_command(&url) + " --ca=other.pem", 1, "is not trusted"),
        (build_login_command(&url.replace("127.0.0.1", "localhost")) + " --ca=ca.pem", 1, "not valid for name"),
        (build_login_command(&url.replace("https", "http")), 2, "requires TLS"),
    ] {
        remote_client.assert_failure(&arguments, exit_code, expected_error);
    }
    let mut info = remote_client.build_command("env info");
    info.envs([("MILLRACE_URL", url.as_str()), ("MILLRACE_CA", "ca.pem")]);
    info.envs([("MILLRACE_USERNAME", "dashboard"), ("MILLRACE_PASSWORD", "viewer-hunter2")]);
    assert_contains(&run_to_completion(&mut info, "").stdout, "dashboard (viewer)");
    remote_client.assert_success(&(build_login_command(url.trim_start_matches("https://")) + " --ca=ca.pem"));
    assert_eq!(remote_client.consume_values("@in"), ["1"]);

    let persisted_text = std::fs::read_to_string(server.resolve_path("home/server.json")).unwrap() + &server.read_log();
    assert!(!persisted_text.contains("hunter2") && !key_pair.key.lines().any(|line| persisted_text.contains(line)));
}

#[test]
fn pinned_self_signed_certificate_is_trusted_for_any_host_name() {
    // Marked as a CA, as `openssl req -x509` does.
    let mut params = rcgen::CertificateParams::new(["millrace.example".to_owned()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap().pem();
    let (server, url) = start_tls_server(&TlsKeyPair { certificate, key: key.serialize_pem() });
    server.write_file("ca.pem", certificates::get_ca_certificate());
    server.assert_failure(&(build_login_command(&url) + " --ca=ca.pem"), 1, "self-signed");
    server.assert_success(&(build_login_command(&url) + " --ca=tls.crt"));
}

#[test]
fn invalid_tls_files_are_rejected_without_leaking_their_content() {
    let (server, key_pair) = (TestServer::new(Backend::Embedded), certificates::issue_certificate("api"));
    server.write_file("tls.crt", &key_pair.certificate);
    server.write_file("tls.key", &key_pair.key);
    server.write_file("other.key", certificates::issue_certificate("other").key);
    for (cert, key, expected_error) in [
        ("tls.key", "tls.key", "no PEM certificate"),
        ("tls.crt", "tls.crt", "no unencrypted PEM key"),
        ("tls.crt", "other.key", "not the key of"),
        ("tls.crt", "missing.key", "cannot read"),
        ("tls.crt", &key_pair.key[..150], "no unencrypted PEM key"),
    ] {
        server.write_file("server.json", json!({"tls": {"cert": cert, "key": key}}).to_string());
        let output = server.run_command("server --config=server.json --listen=127.0.0.1:0");
        assert_contains(&output.stderr, expected_error);
        assert!(output.exit_code == 2 && !output.stderr.contains(&key_pair.key[30..60]), "{output:?}");
    }
}

/// Extracts the API paths from the source, so that a new route is tested automatically.
fn list_api_paths() -> Vec<String> {
    let constant = regex::Regex::new(r#"const \w+: &str = "(/[^"]+)";"#).unwrap();
    let files = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/api"));
    let sources = files.into_iter().filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok());
    let source = String::from_iter(sources);
    let paths = Vec::from_iter(constant.captures_iter(&source).map(|captures| format!("/api/v1{}", &captures[1])));
    assert!(paths.len() > 20, "{paths:?}");
    paths
}

#[test]
fn viewer_cannot_modify_anything_or_read_events_on_any_route() {
    let (server, url) = start_server(json!({}), |_| {});
    let mut canceled = build_summing_app(CANCEL_MODE);
    canceled["egresses"][0]["topic"] = json!("other");
    server.write_app("canceled", &canceled);
    server.write_file("canceled/tests/sample.events.jsonl", "\"content\"");
    server.assert_success("processing-app apply --name=canceled --directory=canceled");
    server.apply_app(&build_summing_app(DLQ_MODE));
    server.produce_events(&[
        build_sum_event("content-id", 1, 0, false),
        build_sum_event("content-id", "content-n", 0, false),
    ]);
    wait_until("both jobs to fail on the invalid event", || {
        let jobs = server.run_json_command("processing-jobs list").to_string();
        (jobs.contains("content-n") && !server.consume_values("@dlq").is_empty()).then_some(())
    });

    let mut success_count = 0;
    for path in list_api_paths() {
        let build_viewer_request = |method, query: &str| {
            build_request(method, &url, &format!("{path}{query}")).basic_auth("dashboard", Some("viewer-hunter2"))
        };
        for method in [Method::POST, Method::PUT, Method::DELETE] {
            let status_code = fetch_status(build_viewer_request(method, "?name=app"));
            // A viewer may log in and out, and evaluate a script.
            let is_allowed = path.ends_with("/sessions") || path.ends_with("/eval");
            assert!(matches!(status_code, 403..=405) || is_allowed, "{path}: {status_code}");
        }
        for query in ["", "?name=app", "?name=canceled", "?topic=in&until-end=true"] {
            let response = build_viewer_request(Method::GET, query).send().unwrap();
            success_count += usize::from(response.status().is_success());
            let text = response.text().unwrap();
            assert!(!text.contains("content-") && !text.contains("sample.events"), "{path}{query}: {text}");
        }
    }
    assert!(success_count >= 10, "{success_count}");
    let log = server.read_log();
    assert!(!log.contains("content-") && !log.contains("hunter2"), "{log}");
}

#[test]
fn failed_logins_are_throttled_without_a_lockout() {
    let (server, url) = start_server(json!({}), |_| {});
    let authenticate =
        |password| fetch_status(build_request(Method::GET, &url, "/api/v1/health").basic_auth("ci", Some(password)));
    let start = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| (0..4).for_each(|_| assert_eq!(authenticate("wrong-hunter2"), 401)));
        }
        assert_eq!(authenticate("admin-hunter2"), 200);
    });
    assert_eq!(authenticate("admin-hunter2"), 200);
    // Concurrent attempts are throttled together, and a correct password queues behind the failed ones.
    assert!(start.elapsed() >= Duration::from_secs(2));
    let log = server.read_log();
    assert_eq!(log.matches("login from 127.0.0.1").count(), 1);
    assert!(!log.contains("hunter2"));
}

#[test]
fn idle_unauthenticated_connections_are_evicted_and_authenticated_ones_kept() {
    let (server, url) = start_server(json!({}), |_| {});
    server.assert_success("kafka topics create --topic=in");
    let consumer = server.spawn_consumer("--topic=in");
    // The server keeps 256 unauthenticated connections, so the 257th evicts the oldest.
    let mut idle_connections = Vec::from_iter((0..257).map(|_| TcpStream::connect(&url["http://".len()..]).unwrap()));
    idle_connections[0].set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    assert_eq!(idle_connections[0].read(&mut [0]).unwrap(), 0);
    server.produce_lines("in", "1");
    assert_eq!(consumer.stdout.read_line(), "1");
}

#[test]
fn oversized_requests_are_rejected() {
    let (_server, url) = start_server(json!({"limits": {"appBytes": 1000, "eventBytes": 1000}}), |_| {});
    // Returns the status code. The write may fail once the server has responded and closed the connection.
    let send_post = |path: &str, header: &str, size: usize| {
        let mut stream = TcpStream::connect(&url["http://".len()..]).unwrap();
        let head = format!(
            "POST /api/v1{path} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n\
             Content-Length: {size}\r\n{header}\r\n\r\n"
        );
        let _ = stream.write_all(&[head.as_bytes(), &vec![b' '; size]].concat());
        let mut line = [0; "HTTP/1.1 200".len()];
        stream.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line["HTTP/1.1 ".len()..]).into_owned()
    };
    let admin_authorization = "Authorization: Basic Y2k6YWRtaW4taHVudGVyMg==";
    for path in ["/processing/apps/import?name=a", "/processing/apps/apply?name=a", "/kafka/records?topic=t"] {
        assert_eq!(send_post(path, admin_authorization, 16 << 20), "413", "{path}");
        assert_eq!(send_post(path, "A: b", 16 << 20), "401", "{path}");
    }
    assert_eq!(send_post("/health", &format!("A: {}", "b".repeat(40_000)), 0), "431");
}

#[cfg(unix)]
#[test]
fn path_traversal_in_names_and_locations_is_rejected() {
    let (server, _) = start_server(json!({"savepointDirectory": "custom"}), |_| {});
    for name in ["../up", "a/../../up", "/root", "a/.", "a\\..\\b", "a//b"] {
        server.assert_failure(&format!("processing-app create --name={name}"), 2, "name");
    }
    server.assert_failure("kafka topics create --topic=..", 2, "\"..\"");
    server.apply_app(&build_summing_app(CANCEL_MODE));
    let location = server.assert_success("processing-jobs savepoint --name=app").stdout;
    let outside = server.resolve_path("outside");
    std::fs::copy(location.trim(), &outside).unwrap();
    std::os::unix::fs::symlink(&outside, server.resolve_path("custom/link")).unwrap();
    std::os::unix::fs::symlink(server.resolve_path(""), server.resolve_path("custom/up")).unwrap();
    let build_restore_command = |location| format!("processing-jobs restore --name=app --location={location}");
    for location in
        [outside.to_str().unwrap(), "../outside", "app/../../outside", "../missing", "link", "up/outside", "up/missing"]
    {
        server.assert_failure(&build_restore_command(location), 2, "outside the server's `savepointDirectory`");
    }
    std::fs::copy(&outside, server.resolve_path("custom/inside")).unwrap();
    server.assert_success(&build_restore_command("inside"));
}
