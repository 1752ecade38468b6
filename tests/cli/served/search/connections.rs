//! Search connections: URLs, TLS and credentials.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{TestIndex, get_search_egress, produce_keyed_events, proxy};
use crate::served::support::{APPLY_COMMAND, Backend, OutcomeCounts, SKIP_MODE, TestServer, assert_contains};

#[test]
fn invalid_connection_is_rejected_without_leaking_secrets() {
    let server = TestServer::new(Backend::Embedded);
    server.write_file("empty.pem", "no certificate");
    let url = "https://127.0.0.1:1";
    for (mut connection, expected_error) in [
        (json!({"password": "hunter2"}), "`url` is missing"),
        (json!({"url": "me:hunter2@127.0.0.1:1"}), "`url` must have the form"),
        (json!({"url": "http://127.0.0.1:1/hunter2@127.0.0.1:1"}), "`url` must have the form"),
        (json!({"url": url, "password": "hunter2"}), "both `username` and `password`"),
        (json!({"url": url, "username": "me", "password": "p", "apiKey": "hunter2"}), "only `apiKey`"),
        (json!({"url": url, "apiKey": "hunter2\nhunter2"}), "one line"),
        (json!({"url": url, "pasword": "hunter2"}), "unknown field `pasword`"),
        (json!({"url": url, "ca": "empty.pem"}), "no certificate;"),
        (json!({"url": url, "ca": "absent.pem"}), "absent.pem"),
        (json!({"url": "http://127.0.0.1:1", "ca": "empty.pem"}), "must start with https://"),
    ] {
        connection["type"] = json!("elasticsearch");
        server.write_file("c.json", json!({"connections": {"s": connection}}).to_string());
        let output = server.run_command("server --listen=127.0.0.1:0 --config=c.json");
        assert_contains(&output.stderr, expected_error);
        assert!(output.exit_code == 2 && !output.stderr.contains("hunter2"), "{output:?}");
    }
}

#[test]
fn deploy_fails_if_the_connection_is_missing_or_unreachable() {
    let url = proxy::start("", false, |_| None);
    let index = TestIndex::with_url(&url);
    let mut server = index.start_server(Backend::Embedded, &url);
    server.write_app("app", &index.build_app(SKIP_MODE));
    server.assert_failure(APPLY_COMMAND, 1, "request failed");
    server.start(json!({}));
    server.assert_failure(APPLY_COMMAND, 2, "--opensearch-url");
    assert_eq!(server.run_json_command("processing-app list")["apps"], json!([]));
}

#[test]
#[ignore = "needs OpenSearch"]
fn restore_of_a_deployed_app_requires_the_connection() {
    let index = TestIndex::new();
    let mut server = index.start_server(Backend::Embedded, &index.url);
    server.apply_app(&index.build_app(SKIP_MODE));
    let location = server.assert_success("processing-jobs savepoint --name=app").stdout;
    server.start(json!({}));
    server.assert_failure(&format!("processing-jobs restore --name=app --location={location}"), 2, "--opensearch-url");
}

#[test]
#[ignore = "needs OpenSearch"]
fn private_ca_and_each_credential_type_work_without_logging_secrets() {
    let index = TestIndex::new();
    let basic_credentials = BASE64_STANDARD.encode("me:hunter2 @é");
    let accepted = [format!("Basic {basic_credentials}"), "ApiKey hunter2key".into()];
    let url = proxy::start(&index.url, true, move |request| match accepted.contains(&request.authorization) {
        true => request.forward(),
        false => Some((401, "Unauthorized".into())),
    });
    let mut server = index.start_server(Backend::Embedded, &index.url);
    server.write_file("ca.pem", crate::served::support::certificates::get_ca_certificate());
    server.write_file("key", "hunter2key\n");
    let mut app = index.build_app(SKIP_MODE);
    get_search_egress(&mut app)["type"] = json!("elasticsearch");
    server.write_app("app", &app);
    let build_config = |mut connection: serde_json::Value| {
        (connection["type"], connection["url"]) = (json!("elasticsearch"), json!(url));
        json!({"connections": {"elasticsearch": connection}})
    };

    server.start(build_config(json!({"apiKey": {"file": "key"}})));
    server.assert_failure(APPLY_COMMAND, 1, "`ca`");
    server.start(build_config(json!({"ca": "ca.pem", "username": "me", "password": "hunter2wrong"})));
    server.assert_failure(APPLY_COMMAND, 1, "401 Unauthorized");

    let mut credentials_in_url = build_config(json!({"ca": "ca.pem"}));
    credentials_in_url["connections"]["elasticsearch"]["url"] = json!(url.replace("://", "://me:hunter2%20%40%C3%A9@"));
    let flag = format!("--opensearch-url={url}");
    let connection_without_url = json!({"type": "opensearch", "ca": "ca.pem", "apiKey": {"file": "key"}});
    for (read_count, (config, flag)) in (1..).zip([
        (build_config(json!({"ca": "ca.pem", "username": "me", "password": "hunter2 @é"})), ""),
        (credentials_in_url, ""),
        (json!({"connections": {"opensearch": connection_without_url}}), &flag),
    ]) {
        server.start_with_flags(config, flag);
        server.assert_success(APPLY_COMMAND);
        produce_keyed_events(&server, "k", &[json!({"id": read_count})]);
        assert_eq!(
            server.wait_for_read_count(read_count),
            OutcomeCounts { delivered: read_count, ..Default::default() }
        );
    }
    assert_eq!(index.fetch_documents("@").len(), 3);
    let log = server.read_log();
    assert!(!log.contains("hunter2") && !log.contains(&basic_credentials), "{log}");
}
