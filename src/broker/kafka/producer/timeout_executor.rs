//! Runs calls that may block forever on a separate thread, so that the caller can time out.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use crate::model::JobError;

type ExecutorTask = Box<dyn FnOnce() + Send>;

#[derive(Debug, PartialEq)]
pub struct TimedOut;

/// The thread exits after this is dropped and its last call has returned.
pub struct TimeoutExecutor(Sender<ExecutorTask>);

impl TimeoutExecutor {
    pub fn start() -> Result<Self, JobError> {
        let (sender, tasks) = mpsc::channel::<ExecutorTask>();
        thread::Builder::new()
            .name("timeout-executor".into())
            .spawn(move || tasks.into_iter().for_each(|task| task()))
            .map_err(|error| JobError::Unavailable(format!("cannot start a thread: {error}")))?;
        Ok(Self(sender))
    }

    /// Runs `call` on the executor thread. Returns `TimedOut` after `timeout`; `call` is not canceled.
    pub fn run_with_timeout<T: Send + 'static>(
        &self,
        timeout: Duration,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, TimedOut> {
        let (sender, result) = mpsc::sync_channel(1);
        let task = move || drop(sender.send(call()));
        self.0.send(Box::new(task)).map_err(|_| TimedOut)?;
        result.recv_timeout(timeout).map_err(|_| TimedOut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_call_times_out() {
        let executor = TimeoutExecutor::start().unwrap();
        assert_eq!(executor.run_with_timeout(Duration::MAX, || 7), Ok(7));
        let (_sender, receiver) = mpsc::channel::<()>();
        assert_eq!(executor.run_with_timeout(Duration::from_millis(1), move || receiver.recv()), Err(TimedOut));
    }
}
