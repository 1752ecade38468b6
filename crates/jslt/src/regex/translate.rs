//! Rewrites a pattern from Java's dialect into that of the `regex` and `fancy-regex` crates.
//!
//! Flags are applied during translation because Java's semantics differ: `(?i)` is ASCII only.

use super::classes;

pub(super) const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
const LINE_BREAK_CLASS: &str = r"\n\r\x85\x{2028}\x{2029}";
const MAX_NESTING: usize = 50;

type TranslateResult<T> = Result<T, String>;

#[derive(Default)]
pub(super) struct Translation {
    /// The translated pattern, valid for text that does not end in a line break.
    pub source: String,
    /// The translated pattern, valid for any text.
    pub exact_source: String,
    pub needs_backtracking: bool,
    pub named_groups: Vec<(String, usize)>,
    pub quantifier_sum: usize,
}

/// The enabled inline flags, one bit for each of [`InlineFlags::LETTERS`].
#[derive(Clone, Copy, Default)]
struct InlineFlags(u8);

impl InlineFlags {
    const LETTERS: &str = "idmsuxU";

    fn bit(letter: char) -> Option<u8> {
        Self::LETTERS.find(letter).map(|index| 1 << index)
    }

    fn has(self, letter: char) -> bool {
        Self::bit(letter).is_some_and(|bit| self.0 & bit != 0)
    }

    fn folds_unicode(self) -> bool {
        self.has('i') && (self.has('u') || self.has('U'))
    }
}

/// A parsed character or escape sequence.
enum ClassItem {
    /// A code point, which may be a lone surrogate.
    Char(u32),
    Set(String),
}

struct RegexTranslator<'p> {
    rest: &'p str,
    flags: InlineFlags,
    /// The flags to restore when each open group closes.
    outer_flags: Vec<InlineFlags>,
    group_count: usize,
    /// Between `\Q` and `\E`.
    is_quoting: bool,
    output: Translation,
}

pub(super) fn translate(pattern: &str) -> TranslateResult<Translation> {
    let (flags, output) = Default::default();
    let mut translator =
        RegexTranslator { rest: pattern, flags, outer_flags: Vec::new(), group_count: 0, is_quoting: false, output };
    let mut is_repeatable = false;
    while let Some(character) = translator.next() {
        is_repeatable = translator.translate_element(character, is_repeatable)?;
    }
    if translator.outer_flags.is_empty() { Ok(translator.output) } else { Err("a group is never closed".into()) }
}

impl<'p> RegexTranslator<'p> {
    fn next_raw(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn consume_if(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn consume_until(&mut self, close: char) -> TranslateResult<&'p str> {
        let (inside, rest) = self.rest.split_once(close).ok_or(format!("a `{close}` is missing"))?;
        self.rest = rest;
        Ok(inside)
    }

    /// Returns the next significant character, skipping `\Q`, `\E` and, under `(?x)`, whitespace and comments.
    fn next(&mut self) -> Option<char> {
        loop {
            if self.consume_if(if self.is_quoting { r"\E" } else { r"\Q" }) {
                self.is_quoting = !self.is_quoting;
                continue;
            }
            let (character, verbose) = (self.next_raw()?, self.flags.has('x') && !self.is_quoting);
            match character {
                '#' if verbose => self.rest = self.rest.trim_start_matches(|character| character != '\n'),
                ' ' | '\t'..='\r' if verbose => {}
                _ => return Some(character),
            }
        }
    }

    fn emit(&mut self, text: &str) {
        self.output.source += text;
        self.output.exact_source += text;
    }

    fn emit_backtracking(&mut self, text: &str) {
        self.output.needs_backtracking = true;
        self.emit(text);
    }

    fn emit_set(&mut self, set: &str) {
        self.emit(&if self.flags.folds_unicode() { format!("(?i:[{set}])") } else { format!("[{set}]") });
    }

    fn emit_item(&mut self, item: ClassItem) {
        let set = match item {
            ClassItem::Char(character) => self.format_range(character, character),
            ClassItem::Set(set) => set,
        };
        self.emit_set(&set);
    }

    fn get_line_break_class(&self) -> &'static str {
        if self.flags.has('d') { r"\n" } else { LINE_BREAK_CLASS }
    }

    /// Translates the element that starts with `character`. Returns whether a quantifier may follow it.
    fn translate_element(&mut self, character: char, is_repeatable: bool) -> TranslateResult<bool> {
        let line_breaks = self.get_line_break_class();
        match character {
            _ if self.is_quoting => self.emit_item(ClassItem::Char(character.into())),
            '*' | '+' | '?' | '{' if !is_repeatable => {
                return Err(format!("`{character}` has nothing to repeat"));
            }
            '*' | '+' | '?' | '{' => self.translate_quantifier(character)?,
            '(' => self.translate_group()?,
            ')' => {
                self.flags = self.outer_flags.pop().ok_or("a `)` closes no group")?;
                self.emit(")");
            }
            '|' => self.emit("|"),
            '[' => self.translate_class(0).map(|set| self.emit_set(&set))?,
            '.' if self.flags.has('s') => self.emit("(?s:.)"),
            '.' => self.emit(&format!("[^{line_breaks}]")),
            '^' if self.flags.has('m') => {
                self.emit_backtracking(&format!(r"(?:(?<![^{line_breaks}])(?!\z|(?<=\r)\n))"))
            }
            '^' => self.emit(r"\A"),
            '$' if self.flags.has('m') => self.emit_backtracking(&format!(r"(?:(?![^{line_breaks}]|(?<=\r)\n))")),
            '$' => self.emit_end_anchor(),
            '\\' => self.translate_escape()?,
            _ => self.emit_item(ClassItem::Char(character.into())),
        }
        Ok(self.is_quoting || !matches!(character, '*' | '+' | '?' | '{' | '(' | '|'))
    }

    fn emit_end_anchor(&mut self) {
        self.output.source += r"\z";
        self.output.exact_source += &match self.flags.has('d') {
            true => r"(?=\n?\z)".to_owned(),
            false => format!(r"(?:(?=(?:\r\n|[{LINE_BREAK_CLASS}])?\z)(?!(?<=\r)\n))"),
        };
    }

    fn translate_quantifier(&mut self, quantifier: char) -> TranslateResult<()> {
        if quantifier == '{' {
            let bounds = self.consume_until('}')?;
            let (min, max) = bounds.split_once(',').unwrap_or((bounds, ""));
            let count = |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+'));
            let (min, max) = (count(min), count(if max.is_empty() { min } else { max }));
            let (_, max) = min.zip(max).filter(|(min, max)| min <= max).ok_or("invalid bounds of a repeat")?;
            self.output.quantifier_sum = self.output.quantifier_sum.saturating_add(max as usize);
            self.emit(&format!("{{{bounds}}}"));
        } else {
            self.emit(quantifier.encode_utf8(&mut [0]));
        }
        if self.consume_if("?") {
            self.emit("?");
        } else if self.consume_if("+") {
            self.emit_backtracking("+");
        }
        Ok(())
    }

    fn translate_group(&mut self) -> TranslateResult<()> {
        if self.outer_flags.len() == MAX_NESTING {
            return Err(format!("groups nest deeper than the limit of {MAX_NESTING}"));
        }
        self.outer_flags.push(self.flags);
        if let Some(opening) = ["?=", "?!", "?<=", "?<!", "?>"].into_iter().find(|opening| self.consume_if(opening)) {
            self.emit_backtracking(&format!("({opening}"));
            return Ok(());
        }
        if self.consume_if("?<") {
            let name = self.consume_until('>')?;
            let is_valid = name.starts_with(|character: char| character.is_ascii_alphabetic())
                && name.chars().all(|character| character.is_ascii_alphanumeric());
            if !is_valid || self.output.named_groups.iter().any(|(known, _)| known == name) {
                return Err("a group's name must be new, start with a letter, and hold only letters and digits".into());
            }
            self.output.named_groups.push((name.to_owned(), self.group_count + 1));
        } else if self.consume_if("?") {
            return self.set_flags();
        }
        self.group_count += 1;
        self.emit("(");
        Ok(())
    }

    /// Parses the flags after `(?`, which apply to a new group or to the rest of the enclosing one.
    fn set_flags(&mut self) -> TranslateResult<()> {
        let mut enables = true;
        loop {
            match self.next_raw() {
                Some('-') => enables = false,
                Some(':') => {
                    self.emit("(?:");
                    return Ok(());
                }
                Some(')') => {
                    self.outer_flags.pop();
                    return Ok(());
                }
                letter => {
                    let bit = letter
                        .and_then(InlineFlags::bit)
                        .ok_or("unknown kind of group; a named one is `(?<name>…)`")?;
                    self.flags.0 = if enables { self.flags.0 | bit } else { self.flags.0 & !bit };
                }
            }
        }
    }

    /// Translates the escape sequence after a backslash outside a character class.
    fn translate_escape(&mut self) -> TranslateResult<()> {
        match self.next_raw().ok_or("the pattern ends in a backslash")? {
            letter @ ('A' | 'z' | 'b' | 'B') => self.emit(&format!(r"(?:\{letter})")),
            'Z' => self.emit_end_anchor(),
            // Without an alternative, `fancy-regex` stops at the first offset where `\G` fails, even in a look-behind.
            'G' => self.emit_backtracking(r"(?:\G|\b\B)"),
            'R' => self.emit(r"(?:\r\n|[\x0A-\x0D\x85\x{2028}\x{2029}])"),
            'k' if self.consume_if("<") => {
                let name = self.consume_until('>')?;
                let group =
                    self.output.named_groups.iter().find(|(known, _)| known == name).ok_or("no group has that name")?;
                self.emit_back_reference(group.1);
            }
            digit @ '1'..='9' => {
                let mut group = digit as usize - '0' as usize;
                while let Some(longer_group) = self
                    .peek_digit(10)
                    .map(|next| group * 10 + next as usize)
                    .filter(|number| *number <= self.group_count)
                {
                    group = longer_group;
                    self.next_raw();
                }
                self.emit_back_reference(group);
            }
            other => self.parse_escape(other).map(|item| self.emit_item(item))?,
        }
        Ok(())
    }

    fn emit_back_reference(&mut self, group: usize) {
        self.emit_backtracking(&format!(r"(?{}:\{group})", if self.flags.has('i') { "i" } else { "" }));
    }

    fn peek_digit(&self, radix: u32) -> Option<u32> {
        self.rest.chars().next()?.to_digit(radix)
    }

    /// Parses a code point of `min` to `max` digits.
    fn parse_code_point(&mut self, radix: u32, min: usize, max: usize) -> TranslateResult<u32> {
        let length = self.rest.chars().take(max).take_while(|character| character.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        let code = u32::from_str_radix(digits, radix).ok().filter(|code| length >= min && *code <= char::MAX.into());
        Ok(code.ok_or("invalid character code")?)
    }

    /// Parses an escape that has the same meaning inside and outside a character class.
    fn parse_escape(&mut self, letter: char) -> TranslateResult<ClassItem> {
        let apply_negation =
            |set: &str| ClassItem::Set(if letter.is_uppercase() { format!("[^{set}]") } else { set.to_owned() });
        if let Some(set) = classes::expand_shorthand(letter.to_ascii_lowercase(), self.flags.has('U')) {
            return Ok(apply_negation(set));
        }
        Ok(ClassItem::Char(match letter {
            'p' | 'P' => {
                let name = if self.consume_if("{") {
                    self.consume_until('}')?.to_owned()
                } else {
                    self.next_raw().into_iter().collect()
                };
                return Ok(apply_negation(&classes::expand_property(&name, self.flags.has('U'), self.flags.has('i'))?));
            }
            'a' => 0x07,
            't' => 0x09,
            'n' => 0x0A,
            'f' => 0x0C,
            'r' => 0x0D,
            'e' => 0x1B,
            'c' => u32::from(self.next_raw().ok_or("`\\c` needs a letter")?) ^ 0x40,
            '0' => self.parse_code_point(8, 1, if self.peek_digit(4).is_some() { 3 } else { 2 })?,
            'x' if self.consume_if("{") => (self.parse_code_point(16, 1, 8)?, self.consume_until('}')?).0,
            'x' => self.parse_code_point(16, 2, 2)?,
            'u' => match self.parse_code_point(16, 4, 4)? {
                high @ 0xD800..0xDC00 if self.consume_if(r"\u") => {
                    0x10000 + ((high & 0x3FF) << 10) + (self.parse_code_point(16, 4, 4)? & 0x3FF)
                }
                unit => unit,
            },
            _ if letter.is_ascii_alphanumeric() => {
                return Err(format!("the escape `\\{letter}` is not supported"));
            }
            _ => letter.into(),
        }))
    }

    /// Formats the range `low..=high` for a character class, in both cases under `(?i)`.
    fn format_range(&self, low: u32, high: u32) -> String {
        let format_overlap = |first: u32, last: u32, case_bit: u32| match (low.max(first), high.min(last)) {
            (low, high) if low <= high => {
                format!(r"\x{{{:X}}}-\x{{{:X}}}", low ^ case_bit, high ^ case_bit)
            }
            _ => String::new(),
        };
        // UTF-8 text cannot contain surrogates.
        let mut set = format_overlap(0, 0xD7FF, 0) + &format_overlap(0xE000, char::MAX.into(), 0);
        if self.flags.has('i') {
            set = set + &format_overlap('a'.into(), 'z'.into(), 0x20) + &format_overlap('A'.into(), 'Z'.into(), 0x20);
        }
        if set.is_empty() { r"[^\s\S]".to_owned() } else { set }
    }

    fn parse_class_item(&mut self, character: char) -> TranslateResult<ClassItem> {
        if character != '\\' || self.is_quoting {
            return Ok(ClassItem::Char(character.into()));
        }
        let letter = self.next_raw().ok_or("the pattern ends in a backslash")?;
        self.parse_escape(letter)
    }

    /// Translates the contents of a character class, after its `[`.
    fn translate_class(&mut self, depth: usize) -> TranslateResult<String> {
        const UNCLOSED: &str = "a `[` is never closed";
        let negation = if self.consume_if("^") { "^" } else { "" };
        let mut set = String::new();
        loop {
            match self.next().ok_or(UNCLOSED)? {
                ']' if !self.is_quoting && !set.is_empty() => {
                    return Ok(negation.to_owned() + set.trim_matches('&'));
                }
                '[' if !self.is_quoting && depth == MAX_NESTING => {
                    return Err("brackets nest too deeply".into());
                }
                '[' if !self.is_quoting => set += &format!("[{}]", self.translate_class(depth + 1)?),
                '&' if !self.is_quoting && self.consume_if("&") => set += "&&",
                character => match self.parse_class_item(character)? {
                    ClassItem::Set(part) => set += &part,
                    ClassItem::Char(low)
                        if !self.is_quoting
                            && !self.rest.starts_with("-]")
                            && !self.rest.starts_with("-[")
                            && self.consume_if("-") =>
                    {
                        let character = self.next().ok_or(UNCLOSED)?;
                        match self.parse_class_item(character)? {
                            ClassItem::Char(high) if high >= low => set += &self.format_range(low, high),
                            _ => return Err("invalid range of characters".into()),
                        }
                    }
                    ClassItem::Char(code_point) => set += &self.format_range(code_point, code_point),
                },
            }
        }
    }
}
