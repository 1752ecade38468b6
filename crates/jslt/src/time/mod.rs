//! Time patterns compatible with Java's `SimpleDateFormat`, in the US English locale.

mod calendar;
mod format;
mod parse;
mod zones;

pub(crate) use self::zones::JavaTimeZone;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const ERAS: [&str; 2] = ["BC", "AD"];
const AM_PM: [&str; 2] = ["AM", "PM"];

#[derive(Clone)]
pub(crate) struct TimePattern {
    parts: Vec<PatternPart>,
}

#[derive(Clone, Copy)]
enum PatternPart {
    Literal(char),
    Field(PatternField),
}

/// A run of one pattern letter.
#[derive(Clone, Copy)]
struct PatternField {
    letter: u8,
    count: usize,
    /// Whether a numeric field follows directly, so that this one has exactly `count` digits.
    precedes_number: bool,
}

impl PatternField {
    fn is_numeric(self) -> bool {
        match self.letter {
            b'M' | b'L' => self.count < 3,
            b'G' | b'E' | b'a' | b'z' | b'Z' | b'X' => false,
            _ => true,
        }
    }
}

impl TimePattern {
    /// Parses the pattern `source`. The error message does not contain it.
    pub fn new(source: &str) -> Result<Self, &'static str> {
        let mut parts = Vec::new();
        let mut chars = source.chars().peekable();
        let mut is_quoted = false;
        while let Some(character) = chars.next() {
            if character == '\'' && chars.next_if_eq(&'\'').is_none() {
                is_quoted = !is_quoted;
            } else if is_quoted || !character.is_ascii_alphabetic() {
                parts.push(PatternPart::Literal(character));
            } else if !"GyYMLwWDdFEuaHkKhmsSzZX".contains(character) {
                return Err("a letter has no meaning; put text in single quotes, as in 'T'");
            } else {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&character)).count();
                if character == 'X' && count > 3 {
                    return Err("`X` may be repeated at most three times");
                }
                let field = PatternField { letter: character as u8, count, precedes_number: false };
                if let Some(PatternPart::Field(previous)) = parts.last_mut() {
                    previous.precedes_number = field.is_numeric();
                }
                parts.push(PatternPart::Field(field));
            }
        }
        if is_quoted { Err("a quote is never closed") } else { Ok(Self { parts }) }
    }

    /// Steps charged per parse or format call.
    pub fn step_cost(&self) -> usize {
        self.parts.len() * 2
    }
}
