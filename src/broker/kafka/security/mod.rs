//! Validates TLS and SASL properties at startup, and adds hints to authentication and authorization errors.

mod token_endpoint;
mod token_refresher;

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseProducer;

pub use self::token_endpoint::{OAuthToken, TokenEndpoint};
pub use self::token_refresher::{TokenRefresher, TokenRegistration};
use super::config;
use super::context::KafkaClientContext;
use crate::http_client::is_loopback;

type ClientProperties = BTreeMap<String, String>;

/// Pairs of a lowercase fragment of a librdkafka message and its hint. The first match applies.
const ERROR_HINTS: &[(&str, &str)] = &[
    (
        "transactional id authorization failed",
        "the Kafka user needs the ACL Write on the transactional ids that start with the cluster's name",
    ),
    (
        "group authorization failed",
        "the Kafka user needs the ACL Read on the groups that start with the cluster's name",
    ),
    ("authorization failed", "the Kafka user lacks an ACL for that; docs/security.md lists them"),
    ("sasl authentication error", "check the credentials and `sasl.mechanism`"),
    ("unsupported sasl mechanism", "check `sasl.mechanism`"),
    (
        "certificate verify failed",
        "the broker's certificate must be for its host name, and from an authority in `ssl.ca.location`",
    ),
    (
        "alert certificate required",
        "the broker requires a client certificate; set `ssl.certificate.location` and `ssl.key.location`",
    ),
    ("alert bad certificate", "the broker does not accept the client's certificate, or requires one"),
    ("alert certificate unknown", "the broker does not accept the client's certificate"),
    ("in state ssl_handshake", "check that `security.protocol` matches the listener"),
    ("in state apiversion_query", "check that `security.protocol` matches the listener"),
];

/// Appends a hint to `cause` if it describes an authentication or authorization failure.
pub fn append_hint(cause: String) -> String {
    let lowercase = cause.to_lowercase();
    match ERROR_HINTS.iter().find(|(fragment, _)| lowercase.contains(fragment)) {
        Some((_, hint)) if !cause.contains(hint) => format!("{cause}; {hint}"),
        _ => cause,
    }
}

fn get_uppercase(properties: &ClientProperties, key: &str) -> Option<String> {
    properties.get(key).map(|value| value.to_uppercase())
}

/// Rejects properties that are unknown, break the processing guarantee or cannot authenticate. Errors omit values.
pub fn validate_properties(properties: &ClientProperties) -> Result<(), String> {
    let mut properties = properties.clone();
    // A line of a multi-line secret without its trailing `\` is parsed as a property name.
    let is_property_name = |key: &String| {
        key.contains(['.', '_']) && key.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_'))
            || matches!(key.as_str(), "acks" | "debug" | "partitioner" | "retries")
    };
    if !properties.keys().all(is_property_name) {
        return Err("the name of a Kafka property is not one of librdkafka's, and is not shown in \
             case it is part of a secret; in a value of several lines, each but the last ends with `\\`"
            .into());
    }
    let has_token_endpoint = TokenEndpoint::extract_from(&mut properties)?.is_some();
    config::validate_client_properties(&properties)?;

    let has_prefix = |prefix| properties.keys().any(|key| key.starts_with(prefix));
    let Some(protocol) = get_uppercase(&properties, "security.protocol") else {
        return match has_prefix("sasl.") || has_prefix("ssl.") || has_token_endpoint {
            true => Err("without `security.protocol`, the `ssl.` and `sasl.` properties would be \
                 ignored and nothing encrypted; set it to SSL or SASL_SSL"
                .into()),
            false => Ok(()),
        };
    };
    let mechanism = get_uppercase(&properties, "sasl.mechanism").or(get_uppercase(&properties, "sasl.mechanisms"));
    let mechanism = (protocol.starts_with("SASL")).then(|| mechanism.unwrap_or("GSSAPI".into()));
    match (mechanism.as_deref(), has_token_endpoint) {
        (Some("OAUTHBEARER"), true) => {}
        (_, true) => {
            return Err("sasl.oauthbearer.method=oidc needs sasl.mechanism=OAUTHBEARER and \
                 security.protocol=SASL_SSL"
                .into());
        }
        (Some("OAUTHBEARER"), _) => {
            return Err(format!(
                "OAUTHBEARER needs sasl.oauthbearer.method=oidc, `{}`, a client id and a secret",
                token_endpoint::ENDPOINT_PROPERTY
            ));
        }
        (Some("GSSAPI"), _) if !cfg!(feature = "kerberos") => {
            return Err("set `sasl.mechanism` to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or \
                 OAUTHBEARER; its default, GSSAPI, needs a build with `--features kerberos`"
                .into());
        }
        _ => {}
    }

    // Creating a client loads the certificates and keys. It has no brokers, so it does not connect.
    let mut client_config = ClientConfig::from_iter(properties);
    client_config.set_log_level(RDKafkaLogLevel::Emerg).remove("debug");
    match client_config.create_with_context::<_, BaseProducer<KafkaClientContext>>(KafkaClientContext::default()) {
        Err(KafkaError::ClientCreation(cause)) => Err(format!("the Kafka properties cannot be used: {cause}")),
        _ => Ok(()),
    }
}

/// Returns a warning for each valid setting that exposes a secret or allows broker impersonation.
pub fn list_security_warnings(brokers: &str, properties: &ClientProperties) -> Vec<&'static str> {
    let has_value = |key, value: &str| get_uppercase(properties, key).is_some_and(|actual| actual == value);
    let is_remote = !brokers.split(',').all(|broker| is_loopback(&format!("http://{}", broker.trim())));
    let endpoint = properties.get(token_endpoint::ENDPOINT_PROPERTY);
    let checks = [
        (
            is_remote && has_value("security.protocol", "SASL_PLAINTEXT"),
            "sends its credentials unencrypted; use SASL_SSL",
        ),
        (has_value("enable.ssl.certificate.verification", "FALSE"), "does not check the brokers' certificates"),
        (
            endpoint.is_some_and(|url| url.starts_with("http:") && !is_loopback(url)),
            "sends its client secret unencrypted; use an https:// token endpoint",
        ),
    ];
    checks.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_security_properties_are_rejected_without_leaking_secrets() {
        const OIDC: &str = "security.protocol=SASL_SSL sasl.mechanism=OAUTHBEARER \
            sasl.oauthbearer.method=oidc sasl.oauthbearer.token.endpoint.url=https://127.0.0.1/t \
            sasl.oauthbearer.client.id=me sasl.oauthbearer.client.secret=hunter2";
        let validate_text = |text: &str| {
            let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
            validate_properties(&pairs.map(|(key, value)| (key.into(), value.into())).collect())
        };
        assert_eq!(validate_text(&format!("{OIDC} acks=all sasl.oauthbearer.grant.type=client_credentials")), Ok(()));
        for (text, cause) in [
            ("sasl.password=hunter2".into(), "without `security.protocol`"),
            ("hunter2=".into(), "not shown"),
            ("MIIEv/hunter2.=".into(), "not shown"),
            ("security.protocol=ssl ssl.key.pem=hunter2".into(), "ssl.key.pem"),
            ("security.protocol=ssl ssl.ca.location=missing.pem".into(), "ssl.ca.location"),
            ("security.protocol=sasl_ssl sasl.mechanism=PLAIN sasl.password=hunter2".into(), "sasl.username"),
            ("security.protocol=sasl_ssl sasl.mechanism=OAUTHBEARER".into(), "method=oidc"),
            (format!("{OIDC} sasl.mechanism=PLAIN"), "needs sasl.mechanism=OAUTHBEARER"),
            (format!("{OIDC} sasl.oauthbearer.method=default"), "needs sasl.oauthbearer.method=oidc"),
            (format!("{OIDC} {}=https://me:hunter2@127.0.0.1/", token_endpoint::ENDPOINT_PROPERTY), "must look like"),
            (format!("{OIDC} sasl.oauthbearer.assertion.file=hunter2"), "not supported"),
            (format!("{OIDC} sasl.oauthbearer.extensions=hunter2"), "NAME=VALUE"),
            (format!("{OIDC} https.ca.pem=hunter2"), "no PEM certificate"),
            #[cfg(not(feature = "kerberos"))]
            ("security.protocol=sasl_ssl".into(), "--features kerberos"),
        ] {
            let message = validate_text(&text).unwrap_err();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{text}: {message}");
        }
    }
}
