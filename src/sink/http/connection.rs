//! The HTTP client of one configured service: its base URL, default headers and trusted CA.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Method, Response, Url};
use tokio::time::Instant;

use super::classify::{HttpOutcome, parse_retry_after};
use super::limiter::ConcurrencyLimiter;
use crate::http_client::{self, CONNECT_TIMEOUT};
use crate::model::JobError;
use crate::pipeline::HttpRequestMetadata;
use crate::plan::{HttpEndpoint, Plan};

/// A response body is drained up to this size, so that its connection can be reused.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// Does not implement `Debug`, because `client` contains secret headers.
pub struct HttpSinkConnection {
    name: String,
    url: Url,
    client: Client,
    /// When the latest `Retry-After` expires.
    throttled_until: Mutex<Instant>,
    /// Keyed by job id, egress uid and concurrency.
    limiters: Mutex<HashMap<(String, String, usize), Weak<ConcurrencyLimiter>>>,
}

impl HttpSinkConnection {
    /// `url` must not contain credentials. If `ca_pem` is set, it is the only trusted certificate authority.
    pub fn new(name: &str, url: Url, mut headers: HeaderMap, ca_pem: Option<&str>) -> Result<Self, String> {
        let json = HeaderValue::from_static("application/json");
        headers.entry(CONTENT_TYPE).or_insert(json);
        let builder = http_client::create_client_builder(url.as_str(), ca_pem)?
            .user_agent(concat!("millrace/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT);
        Ok(Self {
            name: name.to_owned(),
            url,
            client: builder.build().map_err(http_client::format_request_error)?,
            throttled_until: Mutex::new(Instant::now()),
            limiters: Mutex::default(),
        })
    }

    /// Waits until the latest `Retry-After` has expired.
    pub(super) async fn wait_until_unthrottled(&self) {
        loop {
            let until = *self.throttled_until.lock();
            if until <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(until).await;
        }
    }

    pub(super) fn throttle_for(&self, duration: Duration) {
        let mut until = self.throttled_until.lock();
        *until = (Instant::now() + duration).max(*until);
    }

    pub(super) async fn send(
        &self,
        endpoint: &HttpEndpoint,
        metadata: &HttpRequestMetadata<'_>,
        body: Bytes,
    ) -> HttpOutcome {
        let method = Method::from_bytes(endpoint.method.as_str().as_bytes());
        let url = join_path(&self.url, metadata.path);
        let mut request = self.client.request(method.expect("the plan contains a valid HTTP method"), url);
        for (name, value) in [
            ("idempotency-key", Some(metadata.idempotency_key)),
            ("traceparent", metadata.traceparent),
            ("tracestate", metadata.tracestate),
            ("millrace-summary", metadata.summary_status),
        ] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        match request.timeout(endpoint.timeout).body(body).send().await {
            Ok(response) => read_response(response).await,
            Err(error) if error.is_connect() => HttpOutcome::Unreachable(http_client::format_request_error(error)),
            Err(error) if error.is_timeout() => HttpOutcome::TimedOut,
            Err(error) => HttpOutcome::ConnectionClosed(http_client::format_request_error(error)),
        }
    }

    /// Prefixes `error` with the egress and connection. Omits the URL's path, which may be a webhook secret.
    pub(super) fn add_context(&self, uid: &str, error: &JobError) -> JobError {
        let (name, origin) = (&self.name, self.url.origin().ascii_serialization());
        let message = format!("{uid}: connection {name:?} ({origin}): {error}");
        match error {
            JobError::Misconfigured(_) => JobError::Misconfigured(message),
            JobError::Corrupt(_) => JobError::Corrupt(message),
            _ => JobError::Unavailable(message),
        }
    }

    pub fn get_limiter(&self, job_id: &str, uid: &str, concurrency: usize) -> Arc<ConcurrencyLimiter> {
        let mut limiters = self.limiters.lock();
        limiters.retain(|_, limiter| limiter.strong_count() > 0);
        let cached = limiters.entry((job_id.into(), uid.into(), concurrency)).or_default();
        cached.upgrade().unwrap_or_else(|| {
            let limiter = Arc::new(ConcurrencyLimiter::new(uid, concurrency));
            *cached = Arc::downgrade(&limiter);
            limiter
        })
    }
}

/// An error while reading the body is ignored: the status determines the outcome.
async fn read_response(mut response: Response) -> HttpOutcome {
    let header = response.headers().get(RETRY_AFTER);
    let retry_after = header.and_then(|value| parse_retry_after(value.to_str().ok()?, Timestamp::now()));
    let mut body = Vec::new();
    while body.len() < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    HttpOutcome::Response { status: response.status(), retry_after, body }
}

/// Sets only the path and query, so that `path` cannot change the host.
fn join_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    if !path.is_empty() {
        let (path, query) = (path.split_once('?')).map_or((path, None), |(path, query)| (path, Some(query)));
        url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
        url.set_query(query);
    }
    url
}

/// The server's HTTP connections, keyed by name.
#[derive(Clone, Default)]
pub struct HttpSinkConnections(pub BTreeMap<String, Arc<HttpSinkConnection>>);

impl HttpSinkConnections {
    pub fn get(&self, name: &str) -> Result<&Arc<HttpSinkConnection>, String> {
        self.0.get(name).ok_or_else(|| {
            format!(
                "the server has no `http` connection named {name:?}; add one to `connections` in \
                 its configuration"
            )
        })
    }

    /// Fails if `plan` uses a connection that is not configured.
    pub fn validate_plan(&self, plan: &Plan) -> Result<(), String> {
        (plan.http_endpoints()).try_for_each(|(_, endpoint)| self.get(&endpoint.connection).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::validate_request_path;

    #[test]
    fn path_is_appended_to_base_url() {
        for (base, path, expected) in [
            ("http://h", "", "http://h/"),
            ("http://h/hook", "", "http://h/hook"),
            ("http://h/v1/", "/a?b=c d#e", "http://h/v1/a?b=c%20d%23e"),
            ("http://h/v1", "/é #1", "http://h/v1/%C3%A9%20%231"),
        ] {
            assert_eq!(join_path(&base.parse().unwrap(), path).as_str(), expected);
        }
    }

    #[test]
    fn valid_path_stays_under_base_url() {
        let base = "https://service/v1/".parse().unwrap();
        let parts = ["/", "/", ".", "%2e", "%2F", "\\", "@", ":", "?", "#", " ", "\t", "a"];
        let (mut random, mut valid_count) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let path = String::from_iter((0..random.u8(1..8)).filter_map(|_| random.choice(parts)));
            if validate_request_path(&path).is_ok() {
                valid_count += 1;
                let url = join_path(&base, &path);
                assert!(url.as_str().starts_with(base.as_str()), "{path}: {url}");
                assert_eq!(url.fragment(), None);
            }
        }
        assert!(valid_count > 500);
    }
}
