//! Consumer groups and transactions.

use std::collections::BTreeSet;

use millrace::broker::*;
use millrace::model::*;

use crate::support::*;

test_on_both_brokers!(
    outputs_and_offsets_commit_atomically,
    uncommitted_records_are_never_consumed,
    partitions_rebalance_when_members_join_and_leave,
    deleted_group_has_no_offsets,
);

fn outputs_and_offsets_commit_atomically(fixture: &BrokerFixture) {
    let (input, output) = (fixture.create_topic("in", 1), fixture.create_topic("out", 1));
    produce_records(&*fixture.broker, &input, 0, &[build_record("a"), build_record("b"), build_record("c")]);
    let mut session = fixture.join_group("one", &input, &output);
    assert_eq!(wait_for_assignment(&mut session), [(TopicPartition::new(&input.name, 0), None)]);

    session.producer.send(0, 0, &build_record("aborted")).unwrap();
    session.producer.abort_transaction().unwrap();
    session.producer.send(0, 0, &build_record("kept")).unwrap();
    session.producer.commit_transaction(&build_offsets(&input, 2, "two")).unwrap();
    assert_eq!(consume_all(&*fixture.broker, &output, decode_value), ["kept"]);
    wait_until(|| {
        (fixture.broker.get_cached_offsets(&fixture.group_id()).unwrap() == build_offsets(&input, 2, "two"))
            .then_some(())
    });
    drop(session);

    let mut session = fixture.join_group("two", &input, &output);
    let (partition, offset) = build_offsets(&input, 2, "two").remove(0);
    assert_eq!(wait_for_assignment(&mut session), [(partition, Some(offset))]);
    assert_eq!(consume_to_offset(&mut *session.consumer, 3, decode_value), ["c"]);
}

fn uncommitted_records_are_never_consumed(fixture: &BrokerFixture) {
    let (input, output) = (fixture.create_topic("in", 1), fixture.create_topic("out", 1));
    let mut session = fixture.join_group("one", &input, &output);
    wait_for_assignment(&mut session);
    let large_value = "x".repeat(100_000);
    for _ in 0..300 {
        session.producer.send(0, 0, &build_record(&large_value)).unwrap();
    }
    drop(session);

    let mut session = fixture.join_group("one", &input, &output);
    assert_eq!(wait_for_assignment(&mut session)[0].1, None);
    assert_eq!(consume_all(&*fixture.broker, &output, decode_value).len(), 0);
}

fn partitions_rebalance_when_members_join_and_leave(fixture: &BrokerFixture) {
    let (input, output) = (fixture.create_topic("in", 4), fixture.create_topic("out", 1));
    let mut members = vec![(fixture.join_group("one", &input, &output), BTreeSet::new())];
    let wait_until_balanced = |members: &mut Vec<(GroupSession, BTreeSet<TopicPartition>)>| {
        wait_until(|| {
            for (session, owned) in members.iter_mut() {
                match poll_rebalance(session) {
                    Some(RebalanceEvent::Assigned(assigned)) => {
                        owned.extend(assigned.into_iter().map(|(partition, _)| partition))
                    }
                    Some(RebalanceEvent::Revoked(revoked)) => owned.retain(|partition| !revoked.contains(partition)),
                    None => {}
                }
            }
            let all_partitions: Vec<_> = members.iter().flat_map(|(_, owned)| owned).collect();
            assert_eq!(all_partitions.len(), BTreeSet::from_iter(&all_partitions).len(), "a partition has two owners");
            members.iter().all(|(_, owned)| owned.len() == 4 / members.len()).then_some(())
        })
    };
    wait_until_balanced(&mut members);
    members.push((fixture.join_group("two", &input, &output), BTreeSet::new()));
    wait_until_balanced(&mut members);
    members.pop();
    wait_until_balanced(&mut members);
}

fn deleted_group_has_no_offsets(fixture: &BrokerFixture) {
    let (input, output) = (fixture.create_topic("in", 1), fixture.create_topic("out", 1));
    let mut session = fixture.join_group("one", &input, &output);
    wait_for_assignment(&mut session);
    session.producer.commit_transaction(&build_offsets(&input, 0, "metadata")).unwrap();
    drop(session);
    fixture.broker.delete_group(&fixture.group_id()).unwrap();
    assert_eq!(fixture.broker.get_cached_offsets(&fixture.group_id()).unwrap(), []);
    assert_eq!(wait_for_assignment(&mut fixture.join_group("one", &input, &output))[0].1, None);
}
