//! Connections to the services that `http` egresses call.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use super::endpoint;
use super::secret::SecretSource;
use crate::sink::http::{HttpSinkConnection, HttpSinkConnections};

/// These headers are set per request.
const RESERVED_HEADERS: &[&str] = &["content-length", "transfer-encoding", "idempotency-key"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpConnectionSection {
    url: SecretSource,
    #[serde(default)]
    headers: BTreeMap<String, SecretSource>,
    ca: Option<PathBuf>,
}

pub fn build_connections(
    sections: BTreeMap<String, HttpConnectionSection>,
    config_directory: &Path,
    warnings: &mut Vec<String>,
) -> anyhow::Result<HttpSinkConnections> {
    let mut connections = BTreeMap::new();
    for (name, section) in sections {
        let connection =
            section.build(&name, config_directory, warnings).with_context(|| format!("the connection {name:?}"))?;
        connections.insert(name, Arc::new(connection));
    }
    Ok(HttpSinkConnections(connections))
}

impl HttpConnectionSection {
    fn build(
        self,
        name: &str,
        config_directory: &Path,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<HttpSinkConnection> {
        let url = endpoint::parse_url(self.url.read_non_empty(config_directory).context("`url`")?.expose())
            .context("`url` must have the form https://HOST or https://HOST:PORT/PATH")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "`url` contains credentials; put them in `headers`, as `Authorization`"
        );
        let mut headers = HeaderMap::new();
        for (key, value) in self.headers {
            // The key is not quoted in the error, since it may be a whole `Name: value` with a secret.
            let key = HeaderName::try_from(key).ok().context("a key of `headers` is not a valid header name")?;
            ensure!(!RESERVED_HEADERS.contains(&key.as_str()), "the header `{key}` is set for each request; remove it");
            let secret = value.read_non_empty(config_directory).with_context(|| format!("the header `{key}`"))?;
            let value = HeaderValue::from_bytes(secret.expose().trim_ascii()).ok();
            let mut value = value.with_context(|| format!("the header `{key}` must be one line"))?;
            value.set_sensitive(true);
            headers.insert(key, value);
        }
        warnings.extend(endpoint::build_plaintext_warning(name, &url).filter(|_| !headers.is_empty()));
        let ca = endpoint::read_ca(&url, self.ca, config_directory)?;
        HttpSinkConnection::new(name, url, headers, ca.as_deref()).map_err(anyhow::Error::msg)
    }
}
