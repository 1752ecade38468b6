//! Writes PEM in the strict format that OpenSSL requires.

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Regex};

pub fn encode(label: &str, der: &[u8]) -> String {
    // 48 bytes make a line of 64 characters.
    let lines = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
    format!("-----BEGIN {label}-----\n{}-----END {label}-----\n", String::from_iter(lines))
}

/// Restores the line breaks that a properties file removes from PEM blocks.
pub fn restore_line_breaks(text: &str) -> String {
    let block = r"\s*-----BEGIN ([A-Z0-9 ]+)-----([A-Za-z0-9+/=\s]+)-----END [A-Z0-9 ]+-----\s*";
    let block = Regex::new(block).expect("a valid pattern");
    let restored = block.replace_all(text, |captures: &Captures| {
        match BASE64_STANDARD.decode(String::from_iter(captures[2].split_whitespace())) {
            Ok(der) => encode(&captures[1], &der),
            Err(_) => captures[0].to_owned(),
        }
    });
    restored.into_owned()
}
