//! One worker's HTTP sink: submits calls to the dispatchers when they are due, and collects their completions.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::dispatcher::{CallCompletion, HttpDispatcher, OngoingError};
use super::{ConcurrencyLimiter, HttpCall, HttpSinkConnections, SuccessTimes};
use crate::http_client::RUNTIME;
use crate::model::JobError;
use crate::plan::{EgressId, Plan};
use crate::sink::router::{AsyncSink, ERROR_GRACE_PERIOD, RejectedOutput, SinkRecord};

/// Large enough that a slow key does not block other keys, and small enough to limit duplicates after a crash.
const MAX_IN_FLIGHT: usize = 2048;

pub struct HttpSink {
    dispatchers: BTreeMap<EgressId, DispatcherHandle>,
    /// Calls not yet submitted, ordered by due time.
    delayed: VecDeque<HttpCall>,
    /// The number of incomplete calls per sequence number.
    in_flight: BTreeMap<u64, usize>,
    completions: Receiver<CallCompletion>,
    hasher: RandomState,
}

struct DispatcherHandle {
    dispatcher: Arc<HttpDispatcher>,
    calls: UnboundedSender<HttpCall>,
    task: JoinHandle<()>,
}

impl HttpSink {
    pub fn new(job_id: &str, plan: &Plan, connections: &HttpSinkConnections) -> Result<Self, JobError> {
        let (sender, completions) = mpsc::channel();
        let mut dispatchers = BTreeMap::new();
        for (egress_id, endpoint) in plan.http_endpoints() {
            let uid = &plan[egress_id].uid;
            let connection = connections.get(&endpoint.connection);
            let connection = connection.map_err(JobError::Misconfigured)?.clone();
            let dispatcher = Arc::new(HttpDispatcher {
                uid: uid.clone(),
                endpoint: endpoint.clone(),
                limiter: connection.get_limiter(job_id, uid, endpoint.concurrency),
                connection,
                completions: sender.clone(),
                last_error: Mutex::default(),
            });
            let (calls, receiver) = unbounded_channel();
            let task = RUNTIME.spawn(dispatcher.clone().run(receiver));
            let handle = DispatcherHandle { dispatcher, calls, task };
            dispatchers.insert(egress_id, handle);
        }
        Ok(Self {
            dispatchers,
            delayed: VecDeque::new(),
            in_flight: BTreeMap::new(),
            completions,
            hasher: RandomState::new(),
        })
    }
}

impl AsyncSink for HttpSink {
    fn push(&mut self, record: &SinkRecord) {
        *self.in_flight.entry(record.sequence_number).or_default() += 1;
        self.delayed.push_back(HttpCall {
            sequence_number: record.sequence_number,
            egress_id: record.egress_id,
            result_index: record.result_index,
            key_hash: (!record.id.is_empty()).then(|| self.hasher.hash_one(record.id)),
            body: Bytes::copy_from_slice(record.body),
            request_metadata: record.request_metadata.into(),
            retry_state: record.retry_state,
        });
    }

    fn poll(&mut self, timeout: Duration) -> Result<Vec<RejectedOutput>, JobError> {
        let mut rejected = Vec::new();
        if self.in_flight.is_empty() {
            return Ok(rejected);
        }
        let now_ms = jiff::Timestamp::now().as_millisecond();
        while let Some(call) = self.delayed.pop_front_if(|call| call.retry_state.due_at_ms <= now_ms) {
            let _ = self.dispatchers[&call.egress_id].calls.send(call);
        }
        let mut handles = self.dispatchers.values();
        if handles.any(|handle| handle.task.is_finished()) {
            let message = "a request panicked, which is a bug; please report it with the server's log";
            return Err(JobError::Internal(message.into()));
        }
        let first = self.completions.recv_timeout(timeout).ok();
        for completion in first.into_iter().chain(self.completions.try_iter()) {
            if let Entry::Occupied(mut count) = self.in_flight.entry(completion.sequence_number) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            rejected.extend(completion.rejection);
        }
        Ok(rejected)
    }

    fn oldest_in_flight(&self) -> Option<u64> {
        self.in_flight.keys().next().copied()
    }

    fn is_oldest_delayed(&self) -> bool {
        (self.delayed.front()).is_some_and(|call| Some(call.sequence_number) == self.oldest_in_flight())
    }

    /// Errors apply no backpressure, because other records must still be sent: only their success shows that a
    /// failure is specific to one record.
    fn is_saturated(&self) -> bool {
        !self.delayed.is_empty() || self.in_flight.len() >= MAX_IN_FLIGHT
    }

    fn persistent_error(&self) -> Option<JobError> {
        self.dispatchers.values().find_map(|handle| {
            let OngoingError { error, since } = handle.dispatcher.last_error.lock().clone()?;
            (since.elapsed() >= ERROR_GRACE_PERIOD).then_some(error)
        })
    }

    fn merge_success_times(&self, success_times: &mut SuccessTimes) {
        let handles = self.dispatchers.values();
        let limiters = handles.map(|handle| &*handle.dispatcher.limiter);
        ConcurrencyLimiter::sync_success_times(limiters, success_times);
    }
}

impl Drop for DispatcherHandle {
    fn drop(&mut self) {
        self.task.abort();
    }
}
