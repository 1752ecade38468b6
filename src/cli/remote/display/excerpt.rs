//! Formats excerpts that point at a byte of an event or a line of a script.

use super::{escape_bytes, escape_control_chars};

/// Bytes of context before and after the marked offset.
const BYTES_BEFORE: usize = 60;
const BYTES_AFTER: usize = 30;

/// Returns the bytes around `offset`, with a caret under that byte.
pub fn format_byte_excerpt(bytes: &[u8], offset: usize) -> String {
    let is_char_start = |index: &usize| bytes.get(*index).is_none_or(|byte| byte & 0xc0 != 0x80);
    let next_char_boundary = |from: usize| (from..from + 4).find(is_char_start).unwrap_or(from).min(bytes.len());
    let offset = offset.min(bytes.len());
    let (start, end) =
        (next_char_boundary(offset.saturating_sub(BYTES_BEFORE)).min(offset), next_char_boundary(offset + BYTES_AFTER));
    let get_ellipsis = |is_truncated: bool| if is_truncated { "…" } else { "" };
    let before = format!("{}{}", get_ellipsis(start > 0), escape_bytes(&bytes[start..offset]));
    let indent = " ".repeat(unicode_width::UnicodeWidthStr::width(before.as_str()));
    let after = escape_bytes(&bytes[offset..end]);
    format!("  {before}{after}{}\n  {indent}^ byte {offset}", get_ellipsis(end < bytes.len()))
}

/// Returns numbered lines, with `>` beside the one whose number is `failed_line`.
pub fn format_script_excerpt(lines: &[(usize, String)], failed_line: &str) -> String {
    let width = lines.last().map_or(0, |(number, _)| number.to_string().len());
    let rows = lines.iter().map(|(number, text)| {
        let marker = if number.to_string() == failed_line { '>' } else { ' ' };
        format!("{marker} {number:width$} | {}", escape_control_chars(&text.replace('\t', "    ")))
    });
    rows.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caret_is_under_the_marked_byte() {
        let long = format!("{}!{}", "é".repeat(40), "x".repeat(40));
        let truncated = format!("  …{}!{}…\n  {}^ byte 80", "é".repeat(30), "x".repeat(29), " ".repeat(31));
        for (bytes, offset, expected) in [
            (&b"[1,]"[..], 3, "  [1,]\n     ^ byte 3"),
            (b"[1", 2, "  [1\n    ^ byte 2"),
            (b"", 0, "  \n  ^ byte 0"),
            (b"\"\n\xff", 2, "  \"\\n\\xff\n     ^ byte 2"),
            ("\"日本\x1b".as_bytes(), 7, "  \"日本\\u{1b}\n       ^ byte 7"),
            (long.as_bytes(), 80, &truncated),
        ] {
            assert_eq!(format_byte_excerpt(bytes, offset), expected);
        }
    }
}
