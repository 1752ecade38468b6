//! Persistence and retention of the embedded broker.

use std::time::Duration;

use millrace::broker::embedded::EmbeddedBroker;
use millrace::broker::*;
use millrace::model::*;

use crate::support::*;

#[test]
fn directory_is_locked_and_topics_survive_reopening() {
    let directory = tempfile::tempdir().unwrap();
    let broker = EmbeddedBroker::open(directory.path()).unwrap();
    let (topic, _) = broker.ensure_topic(&TopicDefaults::default().build_spec("t")).unwrap();
    produce_records(&broker, &topic, 0, &[build_record("a")]);
    let message = EmbeddedBroker::open(directory.path()).err().unwrap().to_string();
    assert!(message.contains("another server"), "{message}");
    drop(broker);

    let broker = wait_until(|| EmbeddedBroker::open(directory.path()).ok());
    assert_eq!(broker.describe_topic("t").unwrap(), topic);
    produce_records(&broker, &topic, 0, &[build_record("b")]);
    assert_eq!(consume_all(&broker, &topic, decode_value), ["a", "b"]);
}

#[test]
fn newer_format_is_rejected_and_left_unmodified() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("topics.sqlite");
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = std::fs::read(&file).unwrap();
    let message = EmbeddedBroker::open(directory.path()).err().unwrap().to_string();
    assert!(message.contains("format 99"), "{message}");
    assert_eq!(std::fs::read(&file).unwrap(), before);
}

#[test]
fn retention_deletes_old_records_without_reusing_offsets() {
    let directory = tempfile::tempdir().unwrap();
    let broker = EmbeddedBroker::open(directory.path()).unwrap();
    let retention = Retention::Limited(Duration::from_secs(3600));
    let (topic, _) = broker.ensure_topic(&TopicSpec { retention, ..TopicDefaults::default().build_spec("t") }).unwrap();
    let old = Record { timestamp: Some(1), ..build_record("old") };
    produce_records(&broker, &topic, 0, &[old, old]);
    produce_records(&broker, &topic, 0, &[build_record("new")]);
    produce_records(&broker, &topic, 1, &[old]);
    let partitions = [TopicPartition::new("t", 0), TopicPartition::new("t", 1)];
    wait_until(|| (broker.list_offsets(&partitions, OffsetSpec::Earliest).unwrap() == [2, 1]).then_some(()));
    drop(broker);

    let broker = wait_until(|| EmbeddedBroker::open(directory.path()).ok());
    assert_eq!(broker.list_offsets(&partitions, OffsetSpec::HighWatermark).unwrap(), [3, 1]);
    assert_eq!(consume_all(&broker, &topic, decode_value), ["new"]);
}
