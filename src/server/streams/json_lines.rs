//! Streams the response to a long-running or large request as JSON Lines.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::admin::Admin;
use crate::api::{ApiError, ErrorCode, StreamLine};
use crate::model::STACK_BYTES;

pub const JSON_LINES: &str = "application/x-ndjson";

const CHUNK_BYTES: usize = 256 << 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The item type of a stream that has only progress and a result.
pub type NoItem = ();

/// Writes fail once the client has disconnected or the server is shutting down.
pub struct StreamLineWriter {
    admin: Arc<Admin>,
    sender: mpsc::Sender<Vec<u8>>,
    chunk: Vec<u8>,
    last_progress_at: Option<Instant>,
}

impl StreamLineWriter {
    /// Runs `operation` on a new thread, and returns a response that streams its output and result.
    pub fn spawn<R: Serialize>(
        admin: &Arc<Admin>,
        operation: impl FnOnce(&Admin, &mut Self) -> Result<R, ApiError> + Send + 'static,
    ) -> Result<Response, ApiError> {
        let (sender, receiver) = mpsc::channel(4);
        let mut writer = Self { admin: admin.clone(), sender, chunk: Vec::new(), last_progress_at: None };
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let result = operation(&writer.admin.clone(), &mut writer);
            writer.write_line(&result.map_or_else(StreamLine::<(), R>::Error, StreamLine::Result));
            let _ = writer.flush();
        });
        thread.map_err(|error| ApiError::new(ErrorCode::Unavailable, format!("cannot start a thread: {error}")))?;
        let body = Body::from_stream(ReceiverStream::new(receiver).map(Ok::<_, Infallible>));
        Ok(([(CONTENT_TYPE, JSON_LINES)], body).into_response())
    }

    pub fn write_item(&mut self, item: &impl Serialize) -> Result<(), ApiError> {
        self.write_line(&StreamLine::<_, ()>::Item(item));
        if self.chunk.len() < CHUNK_BYTES { Ok(()) } else { self.flush() }
    }

    /// Sends at most one progress line per `PROGRESS_INTERVAL`, so it is cheap to call often.
    pub fn report_progress(&mut self, done: u64, total: u64) -> Result<(), ApiError> {
        if self.last_progress_at.is_some_and(|sent_at| sent_at.elapsed() < PROGRESS_INTERVAL) {
            return Ok(());
        }
        self.last_progress_at = Some(Instant::now());
        self.write_line(&StreamLine::<(), ()>::Progress { done, total });
        self.flush()
    }

    fn flush(&mut self) -> Result<(), ApiError> {
        let cause = match self.sender.blocking_send(std::mem::take(&mut self.chunk)) {
            Ok(()) if !self.admin.is_shutting_down() => return Ok(()),
            Ok(()) => "the server is stopping",
            Err(_) => "the client disconnected",
        };
        Err(ApiError::new(ErrorCode::Unavailable, cause))
    }

    fn write_line(&mut self, line: &impl Serialize) {
        serde_json::to_writer(&mut self.chunk, line).expect("responses serialize without error");
        self.chunk.push(b'\n');
    }
}
