//! One worker's metrics and trace spans. They are buffered without locks, and published at each commit.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::{JobContext, SubTopologyKind};
use crate::broker::GroupSession;
use crate::model::Event;
use crate::pipeline::{ErrorStage, ProcessingResult, RecordError, RecordErrorCode, RecordOutcome};
use crate::plan::{Plan, PlanNode};
use crate::telemetry::metrics::{JobMetrics, ProcessorMetrics, RecordErrorCount};
use crate::telemetry::traces::{EventSpan, SpanBuffer};

pub struct WorkerMetrics {
    plan: Arc<Plan>,
    kind: SubTopologyKind,
    job_metrics: Arc<Mutex<JobMetrics>>,
    histograms: ProcessorMetrics,
    /// A matrix of record counts: a row per ingress and operation, a column per operation and egress.
    edge_counts: Box<[Cell<u64>]>,
    /// The job's counter for each edge of the plan, by its index in `edge_counts`.
    edge_counters: BTreeMap<usize, Counter>,
    error_counts: RefCell<Vec<PendingErrorCount>>,
    has_uncommitted_dead_letters: Cell<bool>,
    spans: Option<RefCell<SpanBuffer>>,
}

struct PendingErrorCount {
    stage: ErrorStage,
    code: RecordErrorCode,
    uid: String,
    count: u64,
}

#[inline]
fn get_edge_index(plan: &Plan, from: PlanNode, to: PlanNode) -> usize {
    let row = match from {
        PlanNode::Ingress(id) => id.index(),
        PlanNode::Operation(id) => plan.ingresses.len() + id.index(),
        PlanNode::Egress(_) => unreachable!("no edge starts at an egress"),
    };
    let column = match to {
        PlanNode::Ingress(_) => unreachable!("no edge ends at an ingress"),
        PlanNode::Operation(id) => id.index(),
        PlanNode::Egress(id) => plan.operations.len() + id.index(),
    };
    row * (plan.operations.len() + plan.egresses.len()) + column
}

impl WorkerMetrics {
    pub(super) fn new(job: &JobContext, kind: SubTopologyKind) -> Self {
        let JobContext { server, app, plan, .. } = job;
        let job_metrics = server.metrics.get_job_metrics(&app.id);
        let mut totals = job_metrics.lock();
        let edge_counters = (plan.edges())
            .map(|(from, to)| {
                (get_edge_index(plan, from, to), totals.get_edge_counter(plan.node_uid(from), plan.node_uid(to)))
            })
            .collect();
        let histograms = totals.processors.entry(kind.name()).or_default().clone();
        drop(totals);
        let row_count = plan.ingresses.len() + plan.operations.len();
        let column_count = plan.operations.len() + plan.egresses.len();
        let is_ingest = kind == SubTopologyKind::Ingest;
        let spans = (server.settings.tracer.clone())
            .map(|tracer| SpanBuffer::new(tracer, &app.name, &app.id, kind.name(), is_ingest).into());
        Self {
            plan: plan.clone(),
            kind,
            job_metrics,
            histograms,
            edge_counts: vec![Cell::new(0); row_count * column_count].into(),
            edge_counters,
            error_counts: RefCell::default(),
            has_uncommitted_dead_letters: Cell::new(false),
            spans,
        }
    }

    #[inline]
    pub fn count_edge(&self, from: PlanNode, to: PlanNode) {
        self.edge_counts[get_edge_index(&self.plan, from, to)].update(|count| count + 1);
    }

    #[inline]
    pub fn record_result(&self, from: PlanNode, result: &ProcessingResult) {
        for output in result.outputs {
            self.count_edge(from, PlanNode::Egress(output.egress_id));
        }
        for event in result.keyed_events {
            self.count_edge(from, PlanNode::Operation(event.operation_id));
        }
        self.update_span(|span| span.record_outcome(result.outcome));
    }

    #[cold]
    pub fn record_error(&self, error: &RecordError, outcome: RecordOutcome) {
        self.update_span(|span| span.record_error(error));
        if outcome == RecordOutcome::DeadLettered {
            self.has_uncommitted_dead_letters.set(true);
        }
        let (stage, code, uid) = (error.stage, error.code, &error.uid);
        let mut error_counts = self.error_counts.borrow_mut();
        match error_counts.iter_mut().find(|entry| (entry.stage, entry.code, &entry.uid) == (stage, code, uid)) {
            Some(entry) => entry.count += 1,
            None => error_counts.push(PendingErrorCount { stage, code, uid: uid.clone(), count: 1 }),
        }
    }

    /// Starts the span of `event` if it is sampled. Pass `None` for a summary, which has no span.
    #[inline]
    pub fn start_span(&self, event: Option<&Event>, start_ms: i64) {
        if let Some(spans) = &self.spans {
            spans.borrow_mut().start_span(event, start_ms);
        }
    }

    /// Calls `update` with the span of the last [`Self::start_span`], if that was sampled.
    #[inline]
    pub fn update_span(&self, update: impl FnOnce(&mut EventSpan)) {
        if let Some(spans) = &self.spans
            && let Some(span) = spans.borrow_mut().current_span()
        {
            update(span);
        }
    }

    pub(super) fn record_batch_duration(&self, duration: Duration) {
        self.histograms.processing_duration.observe(duration.as_secs_f64());
    }

    pub(super) fn record_commit_duration(&self, duration: Duration) {
        self.histograms.commit_duration.observe(duration.as_secs_f64());
    }

    pub(super) fn record_commit_failure(&self) {
        self.job_metrics.lock().commit_failures += 1;
    }

    /// Called when a job error has ended the worker.
    pub fn record_worker_failure(&self) {
        self.job_metrics.lock().dead_letter_write_failures += u64::from(self.has_uncommitted_dead_letters.get());
    }

    pub(super) fn record_client_statistics(&self, session: &mut GroupSession) {
        for (client, delta) in
            [("consumer", session.consumer.take_statistics()), ("producer", session.producer.take_statistics())]
        {
            let Some(delta) = delta else { continue };
            let mut totals = self.job_metrics.lock();
            let processor_metrics = totals.processors.entry(self.kind.name()).or_default();
            let total = processor_metrics.client_statistics.entry(client).or_default();
            *total = delta.combine_counters(total, u64::saturating_add);
        }
    }

    /// Adds the buffered counts to the job's metrics, and exports the spans.
    pub(super) fn publish(&self) {
        for (index, counter) in &self.edge_counters {
            counter.inc_by(self.edge_counts[*index].take());
        }
        for PendingErrorCount { stage, code, uid, count } in self.error_counts.take() {
            let mut totals = self.job_metrics.lock();
            totals.last_error_at = Some(Timestamp::now());
            totals.add_record_errors(RecordErrorCount {
                uid,
                stage: stage.as_str().into(),
                code: code.as_str().into(),
                count,
            });
        }
        self.has_uncommitted_dead_letters.set(false);
        if let Some(spans) = &self.spans {
            spans.borrow_mut().export();
        }
    }

    pub(super) fn discard_uncommitted(&self) {
        self.edge_counts.iter().for_each(|count| count.set(0));
        self.error_counts.take();
        self.has_uncommitted_dead_letters.set(false);
        if let Some(spans) = &self.spans {
            spans.borrow_mut().clear();
        }
    }
}
