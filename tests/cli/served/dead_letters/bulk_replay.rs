//! Dead letters in bulk, as after an upstream schema change.

use std::time::Instant;

use serde_json::json;

use super::{get_column, get_count};
use crate::served::support::*;

on_both_brokers!(each_dead_letter_is_delivered_once_despite_a_crash_and_concurrent_replays);

/// Of every 30 events, one has a non-numeric `total`, one a null `customer` and one an unknown `currency`.
fn build_event_line(n: u64) -> String {
    let mut event = json!({"n": n, "total": 5, "customer": "c", "currency": "EUR"});
    match n % 30 {
        0 => event["total"] = json!("5,00"),
        10 => event["customer"] = json!(null),
        20 => event["currency"] = json!("XTS"),
        _ => {}
    }
    format!("{event}\n")
}

const STRICT_TRANSFORMER: &str = r#"let total = number(.total)
if (.currency != "EUR") error("unknown currency")
else {"n": .n, "total": $total}"#;

fn each_dead_letter_is_delivered_once_despite_a_crash_and_concurrent_replays(backend: Backend) {
    let event_count: u64 = std::env::var("MILLRACE_TEST_EVENTS").map_or(12_000, |text| text.parse().unwrap());
    let failed_count = event_count.div_ceil(10);
    let mut server = TestServer::start_new(backend);
    let mut app = build_passthrough_app(DLQ_MODE);
    app["egresses"][0]["transformer"] = json!({"type": "jslt-file", "filename": "order.jslt"});
    app["ingresses"][0]["schema"] = json!("order.json");
    server.write_file("app/order.jslt", STRICT_TRANSFORMER);
    server.write_file("app/order.json", r#"{"properties": {"customer": {"type": "string"}}}"#);
    server.apply_app(&app);
    server.assert_success_with_input(
        "kafka producer-json --topic=@in --key=.n",
        String::from_iter((0..event_count).map(build_event_line)),
    );
    assert_eq!(
        server.wait_for_read_count(event_count),
        OutcomeCounts { delivered: event_count - failed_count, dead_lettered: failed_count, ..Default::default() }
    );

    let started = Instant::now();
    let causes = server.run_dead_letters_command("summary")["causes"].take();
    eprintln!("the first summary of {failed_count} dead letters took {:?}", started.elapsed());
    let mut codes = get_column(&causes, "code").as_array().unwrap().clone();
    codes.sort_by_key(ToString::to_string);
    assert_eq!(codes, ["bad-value", "schema-violation", "script-error"]);
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: failed_count, ..Default::default() });

    // The loop iterations of all replays add up to a fixed total, so the replay is still running when the server
    // is killed. A release build evaluates scripts faster, so it needs more of them.
    let iterations = if cfg!(debug_assertions) { 4_000_000 } else { 80_000_000 } / failed_count;
    let slow_transformer =
        format!("let n = .n {{\"n\": if (sum([for ({}) . + $n]) > 0) $n}}", json!(vec![1; iterations as usize]));
    server.write_file("app/order.jslt", slow_transformer);
    server.write_file("app/order.json", "{}");
    server.apply_app(&app);

    let consumer = server.spawn_consumer("--topic=@out");
    let spawn_replay = |server: &TestServer| server.spawn_command("dead-letters replay --name=app --output=json");
    let mut replays = [spawn_replay(&server), spawn_replay(&server)];
    consumer.stdout.read_line();
    server.kill();
    for replay in &mut replays {
        assert_eq!(replay.process.wait_for_exit(), Some(1), "the replay finished before the server was killed");
    }
    server.start(json!({}));
    let reports = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| server.run_dead_letters_command("replay"))).map(|replay| replay.join().unwrap())
    });
    for report in reports {
        assert_eq!(
            get_count(&report, "delivered") + get_count(&report, "alreadyResolved"),
            get_count(&report, "selected"),
            "{report}"
        );
    }

    assert_eq!(server.resolve_dead_letters("replay"), json!({}));
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { replayed: failed_count, ..Default::default() });
    let numbers =
        server.consume_records("@out").into_iter().map(|record| record["key"].as_str().unwrap().parse().unwrap());
    let mut numbers: Vec<u64> = numbers.collect();
    numbers.sort_unstable();
    assert!(numbers.iter().copied().eq(0..event_count), "{} outputs", numbers.len());
    assert_eq!(server.consume_records("@in").len() as u64, event_count);
    assert_eq!(
        server.wait_for_read_count(event_count),
        OutcomeCounts { delivered: event_count - failed_count, dead_lettered: failed_count, ..Default::default() }
    );

    // The local dead letter index is rebuilt from the topics.
    server.stop();
    server.delete_state_directory();
    server.start(json!({}));
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { replayed: failed_count, ..Default::default() });
}

#[test]
#[ignore = "needs Kafka"]
fn two_servers_replay_each_dead_letter_once() {
    const EVENT_COUNT: u64 = 2000;
    let server = TestServer::start_new(Backend::Kafka);
    let peer = server.start_peer();
    super::apply_doubling_app(&server);
    let events = (0..EVENT_COUNT).map(|m| format!("{}\n", json!({"n": "x", "m": m})));
    server.assert_success_with_input("kafka producer-json --topic=@in --key=.m", String::from_iter(events));
    server.wait_for_read_count(EVENT_COUNT);
    let delivered = std::thread::scope(|scope| {
        let replays =
            [&server, &peer].map(|server| scope.spawn(|| server.run_dead_letters_command(r#"replay --fix={"n":.m}"#)));
        replays.map(|replay| get_count(&replay.join().unwrap(), "delivered"))
    });
    assert_eq!(delivered.iter().sum::<u64>(), EVENT_COUNT);
    for queried_server in [&server, &peer] {
        assert_eq!(
            queried_server.get_resolution_counts(),
            ResolutionCounts { replayed: EVENT_COUNT, ..Default::default() }
        );
    }
    assert_eq!(server.consume_records("@out").len() as u64, EVENT_COUNT);
}

#[test]
fn record_error_logging_is_rate_limited() {
    const EVENT_COUNT: u64 = 20_000;
    let mut server = TestServer::start_new(Backend::Embedded);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    server.produce_lines("@in", "broken\n".repeat(EVENT_COUNT as usize));
    assert_eq!(
        server.wait_for_read_count(EVENT_COUNT),
        OutcomeCounts { dead_lettered: EVENT_COUNT, ..Default::default() }
    );
    server.stop();

    let log = server.read_log();
    let logged_count = log.matches("sent to the dead-letter queue").count() as u64;
    let suppressed_counts = log.lines().filter_map(|line| {
        let (prefix, _) = line.split_once(" more events failed")?;
        prefix.rsplit(' ').next()?.parse::<u64>().ok()
    });
    assert_eq!(logged_count + suppressed_counts.sum::<u64>(), EVENT_COUNT);
    assert!(log.lines().count() < 200, "{log}");
}
