//! TLS, mutual TLS, PLAIN and SCRAM, against a real broker.

use serde_json::json;

use super::secured::{self, grant_all_acls, read_properties};
use crate::served::support::{certificates, *};

/// Runs an app that produces a dead letter, and asserts that no output or log line contains any of `secrets`.
fn assert_runs_without_leaking_secrets(mut server: TestServer, secrets: &[&str]) {
    grant_all_acls(server.broker().unwrap());
    server.start_secured();
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    server.produce_lines("@in", "{\"card\": \"event-content\"}\n{event-content\n");
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 1, dead_lettered: 1, ..Default::default() });
    assert_eq!(server.consume_values("@out"), [r#"{"card": "event-content"}"#]);
    let output = ["env info", "processing-app describe --name=app"].map(|command| server.run_json_command(command));
    server.stop();
    let output = format!("{output:?}{}", server.read_log());
    assert_contains(&output, "TRACE");
    for secret in secrets.iter().chain(&["event-content"]) {
        assert!(!output.contains(secret), "{secret} was leaked");
    }
}

/// Returns an unstarted server with `listener`'s properties and `overrides`. An empty value removes a
/// property.
fn create_server_with_overrides(listener: &str, overrides: &[(&str, &str)]) -> TestServer {
    let (server, mut properties) = (TestServer::new_secured(listener), read_properties(listener));
    properties.extend(overrides.iter().map(|(key, value)| ((*key).into(), (*value).into())));
    properties.retain(|_, value| !value.is_empty());
    server.write_properties(&properties);
    server
}

#[test]
#[ignore = "needs the secured Kafka"]
fn connects_with_tls() {
    assert_runs_without_leaking_secrets(TestServer::new_secured("tls"), &[]);
}

#[test]
#[ignore = "needs the secured Kafka"]
fn authenticates_with_mutual_tls_and_inline_pem_in_java_properties() {
    let read_inline_pem = |name| secured::read_file(name).replace('\n', " \\\n  ");
    let server = create_server_with_overrides(
        "mtls",
        &[
            ("ssl.ca.location", ""),
            ("ssl.certificate.location", ""),
            ("ssl.key.location", ""),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.certificates", &read_inline_pem("ca.crt")),
            ("ssl.keystore.type", "PEM"),
            ("ssl.keystore.certificate.chain", &read_inline_pem("millrace.crt")),
            ("ssl.keystore.key", &read_inline_pem("millrace.key")),
            ("debug", "all"),
        ],
    );
    let key = secured::read_file("millrace.key");
    assert_runs_without_leaking_secrets(server, &Vec::from_iter(key.lines()));
}

#[test]
#[ignore = "needs the secured Kafka"]
fn authenticates_with_sasl_plain() {
    assert_runs_without_leaking_secrets(
        create_server_with_overrides("plain", &[("debug", "all")]),
        &[&secured::read_file("password")],
    );
}

#[test]
#[ignore = "needs the secured Kafka"]
fn authenticates_with_scram_and_java_properties() {
    let password = secured::read_file("password");
    let jaas = format!(
        "org.apache.kafka.common.security.scram.ScramLoginModule required \\\n  \
         username=\"millrace\" password=\"{password}\";"
    );
    let server = create_server_with_overrides(
        "scram",
        &[
            ("sasl.mechanism", "SCRAM-SHA-256"),
            ("sasl.username", ""),
            ("sasl.password", ""),
            ("sasl.jaas.config", &jaas),
        ],
    );
    assert_runs_without_leaking_secrets(server, &[&password]);
}

#[test]
#[ignore = "needs the secured Kafka"]
fn authentication_failure_reports_its_cause() {
    let directory = tempfile::tempdir().unwrap();
    let untrusted_ca = directory.path().join("other.pem");
    std::fs::write(&untrusted_ca, certificates::get_ca_certificate()).unwrap();
    let localhost_address = secured::read_listener_address("tls").replace("127.0.0.1", "localhost");
    let cases: [(_, &[_], _); 7] = [
        ("plain", &[("sasl.password", "hunter2")], "check the credentials"),
        ("scram", &[("sasl.password", "hunter2")], "check the credentials"),
        ("scram", &[("sasl.mechanism", "PLAIN")], "`sasl.mechanism`"),
        ("tls", &[("ssl.ca.location", untrusted_ca.to_str().unwrap())], "`ssl.ca.location`"),
        ("tls", &[("bootstrap.servers", &localhost_address), ("broker.address.family", "v4")], "host name"),
        ("mtls", &[("ssl.certificate.location", ""), ("ssl.key.location", "")], "`ssl.certificate.location`"),
        ("tls", &[("security.protocol", "PLAINTEXT")], "`security.protocol`"),
    ];
    let servers = cases.map(|(listener, overrides, expected_error)| {
        let mut server = create_server_with_overrides(listener, overrides);
        server.spawn_secured();
        (server, expected_error)
    });
    for (server, expected_error) in servers {
        let output = server.wait_for_connection_error(expected_error) + &server.read_log();
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
#[ignore = "needs the secured Kafka"]
fn secret_files_are_resolved_relative_to_the_config_file() {
    let mut server = TestServer::new_secured("scram");
    grant_all_acls(server.broker().unwrap());
    server.write_file("kafka.secret", secured::read_file("password") + "\r\n");
    let mut properties = json!(read_properties("scram"));
    properties["sasl.password"] = json!({"file": "kafka.secret"});
    server.start(json!({"connections": {"kafka": {"type": "kafka", "properties": properties}}}));
    server.produce_lines("@in", "1");
    assert_eq!(server.consume_values("@in"), ["1"]);
}
