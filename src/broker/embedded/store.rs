//! The embedded broker's SQLite schema and all of its SQL statements.

use std::ops::Range;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use super::batch::{self, CompressedBatch};
use super::catalog::TopicEntry;
use super::compaction::CompactionCheckpoint;
use crate::broker::OffsetAndMetadata;
use crate::model::{JobError, Topic, TopicPartition, versioned};

const FORMAT_VERSION: i32 = 1;

// `auto_vacuum` and `page_size` take effect only before the first table is created.
// `partitions.compacted` and `.kept` are a `CompactionCheckpoint`, and `batches.newest` is the maximum timestamp.
// `unreachable` lists deleted offsets whose batches still take space. `positions` holds the committed offsets:
// `owner` is the group id, `next` the offset and `note` its metadata.
const SCHEMA: &str = "
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = INCREMENTAL;
    BEGIN;
    CREATE TABLE topics (key INTEGER PRIMARY KEY AUTOINCREMENT, description TEXT NOT NULL);
    CREATE TABLE partitions (topic INTEGER, partition INTEGER, start INTEGER NOT NULL,
        compacted INTEGER NOT NULL DEFAULT 0, kept INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (topic, partition)) WITHOUT ROWID;
    CREATE TABLE batches (topic INTEGER, partition INTEGER, end INTEGER, count INTEGER,
        newest INTEGER, data BLOB, UNIQUE (topic, partition, end));
    CREATE TABLE unreachable (topic INTEGER, partition INTEGER, below INTEGER,
        PRIMARY KEY (topic, partition)) WITHOUT ROWID;
    CREATE TABLE positions (owner TEXT, topic TEXT, partition INTEGER, next INTEGER, note TEXT,
        PRIMARY KEY (owner, topic, partition)) WITHOUT ROWID;
";

/// The maximum number of batches that one cleanup step deletes.
const MAX_BATCHES_PER_CLEANUP: usize = 128;

pub struct SqliteStore {
    path: PathBuf,
    write_connection: Mutex<Connection>,
    idle_read_connections: Mutex<Vec<Connection>>,
}

/// A batch's offsets and decompressed records.
type DecompressedBatch = (Range<i64>, Vec<u8>);

/// A row of `batches`. `end` is the offset after the batch's last record.
pub struct BatchRow<'a> {
    pub topic_row_id: i64,
    pub partition: i32,
    pub end: i64,
    pub batch: &'a CompressedBatch,
}

impl BatchRow<'_> {
    fn insert(&self, connection: &Connection) -> Result<(), JobError> {
        let CompressedBatch { data, offset_count, max_timestamp } = self.batch;
        let parameters = params![self.topic_row_id, self.partition, self.end, offset_count, max_timestamp, data];
        connection.prepare_cached("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?)")?.execute(parameters)?;
        Ok(())
    }
}

impl From<rusqlite::Error> for JobError {
    fn from(error: rusqlite::Error) -> Self {
        let message = format!("embedded topics: {error}");
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => JobError::Unavailable(message + "; free some space, or delete a topic"),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => JobError::Corrupt(message),
            _ => JobError::Unavailable(message),
        }
    }
}

impl SqliteStore {
    pub fn open(directory: &Path) -> Result<Self, JobError> {
        let path = directory.join("topics.sqlite");
        let connection = Connection::open(&path)?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => connection.execute_batch(&format!("{SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"))?,
            FORMAT_VERSION => {}
            version => {
                versioned::close_without_checkpoint(connection);
                return Err(JobError::Corrupt(format!(
                    "they have format {version}, and this version reads format {FORMAT_VERSION}; \
                     run the version that wrote them, or a later one"
                )));
            }
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA journal_size_limit = 67108864;",
        )?;
        Ok(Self { path, write_connection: Mutex::new(connection), idle_read_connections: Mutex::default() })
    }

    pub fn lock_writer(&self) -> WriteConnection<'_> {
        WriteConnection(self.write_connection.lock())
    }

    fn with_read_connection<T>(&self, query: impl FnOnce(&Connection) -> Result<T, JobError>) -> Result<T, JobError> {
        let idle = self.idle_read_connections.lock().pop();
        let connection = idle.map_or_else(|| Connection::open(&self.path), Ok)?;
        let result = query(&connection);
        self.idle_read_connections.lock().push(connection);
        result
    }

    pub fn load_topics(&self) -> Result<Vec<TopicEntry>, JobError> {
        self.with_read_connection(|connection| {
            let mut bounds = connection.prepare(
                "SELECT start, (SELECT coalesce(max(end), start) FROM batches
                                WHERE topic = p.topic AND partition = p.partition)
                 FROM partitions p WHERE topic = ? ORDER BY partition",
            )?;
            let mut topics = connection.prepare("SELECT key, description FROM topics")?;
            let entries = topics.query_and_then([], |row| {
                let row_id = row.get(0)?;
                let topic = serde_json::from_str(&row.get::<_, String>(1)?)
                    .map_err(|error| JobError::Corrupt(format!("a topic's description is corrupt: {error}")))?;
                let bounds = bounds.query_map([row_id], |row| Ok(row.get(0)?..row.get(1)?))?;
                Ok(TopicEntry { row_id, topic, bounds: bounds.collect::<Result<_, _>>()? })
            })?;
            entries.collect()
        })
    }

    /// Reads the batch that contains `offset`, or else the next one.
    pub fn read_batch(
        &self,
        topic_row_id: i64,
        partition: i32,
        offset: i64,
    ) -> Result<Option<DecompressedBatch>, JobError> {
        self.with_read_connection(|connection| {
            let mut statement = connection.prepare_cached(
                "SELECT end - count, data, end FROM batches
                 WHERE topic = ? AND partition = ? AND end > ? ORDER BY end LIMIT 1",
            )?;
            let mut rows = statement.query(params![topic_row_id, partition, offset])?;
            let Some(row) = rows.next()? else {
                return Ok(None);
            };
            let data = row.get_ref(1)?.as_blob().map_err(rusqlite::Error::from)?;
            Ok(Some((row.get(0)?..row.get(2)?, batch::decompress(data)?)))
        })
    }

    /// Returns the first offset in `bounds` with a timestamp >= `timestamp`, or else `bounds.end`.
    pub fn find_offset_by_timestamp(
        &self,
        topic_row_id: i64,
        partition: i32,
        bounds: Range<i64>,
        timestamp: i64,
    ) -> Result<i64, JobError> {
        let (mut next_offset, mut found_offset) = (bounds.start, bounds.end);
        let query = "SELECT end FROM batches
                     WHERE topic = ? AND partition = ? AND end > ? AND newest >= ? ORDER BY end LIMIT 1";
        while next_offset < found_offset {
            let parameters = params![topic_row_id, partition, next_offset, timestamp];
            let end: Option<i64> = self.with_read_connection(|connection| {
                Ok(connection.query_row(query, parameters, |row| row.get(0)).optional()?)
            })?;
            let Some(end) = end else { break };
            if let Some((batch_offsets, bytes)) = self.read_batch(topic_row_id, partition, end - 1)? {
                batch::for_each_record(batch_offsets.start, &bytes, |offset, record| {
                    if offset >= bounds.start && record.timestamp >= Some(timestamp) {
                        found_offset = found_offset.min(offset);
                    }
                })?;
            }
            next_offset = end;
        }
        Ok(found_offset)
    }

    pub fn load_compaction_checkpoint(
        &self,
        topic_row_id: i64,
        partition: i32,
    ) -> Result<CompactionCheckpoint, JobError> {
        self.with_read_connection(|connection| {
            let checkpoint = connection
                .prepare_cached("SELECT compacted, kept FROM partitions WHERE topic = ? AND partition = ?")?
                .query_row(params![topic_row_id, partition], |row| {
                    Ok(CompactionCheckpoint { end: row.get(0)?, retained_count: row.get(1)? })
                });
            Ok(checkpoint.optional()?.unwrap_or_default())
        })
    }

    pub fn load_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, OffsetAndMetadata)>, JobError> {
        self.with_read_connection(|connection| {
            let mut statement =
                connection.prepare_cached("SELECT topic, partition, next, note FROM positions WHERE owner = ?")?;
            let rows = statement.query_map([group], |row| {
                let partition = TopicPartition { topic: row.get(0)?, index: row.get(1)? };
                Ok((partition, OffsetAndMetadata { offset: row.get(2)?, metadata: row.get(3)? }))
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }
}

/// The locked write connection. Each method runs as one transaction.
pub struct WriteConnection<'a>(MutexGuard<'a, Connection>);

impl WriteConnection<'_> {
    pub fn create_topic(&mut self, topic: &Topic) -> Result<i64, JobError> {
        let description = serde_json::to_string(topic).expect("a topic always serializes");
        let transaction = self.0.transaction()?;
        transaction.execute("INSERT INTO topics (description) VALUES (?)", [description])?;
        let row_id = transaction.last_insert_rowid();
        for index in 0..topic.partition_count {
            transaction
                .execute("INSERT INTO partitions (topic, partition, start) VALUES (?, ?, 0)", params![row_id, index])?;
        }
        transaction.commit()?;
        Ok(row_id)
    }

    pub fn delete_topic(&mut self, row_id: i64) -> Result<(), JobError> {
        let transaction = self.0.transaction()?;
        transaction.execute(
            "REPLACE INTO unreachable SELECT topic, partition, ? FROM partitions WHERE topic = ?",
            [i64::MAX, row_id],
        )?;
        transaction.execute("DELETE FROM partitions WHERE topic = ?", [row_id])?;
        transaction.execute("DELETE FROM topics WHERE key = ?", [row_id])?;
        Ok(transaction.commit()?)
    }

    pub fn commit(
        &mut self,
        rows: &[BatchRow],
        group: &str,
        offsets: &[(TopicPartition, OffsetAndMetadata)],
    ) -> Result<(), JobError> {
        let transaction = self.0.transaction()?;
        rows.iter().try_for_each(|row| row.insert(&transaction))?;
        for (partition, OffsetAndMetadata { offset, metadata }) in offsets {
            let parameters = params![group, partition.topic, partition.index, offset, metadata];
            transaction.prepare_cached("REPLACE INTO positions VALUES (?, ?, ?, ?, ?)")?.execute(parameters)?;
        }
        Ok(transaction.commit()?)
    }

    /// Replaces the batches in the offset range of `row` with `row`, unless they were deleted concurrently.
    pub fn replace_batches(&mut self, row: &BatchRow) -> Result<(), JobError> {
        let transaction = self.0.transaction()?;
        let replaced = transaction.execute(
            "DELETE FROM batches WHERE topic = ? AND partition = ? AND end > ? AND end <= ?",
            params![row.topic_row_id, row.partition, row.end - row.batch.offset_count, row.end],
        )?;
        if replaced > 0 {
            row.insert(&transaction)?;
        }
        Ok(transaction.commit()?)
    }

    pub fn save_compaction_checkpoint(
        &mut self,
        topic_row_id: i64,
        partition: i32,
        checkpoint: CompactionCheckpoint,
    ) -> Result<(), JobError> {
        self.0.execute(
            "UPDATE partitions SET compacted = ?, kept = ? WHERE topic = ? AND partition = ?",
            params![checkpoint.end, checkpoint.retained_count, topic_row_id, partition],
        )?;
        Ok(())
    }

    pub fn delete_offsets(&mut self, group: &str) -> Result<(), JobError> {
        self.0.execute("DELETE FROM positions WHERE owner = ?", [group])?;
        Ok(())
    }

    /// Advances the start offset past leading batches older than `cutoff_ms`. Returns the new start, if it changed.
    pub fn expire_batches(
        &mut self,
        topic_row_id: i64,
        partition: i32,
        cutoff_ms: i64,
    ) -> Result<Option<i64>, JobError> {
        let mut start = None;
        {
            let mut statement = self.0.prepare_cached(
                "SELECT end, newest FROM batches JOIN partitions USING (topic, partition)
                 WHERE topic = ? AND partition = ? AND end > start ORDER BY end LIMIT 4096",
            )?;
            let mut rows = statement.query(params![topic_row_id, partition])?;
            while let Some(row) = rows.next()?
                && row.get::<_, i64>(1)? < cutoff_ms
            {
                start = Some(row.get::<_, i64>(0)?);
            }
        }
        if let Some(start) = start {
            self.advance_start_offset(topic_row_id, partition, start)?;
        }
        Ok(start)
    }

    /// Sets the partition's start offset. [`Self::free_deleted_batches`] reclaims the space later.
    pub fn advance_start_offset(&mut self, topic_row_id: i64, partition: i32, start: i64) -> Result<(), JobError> {
        let transaction = self.0.transaction()?;
        let parameters = params![topic_row_id, partition, start];
        transaction.execute("UPDATE partitions SET start = ?3 WHERE topic = ?1 AND partition = ?2", parameters)?;
        transaction.execute("REPLACE INTO unreachable VALUES (?, ?, ?)", parameters)?;
        Ok(transaction.commit()?)
    }

    /// Reclaims the space of up to `MAX_BATCHES_PER_CLEANUP` deleted batches. Returns whether there were any.
    pub fn free_deleted_batches(&mut self) -> Result<bool, JobError> {
        let transaction = self.0.transaction()?;
        let deleted_range: Option<[i64; 3]> = transaction
            .prepare_cached("SELECT topic, partition, below FROM unreachable LIMIT 1")?
            .query_row([], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))
            .optional()?;
        let Some([topic_row_id, partition, below_offset]) = deleted_range else {
            return Ok(false);
        };
        let freed = transaction.execute(
            "DELETE FROM batches WHERE rowid IN (SELECT rowid FROM batches
                 WHERE topic = ? AND partition = ? AND end <= ? ORDER BY end LIMIT ?)",
            [topic_row_id, partition, below_offset, MAX_BATCHES_PER_CLEANUP as i64],
        )?;
        if freed < MAX_BATCHES_PER_CLEANUP {
            transaction
                .execute("DELETE FROM unreachable WHERE topic = ? AND partition = ?", [topic_row_id, partition])?;
        }
        // The pragma frees one page for each row that is read from it.
        transaction.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
        transaction.commit()?;
        Ok(true)
    }
}
