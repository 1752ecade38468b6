//! Authentication by password or token, role checks, and protection against cross-site requests.

mod sessions;
mod throttle;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::Json;
use axum::extract::{Extension, Request, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use self::sessions::{SessionStore, TokenKind};
use self::throttle::LoginThrottle;
use super::config::UserConfig;
use super::listener::ConnectionState;
use crate::api::{ApiError, Caller, ChangeResponse, ErrorCode, Role, SessionToken, paths};

pub struct Authenticator {
    users: Vec<UserAccount>,
    /// Exempt from throttling, since its random password cannot be guessed.
    local_user: UserAccount,
    throttle: LoginThrottle,
    sessions: SessionStore,
}

struct UserAccount {
    /// SHA-256 of `name:password`. A fixed length keeps the comparison constant-time for any input.
    digest: [u8; 32],
    caller: Caller,
}

impl UserAccount {
    fn from_config(user: &UserConfig) -> Self {
        let credentials = [user.name.as_bytes(), b":", user.password.expose()].concat();
        Self { digest: Sha256::digest(credentials).into(), caller: Caller { name: user.name.clone(), role: user.role } }
    }
}

impl Authenticator {
    pub fn new(users: &[UserConfig], local_user: &UserConfig) -> Self {
        Self {
            users: users.iter().map(UserAccount::from_config).collect(),
            local_user: UserAccount::from_config(local_user),
            throttle: LoginThrottle::new(),
            sessions: SessionStore::default(),
        }
    }

    async fn identify_caller(&self, headers: &HeaderMap, connection: &ConnectionState) -> Option<Caller> {
        if let Some(token) = parse_authorization(headers, "Bearer") {
            return self.sessions.validate_token(token, Instant::now());
        }
        let encoded = parse_authorization(headers, "Basic")?;
        let request_digest = Sha256::digest(BASE64_STANDARD.decode(encoded).ok()?);
        let matches = |account: &&UserAccount| bool::from(account.digest.as_slice().ct_eq(&request_digest));
        if matches(&&self.local_user) {
            return Some(self.local_user.caller.clone());
        }
        let matched_account = self.users.iter().find(matches);
        self.throttle.throttle_attempt(connection.peer_address, matched_account.is_some()).await;
        matched_account.map(|account| account.caller.clone())
    }
}

fn parse_authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (request_scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    request_scheme.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}

/// Issues a single-use token for a password, or a session token in exchange for a token.
#[utoipa::path(post, path = paths::SESSIONS, responses((status = OK, body = SessionToken)))]
pub async fn open_session(
    Extension(authenticator): Extension<Arc<Authenticator>>,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
) -> Json<SessionToken> {
    let kind = parse_authorization(&headers, "Bearer").map_or(TokenKind::SingleUse, |old_token| {
        authenticator.sessions.revoke_token(old_token);
        TokenKind::Session
    });
    let token = authenticator.sessions.issue_token(caller, kind, Instant::now());
    Json(SessionToken { token })
}

/// Revokes the request's token.
#[utoipa::path(delete, path = paths::SESSIONS, responses((status = OK, body = ChangeResponse)))]
pub async fn close_session(
    Extension(authenticator): Extension<Arc<Authenticator>>,
    headers: HeaderMap,
) -> Json<ChangeResponse> {
    let token = parse_authorization(&headers, "Bearer").inspect(|token| authenticator.sessions.revoke_token(token));
    Json(ChangeResponse { changed: token.is_some() })
}

pub async fn authenticate(
    State(authenticator): State<Arc<Authenticator>>,
    Extension(connection): Extension<Arc<ConnectionState>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let caller = authenticator.identify_caller(request.headers(), &connection).await.ok_or_else(|| {
        ApiError::new(ErrorCode::Unauthenticated, "the user name or the password is wrong or missing")
    })?;
    connection.is_authenticated.store(true, Ordering::Relaxed);
    request.extensions_mut().insert(caller);
    request.extensions_mut().insert(authenticator);
    Ok(next.run(request).await)
}

pub async fn require_admin(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if caller.role != Role::Admin {
        let message = format!(
            "the user {:?} is a viewer, and cannot make changes or see event content; \
             log in as an admin",
            caller.name
        );
        return Err(ApiError::new(ErrorCode::Forbidden, message));
    }
    require_same_site(request, next).await
}

/// Prevents CSRF: browsers send cached Basic credentials with requests from any page.
pub async fn require_same_site(request: Request, next: Next) -> Result<Response, ApiError> {
    if is_cross_site(request.headers()) {
        let message = "a page of another site may not use this API; a proxy in front of the \
                       console must use HTTPS or pass the Host header on";
        return Err(ApiError::new(ErrorCode::Forbidden, message));
    }
    Ok(next.run(request).await)
}

fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    // Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback, but `Origin` with every POST.
    let get_header = |name| headers.get(name)?.to_str().ok();
    let origin_matches_host = || Some(get_header(ORIGIN)?.split_once("://")?.1.eq_ignore_ascii_case(get_header(HOST)?));
    headers.contains_key(ORIGIN) && origin_matches_host() != Some(true)
}
