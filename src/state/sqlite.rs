//! Recovery of SQLite files that are used as caches.

use std::path::Path;

use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};

pub fn is_corrupt(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase))
}

/// Deletes the database at `path` and its write-ahead log, ignoring errors.
pub fn remove_database(path: &Path) {
    for suffix in ["-wal", ""] {
        let mut file = path.as_os_str().to_owned();
        file.push(suffix);
        let _ = std::fs::remove_file(file);
    }
}
