//! Classifies the outcome of an HTTP request. No I/O.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;

use crate::model::JobError;
use crate::pipeline::SinkRejection;

/// Caps `Retry-After`, so that an erroneous value cannot block a job indefinitely.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Slightly more than the detail limit of a record error.
const MAX_QUOTED_BYTES: usize = 1024;

pub enum HttpOutcome {
    Response {
        status: StatusCode,
        /// The value of the `Retry-After` header.
        retry_after: Option<Duration>,
        body: Vec<u8>,
    },
    TimedOut,
    /// The service may have received the request.
    ConnectionClosed(String),
    Unreachable(String),
}

/// The retry state at the time the request was sent.
#[derive(Clone, Copy)]
pub struct RetryHistory {
    pub has_retries_left: bool,
    /// Whether another request was sent and succeeded after this one first failed.
    pub is_isolated_failure: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HttpResponseClass {
    Delivered,
    Rejected(SinkRejection),
    /// Retried through the next retry topic.
    RetryLater(SinkRejection),
    /// Retried in memory with backoff, which blocks later requests with its key. The message has no event data.
    JobError(JobError),
}

impl HttpOutcome {
    /// Whether either the record or the service may have caused the failure.
    pub fn is_ambiguous(&self) -> bool {
        match self {
            Self::Response { status, .. } => matches!(status.as_u16(), 408 | 500..=502 | 504..),
            Self::TimedOut | Self::ConnectionClosed(_) => true,
            Self::Unreachable(_) => false,
        }
    }

    pub fn classify(&self, history: RetryHistory) -> HttpResponseClass {
        let classify_unavailable = |cause| HttpResponseClass::JobError(JobError::Unavailable(cause));
        let classify_misconfigured = |cause| HttpResponseClass::JobError(JobError::Misconfigured(cause));
        let (cause, body) = match self {
            Self::Response { status, .. } if status.is_success() => {
                return HttpResponseClass::Delivered;
            }
            Self::Response { status, body, .. } => (format!("the service responded with {status}"), &body[..]),
            Self::TimedOut => ("the service did not respond within `timeout`".into(), &[][..]),
            Self::ConnectionClosed(cause) => (format!("the service closed the connection: {cause}"), &[][..]),
            Self::Unreachable(cause) => return classify_unavailable(format!("cannot connect: {cause}")),
        };
        let build_rejection = |is_exhausted| SinkRejection::Http {
            cause: cause.clone(),
            response_body: String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]).into(),
            is_exhausted,
        };
        match self {
            // Treated as a service restart, unless only this record is affected.
            Self::ConnectionClosed(_) if !history.is_isolated_failure => classify_unavailable(cause),
            Self::Response { status, .. } if !self.is_ambiguous() => match status.as_u16() {
                300..=399 => classify_misconfigured(cause + "; redirects are not followed"),
                401 | 403 | 407 => classify_misconfigured(cause + "; check the connection's `headers`"),
                ..=199 | 429 | 503 => classify_unavailable(cause),
                _ => HttpResponseClass::Rejected(build_rejection(false)),
            },
            _ if history.has_retries_left => HttpResponseClass::RetryLater(build_rejection(false)),
            _ if history.is_isolated_failure => HttpResponseClass::Rejected(build_rejection(true)),
            _ => classify_unavailable(cause + ", and no request has succeeded during a record's retries"),
        }
    }
}

/// Parses a `Retry-After` value: a number of seconds, or an HTTP date.
pub fn parse_retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    let delay = value.parse().map(Duration::from_secs).ok().or_else(|| {
        let until = DateTimeParser::new().parse_timestamp(value).ok()?;
        until.duration_since(now).try_into().ok()
    });
    delay.map(|delay| delay.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Classifies `outcome` for: a first failure; retries left while other requests succeed; the last attempt
    /// during an outage; and the last attempt while other requests succeed.
    fn classify_all(outcome: &HttpOutcome) -> [&'static str; 4] {
        let histories = [(true, false), (true, true), (false, false), (false, true)];
        histories.map(|(has_retries_left, is_isolated_failure)| {
            let history = RetryHistory { has_retries_left, is_isolated_failure };
            let (class_name, message) = match outcome.classify(history) {
                HttpResponseClass::Delivered => ("delivered", String::new()),
                HttpResponseClass::Rejected(rejection @ SinkRejection::Http { is_exhausted: true, .. }) => {
                    ("exhausted", rejection.to_string())
                }
                HttpResponseClass::Rejected(rejection) => ("rejected", rejection.to_string()),
                HttpResponseClass::RetryLater(rejection) => ("retry later", rejection.to_string()),
                HttpResponseClass::JobError(error) => ("job error", error.to_string()),
            };
            assert!(!message.contains("SECRET"), "{message}");
            class_name
        })
    }

    #[test]
    fn outcomes_are_classified_by_status_and_history() {
        let ambiguous = ["retry later", "retry later", "job error", "exhausted"];
        for (statuses, expected) in [
            (&[200, 201, 202, 204][..], ["delivered"; 4]),
            (&[301, 304, 307, 401, 403, 407, 429, 503], ["job error"; 4]),
            (&[400, 404, 409, 413, 422], ["rejected"; 4]),
            (&[408, 500, 501, 502, 504, 599], ambiguous),
        ] {
            for &status in statuses {
                let outcome = HttpOutcome::Response {
                    status: StatusCode::from_u16(status).unwrap(),
                    retry_after: None,
                    body: b"SECRET".into(),
                };
                assert_eq!(classify_all(&outcome), expected, "{status}");
            }
        }
        assert_eq!(classify_all(&HttpOutcome::TimedOut), ambiguous);
        assert_eq!(classify_all(&HttpOutcome::Unreachable(String::new())), ["job error"; 4]);
        assert_eq!(
            classify_all(&HttpOutcome::ConnectionClosed(String::new())),
            ["job error", "retry later", "job error", "exhausted"]
        );
    }

    #[test]
    fn parses_retry_after_as_seconds_or_date() {
        let now = "2026-05-07T12:00:00Z".parse().unwrap();
        for (value, seconds) in [
            ("7", Some(7)),
            ("18446744073709551615", Some(3600)),
            ("Thu, 07 May 2026 12:01:30 GMT", Some(90)),
            ("Thu, 07 May 2026 11:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(parse_retry_after(value, now), expected, "{value}");
        }
    }
}
