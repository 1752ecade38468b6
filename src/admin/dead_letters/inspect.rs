//! Summarizes, lists, shows and exports dead letters.

use std::collections::BinaryHeap;

use super::{CauseCounter, DeadLetterQueue, SelectedDeadLetters, scan_and_check_ids, to_timestamp, with_failed_record};
use crate::admin::Admin;
use crate::admin::dead_letters::index::DeadLetterRow;
use crate::admin::events::to_header_pairs;
use crate::api::{
    ApiError, DeadLetterDetail, DeadLetterFilter, DeadLetterInfo, DeadLetterList, DeadLetterListQuery,
    DeadLetterPayloadKind, DeadLetterSummary, ErrorCode, ExportedDeadLetter, FailureInfo, Role,
};
use crate::format::record_batch::{JsonBytes, to_single_line_json};
use crate::model::Event;
use crate::pipeline::DeadLetter;
use crate::processors::records::resolution::ResolutionStatus;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 10_000;
/// Script lines shown before and after the failing line.
const EXCERPT_CONTEXT_LINES: usize = 2;

/// The sort key of a list, and its position for paging. `partition` and `offset` are in the dead-letter queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ListCursor {
    failed_at_ms: i64,
    partition: i32,
    offset: i64,
}

impl ListCursor {
    fn from_row(row: &DeadLetterRow) -> Self {
        Self { failed_at_ms: row.failed_at_ms, partition: row.partition, offset: row.offset }
    }

    fn parse(text: &str) -> Option<Self> {
        let [time, partition, offset] = Vec::from_iter(text.split('.')).try_into().ok()?;
        Some(Self {
            failed_at_ms: time.parse().ok()?,
            partition: partition.parse().ok()?,
            offset: offset.parse().ok()?,
        })
    }
}

fn build_dead_letter_info(queue_event: &Event, dead_letter: &DeadLetter, role: Role) -> DeadLetterInfo {
    let DeadLetter { stage, code, uid, script, message, replay, .. } = *dead_letter;
    DeadLetterInfo {
        id: replay.id.into(),
        failed_at: to_timestamp(queue_event.record.timestamp.unwrap_or(replay.first_processed_ms)),
        failure: FailureInfo::for_role([stage, code, uid, script, message], role),
        version: dead_letter.version,
        topic: replay.origin.topic.into(),
        partition: replay.origin.partition,
        offset: replay.origin.offset,
        undelivered: replay.undelivered.into(),
        replay_count: replay.replay_count,
        payload_kind: match replay.operation_origin {
            None => DeadLetterPayloadKind::Event,
            Some(origin) if origin.summary_status.is_some() => DeadLetterPayloadKind::Summary,
            Some(_) => DeadLetterPayloadKind::OperationInput,
        },
    }
}

impl Admin {
    pub fn summarize_dead_letters(&self, filter: &DeadLetterFilter, role: Role) -> Result<DeadLetterSummary, ApiError> {
        let predicate = filter.to_predicate()?;
        let queue = DeadLetterQueue::for_app(self, &filter.name)?;
        queue.with_index(self, |index| {
            let (mut summary, mut counter) = (DeadLetterSummary::default(), CauseCounter::new());
            index.for_each_match(&predicate, |row| match row.status {
                ResolutionStatus::Unresolved => counter.add(row.cause_id, row.failed_at_ms),
                ResolutionStatus::Delivered | ResolutionStatus::Filtered => summary.replayed += 1,
                ResolutionStatus::Discarded => summary.discarded += 1,
                ResolutionStatus::FailedAgain => {}
            })?;
            let causes = counter.resolve_cause_ids(index, role)?;
            let unresolved = causes.iter().map(|group| group.count).sum();
            Ok(DeadLetterSummary {
                topic: queue.topic_name.clone(),
                total: unresolved + summary.replayed + summary.discarded,
                unresolved,
                foreign_records: index.foreign_record_count(),
                causes,
                ..summary
            })
        })
    }

    pub fn list_dead_letters(&self, query: &DeadLetterListQuery, role: Role) -> Result<DeadLetterList, ApiError> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&limit) {
            let message =
                format!("the page size must be 1 to {MAX_PAGE_SIZE}; `dead-letters export` returns all dead letters");
            return Err(ApiError::invalid(message));
        }
        let invalid_cursor = || ApiError::invalid("`after` must be the `next` of an earlier page");
        let after =
            query.after.as_deref().map(|text| ListCursor::parse(text).ok_or_else(invalid_cursor)).transpose()?;
        let predicate = query.filter.to_predicate()?;
        let queue = DeadLetterQueue::for_app(self, &query.filter.name)?;
        // A max-heap of the `limit` lowest cursors after `after`.
        let (mut page, mut total, mut count_after_cursor) = (BinaryHeap::new(), 0, 0);
        let selected = queue.select_offsets(self, |index, offsets| {
            index.for_each_match(&predicate, |row| {
                let (cursor, is_unresolved) = (ListCursor::from_row(row), row.status == ResolutionStatus::Unresolved);
                total += u64::from(is_unresolved);
                if is_unresolved && Some(cursor) > after {
                    count_after_cursor += 1;
                    if page.len() < limit {
                        page.push(cursor);
                    } else if let Some(mut last) = page.peek_mut().filter(|last| cursor < **last) {
                        *last = cursor;
                    }
                }
            })?;
            page.iter().for_each(|cursor| offsets.insert(cursor.partition, cursor.offset));
            Ok(())
        })?;
        let mut entries = Vec::new();
        selected.for_each_dead_letter(self, |queue_event, dead_letter| {
            entries.push((
                queue_event.partition,
                queue_event.offset,
                build_dead_letter_info(queue_event, dead_letter, role),
            ));
            Ok(())
        })?;
        entries.sort_by_key(|(partition, offset, info)| (info.failed_at, *partition, *offset));
        let last = page.peek().filter(|_| count_after_cursor > limit);
        Ok(DeadLetterList {
            dead_letters: entries.into_iter().map(|(.., info)| info).collect(),
            total,
            next: last.map(|last| format!("{}.{}.{}", last.failed_at_ms, last.partition, last.offset)),
        })
    }

    /// Returns the dead letter with the given id, resolved or not, or else the oldest unresolved match.
    pub fn show_dead_letter(&self, filter: &DeadLetterFilter) -> Result<DeadLetterDetail, ApiError> {
        let predicate = filter.to_predicate()?;
        let queue = DeadLetterQueue::for_app(self, &filter.name)?;
        if predicate.ids.len() > 1 {
            return Err(ApiError::invalid("give one id; `dead-letters export` takes several"));
        }
        let mut oldest: Option<DeadLetterRow> = None;
        let selected = queue.select_offsets(self, |index, offsets| {
            scan_and_check_ids(index, &predicate, |row| {
                let is_candidate = row.status == ResolutionStatus::Unresolved || !filter.id.is_empty();
                if is_candidate && oldest.is_none_or(|oldest| ListCursor::from_row(row) < ListCursor::from_row(&oldest))
                {
                    oldest = Some(*row);
                }
            })?;
            oldest.inspect(|row| offsets.insert(row.partition, row.offset));
            Ok(())
        })?;
        let no_match_error = || ApiError::new(ErrorCode::NotFound, "no unresolved dead letter matches the filters");
        let (row, mut detail) = (oldest.ok_or_else(no_match_error)?, None);
        selected.for_each_dead_letter(self, |queue_event, dead_letter| {
            with_failed_record(self, &queue_event.record, dead_letter, |record, is_pointer| {
                let script_excerpt = self.read_script_excerpt(&selected.queue, dead_letter);
                detail = Some(DeadLetterDetail {
                    info: build_dead_letter_info(queue_event, dead_letter, Role::Admin),
                    status: row.status,
                    resolved_at: (row.resolved_at_ms != 0).then(|| to_timestamp(row.resolved_at_ms)),
                    is_pointer,
                    content: self.build_event_content(record),
                    script_excerpt: script_excerpt.unwrap_or_default(),
                });
                Ok(())
            })
        })?;
        detail.ok_or_else(no_match_error)
    }

    fn read_script_excerpt(&self, queue: &DeadLetterQueue, dead_letter: &DeadLetter) -> Option<Vec<(usize, String)>> {
        let (file, line) = dead_letter.script.rsplit_once(':')?;
        let line: usize = line.parse().ok()?;
        let version = queue.app.get_version(dead_letter.version).ok()?;
        let files = self.registry.read_files(version).ok()?;
        let file = files.read_text(file).ok()?;
        let lines = (1..).zip(file.text.lines()).filter(|(number, _)| line.abs_diff(*number) <= EXCERPT_CONTEXT_LINES);
        Some(lines.map(|(number, text)| (number, text.into())).collect())
    }

    /// Selects the unresolved dead letters that match `filter`.
    pub fn select_dead_letters(&self, filter: &DeadLetterFilter) -> Result<SelectedDeadLetters, ApiError> {
        let queue = DeadLetterQueue::for_app(self, &filter.name)?;
        Ok(queue.select_unresolved(self, &filter.to_predicate()?)?.0)
    }

    pub fn export_dead_letters(
        &self,
        selected: &SelectedDeadLetters,
        mut on_dead_letter: impl FnMut(&ExportedDeadLetter) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        selected.for_each_dead_letter(self, |queue_event, dead_letter| {
            with_failed_record(self, &queue_event.record, dead_letter, |record, _| {
                let decoded = self.schemas.decode_to_json(record.value, &self.limits)?;
                let value = decoded.as_deref().or(record.value).and_then(to_single_line_json);
                on_dead_letter(&ExportedDeadLetter {
                    id: dead_letter.replay.id,
                    error: build_dead_letter_info(queue_event, dead_letter, Role::Admin),
                    key: record.key.map(JsonBytes::from_slice),
                    headers: to_header_pairs(record, JsonBytes::from_slice),
                    raw: value.is_none().then(|| record.value.map(JsonBytes::from_slice)),
                    value,
                })
            })
        })
    }
}
