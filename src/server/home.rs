//! `$MILLRACE_HOME`: a server's data, and the URLs and passwords that the CLI uses.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::versioned;

const FORMAT_VERSION: u32 = 1;
const IDENTITY_FILE: &str = "identity.json";
const SERVER_FILE: &str = "server.json";
const LOGIN_FILE: &str = "login.json";

pub struct HomeDirectory(PathBuf);

/// A server's URL and the credentials for it. Not `Debug`, since it contains a password.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ServerLogin {
    pub url: String,
    pub username: String,
    pub password: String,
    /// PEM certificates to trust instead of the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}

/// Random values that a server generates at its first start and persists.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerIdentity {
    pub server_id: String,
    pub password: String,
    /// Used with embedded topics, unless the configuration sets `hashKey`.
    pub hash_key: String,
}

impl HomeDirectory {
    pub fn locate() -> anyhow::Result<Self> {
        let configured_directory = std::env::var_os("MILLRACE_HOME").filter(|path| !path.is_empty());
        let default_directory = || Some(dirs::data_local_dir()?.join("millrace"));
        let directory = configured_directory.map(PathBuf::from).or_else(default_directory);
        directory.map(Self).context("this user has no data directory; set MILLRACE_HOME")
    }

    /// Creates a directory for event content that only this user can access, even if the home is shared.
    pub fn create_subdirectory(&self, name: &str) -> anyhow::Result<PathBuf> {
        let directory = self.0.join(name);
        create_private_directory(&directory)?;
        Ok(directory)
    }

    /// Excludes other servers from this home until the returned file is dropped.
    pub fn lock(&self) -> anyhow::Result<File> {
        create_private_directory(&self.0)?;
        let path = self.0.join("server.lock");
        let error_context = || format!("cannot lock {}", path.display());
        let file = File::create(&path).with_context(error_context)?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => bail!(
                "another server is already running from {}; stop it, or give this one a \
                 MILLRACE_HOME of its own",
                self.0.display()
            ),
            Err(TryLockError::Error(error)) => Err(error).with_context(error_context),
        }
    }

    pub fn load_or_create_identity(&self) -> anyhow::Result<ServerIdentity> {
        if let Some(identity) = self.read_json(IDENTITY_FILE)? {
            return Ok(identity);
        }
        let generate_hex = || uuid::Uuid::new_v4().simple().to_string();
        let identity = ServerIdentity {
            server_id: generate_hex(),
            password: generate_hex(),
            hash_key: generate_hex() + &generate_hex(),
        };
        self.write_json(IDENTITY_FILE, &identity)?;
        Ok(identity)
    }

    /// Returns the login for the server that was last started from this home.
    pub fn load_local_server(&self) -> anyhow::Result<Option<ServerLogin>> {
        self.read_json(SERVER_FILE)
    }

    pub fn save_local_server(&self, server: &ServerLogin) -> anyhow::Result<()> {
        self.write_json(SERVER_FILE, server)
    }

    pub fn load_login(&self) -> anyhow::Result<Option<ServerLogin>> {
        self.read_json(LOGIN_FILE)
    }

    pub fn save_login(&self, login: &ServerLogin) -> anyhow::Result<()> {
        self.write_json(LOGIN_FILE, login)
    }

    /// Returns whether there was a login.
    pub fn delete_login(&self) -> anyhow::Result<bool> {
        let path = self.0.join(LOGIN_FILE);
        let removed = ignore_not_found(fs::remove_file(&path));
        Ok(removed.with_context(|| format!("cannot remove {}", path.display()))?.is_some())
    }

    fn read_json<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let path = self.0.join(name);
        let parse = || {
            let Some(bytes) = ignore_not_found(fs::read(&path))? else {
                return Ok(None);
            };
            versioned::decode_json(FORMAT_VERSION, &bytes).map(Some).map_err(anyhow::Error::msg)
        };
        parse().with_context(|| format!("cannot read {}", path.display()))
    }

    fn write_json(&self, name: &str, content: &impl Serialize) -> anyhow::Result<()> {
        create_private_directory(&self.0)?;
        let path = self.0.join(name);
        let replace = || {
            // A temporary file is created readable by its owner only.
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            writeln!(file, "{}", versioned::encode_json(FORMAT_VERSION, content))?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            anyhow::Ok(())
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }
}

fn create_private_directory(directory: &Path) -> anyhow::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let created = builder.recursive(true).create(directory);
    created.with_context(|| format!("cannot create {}; set MILLRACE_HOME", directory.display()))
}

fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
