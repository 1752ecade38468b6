//! One fault per test, at a fixed point.

use millrace::model::{JobError, TopicPartition};
use millrace::registry::RecordCoordinates;
use millrace::runtime::SubTopologyKind::{Aggregate, Ingest};

use crate::cluster::TestCluster;
use crate::model::TestApp::{Stateful, StatefulWithTimer, Stateless};
use crate::model::{EventKind, INPUT_TOPIC, TestErrorMode};
use crate::scripted_broker::InjectionPoint::{Abort, AfterCommit, BeforeCommit, Poll, Send};
use crate::scripted_broker::{FaultKind, InjectionPoint};

/// Enough ids for every partition of the input and repartition topics.
const ID_COUNT: i32 = 12;

/// Produces two valid events per id, and verifies the job once it has processed them.
#[track_caller]
fn process_valid_events(cluster: &mut TestCluster) {
    cluster.produce_events((0..2 * ID_COUNT).map(|index| (index % ID_COUNT, EventKind::Valid)));
    cluster.drain_and_verify();
}

struct RecoveryCase {
    server_count: usize,
    expected_restart_count: usize,
}

/// Injects `fault` into each processor in turn, after some events are committed.
#[track_caller]
fn assert_recovers_from(point: InjectionPoint, fault: FaultKind, case: RecoveryCase) {
    let RecoveryCase { server_count, expected_restart_count } = case;
    for (app, kind) in [(Stateless, Ingest), (Stateful, Ingest), (Stateful, Aggregate)] {
        println!("{app:?} app, fault in {kind:?}");
        let mut cluster = TestCluster::start(app, TestErrorMode::DeadLetter);
        (1..server_count).for_each(|server_index| cluster.start_server(server_index));
        cluster.wait_until_balanced();
        process_valid_events(&mut cluster);
        cluster.schedule_fault(kind, point, fault);
        process_valid_events(&mut cluster);
        process_valid_events(&mut cluster);
        assert_eq!(cluster.broker.count_pending_faults(), 0);
        cluster.wait_until("the worker restarts", || cluster.get_restart_count() >= expected_restart_count);
        assert_eq!(cluster.get_restart_count(), expected_restart_count);
    }
}

/// Produces 40 events to partition 0, of which the broker rejects the output of the one at `rejected_offset`.
fn produce_with_rejected_event(cluster: &mut TestCluster, rejected_offset: i64) {
    let select_kind = |offset| if offset == rejected_offset { EventKind::Rejected } else { EventKind::Valid };
    cluster.produce_events((0..40).map(|offset| (0, select_kind(offset))));
}

#[test]
fn reassigned_partitions_resume_at_the_committed_offsets() {
    assert_recovers_from(AfterCommit, FaultKind::Revoke, RecoveryCase { server_count: 1, expected_restart_count: 0 });
}

#[test]
fn partitions_move_to_another_worker_between_commits() {
    assert_recovers_from(
        AfterCommit,
        FaultKind::Rebalance,
        RecoveryCase { server_count: 2, expected_restart_count: 0 },
    );
}

#[test]
fn interrupted_commit_is_repeated_without_a_restart() {
    assert_recovers_from(
        BeforeCommit,
        FaultKind::Rebalance,
        RecoveryCase { server_count: 1, expected_restart_count: 0 },
    );
}

#[test]
fn commit_that_fails_before_taking_effect_loses_nothing() {
    assert_recovers_from(BeforeCommit, FaultKind::Fail, RecoveryCase { server_count: 1, expected_restart_count: 1 });
}

#[test]
fn commit_that_fails_after_taking_effect_duplicates_nothing() {
    assert_recovers_from(AfterCommit, FaultKind::Fail, RecoveryCase { server_count: 1, expected_restart_count: 1 });
}

#[test]
fn failed_poll_loses_nothing() {
    assert_recovers_from(Poll, FaultKind::Fail, RecoveryCase { server_count: 1, expected_restart_count: 1 });
}

#[test]
fn crash_with_an_open_transaction_duplicates_nothing() {
    assert_recovers_from(BeforeCommit, FaultKind::Crash, RecoveryCase { server_count: 2, expected_restart_count: 1 });
}

#[test]
fn worker_with_a_fenced_producer_restarts() {
    assert_recovers_from(Send, FaultKind::FenceProducer, RecoveryCase { server_count: 1, expected_restart_count: 1 });
}

#[test]
fn evicted_worker_discards_its_transaction_and_rejoins() {
    assert_recovers_from(Send, FaultKind::Evict, RecoveryCase { server_count: 2, expected_restart_count: 0 });
}

#[test]
fn rejected_record_is_skipped_or_dead_lettered() {
    for app in [Stateless, Stateful] {
        for error_mode in [TestErrorMode::Skip, TestErrorMode::DeadLetter] {
            let mut cluster = TestCluster::start(app, error_mode);
            produce_with_rejected_event(&mut cluster, 25);
            cluster.drain_and_verify();
        }
    }
}

#[test]
fn rejected_record_cancels_the_job_after_the_preceding_records() {
    let mut cluster = TestCluster::start(Stateless, TestErrorMode::Cancel);
    produce_with_rejected_event(&mut cluster, 25);
    let cancellation = cluster.wait_for_worker_exit().unwrap().unwrap();
    let expected_record = RecordCoordinates { partition: TopicPartition::new(INPUT_TOPIC, 0), offset: 25 };
    assert_eq!(cancellation.failed_record, Some(expected_record));
    cluster.assert_matches_model();
}

#[test]
fn deleted_state_store_is_restored_from_the_changelog() {
    let mut cluster = TestCluster::start(Stateful, TestErrorMode::Cancel);
    process_valid_events(&mut cluster);
    cluster.stop_server(0);
    cluster.delete_state_stores(0);
    cluster.start_server(0);
    process_valid_events(&mut cluster);
}

#[test]
fn stale_state_store_catches_up_with_the_changelog() {
    let mut cluster = TestCluster::start(Stateful, TestErrorMode::Cancel);
    process_valid_events(&mut cluster);
    for (previous_server, next_server) in [(0, 1), (1, 0)] {
        cluster.stop_server(previous_server);
        cluster.start_server(next_server);
        process_valid_events(&mut cluster);
    }
}

#[test]
fn offsets_of_a_later_epoch_fence_the_worker() {
    let mut cluster = TestCluster::start(Stateless, TestErrorMode::Cancel);
    cluster.stop_server(0);
    cluster.app.epoch = 2;
    cluster.start_server(1);
    process_valid_events(&mut cluster);
    cluster.stop_server(1);
    cluster.app.epoch = 1;
    cluster.start_server(0);
    std::assert_matches!(cluster.wait_for_worker_exit(), Err(JobError::Fenced(_)));
    cluster.assert_matches_model();
}

#[test]
fn timers_fire_again_after_an_interrupted_commit() {
    let mut cluster = TestCluster::start(StatefulWithTimer, TestErrorMode::Cancel);
    // The first commit contains the events, and its `Revoke` does not interrupt it. The `Rebalance` interrupts the
    // second commit, which contains the timer's output.
    cluster.schedule_fault(Aggregate, BeforeCommit, FaultKind::Revoke);
    cluster.schedule_fault(Aggregate, BeforeCommit, FaultKind::Rebalance);
    cluster.produce_events([(0, EventKind::Valid); 3]);
    cluster.drain_and_verify();
    assert_eq!(cluster.broker.count_pending_faults(), 0);
}

#[test]
fn timers_fire_after_a_partition_is_revoked_during_bisection() {
    let mut cluster = TestCluster::start(StatefulWithTimer, TestErrorMode::DeadLetter);
    cluster.start_server(1);
    cluster.wait_until_balanced();
    process_valid_events(&mut cluster);
    cluster.schedule_fault(Aggregate, Abort, FaultKind::Rebalance);
    cluster.produce_events([(ID_COUNT, EventKind::Rejected)]);
    cluster.drain_and_verify();
    process_valid_events(&mut cluster);
}

#[test]
fn rejection_is_forgotten_when_its_partition_is_revoked() {
    let mut cluster = TestCluster::start(Stateful, TestErrorMode::DeadLetter);
    cluster.start_server(1);
    cluster.wait_until_balanced();
    // An id's first event also starts its duration, which has no output for a rejection to apply to.
    cluster.produce_events([(0, EventKind::Valid)]);
    cluster.drain_and_verify();
    // The first abort splits the repartition batch, and the second one identifies the rejected event. The other
    // worker then commits only that event, and the partition moves back.
    cluster.schedule_fault(Aggregate, Abort, FaultKind::Revoke);
    cluster.schedule_fault(Aggregate, Abort, FaultKind::Rebalance);
    cluster.schedule_fault(Aggregate, AfterCommit, FaultKind::Rebalance);
    cluster.produce_events([(0, EventKind::Rejected), (0, EventKind::Valid), (0, EventKind::Valid)]);
    cluster.drain_and_verify();
}
