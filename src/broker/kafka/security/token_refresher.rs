//! Refreshes one OAuth token on a background thread, and sets it on every client of a connection.
//!
//! librdkafka requests a token only while a client is polled, which idle producers and the admin client never are.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::client::{Client, ClientContext};

use super::token_endpoint::{OAuthToken, TokenEndpoint};
use crate::broker::REQUEST_TIMEOUT;
use crate::broker::kafka::native::OAuthClientHandle;
use crate::model::{JobError, current_time_ms};

const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(250);

/// Dropping it stops the refresh thread.
pub struct TokenRefresher {
    shared: Arc<SharedTokenState>,
    _stop_sender: Sender<()>,
}

#[derive(Default)]
struct SharedTokenState {
    state: Mutex<TokenState>,
    fetch_completed: Condvar,
}

#[derive(Default)]
struct TokenState {
    token: Option<OAuthToken>,
    /// The error of the last fetch, if it failed.
    last_error: Option<String>,
    clients: HashMap<u64, OAuthClientHandle>,
    last_client_id: u64,
}

/// Keeps a client registered for token updates. It must be dropped before the client.
pub struct TokenRegistration {
    shared: Arc<SharedTokenState>,
    id: u64,
}

impl TokenState {
    fn get_valid_token(&self) -> Option<&OAuthToken> {
        self.token.as_ref().filter(|token| token.expires_at_ms > current_time_ms())
    }
}

impl TokenRefresher {
    pub fn start(token_endpoint: TokenEndpoint) -> Self {
        let (_stop_sender, stop_receiver) = mpsc::channel();
        let shared = Arc::new(SharedTokenState::default());
        let thread_state = shared.clone();
        std::thread::spawn(move || {
            let mut backoff = INITIAL_BACKOFF;
            loop {
                let delay = match thread_state.publish_token(token_endpoint.fetch_token()) {
                    Some(lifetime) => {
                        backoff = INITIAL_BACKOFF;
                        // Refresh at half the lifetime, to tolerate an outage of the endpoint.
                        MIN_REFRESH_INTERVAL.max(lifetime / 2)
                    }
                    None => {
                        let next_backoff = MAX_BACKOFF.min(backoff * 2);
                        std::mem::replace(&mut backoff, next_backoff)
                    }
                };
                if stop_receiver.recv_timeout(delay) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Self { shared, _stop_sender }
    }

    /// Waits for a fetch in progress. Fails if there is no valid token.
    pub fn wait_for_token(&self) -> Result<(), JobError> {
        let mut state = self.shared.state.lock();
        let is_fetch_pending = |state: &mut TokenState| state.get_valid_token().is_none() && state.last_error.is_none();
        let timeout = REQUEST_TIMEOUT + Duration::from_millis(500);
        (self.shared.fetch_completed).wait_while_for(&mut state, is_fetch_pending, timeout);
        if state.get_valid_token().is_some() {
            return Ok(());
        }
        let cause = state.last_error.as_deref().unwrap_or("no OAuth token was received yet");
        Err(JobError::Unavailable(cause.to_owned()))
    }

    pub fn register_client(&self, client: &Client<impl ClientContext>) -> Result<TokenRegistration, JobError> {
        self.wait_for_token()?;
        let (mut state, handle) = (self.shared.state.lock(), OAuthClientHandle::from_client(client));
        if let Some(token) = &state.token {
            handle.set_token(token).map_err(JobError::Misconfigured)?;
        }
        state.last_client_id += 1;
        let id = state.last_client_id;
        state.clients.insert(id, handle);
        Ok(TokenRegistration { shared: self.shared.clone(), id })
    }
}

impl SharedTokenState {
    /// Sets the token on all clients and returns its lifetime, or records the error and returns `None`.
    fn publish_token(&self, fetch_result: Result<OAuthToken, String>) -> Option<Duration> {
        let mut state = self.state.lock();
        self.fetch_completed.notify_all();
        let result = fetch_result.and_then(|token| {
            let mut clients = state.clients.values();
            clients.try_for_each(|client| client.set_token(&token)).map(|()| token)
        });
        match result {
            Ok(token) => {
                let lifetime = Duration::from_millis((token.expires_at_ms - current_time_ms()).max(0) as u64);
                (state.token, state.last_error) = (Some(token), None);
                Some(lifetime)
            }
            Err(cause) => {
                if state.get_valid_token().is_none() {
                    state.clients.values().for_each(|client| client.set_token_failure(&cause));
                } else if state.last_error.is_none() {
                    tracing::warn!("{cause}; retrying while the current token is valid");
                }
                state.last_error = Some(cause);
                None
            }
        }
    }
}

impl Drop for TokenRegistration {
    fn drop(&mut self) {
        self.shared.state.lock().clients.remove(&self.id);
    }
}
