//! Delivery guarantees while servers crash, pause, join and leave.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};

use crate::served::support::kafka::run_kcat;
use crate::served::support::*;

on_both_brokers!(crashes_neither_lose_nor_duplicate_records);

const PARTITION_COUNT: u64 = 4;

/// One event in 100 of each partition lacks its closing brace.
fn is_malformed(n: u64) -> bool {
    n / PARTITION_COUNT % 100 == 99
}

fn build_event(n: u64) -> String {
    format!("{{\"n\":{n}{}", if is_malformed(n) { "" } else { "}" })
}

fn build_partition_lines(numbers: Range<u64>, partition: u64) -> String {
    numbers.filter(|n| n % PARTITION_COUNT == partition).map(|n| build_event(n) + "\n").collect()
}

fn produce_with_kcat(topic: &str, numbers: Range<u64>) {
    for partition in 0..PARTITION_COUNT {
        let arguments = ["-P", "-t", topic, "-p", &partition.to_string(), "-X", "enable.idempotence=true"];
        run_kcat(&arguments, build_partition_lines(numbers.clone(), partition));
    }
}

#[derive(serde::Deserialize)]
struct CommittedRecord {
    partition: u64,
    /// Epoch milliseconds.
    timestamp: i64,
    value: String,
}

/// Returns the committed records of `topic`. On Kafka, they are read with `kcat` instead of through the server.
fn consume_committed(server: &TestServer, topic: &str) -> Vec<CommittedRecord> {
    if server.broker().is_none() {
        let parse_fields = |record: Value| serde_json::from_value(record).unwrap();
        return server.consume_records(topic).into_iter().map(parse_fields).collect();
    }
    let isolation_level = "isolation.level=read_committed";
    let stdout = run_kcat(
        &["-C", "-e", "-q", "-t", &server.expand_topic_prefix(topic), "-X", isolation_level, "-f", "%p %T %s\n"],
        "",
    );
    let parse_fields = |line: &str| {
        let [partition, timestamp, value] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        CommittedRecord {
            partition: partition.parse().unwrap(),
            timestamp: timestamp.parse().unwrap(),
            value: value.to_owned(),
        }
    };
    stdout.lines().map(parse_fields).collect()
}

/// Asserts that each event is in the expected topic and partition once and in order, and checks the counters.
fn assert_exactly_once(server: &TestServer, event_count: u64) {
    let malformed_count = (0..event_count).filter(|&n| is_malformed(n)).count() as u64;
    assert_eq!(
        server.wait_for_read_count(event_count),
        OutcomeCounts {
            delivered: event_count - malformed_count,
            dead_lettered: malformed_count,
            ..Default::default()
        }
    );
    for (topic, expects_malformed) in [("@out", false), ("@dlq", true)] {
        // This command waits for open transactions to end. Without it, `kcat` would stop at the last stable offset.
        server.assert_success(&format!("kafka consumer-json --topic={topic} --until-end"));
        let mut expected: Vec<_> = (0..PARTITION_COUNT)
            .map(|first| {
                (first..event_count).step_by(PARTITION_COUNT as usize).filter(|&n| is_malformed(n) == expects_malformed)
            })
            .collect();
        for CommittedRecord { partition, value, .. } in consume_committed(server, topic) {
            assert_eq!(Some(value), expected[partition as usize].next().map(build_event), "{topic}");
        }
        assert_eq!(expected.into_iter().flatten().next(), None, "missing from {topic}");
    }
}

fn wait_for_progress(server: &TestServer) {
    let initial_count = server.get_read_count();
    wait_until("the job to make progress", || (server.get_read_count() > initial_count).then_some(()));
}

fn crashes_neither_lose_nor_duplicate_records(backend: Backend) {
    const EVENT_COUNT: u64 = 200_000;
    let mut server = TestServer::start_new(backend);
    server.assert_success("kafka topics create --topic=@in");
    match backend {
        Backend::Kafka => produce_with_kcat(&server.expand_topic_prefix("@in"), 0..EVENT_COUNT),
        Backend::Embedded => (0..PARTITION_COUNT).for_each(|partition| {
            let command = format!("kafka producer-json --topic=@in --partition={partition}");
            server.assert_success_with_input(&command, build_partition_lines(0..EVENT_COUNT, partition));
        }),
    }
    let mut app = build_passthrough_app(DLQ_MODE);
    app["settings"]["parallelism"] = json!(2);
    app["egresses"][0]["selector"] = build_slow_selector();
    server.apply_app(&app);

    let mut random = fastrand::Rng::with_seed(5);
    let mut kill_times_ms = Vec::new();
    for _ in 0..5 {
        wait_for_progress(&server);
        // The delay spans the commit interval (100 ms), so the crash occurs at a random point between two commits.
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
        server.kill();
        kill_times_ms.push(now_ms());
        server.start(json!({}));
    }
    assert_exactly_once(&server, EVENT_COUNT);

    // A dead letter's timestamp is its write time, so this proves that each of the six runs made progress.
    let get_run_index =
        |record: CommittedRecord| kill_times_ms.partition_point(|&kill_time_ms| kill_time_ms < record.timestamp);
    let run_indices = BTreeSet::from_iter(consume_committed(&server, "@dlq").into_iter().map(get_run_index));
    assert_eq!(Vec::from_iter(run_indices), [0, 1, 2, 3, 4, 5]);
}

/// Selects every event, slowly enough that the job is still running after five crashes.
fn build_slow_selector() -> Value {
    // Loop steps per event. A release build evaluates scripts faster, so it needs more of them.
    let iterations = if cfg!(debug_assertions) { 100 } else { 2000 };
    build_inline_jslt(&format!("let n = .n sum([for ({}) . + $n]) > 0", json!(vec![1; iterations])))
}

/// Runs `inject_faults` while events are produced, then checks the output through the server that it returns.
fn run_under_load(inject_faults: impl FnOnce(TestServer) -> TestServer) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    let server = TestServer::start_new(Backend::Kafka);
    let mut app = build_passthrough_app(DLQ_MODE);
    app["settings"]["parallelism"] = json!(1);
    app["egresses"][0]["selector"] = build_slow_selector();
    server.apply_app(&app);
    let (topic, event_count, done) = (server.expand_topic_prefix("@in"), AtomicU64::new(0), AtomicBool::new(false));
    let remaining_server = std::thread::scope(|scope| {
        let _done = SetOnDrop(&done);
        scope.spawn(|| {
            while !done.load(SeqCst) {
                let first = event_count.fetch_add(1000, SeqCst);
                produce_with_kcat(&topic, first..first + 1000);
            }
        });
        inject_faults(server)
    });
    assert_exactly_once(&remaining_server, event_count.into_inner());
}

/// Waits until the group has `member_count` members, and then for an output in every partition.
fn wait_for_rebalance(member_count: usize, server: &TestServer) {
    server.broker().unwrap().wait_for_member_count(member_count);
    let consumer = server.spawn_consumer("--topic=@out --envelope");
    let mut pending_partitions = Vec::from_iter(0..PARTITION_COUNT);
    while !pending_partitions.is_empty() {
        let record: Value = serde_json::from_str(&consumer.stdout.read_line()).unwrap();
        pending_partitions.retain(|partition| record["partition"] != *partition);
    }
}

#[test]
#[ignore = "needs Kafka and kcat"]
fn output_is_exactly_once_while_servers_join_leave_and_crash() {
    run_under_load(|mut first| {
        wait_for_rebalance(1, &first);
        let mut second = first.start_peer();
        wait_for_rebalance(2, &second);
        first.stop();
        wait_for_rebalance(1, &second);
        first.start(json!({}));
        wait_for_rebalance(2, &first);
        second.kill();
        wait_for_rebalance(1, &first);
        first
    });
}

#[test]
#[ignore = "needs Kafka and kcat"]
fn zombie_server_writes_no_duplicates_and_rejoins() {
    run_under_load(|mut zombie| {
        let mut successor = zombie.start_peer();
        wait_for_rebalance(2, &successor);
        zombie.process().send_signal("STOP");
        wait_for_rebalance(1, &successor);
        zombie.process().send_signal("CONT");
        wait_for_rebalance(2, &successor);
        successor.stop();
        wait_for_rebalance(1, &zombie);
        zombie
    });
}

#[test]
#[ignore = "needs Kafka and kcat"]
fn at_least_once_duplicates_but_never_loses_records_after_a_crash() {
    const EVENT_COUNT: u64 = 20_000;
    let mut server = TestServer::new(Backend::Kafka);
    server.start_with_flags(json!({}), "--instance-id=one");
    server.assert_success("kafka topics create --topic=@in");
    let mut app = build_passthrough_app(SKIP_MODE);
    app["settings"]["deliveryGuarantee"] = json!("AT_LEAST_ONCE");
    app["egresses"][0]["selector"] = build_slow_selector();
    server.write_app("app", &app);
    let applied = server.assert_success("processing-app apply --name=app --directory=app");
    assert_contains(&applied.stderr, "out\": AT_LEAST_ONCE");

    // A crash just after a commit causes no duplicate, so the server is killed repeatedly until a crash causes one.
    let mut event_count = 0;
    wait_until("a duplicate output", || {
        let consumer = server.spawn_consumer("--topic=@out");
        produce_with_kcat(&server.expand_topic_prefix("@in"), event_count..event_count + EVENT_COUNT);
        event_count += EVENT_COUNT;
        consumer.stdout.read_line();
        server.kill();
        server.start_with_flags(json!({}), "--instance-id=one");
        let valid_events = Vec::from_iter((0..event_count).filter(|&n| !is_malformed(n)).map(build_event));
        let valid_count = valid_events.len() as u64;
        assert_eq!(
            server.wait_for_read_count(event_count),
            OutcomeCounts { delivered: valid_count, skipped: event_count - valid_count, ..Default::default() }
        );
        let written = consume_committed(&server, "@out");
        let distinct = BTreeSet::from_iter(written.iter().map(|record| &record.value));
        assert_eq!(distinct, BTreeSet::from_iter(&valid_events));
        (written.len() > valid_events.len()).then_some(())
    });
}
