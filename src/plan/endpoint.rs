//! Compiles the endpoint of an `http` egress, and validates request paths.

use std::time::Duration;

use percent_encoding::percent_decode;

use super::compile::PlanCompiler;
use crate::app_config::{self, HttpMethod, HttpPathConfig};

const DEFAULT_TIMEOUT_MS: i64 = 30_000;
const DEFAULT_CONCURRENCY: usize = 16;
const DEFAULT_DELAYS_MS: [i64; 4] = [1000, 10_000, 60_000, 600_000];
/// Each delay needs a retry topic and a worker.
const MAX_RETRY_DELAYS: usize = 10;
const MAX_PATH_BYTES: usize = 8000;

#[derive(Clone, Debug)]
pub struct HttpEndpoint {
    /// The name of a connection in the server's configuration.
    pub connection: String,
    /// Empty if there is no path, or if it is computed for each request.
    pub path: String,
    pub method: HttpMethod,
    pub timeout: Duration,
    /// The maximum number of requests in flight on each server.
    pub concurrency: usize,
    pub retry_delays_ms: Vec<i64>,
}

impl PlanCompiler<'_> {
    pub(super) fn compile_endpoint(&mut self, config: &app_config::EgressConfig, pointer: &str) -> HttpEndpoint {
        let mut path = String::new();
        if let Some(HttpPathConfig::Text(text)) = &config.path {
            path.clone_from(text);
            if let Err(reason) = validate_request_path(text) {
                let help = "write it as \"/orders\"; the host belongs to the server's connection";
                self.collector.add_error(&format!("{pointer}/path"), format!("the path {reason}"), help);
            }
        }
        let timeout = config.timeout.as_ref();
        let timeout = timeout.and_then(|timeout| self.parse_duration_ms(timeout, &format!("{pointer}/timeout"), 1));
        HttpEndpoint {
            connection: config.connection.as_deref().unwrap_or("http").to_owned(),
            path,
            method: config.method.unwrap_or_default(),
            timeout: Duration::from_millis(timeout.unwrap_or(DEFAULT_TIMEOUT_MS).unsigned_abs()),
            concurrency: config.concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            retry_delays_ms: match &config.retry {
                Some(delays) => self.compile_retry_delays(delays, &format!("{pointer}/retry")),
                None => DEFAULT_DELAYS_MS.into(),
            },
        }
    }

    fn compile_retry_delays(&mut self, config: &[app_config::DurationConfig], pointer: &str) -> Vec<i64> {
        // Only the result of a retry can distinguish a failure that one record causes from an outage.
        if !(1..=MAX_RETRY_DELAYS).contains(&config.len()) {
            let message = format!("`retry` takes 1 to {MAX_RETRY_DELAYS} delays");
            self.collector.add_error(pointer, message, r#"write them as ["30s", "5m", "1h"]"#);
        }
        let delays = config.iter().enumerate();
        delays.filter_map(|(index, delay)| self.parse_duration_ms(delay, &format!("{pointer}/{index}"), 1)).collect()
    }
}

/// Rejects a `path`, with an optional query, that could escape the base URL of its connection.
///
/// Servers differ in what they decode before they resolve dot segments, so every known variant is rejected.
pub fn validate_request_path(path: &str) -> Result<(), &'static str> {
    if path.len() > MAX_PATH_BYTES {
        return Err("is longer than 8000 bytes");
    } else if !path.starts_with('/') || path.starts_with("//") {
        return Err("must start with one `/`");
    } else if path.contains(char::is_control) {
        return Err("contains a control character");
    }
    let path = path.split_once('?').map_or(path, |(path, _)| path);
    let decoded = Vec::from_iter(percent_decode(path.as_bytes()));
    let double_decoded = Vec::from_iter(percent_decode(&decoded));
    let is_dot_segment = |segment: &[u8]| {
        let mut parts = segment.split(|byte| matches!(byte, b';' | b'?' | b'#' | 0));
        matches!(parts.next().map(<[u8]>::trim_ascii), Some(b"." | b".."))
    };
    if path.contains('\\') {
        Err("contains a `\\`")
    } else if double_decoded.split(|byte| matches!(byte, b'/' | b'\\')).any(is_dot_segment) {
        Err("has a segment `.` or `..`")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_paths_that_escape_the_base_url() {
        for path in ["/", "/a/b.c/..d/e..", "/a b/é#1", "/a%2Fb", "/a?up=../..", "/@b:1"] {
            assert_eq!(validate_request_path(path), Ok(()), "{path}");
        }
        let long = "/a".repeat(4001);
        for path in [
            "",
            "a",
            "?a",
            "@b",
            "http://b/",
            "//b",
            "/\\b",
            "/..",
            "/a/../..",
            "/./a",
            "/..?a",
            "/%2e%2E/a",
            "/.%2e",
            "/..%2fa",
            "/a%5c..%5c",
            "/%252e%252e/",
            "/..;a/b",
            "/.\t./a",
            "/a\r\nb: c",
            &long,
        ] {
            assert!(validate_request_path(path).is_err(), "{path}");
        }
    }
}
