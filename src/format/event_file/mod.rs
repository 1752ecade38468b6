//! Reads event files: JSON Lines, one array of events, or indented documents.
//!
//! It only finds event boundaries, in bounded memory. Invalid JSON is returned unchanged, so that
//! the app's error mode applies to it.

mod buffer;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::IgnoredAny;

use crate::model::Limits;
use buffer::LookaheadBuffer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum EventFileFormat {
    /// JSON Lines, one array of objects, or indented documents
    #[default]
    Auto,
    /// Every line is one event, as it is
    Lines,
}

#[derive(Debug, thiserror::Error)]
pub enum EventFileError {
    #[error("cannot read {name}: {cause}")]
    Io { name: String, cause: io::Error },
    #[error("{name}:{line}: the event is larger than {limit} bytes (limit `eventBytes`); split or remove it")]
    TooLarge { name: String, line: u64, limit: usize },
    #[error(
        "{name}: the array of events has no closing `]`, so the file may be truncated; if each line is an event, use --format=lines"
    )]
    UnclosedArray { name: String },
}

type Result<T> = std::result::Result<T, EventFileError>;

/// One event, and the line (from 1) on which it starts.
#[derive(Clone, Copy, Debug)]
pub struct FileEvent<'a> {
    pub line: u64,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
enum FileLayout {
    Unknown,
    Lines,
    Documents,
    Array,
}

pub struct EventFile {
    input: LookaheadBuffer,
    layout: FileLayout,
    /// The indentation of the array element being read.
    indent: usize,
}

impl EventFile {
    /// Opens a file, or standard input if there is none or it is `-`.
    pub fn open(path: Option<&Path>, format: EventFileFormat, limits: &Limits) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Self::new("standard input", io::stdin(), format, limits));
        };
        let name = path.display().to_string();
        match File::open(path) {
            Ok(file) => Ok(Self::new(&name, file, format, limits)),
            Err(cause) => Err(EventFileError::Io { name, cause }),
        }
    }

    pub fn new(name: &str, source: impl Read + Send + 'static, format: EventFileFormat, limits: &Limits) -> Self {
        Self {
            input: LookaheadBuffer::new(name, Box::new(decode_to_utf8(source)), limits.event_bytes),
            layout: if format == EventFileFormat::Lines { FileLayout::Lines } else { FileLayout::Unknown },
            indent: 0,
        }
    }

    pub fn name(&self) -> &str {
        &self.input.name
    }

    /// Whether the buffer is empty. The next read may block, so the caller should flush its output.
    pub fn is_buffer_empty(&self) -> bool {
        self.input.unread().trim_ascii_start().is_empty()
    }

    /// Returns the next event. A multi-line document is returned without its whitespace.
    pub fn next_event(&mut self) -> Result<Option<FileEvent<'_>>> {
        loop {
            if self.layout == FileLayout::Array {
                self.skip_separators()?;
                match self.input.peek_byte(0)? {
                    None => {
                        return Err(EventFileError::UnclosedArray { name: self.input.name.clone() });
                    }
                    Some(b']') => {
                        self.input.advance(1);
                        self.layout = FileLayout::Unknown;
                    }
                    Some(_) => return self.read_array_element().map(Some),
                }
            }
            if self.input.peek_byte(0)?.is_none() {
                return Ok(None);
            }
            if self.layout == FileLayout::Lines {
                let end = self.input.find_line_end(0)?;
                return self.input.take_line(end).map(Some);
            }
            let value_start = self.input.skip_blanks(0)?;
            match self.input.peek_byte(value_start)? {
                None => self.input.advance(value_start),
                Some(b'\n') => self.input.advance(value_start + 1),
                Some(b'[') if self.layout == FileLayout::Unknown && self.is_event_array_start(value_start)? => {
                    self.input.advance(value_start + 1);
                    self.layout = FileLayout::Array;
                }
                Some(byte) => {
                    // A heading or comment does not determine the layout: an array may still follow.
                    if matches!(byte, b'{' | b'[') {
                        self.layout = FileLayout::Documents;
                    }
                    return self.read_document(value_start).map(Some);
                }
            }
        }
    }

    /// Distinguishes an array of events from a first line that only starts with `[`.
    fn is_event_array_start(&mut self, bracket_position: usize) -> Result<bool> {
        let value_start = self.input.skip_whitespace(bracket_position + 1)?;
        if !matches!(self.input.peek_byte(value_start)?, Some(b'{' | b']')) {
            return Ok(false);
        }
        if self.input.unread()[bracket_position..value_start].contains(&b'\n') {
            return Ok(true);
        }
        let another_line_follows = self.input.find_line_end(bracket_position).and_then(|end| {
            let next = self.input.skip_whitespace(end)?;
            let ends_with_comma = self.input.unread()[..end].trim_ascii_end().ends_with(b",");
            Ok(!ends_with_comma
                && self.input.peek_byte(next)?.is_some()
                && is_unindented_value_start(self.input.unread(), next))
        });
        match another_line_follows {
            Err(EventFileError::TooLarge { .. }) => Ok(true),
            follows => Ok(!follows?),
        }
    }

    /// Reads the event whose first byte, after the indentation, is at `first`.
    fn read_document(&mut self, value_start: usize) -> Result<FileEvent<'_>> {
        let end = self.input.find_line_end(value_start)?;
        let unread = self.input.unread();
        // Inside a document, `{` can only follow `[`, `,` or `:`, so most JSON Lines events need no parsing.
        let last = unread[..end].trim_ascii_end().last();
        let is_single_line = unread.get(end + 1) == Some(&b'{') && !matches!(last, Some(b'[' | b',' | b':'));
        if is_single_line || !matches!(unread[value_start], b'{' | b'[') {
            return self.input.take_line(end);
        }
        if let Some(value_end) = self.input.find_value_end(value_start)? {
            let rest = self.input.skip_blanks(value_end)?;
            if matches!(self.input.peek_byte(rest)?, None | Some(b'\n')) {
                return if rest == end { self.input.take_line(end) } else { self.input.take_span(rest) };
            }
        }
        let end = self.find_block_end(end, value_start)?;
        self.input.take_span(end)
    }

    fn read_array_element(&mut self) -> Result<FileEvent<'_>> {
        if let Some(end) = self.input.find_value_end(0)? {
            let next = self.input.skip_blanks(end)?;
            if matches!(self.input.peek_byte(next)?, None | Some(b',' | b']' | b'\n')) {
                return self.input.take_span(end);
            }
        }
        let end = self.input.find_line_end(0)?;
        let end = self.find_block_end(end, self.indent)?;
        let block = self.input.unread()[..end].trim_ascii_end();
        self.input.take_span(block.strip_suffix(b",").unwrap_or(block).len())
    }

    /// Finds the end of an invalid document by its indentation, so that its inner lines are not read as events.
    fn find_block_end(&mut self, first_line_end: usize, indent: usize) -> Result<usize> {
        let mut end = first_line_end;
        loop {
            let next = self.input.skip_whitespace(end)?;
            let Some(byte) = self.input.peek_byte(next)? else {
                return Ok(end);
            };
            let before = &self.input.unread()[..next];
            let line_indent = next - memchr::memrchr(b'\n', before).map_or(0, |index| index + 1);
            let is_inner = line_indent > indent;
            let is_closing_line = line_indent == indent && end > first_line_end && matches!(byte, b'}' | b']');
            if !is_inner && !is_closing_line {
                return Ok(end);
            }
            let next_end = self.input.find_line_end(next)?;
            if end == first_line_end && byte == b'{' && is_json(&self.input.unread()[next..next_end]) {
                return Ok(end);
            }
            end = next_end;
            if is_closing_line {
                return Ok(end);
            }
        }
    }

    fn skip_separators(&mut self) -> Result<()> {
        while let Some(byte @ (b',' | b' ' | b'\t' | b'\r' | b'\n')) = self.input.peek_byte(0)? {
            self.input.advance(1);
            if byte == b'\n' {
                self.indent = self.input.skip_blanks(0)?;
            }
        }
        Ok(())
    }
}

/// Removes a byte-order mark and transcodes UTF-16 to UTF-8. Other bytes pass unchanged.
pub fn decode_to_utf8(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// A line that starts with a closing bracket or a comma continues the previous value instead.
fn is_unindented_value_start(bytes: &[u8], position: usize) -> bool {
    bytes[position - 1] == b'\n' && !matches!(bytes[position], b']' | b'}' | b',')
}

#[cfg(test)]
mod tests;
