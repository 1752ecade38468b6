//! The sub-topologies of a job, each with its own consumer group, input topics and output topics.
//!
//! The type parameter `T` is a topic's name, or the [`Topic`] after `resolve_topics` has fetched its metadata.

mod names;
mod outputs;
mod queries;
mod sources;

use std::collections::BTreeMap;

pub use names::InternalNames;
pub use outputs::{InternalOutput, OutputId, OutputTopic, OutputTopics};
pub use sources::IngressSources;

use crate::broker::Broker;
use crate::model::{JobError, Topic, split_topic_name};
use crate::plan::Plan;
use crate::registry::{App, RetryTopicUsage, TopicOffsets};

pub struct Topology<T = Topic> {
    pub ingest: SubTopology<T>,
    /// Set if the app has operations.
    pub aggregate: Option<SubTopology<T>>,
    /// Set if an operation writes to an asynchronous sink.
    pub outbox: Option<SubTopology<T>>,
    /// One per retry delay.
    pub retries: Vec<SubTopology<T>>,
    /// Set only by [`Topology::for_replay`], because replay workers run on demand.
    pub replay: Option<SubTopology<T>>,
}

impl<T> Topology<T> {
    /// All sub-topologies in data-flow order.
    pub fn iter(&self) -> impl Iterator<Item = &SubTopology<T>> {
        std::iter::once(&self.ingest).chain(self.downstream())
    }

    /// The sub-topologies that read internal topics, in data-flow order.
    pub fn downstream(&self) -> impl Iterator<Item = &SubTopology<T>> {
        (self.aggregate.iter().chain(&self.outbox)).chain(&self.retries).chain(&self.replay)
    }
}

impl Topology<String> {
    pub fn new(cluster: &str, app: &App, plan: &Plan) -> Self {
        let names = InternalNames::new(cluster, app);
        let retries = app.retry_topics.list_delays(RetryTopicUsage::Draining).map(|delay_ms| SubTopology {
            outputs: build_outputs_with_retries(&names, plan),
            ..SubTopology::for_retry(cluster, app, delay_ms)
        });
        Self {
            ingest: SubTopology::for_ingest(cluster, app, plan),
            aggregate: (!plan.operations.is_empty()).then(|| SubTopology::for_aggregate(&names, app, plan)),
            outbox: plan.needs_outbox().then(|| SubTopology::for_outbox(&names, app, plan)),
            retries: retries.collect(),
            replay: None,
        }
    }

    /// The topology of replay workers. It includes `ingest` for the ids of the ingress topics.
    pub fn for_replay(cluster: &str, app: &App, plan: &Plan) -> Self {
        Self {
            ingest: SubTopology::for_ingest(cluster, app, plan),
            aggregate: None,
            outbox: None,
            retries: Vec::new(),
            replay: Some(SubTopology::for_replay(cluster, app, plan)),
        }
    }

    pub fn resolve_topics(self, broker: &dyn Broker) -> Result<Topology, JobError> {
        let resolve = |sub_topology: SubTopology<String>| sub_topology.resolve_topics(broker);
        Ok(Topology {
            ingest: resolve(self.ingest)?,
            aggregate: self.aggregate.map(resolve).transpose()?,
            outbox: self.outbox.map(resolve).transpose()?,
            retries: self.retries.into_iter().map(resolve).collect::<Result<_, _>>()?,
            replay: self.replay.map(resolve).transpose()?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SubTopologyKind {
    Ingest,
    Aggregate,
    Outbox,
    Retry,
    Replay,
}

impl SubTopologyKind {
    /// The name in metric labels, spans and thread names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ingest => "ingest",
            Self::Aggregate => "aggregate",
            Self::Outbox => "deliver",
            Self::Retry => "retry",
            Self::Replay => "replay",
        }
    }

    /// Whether its input is an internal topic, whose records can be deleted once they are committed.
    pub fn reads_internal_topic(self) -> bool {
        self != Self::Ingest
    }

    /// Whether events enter the job through it, so that a savepoint must pause it.
    pub fn admits_events(self) -> bool {
        matches!(self, Self::Ingest | Self::Replay)
    }
}

/// Identifies a topic in [`SubTopology::inputs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputId(usize);

impl InputId {
    pub fn new(index: usize) -> Self {
        Self(index)
    }

    pub fn index(self) -> usize {
        self.0
    }
}

pub struct SubTopology<T = Topic> {
    pub kind: SubTopologyKind,
    pub group: String,
    /// [`SubTopology::resolve_topics`] adds the topics that match a `topicPattern`.
    pub inputs: Vec<T>,
    pub sources: IngressSources,
    pub outputs: OutputTopics<T>,
    /// Whether it writes to a search index or an HTTP service, so that its workers buffer records in flight.
    pub has_async_sinks: bool,
    epoch: u64,
    /// The epoch and the target offsets of the last reset or restore, by topic.
    resets: BTreeMap<String, (u64, TopicOffsets)>,
}

fn build_outputs_with_retries(names: &InternalNames, plan: &Plan) -> OutputTopics<String> {
    let mut outputs = OutputTopics::from_egresses(plan);
    for delay_ms in plan.retry_delays_ms() {
        outputs.add_internal(InternalOutput::Retry { delay_ms }, names.retry_topic(delay_ms));
    }
    outputs
}

impl SubTopology<String> {
    pub fn for_ingest(cluster: &str, app: &App, plan: &Plan) -> Self {
        let names = InternalNames::new(cluster, app);
        let mut outputs = build_outputs_with_retries(&names, plan);
        if !plan.operations.is_empty() {
            let repartition = names.repartition_topic(app.state_namespaces.generation);
            outputs.add_internal(InternalOutput::Repartition, repartition);
        }
        let mut sources = IngressSources::new(cluster, plan);
        if let Some(deployment) = &app.deployment {
            sources.stop_offsets = deployment.stop_offsets.clone();
        }
        Self {
            kind: SubTopologyKind::Ingest,
            group: names.ingest_group(),
            inputs: plan.input_topics().map(String::from).collect(),
            sources,
            outputs,
            has_async_sinks: plan.has_direct_async_egress(),
            epoch: app.epoch,
            resets: app.start_offsets.clone(),
        }
    }

    fn for_aggregate(names: &InternalNames, app: &App, plan: &Plan) -> Self {
        let generation = app.state_namespaces.generation;
        let mut outputs = OutputTopics::from_egresses(plan);
        outputs.add_internal(InternalOutput::Changelog, names.changelog_topic(generation));
        if plan.needs_outbox() {
            outputs.add_internal(InternalOutput::Outbox, names.outbox_topic());
        }
        let input = names.repartition_topic(generation);
        Self { outputs, ..Self::from_internal_input(SubTopologyKind::Aggregate, names.aggregate_group(), input, app) }
    }

    fn for_outbox(names: &InternalNames, app: &App, plan: &Plan) -> Self {
        Self {
            outputs: build_outputs_with_retries(names, plan),
            has_async_sinks: true,
            ..Self::from_internal_input(SubTopologyKind::Outbox, names.outbox_group(), names.outbox_topic(), app)
        }
    }

    /// The result has no outputs, which is sufficient for querying its offsets.
    pub fn for_retry(cluster: &str, app: &App, delay_ms: i64) -> Self {
        let names = InternalNames::new(cluster, app);
        let (group, input) = (names.retry_group(delay_ms), names.retry_topic(delay_ms));
        Self { has_async_sinks: true, ..Self::from_internal_input(SubTopologyKind::Retry, group, input, app) }
    }

    /// The replay sub-topology writes the outputs of the ingest sub-topology, and the resolutions topic.
    pub fn for_replay(cluster: &str, app: &App, plan: &Plan) -> Self {
        let names = InternalNames::new(cluster, app);
        let Self { mut outputs, has_async_sinks, .. } = Self::for_ingest(cluster, app, plan);
        outputs.add_internal(InternalOutput::Resolutions, names.resolutions_topic());
        let input = names.replay_commands_topic();
        Self {
            outputs,
            has_async_sinks,
            ..Self::from_internal_input(SubTopologyKind::Replay, names.replay_group(), input, app)
        }
    }

    fn from_internal_input(kind: SubTopologyKind, group: String, input: String, app: &App) -> Self {
        Self {
            kind,
            group,
            inputs: vec![input],
            sources: IngressSources::default(),
            outputs: OutputTopics::default(),
            has_async_sinks: false,
            epoch: app.epoch,
            resets: BTreeMap::new(),
        }
    }

    /// Fetches the metadata of all input and output topics. Fails if a remote output is also an input.
    pub fn resolve_topics(mut self, broker: &dyn Broker) -> Result<SubTopology, JobError> {
        self.inputs.extend(self.sources.discover_topics(broker)?);
        let names = self.inputs.iter().chain(self.outputs.topics());
        let mut inputs = broker.describe_topics(&Vec::from_iter(names.map(String::as_str)))?;
        let outputs = inputs.split_off(self.inputs.len());
        let is_on_remote_cluster = |output: &&Topic| split_topic_name(&output.name).0.is_some();
        for output in outputs.iter().filter(is_on_remote_cluster) {
            if let Some(input) = inputs.iter().find(|input| input.has_same_id(output)) {
                return Err(JobError::Misconfigured(format!(
                    "{:?} is the topic {:?} that the app reads, so its events would loop; point \
                     that connection at another cluster",
                    output.name, input.name
                )));
            }
        }
        Ok(SubTopology {
            kind: self.kind,
            group: self.group,
            inputs,
            sources: self.sources,
            outputs: self.outputs.with_descriptions(outputs),
            has_async_sinks: self.has_async_sinks,
            epoch: self.epoch,
            resets: self.resets,
        })
    }
}

impl SubTopology {
    pub fn find_input(&self, name: &str) -> Option<InputId> {
        let index = self.inputs.iter().position(|topic| topic.name == name);
        index.map(InputId)
    }

    pub fn input(&self, id: InputId) -> &Topic {
        &self.inputs[id.index()]
    }

    /// The only input of a sub-topology that reads an internal topic.
    pub fn internal_input(&self) -> &Topic {
        debug_assert!(self.kind.reads_internal_topic());
        &self.inputs[0]
    }

    /// The epoch and the target offsets of the last reset or restore of `topic`.
    pub(super) fn find_reset(&self, topic: &str) -> Option<&(u64, TopicOffsets)> {
        self.resets.get(topic)
    }
}
