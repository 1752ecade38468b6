//! The worker loop (poll, process, commit) and the topology that it runs. It knows no concrete processor.

mod assignment;
mod bisect;
mod commit_policy;
mod completion;
mod context;
mod error_budget;
mod in_flight;
mod partition_state;
mod processor;
mod topology;
mod watermark;
mod worker;
mod worker_metrics;

pub use assignment::{AssignedPartition, Assignment};
pub use bisect::{Bisector, TopicRejection};
pub use completion::{ReplayProgress, StopCondition, is_job_finished};
pub use context::{JobContext, RuntimeSettings, ServerContext, WorkerContext};
pub use error_budget::ErrorBudgetTracker;
pub use partition_state::{OffsetMetadata, OffsetResetReason, PartitionState};
pub use processor::{
    BatchInterrupt, DispatchResult, LifecycleEvent, ProcessResult, Processor, ProcessorContext, ProcessorStatus,
    SinkResults,
};
pub use topology::{
    IngressSources, InputId, InternalNames, InternalOutput, OutputId, OutputTopic, OutputTopics, SubTopology,
    SubTopologyKind, Topology,
};
pub use watermark::ProcessingTimeWatermark;
pub use worker::{Worker, WorkerResult, WorkerStatus, build_superseded_error};
pub use worker_metrics::WorkerMetrics;
