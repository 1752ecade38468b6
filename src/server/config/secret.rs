//! Values that must never be printed, and the sources that they are read from.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;

/// Implements neither `Debug` nor `Display`, so that it cannot leak into a message.
#[derive(Clone)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn into_text(self) -> anyhow::Result<String> {
        String::from_utf8(self.0).ok().context("it is not UTF-8")
    }
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected text, {"env": "NAME"} or {"file": "PATH"}"#)]
pub enum SecretSource {
    Text(String),
    Integer(i64),
    Boolean(bool),
    Env { env: String },
    File { file: PathBuf },
}

impl SecretSource {
    /// A relative path is resolved against `config_directory`. A file's trailing newline is removed.
    pub fn read(self, config_directory: &Path) -> anyhow::Result<Secret> {
        Ok(match self {
            Self::Text(text) => Secret::new(text),
            Self::Integer(number) => Secret::new(number.to_string()),
            Self::Boolean(value) => Secret::new(value.to_string()),
            Self::Env { env } => {
                let value =
                    std::env::var_os(&env).with_context(|| format!("the environment variable {env} is not set"))?;
                Secret(value.into_encoded_bytes())
            }
            Self::File { file } => {
                ensure!(!file.to_string_lossy().contains("-----"), "`file` takes a path, and not the text itself");
                let path = config_directory.join(file);
                let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
                let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
                let line = bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n"));
                Secret::new(line.unwrap_or(bytes))
            }
        })
    }

    pub fn read_non_empty(self, config_directory: &Path) -> anyhow::Result<Secret> {
        let secret = self.read(config_directory)?;
        ensure!(!secret.0.is_empty(), "it is empty");
        Ok(secret)
    }
}
