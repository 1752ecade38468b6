//! Regexes for jq and JSONPath: cached per thread, and searched within the evaluation limits.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fancy_regex::{Captures, CompileError, Error, Expr, RegexBuilder};
use jslt::EvalErrorKind;

use super::limiter;

const MAX_PATTERN_BYTES: usize = 4096;

/// Size limits for a compiled pattern. It is charged for each limit tried, up to the first that fits.
const SIZE_LIMITS: [usize; 4] = [32 << 10, 256 << 10, 2 << 20, 8 << 20];

/// The size limit of one thread's cache, and of one pattern including all its sub-regexes.
const MAX_TOTAL_BYTES: usize = 32 << 20;

/// Up to this text length, no search takes more than a few milliseconds.
const SHORT_TEXT_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegexFlags {
    pub ignores_case: bool,
    pub ignores_whitespace: bool,
    pub dot_matches_newline: bool,
    pub dot_excludes_carriage_return: bool,
    pub matches_whole_text: bool,
}

pub struct CachedRegex {
    compiled: fancy_regex::Regex,
    flags: RegexFlags,
    size: usize,
    /// An upper bound on the automaton states that can be active at once.
    state_count: usize,
    /// For a pattern that may backtrack: the text length that its backtrack limit was computed for.
    max_text_length: Option<usize>,
}

#[derive(Default)]
struct RegexCache {
    by_pattern: HashMap<Box<str>, Vec<Rc<CachedRegex>>>,
    bytes: usize,
}

thread_local! {
    static CACHE: RefCell<RegexCache> = RefCell::default();
}

/// Returns the compiled `pattern`, and charges for one pass over `text`. An error may contain the pattern.
pub fn get_or_compile(pattern: &str, flags: RegexFlags, text: &str) -> Result<Rc<CachedRegex>, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("the pattern is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let max_text_length = round_text_length(text);
    let is_compatible = |regex: &&Rc<CachedRegex>| {
        regex.flags == flags && regex.max_text_length.is_none_or(|length| length == max_text_length)
    };
    let cached = CACHE.with_borrow(|cache| cache.by_pattern.get(pattern)?.iter().find(is_compatible).cloned());
    let regex = match cached {
        Some(regex) => regex,
        None => insert_into_cache(pattern, compile(pattern, flags, max_text_length)?),
    };
    // A search cannot be interrupted, so its worst case is charged in advance.
    limiter::charge_steps(pattern.len() / 64 + text.len().saturating_mul(regex.state_count) / 24);
    Ok(regex)
}

/// Rounds the length of `text` up to a power of four, so that a pattern has few compiled variants.
fn round_text_length(text: &str) -> usize {
    1 << text.len().max(SHORT_TEXT_BYTES).next_power_of_two().ilog2().next_multiple_of(2)
}

fn insert_into_cache(pattern: &str, regex: CachedRegex) -> Rc<CachedRegex> {
    let regex = Rc::new(regex);
    CACHE.with_borrow_mut(|cache| {
        if cache.bytes > MAX_TOTAL_BYTES {
            *cache = RegexCache::default();
        }
        cache.bytes += regex.size;
        cache.by_pattern.entry(pattern.into()).or_default().push(regex.clone());
    });
    regex
}

fn compile(pattern: &str, flags: RegexFlags, max_text_length: usize) -> Result<CachedRegex, String> {
    let mut builder = RegexBuilder::new(pattern);
    if flags.matches_whole_text {
        builder.pattern(format!(r"\A(?:{pattern})\z"));
    }
    builder
        .oniguruma_mode(true)
        .case_insensitive(flags.ignores_case)
        .ignore_whitespace(flags.ignores_whitespace)
        .dot_matches_new_line(flags.dot_matches_newline)
        .crlf(flags.dot_excludes_carriage_return)
        // After each backtrack, a look-around may scan the entire text again.
        .backtrack_limit((1 << 28) / max_text_length);
    let backtrack_count = count_backtracking_constructs(pattern);
    for size in SIZE_LIMITS.map(|size| size.min(MAX_TOTAL_BYTES / (1 + backtrack_count))) {
        limiter::check_regex_time(true);
        limiter::charge_steps(size / 32);
        match builder.delegate_size_limit(size).build() {
            Ok(compiled) => {
                return Ok(CachedRegex {
                    compiled,
                    flags,
                    size,
                    state_count: Expr::parse_tree(pattern).map_or(pattern.len(), |tree| count_states(&tree.expr)),
                    max_text_length: (backtrack_count > 0).then_some(max_text_length),
                });
            }
            Err(Error::CompileError(error)) if is_size_limit_error(&error) => {}
            Err(error) => return Err(error.to_string()),
        }
    }
    Err("the pattern is too large when compiled".into())
}

/// Counts the characters and classes in `expression`, with counted quantifiers expanded.
fn count_states(expression: &Expr) -> usize {
    let repeat_count = match expression {
        Expr::Repeat { lo, hi: usize::MAX, .. } => *lo,
        Expr::Repeat { hi, .. } => *hi,
        _ => 1,
    };
    let inner = expression.children_iter().map(count_states).fold(0, usize::saturating_add);
    inner.saturating_mul(repeat_count).max(inner).max(1)
}

fn is_size_limit_error(error: &CompileError) -> bool {
    matches!(error, CompileError::InnerError(inner) if inner.size_limit().is_some())
}

/// Returns an upper bound on the constructs that need backtracking. They split `pattern` into sub-regexes.
fn count_backtracking_constructs(pattern: &str) -> usize {
    let needs_backtracking = |pair: &&[u8]| {
        matches!(
            pair,
            [b'(', b'?' | b'*']
                | [b'+' | b'*' | b'?' | b'}', b'+']
                | [b'\\', b'1'..=b'9' | b'b' | b'B' | b'g' | b'G' | b'k' | b'K' | b'R' | b'Z']
        )
    };
    pattern.as_bytes().windows(2).filter(needs_backtracking).count()
}

impl CachedRegex {
    pub fn is_match(&self, text: &str) -> bool {
        run_search(text, || self.compiled.is_match(text))
    }

    pub fn find_at(&self, text: &str, start: usize) -> Option<std::ops::Range<usize>> {
        run_search(text, || self.compiled.find_from_pos(text, start)).map(|found| found.range())
    }

    pub fn captures_at<'t>(&self, text: &'t str, start: usize) -> Option<Captures<'t, str>> {
        run_search(text, || self.compiled.captures_from_pos(text, start))
    }

    /// The name of each group, if it has one.
    pub fn get_group_names(&self) -> Vec<Option<&str>> {
        self.compiled.capture_names().skip(1).collect()
    }
}

fn run_search<T>(text: &str, search: impl FnOnce() -> fancy_regex::Result<T>) -> T {
    limiter::charge_steps(2);
    limiter::check_regex_time(text.len() > 4 * SHORT_TEXT_BYTES);
    let message = "a regex backtracks too much; simplify its look-around and back-references";
    search().unwrap_or_else(|_| limiter::abort(EvalErrorKind::StepLimit, message))
}
