//! Replays or discards dead letters, and prints the result.

use std::collections::HashMap;
use std::io::{self, BufRead, IsTerminal, Seek, Write};
use std::path::Path;

use anyhow::{Context, bail};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use reqwest::header::CONTENT_TYPE;

use super::inspect;
use crate::api::{DiscardQuery, EditedDeadLetter, FailureInfo, ReplayQuery, ResolutionReport, paths};
use crate::cli::remote::client::ApiClient;
use crate::cli::remote::display::{escape_bytes, escape_control_chars, format_count, print_json, print_line};
use crate::cli::remote::kafka::JSON_EXPANSION_FACTOR;
use crate::cli::remote::stream;
use crate::cli::{OutputFormat, UsageError, print_stderr};
use crate::format::event_file::{EventFile, EventFileFormat};
use crate::format::record_batch::BATCH_BYTES;

fn fetch_report(client: &ApiClient, request: RequestBuilder, dry_run: bool) -> anyhow::Result<ResolutionReport> {
    let result = stream::read_stream(client.send(request)?, true, |_| Ok(()));
    if dry_run {
        return result;
    }
    result.context("stopped before completion; run it again, which skips the resolved dead letters")
}

pub fn replay_dead_letters(
    client: &ApiClient,
    query: &ReplayQuery,
    file: Option<&Path>,
    output: OutputFormat,
) -> anyhow::Result<()> {
    let build_request = || client.build_request(Method::POST, paths::DEAD_LETTERS_REPLAY, query);
    let Some(path) = file else {
        return print_report(&fetch_report(client, build_request(), query.dry_run)?, query.dry_run, output);
    };
    let mut report = ResolutionReport::default();
    for batch in io::BufReader::new(split_into_batches(client, path)?).split(b'\n') {
        let body = [br#"{"deadLetters":["#, &batch?[..], b"]}"].concat();
        let request = build_request().header(CONTENT_TYPE, "application/json").body(body);
        match fetch_report(client, request, query.dry_run) {
            Ok(batch_report) => merge_reports(&mut report, batch_report),
            Err(error) if report.selected == 0 => return Err(error),
            Err(error) => {
                return Err(error.context(format!("after {} of the file's dead letters", report.selected)));
            }
        }
    }
    print_report(&report, query.dry_run, output)
}

/// Validates the whole export before anything is replayed. Returns a temporary file with one line per
/// request, each a comma-separated list of dead letters.
fn split_into_batches(client: &ApiClient, path: &Path) -> anyhow::Result<std::fs::File> {
    let mut limits = client.fetch_limits()?;
    limits.event_bytes = limits.event_bytes.saturating_mul(JSON_EXPANSION_FACTOR);
    let mut export = EventFile::open(Some(path), EventFileFormat::Auto, &limits)?;
    let mut batches = io::BufWriter::new(tempfile::tempfile()?);
    let (file_name, mut line_by_id, mut batch_bytes) = (export.name().to_owned(), HashMap::new(), 0);
    while let Some(event) = export.next_event()? {
        let reject = |reason: String| {
            let reason = escape_control_chars(&reason);
            UsageError(format!("{file_name}:{}: cannot replay this: {reason}; nothing was replayed", event.line))
        };
        let edit: EditedDeadLetter = serde_json::from_slice(event.bytes)
            .map_err(|error| reject(format!("it is not a line of `dead-letters export` ({error})")))?;
        if let Some(earlier_line) = line_by_id.insert(edit.validate().map_err(reject)?, event.line) {
            bail!(reject(format!("line {earlier_line} has the same id")));
        }
        if batch_bytes > BATCH_BYTES {
            batch_bytes = 0;
            batches.write_all(b"\n")?;
        } else if batch_bytes > 0 {
            batches.write_all(b",")?;
        }
        batches.write_all(event.bytes)?;
        batch_bytes += event.bytes.len();
    }
    if line_by_id.is_empty() {
        bail!(UsageError(format!("{file_name} contains no dead letter")));
    }
    let mut batches = batches.into_inner()?;
    batches.rewind()?;
    Ok(batches)
}

fn merge_reports(total: &mut ResolutionReport, batch_report: ResolutionReport) {
    total.selected += batch_report.selected;
    total.delivered += batch_report.delivered;
    total.filtered += batch_report.filtered;
    total.failed_again += batch_report.failed_again;
    total.already_resolved += batch_report.already_resolved;
    total.skipped += batch_report.skipped;
    total.unverified_count += batch_report.unverified_count;
    total.outputs = if total.selected == 1 { batch_report.outputs } else { Vec::new() };
    let cause_key = |failure: &FailureInfo| {
        (failure.code.clone(), failure.stage.clone(), failure.uid.clone(), failure.script.clone())
    };
    for group in batch_report.causes {
        match total.causes.iter_mut().find(|existing| cause_key(&existing.failure) == cause_key(&group.failure)) {
            Some(existing) => {
                (existing.count, existing.last_failed_at) = (existing.count + group.count, group.last_failed_at)
            }
            None => total.causes.push(group),
        }
    }
    for skip_reason in batch_report.skip_reasons {
        match total.skip_reasons.iter_mut().find(|existing| existing.reason == skip_reason.reason) {
            Some(existing) => existing.count += skip_reason.count,
            None => total.skip_reasons.push(skip_reason),
        }
    }
}

pub fn discard_dead_letters(client: &ApiClient, mut query: DiscardQuery, output: OutputFormat) -> anyhow::Result<()> {
    let send_discard = |query: &DiscardQuery| {
        fetch_report(client, client.build_request(Method::POST, paths::DEAD_LETTERS_DISCARD, query), query.dry_run)
    };
    if !query.dry_run && query.filter.id.is_empty() && io::stdin().is_terminal() && io::stderr().is_terminal() {
        // Excludes dead letters that are written while the prompt is waiting.
        query.filter.until.get_or_insert_with(|| jiff::Timestamp::now().to_string());
        let filter = query.filter.clone();
        let count = send_discard(&DiscardQuery { filter, dry_run: true })?.discarded;
        if count > 0 {
            write!(io::stderr(), "Discard {} permanently? [y/N] ", format_count(count, "dead letter"))?;
            let reply = io::stdin().lines().next().transpose()?.unwrap_or_default();
            if !matches!(reply.trim(), "y" | "Y" | "yes") {
                bail!("nothing was discarded");
            }
        }
    }
    print_report(&send_discard(&query)?, query.dry_run, output)
}

fn print_report(report: &ResolutionReport, dry_run: bool, output: OutputFormat) -> anyhow::Result<()> {
    if output == OutputFormat::Json {
        return print_json(report);
    }
    if report.selected == 0 {
        print_stderr("Nothing to do: no unresolved dead letter matches the filters.");
        return Ok(());
    }
    for dry_run_output in &report.outputs {
        let value = dry_run_output.raw.as_ref().map_or("null".into(), |raw| escape_bytes(raw.as_slice()));
        print_line(format_args!("{} would receive {value}", escape_control_chars(&dry_run_output.egress)))?;
    }
    inspect::print_causes(&report.causes, false)?;
    let counts = [
        (report.delivered, "delivered", "would pass"),
        (report.filtered, "filtered", "would be filtered"),
        (report.failed_again, "failed again", "would fail again"),
        (report.discarded, "discarded", "would be discarded"),
        (report.already_resolved, "resolved already", "resolved already"),
        (report.skipped, "left unresolved", "would be left unresolved"),
    ];
    let counts = counts.iter().filter(|(count, ..)| *count > 0);
    let counts = Vec::from_iter(
        counts.map(|(count, label, dry_run_label)| format!("{count} {}", if dry_run { dry_run_label } else { label })),
    );
    print_line(format_args!("{}: {}", format_count(report.selected, "dead letter"), counts.join(", ")))?;
    for skip_reason in &report.skip_reasons {
        print_stderr(format_args!(
            "{} left unresolved, such as {}: {}",
            skip_reason.count,
            skip_reason.id,
            escape_control_chars(&skip_reason.reason)
        ));
    }
    if report.unverified_count > 0 {
        print_stderr(format_args!(
            "For {} that would pass, the result depends on a stored summary or on the destination, which a dry run does not check.",
            report.unverified_count
        ));
    }
    Ok(())
}
