//! Fixtures and helpers of the broker tests.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace::broker::embedded::EmbeddedBroker;
use millrace::broker::kafka::{KafkaBroker, KafkaSettings};
use millrace::broker::*;
use millrace::model::*;

/// Runs each `fn(&BrokerFixture)` on the embedded broker and, as an ignored test, on Kafka.
macro_rules! test_on_both_brokers {
    ($($case:ident),* $(,)?) => {
        mod on_embedded {
            $(#[test] fn $case() { super::$case(&crate::support::BrokerFixture::embedded()) })*
        }
        mod on_kafka {
            $(#[test] #[ignore = "needs Kafka"] fn $case() { super::$case(&crate::support::BrokerFixture::kafka()) })*
        }
    };
}
pub(crate) use test_on_both_brokers;

pub const POLL_TIMEOUT: Duration = Duration::from_millis(20);

pub struct BrokerFixture {
    pub broker: Arc<dyn Broker>,
    pub cluster: String,
    _directory: Option<tempfile::TempDir>,
}

pub fn get_bootstrap_servers() -> String {
    std::env::var("MILLRACE_TEST_KAFKA").expect("run `scripts/services start` and set MILLRACE_TEST_KAFKA")
}

impl BrokerFixture {
    pub fn embedded() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let broker = Arc::new(EmbeddedBroker::open(directory.path()).unwrap());
        Self { broker, cluster: "test".into(), _directory: Some(directory) }
    }

    pub fn kafka() -> Self {
        let cluster = format!("broker-{:x}", fastrand::u64(..));
        let settings = KafkaSettings {
            bootstrap_servers: get_bootstrap_servers(),
            properties: Default::default(),
            cluster: cluster.clone(),
            topic_defaults: TopicDefaults::default(),
        };
        Self { broker: Arc::new(KafkaBroker::connect(settings).unwrap()), cluster, _directory: None }
    }

    pub fn qualify_name(&self, name: &str) -> String {
        format!("{}-{name}", self.cluster)
    }

    pub fn build_spec(&self, name: &str, partition_count: i32) -> TopicSpec {
        TopicSpec {
            partition_count: Some(partition_count),
            ..TopicDefaults::default().build_spec(&self.qualify_name(name))
        }
    }

    pub fn create_topic(&self, name: &str, partition_count: i32) -> Topic {
        self.broker.ensure_topic(&self.build_spec(name, partition_count)).unwrap().0
    }

    pub fn join_group(&self, member: &str, input: &Topic, output: &Topic) -> GroupSession {
        let (inputs, outputs) = (std::slice::from_ref(input), std::slice::from_ref(output));
        self.broker
            .join_group(&GroupConfig {
                group_id: &self.group_id(),
                member_name: member,
                inputs,
                outputs,
                ..GroupConfig::default()
            })
            .unwrap()
    }

    pub fn group_id(&self) -> String {
        format!("{}.job", self.cluster)
    }
}

pub fn wait_until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "the condition was not met within 60 s");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn build_record(value: &str) -> Record<'_> {
    Record { value: Some(value.as_bytes()), ..Record::default() }
}

pub fn produce_records(broker: &dyn Broker, topic: &Topic, partition: i32, records: &[Record]) {
    let mut producer = broker.create_producer(std::slice::from_ref(topic)).unwrap();
    for record in records {
        producer.send(0, partition, record).unwrap();
    }
    producer.flush().unwrap();
}

/// Consumes one partition up to `end_offset`, and returns `extract` of each record.
pub fn consume_to_offset<T>(consumer: &mut dyn Consumer, end_offset: i64, extract: impl Fn(&Record) -> T) -> Vec<T> {
    let (mut values, mut is_done) = (Vec::new(), false);
    wait_until(|| {
        let mut visit = |item: PollItem| {
            match item {
                PollItem::Event(event) => values.push(extract(&event.record)),
                PollItem::PartitionEof { offset, .. } => is_done |= offset >= end_offset,
                PollItem::OffsetOutOfRange { .. } => panic!("out of range"),
            }
            ControlFlow::Continue(())
        };
        consumer.poll(POLL_TIMEOUT, 100, &mut visit).unwrap();
        is_done.then_some(())
    });
    values
}

pub fn decode_value(record: &Record) -> String {
    String::from_utf8(record.value.unwrap().to_vec()).unwrap()
}

pub fn consume_all<T>(broker: &dyn Broker, topic: &Topic, extract: impl Fn(&Record) -> T) -> Vec<T> {
    let partition = [TopicPartition::new(&topic.name, 0)];
    let [start, end_offset] = [OffsetSpec::Earliest, OffsetSpec::HighWatermark]
        .map(|offset_spec| broker.list_offsets(&partition, offset_spec).unwrap()[0]);
    consume_to_offset(&mut *broker.create_consumer(&[(partition[0].clone(), start)]).unwrap(), end_offset, extract)
}

/// Handles one rebalance event, if any. Assigned partitions start at their committed offsets.
pub fn poll_rebalance(session: &mut GroupSession) -> Option<RebalanceEvent> {
    session.consumer.poll(POLL_TIMEOUT, 1, &mut |_| ControlFlow::Continue(())).unwrap();
    let event = session.consumer.poll_rebalance().unwrap()?;
    if let RebalanceEvent::Assigned(assigned) = &event {
        let start_offsets = assigned.iter().map(|(partition, committed)| {
            (partition.clone(), committed.as_ref().map_or(0, |committed| committed.offset))
        });
        session.consumer.assign(&start_offsets.collect::<Vec<_>>()).unwrap();
    }
    Some(event)
}

pub fn wait_for_assignment(session: &mut GroupSession) -> Vec<(TopicPartition, Option<OffsetAndMetadata>)> {
    wait_until(|| match poll_rebalance(session) {
        Some(RebalanceEvent::Assigned(assigned)) if !assigned.is_empty() => Some(assigned),
        _ => None,
    })
}

pub fn build_offsets(topic: &Topic, offset: i64, metadata: &str) -> Vec<(TopicPartition, OffsetAndMetadata)> {
    vec![(TopicPartition::new(&topic.name, 0), OffsetAndMetadata { offset, metadata: metadata.into() })]
}
