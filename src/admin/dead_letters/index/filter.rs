//! Selects dead letters by id, failure cause and time.

use super::{DeadLetterRow, FailureCause};
use crate::pipeline::DeadLetterId;

/// A hexadecimal prefix of a dead letter id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdPrefix {
    pub text: String,
    /// The lowest and highest id with this prefix.
    bounds: [DeadLetterId; 2],
}

impl IdPrefix {
    pub const MIN_LENGTH: usize = 8;

    pub fn parse(text: &str) -> Option<Self> {
        let pad_with = |digit: &str| {
            let padding = (2 * size_of::<DeadLetterId>()).checked_sub(text.len())?;
            crate::pipeline::parse_dead_letter_id(&(text.to_owned() + &digit.repeat(padding)))
        };
        (text.len() >= Self::MIN_LENGTH).then_some(Self { text: text.into(), bounds: [pad_with("0")?, pad_with("f")?] })
    }

    #[inline]
    pub fn matches(&self, id: &DeadLetterId) -> bool {
        (&self.bounds[0]..=&self.bounds[1]).contains(&id)
    }
}

/// A dead letter matches if it satisfies every criterion that is set.
#[derive(Default)]
pub struct DeadLetterPredicate {
    /// Matches any of the prefixes. An empty list matches every id.
    pub ids: Vec<IdPrefix>,
    pub code: Option<String>,
    pub stage: Option<String>,
    pub uid: Option<String>,
    pub script: Option<String>,
    /// Range of failure times in epoch milliseconds; `until_ms` is exclusive.
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
}

impl DeadLetterPredicate {
    pub(super) fn matches_cause(&self, cause: &FailureCause) -> bool {
        [(&self.code, &cause.code), (&self.stage, &cause.stage), (&self.uid, &cause.uid), (&self.script, &cause.script)]
            .iter()
            .all(|(expected, actual)| expected.as_ref().is_none_or(|expected| expected == *actual))
    }

    #[inline]
    pub(super) fn matches_row(&self, row: &DeadLetterRow) -> bool {
        self.since_ms.is_none_or(|since| row.failed_at_ms >= since)
            && self.until_ms.is_none_or(|until| row.failed_at_ms < until)
            && (self.ids.is_empty() || self.ids.iter().any(|id| id.matches(&row.id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_and_matches_id_prefixes() {
        let id = crate::pipeline::parse_dead_letter_id("0123456789abcdef0123456789abcdef").unwrap();
        for (text, expected) in [
            ("01234567", Some(true)),
            ("012345678", Some(true)),
            ("0123456789ABC", Some(true)),
            ("0123456789abcdef0123456789abcdef", Some(true)),
            ("012345679", Some(false)),
            ("0123456", None),
            ("", None),
            ("0123456g", None),
            ("0123456789abcdef0123456789abcdef0", None),
        ] {
            let prefix = IdPrefix::parse(text);
            assert_eq!(prefix.map(|prefix| prefix.matches(&id)), expected, "{text}");
        }
    }
}
