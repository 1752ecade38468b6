//! Materializes the registry topic: commands are applied to apps, and chunks are written to a temporary file.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::App;
use super::command::RegistryCommand;
use crate::broker::StateMachine;
use crate::model::{Event, versioned};

pub const FORMAT_VERSION: u32 = 1;
/// A chunk record's key is this prefix followed by the digest of its value.
pub const CHUNK_PREFIX: &str = "chunk/1/";

#[derive(Serialize, Deserialize)]
pub struct CommandRecord {
    pub id: Uuid,
    pub app: String,
    /// The command is ignored unless the app is still at this revision.
    pub revision: u64,
    #[serde(rename = "at")]
    pub submitted_at: Timestamp,
    #[serde(rename = "change")]
    pub command: RegistryCommand,
}

pub struct RegistryState {
    pub apps: BTreeMap<String, Arc<App>>,
    /// Retained for deleted apps, so that a delayed command cannot apply to a new app with the same name.
    revisions: HashMap<String, u64>,
    /// Commands submitted by this server: `None` until applied, then the resulting app (`None` if deleted).
    pub pending_commands: HashMap<Uuid, Option<Option<Arc<App>>>>,
    pub listeners: Vec<Box<dyn Fn() + Send>>,
    /// The offset and length in `chunk_file`, keyed by digest.
    chunks: HashMap<String, (u64, u64)>,
    chunk_file: File,
}

impl RegistryState {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            apps: BTreeMap::new(),
            revisions: HashMap::new(),
            pending_commands: HashMap::new(),
            listeners: Vec::new(),
            chunks: HashMap::new(),
            chunk_file: tempfile::tempfile()?,
        })
    }

    pub fn get_revision(&self, app: &str) -> u64 {
        self.revisions.get(app).copied().unwrap_or(0)
    }

    pub fn has_chunk(&self, digest: &str) -> bool {
        self.chunks.contains_key(digest)
    }

    pub fn read_chunk(&mut self, digest: &str, buffer: &mut Vec<u8>) -> io::Result<()> {
        let &(start, size) = self.chunks.get(digest).ok_or(io::ErrorKind::NotFound)?;
        self.chunk_file.seek(SeekFrom::Start(start))?;
        (&self.chunk_file).take(size).read_to_end(buffer).map(drop)
    }

    fn store_chunk(&mut self, digest: &[u8], bytes: &[u8]) -> io::Result<()> {
        let start = self.chunk_file.seek(SeekFrom::End(0))?;
        self.chunk_file.write_all(bytes)?;
        self.chunks.insert(String::from_utf8_lossy(digest).into_owned(), (start, bytes.len() as u64));
        Ok(())
    }

    fn execute_command(&mut self, record: CommandRecord) {
        let (name, command) = (record.app, record.command);
        let current = self.apps.get(&name).map(Arc::as_ref);
        if record.revision != self.get_revision(&name) || command.check(&name, current) != Ok(true) {
            return;
        }
        let before = self.apps.remove(&name).map(Arc::unwrap_or_clone);
        let after = command.apply(&name, before, record.submitted_at).map(Arc::new);
        self.apps.extend(after.clone().map(|app| (name.clone(), app)));
        self.revisions.insert(name, record.revision + 1);
        if let Some(resulting_app) = self.pending_commands.get_mut(&record.id) {
            *resulting_app = Some(after);
        }
        self.listeners.iter().for_each(|listener| listener());
    }
}

impl StateMachine for RegistryState {
    fn apply(&mut self, event: &Event) -> Result<(), String> {
        let value = event.record.value.unwrap_or_default();
        match event.record.key.and_then(|key| key.strip_prefix(CHUNK_PREFIX.as_bytes())) {
            Some(digest) => self
                .store_chunk(digest, value)
                .map_err(|error| format!("cannot store an app's files in the temporary directory: {error}")),
            None => versioned::decode_json(FORMAT_VERSION, value).map(|record| self.execute_command(record)),
        }
    }
}
