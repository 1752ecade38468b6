//! In-memory bearer tokens, which let a link log a browser in without containing a password.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::api::Caller;

const MAX_TOKENS_PER_USER: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum TokenKind {
    /// For login links, which remain in terminal output and browser history.
    SingleUse,
    Session,
}

impl TokenKind {
    fn idle_timeout(self) -> Duration {
        match self {
            Self::SingleUse => Duration::from_mins(5),
            Self::Session => Duration::from_hours(12),
        }
    }
}

struct TokenEntry {
    caller: Caller,
    kind: TokenKind,
    expires_at: Instant,
}

/// Keyed by token digest, so that lookup timing reveals nothing about the tokens.
#[derive(Default)]
pub struct SessionStore(Mutex<HashMap<[u8; 32], TokenEntry>>);

fn hash_token(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl SessionStore {
    /// At `MAX_TOKENS_PER_USER`, evicts the user's token that expires first.
    pub fn issue_token(&self, caller: Caller, kind: TokenKind, now: Instant) -> String {
        let mut entries = self.0.lock();
        let user_entries = || entries.iter().filter(|(_, entry)| entry.caller.name == caller.name);
        if user_entries().count() >= MAX_TOKENS_PER_USER
            && let Some((&evicted, _)) = user_entries().min_by_key(|(_, entry)| entry.expires_at)
        {
            entries.remove(&evicted);
        }
        let token = uuid::Uuid::new_v4().simple().to_string();
        let expires_at = now + kind.idle_timeout();
        entries.insert(hash_token(&token), TokenEntry { caller, kind, expires_at });
        token
    }

    /// Consumes a single-use token, or extends a session token's expiry.
    pub fn validate_token(&self, token: &str, now: Instant) -> Option<Caller> {
        let (mut entries, key) = (self.0.lock(), hash_token(token));
        let mut entry = entries.remove(&key).filter(|entry| now < entry.expires_at)?;
        let caller = entry.caller.clone();
        if entry.kind == TokenKind::Session {
            entry.expires_at = now + entry.kind.idle_timeout();
            entries.insert(key, entry);
        }
        Some(caller)
    }

    pub fn revoke_token(&self, token: &str) {
        self.0.lock().remove(&hash_token(token));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Role;

    fn build_caller(name: &str) -> Caller {
        Caller { name: name.into(), role: Role::Viewer }
    }

    #[test]
    fn single_use_tokens_are_consumed_and_sessions_expire_when_idle() {
        let (sessions, start) = (SessionStore::default(), Instant::now());
        let is_valid_at = |token: &str, minutes| {
            let now = start + Duration::from_mins(minutes);
            sessions.validate_token(token, now).is_some()
        };
        let [link, expired_link, session] = [TokenKind::SingleUse, TokenKind::SingleUse, TokenKind::Session]
            .map(|kind| sessions.issue_token(build_caller("a"), kind, start));
        assert!(is_valid_at(&link, 4) && !is_valid_at(&link, 4) && !is_valid_at(&expired_link, 5));
        assert!(is_valid_at(&session, 719) && is_valid_at(&session, 1438) && !is_valid_at(&session, 2158));
    }

    #[test]
    fn eviction_affects_only_the_same_user() {
        let (sessions, now) = (SessionStore::default(), Instant::now());
        let [other, evicted] =
            ["a", "b"].map(|name| sessions.issue_token(build_caller(name), TokenKind::SingleUse, now));
        for _ in 0..MAX_TOKENS_PER_USER {
            sessions.issue_token(build_caller("b"), TokenKind::Session, now);
        }
        assert!(sessions.validate_token(&other, now).is_some() && sessions.validate_token(&evicted, now).is_none());
    }
}
