//! Buffers the unread part of an event file, with lookahead of up to two events.

use std::io::{self, Read};

use serde::de::IgnoredAny;

use super::{EventFileError, FileEvent, Result, is_json};

const READ_BYTES: usize = 128 << 10;

/// All positions are relative to the first unread byte.
pub struct LookaheadBuffer {
    pub name: String,
    source: Box<dyn Read + Send>,
    max_event_bytes: usize,
    /// Unread input is `buffer[start..end]`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    is_at_eof: bool,
    line: u64,
    /// The position that the last failed parse reached. Parsing again from each earlier line would be quadratic.
    failed_parse_end: usize,
    minified: Vec<u8>,
}

impl LookaheadBuffer {
    pub fn new(name: &str, source: Box<dyn Read + Send>, max_event_bytes: usize) -> Self {
        Self {
            name: name.into(),
            source,
            max_event_bytes,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            is_at_eof: false,
            line: 1,
            failed_parse_end: 0,
            minified: Vec::new(),
        }
    }

    /// Returns the end position of the JSON value at `from`, or `None` if it is invalid.
    pub fn find_value_end(&mut self, from: usize) -> Result<Option<usize>> {
        if from < self.failed_parse_end {
            return Ok(None);
        }
        let buffered = &self.unread()[from..];
        match measure_value(serde_json::Deserializer::from_slice(buffered)) {
            Some(length) if length < buffered.len() => return Ok(Some(from + length)),
            _ => {}
        }
        let mut reader = PeekReader { input: self, position: from, error: None };
        let length = measure_value(serde_json::Deserializer::from_reader(&mut reader));
        let PeekReader { position, error, .. } = reader;
        if let Some(error @ EventFileError::Io { .. }) = error {
            return Err(error);
        }
        if length.is_none() {
            self.failed_parse_end = position - 1;
        }
        Ok(length.map(|length| from + length))
    }

    /// Takes the rest of the line, whose line feed is at `end`.
    pub fn take_line(&mut self, end: usize) -> Result<FileEvent<'_>> {
        let length = self.measure_event(end)?;
        let (start, line) = (self.start, self.line);
        self.start = self.end.min(start + end + 1);
        self.failed_parse_end = self.failed_parse_end.saturating_sub(end + 1);
        self.line += 1;
        Ok(FileEvent { line, bytes: &self.buffer[start..start + length] })
    }

    /// Takes the bytes before `end`, which may span several lines.
    pub fn take_span(&mut self, end: usize) -> Result<FileEvent<'_>> {
        let length = self.measure_event(end)?;
        let (start, line) = (self.start, self.line);
        self.advance(end);
        let mut bytes = &self.buffer[start..start + length];
        if self.line > line && is_json(bytes) {
            minify_json(bytes, &mut self.minified);
            bytes = &self.minified;
        }
        Ok(FileEvent { line, bytes })
    }

    /// Returns the length of the event before `end`, without a trailing `\r`. Fails if it exceeds the limit.
    #[inline]
    fn measure_event(&self, end: usize) -> Result<usize> {
        let length = end - usize::from(self.unread()[..end].ends_with(b"\r"));
        if length > self.max_event_bytes { Err(self.build_size_error()) } else { Ok(length) }
    }

    /// Skips whitespace within the line.
    pub fn skip_blanks(&mut self, mut position: usize) -> Result<usize> {
        while matches!(self.peek_byte(position)?, Some(b' ' | b'\t' | b'\r')) {
            position += 1;
        }
        Ok(position)
    }

    pub fn skip_whitespace(&mut self, mut position: usize) -> Result<usize> {
        while matches!(self.peek_byte(position)?, Some(b' ' | b'\t' | b'\r' | b'\n')) {
            position += 1;
        }
        Ok(position)
    }

    /// The position of the next line feed, or of the end of input.
    pub fn find_line_end(&mut self, mut from: usize) -> Result<usize> {
        loop {
            if let Some(found) = memchr::memchr(b'\n', &self.unread()[from..]) {
                return Ok(from + found);
            }
            from = self.unread().len();
            if !self.fill_buffer()? {
                return Ok(from);
            }
        }
    }

    #[inline]
    pub fn peek_byte(&mut self, position: usize) -> Result<Option<u8>> {
        while position >= self.end - self.start {
            if !self.fill_buffer()? {
                return Ok(None);
            }
        }
        Ok(Some(self.buffer[self.start + position]))
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn advance(&mut self, count: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.unread()[..count]).count() as u64;
        self.start += count;
        self.failed_parse_end = self.failed_parse_end.saturating_sub(count);
    }

    /// Reads more input; false at its end.
    fn fill_buffer(&mut self) -> Result<bool> {
        if self.is_at_eof {
            return Ok(false);
        }
        // The limit covers one event and the following line, which may be needed to find the event's end.
        if self.unread().len() > self.max_event_bytes.saturating_mul(2).saturating_add(READ_BYTES) {
            return Err(self.build_size_error());
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let capacity = self.end + READ_BYTES;
        if self.buffer.len() < capacity {
            self.buffer.resize(capacity, 0);
        }
        let count = loop {
            match self.source.read(&mut self.buffer[self.end..capacity]) {
                Ok(count) => break count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => {
                    return Err(EventFileError::Io { name: self.name.clone(), cause });
                }
            }
        };
        self.end += count;
        self.is_at_eof = count == 0;
        Ok(count > 0)
    }

    fn build_size_error(&self) -> EventFileError {
        EventFileError::TooLarge { name: self.name.clone(), line: self.line, limit: self.max_event_bytes }
    }
}

/// Lets a parser read ahead without consuming the buffer.
struct PeekReader<'a> {
    input: &'a mut LookaheadBuffer,
    position: usize,
    error: Option<EventFileError>,
}

impl Read for PeekReader<'_> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        match (self.input.peek_byte(self.position), output.first_mut()) {
            (Ok(Some(byte)), Some(slot)) => {
                *slot = byte;
                self.position += 1;
                Ok(1)
            }
            (Err(error), _) => {
                self.error = Some(error);
                Err(io::ErrorKind::Other.into())
            }
            _ => Ok(0),
        }
    }
}

fn measure_value<'a>(parser: serde_json::Deserializer<impl serde_json::de::Read<'a>>) -> Option<usize> {
    let mut values = parser.into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| values.byte_offset())
}

/// Copies valid JSON without the whitespace between its tokens.
fn minify_json(json: &[u8], output: &mut Vec<u8>) {
    let (mut in_string, mut escaped) = (false, false);
    output.clear();
    output.extend(json.iter().filter(|&&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    }));
}
