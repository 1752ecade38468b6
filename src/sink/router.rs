//! Sinks outside the Kafka transaction. A worker submits records without blocking, and polls for completions.

use std::time::Duration;

use super::http::{self, HttpCall, RetryState};
use super::search::{self, IndexWriteKind};
use crate::model::JobError;
use crate::pipeline::SinkRejection;
use crate::plan::{Destination, EgressId, Plan};

/// An error that clears within this time is not reported in the job's status.
pub(super) const ERROR_GRACE_PERIOD: Duration = Duration::from_secs(1);
/// Caps the time spent polling one sink while another also has records in flight.
const MAX_SHARED_POLL_TIMEOUT: Duration = Duration::from_millis(2);

/// An output record for a search index or an HTTP service.
#[derive(Clone, Copy)]
pub struct SinkRecord<'a> {
    /// Identifies the input record. It never decreases between calls to [`AsyncSink::push`].
    pub sequence_number: u64,
    pub egress_id: EgressId,
    /// Index among the input record's outputs for this egress.
    pub result_index: usize,
    /// The document id, or for HTTP the record key, which may be empty. Records with one id keep their order.
    pub id: &'a str,
    pub body: &'a [u8],
    /// `write_kind` and `version` apply only to a search index.
    pub write_kind: IndexWriteKind,
    pub version: i64,
    /// The encoded request metadata. It and `retry_state` apply only to an HTTP service.
    pub request_metadata: &'a [u8],
    pub retry_state: RetryState,
}

/// An output record that its destination rejected.
pub struct RejectedOutput {
    pub sequence_number: u64,
    pub egress_id: EgressId,
    pub result_index: usize,
    pub reason: SinkRejection,
    /// The call to retry after the next delay, or `None` if the rejection is final.
    pub retry: Option<Box<HttpCall>>,
}

/// One worker's client for all destinations of one type. Dropping it abandons the records in flight.
pub trait AsyncSink {
    /// Enqueues `record` without blocking.
    fn push(&mut self, record: &SinkRecord);

    /// Sends the records that are due and returns rejections. Waits up to `timeout` for the first completion.
    fn poll(&mut self, timeout: Duration) -> Result<Vec<RejectedOutput>, JobError>;

    /// The lowest incomplete sequence number. All earlier records were delivered or returned as rejected.
    fn oldest_in_flight(&self) -> Option<u64>;

    /// Whether the worker should apply backpressure.
    fn is_saturated(&self) -> bool;

    /// The error that has blocked a destination for [`ERROR_GRACE_PERIOD`] or longer. The sink keeps retrying.
    fn persistent_error(&self) -> Option<JobError>;

    /// Whether the oldest record in flight is waiting for its due time.
    fn is_oldest_delayed(&self) -> bool {
        false
    }

    /// Merges the success times in the offset metadata with the sink's own, in both directions.
    fn merge_success_times(&self, _success_times: &mut http::SuccessTimes) {}
}

/// Routes each record to the sink of its egress.
pub struct SinkRouter {
    sinks: Vec<Box<dyn AsyncSink>>,
    /// Maps an egress index to an index into `sinks`. `None` for a Kafka egress.
    routes: Vec<Option<usize>>,
}

impl SinkRouter {
    /// `job_id` must be unique among all apps.
    pub fn new(
        job_id: &str,
        plan: &Plan,
        search: &search::SearchConnections,
        http: &http::HttpSinkConnections,
    ) -> Result<Self, JobError> {
        let sinks: Vec<Box<dyn AsyncSink>> =
            vec![Box::new(search::SearchSink::new(plan, search)?), Box::new(http::HttpSink::new(job_id, plan, http)?)];
        let routes = plan.egresses.iter().map(|egress| match egress.destination {
            Destination::Topic(_) => None,
            Destination::SearchIndex(_) => Some(0),
            Destination::Http(_) => Some(1),
        });
        Ok(Self { sinks, routes: routes.collect() })
    }
}

impl AsyncSink for SinkRouter {
    #[inline]
    fn push(&mut self, record: &SinkRecord) {
        let sink_index = self.routes[record.egress_id.index()].expect("Kafka egresses are written in the transaction");
        self.sinks[sink_index].push(record);
    }

    fn poll(&mut self, mut timeout: Duration) -> Result<Vec<RejectedOutput>, JobError> {
        let busy = self.sinks.iter().filter_map(|sink| sink.oldest_in_flight());
        if busy.count() > 1 {
            timeout = timeout.min(MAX_SHARED_POLL_TIMEOUT);
        }
        let mut rejected = Vec::new();
        for sink in &mut self.sinks {
            let sink_timeout = sink.oldest_in_flight().map(|_| std::mem::take(&mut timeout));
            rejected.extend(sink.poll(sink_timeout.unwrap_or_default())?);
        }
        Ok(rejected)
    }

    fn oldest_in_flight(&self) -> Option<u64> {
        self.sinks.iter().filter_map(|sink| sink.oldest_in_flight()).min()
    }

    fn is_saturated(&self) -> bool {
        self.sinks.iter().any(|sink| sink.is_saturated())
    }

    fn persistent_error(&self) -> Option<JobError> {
        self.sinks.iter().find_map(|sink| sink.persistent_error())
    }

    fn is_oldest_delayed(&self) -> bool {
        self.sinks.iter().any(|sink| sink.is_oldest_delayed())
    }

    fn merge_success_times(&self, success_times: &mut http::SuccessTimes) {
        self.sinks.iter().for_each(|sink| sink.merge_success_times(success_times));
    }
}
