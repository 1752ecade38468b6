//! The key-value store and timers of one changelog partition.
//!
//! Changes are staged in memory until their transaction commits, then appended to the page file. Memory
//! holds only the key index and each page's earliest deadline, so a lookup reads at most one page, and
//! none for a missing key.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use super::key_index::{EntryAddress, KeyIndex};
use super::page_file::{self, PageEntry, PageFile, StoreMetadata};
use crate::model::{JobError, Retention};

const MAX_UNSAVED_BYTES: usize = 256 << 10;
/// Compaction ignores this many bytes of obsolete entries.
const MIN_COMPACTION_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 8 << 20 };

/// Returns the deadline of a key and value in epoch milliseconds, if it has one.
pub type DeadlineExtractor = Arc<dyn Fn(&[u8], &[u8]) -> Option<i64> + Send + Sync>;

/// A deadline, and the number of the page that contains its entry.
type PageTimer = (i64, u64);

pub struct StateStore {
    pages: PageFile,
    index: KeyIndex,
    /// The first page not yet in `index`, or `u64::MAX` once loading is complete.
    next_unloaded_page: u64,
    staged_changes: HashMap<Box<[u8]>, Option<Box<[u8]>>>,
    timers: TimerQueue,
    /// Expired keys that the caller has not processed yet, in reverse order.
    expired_keys: Vec<Box<[u8]>>,
    /// The timers that have fired since the last commit. A rollback registers them again.
    fired: Vec<PageTimer>,
    value_buffer: Vec<u8>,
}

struct TimerQueue {
    extract_deadline: DeadlineExtractor,
    pending: BTreeSet<PageTimer>,
    /// The most recently registered timer. Later entries in its page rarely have an earlier deadline.
    last: Option<PageTimer>,
}

impl TimerQueue {
    #[inline]
    fn register(&mut self, key: &[u8], value: &[u8], address: EntryAddress) {
        let page = page_file::get_page_number(address);
        if let Some(deadline) = (self.extract_deadline)(key, value)
            && self.last.is_none_or(|(earliest, last_page)| last_page != page || deadline < earliest)
        {
            let previous = self.last.replace((deadline, page));
            if let Some(superseded) = previous.filter(|last| last.1 == page) {
                self.pending.remove(&superseded);
            }
            self.pending.insert((deadline, page));
        }
    }
}

impl StateStore {
    /// Reuses the file at `path` if it matches `changelog_id`, is not ahead of `end_offset`, and is too recent
    /// to have missed a tombstone. Call [`Self::load_pages`] next.
    pub fn open(
        path: &Path,
        changelog_id: &str,
        end_offset: i64,
        extract_deadline: DeadlineExtractor,
        now_ms: i64,
    ) -> Result<Self, JobError> {
        let min_checkpoint_ms = now_ms - Retention::TOMBSTONE_RETENTION_MS / 2;
        let initial_metadata =
            StoreMetadata { changelog_id: changelog_id.into(), checkpointed_at_ms: now_ms, ..StoreMetadata::default() };
        let pages = PageFile::open(path, initial_metadata, |metadata| {
            metadata.changelog_id == changelog_id
                && metadata.offset <= end_offset
                && metadata.checkpointed_at_ms > min_checkpoint_ms
        })?;
        Ok(Self {
            index: KeyIndex::with_capacity(pages.metadata.key_count),
            next_unloaded_page: pages.metadata.pages.start,
            pages,
            staged_changes: HashMap::new(),
            timers: TimerQueue { extract_deadline, pending: BTreeSet::new(), last: None },
            expired_keys: Vec::new(),
            fired: Vec::new(),
            value_buffer: Vec::new(),
        })
    }

    /// Indexes up to `max_pages` pages of the file. Returns whether loading is complete.
    pub fn load_pages(&mut self, max_pages: u64) -> Result<bool, JobError> {
        let end = self.pages.metadata.pages.end;
        for page in self.next_unloaded_page..end.min(self.next_unloaded_page.saturating_add(max_pages)) {
            self.pages.read_page(page, |bytes| {
                for entry in page_file::parse_entries(page, bytes) {
                    let (PageEntry { key, value }, address, size) = entry?;
                    if let Some(value) = value {
                        self.index.set(key, address, size);
                        self.timers.register(key, value, address);
                    } else {
                        self.index.remove(key);
                    }
                }
                Some(())
            })?;
            self.next_unloaded_page = page + 1;
        }
        if self.next_unloaded_page >= end {
            self.next_unloaded_page = u64::MAX;
        }
        Ok(self.next_unloaded_page == u64::MAX)
    }

    /// The changelog offset from which the store must be restored.
    pub fn offset(&self) -> i64 {
        self.pages.metadata.offset
    }

    /// Records that every change below `offset` has been applied.
    pub fn advance_offset(&mut self, offset: i64) {
        self.pages.metadata.offset = offset.max(self.offset());
    }

    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>, JobError> {
        if let Some(staged) = self.staged_changes.get(key) {
            return Ok(staged.as_deref());
        }
        let Some(address) = self.index.get(key) else {
            return Ok(None);
        };
        self.pages.read_value(address, key, &mut self.value_buffer)?;
        Ok(Some(&self.value_buffer))
    }

    /// `None` removes the key.
    #[inline]
    pub fn stage_change(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.staged_changes.insert(key.into(), value.map(Into::into));
    }

    /// The last value of each key that has changed since the last commit.
    pub fn staged_changes(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.staged_changes.iter().map(|(key, value)| (&**key, value.as_deref()))
    }

    pub fn commit(&mut self) -> Result<(), JobError> {
        let mut staged = std::mem::take(&mut self.staged_changes);
        for (key, value) in staged.drain() {
            self.append(&key, value.as_deref());
        }
        self.staged_changes = staged;
        // Keep the last fired timer while it has unprocessed keys, so that a rollback can restore them.
        let partly_processed = self.fired.pop().filter(|_| !self.expired_keys.is_empty());
        self.fired.clear();
        self.fired.extend(partly_processed);
        self.save_if_full()
    }

    pub fn roll_back(&mut self) {
        self.staged_changes.clear();
        self.expired_keys.clear();
        self.timers.pending.extend(self.fired.drain(..));
    }

    /// Applies a committed change from the changelog.
    #[inline]
    pub fn apply_change(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), JobError> {
        self.append(key, value);
        self.save_if_full()
    }

    #[inline]
    fn append(&mut self, key: &[u8], value: Option<&[u8]>) {
        if let Some(bytes) = value {
            let (address, size) = self.pages.append(PageEntry { key, value });
            self.index.set(key, address, size);
            self.timers.register(key, bytes, address);
        } else if self.index.remove(key) {
            self.pages.append(PageEntry { key, value });
        }
    }

    /// A lower bound on the deadlines of committed values. A value may have changed since its timer was set.
    pub fn get_earliest_deadline(&self) -> Option<i64> {
        let partly_processed = self.fired.last().filter(|_| !self.expired_keys.is_empty());
        partly_processed.or(self.timers.pending.first()).map(|timer| timer.0)
    }

    /// Returns the next page's keys with a deadline <= `watermark_ms`, or `None` if no timer has expired.
    /// The caller must stage a change for each key that is still expired.
    pub fn poll_expired_keys(&mut self, watermark_ms: i64) -> Result<Option<&mut Vec<Box<[u8]>>>, JobError> {
        if self.expired_keys.is_empty() {
            let earliest = self.timers.pending.first();
            let Some(&timer) = earliest.filter(|timer| timer.0 <= watermark_ms) else {
                return Ok(None);
            };
            let (mut expired_keys, mut next_deadline) = (Vec::new(), None::<i64>);
            self.for_each_live_entry(timer.1, |key, value| match (self.timers.extract_deadline)(key, value) {
                Some(deadline) if deadline <= watermark_ms => expired_keys.push(key.into()),
                later_deadline => next_deadline = next_deadline.into_iter().chain(later_deadline).min(),
            })?;
            self.timers.pending.remove(&timer);
            self.timers.pending.extend(next_deadline.map(|deadline| (deadline, timer.1)));
            self.timers.last = None;
            self.fired.push(timer);
            expired_keys.reverse();
            self.expired_keys = expired_keys;
        }
        Ok(Some(&mut self.expired_keys))
    }

    /// Visits every committed key and its value.
    pub fn for_each<E: From<JobError>>(&self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>) -> Result<(), E> {
        self.pages.page_range().try_for_each(|page| {
            let mut result = Ok(());
            self.for_each_live_entry(page, |key, value| {
                if result.is_ok() {
                    result = visit(key, value);
                }
            })?;
            result
        })
    }

    /// Visits the entries of `page` that have not been overwritten. Returns the page's size in bytes.
    fn for_each_live_entry(&self, page: u64, mut visit: impl FnMut(&[u8], &[u8])) -> Result<usize, JobError> {
        if !self.pages.page_range().contains(&page) {
            return Ok(0);
        }
        self.pages.read_page(page, |bytes| {
            for entry in page_file::parse_entries(page, bytes) {
                let (PageEntry { key, value }, address, _) = entry?;
                if self.index.get(key) == Some(address) {
                    visit(key, value?);
                }
            }
            Some(bytes.len())
        })
    }

    #[inline]
    fn save_if_full(&mut self) -> Result<(), JobError> {
        if self.pages.unsaved_bytes() < MAX_UNSAVED_BYTES { Ok(()) } else { self.save() }
    }

    /// Saves the store as complete up to `offset`, which was the changelog's end offset at `now_ms`.
    pub fn checkpoint(&mut self, offset: i64, now_ms: i64) -> Result<(), JobError> {
        self.advance_offset(offset);
        self.pages.metadata.checkpointed_at_ms = now_ms;
        self.index.shrink_if_sparse();
        self.save()
    }

    /// Writes the committed changes to the file. Does nothing until loading is complete.
    pub fn save(&mut self) -> Result<(), JobError> {
        if self.next_unloaded_page != u64::MAX {
            return Ok(());
        }
        self.compact()?;
        self.pages.metadata.key_count = self.index.key_count();
        self.pages.save()
    }

    /// While most of the file is obsolete, rewrites the live entries of the oldest pages at its end. The work
    /// per save is a multiple of the bytes written, so that compaction outpaces writes.
    fn compact(&mut self) -> Result<(), JobError> {
        let mut budget = 4 * MAX_UNSAVED_BYTES.max(self.pages.unsaved_bytes());
        while budget > 0
            && self.pages.metadata.size_bytes > 2 * self.index.size() + MIN_COMPACTION_BYTES
            && let Some(oldest_page) = self.pages.metadata.pages.clone().next()
        {
            let mut live = Vec::new();
            let size = self.for_each_live_entry(oldest_page, |key, value| live.push((key.to_vec(), value.to_vec())))?;
            for (key, value) in live {
                self.append(&key, Some(&value));
            }
            self.pages.drop_oldest_page(size);
            budget = budget.saturating_sub(size);
        }
        let pages = self.pages.page_range();
        if self.timers.pending.len() as u64 > 2 * (pages.end - pages.start) {
            self.timers.pending.retain(|(_, page)| pages.contains(page));
        }
        Ok(())
    }

    /// Call this if a stored value cannot be decoded. Deletes the file, so that the next start rebuilds it.
    pub fn discard_corrupt_file(&self) -> JobError {
        self.pages.discard_corrupt_file()
    }
}

#[cfg(test)]
mod tests;
