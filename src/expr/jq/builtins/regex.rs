//! Regex built-ins. jaq's versions recompile on every call, and lack look-around and Unicode classes.

use std::ops::Range;
use std::rc::Rc;

use ecow::EcoString;

use super::super::error::{JqResult, type_error, value_error};
use super::super::object::JqObject;
use super::super::operators::append;
use super::super::value::JqValue;
use crate::expr::limiter;
use crate::expr::regex_cache::{self, CachedRegex, RegexFlags};

/// The built-ins whose first argument is a regex, each with the index of its flags argument.
pub const REGEX_BUILTINS: &[(&str, usize)] =
    &[("test", 1), ("match", 1), ("capture", 1), ("scan", 1), ("splits", 1), ("split", 1), ("sub", 2), ("gsub", 2)];

#[derive(Default)]
pub struct RegexOptions {
    pub flags: RegexFlags,
    is_global: bool,
    skips_empty: bool,
}

impl RegexOptions {
    pub fn parse(letters: &str) -> Option<Self> {
        let mut options = Self::default();
        for letter in letters.chars() {
            limiter::charge_steps(1);
            match letter {
                'g' => options.is_global = true,
                'n' => options.skips_empty = true,
                'i' => options.flags.ignores_case = true,
                'x' => options.flags.ignores_whitespace = true,
                'p' | 'm' => options.flags.dot_matches_newline = true,
                // Without multi-line mode, `^` and `$` already match only at the ends of the text.
                's' => {}
                _ => return None,
            }
        }
        Some(options)
    }
}

struct RegexSearch<'t> {
    text: &'t str,
    regex: Rc<CachedRegex>,
    options: RegexOptions,
}

impl<'t> RegexSearch<'t> {
    fn new(text: &'t JqValue, pattern: &JqValue, flags: &JqValue) -> JqResult<Self> {
        let (pattern, flags) = match (pattern, flags) {
            (JqValue::Array(pair), JqValue::Null) if !pair.items.is_empty() => {
                (&pair.items[0], pair.items.get(1).unwrap_or(flags))
            }
            _ => (pattern, flags),
        };
        let JqValue::Str(text) = text else {
            return Err(type_error("{} cannot be matched, as it is not a string", [text]));
        };
        let options =
            if flags.is_null() { Some(RegexOptions::default()) } else { RegexOptions::parse(flags.expect_string()?) };
        let options = options.ok_or_else(|| value_error("{} is not a valid modifier string", [flags]))?;
        let regex = regex_cache::get_or_compile(pattern.expect_string()?, options.flags, text);
        let regex = regex.map_err(|reason| {
            value_error("the pattern ({}) is not a valid regex (reason: {})", [pattern, &reason.into()])
        })?;
        Ok(Self { text, regex, options })
    }

    /// Iterates over matches by calling `find` with a byte offset. As in jq, an empty one may follow another.
    fn iter_matches<T>(
        &self,
        mut find: impl FnMut(usize) -> Option<(Range<usize>, T)>,
    ) -> impl Iterator<Item = (Range<usize>, T)> {
        let mut next_offset = Some(0);
        let matches = std::iter::from_fn(move || {
            let (range, found) = find(next_offset?)?;
            let step =
                if range.is_empty() { self.text[range.end..].chars().next().map(char::len_utf8) } else { Some(0) };
            next_offset = step.map(|step| range.end + step);
            Some((range, found))
        });
        let accepted = matches.filter(|(range, _)| !(self.options.skips_empty && range.is_empty()));
        accepted.take(if self.options.is_global { usize::MAX } else { 1 })
    }

    fn iter_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.iter_matches(|start| Some((self.regex.find_at(self.text, start)?, ()))).map(|(range, ())| range)
    }

    /// The text before, between and after the matches.
    fn iter_unmatched(&self) -> impl Iterator<Item = &'t str> {
        let (mut start, end) = (0, self.text.len());
        self.iter_ranges().chain(std::iter::once(end..end)).map(move |range| {
            let start = std::mem::replace(&mut start, range.end);
            &self.text[start..range.start.max(start)]
        })
    }
}

pub fn test(text: &JqValue, pattern: &JqValue, flags: &JqValue) -> JqResult {
    let search = RegexSearch::new(text, pattern, flags)?;
    Ok(JqValue::Bool(if search.options.skips_empty {
        search.iter_ranges().next().is_some()
    } else {
        search.regex.is_match(search.text)
    }))
}

pub fn list_unmatched(text: &JqValue, pattern: &JqValue, flags: &JqValue) -> JqResult {
    Ok(RegexSearch::new(text, pattern, flags)?.iter_unmatched().map(JqValue::from_text).collect())
}

pub fn split(text: &JqValue, pattern: &JqValue, flags: &JqValue) -> JqResult {
    let mut search = RegexSearch::new(text, pattern, flags)?;
    search.options.is_global = true;
    Ok(search.iter_unmatched().map(JqValue::from_text).collect())
}

/// `sub` or `gsub` with a replacement that uses no captures. `arguments` are the pattern, replacement and flags.
pub fn replace_with_literal(text: &JqValue, arguments: &[JqValue], is_global: bool) -> JqResult {
    let mut search = RegexSearch::new(text, &arguments[0], &arguments[2])?;
    search.options.is_global |= is_global;
    let (mut replaced, replacement) = (EcoString::new(), arguments[1].expect_string()?);
    for (index, unmatched) in search.iter_unmatched().enumerate() {
        append(&mut replaced, if index == 0 { "" } else { replacement });
        append(&mut replaced, unmatched);
    }
    Ok(JqValue::Str(replaced))
}

/// Returns an array of the objects that `match` yields.
pub fn list_matches(text: &JqValue, pattern: &JqValue, flags: &JqValue) -> JqResult {
    let search = RegexSearch::new(text, pattern, flags)?;
    let (text, names) = (search.text, search.regex.get_group_names());
    // jq's offsets count characters, so each is computed incrementally from the previous one.
    let (mut byte_offset, mut char_offset) = (0_usize, 0_usize);
    let mut build_match_object = |range: Option<Range<usize>>, extra_member: (&str, JqValue)| {
        let Some(range) = range else {
            return JqObject::build_value([
                ("offset", JqValue::Int(-1)),
                ("length", JqValue::Int(0)),
                ("string", JqValue::Null),
                extra_member,
            ]);
        };
        limiter::charge_scan(byte_offset.abs_diff(range.start));
        let char_distance = text[byte_offset.min(range.start)..byte_offset.max(range.start)].chars().count();
        (byte_offset, char_offset) = (
            range.start,
            if range.start < byte_offset { char_offset - char_distance } else { char_offset + char_distance },
        );
        let found = &text[range];
        JqObject::build_value([
            ("offset", char_offset.into()),
            ("length", found.chars().count().into()),
            ("string", JqValue::from_text(found)),
            extra_member,
        ])
    };
    let matches = search.iter_matches(|start| {
        let captures = search.regex.captures_at(text, start)?;
        Some((captures.get(0)?.range(), captures))
    });
    let match_objects = matches.map(|(range, captures)| {
        let groups = names.iter().zip(1..).map(|(name, index)| {
            build_match_object(
                captures.get(index).map(|group| group.range()),
                ("name", name.map(JqValue::from_text).unwrap_or_default()),
            )
        });
        let groups = groups.collect();
        build_match_object(Some(range), ("captures", groups))
    });
    Ok(match_objects.collect())
}
