//! Enforces the app's `errorBudget` per kind of sub-topology, using the counters of all servers.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;

use super::{Assignment, PartitionState, SubTopologyKind, Topology};
use crate::broker::{Broker, OffsetAndMetadata};
use crate::model::error_budget::{ErrorBudget, ErrorCounts, ErrorRateWindow};
use crate::model::{JobError, TopicPartition};
use crate::registry::Cancellation;

pub struct ErrorBudgetTracker {
    budget: ErrorBudget,
    /// Keyed by the result of [`get_budget_scope`].
    error_rates: Mutex<HashMap<SubTopologyKind, ErrorRate>>,
}

type CountsByPartition = HashMap<TopicPartition, ErrorCounts>;

struct ErrorRate {
    /// The highest counts seen per partition. If they were uncommitted, reprocessing reaches the same counts again.
    max_counts: CountsByPartition,
    window: ErrorRateWindow,
}

/// Retries count toward the ingest budget: among retries alone, the failure ratio would always be high.
fn get_budget_scope(kind: SubTopologyKind) -> SubTopologyKind {
    match kind {
        SubTopologyKind::Retry => SubTopologyKind::Ingest,
        kind => kind,
    }
}

fn get_error_counts(kind: SubTopologyKind, state: &PartitionState) -> ErrorCounts {
    let counts = ErrorCounts::from(state.metadata.counters);
    match kind {
        // A retried request was already counted as read.
        SubTopologyKind::Retry => ErrorCounts { read: 0, ..counts },
        _ => counts,
    }
}

fn decode_error_counts(
    kind: SubTopologyKind,
    offsets: Vec<(TopicPartition, OffsetAndMetadata)>,
) -> Result<CountsByPartition, JobError> {
    (offsets.into_iter())
        .map(|(partition, committed)| Ok((partition, get_error_counts(kind, &PartitionState::decode(&committed)?))))
        .collect()
}

fn sum_counts(partitions: &CountsByPartition) -> ErrorCounts {
    ErrorCounts {
        read: partitions.values().map(|counts| counts.read).sum(),
        failed: partitions.values().map(|counts| counts.failed).sum(),
    }
}

impl ErrorBudgetTracker {
    /// The counts that the job has committed so far are the baseline.
    pub fn new(budget: ErrorBudget, broker: &dyn Broker, topology: &Topology) -> Result<Self, JobError> {
        let mut baselines = HashMap::<_, CountsByPartition>::new();
        for sub_topology in topology.iter() {
            let counts = decode_error_counts(sub_topology.kind, broker.fetch_committed_offsets(&sub_topology.group)?)?;
            baselines.entry(get_budget_scope(sub_topology.kind)).or_default().extend(counts);
        }
        let error_rates = baselines.into_iter().map(|(scope, max_counts)| {
            let window = ErrorRateWindow::new(budget.window, sum_counts(&max_counts));
            (scope, ErrorRate { max_counts, window })
        });
        Ok(Self { budget, error_rates: Mutex::new(error_rates.collect()) })
    }

    /// Checks a worker's uncommitted counts, so that a burst of failures cancels the job within one batch.
    pub(super) fn check_assignment(&self, kind: SubTopologyKind, assignment: &Assignment) -> Option<Cancellation> {
        let counts =
            (assignment.iter()).map(|partition| (&partition.topic_partition, get_error_counts(kind, &partition.state)));
        self.check_counts(kind, counts)
    }

    /// Checks the committed counts, which include those of other servers.
    pub fn check_committed(&self, broker: &dyn Broker, topology: &Topology) -> Result<Option<Cancellation>, JobError> {
        for sub_topology in topology.iter() {
            let counts = decode_error_counts(sub_topology.kind, broker.get_cached_offsets(&sub_topology.group)?)?;
            let counts = counts.iter().map(|(partition, counts)| (partition, *counts));
            if let Some(cancellation) = self.check_counts(sub_topology.kind, counts) {
                return Ok(Some(cancellation));
            }
        }
        Ok(None)
    }

    fn check_counts<'a>(
        &self,
        kind: SubTopologyKind,
        partitions: impl Iterator<Item = (&'a TopicPartition, ErrorCounts)>,
    ) -> Option<Cancellation> {
        let mut error_rates = self.error_rates.lock();
        let ErrorRate { max_counts, window } = error_rates.get_mut(&get_budget_scope(kind))?;
        for (partition, counts) in partitions {
            if max_counts.get(partition).is_none_or(|known| *known < counts) {
                max_counts.insert(partition.clone(), counts);
            }
        }
        let cause = self.budget.describe_violation(window.advance(sum_counts(max_counts), Instant::now()))?;
        Some(Cancellation {
            message: format!("{cause}; deploy a fix, or run `processing-jobs resume` to continue"),
            detail: None,
            failed_record: None,
        })
    }
}
