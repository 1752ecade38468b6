//! `processing-app diff`: shows how a new version would change an app's outputs.

use std::path::Path;

use serde_json::value::RawValue;

use super::files::upload_app_with;
use crate::api::{DiffQuery, paths};
use crate::cli::remote::client::ApiClient;
use crate::cli::remote::display::{format_count, format_value, print_json, print_line, print_table, truncate_chars};
use crate::cli::remote::stream;
use crate::cli::{OutputFormat, print_stderr};
use crate::local::diff::{ChangeExample, ChangeKind, DiffReport, FieldChange};

const MAX_VALUE_CHARS: usize = 60;

pub fn diff_app(client: &ApiClient, query: &DiffQuery, directory: &Path, output: OutputFormat) -> anyhow::Result<()> {
    let diff: DiffReport = upload_app_with(client, paths::APPS_DIFF, query, directory, |request| {
        stream::read_stream(client.send(request)?, true, |_| Ok(()))
    })?;
    if output == OutputFormat::Json {
        return print_json(&diff);
    }
    if diff.events == 0 {
        print_stderr("There is nothing to compare: the app's topics contain no events.");
        return Ok(());
    }
    if !diff.changes.is_empty() {
        let header = ["UID", "FIELD", "CHANGE", "EVENTS", "SUCH AS", "EXAMPLE"];
        print_table(&header, diff.changes.iter().map(format_row))?;
        print_line("")?;
    }
    if diff.is_truncated {
        print_stderr("More fields differ than are listed.");
    }
    print_line(format_args!(
        "{} of the last {} would produce different output than in version {}",
        diff.changed_events,
        format_count(diff.events, "event"),
        diff.version
    ))
}

fn format_row(change: &FieldChange) -> [String; 6] {
    let ChangeExample { topic, partition, offset, before, after } = &change.example;
    let format_cell =
        |value: &Option<Box<RawValue>>, width| truncate_chars(value.as_deref().map_or("null", RawValue::get), width);
    [
        change.uid.clone(),
        change.field.clone(),
        format_value(&change.change),
        change.events.to_string(),
        format!("{topic}:{partition}:{offset}"),
        match change.change {
            ChangeKind::Added => format_cell(after, 2 * MAX_VALUE_CHARS),
            ChangeKind::Removed => format_cell(before, 2 * MAX_VALUE_CHARS),
            ChangeKind::Changed => [before, after].map(|value| format_cell(value, MAX_VALUE_CHARS)).join(" → "),
        },
    ]
}
