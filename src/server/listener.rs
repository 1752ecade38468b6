//! Accepts the API's connections, with or without TLS, and limits the unauthenticated ones.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::routes::build_https_required_router;
use super::streams::produce::ConnectionProducer;
use crate::api::IDLE_TIMEOUT;

/// At this limit the oldest is closed, so that they can neither exhaust file descriptors nor block new clients.
const MAX_UNAUTHENTICATED_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 32 << 10;
const TLS_HANDSHAKE_RECORD_TYPE: u8 = 0x16;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Per-connection state, attached to each request as an extension.
pub struct ConnectionState {
    pub peer_address: IpAddr,
    pub is_authenticated: AtomicBool,
    pub producer: ConnectionProducer,
}

/// Returns once `shutdown` has fired and the in-flight requests have completed.
pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, mut shutdown: watch::Receiver<()>) {
    let mut connections = JoinSet::new();
    let mut unauthenticated: VecDeque<(Arc<ConnectionState>, AbortHandle)> = VecDeque::new();
    loop {
        let (stream, address) = tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            },
            Some(_) = connections.join_next() => {
                unauthenticated.retain(|(_, task)| !task.is_finished());
                continue;
            }
            _ = shutdown.changed() => break,
        };
        unauthenticated.retain(|(state, _)| !state.is_authenticated.load(Ordering::Relaxed));
        if unauthenticated.len() == MAX_UNAUTHENTICATED_CONNECTIONS
            && let Some((_, oldest)) = unauthenticated.pop_front()
        {
            oldest.abort();
        }
        // Nagle's algorithm would delay single records in both directions.
        let _ = stream.set_nodelay(true);
        let state = Arc::new(ConnectionState {
            peer_address: address.ip().to_canonical(),
            is_authenticated: AtomicBool::new(false),
            producer: ConnectionProducer::default(),
        });
        let router = router.clone().layer(Extension(state.clone()));
        let task = connections.spawn(handle_connection(stream, tls.clone(), router, shutdown.clone()));
        unauthenticated.push_back((state, task));
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn handle_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    mut shutdown: watch::Receiver<()>,
) {
    let Some(tls) = tls else {
        return serve_http(stream, router, shutdown).await;
    };
    let mut first_byte = [0];
    tokio::select! {
        peeked = timeout(IDLE_TIMEOUT, stream.peek(&mut first_byte)) => if !matches!(peeked, Ok(Ok(1))) {
            return;
        },
        _ = shutdown.changed() => return,
    }
    if first_byte != [TLS_HANDSHAKE_RECORD_TYPE] {
        return serve_http(stream, build_https_required_router(), shutdown).await;
    }
    match timeout(IDLE_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => serve_http(stream, router, shutdown).await,
        Ok(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
        Err(_) => {}
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, mut shutdown: watch::Receiver<()>) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_header_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        _ = shutdown.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
