//! An app directory in memory. No file name in it can point outside the directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{CONFIG_FILE_NAME, SourceFile, suggest_correction};
use crate::model::Limits;

/// File contents by relative path, with `/` as the separator. Deserializing validates the names;
/// also call [`AppFiles::check_size`] on untrusted input.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Vec<u8>>")]
pub struct AppFiles(BTreeMap<String, Vec<u8>>);

#[derive(Debug, thiserror::Error)]
pub enum AppFilesError {
    #[error("{} has no {CONFIG_FILE_NAME}; pass an app directory, or create one with `processing-app init`", .0.display())]
    NotAnApp(PathBuf),
    #[error("{0:?} is not a relative path inside the app directory; rename the file")]
    BadName(String),
    #[error("{0:?} is named both as a file and as a directory")]
    FileAndDirectory(String),
    #[error("{} is a link that leaves the app directory; replace it with a copy", .0.display())]
    LinkOutsideDirectory(PathBuf),
    #[error("the app is larger than {0} bytes (limit `appBytes`); move large files out of its directory")]
    TooLarge(usize),
    #[error("{}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
}

fn map_io_error(path: &Path) -> impl FnOnce(io::Error) -> AppFilesError {
    move |cause| AppFilesError::Io { path: path.into(), cause }
}

impl AppFiles {
    /// Reads an app directory, except hidden subdirectories such as `.git`.
    pub fn read_dir(directory: &Path, limits: &Limits) -> Result<Self, AppFilesError> {
        if !directory.join(CONFIG_FILE_NAME).is_file() {
            return Err(AppFilesError::NotAnApp(directory.into()));
        }
        let root = directory.canonicalize().map_err(map_io_error(directory))?;
        let mut files = BTreeMap::new();
        let mut remaining_bytes = limits.app_bytes;
        let walk = WalkDir::new(&root).follow_links(true).min_depth(1).into_iter();
        // Emacs locks an open file with a dangling `.#name` symlink.
        let is_emacs_lock =
            |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".#"));
        for entry in walk.filter_entry(|entry| !(entry.is_hidden() && entry.file_type().is_dir())) {
            let entry = match entry {
                Err(error) if error.path().is_some_and(is_emacs_lock) => continue,
                entry => entry.map_err(io::Error::other).map_err(map_io_error(directory))?,
            };
            let relative = entry.relative_path();
            let display_path = directory.join(relative);
            if !entry.path().canonicalize().map_err(map_io_error(&display_path))?.starts_with(&root) {
                return Err(AppFilesError::LinkOutsideDirectory(display_path));
            }
            if !entry.file_type().is_file() {
                continue;
            }
            let name = relative.to_str().ok_or_else(|| AppFilesError::BadName(relative.display().to_string()))?;
            let mut bytes = Vec::new();
            File::open(entry.path())
                .and_then(|file| file.take((remaining_bytes as u64).saturating_add(1)).read_to_end(&mut bytes))
                .map_err(map_io_error(&display_path))?;
            remaining_bytes = remaining_bytes
                .checked_sub(name.len() + bytes.len())
                .ok_or(AppFilesError::TooLarge(limits.app_bytes))?;
            files.insert(name.replace(std::path::MAIN_SEPARATOR, "/"), bytes);
        }
        files.try_into()
    }

    /// Writes every file below `directory`, replacing those of the same name.
    pub fn write_dir(&self, directory: &Path) -> Result<(), AppFilesError> {
        for (name, bytes) in self.iter() {
            let path = directory.join(name);
            let ancestors = path.ancestors().take(name.split('/').count());
            for link in ancestors.filter(|ancestor| ancestor.is_symlink()) {
                let root = directory.canonicalize().map_err(map_io_error(directory))?;
                if !link.canonicalize().is_ok_and(|target| target.starts_with(&root)) {
                    return Err(AppFilesError::LinkOutsideDirectory(link.into()));
                }
            }
            fs::create_dir_all(path.parent().unwrap_or(directory))
                .and_then(|()| fs::write(&path, bytes))
                .map_err(map_io_error(&path))?;
        }
        Ok(())
    }

    pub fn from_files<N: Into<String>, B: Into<Vec<u8>>>(
        files: impl IntoIterator<Item = (N, B)>,
    ) -> Result<Self, AppFilesError> {
        let files = files.into_iter().map(|(name, bytes)| (name.into(), bytes.into()));
        files.collect::<BTreeMap<_, _>>().try_into()
    }

    pub fn check_size(&self, limits: &Limits) -> Result<(), AppFilesError> {
        let size: usize = self.iter().map(|(name, bytes)| name.len() + bytes.len()).sum();
        if size > limits.app_bytes {
            return Err(AppFilesError::TooLarge(limits.app_bytes));
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// Decodes the file `name` as text. The error includes a suggested fix.
    pub fn read_text(&self, name: &str) -> Result<SourceFile, String> {
        let Some(bytes) = self.get(name) else {
            let help = suggest_correction(name, self.0.keys().map(String::as_str));
            let help = help.as_deref().unwrap_or("add it, or correct the name");
            return Err(format!("the app has no file `{name}`; {help}"));
        };
        SourceFile::decode(name, bytes)
    }

    /// Resolves `path` relative to the file `from`, or else to the app directory, and decodes that file.
    pub fn resolve(&self, referrer: &str, path: &str) -> Result<SourceFile, String> {
        let directory = referrer.rsplit_once('/').map_or("", |(directory, _)| directory);
        let candidates = [join_paths(directory, path), join_paths("", path)];
        let mut valid_candidates = candidates.iter().flatten();
        match valid_candidates.clone().find(|name| self.get(name).is_some()).or(valid_candidates.next()) {
            Some(name) => self.read_text(name),
            None => Err(format!("`{path}` leaves the app directory; put the file inside it")),
        }
    }

    /// Names and contents, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }
}

impl TryFrom<BTreeMap<String, Vec<u8>>> for AppFiles {
    type Error = AppFilesError;

    fn try_from(files: BTreeMap<String, Vec<u8>>) -> Result<Self, AppFilesError> {
        for name in files.keys() {
            if !is_safe_path(name) {
                return Err(AppFilesError::BadName(name.clone()));
            }
            let mut directories = name.match_indices('/').map(|(end, _)| &name[..end]);
            if let Some(directory) = directories.find(|directory| files.contains_key(*directory)) {
                return Err(AppFilesError::FileAndDirectory(directory.into()));
            }
        }
        Ok(Self(files))
    }
}

/// Joins and normalizes. `None` if `path` is absolute or leaves the app directory.
fn join_paths(directory: &str, path: &str) -> Option<String> {
    if path.starts_with(['/', '\\']) || path.as_bytes().get(1) == Some(&b':') {
        return None;
    }
    let mut parts = Vec::new();
    for part in directory.split('/').chain(path.split(['/', '\\'])) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// Whether `name` is a relative path that stays inside the app directory on every platform.
fn is_safe_path(name: &str) -> bool {
    let mut parts = name.split('/');
    let file = parts.next_back().unwrap_or_default();
    name.len() <= 1024
        && name.as_bytes().get(1) != Some(&b':')
        && !name.contains(|c: char| c == '\\' || c.is_control())
        && !matches!(file, "" | "." | "..")
        && parts.all(|directory| !directory.is_empty() && !directory.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_sample_files() -> AppFiles {
        AppFiles::from_files([(CONFIG_FILE_NAME, &b"{}"[..]), ("lib/a.jslt", b"\xff\r\n")]).unwrap()
    }

    #[test]
    fn deserializing_validates_file_names() {
        for name in ["", "/etc/x", "../x", "a/../../x", "a//b", "a\\b", "C:/x", ".git/config", "a/", "a\n"] {
            let bytes = postcard::to_vec(&BTreeMap::from([(name, vec![0u8])])).unwrap();
            assert!(postcard::from_bytes::<AppFiles>(&bytes).is_err(), "{name:?}");
        }
        let bytes = postcard::to_vec(&build_sample_files()).unwrap();
        assert_eq!(postcard::from_bytes::<AppFiles>(&bytes).unwrap(), build_sample_files());
    }

    #[test]
    fn directory_round_trips_within_the_size_limit() {
        let directory = tempfile::tempdir().unwrap();
        build_sample_files().write_dir(directory.path()).unwrap();
        fs::create_dir(directory.path().join(".git")).unwrap();
        fs::write(directory.path().join(".git/HEAD"), "x").unwrap();
        assert_eq!(AppFiles::read_dir(directory.path(), &Limits::default()).unwrap(), build_sample_files());
        let small = Limits { app_bytes: 30, ..Limits::default() };
        assert!(matches!(AppFiles::read_dir(directory.path(), &small), Err(AppFilesError::TooLarge(30))));
    }

    #[cfg(unix)]
    #[test]
    fn rejects_links_outside_the_directory() {
        let (directory, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let read = || AppFiles::read_dir(directory.path(), &Limits::default());
        fs::write(directory.path().join(CONFIG_FILE_NAME), "{}").unwrap();
        std::os::unix::fs::symlink(CONFIG_FILE_NAME, directory.path().join("same.json")).unwrap();
        assert_eq!(read().unwrap().get("same.json"), Some(&b"{}"[..]));

        std::os::unix::fs::symlink(outside.path(), directory.path().join("lib")).unwrap();
        assert!(matches!(read(), Err(AppFilesError::LinkOutsideDirectory(_))));
        assert!(matches!(
            build_sample_files().write_dir(directory.path()),
            Err(AppFilesError::LinkOutsideDirectory(_))
        ));
    }
}
