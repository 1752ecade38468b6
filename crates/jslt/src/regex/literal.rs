//! A fast path for literal patterns, optionally anchored: `ORDER_DONE`, `^ORDER_`, `CREATED|DONE`.

use std::ops::Range;

use memchr::memmem::Finder;

use crate::json::keys_equal;

/// With more alternatives than this, the regex engine is faster.
const MAX_ALTERNATIVES: usize = 4;
/// Up to this length, a naive search is faster than setting up a vectorized one.
const SHORT_TEXT_BYTES: usize = 32;

pub(super) struct LiteralPattern {
    needle: String,
    finder: Finder<'static>,
    has_start_anchor: bool,
    has_end_anchor: bool,
}

impl LiteralPattern {
    pub fn parse_alternatives(pattern: &str) -> Option<Vec<Self>> {
        // Splitting at an escaped `|` leaves a trailing backslash, which `new` rejects.
        let literals: Vec<_> = pattern.split('|').map(Self::new).collect::<Option<_>>()?;
        (literals.len() <= MAX_ALTERNATIVES).then_some(literals)
    }

    fn new(pattern: &str) -> Option<Self> {
        let has_start_anchor = pattern.starts_with('^');
        let mut chars = pattern[usize::from(has_start_anchor)..].chars();
        let (mut needle, mut has_end_anchor) = (String::new(), false);
        while let Some(character) = chars.next() {
            match character {
                '\\' => needle.push(chars.next().filter(char::is_ascii_punctuation)?),
                '$' if chars.as_str().is_empty() => has_end_anchor = true,
                '^' | '$' | '.' | '*' | '+' | '?' | '(' | ')' | '[' | '{' => return None,
                _ => needle.push(character),
            }
        }
        (!needle.is_empty()).then(|| Self {
            finder: Finder::new(&needle).into_owned(),
            needle,
            has_start_anchor,
            has_end_anchor,
        })
    }

    #[inline]
    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let length = self.needle.len();
        let last_start = text.len().checked_sub(length).filter(|last_start| *last_start >= from)?;
        let matches_at =
            |offset: &usize| text.get(*offset..offset + length).is_some_and(|part| keys_equal(part, &self.needle));
        let start = match (self.has_start_anchor, self.has_end_anchor) {
            (true, has_end_anchor) => {
                Some(0).filter(|offset| from == 0 && (!has_end_anchor || last_start == 0) && matches_at(offset))
            }
            (_, true) => Some(last_start).filter(matches_at),
            _ if last_start - from <= SHORT_TEXT_BYTES => {
                let first = self.needle.as_bytes()[0];
                (from..last_start + 1).find(|offset| text.as_bytes()[*offset] == first && matches_at(offset))
            }
            _ => self.finder.find(&text.as_bytes()[from..]).map(|offset| from + offset),
        }?;
        Some(start..start + length)
    }
}
