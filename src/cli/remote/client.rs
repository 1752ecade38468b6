//! Locates the server and sends API requests.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{Method, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::display::with_spinner;
use crate::api::{ApiError, ErrorBody, ErrorCode, IDLE_TIMEOUT, ServerHealth, paths};
use crate::cli::UsageError;
use crate::model::Limits;
use crate::server::{HomeDirectory, ServerLogin};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Applies to each response and each read of a stream. The server's own timeouts are shorter.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// No server is configured, or connecting to it failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ServerUnreachable(String);

/// Where the server's URL came from.
#[derive(Clone, Copy, PartialEq)]
pub enum LoginSource {
    Environment,
    SavedLogin,
    LocalServer,
}

pub struct ApiClient {
    http: reqwest::blocking::Client,
    pub login: ServerLogin,
    login_source: LoginSource,
}

impl ApiClient {
    /// Uses `MILLRACE_URL`, else the login saved by `env login`, else the server that runs from `$MILLRACE_HOME`.
    pub fn discover() -> anyhow::Result<Self> {
        let read_env = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (username, password) = (read_env("MILLRACE_USERNAME"), read_env("MILLRACE_PASSWORD"));
        let (mut login, login_source) = match read_env("MILLRACE_URL") {
            Some(url) => {
                let url = normalize_url(&url).context("MILLRACE_URL")?;
                // A saved password is sent only to the URL that it was saved for.
                let saved = HomeDirectory::locate().and_then(|home| load_saved_logins(&home)).unwrap_or_default();
                match saved.into_iter().find(|(login, _)| login.url == url) {
                    Some((login, _)) => (login, LoginSource::Environment),
                    None if username.is_some() && password.is_some() => {
                        (ServerLogin { url, ..ServerLogin::default() }, LoginSource::Environment)
                    }
                    None => {
                        bail!(UsageError("with MILLRACE_URL, set MILLRACE_USERNAME and MILLRACE_PASSWORD too".into()))
                    }
                }
            }
            None => load_saved_logins(&HomeDirectory::locate()?)?
                .into_iter()
                .next()
                .ok_or_else(|| ServerUnreachable(format!("no server is running here; {START_SERVER_HINT}")))?,
        };
        login.username = username.unwrap_or(login.username);
        login.password = password.unwrap_or(login.password);
        if let Some(path) = read_env("MILLRACE_CA").filter(|_| login_source != LoginSource::LocalServer) {
            login.ca = Some(read_certificates(path.into()).context("MILLRACE_CA")?);
        }
        Self::new(login, login_source)
    }

    pub fn new(login: ServerLogin, login_source: LoginSource) -> anyhow::Result<Self> {
        let builder =
            crate::http_client::create_client_builder(&login.url, login.ca.as_deref()).map_err(anyhow::Error::msg)?;
        let mut builder = reqwest::blocking::ClientBuilder::from(builder)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT / 2)
            .timeout(READ_TIMEOUT);
        if login_source == LoginSource::LocalServer {
            builder = builder.no_proxy();
        }
        Ok(Self { http: builder.build()?, login, login_source })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> anyhow::Result<T> {
        self.fetch_json(self.build_request(Method::GET, path, query))
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> anyhow::Result<T> {
        self.fetch_json_with_spinner(self.build_request(Method::POST, path, query))
    }

    pub fn fetch_limits(&self) -> anyhow::Result<Limits> {
        Ok(self.get::<ServerHealth>(paths::HEALTH, &())?.limits)
    }

    /// Shows a spinner, since a mutating request waits for jobs to stop and start.
    pub fn fetch_json_with_spinner<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        with_spinner("waiting for the server", || self.fetch_json(request))
    }

    pub fn build_request(&self, method: Method, path: &str, query: &impl Serialize) -> RequestBuilder {
        let ServerLogin { url, username, password, .. } = &self.login;
        let request = self.http.request(method, format!("{url}{}{path}", paths::PREFIX));
        request.query(query).basic_auth(username, Some(password))
    }

    pub fn fetch_json<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        self.send(request)?.json().with_context(|| {
            let url = &self.login.url;
            format!("cannot parse the response from {url}; is it a Millrace server of this version?")
        })
    }

    /// Returns a successful response, with its body still to be read.
    pub fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().map_err(|error| self.explain_transport_error(error))?;
        let (status, url) = (response.status(), &self.login.url);
        if status.is_success() {
            return Ok(response);
        }
        let Ok(ErrorBody { error }) = response.json() else {
            bail!("{url} responded with {status}; is it a Millrace server of this version?");
        };
        Err(self.explain_api_error(error))
    }

    fn explain_api_error(&self, error: ApiError) -> anyhow::Error {
        let ServerLogin { url, username, .. } = &self.login;
        match error.code {
            ErrorCode::Unauthenticated => {
                let hint = match self.login_source {
                    LoginSource::SavedLogin => "run `management-cli env login` with a user from the server's `users`",
                    _ => "check MILLRACE_USERNAME and MILLRACE_PASSWORD, or use `management-cli env login`",
                };
                anyhow!("{url} does not accept the user {username:?} with this password; {hint}")
            }
            _ => super::map_usage_error(error.into()),
        }
    }

    fn explain_transport_error(&self, error: reqwest::Error) -> anyhow::Error {
        let url = &self.login.url;
        let is_connect_error = error.is_connect();
        let error = anyhow::Error::new(error);
        let cause = crate::http_client::format_tls_error(error.root_cause());
        if !is_connect_error {
            return anyhow!("the server at {url} did not respond: {cause}");
        }
        if cause.contains("certificate") {
            let hint = match self.login_source {
                LoginSource::LocalServer => "another program is using the local server's port",
                _ => {
                    "it must match the host, and it or its CA certificate must be given with \
                      `env login --ca=FILE` or MILLRACE_CA"
                }
            };
            return anyhow!("the certificate of {url} is not trusted ({cause}); {hint}");
        }
        let mut hint = match self.login_source {
            LoginSource::LocalServer => START_SERVER_HINT,
            LoginSource::SavedLogin => {
                "check the address, or use `management-cli env logout` for a server on this machine"
            }
            LoginSource::Environment => "check MILLRACE_URL",
        };
        if url.starts_with("https:") && cause.contains("corrupt message") {
            hint = "it does not use TLS; if that is intended, start its URL with http://";
        }
        ServerUnreachable(format!("no server responds at {url} ({cause}); {hint}")).into()
    }
}

const START_SERVER_HINT: &str = "start one with `management-cli server`, or use `management-cli env login`";

pub fn read_certificates(path: PathBuf) -> anyhow::Result<String> {
    let pem = crate::server::config::read_certificates(&path)?;
    pem.ok_or_else(|| UsageError(format!("{} contains no PEM certificate", path.display())).into())
}

fn load_saved_logins(home: &HomeDirectory) -> anyhow::Result<Vec<(ServerLogin, LoginSource)>> {
    let login = home.load_login()?.map(|login| (login, LoginSource::SavedLogin));
    let local = home.load_local_server()?.map(|login| (login, LoginSource::LocalServer));
    Ok(login.into_iter().chain(local).collect())
}

/// Adds `https://` if `input` has no scheme, and removes any trailing `/`.
pub fn normalize_url(input: &str) -> Result<String, UsageError> {
    let input = input.trim();
    let scheme = if input.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{input}")).ok().filter(|url| {
        let forbidden_part = url.query().or(url.fragment()).or(url.password());
        matches!(url.scheme(), "http" | "https") && url.username().is_empty() && forbidden_part.is_none()
    });
    let url = url.ok_or_else(|| {
        UsageError("the address must be HOST[:PORT] or an http(s):// URL, with no user or query in it".into())
    })?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_normalized() {
        for (input, expected) in [
            ("bai.example", Some("https://bai.example")),
            (" bai.example:8420/ ", Some("https://bai.example:8420")),
            ("HTTP://127.0.0.1:1/under/", Some("http://127.0.0.1:1/under")),
            ("https://me:secret@bai.example", None),
            ("ftp://bai.example", None),
            ("", None),
        ] {
            assert_eq!(normalize_url(input).ok().as_deref(), expected, "{input}");
        }
    }
}
