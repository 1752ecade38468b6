//! The processor of each kind of sub-topology, and the formats of the internal topics between them.

pub(crate) mod aggregate;
mod error_log;
mod ingest;
mod outbox;
mod output_checks;
pub mod records;
mod replay;
mod retry;
mod retry_scheduler;
mod sink_failure;

use crate::model::JobError;
use crate::pipeline::{Pipeline, PipelineOptions};
use crate::runtime::{JobContext, LifecycleEvent, SubTopologyKind, Worker, WorkerContext, WorkerResult};
use crate::state::StateManager;

/// Runs one worker with the processor for its sub-topology, until it stops or fails.
pub fn run_worker(context: &WorkerContext) -> WorkerResult {
    let result = match context.sub_topology.kind {
        SubTopologyKind::Ingest => Worker::run(context, ingest::IngestProcessor::new(context)),
        SubTopologyKind::Aggregate => Worker::run(context, aggregate::AggregateProcessor::new(context)?),
        SubTopologyKind::Outbox => Worker::run(context, outbox::OutboxProcessor::new(context)),
        SubTopologyKind::Retry => Worker::run(context, retry::RetryProcessor::new(context)),
        SubTopologyKind::Replay => Worker::run(context, replay::ReplayProcessor::new(context)),
    };
    result.inspect_err(|_| context.metrics.record_worker_failure())
}

fn create_pipeline(job: &JobContext) -> Pipeline {
    Pipeline::new(job.plan.clone(), PipelineOptions { identity: job.build_identity(), accepts_plain_json: false })
}

/// Keeps a processor's state stores consistent with the worker's assignment and transactions.
fn apply_lifecycle_event(stores: &mut StateManager, event: LifecycleEvent) -> Result<(), JobError> {
    match event {
        LifecycleEvent::Assigned(partition) => stores.assign_partition(partition.index),
        LifecycleEvent::Revoked(partitions) => {
            (partitions.iter()).try_for_each(|partition| stores.revoke_partition(partition.index))
        }
        LifecycleEvent::Committed => stores.stores_mut().try_for_each(|(_, store)| store.commit()),
        LifecycleEvent::Rewound => {
            stores.stores_mut().for_each(|(_, store)| store.roll_back());
            Ok(())
        }
        LifecycleEvent::Closed => stores.stores_mut().try_for_each(|(_, store)| store.save()),
    }
}
