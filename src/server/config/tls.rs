//! Loads the certificate and key with which the API serves HTTPS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;

use super::file::read_text;
use super::secret::{Secret, SecretSource};
use crate::http_client;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSection {
    cert: PemSource,
    key: PemSource,
}

/// Unlike for other secrets, a plain string is a file path.
#[derive(Deserialize)]
#[serde(untagged, expecting = r#"expected a path, {"env": "NAME"} or {"file": "PATH"}"#)]
enum PemSource {
    Path(PathBuf),
    Secret(SecretSource),
}

pub struct TlsConfig {
    pub server: Arc<rustls::ServerConfig>,
    /// The leaf certificate in PEM, without any private key from the same file.
    pub certificate: String,
}

impl PemSource {
    fn read(self, config_directory: &Path) -> anyhow::Result<String> {
        match self {
            // Inline PEM. Treating it as a path would print it in the error.
            Self::Path(text) if text.to_string_lossy().contains("-----") => Ok(text.to_string_lossy().into()),
            Self::Path(path) | Self::Secret(SecretSource::File { file: path }) => {
                read_text(&config_directory.join(path))
            }
            Self::Secret(source) => source.read(config_directory).and_then(Secret::into_text),
        }
    }
}

impl TlsSection {
    /// Discards the PEM parser's errors, since they quote lines of the file.
    pub fn load(self, config_directory: &Path) -> anyhow::Result<TlsConfig> {
        let chain = http_client::parse_certificates(&self.cert.read(config_directory).context("`tls.cert`")?);
        let leaf = chain.first().context("`tls.cert` contains no PEM certificate")?;
        let certificate = super::pem::encode("CERTIFICATE", leaf);
        let key = self.key.read(config_directory).context("`tls.key`")?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .ok()
            .context("`tls.key` contains no unencrypted PEM key; `openssl pkey -in FILE` prints one")?;
        let server = rustls::ServerConfig::builder_with_provider(http_client::create_crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    anyhow!("`tls.key` is not the key of the first certificate in `tls.cert`")
                }
                error => anyhow!("`tls` cannot be used: {error}"),
            })?;
        Ok(TlsConfig { server: Arc::new(server), certificate })
    }
}

/// Returns the certificates of a PEM file without any private key, or `None` if it has none.
pub fn read_certificates(path: &Path) -> anyhow::Result<Option<String>> {
    let certificates = http_client::parse_certificates(&read_text(path)?);
    let pem = String::from_iter(certificates.iter().map(|der| super::pem::encode("CERTIFICATE", der)));
    Ok((!pem.is_empty()).then_some(pem))
}
