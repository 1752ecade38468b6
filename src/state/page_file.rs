//! The file of a state store: an append-only log of entries, stored as one SQLite row per page.
//!
//! Rows are only appended, and deleted from the front, so writes are sequential. A row per key would need a
//! B-tree search and a page rewrite.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::key_index::EntryAddress;
use super::sqlite::{is_corrupt, remove_database};
use crate::model::{JobError, versioned};

const FORMAT_VERSION: u32 = 1;
/// The payload that fits in one SQLite page. A larger entry gets its own row.
const PAGE_BYTES: usize = 4040;
const PAGE_OFFSET_BITS: u32 = 12;

// The file is a cache, so commits skip fsync. A power failure loses only the latest writes.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -512;
    PRAGMA journal_size_limit = 16777216;
    CREATE TABLE IF NOT EXISTS pages (id INTEGER PRIMARY KEY, entries BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS label (id INTEGER PRIMARY KEY, label TEXT NOT NULL);
";

/// A key and its value. `None` is a tombstone.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PageEntry<'a> {
    #[serde(with = "serde_bytes")]
    pub key: &'a [u8],
    #[serde(borrow, with = "serde_bytes")]
    pub value: Option<&'a [u8]>,
}

/// Stored as JSON in the `label` table, in the same transaction as the pages.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreMetadata {
    pub changelog_id: String,
    /// Every change below this offset of the changelog is in the file.
    pub offset: i64,
    /// The time at which `offset` equaled the changelog's end offset, in epoch milliseconds.
    #[serde(rename = "currentAt")]
    pub checkpointed_at_ms: i64,
    #[serde(rename = "keys")]
    pub key_count: usize,
    /// The range of page numbers in the file.
    pub pages: Range<u64>,
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
}

pub struct PageFile {
    path: PathBuf,
    connection: Connection,
    pub metadata: StoreMetadata,
    /// The pages after `metadata.pages`. Entries are appended to the last one.
    unsaved_pages: Vec<Vec<u8>>,
    unsaved_bytes: usize,
}

pub fn get_page_number(address: EntryAddress) -> u64 {
    address >> PAGE_OFFSET_BITS
}

/// Yields each entry of a page with its address and size, or `None` for a corrupt entry.
pub fn parse_entries(page: u64, bytes: &[u8]) -> impl Iterator<Item = Option<(PageEntry<'_>, EntryAddress, usize)>> {
    let mut unparsed_bytes = bytes;
    std::iter::from_fn(move || {
        let bytes_from_entry = std::mem::take(&mut unparsed_bytes);
        let address = page << PAGE_OFFSET_BITS | (bytes.len() - bytes_from_entry.len()) as u64;
        (!bytes_from_entry.is_empty()).then(|| {
            let entry;
            (entry, unparsed_bytes) = postcard::take_from_bytes(bytes_from_entry).ok()?;
            Some((entry, address, bytes_from_entry.len() - unparsed_bytes.len()))
        })
    })
}

impl PageFile {
    /// Opens the file, or recreates it with `initial_metadata` if `is_usable` returns false for its metadata.
    /// Fails on a newer format version.
    pub fn open(
        path: &Path,
        initial_metadata: StoreMetadata,
        is_usable: impl Fn(&StoreMetadata) -> bool,
    ) -> Result<Self, JobError> {
        let existing = match open_connection(path) {
            Ok((connection, metadata)) => {
                if let Err(cause) = versioned::reject_newer_format(FORMAT_VERSION, metadata.as_bytes()) {
                    versioned::close_without_checkpoint(connection);
                    let hint = "or delete the file to have it rebuilt from the changelog";
                    return Err(JobError::Corrupt(build_storage_error(path, &format!("{cause}, {hint}")).to_string()));
                }
                let metadata = versioned::decode_json(FORMAT_VERSION, metadata.as_bytes()).ok();
                metadata.filter(is_usable).zip(Some(connection))
            }
            Err(error) if is_corrupt(&error) => None,
            Err(error) => return Err(build_storage_error(path, &error)),
        };
        let (metadata, connection) = match existing {
            Some(existing) => existing,
            None => {
                remove_database(path);
                (initial_metadata, open_connection(path).map_err(|error| build_storage_error(path, &error))?.0)
            }
        };
        (connection.execute_batch(SCHEMA)).map_err(|error| build_storage_error(path, &error))?;
        Ok(Self { path: path.to_owned(), connection, metadata, unsaved_pages: Vec::new(), unsaved_bytes: 0 })
    }

    /// The range of page numbers, including unsaved pages.
    pub fn page_range(&self) -> Range<u64> {
        self.metadata.pages.start..self.metadata.pages.end + self.unsaved_pages.len() as u64
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.unsaved_bytes
    }

    /// Returns the entry's address and size.
    #[inline]
    pub fn append(&mut self, entry: PageEntry) -> (EntryAddress, usize) {
        const MAX_FRAMING_BYTES: usize = 11;
        let max_size = entry.key.len() + entry.value.map_or(0, <[u8]>::len) + MAX_FRAMING_BYTES;
        let last_page = self.unsaved_pages.last();
        if last_page.is_none_or(|page| page.len() + max_size > PAGE_BYTES) {
            self.unsaved_pages.push(Vec::with_capacity(PAGE_BYTES.max(max_size)));
        }
        let page_number = self.page_range().end - 1;
        let page = self.unsaved_pages.last_mut().expect("a page with free space exists");
        let start = page.len();
        postcard::to_extend(&entry, &mut *page).expect("writing to a Vec cannot fail");
        self.unsaved_bytes += page.len() - start;
        (page_number << PAGE_OFFSET_BITS | start as u64, page.len() - start)
    }

    /// Passes the bytes of `page` to `parse`, which returns `None` if they are corrupt.
    #[inline]
    pub fn read_page<T>(&self, page: u64, parse: impl FnOnce(&[u8]) -> Option<T>) -> Result<T, JobError> {
        let result = match page.checked_sub(self.metadata.pages.end) {
            Some(unsaved_index) => Ok(parse(&self.unsaved_pages[unsaved_index as usize])),
            None => (self.connection)
                .prepare_cached("SELECT entries FROM pages WHERE id = ?")
                .and_then(|mut query| {
                    query.query_row([page as i64], |row| Ok(row.get_ref(0)?.as_blob().ok().and_then(parse)))
                })
                .optional()
                .map(Option::flatten),
        };
        result.map_err(|error| self.classify_error(&error))?.ok_or_else(|| self.discard_corrupt_file())
    }

    /// Copies the value of `key` at `address` into `buffer`.
    #[inline]
    pub fn read_value(&self, address: EntryAddress, key: &[u8], buffer: &mut Vec<u8>) -> Result<(), JobError> {
        self.read_page(get_page_number(address), |page| {
            let start = (address & ((1 << PAGE_OFFSET_BITS) - 1)) as usize;
            let entry: PageEntry = postcard::from_bytes(page.get(start..)?).ok()?;
            entry.value.filter(|_| entry.key == key)?.clone_into(buffer);
            Some(())
        })
    }

    /// Drops the oldest page, of `size` bytes. The next save deletes it from the file.
    pub fn drop_oldest_page(&mut self, size: usize) {
        self.metadata.pages.start += 1;
        self.metadata.size_bytes = self.metadata.size_bytes.saturating_sub(size as u64);
    }

    pub fn save(&mut self) -> Result<(), JobError> {
        let metadata = StoreMetadata {
            pages: self.page_range(),
            size_bytes: self.metadata.size_bytes + self.unsaved_bytes as u64,
            ..self.metadata.clone()
        };
        let write = || {
            let transaction = self.connection.unchecked_transaction()?;
            (transaction.prepare_cached("DELETE FROM pages WHERE id < ?")?).execute([metadata.pages.start as i64])?;
            let mut insert = transaction.prepare_cached("INSERT INTO pages VALUES (?, ?)")?;
            for (page_number, page) in (self.metadata.pages.end as i64..).zip(&self.unsaved_pages) {
                insert.execute(params![page_number, page])?;
            }
            drop(insert);
            (transaction.prepare_cached("REPLACE INTO label VALUES (0, ?)")?)
                .execute([versioned::encode_json(FORMAT_VERSION, &metadata)])?;
            transaction.commit()
        };
        write().map_err(|error| self.classify_error(&error))?;
        (self.metadata, self.unsaved_bytes) = (metadata, 0);
        self.unsaved_pages.clear();
        Ok(())
    }

    fn classify_error(&self, error: &rusqlite::Error) -> JobError {
        if is_corrupt(error) { self.discard_corrupt_file() } else { build_storage_error(&self.path, error) }
    }

    /// Deletes the file, so that the job's next start rebuilds it.
    #[cold]
    pub fn discard_corrupt_file(&self) -> JobError {
        remove_database(&self.path);
        let path = self.path.display();
        JobError::Corrupt(format!("{path} is corrupt and will be rebuilt from the changelog"))
    }
}

/// Returns the connection and the metadata JSON, or an empty string. Never writes: the format may be newer.
fn open_connection(path: &Path) -> rusqlite::Result<(Connection, String)> {
    let connection = Connection::open(path)?;
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    let mut metadata = None;
    if connection.table_exists(None, "label")? {
        metadata = (connection.query_row("SELECT label FROM label", [], |row| row.get(0))).optional()?;
    }
    Ok((connection, metadata.unwrap_or_default()))
}

pub fn build_storage_error(path: &Path, error: &dyn std::fmt::Display) -> JobError {
    JobError::Unavailable(format!("cannot access the state store {}: {error}", path.display()))
}
