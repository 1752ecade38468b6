//! The configuration file's schema, before validation and before secrets are resolved.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytes;
use regex::Regex;
use serde::Deserialize;

use super::http::HttpConnectionSection;
use super::search::RestConnectionSection;
use super::secret::SecretSource;
use super::tls::TlsSection;
use crate::api::Role;
use crate::app_config::DurationConfig;
use crate::model::Limits;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ServerConfigFile {
    pub cluster: Option<String>,
    pub listen: Option<String>,
    pub tls: Option<TlsSection>,
    pub users: Vec<UserSection>,
    pub hash_key: Option<SecretSource>,
    pub savepoint_directory: Option<PathBuf>,
    pub topics: TopicsSection,
    pub limits: Limits,
    pub connections: BTreeMap<String, ConnectionSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserSection {
    pub name: String,
    pub role: Role,
    pub password: SecretSource,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TopicsSection {
    pub create: Option<bool>,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i32>,
    pub retention: Option<DurationConfig>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ConnectionSection {
    Kafka(KafkaConnectionSection),
    #[serde(rename = "opensearch", alias = "elasticsearch")]
    Search(RestConnectionSection),
    Http(HttpConnectionSection),
    #[serde(rename = "schema-registry")]
    SchemaRegistry(RestConnectionSection),
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KafkaConnectionSection {
    pub bootstrap_servers: Option<String>,
    pub schema_registry: Option<String>,
    #[serde(default)]
    pub properties: BTreeMap<String, SecretSource>,
}

impl ServerConfigFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = read_text(path)?;
        Self::parse(&text).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        check_connection_types(&serde_json::from_str(text)?)?;
        serde_json::from_str(text).map_err(|error| {
            // The parser's error quotes the offending value, which may be a secret.
            let quoted_value = Regex::new(r#"string "(\\.|[^"\\])*"|integer `\d+`"#).expect("a valid pattern");
            anyhow!(
                "{}",
                quoted_value.replace(&error.to_string(), |captures: &regex::Captures| {
                    if captures[0].starts_with("string") { "text" } else { "a number" }
                })
            )
        })
    }
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut text = File::open(path)
        .and_then(|file| io::read_to_string(DecodeReaderBytes::new(file)))
        .with_context(|| format!("cannot read {}", path.display()))?;
    text.retain(|character| character != '\u{feff}');
    Ok(text)
}

/// Checked separately, because serde's error would not name the connection.
fn check_connection_types(file: &serde_json::Value) -> anyhow::Result<()> {
    const TYPES: [&str; 5] = ["kafka", "opensearch", "elasticsearch", "http", "schema-registry"];
    for (name, connection) in file["connections"].as_object().into_iter().flatten() {
        let types = if name == "kafka" { &TYPES[..1] } else { &TYPES };
        ensure!(
            types.iter().any(|known| connection["type"] == *known),
            "the connection {name:?} needs a `type` among {types:?}"
        );
    }
    Ok(())
}
