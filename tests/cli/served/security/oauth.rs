//! OAUTHBEARER against a real broker, which closes a session when its token expires.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::json;

use super::secured::{self, grant_all_acls};
use crate::served::search::proxy;
use crate::served::support::{certificates, *};

const CLIENT_SECRET: &str = "client-hunter2";
const TOKEN_LIFETIME_SECONDS: i64 = 6;

/// A token endpoint on loopback, with TLS.
#[derive(Clone, Default)]
struct MockTokenEndpoint(Arc<Mutex<TokenEndpointState>>);

#[derive(Default)]
struct TokenEndpointState {
    is_down: bool,
    tokens: Vec<IssuedToken>,
}

struct IssuedToken {
    jwt: String,
    /// Epoch milliseconds.
    expiry_ms: i64,
}

impl MockTokenEndpoint {
    fn start(&self) -> String {
        let state = self.0.clone();
        let url = proxy::start("", true, move |request| {
            let mut state = state.lock();
            let expected_authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{CLIENT_SECRET}")));
            if state.is_down {
                return Some((503, String::new()));
            }
            if request.authorization != expected_authorization
                || request.body != "grant_type=client_credentials&scope=kafka%20write"
            {
                let credentials = BASE64_STANDARD.decode(&request.authorization["Basic ".len()..]).unwrap();
                let error_body =
                    json!({"error": "invalid_client", "error_description": String::from_utf8(credentials).unwrap()});
                return Some((401, error_body.to_string()));
            }
            let expiry_seconds = now_ms() / 1000 + TOKEN_LIFETIME_SECONDS;
            let parts = [json!({"alg": "none"}), json!({"sub": "millrace", "exp": expiry_seconds})];
            let token = String::from_iter(parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + "."));
            state.tokens.push(IssuedToken { jwt: token.clone(), expiry_ms: expiry_seconds * 1000 });
            Some((200, json!({"access_token": token, "expires_in": TOKEN_LIFETIME_SECONDS}).to_string()))
        });
        url + "/token"
    }

    fn wait_for_token_expiry(&self) {
        let expiry_ms = self.0.lock().tokens.last().unwrap().expiry_ms;
        wait_until("the tokens to expire", || (now_ms() > expiry_ms + 500).then_some(()));
    }
}

fn create_oauth_server(overrides: &[(&str, &str)]) -> TestServer {
    let (server, mut properties) = (TestServer::new_secured("oauth"), secured::read_properties("oauth"));
    grant_all_acls(server.broker().unwrap());
    server.write_file("issuer.pem", certificates::get_ca_certificate());
    properties.extend(overrides.iter().map(|(key, value)| ((*key).into(), (*value).into())));
    server.write_properties(&properties);
    server
}

fn create_server_with_librdkafka_properties(url: &str, secret: &str, ca: &str) -> TestServer {
    create_oauth_server(&[
        ("sasl.oauthbearer.method", "oidc"),
        ("sasl.oauthbearer.token.endpoint.url", url),
        ("sasl.oauthbearer.client.id", "me"),
        ("sasl.oauthbearer.client.secret", secret),
        ("sasl.oauthbearer.scope", "kafka write"),
        ("https.ca.location", ca),
        ("debug", "security"),
    ])
}

#[test]
#[ignore = "needs the secured Kafka"]
fn all_clients_refresh_tokens_and_an_endpoint_outage_is_a_job_error() {
    let endpoint = MockTokenEndpoint::default();
    let mut server = create_server_with_librdkafka_properties(&endpoint.start(), CLIENT_SECRET, "issuer.pem");
    server.start_secured();
    server.apply_app(&build_passthrough_app(SKIP_MODE));
    server.produce_lines("@in", "1");
    server.wait_for_read_count(1);

    // Each client must have refreshed its token. The next commands use the job's consumer and producer, the
    // registry's consumer and producer, and the admin client.
    endpoint.wait_for_token_expiry();
    server.produce_lines("@in", "2");
    server.wait_for_read_count(2);
    server.assert_success("processing-app create --name=other");
    server.assert_success("kafka topics create --topic=@other");
    assert!(!server.read_log().contains("restarting"), "the job restarted");

    endpoint.0.lock().is_down = true;
    assert_contains(&server.wait_for_connection_error("no OAuth token from https://127.0.0.1"), "503");
    wait_until("the job to log the token error", || {
        let is_job_error = |line: &str| line.contains("the job is restarting") && line.contains("no OAuth token");
        server.read_log().lines().any(is_job_error).then_some(())
    });
    endpoint.0.lock().is_down = false;
    wait_until("a new token", || (server.run_command("env info").exit_code == 0).then_some(()));
    server.produce_lines("@in", "3");
    assert_eq!(server.wait_for_read_count(3), OutcomeCounts { delivered: 3, ..Default::default() });
    assert_eq!(server.consume_values("@out"), ["1", "2", "3"]);

    let log = server.read_log();
    let is_logged = |token: &IssuedToken| log.contains(token.jwt.split('.').nth(1).unwrap());
    assert!(!log.contains(CLIENT_SECRET) && !endpoint.0.lock().tokens.iter().any(is_logged));
}

#[test]
#[ignore = "needs the secured Kafka"]
fn authenticates_with_java_properties() {
    let jaas = format!(
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
         clientId='me' clientSecret='{CLIENT_SECRET}' scope='kafka write' extension_pool='p1' \
         ssl.truststore.location='issuer.pem';"
    );
    let mut server = create_oauth_server(&[
        ("sasl.jaas.config", &jaas),
        ("sasl.oauthbearer.token.endpoint.url", &MockTokenEndpoint::default().start()),
        (
            "sasl.login.callback.handler.class",
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
        ),
    ]);
    server.start_secured();
    server.produce_lines("@in", "1");
    assert_eq!(server.consume_values("@in"), ["1"]);
}

#[test]
#[ignore = "needs the secured Kafka"]
fn rejected_credentials_and_an_untrusted_endpoint_are_reported() {
    let (url, untrusted_ca) = (MockTokenEndpoint::default().start(), secured::get_file_path("ca.crt"));
    for (secret, ca, expected_error) in [
        ("wrong-hunter2", "issuer.pem", "401 Unauthorized (invalid_client)"),
        (CLIENT_SECRET, untrusted_ca.to_str().unwrap(), "in `https.ca.location`"),
    ] {
        let mut server = create_server_with_librdkafka_properties(&url, secret, ca);
        server.spawn_secured();
        let output = server.wait_for_connection_error(expected_error) + &server.read_log();
        assert!(!output.contains("hunter2"), "{output}");
    }
}
