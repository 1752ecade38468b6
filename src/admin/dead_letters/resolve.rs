//! Replays and discards dead letters by writing one command for each, or simulates that in a dry run.

use std::collections::HashMap;

use jslt::json::{self, Bump, Projection};

use super::dry_run::ReplayDryRun;
use super::{CauseCounter, DeadLetterQueue, SelectedDeadLetters, build_id_not_found_error, with_failed_record};
use crate::admin::Admin;
use crate::admin::dead_letters::index::DeadLetterPredicate;
use crate::api::{
    ApiError, DeadLetterFilter, DiscardQuery, EditedDeadLetter, ReplayQuery, ResolutionReport, Role, SkipReason,
};
use crate::expr::{EvalContext, Expression};
use crate::format::record_batch::{JsonBytes, WireRecord};
use crate::model::{Header, Limits, Record};
use crate::pipeline::{DeadLetter, DeadLetterId, ErrorStage, RecordError, ReplayContext};
use crate::processors::records::resolution::{DeadLetterKey, ResolutionStatus, ResolveCommand};

/// A request for at least this many dead letters is replayed with several workers.
const PARALLEL_REPLAY_THRESHOLD: u64 = 10_000;
/// The maximum number of distinct skip reasons in a report. Further ones only add to `skipped`.
const MAX_SKIP_REASONS: usize = 20;

const SKIP_TOO_LARGE: &str = "it is too large to be replayed; shorten it with `export` and --file";
const SKIP_EVENT_DELETED: &str = "it only references an event that was deleted; supply one with `export` and --file";
const SKIP_EVENT_REREAD: &str = "a reset or restore has rewound the job to its event; `discard` it, or add --force";
const SKIP_NOT_JSON: &str = "it is not JSON, so --fix cannot read it; fix it with `export` and --file";

/// A validated replay or discard request.
pub struct ResolutionRequest {
    selected: SelectedDeadLetters,
    already_resolved_count: u64,
    dry_run: bool,
    /// `None` for a discard.
    replay_options: Option<ReplayOptions>,
}

struct ReplayOptions {
    edits: HashMap<DeadLetterId, EditedDeadLetter>,
    fix: Option<Expression>,
    force: bool,
}

impl Admin {
    pub fn prepare_discard(&self, query: &DiscardQuery) -> Result<ResolutionRequest, ApiError> {
        self.prepare_resolution(&query.filter, query.dry_run, None)
    }

    /// If `edits` is given, only the dead letters in it are replayed.
    pub fn prepare_replay(
        &self,
        query: &ReplayQuery,
        edits: Option<Vec<EditedDeadLetter>>,
    ) -> Result<ResolutionRequest, ApiError> {
        let compile = |source| {
            Expression::compile_standalone("fix", source)
                .map_err(|diagnostics| ApiError::invalid(format!("the fix does not compile\n{diagnostics}")))
        };
        let mut replay_options = ReplayOptions {
            edits: HashMap::new(),
            fix: query.fix.as_deref().map(compile).transpose()?,
            force: query.force,
        };
        if edits.as_ref().is_some_and(Vec::is_empty) {
            return Err(ApiError::invalid("the request contains no dead letters to replay"));
        }
        for edit in edits.into_iter().flatten() {
            let reject = |id: &str, reason: &str| ApiError::invalid(format!("cannot replay {id:?}: {reason}"));
            let id = edit.validate().map_err(|reason| reject(&edit.id, &reason))?;
            if let Some(duplicate) = replay_options.edits.insert(id, edit) {
                return Err(reject(&duplicate.id, "it appears twice; keep one"));
            }
        }
        self.prepare_resolution(&query.filter, query.dry_run, Some(replay_options))
    }

    fn prepare_resolution(
        &self,
        filter: &DeadLetterFilter,
        dry_run: bool,
        replay_options: Option<ReplayOptions>,
    ) -> Result<ResolutionRequest, ApiError> {
        let queue = DeadLetterQueue::for_app(self, &filter.name)?;
        if !dry_run {
            self.check_job_accepts_commands(&queue.app)?;
        }
        let predicate = filter.to_predicate()?;
        let (selected, already_resolved_count) = match &replay_options {
            Some(options) if !options.edits.is_empty() => self.select_edited(queue, &predicate, &options.edits)?,
            _ => queue.select_unresolved(self, &predicate)?,
        };
        Ok(ResolutionRequest { selected, already_resolved_count, dry_run, replay_options })
    }

    /// Selects the unresolved dead letters in `edits` that match `filter`, and counts the resolved ones.
    fn select_edited(
        &self,
        queue: DeadLetterQueue,
        predicate: &DeadLetterPredicate,
        edits: &HashMap<DeadLetterId, EditedDeadLetter>,
    ) -> Result<(SelectedDeadLetters, u64), ApiError> {
        let mut resolved_count = 0;
        let mut unmatched_edits: HashMap<_, _> = edits.iter().collect();
        let selected = queue.select_offsets(self, |index, offsets| {
            index.for_each_match(&DeadLetterPredicate::default(), |row| _ = unmatched_edits.remove(&row.id))?;
            Ok(index.for_each_match(predicate, |row| match row.status {
                _ if !edits.contains_key(&row.id) => {}
                ResolutionStatus::Unresolved => offsets.insert(row.partition, row.offset),
                _ => resolved_count += 1,
            })?)
        })?;
        match unmatched_edits.values().next() {
            Some(edit) => Err(build_id_not_found_error(&edit.id)),
            None => Ok((selected, resolved_count)),
        }
    }
}

impl ResolutionRequest {
    /// Calls `on_progress` with the completed and total counts; its error aborts the request.
    pub fn execute(
        self,
        admin: &Admin,
        mut on_progress: impl FnMut(u64, u64) -> Result<(), ApiError>,
    ) -> Result<ResolutionReport, ApiError> {
        let (total, mut report) = (self.selected.count(), ResolutionReport::default());
        match self.replay_options {
            _ if total == 0 => {}
            None if self.dry_run => report.discarded = total,
            Some(_) if self.dry_run => {
                let mut dry_run = ReplayDryRun::new(admin, &self.selected.queue, total == 1);
                let mut completed_count = 0;
                let skip_reasons = self.visit_eligible(admin, |dead_letter, replay| {
                    if let Some((replay, record)) = replay {
                        dry_run.process(dead_letter, replay, record)?;
                    }
                    completed_count += 1;
                    on_progress(completed_count, total).map(|()| true)
                })?;
                report = dry_run.into_report();
                report.skip_reasons = skip_reasons;
            }
            _ => {
                let DeadLetterQueue { app, plan, .. } = &self.selected.queue;
                let request_id = uuid::Uuid::new_v4().as_u64_pair().1.cast_signed();
                let is_parallel = total >= PARALLEL_REPLAY_THRESHOLD;
                let mut producer = admin.create_command_producer(app, plan, is_parallel)?;
                on_progress(0, total)?;
                report.skip_reasons = self.visit_eligible(admin, |dead_letter, replay| {
                    let origin = dead_letter.replay.origin;
                    let command = ResolveCommand {
                        key: DeadLetterKey { partition: origin.partition, offset: origin.offset, id: dead_letter.id },
                        request_id,
                        epoch: app.epoch,
                        replay: replay.map(|(replay, record)| (*replay, WireRecord::new(record))),
                    };
                    producer.push(&command, |completed_count| on_progress(completed_count, total))
                })?;
                producer.finish(|completed_count| on_progress(completed_count, total))?;
                self.count_outcomes(admin, request_id, &mut report)?;
            }
        }
        report.selected = total + self.already_resolved_count;
        report.already_resolved += self.already_resolved_count;
        let resolved = report.delivered + report.filtered + report.failed_again + report.discarded;
        report.skipped = report.selected.saturating_sub(resolved + report.already_resolved);
        Ok(report)
    }

    /// Calls `visit` with each eligible dead letter and, for a replay, the record to replay. `visit` returns
    /// false if the record is too large for a command. Returns why dead letters were skipped.
    fn visit_eligible(
        &self,
        admin: &Admin,
        mut visit: impl FnMut(&DeadLetter, Option<(&ReplayContext, &Record)>) -> Result<bool, ApiError>,
    ) -> Result<Vec<SkipReason>, ApiError> {
        let (mut reasons, mut arena) = (Vec::<SkipReason>::new(), Bump::new());
        self.selected.for_each_dead_letter(admin, |queue_event, dead_letter| {
            let Some(replay_options) = &self.replay_options else {
                return visit(dead_letter, None).map(drop);
            };
            let DeadLetterQueue { app, plan, .. } = &self.selected.queue;
            let skip_reason = with_failed_record(admin, &queue_event.record, dead_letter, |record, is_pointer| {
                let DeadLetter { replay, reset_epoch, .. } = dead_letter;
                if !replay_options.force && app.reset_history.is_reprocessed(&replay.origin, *reset_epoch) {
                    return Ok(Some(SKIP_EVENT_REREAD.into()));
                }
                arena.reset();
                let value_to_fix = record.value.filter(|_| replay_options.fix.is_some());
                let decoded = admin.schemas.decode_to_json(value_to_fix, &admin.limits)?;
                let (decoded, limits) = (decoded.as_deref(), &admin.limits);
                let replay_input = replay.resolve_ingress(plan).and_then(|_| {
                    replay_options.apply_edits(dead_letter, *record, is_pointer, decoded, &arena, limits)
                });
                Ok(match replay_input {
                    Ok((replay, record)) if visit(dead_letter, Some((&replay, &record)))? => None,
                    Ok(_) => Some(SKIP_TOO_LARGE.into()),
                    Err(reason) => Some(reason),
                })
            })?;
            let Some(reason) = skip_reason else {
                return Ok(());
            };
            match reasons.iter().position(|known| known.reason == reason) {
                Some(index) => reasons[index].count += 1,
                None if reasons.len() == MAX_SKIP_REASONS => {}
                None => reasons.push(SkipReason { reason, count: 1, id: dead_letter.replay.id.into() }),
            }
            Ok(())
        })?;
        Ok(reasons)
    }

    fn count_outcomes(&self, admin: &Admin, request_id: i64, report: &mut ResolutionReport) -> Result<(), ApiError> {
        self.selected.queue.with_index(admin, |index| {
            let mut counter = CauseCounter::new();
            index.for_each_match(&DeadLetterPredicate::default(), |row| match row.status {
                ResolutionStatus::Unresolved => {}
                _ if row.request_id != request_id => {
                    report.already_resolved += u64::from(self.selected.offsets.contains(row.partition, row.offset))
                }
                ResolutionStatus::Delivered => report.delivered += 1,
                ResolutionStatus::Filtered => report.filtered += 1,
                ResolutionStatus::Discarded => report.discarded += 1,
                ResolutionStatus::FailedAgain => {
                    report.failed_again += 1;
                    row.next_cause_id.inspect(|&cause| counter.add(cause, row.resolved_at_ms));
                }
            })?;
            report.causes = counter.resolve_cause_ids(index, Role::Admin)?;
            Ok(())
        })
    }
}

impl ReplayOptions {
    /// Applies the edit and the fix script to `original`, or returns why the dead letter is skipped. `decoded` is
    /// the original value as JSON, if it is in the Confluent wire format.
    fn apply_edits<'a>(
        &'a self,
        dead_letter: &DeadLetter<'a>,
        original: Record<'a>,
        is_pointer: bool,
        decoded: Option<&'a [u8]>,
        arena: &'a Bump,
        limits: &'a Limits,
    ) -> Result<(ReplayContext<'a>, Record<'a>), String> {
        let parse_json = |bytes| json::parse(bytes, arena, &Projection::full(), limits.nesting);
        let mut record = original;
        if let Some(edit) = self.edits.get(&dead_letter.id) {
            let to_bytes = |bytes: &'a Option<JsonBytes>| bytes.as_ref().map(JsonBytes::as_slice);
            record.key = edit.key.as_ref().map_or(record.key, to_bytes);
            if let Some(headers) = &edit.headers {
                let headers =
                    headers.iter().map(|(name, value)| Header { name: name.as_slice(), value: to_bytes(value) });
                record.headers = arena.alloc_slice_fill_iter(headers);
            }
            record.value = edit.raw.as_ref().map_or(record.value, to_bytes);
            // A difference in whitespace alone is not an edit.
            if let Some(value) = edit.value.as_ref().map(|value| value.get().as_bytes())
                && !original.value.is_some_and(|original_value| {
                    parse_json(original_value).is_ok_and(|original_value| parse_json(value) == Ok(original_value))
                })
            {
                record.value = Some(value);
            }
        }
        if is_pointer && record.value == original.value {
            return Err(SKIP_EVENT_DELETED.into());
        }
        let is_summary = dead_letter.replay.operation_origin.is_some_and(|origin| origin.summary_status.is_some());
        // The new dead letter of a failed replay keeps the edits, but a summary is identified by its original value.
        let mut value_before_fix = original.value.filter(|_| is_summary && record.value != original.value);
        if let Some((fix, value)) = self.fix.as_ref().zip(record.value) {
            let decoded = decoded.filter(|_| record.value == original.value);
            let input = parse_json(decoded.unwrap_or(value)).map_err(|_| SKIP_NOT_JSON)?;
            let fixed = fix.evaluate_single(input, &EvalContext { arena, variables: &[], limits });
            let fixed = fixed.map_err(|error| {
                RecordError::from_script_error(ErrorStage::Transform, "", *error).format_message(false)
            })?;
            value_before_fix = value_before_fix.or(Some(value));
            record.value = Some(arena.alloc_str(&fixed.to_string()).as_bytes());
        }
        Ok((ReplayContext { force: self.force, original_value: value_before_fix, ..dead_letter.replay }, record))
    }
}
