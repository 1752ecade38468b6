//! Applies the records of a single-partition topic to an in-memory state machine, on a background thread.

use std::ops::ControlFlow;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::broker::{Consumer, PollItem};
use crate::model::{Event, JobError};

const POLL_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_BACKOFF: Duration = Duration::from_millis(500);

/// State that every server derives deterministically from the same records.
pub trait StateMachine: Send + 'static {
    /// An error means that the record is undecodable, and stops the tailer permanently.
    fn apply(&mut self, event: &Event) -> Result<(), String>;
}

pub struct TopicTailer<M> {
    topic: String,
    state: Mutex<TailerState<M>>,
    offset_advanced: Condvar,
}

struct TailerState<M> {
    state_machine: M,
    next_offset: i64,
    fatal_error: Option<String>,
    /// The last consumer error. Cleared when a poll yields an item.
    last_error: Option<JobError>,
}

impl<M> TailerState<M> {
    fn set_fatal_error(&mut self, cause: String) -> ControlFlow<()> {
        tracing::error!("{cause}");
        self.fatal_error = Some(cause);
        ControlFlow::Break(())
    }
}

impl<M: StateMachine> TopicTailer<M> {
    /// Tails `topic` until the last `Arc` is dropped. `create_consumer` takes the start offset.
    pub fn start(
        topic: &str,
        state_machine: M,
        create_consumer: impl Fn(i64) -> Result<Box<dyn Consumer>, JobError> + Send + 'static,
    ) -> Arc<Self> {
        let tailer = Arc::new(Self {
            topic: topic.to_owned(),
            state: Mutex::new(TailerState { state_machine, next_offset: 0, fatal_error: None, last_error: None }),
            offset_advanced: Condvar::new(),
        });
        let weak_tailer = Arc::downgrade(&tailer);
        std::thread::spawn(move || {
            while let Some(next_offset) = Self::get_next_offset(&weak_tailer) {
                if let Err(error) =
                    create_consumer(next_offset).and_then(|consumer| Self::poll_until_stopped(&weak_tailer, consumer))
                {
                    tracing::debug!("cannot consume an internal topic: {error}");
                    if let Some(tailer) = weak_tailer.upgrade() {
                        tailer.state.lock().last_error = Some(error);
                    }
                    std::thread::sleep(RETRY_BACKOFF);
                }
            }
        });
        tailer
    }

    pub fn with_state<T>(&self, visit: impl FnOnce(&mut M) -> T) -> T {
        visit(&mut self.state.lock().state_machine)
    }

    /// Waits until all records below `offset` are applied, or none has been applied for `timeout`.
    pub fn wait_for_offset(&self, offset: i64, timeout: Duration) -> Result<(), JobError> {
        let mut state = self.state.lock();
        loop {
            if let Some(cause) = &state.fatal_error {
                return Err(JobError::Corrupt(cause.clone()));
            }
            let previous_offset = state.next_offset;
            if previous_offset >= offset {
                return Ok(());
            }
            let is_stalled =
                |state: &mut TailerState<M>| state.next_offset == previous_offset && state.fatal_error.is_none();
            if self.offset_advanced.wait_while_until(&mut state, is_stalled, Instant::now() + timeout).timed_out() {
                let cause = state.last_error.as_ref().map(|error| format!(": {error}"));
                return Err(JobError::Unavailable(format!(
                    "topic {:?} could not be read to its end within {timeout:?}{}",
                    self.topic,
                    cause.unwrap_or_default()
                )));
            }
        }
    }

    fn get_next_offset(weak_tailer: &Weak<Self>) -> Option<i64> {
        let tailer = weak_tailer.upgrade()?;
        let state = tailer.state.lock();
        state.fatal_error.is_none().then_some(state.next_offset)
    }

    fn poll_until_stopped(weak_tailer: &Weak<Self>, mut consumer: Box<dyn Consumer>) -> Result<(), JobError> {
        while Self::get_next_offset(weak_tailer).is_some()
            && let Some(tailer) = weak_tailer.upgrade()
        {
            consumer.poll(POLL_TIMEOUT, 256, &mut |item| tailer.handle_item(item))?;
        }
        Ok(())
    }

    fn handle_item(&self, item: PollItem) -> ControlFlow<()> {
        let mut state = self.state.lock();
        self.offset_advanced.notify_all();
        state.last_error = None;
        match item {
            PollItem::Event(event) => {
                if let Err(cause) = state.state_machine.apply(event) {
                    let cause = format!("topic {:?}, offset {}: {cause}", self.topic, event.offset);
                    return state.set_fatal_error(cause);
                }
                state.next_offset = event.offset + 1;
            }
            PollItem::PartitionEof { offset, .. } => state.next_offset = offset.max(state.next_offset),
            PollItem::OffsetOutOfRange { .. } => {
                let cause = format!(
                    "topic {:?} no longer contains offset {}, so it was truncated or recreated; \
                     restore it, or delete it and restart every server",
                    self.topic, state.next_offset
                );
                return state.set_fatal_error(cause);
            }
        }
        ControlFlow::Continue(())
    }
}
