//! A REST connection to a search server or Schema Registry: its URL, credentials and trusted CA.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};

use crate::http_client::{self, CONNECT_TIMEOUT};
use crate::model::JobError;

/// Exceeds a search server's own timeout for an unavailable shard.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(75);

pub enum RestCredentials {
    Basic {
        username: Vec<u8>,
        password: Vec<u8>,
    },
    /// Base64-encoded, as the server issues it.
    ApiKey(Vec<u8>),
}

/// Not `Debug`: its client holds the credentials.
#[derive(Clone)]
pub struct RestConnection {
    name: String,
    url: Url,
    client: Client,
}

pub struct RestResponse {
    pub status: StatusCode,
    pub body: Bytes,
}

impl RestConnection {
    /// `url` must not contain credentials. If `ca` (PEM) is set, it is the only trusted CA.
    pub fn new(name: &str, url: Url, credentials: Option<RestCredentials>, ca: Option<&str>) -> Result<Self, String> {
        let authorization = credentials.map(build_authorization_header).transpose()?;
        let builder = http_client::create_client_builder(url.as_str(), ca)?
            .default_headers(HeaderMap::from_iter(authorization.map(|value| (AUTHORIZATION, value))))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        Ok(Self { name: name.to_owned(), url, client: builder.build().map_err(http_client::format_request_error)? })
    }

    pub fn build_request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        let segments = url.path_segments_mut();
        segments.expect("an HTTP URL has a path").pop_if_empty().extend(path);
        self.client.request(method, url)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<RestResponse, JobError> {
        let response = async {
            let response = request.send().await?;
            let status = response.status();
            Ok(RestResponse { status, body: response.bytes().await? })
        };
        (response.await).map_err(|error| {
            self.build_unavailable_error(format_args!("request failed: {}", http_client::format_request_error(error)))
        })
    }

    /// Returns a [`JobError::Unavailable`] that names this connection.
    pub fn build_unavailable_error(&self, cause: impl std::fmt::Display) -> JobError {
        JobError::Unavailable(format!("connection {:?} ({}): {cause}", self.name, self.url))
    }
}

fn build_authorization_header(credentials: RestCredentials) -> Result<HeaderValue, String> {
    let value = match credentials {
        RestCredentials::Basic { username, password } => {
            let pair = [username, password].join(&b':');
            format!("Basic {}", BASE64_STANDARD.encode(pair)).into_bytes()
        }
        RestCredentials::ApiKey(key) => [b"ApiKey ", key.trim_ascii()].concat(),
    };
    let mut value =
        HeaderValue::from_bytes(&value).map_err(|_| "`apiKey` must be one line: the key in its encoded form")?;
    value.set_sensitive(true);
    Ok(value)
}
