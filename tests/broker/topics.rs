//! Topic administration, producing and consuming.

use std::ops::ControlFlow;

use millrace::broker::*;
use millrace::model::*;

use crate::support::*;

test_on_both_brokers!(
    topics_are_created_deleted_and_recreated,
    records_round_trip_unchanged,
    records_are_consumed_in_order,
    the_largest_event_fits_a_created_topic,
    oversized_and_keyless_records_are_rejected,
    offset_past_the_end_is_out_of_range,
    partitioner_matches_the_java_client,
    timestamp_resolves_to_first_record_or_end_offset,
);

fn timestamp_resolves_to_first_record_or_end_offset(fixture: &BrokerFixture) {
    let (topic, now) = (fixture.create_topic("t", 2), jiff::Timestamp::now().as_millisecond());
    let records = [-30, -10, -20].map(|delta_ms| Record { timestamp: Some(now + delta_ms), ..build_record("a") });
    produce_records(&*fixture.broker, &topic, 0, &records);
    let partitions = Vec::from_iter(topic.all_partitions());
    for (delta_ms, offset) in [(-40, 0), (-30, 0), (-20, 1), (-9, 3)] {
        let actual = fixture.broker.list_offsets(&partitions, OffsetSpec::Timestamp(now + delta_ms));
        assert_eq!(actual, Ok(vec![offset, 0]), "{delta_ms}");
    }
}

fn topics_are_created_deleted_and_recreated(fixture: &BrokerFixture) {
    let name = fixture.qualify_name("t");
    assert_eq!(fixture.broker.describe_topic(&name), Err(JobError::MissingTopic(name.clone())));
    assert_eq!(
        fixture.broker.list_offsets(&[TopicPartition::new(&name, 0)], OffsetSpec::Earliest),
        Err(JobError::MissingTopic(name.clone()))
    );
    assert!(fixture.broker.create_topic(&fixture.build_spec("t", 3)).unwrap());
    assert!(!fixture.broker.create_topic(&fixture.build_spec("t", 5)).unwrap());
    assert!(fixture.broker.list_topics().unwrap().contains(&(name.clone(), 3)));
    let original = fixture.broker.describe_topic(&name).unwrap();
    produce_records(&*fixture.broker, &original, 2, &[build_record("a"), build_record("b")]);
    let partitions: Vec<_> = original.all_partitions().collect();
    assert_eq!(fixture.broker.list_offsets(&partitions, OffsetSpec::LastStable).unwrap(), [0, 0, 2]);

    fixture.broker.delete_topic(&name).unwrap();
    wait_until(|| fixture.broker.describe_topic(&name).err());
    assert_eq!(fixture.broker.delete_topic(&name), Err(JobError::MissingTopic(name.clone())));
    assert_ne!(fixture.create_topic("t", 3).id, original.id);
    assert_eq!(fixture.broker.list_offsets(&partitions, OffsetSpec::LastStable).unwrap(), [0, 0, 0]);
}

fn records_round_trip_unchanged(fixture: &BrokerFixture) {
    let headers = [
        Header { name: b"twice", value: Some(b"1") },
        Header { name: b"\xff\xfe", value: Some(b"\x00\xff") },
        Header { name: b"null", value: None },
        Header { name: b"", value: Some(b"") },
        Header { name: b"twice", value: Some(b"2") },
    ];
    let timestamp = Some(jiff::Timestamp::now().as_millisecond() - 5000);
    let records = [
        Record { key: None, value: None, headers: &[], timestamp },
        Record { key: Some(b""), value: Some(b""), headers: &[], timestamp },
        Record { key: Some(b"\xff"), value: Some(b"\x00\xff\n"), headers: &headers, timestamp },
    ];
    let topic = fixture.create_topic("t", 1);
    produce_records(&*fixture.broker, &topic, 0, &records);
    let format_record = |record: &Record| format!("{record:?}");
    assert_eq!(consume_all(&*fixture.broker, &topic, format_record), records.each_ref().map(format_record));
}

fn records_are_consumed_in_order(fixture: &BrokerFixture) {
    let values: Vec<_> = (0..20_000).map(|number| format!("{number:0100}")).collect();
    let topic = fixture.create_topic("t", 1);
    produce_records(&*fixture.broker, &topic, 0, &values.iter().map(|value| build_record(value)).collect::<Vec<_>>());
    let partition = TopicPartition::new(&topic.name, 0);
    let mut consumer = fixture.broker.create_consumer(&[(partition.clone(), 0)]).unwrap();
    assert_eq!(consume_to_offset(&mut *consumer, 20_000, decode_value), values);
    consumer.seek(&[(partition, 12_345)]).unwrap();
    assert_eq!(consume_to_offset(&mut *consumer, 20_000, decode_value), values[12_345..]);
}

fn the_largest_event_fits_a_created_topic(fixture: &BrokerFixture) {
    let mut bytes = vec![0; 16 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let topic = fixture.create_topic("t", 1);
    let record = Record { value: Some(&bytes), ..Record::default() };
    produce_records(&*fixture.broker, &topic, 0, &[record, record]);
    assert_eq!(consume_all(&*fixture.broker, &topic, |consumed| consumed.value == record.value), [true, true]);
}

fn oversized_and_keyless_records_are_rejected(fixture: &BrokerFixture) {
    let small = TopicSpec { max_record_bytes: 2000, ..fixture.build_spec("small", 1) };
    let compacted = TopicSpec { retention: Retention::Compacted, ..fixture.build_spec("compacted", 1) };
    let mut random_bytes = vec![0; 3000];
    fastrand::Rng::with_seed(1).fill(&mut random_bytes);
    for spec in [small, compacted] {
        let (topic, _) = fixture.broker.ensure_topic(&spec).unwrap();
        let mut producer = fixture.broker.create_producer(std::slice::from_ref(&topic)).unwrap();
        let record = Record { value: Some(&random_bytes), ..Record::default() };
        let result = producer.send(0, 0, &record).and_then(|()| producer.flush());
        assert!(matches!(&result, Err(ProduceError::Rejected { topic, .. }) if *topic == spec.name), "{result:?}");

        // A record whose estimated size equals the limit must be accepted.
        let key = Some(&b"k"[..]);
        let max_value_bytes = 2000 - estimate_record_size(&Record { key, ..Record::default() });
        let largest_record = Record { key, value: Some(&random_bytes[..max_value_bytes]), ..Record::default() };
        produce_records(&*fixture.broker, &topic, 0, &[largest_record; 5]);
    }
}

fn offset_past_the_end_is_out_of_range(fixture: &BrokerFixture) {
    let partition = TopicPartition::new(&fixture.create_topic("t", 1).name, 0);
    let mut consumer = fixture.broker.create_consumer(&[(partition.clone(), 99)]).unwrap();
    let mut reported = None;
    wait_until(|| {
        let mut visit = |item: PollItem| {
            if let PollItem::OffsetOutOfRange { topic, partition } = item {
                reported = Some(TopicPartition::new(topic, partition));
            }
            ControlFlow::Continue(())
        };
        consumer.poll(POLL_TIMEOUT, 10, &mut visit).unwrap();
        reported.clone()
    });
    assert_eq!(reported, Some(partition));
}

fn partitioner_matches_the_java_client(fixture: &BrokerFixture) {
    let topic = fixture.create_topic("t", 15);
    assert_eq!(topic.compute_partition(Some(b"TT0124"), 0), 10);
    assert_eq!(topic.compute_partition(None, 17), 2);
}
