//! Validates the URL and the CA of a connection that uses HTTP.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use reqwest::Url;

use super::file::read_text;
use crate::http_client::is_loopback;

/// Returns no error, so that no message can quote `input`, which may contain a password.
pub fn parse_url(input: &[u8]) -> Option<Url> {
    let url = Url::parse(&String::from_utf8_lossy(input)).ok()?;
    // An unescaped `/`, `?` or `#` in a password would put the rest of it after the host.
    let is_base_url = url.query().or(url.fragment()).is_none() && !url.path().contains('@');
    (matches!(url.scheme(), "http" | "https") && is_base_url).then_some(url)
}

/// Returns a warning if credentials for `url` would cross a network unencrypted.
pub fn build_plaintext_warning(name: &str, url: &Url) -> Option<String> {
    (url.scheme() == "http" && !is_loopback(url.as_str()))
        .then(|| format!("the connection {name:?} sends its credentials unencrypted; use https://"))
}

/// Reads the PEM file that a connection's `ca` names.
pub fn read_ca(url: &Url, ca: Option<PathBuf>, config_directory: &Path) -> anyhow::Result<Option<String>> {
    ensure!(ca.is_none() || url.scheme() == "https", "it has a `ca`, so its address must start with https://");
    let text = ca.map(|path| read_text(&config_directory.join(path))).transpose();
    text.context("`ca` must be a PEM file")
}
