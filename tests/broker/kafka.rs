//! Behavior specific to Kafka: offset expiry and fencing.

use millrace::broker::*;
use rdkafka::admin::{AdminClient, AdminOptions};

use crate::support::*;

#[test]
#[ignore = "needs Kafka"]
fn offset_store_outlives_the_consumer_group() {
    let fixture = BrokerFixture::kafka();
    let (input, output) = (fixture.create_topic("in", 1), fixture.create_topic("out", 1));
    produce_records(&*fixture.broker, &input, 0, &[build_record("a"), build_record("b")]);
    let mut session = fixture.join_group("one", &input, &output);
    wait_for_assignment(&mut session);
    session.producer.commit_transaction(&build_offsets(&input, 1, "one")).unwrap();
    drop(session);

    let admin: AdminClient<_> =
        rdkafka::ClientConfig::new().set("bootstrap.servers", get_bootstrap_servers()).create().unwrap();
    wait_until(|| {
        pollster::block_on(admin.delete_groups(&[&fixture.group_id()], &AdminOptions::new())).unwrap().remove(0).ok()
    });
    let assignment = wait_for_assignment(&mut fixture.join_group("one", &input, &output)).remove(0);
    assert_eq!(assignment.1, Some(OffsetAndMetadata { offset: 1, metadata: "one".into() }));
}

#[test]
#[ignore = "needs Kafka"]
fn fenced_producer_cannot_commit() {
    let fixture = BrokerFixture::kafka();
    let (input, output) = (fixture.create_topic("in", 1), fixture.create_topic("out", 1));
    let mut zombie = fixture.join_group("one", &input, &output);
    wait_for_assignment(&mut zombie);
    zombie.producer.send(0, 0, &build_record("zombie")).unwrap();
    let _successor = fixture.join_group("one", &input, &output);
    assert!(zombie.producer.commit_transaction(&build_offsets(&input, 1, "zombie")).is_err());
    zombie.producer.abort_transaction().unwrap();
    assert_eq!(consume_all(&*fixture.broker, &output, decode_value).len(), 0);
}

#[test]
#[ignore = "needs Kafka"]
fn a_consumer_outside_the_group_cannot_commit() {
    let fixture = BrokerFixture::kafka();
    let (input, output) = (fixture.create_topic("in", 1), fixture.create_topic("out", 1));
    let mut session = fixture.join_group("one", &input, &output);
    wait_for_assignment(&mut session);
    let GroupSession { mut producer, consumer } = session;
    producer.send(0, 0, &build_record("late")).unwrap();
    drop(consumer);
    let result = producer.commit_transaction(&build_offsets(&input, 1, "late"));
    assert!(matches!(result, Err(ProduceError::Rebalanced(_))), "{result:?}");
}
