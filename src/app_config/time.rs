//! Durations and timestamps as they are written in the configuration.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a duration such as \"7d\", or milliseconds")]
pub enum DurationConfig {
    Milliseconds(u64),
    Text(String),
}

impl DurationConfig {
    /// `None` if the text is negative or not a duration.
    pub fn to_duration(&self) -> Option<Duration> {
        match self {
            Self::Milliseconds(milliseconds) => Some(Duration::from_millis(*milliseconds)),
            Self::Text(text) => (text.parse::<Span>())
                .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
                .and_then(Duration::try_from)
                .ok(),
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum TimestampConfig {
    Milliseconds(u64),
    Text(String),
}

impl TimestampConfig {
    /// Milliseconds since the epoch. `None` if it does not parse, or is so small that it must be in seconds.
    pub fn to_epoch_ms(&self) -> Option<i64> {
        let reject_epoch_seconds =
            |milliseconds: i64| (milliseconds == 0 || milliseconds >= 100_000_000_000).then_some(milliseconds);
        match self {
            Self::Milliseconds(milliseconds) => reject_epoch_seconds((*milliseconds).try_into().ok()?),
            Self::Text(text) => match text.parse::<jiff::Timestamp>() {
                Ok(time) => Some(time.as_millisecond()),
                Err(_) => reject_epoch_seconds(text.parse().ok()?),
            },
        }
    }
}
