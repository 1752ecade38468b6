//! `kafka consumer-json`: prints the records that the server streams.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::de::IgnoredAny;

use super::envelope::RecordEnvelope;
use crate::api::{ConsumeQuery, paths};
use crate::cli::print_stderr;
use crate::cli::remote::client::ApiClient;
use crate::cli::remote::display::escape_control_chars;
use crate::format::record_batch::{self, ResponseChunk, ResponseFrame};

#[derive(clap::Args)]
pub struct ConsumerArgs {
    #[command(flatten)]
    query: ConsumeQuery,
    /// Print each record as JSON with its topic, partition, offset, timestamp, key, headers and value
    #[arg(long)]
    envelope: bool,
}

impl ConsumerArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let client = ApiClient::discover()?;
        let mut stream = client.send(client.build_request(Method::GET, paths::RECORDS, &self.query))?;
        ensure!(
            stream.headers().get(CONTENT_TYPE).is_some_and(|content_type| content_type == record_batch::CONTENT_TYPE),
            "the server sends records in another format; use the management-cli of its version"
        );
        let (mut frames, mut lines) = (Vec::new(), Vec::new());
        loop {
            // Not propagated as an I/O error, which could be mistaken for a closed standard output.
            ResponseChunk::read_frames(&mut stream, &mut frames)
                .map_err(|cause| anyhow!("lost the connection to the server at {}: {cause}", client.login.url))?;
            let has_ended = self.render_frames(&frames, &mut lines);
            print_lines(&lines)?;
            lines.clear();
            if has_ended? {
                return Ok(());
            }
        }
    }

    /// Returns whether the stream has ended.
    fn render_frames(&self, frames: &[u8], lines: &mut Vec<u8>) -> anyhow::Result<bool> {
        for frame in record_batch::decode_values(frames) {
            match frame.context("the server sent a corrupt record")? {
                ResponseFrame::Record { partition, offset, record } if self.envelope => {
                    let envelope = RecordEnvelope::from_record(&self.query.topic, partition, offset, record);
                    serde_json::to_writer(&mut *lines, &envelope)?;
                    lines.push(b'\n');
                }
                ResponseFrame::Record { record, .. } => append_line(record.value.map_or(b"null", |value| value), lines),
                ResponseFrame::Notice(text) => print_stderr(text),
                ResponseFrame::End => return Ok(true),
                ResponseFrame::Failed(cause) => bail!("{cause}"),
            }
        }
        Ok(false)
    }
}

/// Appends `value` as one line. Multi-line JSON is joined, which is safe because a JSON string cannot
/// contain a raw line break. Other values are unchanged.
fn append_line(value: &[u8], lines: &mut Vec<u8>) {
    let is_json = || str::from_utf8(value).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    if memchr::memchr2(b'\n', b'\r', value).is_some() && is_json() {
        for part in value.split(|byte| matches!(byte, b'\n' | b'\r')) {
            lines.extend_from_slice(part.trim_ascii());
        }
    } else {
        lines.extend_from_slice(value);
    }
    lines.push(b'\n');
}

pub fn print_lines(lines: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if !stdout.is_terminal() {
        return stdout.write_all(lines);
    }
    let text = String::from_utf8_lossy(lines);
    text.lines().try_for_each(|line| writeln!(stdout, "{}", escape_control_chars(line)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_json_is_joined() {
        for (value, expected) in [
            (&b"{ \"a\": 1 } "[..], &b"{ \"a\": 1 } \n"[..]),
            (b"{\r\n  \"a\": \" x\\n \",\r\n  \"b\": 1.50\r\n}\r\n", b"{\"a\": \" x\\n \",\"b\": 1.50}\n"),
            (b"{\"a\": \"x\n y\"}", b"{\"a\": \"x\n y\"}\n"),
            (b"1\n2", b"1\n2\n"),
            (b"[\n\"\xff\"]", b"[\n\"\xff\"]\n"),
        ] {
            let mut lines = Vec::new();
            append_line(value, &mut lines);
            assert_eq!(lines, expected);
        }
    }
}
