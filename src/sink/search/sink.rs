//! One worker's search sink: queues documents for the bulk workers, and collects their completions.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::batch::DocumentBatch;
use super::bulk_worker::{BulkWorker, BulkWorkerStatus, EgressAliases};
use super::connection::{RestConnection, SearchConnections};
use crate::http_client::RUNTIME;
use crate::model::JobError;
use crate::plan::Plan;
use crate::sink::router::{AsyncSink, ERROR_GRACE_PERIOD, RejectedOutput, SinkRecord};

/// Concurrent bulk requests per worker and connection.
const BULK_WORKERS: usize = 2;
/// A request without a response for this long is reported in the job's status.
const RESPONSE_GRACE_PERIOD: Duration = Duration::from_secs(10);

pub struct SearchSink {
    slots: Vec<BulkWorkerSlot>,
    /// Maps an egress index to the first slot of its connection.
    first_slots: Vec<usize>,
    hasher: RandomState,
    sender: Sender<BatchCompletion>,
    completions: Receiver<BatchCompletion>,
}

/// A bulk worker and its queue.
struct BulkWorkerSlot {
    connection: RestConnection,
    queued: VecDeque<DocumentBatch>,
    status: Arc<Mutex<BulkWorkerStatus>>,
    /// `None` while `task` owns the worker.
    worker: Option<BulkWorker>,
    task: Option<BulkTask>,
}

struct BulkTask {
    handle: JoinHandle<()>,
    /// The first sequence number of its batch.
    first_sequence_number: u64,
}

struct BatchCompletion {
    slot_index: usize,
    worker: BulkWorker,
    rejected: Vec<RejectedOutput>,
}

impl SearchSink {
    pub fn new(plan: &Plan, connections: &SearchConnections) -> Result<Self, JobError> {
        let indices = plan.egress_ids().filter_map(|egress_id| Some((egress_id, plan[egress_id].search_index()?)));
        let aliases_by_egress = indices.clone().map(|(egress_id, index)| (egress_id, EgressAliases::from_index(index)));
        let aliases_by_egress = Arc::new(aliases_by_egress.collect::<HashMap<_, _>>());

        let (mut slots, mut by_name) = (Vec::new(), HashMap::new());
        let mut first_slots = vec![0; plan.egresses.len()];
        for (egress_id, index) in indices {
            let connection = connections.get(&index.connection).map_err(JobError::Misconfigured)?;
            first_slots[egress_id.index()] = *by_name.entry(&index.connection).or_insert(slots.len());
            slots.resize_with(by_name.len() * BULK_WORKERS, || {
                let status = Arc::new(Mutex::new(BulkWorkerStatus::now()));
                let worker = BulkWorker::new(connection.clone(), aliases_by_egress.clone(), status.clone());
                BulkWorkerSlot {
                    connection: connection.clone(),
                    queued: VecDeque::new(),
                    status,
                    worker: Some(worker),
                    task: None,
                }
            });
        }
        let (sender, completions) = mpsc::channel();
        Ok(Self { slots, first_slots, hasher: RandomState::new(), sender, completions })
    }

    fn dispatch_batches(&mut self) {
        for (slot_index, slot) in self.slots.iter_mut().enumerate() {
            if let Some(first_sequence_number) = slot.first_sequence_number()
                && let Some(mut worker) = slot.worker.take()
            {
                let batch = slot.queued.pop_front().unwrap_or_default();
                let sender = self.sender.clone();
                *slot.status.lock() = BulkWorkerStatus::now();
                let handle = RUNTIME.spawn(async move {
                    let rejected = worker.deliver(&batch).await;
                    let _ = sender.send(BatchCompletion { slot_index, worker, rejected });
                });
                slot.task = Some(BulkTask { handle, first_sequence_number });
            }
        }
    }
}

impl AsyncSink for SearchSink {
    #[inline]
    fn push(&mut self, document: &SinkRecord) {
        let worker_index = self.hasher.hash_one(document.id) as usize % BULK_WORKERS;
        let queued = &mut self.slots[self.first_slots[document.egress_id.index()] + worker_index].queued;
        match queued.back_mut().filter(|batch| !batch.is_full()) {
            Some(batch) => batch.push(document),
            None => queued.push_back_mut(DocumentBatch::default()).push(document),
        }
    }

    fn poll(&mut self, timeout: Duration) -> Result<Vec<RejectedOutput>, JobError> {
        self.dispatch_batches();
        // A finished task has sent its completion, unless it panicked.
        let is_finished = |slot: &BulkWorkerSlot| slot.task.as_ref().is_some_and(|task| task.handle.is_finished());
        let has_finished_task = self.slots.iter().any(is_finished);
        let timeout = self.oldest_in_flight().map_or(Duration::ZERO, |_| timeout);
        let Ok(first) = self.completions.recv_timeout(timeout) else {
            let message = "a bulk request panicked, which is a bug; please report it with the server's log";
            return if has_finished_task { Err(JobError::Internal(message.into())) } else { Ok(Vec::new()) };
        };
        let mut rejected = Vec::new();
        for completion in std::iter::once(first).chain(self.completions.try_iter()) {
            let slot = &mut self.slots[completion.slot_index];
            (slot.worker, slot.task) = (Some(completion.worker), None);
            rejected.extend(completion.rejected);
        }
        self.dispatch_batches();
        Ok(rejected)
    }

    fn oldest_in_flight(&self) -> Option<u64> {
        self.slots.iter().filter_map(BulkWorkerSlot::first_sequence_number).min()
    }

    fn is_saturated(&self) -> bool {
        self.slots.iter().any(|slot| slot.queued.len() > 2) || self.persistent_error().is_some()
    }

    fn persistent_error(&self) -> Option<JobError> {
        let mut busy = self.slots.iter().filter(|slot| slot.task.is_some());
        busy.find_map(|slot| {
            let status = slot.status.lock();
            match (&status.last_error, status.last_progress.elapsed()) {
                (Some(error), elapsed) if elapsed >= ERROR_GRACE_PERIOD => Some(error.clone()),
                (None, elapsed) if elapsed >= RESPONSE_GRACE_PERIOD => {
                    Some(slot.connection.build_unavailable_error("the server is not responding"))
                }
                _ => None,
            }
        })
    }
}

impl BulkWorkerSlot {
    fn first_sequence_number(&self) -> Option<u64> {
        let in_flight = self.task.as_ref().map(|task| task.first_sequence_number);
        in_flight.or_else(|| self.queued.front()?.first_sequence_number())
    }
}

impl Drop for BulkWorkerSlot {
    fn drop(&mut self) {
        if let Some(task) = &self.task {
            task.handle.abort();
        }
    }
}
