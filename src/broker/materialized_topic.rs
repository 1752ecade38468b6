//! A single-partition internal topic that the server produces to and materializes in memory.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::broker::{Broker, OffsetSpec, ProduceError, Producer, REQUEST_TIMEOUT, StateMachine, TopicTailer};
use crate::model::{JobError, Record, Topic, TopicPartition, TopicSpec};

pub struct MaterializedTopic<M> {
    broker: Arc<dyn Broker>,
    topic: Topic,
    tailer: Arc<TopicTailer<M>>,
    producer: Mutex<Option<Box<dyn Producer>>>,
}

impl<M: StateMachine> MaterializedTopic<M> {
    pub fn open(broker: Arc<dyn Broker>, spec: &TopicSpec, state_machine: M) -> Result<Self, JobError> {
        let (topic, _) = broker.ensure_topic(spec)?;
        let (tailer_broker, partition) = (broker.clone(), TopicPartition::new(&topic.name, 0));
        let tailer = TopicTailer::start(&topic.name, state_machine, move |offset| {
            tailer_broker.create_consumer(&[(partition.clone(), offset)])
        });
        // Created eagerly, so that the first send does not wait for the broker connection.
        let producer = Mutex::new(Some(broker.create_producer(std::slice::from_ref(&topic))?));
        Ok(Self { broker, topic, tailer, producer })
    }

    pub fn with_state<T>(&self, visit: impl FnOnce(&mut M) -> T) -> T {
        self.tailer.with_state(visit)
    }

    /// Waits until all records committed before this call are applied.
    pub fn catch_up(&self) -> Result<(), JobError> {
        let end_offset =
            self.broker.list_offsets(&[TopicPartition::new(&self.topic.name, 0)], OffsetSpec::LastStable)?[0];
        self.tailer.wait_for_offset(end_offset, REQUEST_TIMEOUT)
    }

    pub fn send(&self, key: &str, value: Option<&[u8]>) -> Result<(), JobError> {
        let mut slot = self.producer.lock();
        let create_producer = || self.broker.create_producer(std::slice::from_ref(&self.topic));
        let mut producer = slot.take().map_or_else(create_producer, Ok)?;
        let record = Record { key: Some(key.as_bytes()), value, ..Record::default() };
        producer.send(0, 0, &record).and_then(|()| producer.flush()).map_err(ProduceError::into_job_error)?;
        *slot = Some(producer);
        Ok(())
    }
}
