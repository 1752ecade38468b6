//! Exactly-once state: summaries match a reference model across crashes, rebalances, state loss and deploys.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::served::support::kafka::{KAFKA_TIMEOUT, build_client_config, run_kcat};
use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(summaries_match_the_model_across_crashes_rebalances_and_deploys);

const ID_COUNT: usize = 300;
const EVENTS_PER_ID: u64 = 60;
const ROUND_COUNT: usize = 6;

/// Returns events in random order and partitions, and each id's expected summary. A completing event
/// has its id's latest timestamp.
fn generate_shuffled_events(random: &mut fastrand::Rng) -> (Vec<Value>, BTreeMap<String, SumSummary>) {
    let (mut events, mut model) = (Vec::new(), BTreeMap::new());
    for id in (0..ID_COUNT).map(|id| id.to_string()) {
        let (completes, mut total) = (random.u8(..4) > 0, 0);
        for timestamp in 1..=EVENTS_PER_ID {
            let n = random.i64(-1000..1000);
            total += n;
            let event = build_sum_event(&id, n, timestamp as i64, completes && timestamp == EVENTS_PER_ID);
            events.push(build_record_in_partition(random.u32(..8), &event));
        }
        model.insert(id, SumSummary::new(if completes { "completed" } else { "open" }, EVENTS_PER_ID, total));
    }
    random.shuffle(&mut events);
    (events, model)
}

fn summaries_match_the_model_across_crashes_rebalances_and_deploys(backend: Backend) {
    let mut random = fastrand::Rng::with_seed(6);
    let (events, model) = generate_shuffled_events(&mut random);
    let mut server = TestServer::start_new(backend);
    server.assert_success("kafka topics create --topic=@in --partitions=8");
    let mut app = build_summing_app(CANCEL_MODE);
    app["settings"]["parallelism"] = json!(if backend == Backend::Kafka { 1 } else { 2 });
    server.apply_app(&app);

    let mut peer = None;
    for (round, events) in events.chunks(events.len() / ROUND_COUNT).enumerate() {
        let get_aggregated_count = || server.get_job()["contexts"]["read"].as_u64().unwrap();
        let initial_count = get_aggregated_count();
        let (first_events, remaining_events) = events.split_at(100);
        server.produce_records("@in", first_events);
        wait_until("the job to make progress", || (get_aggregated_count() > initial_count).then_some(()));
        server.produce_records("@in", remaining_events);
        // The delay spans the commit interval (100 ms), so the fault occurs at a random point between two commits.
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        match (round, backend) {
            (1, Backend::Kafka) => {
                peer = Some(server.start_peer());
                server.broker().unwrap().wait_for_member_count(2);
            }
            (2, Backend::Kafka) => peer.take().unwrap().stop(),
            (3, _) => {
                app["description"] = json!("another version");
                server.apply_app(&app);
            }
            (4, _) => {
                server.stop();
                server.delete_state_directory();
                server.start(json!({}));
            }
            _ => {
                server.kill();
                server.start(json!({}));
            }
        }
    }
    assert_eq!(server.wait_for_last_summaries(), model);
    assert_eq!(server.get_job()["contexts"]["delivered"], events.len());
    for (id, summaries) in server.consume_summaries_by_id() {
        assert!(summaries.iter().map(|summary| summary.count).eq(1..=EVENTS_PER_ID), "{id}: {summaries:?}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn state_restore_waits_for_an_open_changelog_transaction() {
    let mut server = TestServer::start_new(Backend::Kafka);
    let mut app = build_summing_app(CANCEL_MODE);
    // A second worker could cause a rebalance, and therefore a state restore, at any time.
    app["settings"]["parallelism"] = json!(1);
    server.apply_app(&app);
    let ListedTopic { name: changelog, partition_count } = server.list_internal_topics("changelog").remove(0);
    let zombie_producer: BaseProducer = build_client_config().set("transactional.id", &changelog).create().unwrap();
    zombie_producer.init_transactions(KAFKA_TIMEOUT).unwrap();
    zombie_producer.begin_transaction().unwrap();
    for partition in 0..partition_count as i32 {
        let record = BaseRecord::to(&changelog).partition(partition).key("\u{1}a").payload("never committed");
        zombie_producer.send(record).unwrap();
    }
    zombie_producer.flush(KAFKA_TIMEOUT).unwrap();
    server.produce_events(&[build_sum_event("a", 1, 0, false)]);
    server.wait_for_zero_lag();

    server.stop();
    server.delete_state_directory();
    server.start(json!({}));
    server.produce_events(&[build_sum_event("a", 10, 0, false)]);
    server.wait_for_read_count(2);
    let job = wait_until("the job to report the state restore", || {
        Some(server.get_job()).filter(|job| job["error"].to_string().contains("restored from the changelog"))
    });
    assert_eq!([&job["state"], &job["contexts"]["read"]], [&json!("RESTARTING"), &json!(1)]);
    zombie_producer.abort_transaction(KAFKA_TIMEOUT).unwrap();
    assert_eq!(server.wait_for_last_summaries()["a"], SumSummary::new("open", 2, 11));
}

#[test]
#[ignore = "needs Kafka"]
fn timer_that_expires_during_downtime_fires_once_after_the_backlog() {
    const DELAY_MS: i64 = 6000;
    let mut server = TestServer::start_new(Backend::Kafka);
    let mut app = build_summing_app(CANCEL_MODE);
    get_first_operation(&mut app)["emit"] = json!("completed");
    get_first_operation(&mut app)["conditions"]["delay"] = json!(DELAY_MS);
    server.apply_app(&app);
    server.produce_events(&[build_sum_event("a", 1, 0, true)]);
    server.wait_for_zero_lag();
    server.kill();
    let deadline_ms = now_ms() + DELAY_MS;
    // The backlog's event timestamps are far later than the completing event's. If the timer fired before the
    // backlog was read, these events would start a new summary instead of updating the first one.
    let backlog = format!("{}\n", build_sum_event("a", 1, 9_000_000, false)).repeat(5000);
    run_kcat(&["-P", "-t", &server.expand_topic_prefix("@in")], backlog);
    wait_until("the delay to expire", || (now_ms() > deadline_ms).then_some(()));

    server.start(json!({}));
    wait_until("the summary", || server.consume_summaries_by_id().remove("a"));
    assert_eq!(server.wait_for_zero_lag()["contexts"]["read"], 5001);
    assert_eq!(server.consume_summaries_by_id()["a"], [SumSummary::new("completed", 5001, 5001)]);
}

#[test]
#[ignore = "needs Kafka"]
fn only_the_summary_rejected_by_the_broker_is_dead_lettered() {
    let server = TestServer::start_new(Backend::Kafka);
    let mut app = build_summing_app(DLQ_MODE);
    app["egresses"][0]["transformer"] = build_inline_jslt(r#"{"padding": $kafka.key, * : .}"#);
    server.apply_app(&app);
    let broker = server.broker().unwrap();
    broker.set_topic_config(&server.expand_topic_prefix("@out"), "max.message.bytes", "10000");
    let incompressible_key = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(20_000));
    let mut events = vec![build_record_in_partition(0, &build_sum_event("a", 1, 0, false)); 4];
    events[2]["key"] = json!(incompressible_key);
    server.produce_records("@in", &events);
    server.wait_for_zero_lag();
    assert_eq!(
        server.consume_summaries_by_id()["a"],
        [1, 2, 4].map(|count| SumSummary::new("open", count, count as i64))
    );
    let [dead_letter] = server.consume_records("@dlq").try_into().unwrap();
    assert_eq!(
        ["stage", "offset", "summary"].map(|name| get_error_header(&dead_letter, name)),
        ["deliver", "2", "open"]
    );
    assert_contains(dead_letter["value"].as_str().unwrap(), r#""count":3"#);
}

#[test]
fn commit_within_a_repartition_batch_counts_each_event_once() {
    let server = TestServer::start_new(Backend::Embedded);
    let mut app = build_summing_app(CANCEL_MODE);
    // The selector runs `iterations` squared loop steps per event, so that the 300 events of one repartition batch
    // take longer than the commit interval (100 ms). A release build is faster, so it needs more steps.
    let iterations = if cfg!(debug_assertions) { 150 } else { 700 };
    get_first_operation(&mut app)["outSelector"] = build_inline_jslt(&format!(
        "let n = .sum let list = {} sum([for ($list) sum([for ($list) . + $n])]) > 0",
        json!(vec![1; iterations])
    ));
    server.apply_app(&app);
    server.produce_events(&vec![build_sum_event("a", 1, 0, false); 300]);
    server.wait_for_zero_lag();
    assert!(server.consume_summaries_by_id()["a"].iter().map(|summary| summary.count).eq(1..=300));
}
