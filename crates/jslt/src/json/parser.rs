//! The JSON parser: validates a document in one pass, and builds the parts that a projection selects.

use bumpalo::Bump;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::{JsonValue, ObjectMember, Projection, dedupe};

/// The default nesting limit.
pub const DEFAULT_MAX_DEPTH: usize = 500;

/// The upper bound of any nesting limit, so that recursion over a value cannot overflow the stack.
pub const MAX_DEPTH: usize = 1000;

/// The maximum nesting that jiter's `known_skip` accepts.
const JITER_MAX_SKIP_DEPTH: usize = 201;

/// A JSON syntax error. It never contains document data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} at byte {offset}")]
pub struct JsonParseError {
    pub kind: JsonParseErrorKind,
    pub offset: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonParseErrorKind {
    #[error("no JSON value")]
    Empty,
    #[error("invalid UTF-8")]
    Encoding,
    #[error("the JSON ends before it is complete")]
    Truncated,
    #[error("{0}")]
    Syntax(String),
    #[error("nesting deeper than the limit of {0}")]
    TooDeep(usize),
}

/// Validates all of `bytes` as one JSON document and builds the parts that `projection` selects.
///
/// `[[]]` has a depth of 2. For a duplicate key, the last value wins.
pub fn parse<'a>(
    bytes: &'a [u8],
    arena: &'a Bump,
    projection: &Projection,
    max_depth: usize,
) -> Result<JsonValue<'a>, JsonParseError> {
    let text = simdutf8::compat::from_utf8(bytes).map_err(|error| JsonParseError {
        kind: if error.error_len().is_some() { JsonParseErrorKind::Encoding } else { JsonParseErrorKind::Truncated },
        offset: error.valid_up_to(),
    })?;
    let max_depth = max_depth.min(MAX_DEPTH);
    let mut min_skip_depth = JITER_MAX_SKIP_DEPTH;
    loop {
        let mut parser = JsonParser {
            jiter: Jiter::new(bytes),
            text,
            arena,
            remaining_depth: max_depth,
            min_skip_depth,
            unescaped_until: 0,
            items: Vec::new(),
            members: Vec::new(),
        };
        match parser.parse_document(projection) {
            Ok(value) => return Ok(value),
            // This may be jiter's own recursion limit, so parse again and track the depth here.
            Err(error) if error.error_type == TOO_DEEP && min_skip_depth == JITER_MAX_SKIP_DEPTH => {
                min_skip_depth = usize::MAX
            }
            Err(error) => return Err(convert_error(&error, text, max_depth)),
        }
    }
}

const TOO_DEEP: JiterErrorType = JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded);

#[cold]
fn convert_error(error: &JiterError, text: &str, max_depth: usize) -> JsonParseError {
    use JsonErrorType::*;
    let kind = match &error.error_type {
        _ if text.trim_ascii().is_empty() => JsonParseErrorKind::Empty,
        JiterErrorType::JsonError(RecursionLimitExceeded) => JsonParseErrorKind::TooDeep(max_depth),
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
        ) => JsonParseErrorKind::Truncated,
        JiterErrorType::JsonError(ExpectedSomeIdent) => JsonParseErrorKind::Syntax("expected value".into()),
        JiterErrorType::JsonError(NumberOutOfRange) => {
            JsonParseErrorKind::Syntax("a number longer than the limit of 4300 digits".into())
        }
        other => JsonParseErrorKind::Syntax(other.to_string()),
    };
    JsonParseError { kind, offset: error.index }
}

type JiterResult<T> = Result<T, Box<JiterError>>;

struct JsonParser<'a> {
    jiter: Jiter<'a>,
    text: &'a str,
    arena: &'a Bump,
    /// How many more nesting levels are allowed.
    remaining_depth: usize,
    /// The minimum `remaining_depth` at which jiter may skip a container without depth tracking.
    min_skip_depth: usize,
    /// The input has no backslash between the last parsed key and this offset.
    unescaped_until: usize,
    /// Scratch stacks for the children of open containers, until their count is known.
    items: Vec<JsonValue<'a>>,
    members: Vec<ObjectMember<'a>>,
}

impl<'a> JsonParser<'a> {
    fn parse_document(&mut self, projection: &Projection) -> JiterResult<JsonValue<'a>> {
        let peek = self.jiter.peek()?;
        let value = self.parse_value(peek, projection)?;
        self.jiter.finish()?;
        Ok(value)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn parse_value(&mut self, peek: Peek, projection: &Projection) -> JiterResult<JsonValue<'a>> {
        Ok(match peek {
            Peek::String => JsonValue::String(borrow_or_copy(self.jiter.known_str()?, self.text, self.arena)),
            Peek::Object => JsonValue::Object(self.parse_object(projection)?),
            Peek::Array => JsonValue::Array(self.parse_array(projection)?),
            Peek::True | Peek::False => JsonValue::Bool(self.jiter.known_bool(peek)?),
            Peek::Null => {
                self.jiter.known_null()?;
                JsonValue::Null
            }
            _ => {
                let start = self.jiter.current_index();
                self.jiter.known_number_bytes(peek)?;
                parse_number(&self.text[start..self.jiter.current_index()])
            }
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn skip_value(&mut self, peek: Peek) -> JiterResult<()> {
        match peek {
            Peek::String => _ = self.jiter.known_bytes()?,
            Peek::Object | Peek::Array if self.remaining_depth < self.min_skip_depth => {
                self.skip_with_depth_check(peek)?
            }
            _ => self.jiter.known_skip(peek)?,
        }
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn enter_container(&mut self) -> JiterResult<()> {
        let too_deep = || JiterError { error_type: TOO_DEEP, index: self.jiter.current_index() };
        self.remaining_depth = self.remaining_depth.checked_sub(1).ok_or_else(too_deep)?;
        Ok(())
    }

    #[cold]
    fn skip_with_depth_check(&mut self, peek: Peek) -> JiterResult<()> {
        self.parse_value(peek, &Projection::empty()).map(drop)
    }

    fn parse_array(&mut self, projection: &Projection) -> JiterResult<&'a [JsonValue<'a>]> {
        self.enter_container()?;
        let inner = projection.get_elements();
        let first_index = self.items.len();
        let mut next = self.jiter.known_array()?;
        while let Some(peek) = next {
            match inner {
                Some(inner) => {
                    let item = self.parse_value(peek, inner)?;
                    push(&mut self.items, item);
                }
                None => self.skip_value(peek)?,
            }
            next = self.jiter.array_step()?;
        }
        let items = self.arena.alloc_slice_copy(&self.items[first_index..]);
        self.items.truncate(first_index);
        self.remaining_depth += 1;
        Ok(items)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn parse_object(&mut self, projection: &Projection) -> JiterResult<&'a [ObjectMember<'a>]> {
        self.enter_container()?;
        let members = match projection.get_other_members() {
            None if projection.keys().len() <= 64 => self.parse_named_members(projection),
            _ => self.parse_members(projection),
        };
        self.remaining_depth += 1;
        members
    }

    /// Parses the next key, if any. Uses jiter's raw bytes, which is much faster than its string decoding.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn parse_key(
        &mut self,
        next: impl for<'j> FnOnce(&'j mut Jiter<'a>) -> Result<Option<&'j [u8]>, JiterError>,
    ) -> JiterResult<Option<&'a str>> {
        let Some(bytes) = next(&mut self.jiter)? else {
            return Ok(None);
        };
        let start = bytes.as_ptr().addr() - self.text.as_ptr().addr();
        let end = start + bytes.len();
        if end > self.unescaped_until {
            return self.parse_key_near_escape(start, end).map(Some);
        }
        Ok(Some(&self.text[start..end]))
    }

    #[inline(never)]
    fn parse_key_near_escape(&mut self, start: usize, end: usize) -> JiterResult<&'a str> {
        let bytes = self.text.as_bytes();
        self.unescaped_until = memchr::memchr(b'\\', &bytes[start..]).map_or(bytes.len(), |index| start + index);
        if end <= self.unescaped_until {
            return Ok(&self.text[start..end]);
        }
        Ok(self.arena.alloc_str(Jiter::new(&bytes[start - 1..=end]).known_str()?))
    }

    /// The common case: at most 64 named members, so they are preallocated and tracked in a bitmask.
    fn parse_named_members(&mut self, projection: &Projection) -> JiterResult<&'a [ObjectMember<'a>]> {
        let members = self.arena.alloc_slice_fill_copy(projection.keys().len(), ("", JsonValue::Null));
        let (mut count, mut seen_mask) = (0, 0_u64);
        let mut next = self.parse_key(Jiter::next_object_bytes)?;
        while let Some(key) = next {
            if let Some((index, inner)) = projection.find_named(key) {
                let peek = self.jiter.peek()?;
                let value = self.parse_value(peek, inner)?;
                if seen_mask & (1 << index) == 0 {
                    seen_mask |= 1 << index;
                    members[count] = (key, value);
                    count += 1;
                } else if let Some(duplicate) = members.iter_mut().find(|member| member.0 == key) {
                    duplicate.1 = value;
                }
            } else {
                let peek = self.jiter.peek()?;
                self.skip_value(peek)?;
            }
            next = self.parse_key(Jiter::next_key_bytes)?;
        }
        Ok(&members[..count])
    }

    fn parse_members(&mut self, projection: &Projection) -> JiterResult<&'a [ObjectMember<'a>]> {
        let first_index = self.members.len();
        let mut next = self.parse_key(Jiter::next_object_bytes)?;
        while let Some(key) = next {
            let inner = if projection.is_full() { Some(projection) } else { projection.get_member(key) };
            let peek = self.jiter.peek()?;
            match inner {
                Some(inner) => {
                    let value = self.parse_value(peek, inner)?;
                    push(&mut self.members, (key, value));
                }
                None => self.skip_value(peek)?,
            }
            next = self.parse_key(Jiter::next_key_bytes)?;
        }
        let members = self.arena.alloc_slice_copy(dedupe(&mut self.members[first_index..]));
        self.members.truncate(first_index);
        Ok(members)
    }
}

/// Pushes `item`, with a larger initial capacity than `Vec` uses, so that most events allocate once.
#[cfg_attr(not(debug_assertions), inline(always))]
fn push<T>(stack: &mut Vec<T>, item: T) {
    if stack.len() == stack.capacity() {
        stack.reserve(24);
    }
    stack.push(item);
}

/// Extends `string` to the document's lifetime: borrows it from `text`, or copies it if it had escapes.
#[cfg_attr(not(debug_assertions), inline(always))]
fn borrow_or_copy<'a>(string: &str, text: &'a str, arena: &'a Bump) -> &'a str {
    let start = string.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
    match text.get(start..start.wrapping_add(string.len())) {
        Some(borrowed) => borrowed,
        None => arena.alloc_str(string),
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn parse_number(digits: &str) -> JsonValue<'_> {
    // Up to 18 digits cannot overflow, and most integers are that short.
    let append_digit = |sum: i64, byte: u8| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0'));
    if digits.len() <= 18 && !digits.starts_with('-') {
        return digits.bytes().try_fold(0, append_digit).map_or(JsonValue::Number(digits), JsonValue::Int);
    }
    match digits.parse() {
        Ok(0) | Err(_) => JsonValue::Number(digits),
        Ok(integer) => JsonValue::Int(integer),
    }
}
