//! A client of the OAuth token endpoint, configured by librdkafka's OIDC properties. It replaces
//! librdkafka's own, which needs curl and fetches one token per client.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::{Client, ClientBuilder};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{StatusCode, Url};
use serde_json::Value;

use crate::broker::REQUEST_TIMEOUT;
use crate::http_client;
use crate::model::current_time_ms;

const PROPERTY_PREFIX: &str = "sasl.oauthbearer.";
pub const ENDPOINT_PROPERTY: &str = "sasl.oauthbearer.token.endpoint.url";
const MAX_RESPONSE_BYTES: u64 = 1 << 20;
/// The lifetime of a token that states no expiry.
const DEFAULT_LIFETIME_MS: i64 = 300_000;
/// The error codes of RFC 6749. The rest of an error response is hidden, since it may echo the credentials.
const OAUTH_ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// Not `Debug`: it holds a secret.
pub struct TokenEndpoint {
    url: Url,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    ca_pem: Option<String>,
    /// SASL extensions, as alternating names and values.
    extensions: Vec<String>,
}

/// Not `Debug`: it is a secret.
pub struct OAuthToken {
    pub value: String,
    pub expires_at_ms: i64,
    pub principal: String,
    pub extensions: Vec<String>,
}

impl TokenEndpoint {
    /// Removes the OIDC properties from `properties`, since this build of librdkafka would reject them.
    pub fn extract_from(properties: &mut BTreeMap<String, String>) -> Result<Option<Self>, String> {
        let mut take_property = |name: &str| properties.remove(&format!("{PROPERTY_PREFIX}{name}"));
        if take_property("method").is_none_or(|method| !method.eq_ignore_ascii_case("oidc")) {
            return match take_property("token.endpoint.url") {
                Some(_) => Err(format!("`{ENDPOINT_PROPERTY}` needs {PROPERTY_PREFIX}method=oidc")),
                None => Ok(None),
            };
        }
        let mut take_required = |name: &str| {
            let value = take_property(name).or(take_property(&format!("client.credentials.{name}")));
            value.ok_or_else(|| format!("{PROPERTY_PREFIX}method=oidc needs `{PROPERTY_PREFIX}{name}` too"))
        };
        let url = Url::parse(&take_required("token.endpoint.url")?)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && !url.as_str().contains('@'));
        let url = url.ok_or(format!("`{ENDPOINT_PROPERTY}` must look like https://HOST/PATH"))?;
        let (client_id, client_secret) = (take_required("client.id")?, take_required("client.secret")?);
        let (scope, extensions) = (take_property("scope"), take_property("extensions").unwrap_or_default());
        let mut pairs = Vec::new();
        for pair in extensions.split_terminator(',') {
            let pair = pair.split_once('=');
            let (name, value) = pair.ok_or(format!("`{PROPERTY_PREFIX}extensions` must be NAME=VALUE,…"))?;
            pairs.extend([name.trim().to_owned(), value.trim().to_owned()]);
        }

        // Accepted but ignored: only the brokers need the claim's name.
        take_property("sub.claim.name");
        properties.retain(|key, value| {
            (key.strip_prefix(PROPERTY_PREFIX), value.as_str()) != (Some("grant.type"), "client_credentials")
        });
        if let Some(key) = properties.keys().find(|key| key.starts_with(PROPERTY_PREFIX)) {
            return Err(format!(
                "the Kafka property {key:?} is not supported: tokens are fetched with a client \
                 id and a secret only; remove it"
            ));
        }

        let ca_from_file = properties.remove("https.ca.location");
        let ca_from_file = ca_from_file.filter(|path| path != "probe").map(|path| {
            std::fs::read_to_string(&path).map_err(|error| format!("`https.ca.location`: cannot read {path}: {error}"))
        });
        let token_endpoint = Self {
            url,
            client_id,
            client_secret,
            scope,
            ca_pem: properties.remove("https.ca.pem").or(ca_from_file.transpose()?),
            extensions: pairs,
        };
        token_endpoint.create_client_builder().map(|_| Some(token_endpoint))
    }

    fn create_client_builder(&self) -> Result<ClientBuilder, String> {
        let builder = http_client::create_client_builder(self.url.as_str(), self.ca_pem.as_deref())
            .map_err(|_| "`https.ca.location` or `https.ca.pem` contains no PEM certificate")?;
        Ok(ClientBuilder::from(builder).timeout(REQUEST_TIMEOUT))
    }

    pub fn fetch_token(&self) -> Result<OAuthToken, String> {
        // Fetches are rare, so the HTTP client is not reused.
        let client =
            (self.create_client_builder()).and_then(|builder| builder.build().map_err(format_token_request_error));
        client.and_then(|client| self.request_token(&client)).map_err(|cause| {
            let (origin, path) = (self.url.origin().ascii_serialization(), self.url.path());
            format!("no OAuth token from {origin}{path}: {cause}")
        })
    }

    fn request_token(&self, client: &Client) -> Result<OAuthToken, String> {
        let mut form = "grant_type=client_credentials".to_owned();
        if let Some(scope) = &self.scope {
            form += &format!("&scope={}", utf8_percent_encode(scope, NON_ALPHANUMERIC));
        }
        let requested_at_ms = current_time_ms();
        let request = client
            .post(self.url.clone())
            .basic_auth(&self.client_id, Some(&self.client_secret))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        let response = request.body(form).send().map_err(format_token_request_error)?;
        let status = response.status();
        let mut body = Vec::new();
        (response.take(MAX_RESPONSE_BYTES).read_to_end(&mut body))
            .map_err(|error| format!("its response was truncated ({})", error.kind()))?;
        Ok(OAuthToken { extensions: self.extensions.clone(), ..parse_token_response(status, &body, requested_at_ms)? })
    }
}

fn format_token_request_error(error: reqwest::Error) -> String {
    let error = anyhow::Error::new(error.without_url());
    let cause = error.root_cause().to_string();
    match cause.contains("certificate") {
        true => format!("{cause}; set its CA in `https.ca.location`"),
        false => cause,
    }
}

fn parse_token_response(status: StatusCode, body: &[u8], requested_at_ms: i64) -> Result<OAuthToken, String> {
    let response: Value = serde_json::from_slice(body).unwrap_or_default();
    if !status.is_success() {
        let code = OAUTH_ERROR_CODES.iter().find(|code| response["error"] == **code);
        let code = code.map_or_else(String::new, |code| format!(" ({code})"));
        let hint = match status.as_u16() {
            400 | 401 | 403 => "; check the client id, the secret and the scope",
            _ => "",
        };
        return Err(format!("it responded with {status}{code}{hint}"));
    }
    let is_printable = |text: &&str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic());
    let value = response["access_token"].as_str().filter(is_printable);
    let value = value.ok_or("its response has no usable `access_token`")?;

    // The brokers verify the signature. An opaque token has no claims.
    let claims = value.split('.').nth(1).unwrap_or_default();
    let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap_or_default();
    let claims: Value = serde_json::from_slice(&claims).unwrap_or_default();
    let parse_seconds_as_ms = |seconds: &Value| {
        let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok());
        seconds.map(|seconds| (seconds * 1000.0) as i64)
    };
    let expiry_times = [
        parse_seconds_as_ms(&response["expires_in"]).map(|lifetime_ms| requested_at_ms.saturating_add(lifetime_ms)),
        parse_seconds_as_ms(&claims["exp"]),
    ];
    let expires_at_ms = expiry_times.into_iter().flatten().min();
    let expires_at_ms = expires_at_ms.unwrap_or(requested_at_ms + DEFAULT_LIFETIME_MS);
    if expires_at_ms <= requested_at_ms {
        return Err("its token has expired already; check this machine's clock".into());
    }
    Ok(OAuthToken {
        value: value.to_owned(),
        // Capped, because librdkafka's microsecond timestamps would overflow.
        expires_at_ms: expires_at_ms.min(requested_at_ms + Duration::from_hours(24).as_millis() as i64),
        principal: claims["sub"].as_str().unwrap_or("unknown").to_owned(),
        extensions: Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_expires_at_the_earliest_stated_time() {
        let build_jwt = |exp: i64| format!("h.{}.s", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{exp}}}"#)));
        for (token, expires_in, expected) in [
            (build_jwt(1100), "50", Ok(1_050_000)),
            (build_jwt(1020), "50", Ok(1_020_000)),
            (build_jwt(1020), "null", Ok(1_020_000)),
            ("opaque".into(), r#""60""#, Ok(1_060_000)),
            ("opaque".into(), "null", Ok(1_300_000)),
            ("opaque".into(), "1e30", Ok(87_400_000)),
            (build_jwt(999), "50", Err("clock")),
            ("two words".into(), "50", Err("`access_token`")),
        ] {
            let body = format!(r#"{{"access_token": "{token}", "expires_in": {expires_in}}}"#);
            let result = parse_token_response(StatusCode::OK, body.as_bytes(), 1_000_000);
            match (result.map(|token| token.expires_at_ms), expected) {
                (Err(cause), Err(fragment)) => assert!(cause.contains(fragment), "{cause}"),
                (result, expected) => assert_eq!(result.ok(), expected.ok(), "{body}"),
            }
        }
    }
}
