//! Reads a `client.properties` file, and translates the Java client's properties to librdkafka's.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use java_properties::PropertiesIter;
use regex::Regex;

use super::file::read_text;
use super::pem;

pub type KafkaProperties = BTreeMap<String, String>;

pub const BOOTSTRAP_SERVERS_KEY: &str = "bootstrap.servers";
const OAUTH_METHOD_KEY: &str = "sasl.oauthbearer.method";

const RENAMED_KEYS: &[(&str, &str)] = &[
    ("metadata.broker.list", BOOTSTRAP_SERVERS_KEY),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
];

/// Ignored: each job has its own consumer group, and commits offsets in its transactions.
const OFFSET_KEYS: &[&str] = &["auto.commit.interval.ms", "auto.offset.reset", "enable.auto.commit", "group.id"];

const JAVA_ONLY_KEYS: &[&str] = &[
    "basic.auth.credentials.source",
    "basic.auth.user.info",
    "buffer.memory",
    "default.api.timeout.ms",
    "fetch.max.wait.ms",
    "key.deserializer",
    "key.serializer",
    "max.block.ms",
    "max.poll.records",
    "max.request.size",
    "metric.reporters",
    "receive.buffer.bytes",
    "sasl.login.connect.timeout.ms",
    "sasl.login.read.timeout.ms",
    "sasl.login.refresh.buffer.seconds",
    "sasl.login.refresh.min.period.seconds",
    "sasl.login.refresh.window.factor",
    "sasl.login.refresh.window.jitter",
    "sasl.login.retry.backoff.max.ms",
    "sasl.login.retry.backoff.ms",
    "sasl.oauthbearer.scope.claim.name",
    "schema.registry.url",
    "send.buffer.bytes",
    "ssl.enabled.protocols",
    "ssl.protocol",
    "ssl.truststore.password",
    "value.deserializer",
    "value.serializer",
];

pub fn read_properties(path: &Path) -> anyhow::Result<KafkaProperties> {
    let mut properties = KafkaProperties::new();
    PropertiesIter::new_with_encoding(read_text(path)?.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| drop(properties.insert(key, value.trim().to_owned())))
        .with_context(|| format!("{} is not a properties file", path.display()))?;
    Ok(properties)
}

/// librdkafka properties pass through unchanged. No error quotes a value that could be secret.
pub fn translate_properties(
    mut properties: KafkaProperties,
    warnings: &mut Vec<String>,
) -> anyhow::Result<KafkaProperties> {
    for (keys, reason) in
        [(OFFSET_KEYS, "each job manages its own offsets"), (JAVA_ONLY_KEYS, "only the Java client reads it")]
    {
        let ignored = keys.iter().filter(|key| properties.remove(**key).is_some());
        warnings.extend(ignored.map(|key| format!("the Kafka property `{key}` is ignored: {reason}")));
    }
    for (java_key, librdkafka_key) in RENAMED_KEYS {
        if let Some(value) = properties.remove(*java_key) {
            properties.insert((*librdkafka_key).into(), value);
        }
    }
    if let Some(algorithm) = properties.get_mut("ssl.endpoint.identification.algorithm")
        && algorithm.is_empty()
    {
        *algorithm = "none".into();
    }
    if let Some(jaas) = properties.remove("sasl.jaas.config") {
        properties.extend(translate_jaas_config(&jaas)?);
    }
    if let Some(handler) = properties.remove("sasl.login.callback.handler.class") {
        ensure!(
            handler.ends_with(".OAuthBearerLoginCallbackHandler"),
            "`sasl.login.callback.handler.class` names Java code; only Kafka's own \
             OAuthBearerLoginCallbackHandler is translated"
        );
        properties.insert(OAUTH_METHOD_KEY.into(), "oidc".into());
    }
    for (_, text) in properties.iter_mut().filter(|(key, _)| key.ends_with(".pem")) {
        *text = pem::restore_line_breaks(text);
    }
    translate_trust_store(&mut properties, "ssl.ca.location")?;
    translate_key_store(&mut properties)?;
    Ok(properties)
}

fn translate_jaas_config(jaas: &str) -> anyhow::Result<KafkaProperties> {
    let option_pattern = Regex::new(r#"([\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;"']+))"#)?;
    let escape_pattern = Regex::new(r"\\(.)")?;
    let options: BTreeMap<&str, String> = (option_pattern.captures_iter(jaas))
        .map(|captures| captures.extract().1)
        .map(|[name, value]| (name, escape_pattern.replace_all(value, "$1").into()))
        .collect();
    let mut properties = KafkaProperties::new();
    let mut copy_options = |names: &[(&str, &str)]| {
        for (java_key, librdkafka_key) in names {
            properties.extend(options.get(java_key).map(|value| ((*librdkafka_key).to_owned(), value.clone())));
        }
    };
    let module = jaas.split_whitespace().next().unwrap_or_default();
    match module.rsplit('.').next().unwrap_or_default() {
        "PlainLoginModule" | "ScramLoginModule" => {
            for name in ["username", "password"] {
                ensure!(options.contains_key(name), "`sasl.jaas.config` has no {name}=\"…\"");
            }
            copy_options(&[("username", "sasl.username"), ("password", "sasl.password")]);
        }
        "Krb5LoginModule" => copy_options(&[
            ("keyTab", "sasl.kerberos.keytab"),
            ("principal", "sasl.kerberos.principal"),
            ("serviceName", "sasl.kerberos.service.name"),
        ]),
        "OAuthBearerLoginModule" => {
            copy_options(&[
                ("clientId", "sasl.oauthbearer.client.id"),
                ("clientSecret", "sasl.oauthbearer.client.secret"),
                ("scope", "sasl.oauthbearer.scope"),
            ]);
            // These TLS options apply to the token endpoint, not to the brokers.
            let tls = options.iter().filter(|(name, _)| name.starts_with("ssl.truststore."));
            let mut tls = tls.map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
            translate_trust_store(&mut tls, "https.ca.location")?;
            properties.extend(tls.remove_entry("https.ca.location"));
            properties.extend(tls.remove("ssl.truststore.certificates").map(|pem| ("https.ca.pem".into(), pem)));
            let extensions = options
                .iter()
                .filter_map(|(name, value)| Some(format!("{}={value}", name.strip_prefix("extension_")?)));
            let extensions = Vec::from_iter(extensions).join(",");
            if !extensions.is_empty() {
                properties.insert("sasl.oauthbearer.extensions".into(), extensions);
            }
            properties.insert(OAUTH_METHOD_KEY.into(), "oidc".into());
        }
        _ => bail!(
            "`sasl.jaas.config` is translated only with PlainLoginModule, ScramLoginModule, \
             OAuthBearerLoginModule or Krb5LoginModule"
        ),
    }
    Ok(properties)
}

#[derive(PartialEq)]
enum KeyStoreFormat {
    Pem,
    Pkcs12,
    Jks,
}

/// Removes `ssl.{name}.type`, and returns the format and path. Java reads PKCS#12 even if declared as JKS.
fn take_store_format(properties: &mut KafkaProperties, name: &str) -> Option<(KeyStoreFormat, String)> {
    let declared = properties.remove(&format!("ssl.{name}.type"));
    let path = properties.get(&format!("ssl.{name}.location"))?.clone();
    let extension = path.rsplit('.').next().unwrap_or_default();
    let has_format = |type_name: &str, extensions: &[&str]| {
        declared.as_ref().is_some_and(|declared| declared.eq_ignore_ascii_case(type_name))
            || extensions.contains(&extension)
    };
    let format = if has_format("PEM", &["pem", "crt"]) {
        KeyStoreFormat::Pem
    } else if has_format("PKCS12", &["p12", "pfx"]) {
        KeyStoreFormat::Pkcs12
    } else {
        KeyStoreFormat::Jks
    };
    Some((format, path))
}

fn translate_trust_store(properties: &mut KafkaProperties, librdkafka_key: &str) -> anyhow::Result<()> {
    match take_store_format(properties, "truststore") {
        Some((KeyStoreFormat::Pem, path)) => {
            properties.remove("ssl.truststore.location");
            properties.insert(librdkafka_key.into(), path);
        }
        Some((_, path)) => bail!(
            "`ssl.truststore.location` is a Java trust store, which only Java reads. Convert it \
             with\n    keytool -list -rfc -keystore {path:?} > ca.pem\n\
             and set {librdkafka_key}=ca.pem instead"
        ),
        None => {}
    }
    Ok(())
}

fn translate_key_store(properties: &mut KafkaProperties) -> anyhow::Result<()> {
    match take_store_format(properties, "keystore") {
        Some((KeyStoreFormat::Pem, path)) => {
            properties.remove("ssl.keystore.location");
            properties.insert("ssl.certificate.location".into(), path.clone());
            properties.insert("ssl.key.location".into(), path);
        }
        Some((KeyStoreFormat::Jks, path)) => bail!(
            "`ssl.keystore.location` is a JKS key store, which only Java reads. Convert it with\n    \
             keytool -importkeystore -srckeystore {path:?} -destkeystore client.p12 \
             -deststoretype PKCS12\nand set ssl.keystore.location=client.p12"
        ),
        Some((KeyStoreFormat::Pkcs12, _)) | None => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate_text(text: &str) -> anyhow::Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        let properties = translate_properties(read_properties(file.path())?, &mut Vec::new())?;
        let lines: Vec<_> = properties.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Ok(lines.join("|"))
    }

    #[test]
    fn java_properties_are_translated() {
        for (input, expected) in [
            ("\u{feff}# note\r\nclient.id : é \r\n", "client.id=é"),
            ("key.serializer=x\nauto.offset.reset=latest", ""),
            (
                "sasl.jaas.config=a.ScramLoginModule required \\\n  username=\"me\" \\\n  password=\"p w;=\\\\\"x\";",
                "sasl.password=p w;=\"x|sasl.username=me",
            ),
            (
                "sasl.jaas.config=a.PlainLoginModule required username=me password='username=you';",
                "sasl.password=username=you|sasl.username=me",
            ),
            ("ssl.truststore.type=PEM\nssl.truststore.location=/ca", "ssl.ca.location=/ca"),
            ("ssl.keystore.type=PKCS12\nssl.keystore.location=/me", "ssl.keystore.location=/me"),
            ("ssl.keystore.location=me.pem", "ssl.certificate.location=me.pem|ssl.key.location=me.pem"),
            (
                "ssl.truststore.certificates=-----BEGIN CERTIFICATE----- \\\n  AAEC \\\n  Aw== -----END CERTIFICATE-----",
                "ssl.ca.pem=-----BEGIN CERTIFICATE-----\nAAECAw==\n-----END CERTIFICATE-----\n",
            ),
            (
                "sasl.jaas.config=a.OAuthBearerLoginModule required clientId='me' clientSecret='s' \
                 extension_pool='p' extension_cluster='c' ssl.truststore.location='ca.pem';",
                "https.ca.location=ca.pem|sasl.oauthbearer.client.id=me|sasl.oauthbearer.client.secret=s|\
                 sasl.oauthbearer.extensions=cluster=c,pool=p|sasl.oauthbearer.method=oidc",
            ),
            (
                "sasl.jaas.config=a.Krb5LoginModule required useKeyTab=true keyTab=\"/k\" principal=\"me@R\";",
                "sasl.kerberos.keytab=/k|sasl.kerberos.principal=me@R",
            ),
            ("ssl.endpoint.identification.algorithm=", "ssl.endpoint.identification.algorithm=none"),
        ] {
            assert_eq!(translate_text(input).unwrap(), expected, "{input}");
        }
    }

    #[test]
    fn untranslatable_properties_fail_without_leaking_secrets() {
        for (input, expected_hint) in [
            ("ssl.truststore.location=t.jks", "keytool -list -rfc"),
            ("ssl.keystore.location=k.jks", "keytool -importkeystore"),
            ("sasl.jaas.config=a.IAMLoginModule required key=hunter2;", "PlainLoginModule"),
            ("sasl.jaas.config=a.PlainLoginModule required password=hunter2;", "no username"),
        ] {
            let message = format!("{:#}", translate_text(input).unwrap_err());
            assert!(message.contains(expected_hint) && !message.contains("hunter2"), "{message}");
        }
    }
}
