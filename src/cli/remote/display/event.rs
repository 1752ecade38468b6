//! Prints one event: its key, headers and value, and the location of a JSON syntax error.

use super::{escape_bytes, excerpt, print_line};
use crate::api::EventContent;
use crate::format::record_batch::JsonBytes;

/// Longer values are truncated.
const MAX_VALUE_BYTES: usize = 4000;

fn get_bytes_or_null<'a>(bytes: &'a Option<JsonBytes>) -> &'a [u8] {
    bytes.as_ref().map_or(b"null", JsonBytes::as_slice)
}

pub fn format_key_and_headers(event: &EventContent) -> impl Iterator<Item = (&'static str, String)> {
    let headers = event.headers.iter().map(|(name, value)| {
        let (name, value) = (escape_bytes(name.as_slice()), escape_bytes(get_bytes_or_null(value)));
        ("Header", format!("{name}: {value}"))
    });
    std::iter::once(("Key", escape_bytes(get_bytes_or_null(&event.key)))).chain(headers)
}

/// If the value is truncated, the output names `full_value_command` as the way to see all of it.
pub fn print_value(title: &str, event: &EventContent, full_value_command: &str) -> anyhow::Result<()> {
    let (title, value) = match &event.decoded {
        Some(json) => ("Value, without its frame and as JSON", json.as_bytes()),
        None => (title, get_bytes_or_null(&event.raw)),
    };
    let (shown, rest) = value.split_at(value.len().min(MAX_VALUE_BYTES));
    print_line(format_args!("\n{title}:\n  {}", escape_bytes(shown)))?;
    if !rest.is_empty() {
        let count = rest.len();
        print_line(format_args!("  … and {count} more bytes; `{full_value_command}` prints the full value"))?;
    }
    if let Some(offset) = event.syntax_error_offset {
        let excerpt = excerpt::format_byte_excerpt(value, offset);
        print_line(format_args!("\nThe JSON syntax error is here:\n{excerpt}"))?;
    }
    Ok(())
}
