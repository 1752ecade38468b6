//! Java-compatible regular expressions. Each pattern runs on the cheapest engine that supports it.
//!
//! Literals use substring search. Most patterns run in linear time on `regex`. Only look-around,
//! back-references and possessive quantifiers need `fancy-regex`, which backtracks.

mod classes;
mod literal;
mod translate;

use std::ops::Range;
use std::sync::OnceLock;

use self::literal::LiteralPattern;
use self::translate::{LINE_BREAKS, Translation, translate};
use crate::EvalErrorKind;
use crate::eval::{EvalError, EvalResult, JsltEvaluator};

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// Searches in longer texts are also timed.
const SHORT_TEXT_BYTES: usize = 1024;

pub(crate) struct JavaRegex {
    /// The pattern's alternatives if all are literals, otherwise empty.
    literals: Vec<LiteralPattern>,
    engine: RegexEngine,
    /// The engine for text that ends in a line break. `$` matches before it, which needs look-ahead.
    trailing_break_engine: Option<RegexEngine>,
    /// The named groups and their numbers, sorted by name.
    named_groups: Vec<(String, usize)>,
    /// The sum of the counted quantifiers' upper bounds, which scales the worst-case work per byte.
    quantifier_sum: usize,
}

enum RegexEngine {
    Linear(regex::Regex),
    Backtracking(Box<BacktrackingRegex>),
}

/// `fancy-regex` fixes its backtrack limit at compile time, so a search is retried with increasing
/// limits (tiers), and each attempt is charged.
struct BacktrackingRegex {
    source: String,
    tiers: [OnceLock<Result<fancy_regex::Regex, String>>; 12],
}

impl BacktrackingRegex {
    fn new(source: String) -> Box<Self> {
        Box::new(Self { source, tiers: Default::default() })
    }

    fn get_backtrack_limit(tier: usize) -> usize {
        256 << (2 * tier)
    }

    fn get_or_compile_tier(&self, tier: usize) -> Result<&fancy_regex::Regex, String> {
        let compile = || {
            let mut builder = fancy_regex::RegexBuilder::new(&self.source);
            builder.backtrack_limit(Self::get_backtrack_limit(tier)).delegate_size_limit(MAX_COMPILED_BYTES);
            builder.build().map_err(|error| error.to_string())
        };
        self.tiers[tier].get_or_init(compile).as_ref().map_err(String::clone)
    }

    fn search<T>(
        &self,
        evaluator: &mut JsltEvaluator<'_>,
        search: impl Fn(&fancy_regex::Regex) -> fancy_regex::Result<T>,
    ) -> EvalResult<T> {
        use fancy_regex::{Error::RuntimeError, RuntimeError::BacktrackLimitExceeded};
        for tier in 0..self.tiers.len() {
            evaluator.charge_steps(if tier == 0 { 32 } else { Self::get_backtrack_limit(tier) })?;
            let regex = self
                .get_or_compile_tier(tier)
                .map_err(|reason| EvalError::bad_value("invalid regular expression", &reason))?;
            match evaluator.run_timed(|| search(regex))? {
                Ok(found) => return Ok(found),
                Err(RuntimeError(BacktrackLimitExceeded)) => {}
                Err(_) => break,
            }
        }
        Err(EvalError::new(
            EvalErrorKind::StepLimit,
            "the regular expression reached the limit of its backtracking stack",
        ))
    }
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err("the pattern is longer than the limit of 64 KiB".into());
        }
        let Translation { source, exact_source, needs_backtracking, mut named_groups, quantifier_sum } =
            translate(pattern)?;
        let trailing_break_engine =
            (exact_source != source).then(|| RegexEngine::Backtracking(BacktrackingRegex::new(exact_source)));
        let engine = if needs_backtracking {
            let engine = BacktrackingRegex::new(source);
            engine.get_or_compile_tier(0)?;
            RegexEngine::Backtracking(engine)
        } else {
            let regex = regex::RegexBuilder::new(&source).size_limit(MAX_COMPILED_BYTES).build();
            // The last line of the error is the reason. The others show the translated pattern.
            let to_reason =
                |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
            RegexEngine::Linear(regex.map_err(to_reason)?)
        };
        named_groups.sort();
        Ok(Self {
            literals: LiteralPattern::parse_alternatives(pattern).unwrap_or_default(),
            engine,
            trailing_break_engine,
            named_groups,
            quantifier_sum,
        })
    }

    #[inline]
    fn get_trailing_break_engine(&self, text: &str) -> Option<&RegexEngine> {
        self.trailing_break_engine.as_ref().filter(|_| text.ends_with(LINE_BREAKS))
    }

    #[inline]
    fn search<T>(
        &self,
        evaluator: &mut JsltEvaluator<'_>,
        text: &str,
        from: usize,
        linear: impl FnOnce(&regex::Regex) -> T,
        backtracking: impl Fn(&fancy_regex::Regex) -> fancy_regex::Result<T>,
    ) -> EvalResult<T> {
        // A search cannot be interrupted, so the first search in a text and untimed ones charge the worst case.
        let is_short = text.len() - from <= SHORT_TEXT_BYTES;
        let bytes = if is_short || from == 0 { text.len() - from } else { 0 };
        evaluator.charge_steps(4 + bytes.saturating_mul(4 + self.quantifier_sum) / 64)?;
        match self.get_trailing_break_engine(text).unwrap_or(&self.engine) {
            RegexEngine::Linear(regex) if is_short => Ok(linear(regex)),
            RegexEngine::Linear(regex) => evaluator.run_timed(|| linear(regex)),
            RegexEngine::Backtracking(engine) => engine.search(evaluator, backtracking),
        }
    }

    #[inline]
    pub fn is_match(&self, evaluator: &mut JsltEvaluator<'_>, text: &str) -> EvalResult<bool> {
        if !self.literals.is_empty() && self.get_trailing_break_engine(text).is_none() {
            evaluator.charge_scan(text.len())?;
            return Ok(self.literals.iter().any(|literal| literal.find(text, 0).is_some()));
        }
        self.search(evaluator, text, 0, |regex| regex.is_match(text), |regex| regex.is_match(text))
    }

    /// The first match that starts at or after `from`.
    #[inline]
    pub fn find(&self, evaluator: &mut JsltEvaluator<'_>, text: &str, from: usize) -> EvalResult<Option<Range<usize>>> {
        if let ([literal], None) = (&self.literals[..], self.get_trailing_break_engine(text)) {
            let found = literal.find(text, from);
            evaluator.charge_steps(1 + (found.as_ref().map_or(text.len(), |found| found.end) - from) / 32)?;
            return Ok(found);
        }
        self.search(
            evaluator,
            text,
            from,
            |regex| regex.find_at(text, from).map(|found| found.range()),
            |regex| Ok(regex.find_from_pos(text, from)?.map(|found| found.range())),
        )
    }

    /// Returns each named group of the first match with its text, if it participated. Empty without a match.
    pub fn capture_named_groups<'t>(
        &self,
        evaluator: &mut JsltEvaluator<'_>,
        text: &'t str,
    ) -> EvalResult<Vec<(&str, Option<&'t str>)>> {
        evaluator.charge_steps(16 + text.len() / 4)?;
        let collect_groups = |group: &dyn Fn(usize) -> Option<&'t str>| {
            self.named_groups.iter().map(|(name, number)| (name.as_str(), group(*number))).collect()
        };
        let groups = self.search(
            evaluator,
            text,
            0,
            |regex| regex.captures(text).map(|groups| collect_groups(&|index| Some(groups.get(index)?.as_str()))),
            |regex| Ok(regex.captures(text)?.map(|groups| collect_groups(&|index| Some(groups.get(index)?.as_str())))),
        );
        Ok(groups?.unwrap_or_default())
    }
}
