//! Random scripts of faults, restarts and events. A seed determines the script, but not the thread schedule.
//!
//! `MILLRACE_TEST_SEED_COUNT` sets the number of seeds per test, and `MILLRACE_TEST_FIRST_SEED` the first of them.

use std::panic;

use fastrand::Rng;
use millrace::runtime::SubTopologyKind;

use crate::cluster::TestCluster;
use crate::model::{EventKind, TestApp, TestErrorMode};
use crate::scripted_broker::FaultKind::{Crash, Evict, Fail, FenceProducer, Rebalance, Revoke};
use crate::scripted_broker::InjectionPoint::{Abort, AfterCommit, BeforeCommit, Poll, Send};

const DEFAULT_SEED_COUNT: u64 = 4;
const ROUND_COUNT: usize = 12;
const MAX_EVENTS_PER_ROUND: usize = 30;
const ID_COUNT: i32 = 24;

#[derive(Clone, Copy, PartialEq)]
enum ServerSchedule {
    /// One of the two servers runs at a time.
    Alternating,
    Concurrent,
}

fn generate_event(random: &mut Rng) -> (i32, EventKind) {
    let kind = match random.u8(..40) {
        0 => EventKind::Rejected,
        1 | 2 => EventKind::Malformed,
        _ => EventKind::Valid,
    };
    (random.i32(0..ID_COUNT), kind)
}

fn run_simulation(app: TestApp, schedule: ServerSchedule, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut cluster = TestCluster::start(app, TestErrorMode::DeadLetter);
    if schedule == ServerSchedule::Concurrent {
        cluster.start_server(1);
    }
    let mut server_index = 0;
    for _ in 0..ROUND_COUNT {
        let earlier_fault_count = cluster.broker.count_pending_faults();
        for _ in 0..random.usize(1..=2) {
            let is_aggregate = app != TestApp::Stateless && random.u8(..3) > 0;
            cluster.schedule_fault(
                if is_aggregate { SubTopologyKind::Aggregate } else { SubTopologyKind::Ingest },
                random.choice([Poll, Send, BeforeCommit, AfterCommit, Abort]).unwrap(),
                random.choice([Revoke, Rebalance, Evict, FenceProducer, Fail, Crash]).unwrap(),
            );
        }
        let event_count = random.usize(1..=MAX_EVENTS_PER_ROUND);
        cluster.produce_events((0..event_count).map(|_| generate_event(&mut random)));
        // The next round starts while the workers are still recovering.
        cluster.wait_until("the faults are injected or the input is processed", || {
            cluster.broker.count_pending_faults() <= earlier_fault_count || cluster.is_drained()
        });
        if random.u8(..4) == 0 {
            cluster.stop_server(server_index);
            if random.bool() {
                cluster.delete_state_stores(server_index);
            }
            let other_index = 1 - server_index;
            cluster.start_server(if schedule == ServerSchedule::Alternating { other_index } else { server_index });
            server_index = other_index;
        }
    }
    cluster.drain_and_verify();
}

fn run_seeds(app: TestApp, schedule: ServerSchedule) {
    let read_variable = |name, default| std::env::var(name).map_or(default, |value| value.parse().expect(name));
    let first_seed: u64 = read_variable("MILLRACE_TEST_FIRST_SEED", 0);
    for seed in first_seed..first_seed + read_variable("MILLRACE_TEST_SEED_COUNT", DEFAULT_SEED_COUNT) {
        let result = panic::catch_unwind(|| run_simulation(app, schedule, seed));
        assert!(
            result.is_ok(),
            "seed {seed} failed; rerun it with MILLRACE_TEST_FIRST_SEED={seed} MILLRACE_TEST_SEED_COUNT=1"
        );
    }
}

#[test]
fn stateless_app_is_exactly_once_on_alternating_servers() {
    run_seeds(TestApp::Stateless, ServerSchedule::Alternating);
}

#[test]
fn stateless_app_is_exactly_once_on_concurrent_servers() {
    run_seeds(TestApp::Stateless, ServerSchedule::Concurrent);
}

#[test]
fn stateful_app_is_exactly_once_on_alternating_servers() {
    run_seeds(TestApp::Stateful, ServerSchedule::Alternating);
}

#[test]
fn stateful_app_is_exactly_once_on_concurrent_servers() {
    run_seeds(TestApp::Stateful, ServerSchedule::Concurrent);
}
