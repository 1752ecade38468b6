//! Formats and prints tables, fields and JSON on standard output.

pub mod event;
pub mod excerpt;

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{ContentArrangement, Table, presets};
use indicatif::ProgressBar;
use serde::Serialize;

use crate::cli::OutputFormat;

pub fn print_line(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Shows a spinner on a terminal while `operation` runs.
pub fn with_spinner<T>(message: &'static str, operation: impl FnOnce() -> T) -> T {
    let spinner = ProgressBar::new_spinner().with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(200));
    let result = operation();
    spinner.finish_and_clear();
    result
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print_line(serde_json::to_string_pretty(value)?)
}

/// Never wraps a row, so that numbers are not split on a narrow terminal.
pub fn print_table(
    header: &[&str],
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> anyhow::Result<()> {
    let mut table = Table::new();
    table.set_header(header);
    print_rows(table, rows)
}

/// Prints one name and value per line.
pub fn print_fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> anyhow::Result<()> {
    let mut table = Table::new();
    table.set_content_arrangement(ContentArrangement::Dynamic);
    print_rows(table, fields.into_iter().map(|(name, value)| [format!("{name}:"), value]))
}

fn print_rows(
    mut table: Table,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> anyhow::Result<()> {
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(Vec::from_iter(row.into_iter().map(|cell| escape_control_chars(&cell))));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    print_line(table.trim_fmt())
}

/// Prevents terminal escape sequences in untrusted `text` from taking effect.
pub fn escape_control_chars(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub fn truncate_chars(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// Escapes control characters and invalid UTF-8.
pub fn escape_bytes(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += &escape_control_chars(chunk.valid());
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

/// Formats `value` as in the API's JSON, without quotes; null is `-`.
pub fn format_value(value: &impl Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        serde_json::Value::String(text) => text,
        serde_json::Value::Null => "-".into(),
        other => other.to_string(),
    }
}

pub fn format_count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Prints `response` as JSON with `--output=json`, and otherwise calls `print_text`.
pub fn print_response<T: Serialize>(
    output: OutputFormat,
    response: &T,
    print_text: impl FnOnce(&T) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    if output == OutputFormat::Json { print_json(response) } else { print_text(response) }
}

/// Prints `response` only with `--output=json`; the human-readable result goes to standard error.
pub fn print_if_json(output: OutputFormat, response: &impl Serialize) -> anyhow::Result<()> {
    print_response(output, response, |_| Ok(()))
}

pub fn format_timestamp(timestamp: jiff::Timestamp) -> String {
    format!("{timestamp:.0}")
}
