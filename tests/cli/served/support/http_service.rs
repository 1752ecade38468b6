//! A mock HTTP server on loopback that responds through a test's handler and records every request.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::AppendHeaders;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};

use crate::served::support::{now_ms, wait_until};

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub method: Method,
    /// Includes the query string.
    pub path: String,
    headers: HeaderMap,
    /// `Null` if the body is not JSON.
    pub body: Value,
    pub raw_body: Bytes,
    /// Epoch milliseconds.
    pub received_at_ms: i64,
    pub response_status: u16,
}

impl RecordedRequest {
    /// Returns an empty string if the header is missing.
    pub fn header(&self, name: &str) -> &str {
        (self.headers.get(name)).map_or("", |value| value.to_str().unwrap())
    }
}

#[derive(Default)]
pub struct MockResponse {
    pub status: u16,
    pub header: Option<(&'static str, &'static str)>,
    pub body: String,
    pub delay: Duration,
}

pub fn build_response(status: u16) -> MockResponse {
    MockResponse { status, ..MockResponse::default() }
}

type RequestHandler = Box<dyn FnMut(&RecordedRequest) -> MockResponse + Send>;

struct MockServerState {
    handler: RequestHandler,
    requests: Vec<RecordedRequest>,
}

pub struct MockHttpServer {
    pub url: String,
    /// Reserves the port until the server listens.
    socket: Mutex<Option<TcpSocket>>,
    state: Arc<Mutex<MockServerState>>,
    runtime: Runtime,
}

impl MockHttpServer {
    /// Creates a server that refuses connections until a handler is set.
    pub fn new_unreachable() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Self {
            url: format!("http://{}", socket.local_addr().unwrap()),
            socket: Mutex::new(Some(socket)),
            state: Arc::new(Mutex::new(MockServerState {
                handler: Box::new(|_| build_response(200)),
                requests: Vec::new(),
            })),
            runtime: runtime.unwrap(),
        }
    }

    pub fn with_handler(handler: impl FnMut(&RecordedRequest) -> MockResponse + Send + 'static) -> Self {
        let service = Self::new_unreachable();
        service.set_handler(handler);
        service
    }

    pub fn set_handler(&self, handler: impl FnMut(&RecordedRequest) -> MockResponse + Send + 'static) {
        self.state.lock().handler = Box::new(handler);
        let Some(socket) = self.socket.lock().take() else {
            return;
        };
        let state = self.state.clone();
        let handle = move |method: Method, uri: Uri, headers: HeaderMap, bytes: Bytes| {
            let mut request = RecordedRequest {
                method,
                path: uri.to_string(),
                headers,
                body: serde_json::from_slice(&bytes).unwrap_or_default(),
                raw_body: bytes,
                received_at_ms: now_ms(),
                response_status: 0,
            };
            let MockServerState { handler, requests } = &mut *state.lock();
            let response = handler(&request);
            request.response_status = response.status;
            requests.push(request);
            async move {
                tokio::time::sleep(response.delay).await;
                let status = StatusCode::from_u16(response.status).unwrap();
                (status, AppendHeaders(response.header), response.body)
            }
        };
        let _runtime_guard = self.runtime.enter();
        let server = axum::serve(socket.listen(128).unwrap(), Router::new().fallback(handle));
        self.runtime.spawn(server.into_future());
    }

    /// Returns the requests that match `filter`, in arrival order.
    pub fn find_requests(&self, filter: impl Fn(&RecordedRequest) -> bool) -> Vec<RecordedRequest> {
        let requests = &self.state.lock().requests;
        requests.iter().filter(|request| filter(request)).cloned().collect()
    }

    /// Waits for at least `min_count` requests that match `filter`.
    #[track_caller]
    pub fn wait_for_requests(
        &self,
        min_count: usize,
        filter: impl Fn(&RecordedRequest) -> bool,
    ) -> Vec<RecordedRequest> {
        wait_until(&format!("{min_count} requests"), || {
            Some(self.find_requests(&filter)).filter(|requests| requests.len() >= min_count)
        })
    }
}
