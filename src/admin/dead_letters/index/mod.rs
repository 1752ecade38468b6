//! A SQLite index with one row per dead letter of an app.
//!
//! It is a local cache of the dead letter queue and the resolutions topic, updated on each open.
//! Rows are clustered by the source event's coordinates, so reading either topic touches few pages at a time.

mod filter;
mod offsets;
mod query;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

pub use filter::{DeadLetterPredicate, IdPrefix};
use offsets::{IndexedOffsets, TopicSnapshot};
pub use query::{DeadLetterRow, FailureCause};

use crate::broker::{Broker, read_ranges};
use crate::model::{Event, JobError, Topic, versioned};
use crate::pipeline::{DeadLetter, parse_dead_letter_id};
use crate::processors::records::resolution::{self, Resolution, ResolutionStatus};
use crate::registry::{App, InvalidatedReplays};
use crate::state::sqlite;

const FORMAT_VERSION: u32 = 1;

// `standing` is the `ResolutionStatus`, `request` the request id, and `label` the `IndexMetadata`.
const SCHEMA: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -4096;
    CREATE TABLE IF NOT EXISTS letters (
        origin_partition INTEGER, origin_offset INTEGER, id BLOB,
        partition INTEGER, offset INTEGER, time INTEGER, cause INTEGER,
        standing INTEGER DEFAULT 0, request INTEGER DEFAULT 0, resolved_at INTEGER DEFAULT 0, next_cause INTEGER,
        PRIMARY KEY (origin_partition, origin_offset, id)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS causes (
        id INTEGER PRIMARY KEY, stage TEXT, code TEXT, uid TEXT, script TEXT, example TEXT,
        UNIQUE (stage, code, uid, script)
    );
    CREATE TABLE IF NOT EXISTS label (id INTEGER PRIMARY KEY, label TEXT NOT NULL);
";
// A queue on another cluster may contain duplicates. The later copy is indexed, since it expires later.
const UPSERT_DEAD_LETTER: &str =
    "INSERT INTO letters (origin_partition, origin_offset, id, partition, offset, time, cause)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET partition = ?4, offset = ?5, time = ?6, cause = ?7";
// The previous dead letter may be in another partition and be indexed later. Until then its `cause` is 0.
const MARK_FAILED_AGAIN: &str = "INSERT INTO letters (origin_partition, origin_offset, id, cause, standing, next_cause)
    VALUES (?1, ?2, ?3, 0, ?4, ?5) ON CONFLICT DO UPDATE SET standing = ?4, next_cause = ?5";
// Keeps `FailedAgain`: a replay that passed the ingress may have failed in a context afterwards.
const MARK_RESOLVED: &str = "UPDATE letters SET standing = iif(standing = ?7, ?7, ?4), request = ?5, resolved_at = ?6
    WHERE origin_partition = ?1 AND origin_offset = ?2 AND id = ?3";
const UPSERT_CAUSE: &str = "INSERT INTO causes (stage, code, uid, script, example) VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT DO UPDATE SET example = ?5 RETURNING id";

/// The topics that an index is built from, and the job whose dead letters it includes.
pub struct DeadLetterTopics<'a> {
    pub broker: &'a dyn Broker,
    pub app: &'a App,
    pub queue_topic: &'a str,
    pub resolutions_topic: &'a str,
}

/// Stored as JSON in the `label` table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexMetadata {
    queue: IndexedOffsets,
    resolutions: IndexedOffsets,
    /// Records in the queue that are not dead letters of this app.
    #[serde(rename = "foreign")]
    foreign_record_count: u64,
    /// The savepoint restores whose invalidated resolutions were skipped. A different list forces a rebuild.
    #[serde(rename = "undone")]
    invalidated_replays: Vec<InvalidatedReplays>,
}

pub struct DeadLetterIndex {
    pub(super) connection: Connection,
    metadata: IndexMetadata,
    pub queue: Topic,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum IndexError {
    #[error(transparent)]
    Broker(#[from] JobError),
    #[error("cannot update the dead letter index in the server's home directory: {0}")]
    Sqlite(#[from] rusqlite::Error),
}

impl From<IndexError> for JobError {
    fn from(error: IndexError) -> Self {
        match &error {
            IndexError::Broker(cause) => cause.clone(),
            IndexError::Sqlite(cause) if sqlite::is_corrupt(cause) => Self::Corrupt(error.to_string()),
            IndexError::Sqlite(_) => Self::Unavailable(error.to_string()),
        }
    }
}

impl DeadLetterIndex {
    /// Opens the index and reads everything committed before the call. The file at `path` is locked exclusively.
    pub fn open(path: &Path, topics: &DeadLetterTopics) -> Result<Self, JobError> {
        let result = match Self::open_and_update(path, topics) {
            Err(IndexError::Sqlite(error)) if sqlite::is_corrupt(&error) => {
                sqlite::remove_database(path);
                Self::open_and_update(path, topics)
            }
            result => result,
        };
        Ok(result?)
    }

    fn open_and_update(path: &Path, topics: &DeadLetterTopics) -> Result<Self, IndexError> {
        let invalidated_replays = &topics.app.reset_history.invalidated_replays;
        // Fetched first and read last, so that a resolution is never indexed before its dead letter.
        let resolutions = match TopicSnapshot::fetch(topics.broker, topics.resolutions_topic) {
            Err(JobError::MissingTopic(_)) => None,
            result => Some(result?),
        };
        let queue = TopicSnapshot::fetch(topics.broker, topics.queue_topic)?;
        let connect = || {
            let connection = Connection::open(path)?;
            connection.execute_batch(SCHEMA).map(|()| connection)
        };
        let mut connection = connect()?;
        let label: Option<String> = connection.query_row("SELECT label FROM label", [], |row| row.get(0)).optional()?;
        let metadata =
            label.and_then(|json| versioned::decode_json::<IndexMetadata>(FORMAT_VERSION, json.as_bytes()).ok());
        let metadata = metadata.filter(|metadata| {
            let indexed = &metadata.resolutions;
            metadata.invalidated_replays == *invalidated_replays
                && metadata.queue.is_valid_for(&queue)
                && resolutions.as_ref().map_or(indexed.ranges.is_empty(), |snapshot| indexed.is_valid_for(snapshot))
        });
        if metadata.is_none() {
            drop(connection);
            sqlite::remove_database(path);
            connection = connect()?;
        }
        let mut index = Self {
            connection,
            metadata: metadata.unwrap_or_else(|| IndexMetadata {
                invalidated_replays: invalidated_replays.clone(),
                ..IndexMetadata::default()
            }),
            queue: queue.topic.clone(),
        };

        index.run_transaction(|index| index.delete_expired(&queue.ranges))?;
        while let Some(chunk) = index.metadata.queue.next_chunk(&queue) {
            if !index.run_transaction(|index| index.index_dead_letters(topics, chunk))? {
                break;
            }
        }
        while let Some(snapshot) = &resolutions
            && let Some(chunk) = index.metadata.resolutions.next_chunk(snapshot)
        {
            if !index.run_transaction(|index| index.index_resolutions(topics.broker, &snapshot.topic, chunk))? {
                break;
            }
        }
        Ok(index)
    }

    /// Runs `update` in a transaction. After an error the caller must drop the index, which rolls back.
    fn run_transaction<T>(&mut self, update: impl FnOnce(&mut Self) -> Result<T, IndexError>) -> Result<T, IndexError> {
        let previous_metadata = self.metadata.clone();
        self.connection.execute_batch("BEGIN")?;
        let result = update(self)?;
        if self.metadata != previous_metadata {
            let metadata = versioned::encode_json(FORMAT_VERSION, &self.metadata);
            self.connection.execute("REPLACE INTO label VALUES (0, ?1)", [metadata])?;
        }
        self.connection.execute_batch("COMMIT")?;
        Ok(result)
    }

    fn delete_expired(&mut self, available: &[Range<i64>]) -> Result<(), IndexError> {
        for (partition, (indexed, available)) in (0..).zip(self.metadata.queue.ranges.iter_mut().zip(available)) {
            if std::mem::replace(&mut indexed.start, available.start) < available.start {
                let statement = "DELETE FROM letters WHERE partition = ?1 AND offset < ?2";
                self.connection.execute(statement, [partition, available.start])?;
            }
        }
        Ok(())
    }

    /// Returns whether to read another chunk, as does `index_resolutions`.
    fn index_dead_letters(
        &mut self,
        topics: &DeadLetterTopics,
        mut chunk: Vec<Range<i64>>,
    ) -> Result<bool, IndexError> {
        let mut upsert_dead_letter = self.connection.prepare(UPSERT_DEAD_LETTER)?;
        let mut mark_failed_again = self.connection.prepare(MARK_FAILED_AGAIN)?;
        let mut upsert_cause = self.connection.prepare(UPSERT_CAUSE)?;
        let (mut cause_ids, mut cause_key) = (HashMap::<Vec<u8>, i64>::new(), Vec::new());
        let visit = |event: &Event| {
            let dead_letter = DeadLetter::from_record(&event.record)
                .filter(|dead_letter| dead_letter.belongs_to_job(&topics.app.name, &topics.app.id));
            let Some(dead_letter) = dead_letter else {
                self.metadata.foreign_record_count += 1;
                return Ok::<_, IndexError>(());
            };
            let DeadLetter { id, stage, code, uid, script, message, replay, .. } = dead_letter;
            resolution::encode_value(&[stage, code, uid, script], &mut cause_key);
            let cause_id = match cause_ids.get(&cause_key) {
                Some(&cause_id) => cause_id,
                None => {
                    let cause_id = upsert_cause.query_row([stage, code, uid, script, message], |row| row.get(0))?;
                    *cause_ids.entry(cause_key.clone()).or_insert(cause_id)
                }
            };
            let (partition, offset) = (replay.origin.partition, replay.origin.offset);
            let failed_at_ms = event.record.timestamp.unwrap_or(replay.first_processed_ms);
            let row = params![partition, offset, id, event.partition, event.offset, failed_at_ms, cause_id];
            upsert_dead_letter.execute(row)?;
            if let Some(previous_id) = dead_letter.previous_id.and_then(parse_dead_letter_id) {
                let status = ResolutionStatus::FailedAgain as u8;
                mark_failed_again.execute(params![partition, offset, previous_id, status, cause_id])?;
            }
            Ok(())
        };
        read_ranges(topics.broker, &self.queue, &mut chunk, visit)?;
        Ok(self.metadata.queue.advance(&chunk))
    }

    fn index_resolutions(
        &mut self,
        broker: &dyn Broker,
        topic: &Topic,
        mut chunk: Vec<Range<i64>>,
    ) -> Result<bool, IndexError> {
        let mut mark_resolved = self.connection.prepare(MARK_RESOLVED)?;
        read_ranges(broker, topic, &mut chunk, |event| {
            let resolution: Resolution = resolution::decode_value(event)?;
            if !resolution.is_invalidated(&self.metadata.invalidated_replays) {
                mark_resolved.execute(params![
                    resolution.partition,
                    resolution.offset,
                    event.record.key,
                    resolution.status as u8,
                    resolution.request_id,
                    resolution.resolved_at_ms,
                    ResolutionStatus::FailedAgain as u8
                ])?;
            }
            Ok::<_, IndexError>(())
        })?;
        Ok(self.metadata.resolutions.advance(&chunk))
    }

    pub fn foreign_record_count(&self) -> u64 {
        self.metadata.foreign_record_count
    }
}
