//! Starts, monitors and stops worker threads. Each job runner and each replay runner owns one pool.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::model::{JobError, STACK_BYTES};
use crate::processors::run_worker;
use crate::runtime::{JobContext, SubTopology, SubTopologyKind, WorkerContext, WorkerResult, WorkerStatus};

pub enum WorkerPoolEvent {
    /// `thread_index` is unique within the pool.
    StatusChanged {
        thread_index: usize,
        status: WorkerStatus,
    },
    WorkerExited {
        kind: SubTopologyKind,
        result: WorkerResult,
    },
    ShutdownRequested,
}

/// Converts a panic into an error. The panic message is omitted, because it may quote an event.
pub fn catch_panic<T>(component: &str, call: impl FnOnce() -> Result<T, JobError>) -> Result<T, JobError> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| {
        Err(JobError::Internal(format!("{component} panicked, which is a bug; please report it with the server's log")))
    })
}

/// The handle of the thread that owns a [`WorkerPool`].
pub struct RunnerThread {
    sender: Sender<WorkerPoolEvent>,
    thread: JoinHandle<()>,
}

impl RunnerThread {
    /// Calls `run` after `predecessor` has shut down, since both use the same transactional ids and files.
    pub fn spawn(name: String, predecessor: Option<Self>, run: impl FnOnce(WorkerPool) + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let pool = WorkerPool {
            sender: sender.clone(),
            receiver,
            job: None,
            threads: Vec::new(),
            is_shutdown_requested: false,
        };
        let thread = thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(move || {
            if let Some(predecessor) = predecessor {
                predecessor.request_shutdown();
                let _ = predecessor.thread.join();
            }
            run(pool);
        });
        Self { sender, thread: thread.expect("cannot start a thread") }
    }

    pub fn request_shutdown(&self) {
        let _ = self.sender.send(WorkerPoolEvent::ShutdownRequested);
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }
}

/// Outlives restarts of its workers, so that no shutdown request is lost between two starts.
pub struct WorkerPool {
    sender: Sender<WorkerPoolEvent>,
    receiver: Receiver<WorkerPoolEvent>,
    /// Set from `start_workers` until `stop_workers`.
    job: Option<Arc<JobContext>>,
    threads: Vec<JoinHandle<()>>,
    is_shutdown_requested: bool,
}

impl WorkerPool {
    /// Starts `get_worker_count` threads for each sub-topology of `job`, and returns the total.
    /// Call `stop_workers` afterwards, also after an error.
    pub fn start_workers(
        &mut self,
        job: &Arc<JobContext>,
        get_worker_count: impl Fn(&SubTopology) -> usize,
    ) -> Result<usize, JobError> {
        self.job = Some(job.clone());
        for (sub_topology_index, sub_topology) in job.topology.iter().enumerate() {
            for worker_index in 0..get_worker_count(sub_topology) {
                let (job, sender) = (job.clone(), self.sender.clone());
                let (kind, thread_index) = (sub_topology.kind, self.threads.len());
                let run = move || {
                    let on_status = |status| _ = sender.send(WorkerPoolEvent::StatusChanged { thread_index, status });
                    let result = catch_panic("a worker", || {
                        let sub_topology = job.topology.iter().nth(sub_topology_index);
                        let sub_topology = sub_topology.expect("the topology is immutable");
                        run_worker(&WorkerContext::new(&job, sub_topology, worker_index, &on_status))
                    });
                    let _ = sender.send(WorkerPoolEvent::WorkerExited { kind, result });
                };
                let name = format!("{} {worker_index}", kind.name());
                let thread = (thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(run))
                    .map_err(|error| JobError::Unavailable(format!("cannot start a worker: {error}")))?;
                self.threads.push(thread);
            }
        }
        Ok(self.threads.len())
    }

    /// Makes all workers commit and exit, and joins them. Their last events stay queued.
    pub fn stop_workers(&mut self) {
        if let Some(job) = self.job.take() {
            job.is_stopping.store(true, Ordering::Relaxed);
        }
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }

    /// Returns the next event, or `None` after `timeout`.
    pub fn poll_event(&mut self, timeout: Duration) -> Option<WorkerPoolEvent> {
        let event = self.receiver.recv_timeout(timeout).ok()?;
        self.is_shutdown_requested |= matches!(event, WorkerPoolEvent::ShutdownRequested);
        Some(event)
    }

    /// Returns whether shutdown was requested before `timeout`. Discards the events of stopped workers.
    pub fn wait_for_shutdown(&mut self, timeout: Duration) -> bool {
        let started_at = Instant::now();
        while !self.is_shutdown_requested && self.poll_event(timeout.saturating_sub(started_at.elapsed())).is_some() {}
        self.is_shutdown_requested
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.stop_workers();
    }
}
