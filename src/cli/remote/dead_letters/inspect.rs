//! Prints a summary, a list, or a single dead letter.

use crate::api::{
    DeadLetterDetail, DeadLetterList, DeadLetterPayloadKind, DeadLetterSummary, FailureGroup, FailureInfo,
};
use crate::cli::remote::display::{
    escape_control_chars, event, excerpt, format_count, format_timestamp, format_value, print_fields, print_json,
    print_line, print_table, truncate_chars,
};
use crate::cli::{OutputFormat, print_stderr};
use crate::processors::records::resolution::ResolutionStatus;

const MAX_MESSAGE_CHARS: usize = 80;

/// Returns the message without its script location prefix, which has its own column.
fn strip_script_location(failure: &FailureInfo) -> Option<&str> {
    let message = failure.message.as_deref()?;
    let rest = failure.script.as_deref().and_then(|script| message.strip_prefix(script)?.strip_prefix(": "));
    Some(rest.unwrap_or(message))
}

/// Prints a table of causes, followed by an example message for each.
pub fn print_causes(groups: &[FailureGroup], with_timestamps: bool) -> anyhow::Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    let column_count = if with_timestamps { 8 } else { 6 };
    let rows = (1..).zip(groups).map(|(number, group): (usize, _)| {
        let FailureInfo { stage, code, uid, script, .. } = group.failure.clone();
        let (first, last) = (format_timestamp(group.first_failed_at), format_timestamp(group.last_failed_at));
        let cells = [number.to_string(), group.count.to_string(), code, stage, uid, format_value(&script), first, last];
        cells.into_iter().take(column_count)
    });
    print_table(&["#", "COUNT", "CODE", "STAGE", "UID", "SCRIPT", "FIRST", "LAST"][..column_count], rows)?;
    for (number, group) in (1..).zip(groups) {
        if let Some(message) = strip_script_location(&group.failure) {
            let heading = if number == 1 { "\nFor example:\n" } else { "" };
            let message = escape_control_chars(&truncate_chars(message, 3 * MAX_MESSAGE_CHARS));
            print_line(format_args!("{heading}{number}  {message}"))?;
        }
    }
    print_line("")
}

pub fn print_summary(summary: &DeadLetterSummary) -> anyhow::Result<()> {
    let DeadLetterSummary { topic, total, unresolved, replayed, discarded, foreign_records, .. } = summary;
    print_causes(&summary.causes, true)?;
    let total = format_count(*total, "dead letter");
    print_line(format_args!("{total}: {unresolved} unresolved, {replayed} replayed, {discarded} discarded"))?;
    if *foreign_records > 0 {
        let records = format_count(*foreign_records, "other record");
        print_stderr(format_args!("Topic {topic:?} also had {records}, not from this app."));
    }
    Ok(())
}

pub fn print_list(list: &DeadLetterList, output: OutputFormat) -> anyhow::Result<()> {
    let rows = list.dead_letters.iter().map(|dead_letter| {
        [
            dead_letter.id.clone(),
            format_timestamp(dead_letter.failed_at),
            dead_letter.failure.code.clone(),
            dead_letter.failure.uid.clone(),
            format!("{}:{}:{}", dead_letter.topic, dead_letter.partition, dead_letter.offset),
            dead_letter.replay_count.to_string(),
            truncate_chars(dead_letter.failure.message.as_deref().unwrap_or("-"), MAX_MESSAGE_CHARS),
        ]
    });
    match output {
        OutputFormat::Json => print_json(list)?,
        OutputFormat::Table => print_table(&["ID", "FAILED", "CODE", "UID", "EVENT", "REPLAYS", "MESSAGE"], rows)?,
    }
    match (&list.next, list.dead_letters.len(), list.total) {
        (Some(next), shown, total) => {
            print_stderr(format_args!("These are {shown} of {total}; add --after={next} for more."))
        }
        (None, _, 0) if output == OutputFormat::Table => print_stderr("No unresolved dead letter matches the filters."),
        _ => {}
    }
    Ok(())
}

pub fn print_detail(dead_letter: &DeadLetterDetail) -> anyhow::Result<()> {
    let (info, failure) = (&dead_letter.info, &dead_letter.info.failure);
    let status = match dead_letter.status {
        ResolutionStatus::Unresolved => "unresolved",
        ResolutionStatus::Delivered => "replayed",
        ResolutionStatus::Filtered => "replayed, and filtered out",
        ResolutionStatus::FailedAgain => "replayed, and replaced by a new dead letter",
        ResolutionStatus::Discarded => "discarded",
    };
    let resolved = dead_letter.resolved_at.map(|timestamp| format!(" at {}", format_timestamp(timestamp)));
    let fields = [
        ("Id", info.id.clone()),
        ("State", status.to_owned() + &resolved.unwrap_or_default()),
        ("Failed", format!("{} in version {}", format_timestamp(info.failed_at), info.version)),
        ("Error", format!("{} error at {} ({})", failure.stage, failure.uid, failure.code)),
        ("Message", failure.message.clone().unwrap_or_default()),
        ("Event", format!("{} partition {} offset {}", info.topic, info.partition, info.offset)),
        ("Missed", info.undelivered.clone()),
        ("Replays", info.replay_count.to_string()),
    ];
    print_fields(fields.into_iter().chain(event::format_key_and_headers(&dead_letter.content)))?;

    let title = match info.payload_kind {
        _ if dead_letter.is_pointer => "The dead letter only references its event, which is unavailable",
        DeadLetterPayloadKind::Event => "Value",
        DeadLetterPayloadKind::OperationInput => "The operation's input",
        DeadLetterPayloadKind::Summary => "The summary",
    };
    event::print_value(title, &dead_letter.content, "dead-letters export")?;
    if let Some((file, line)) = failure.script.as_deref().and_then(|script| script.rsplit_once(':'))
        && !dead_letter.script_excerpt.is_empty()
    {
        let (file, lines) =
            (escape_control_chars(file), excerpt::format_script_excerpt(&dead_letter.script_excerpt, line));
        print_line(format_args!("\n{file}, in version {}:\n{lines}", info.version))?;
    }
    Ok(())
}
