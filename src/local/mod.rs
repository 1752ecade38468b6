//! Runs a plan or a single script in memory, without a broker.

pub mod diff;
mod evaluator;
mod executor;
mod sampler;

pub use evaluator::ScriptEvaluator;
pub use executor::{ExecutorEvent, LocalExecutor, SimulatedPartition};
pub use sampler::{SampleOutcome, SampleSource, TapSample, TapSampler};
