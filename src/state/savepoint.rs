//! The savepoint file format: magic bytes, a JSON header, sections, and a SHA-256 checksum of all of those.
//!
//! A section is a sequence of length-prefixed lz4 blocks of keys and values, terminated by a zero length.
//! The first section holds the summaries, followed by one section per retry delay in the header.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};

use crate::model::{JobError, versioned};
use crate::registry::{InvalidatedReplays, StateNamespaces, TopicOffsetsMap};

const MAGIC: &[u8; 19] = b"Millrace savepoint\n";
const FORMAT_VERSION: u32 = 1;
const BLOCK_BYTES: usize = 256 << 10;
const DIGEST_BYTES: u64 = 32;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavepointHeader {
    pub app: String,
    pub version: u32,
    pub taken_at: Timestamp,
    #[serde(rename = "starts")]
    pub start_offsets: TopicOffsetsMap,
    #[serde(rename = "lineages")]
    pub state_namespaces: StateNamespaces,
    pub jid: String,
    #[serde(rename = "retryDelays")]
    pub retry_delays_ms: Vec<i64>,
    #[serde(rename = "undone")]
    pub invalidated_replays: Vec<InvalidatedReplays>,
}

/// Writes to a temporary file, which [`Self::finish`] renames to `location`.
pub struct SavepointWriter {
    location: PathBuf,
    file: BufWriter<NamedTempFile>,
    digest: Sha256,
    block: Vec<u8>,
}

fn build_write_error(location: &Path, error: &io::Error) -> JobError {
    JobError::Unavailable(format!(
        "cannot write {}: {error}; check the server's `savepointDirectory`",
        location.display()
    ))
}

impl SavepointWriter {
    pub fn create(directory: &Path, header: &SavepointHeader) -> Result<Self, JobError> {
        let (time, suffix) = (header.taken_at.strftime("%Y%m%dT%H%M%SZ"), uuid::Uuid::new_v4().as_fields().0);
        let location = directory.join(format!("savepoint-{time}-{suffix:08x}"));
        let write_header = || {
            std::fs::create_dir_all(directory)?;
            let mut writer = Self {
                location: location.clone(),
                file: BufWriter::new(NamedTempFile::new_in(directory)?),
                digest: Sha256::new(),
                block: Vec::new(),
            };
            writer.write_hashed(MAGIC)?;
            writer.write_frame(versioned::encode_json(FORMAT_VERSION, header).as_bytes())?;
            Ok(writer)
        };
        write_header().map_err(|error| build_write_error(&location, &error))
    }

    /// Creates a temporary directory on the savepoint's file system.
    pub fn create_temp_directory(&self) -> Result<TempDir, JobError> {
        TempDir::new_in(self.location.with_file_name("")).map_err(|error| build_write_error(&self.location, &error))
    }

    pub fn append_entry(&mut self, key: &[u8], value: &[u8]) -> Result<(), JobError> {
        postcard::to_extend(&(Bytes::new(key), Bytes::new(value)), &mut self.block)
            .expect("writing to a Vec cannot fail");
        if self.block.len() >= BLOCK_BYTES {
            self.write_block().map_err(|error| build_write_error(&self.location, &error))?;
        }
        Ok(())
    }

    pub fn start_next_section(&mut self) -> Result<(), JobError> {
        self.end_section().map_err(|error| build_write_error(&self.location, &error))
    }

    /// Returns the savepoint's path once the file and its directory are synced to disk.
    pub fn finish(mut self) -> Result<PathBuf, JobError> {
        let location = self.location.clone();
        let persist = || {
            self.end_section()?;
            self.file.write_all(&self.digest.finalize())?;
            self.file.into_inner()?.persist_noclobber(&location)?.sync_all()?;
            File::open(location.with_file_name(""))?.sync_all()
        };
        persist().map_err(|error| build_write_error(&location, &error))?;
        Ok(location)
    }

    fn end_section(&mut self) -> io::Result<()> {
        self.write_block()?;
        self.write_frame(&[])
    }

    fn write_block(&mut self) -> io::Result<()> {
        let block = lz4_flex::block::compress_prepend_size(&self.block);
        self.block.clear();
        self.write_frame(&block)
    }

    fn write_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        self.write_hashed(&(frame.len() as u64).to_le_bytes())?;
        self.write_hashed(frame)
    }

    fn write_hashed(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.file.write_all(bytes)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the savepoint {} cannot be restored, and nothing was changed: {cause}", location.display())]
pub struct InvalidSavepoint {
    location: PathBuf,
    cause: String,
}

/// A savepoint file whose checksum has been verified.
pub struct SavepointReader {
    pub header: SavepointHeader,
    location: PathBuf,
    file: BufReader<File>,
}

impl SavepointReader {
    pub fn open(location: &Path) -> Result<Self, InvalidSavepoint> {
        let read_header = || {
            if !location.metadata()?.is_file() {
                return Err(io::Error::other("the path is not a file; pass the location that `savepoint` printed"));
            }
            let mut file = BufReader::with_capacity(BLOCK_BYTES, File::open(location)?);
            verify_checksum(&mut file)?;
            file.seek(SeekFrom::Start(MAGIC.len() as u64))?;
            let header = versioned::decode_json(FORMAT_VERSION, &read_frame(&mut file)?).map_err(io::Error::other)?;
            Ok(Self { header, location: location.to_owned(), file })
        };
        read_header().map_err(|error| build_invalid_error(location, &error))
    }

    /// Visits each key and value of the next section.
    pub fn read_section<E: From<InvalidSavepoint>>(
        &mut self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let build_invalid_error = |cause: &dyn std::fmt::Display| build_invalid_error(&self.location, cause);
        loop {
            let frame = read_frame(&mut self.file).map_err(|error| build_invalid_error(&error))?;
            if frame.is_empty() {
                return Ok(());
            }
            let block =
                lz4_flex::block::decompress_size_prepended(&frame).map_err(|error| build_invalid_error(&error))?;
            let mut rest = &block[..];
            while !rest.is_empty() {
                let entry: (&Bytes, &Bytes);
                (entry, rest) = postcard::take_from_bytes(rest).map_err(|error| build_invalid_error(&error))?;
                visit(entry.0, entry.1)?;
            }
        }
    }
}

fn build_invalid_error(location: &Path, cause: &dyn std::fmt::Display) -> InvalidSavepoint {
    InvalidSavepoint { location: location.to_owned(), cause: cause.to_string() }
}

fn verify_checksum(file: &mut BufReader<File>) -> io::Result<()> {
    let size = file.get_ref().metadata()?.len();
    let (mut digest, mut expected_digest) = (Sha256::new(), Vec::new());
    let mut content = file.by_ref().take(size.saturating_sub(DIGEST_BYTES));
    let mut block = Vec::new();
    content.by_ref().take(MAGIC.len() as u64).read_to_end(&mut block)?;
    if block != MAGIC {
        return Err(io::Error::other("the file is not a Millrace savepoint, or its header is corrupt"));
    }
    while !block.is_empty() {
        digest.update(&block);
        block.clear();
        content.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)?;
    }
    file.read_to_end(&mut expected_digest)?;
    if digest.finalize()[..] != expected_digest {
        return Err(io::Error::other("checksum mismatch: the file is corrupt or truncated; use another copy"));
    }
    Ok(())
}

fn read_frame(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let (mut length, mut frame) = ([0; 8], Vec::new());
    file.read_exact(&mut length)?;
    file.take(u64::from_le_bytes(length)).read_to_end(&mut frame)?;
    Ok(frame)
}
