//! Connections to search servers, from the configuration file and `--opensearch-url`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::endpoint;
use super::secret::SecretSource;
use crate::http_client::rest::{RestConnection, RestCredentials};
use crate::sink::search::SearchConnections;

/// A connection to a search server or a Schema Registry. The latter has no `apiKey`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RestConnectionSection {
    url: Option<SecretSource>,
    username: Option<SecretSource>,
    password: Option<SecretSource>,
    pub(super) api_key: Option<SecretSource>,
    ca: Option<PathBuf>,
}

/// `flag_url` is `--opensearch-url`. It sets the connection `opensearch`, and `elasticsearch` unless that is defined.
pub fn build_connections(
    mut sections: BTreeMap<String, RestConnectionSection>,
    flag_url: Option<&str>,
    config_directory: &Path,
    warnings: &mut Vec<String>,
) -> anyhow::Result<SearchConnections> {
    if let Some(url) = flag_url {
        sections.entry("opensearch".into()).or_default().url = Some(SecretSource::Text(url.into()));
    }
    let mut connections = BTreeMap::new();
    for (name, section) in sections {
        let connection =
            section.build(&name, config_directory, warnings).with_context(|| format!("the connection {name:?}"))?;
        connections.insert(name, connection);
    }
    if let Some(connection) = flag_url.and(connections.get("opensearch")).cloned() {
        connections.entry("elasticsearch".into()).or_insert(connection);
    }
    Ok(SearchConnections(connections))
}

impl RestConnectionSection {
    /// No error quotes the URL, since it may contain a password.
    pub(super) fn build(
        self,
        name: &str,
        config_directory: &Path,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<RestConnection> {
        let read_secret = |key: &str, source: Option<SecretSource>| {
            let secret = source.map(|source| source.read_non_empty(config_directory)).transpose();
            secret.map(|secret| Some(secret?.expose().to_vec())).with_context(|| format!("`{key}`"))
        };
        let url = read_secret("url", self.url)?.context("`url` is missing")?;
        let mut url =
            endpoint::parse_url(&url).context("`url` must have the form https://HOST:PORT or http://HOST:PORT")?;

        let decode_userinfo = |part: &str| (!part.is_empty()).then(|| percent_decode_str(part).collect());
        let username = decode_userinfo(url.username()).or(read_secret("username", self.username)?);
        let password = url.password().and_then(decode_userinfo).or(read_secret("password", self.password)?);
        let _ = url.set_username("").and(url.set_password(None));
        let credentials = match (username, password, read_secret("apiKey", self.api_key)?) {
            (None, None, None) => None,
            (Some(username), Some(password), None) => Some(RestCredentials::Basic { username, password }),
            (None, None, Some(key)) => Some(RestCredentials::ApiKey(key)),
            _ => bail!("give it both `username` and `password`, or only `apiKey`"),
        };

        warnings.extend(endpoint::build_plaintext_warning(name, &url).filter(|_| credentials.is_some()));
        let ca = endpoint::read_ca(&url, self.ca, config_directory)?;
        RestConnection::new(name, url, credentials, ca.as_deref()).map_err(anyhow::Error::msg)
    }
}
