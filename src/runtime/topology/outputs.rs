//! The topics that a sub-topology writes, looked up by egress or by purpose.

use std::collections::BTreeMap;

use crate::broker::{ProduceError, RecordSender};
use crate::model::{Record, Topic};
use crate::plan::{EgressId, Plan};
use crate::sink;

/// Identifies a topic among those that a worker's producer was created for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputId(usize);

impl OutputId {
    #[cfg(test)]
    pub fn new(index: usize) -> Self {
        Self(index)
    }

    /// The topic index that the producer expects.
    pub fn index(self) -> usize {
        self.0
    }
}

/// The purpose of an internal output topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InternalOutput {
    Repartition,
    Changelog,
    Outbox,
    Retry { delay_ms: i64 },
    Resolutions,
}

#[derive(Clone, Copy)]
pub struct OutputTopic<'a> {
    pub id: OutputId,
    pub topic: &'a Topic,
}

impl OutputTopic<'_> {
    /// Appends an internal record to `partition` unchanged.
    #[inline]
    pub fn append(self, producer: &mut dyn RecordSender, partition: i32, record: &Record) -> Result<(), ProduceError> {
        producer.send(self.id.index(), partition, record)
    }

    /// Appends an egress record. It is partitioned by its key, or by `input_partition` if it has none.
    #[inline]
    pub fn append_egress_record(
        self,
        producer: &mut dyn RecordSender,
        record: &Record,
        input_partition: i32,
        now_ms: i64,
    ) -> Result<(), ProduceError> {
        sink::kafka::write_record(producer, self.id.index(), self.topic, record, input_partition, now_ms)
    }
}

/// `T` is a topic name or a described topic.
#[derive(Default)]
pub struct OutputTopics<T = Topic> {
    /// Indexed by [`OutputId`].
    topics: Vec<T>,
    /// Indexed by egress. `None` for an egress that writes to an asynchronous sink.
    by_egress: Vec<Option<OutputId>>,
    internal: BTreeMap<InternalOutput, OutputId>,
}

impl<T> OutputTopics<T> {
    /// All topics in the order of their ids.
    pub fn topics(&self) -> &[T] {
        &self.topics
    }
}

impl OutputTopics<String> {
    pub(super) fn from_egresses(plan: &Plan) -> Self {
        let mut outputs = Self::default();
        for egress in &plan.egresses {
            let id = egress.topic().map(|name| outputs.add_topic(name.to_owned()));
            outputs.by_egress.push(id);
        }
        outputs
    }

    pub(super) fn add_internal(&mut self, purpose: InternalOutput, name: String) {
        let id = self.add_topic(name);
        self.internal.insert(purpose, id);
    }

    fn add_topic(&mut self, name: String) -> OutputId {
        let id = OutputId(self.topics.len());
        self.topics.push(name);
        id
    }

    /// `topics` are the descriptions of [`Self::topics`], in the same order.
    pub(super) fn with_descriptions(self, topics: Vec<Topic>) -> OutputTopics {
        OutputTopics { topics, by_egress: self.by_egress, internal: self.internal }
    }
}

impl OutputTopics {
    /// Panics if the egress writes to an asynchronous sink.
    #[inline]
    pub fn get_by_egress(&self, egress_id: EgressId) -> OutputTopic<'_> {
        self.get(self.by_egress[egress_id.index()].expect("the egress of a Kafka record has a topic"))
    }

    pub fn find_internal(&self, purpose: InternalOutput) -> Option<OutputTopic<'_>> {
        self.internal.get(&purpose).map(|&id| self.get(id))
    }

    /// Panics if the sub-topology does not write such a topic.
    pub fn get_internal(&self, purpose: InternalOutput) -> OutputTopic<'_> {
        (self.find_internal(purpose)).unwrap_or_else(|| panic!("the sub-topology has no {purpose:?} output"))
    }

    pub fn is_egress_topic(&self, name: &str) -> bool {
        (self.by_egress.iter().flatten()).any(|&id| self.get(id).topic.name == name)
    }

    #[inline]
    fn get(&self, id: OutputId) -> OutputTopic<'_> {
        let topic = &self.topics[id.index()];
        OutputTopic { id, topic }
    }
}
