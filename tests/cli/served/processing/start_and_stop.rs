//! `startFrom` and `stopAt`. An `@` in a topic or group name expands to the test's unique prefix.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::served::support::kafka::{KAFKA_TIMEOUT, build_client_config, run_kcat};
use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(
    each_start_from_resolves_to_offsets,
    latest_is_resolved_by_the_first_deploy_that_reads_a_topic,
    a_job_finishes_at_stop_at_and_stays_finished,
    a_job_runs_until_a_future_stop_timestamp,
    a_job_with_contexts_finishes_after_its_delays,
    dead_letters_of_a_finished_job_are_replayed_through_their_ingress,
    a_replay_on_a_finished_job_fires_timers_and_reads_no_new_input,
);

fn build_bounded_app(key: &str, bound: Value) -> Value {
    let mut app = build_passthrough_app(CANCEL_MODE);
    app["ingresses"][0][key] = bound;
    app
}

fn build_offsets(by_partition: Value) -> Value {
    json!({"offsets": {"@in": by_partition}})
}

fn build_record(partition: u32, timestamp: i64, number: u64) -> Value {
    json!({"partition": partition, "timestamp": timestamp, "value": number.to_string()})
}

fn each_start_from_resolves_to_offsets(backend: Backend) {
    let server = TestServer::start_new(backend);
    let time_ms = now_ms() - 60_000;
    let events = [(0, 1), (0, 2), (0, 3), (1, 4)]
        .map(|(partition, number)| build_record(partition, time_ms + number as i64, number));
    server.produce_records("@in", &events);
    let iso_timestamp = jiff::Timestamp::from_millisecond(time_ms + 3).unwrap();
    for (start, expected_backlog) in [
        (json!("earliest"), 4),
        (json!("latest"), 0),
        (json!({"timestamp": time_ms + 2}), 3),
        (json!({"timestamp": iso_timestamp}), 2),
        (build_offsets(json!({"0": 3})), 1),
        (json!({"group": "@nobody", "fallback": "earliest"}), 4),
        (json!({"group": "@nobody", "fallback": "latest"}), 0),
    ] {
        server.write_app("app", &build_bounded_app("startFrom", start.clone()));
        let dry_run = server.run_json_command(&format!("{APPLY_COMMAND} --dry-run"));
        assert_eq!(dry_run["deployed"]["waiting"], expected_backlog, "{start}");
    }
    for (start, fragment) in [
        (build_offsets(json!({"0": 4})), "offset 4"),
        (build_offsets(json!({"4": 0})), "partition 4"),
        (json!({"group": "@nobody"}), "offset for @in partition 0"),
    ] {
        server.write_app("app", &build_bounded_app("startFrom", start));
        server.assert_failure(APPLY_COMMAND, 1, fragment);
    }
    assert_eq!(server.run_json_command("processing-app list")["apps"], json!([]));

    server.write_app("app", &build_bounded_app("startFrom", build_offsets(json!({"0": 2}))));
    assert_contains(&server.assert_success(APPLY_COMMAND).stderr, "2 events");
    server.wait_for_zero_lag();
    assert_eq!(server.consume_sorted_numbers(), [3, 4]);
}

fn latest_is_resolved_by_the_first_deploy_that_reads_a_topic(backend: Backend) {
    let mut server = TestServer::start_new(backend);
    server.produce_numbers("@in", &[(0, 1)]);
    server.produce_numbers("@second", &[(0, 2)]);
    let mut app = build_bounded_app("startFrom", json!("latest"));
    server.apply_app(&app);
    // No offset is committed yet. Neither a restart nor a redeploy may resolve `latest` again.
    server.assert_success("processing-app undeploy --name=app");
    server.produce_numbers("@in", &[(0, 3), (1, 4)]);
    server.start(json!({}));
    let second_ingress = json!({"uid": "I2", "type": "kafka", "topic": "@second", "startFrom": "latest"});
    app["ingresses"].as_array_mut().unwrap().push(second_ingress);
    server.apply_app(&app);
    server.produce_numbers("@second", &[(0, 5)]);
    server.wait_for_zero_lag();
    assert_eq!(server.consume_sorted_numbers(), [3, 4, 5]);

    if let Some(broker) = server.broker() {
        broker.increase_partitions(&server.expand_topic_prefix("@in"), 5);
        wait_until("the new partition", || {
            let metadata = run_kcat(&["-L", "-t", &server.expand_topic_prefix("@in")], "");
            metadata.contains("5 partitions").then_some(())
        });
        run_kcat(&["-P", "-t", &server.expand_topic_prefix("@in"), "-p", "4"], "6");
        server.wait_for_read_count(4);
        assert_eq!(server.consume_sorted_numbers(), [3, 4, 5, 6]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_job_starts_from_the_offsets_of_another_consumer_group() {
    let server = TestServer::start_new(Backend::Kafka);
    server.produce_numbers("@in", &[(0, 1), (0, 2), (1, 3)]);
    let (group, topic) = (server.expand_topic_prefix("@old"), server.expand_topic_prefix("@in"));
    server.broker().unwrap().commit_offset(&group, &topic, 1);
    server.write_app("app", &build_bounded_app("startFrom", json!({"group": group})));
    server.assert_failure(APPLY_COMMAND, 1, "offset for @in partition 1");
    server.apply_app(&build_bounded_app("startFrom", json!({"group": group, "fallback": "latest"})));
    server.produce_numbers("@in", &[(1, 4)]);
    server.wait_for_zero_lag();
    assert_eq!(server.consume_sorted_numbers(), [2, 4]);
}

fn a_job_finishes_at_stop_at_and_stays_finished(backend: Backend) {
    let mut server = TestServer::start_new(backend);
    let time_ms = now_ms() - 60_000;
    let events = [(0, 1, 1), (0, 2, 2), (0, 9, 3), (0, 3, 4), (1, 4, 5)];
    server.produce_records(
        "@in",
        &events.map(|(partition, delta_ms, number)| build_record(partition, time_ms + delta_ms, number)),
    );
    let assert_finished_with = |server: &TestServer, expected_numbers: &[u64]| {
        let job = server.wait_for_job_state("FINISHED");
        assert_eq!((&job["lag"], &job["error"]), (&json!(0), &Value::Null));
        assert_eq!(server.consume_sorted_numbers(), expected_numbers);
    };
    server.apply_app(&build_bounded_app("stopAt", build_offsets(json!({"0": 1, "1": 0}))));
    assert_finished_with(&server, &[1]);
    server.apply_app(&build_bounded_app("stopAt", json!({"timestamp": time_ms + 9})));
    assert_finished_with(&server, &[1, 2, 5]);
    server.apply_app(&build_bounded_app("stopAt", json!("latest")));
    assert_finished_with(&server, &[1, 2, 3, 4, 5]);

    server.produce_numbers("@in", &[(2, 6)]);
    server.start(json!({}));
    for command in ["cancel", "resume"] {
        let result = server.assert_success(&format!("processing-jobs {command} --name=app"));
        assert_contains(&result.stderr, "FINISHED");
    }
    server.assert_success("processing-jobs savepoint --name=app");
    assert_finished_with(&server, &[1, 2, 3, 4, 5]);
    server.assert_success(&format!("processing-jobs reset --name=app --to={}", time_ms + 10));
    assert_finished_with(&server, &[1, 2, 3, 4, 5, 6]);

    // The job runs until the stop offset exists.
    server.apply_app(&build_bounded_app("stopAt", build_offsets(json!({"3": 1}))));
    assert_eq!(server.get_job()["state"], "RUNNING");
    server.produce_numbers("@in", &[(3, 7), (3, 8), (0, 9)]);
    assert_finished_with(&server, &[1, 2, 3, 4, 5, 6, 7]);
}

fn a_job_runs_until_a_future_stop_timestamp(backend: Backend) {
    let server = TestServer::start_new(backend);
    let time_ms = now_ms() + 1_800_000;
    server.apply_app(&build_bounded_app("stopAt", json!({"timestamp": time_ms})));
    let events = [(0, -1, 1), (0, 0, 2), (0, -1, 3), (1, -1, 4)];
    server.produce_records(
        "@in",
        &events.map(|(partition, delta_ms, number)| build_record(partition, time_ms + delta_ms, number)),
    );
    server.wait_for_read_count(2);
    assert_eq!(server.wait_for_zero_lag()["state"], "RUNNING");
    server.produce_records("@in", &[1, 2, 3].map(|partition| build_record(partition, time_ms, 5)));
    server.wait_for_job_state("FINISHED");
    assert_eq!(server.consume_sorted_numbers(), [1, 4]);
}

fn a_job_with_contexts_finishes_after_its_delays(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.produce_events(&[
        build_sum_event("a", 1, 0, true),
        build_sum_event("b", 2, 0, false),
        build_sum_event("a", 10, 0, false),
        build_sum_event("a", 100, 0, false),
    ]);
    let mut app = build_summing_app(CANCEL_MODE);
    app["ingresses"][0]["stopAt"] = build_offsets(json!({"0": 3}));
    get_first_operation(&mut app)["conditions"]["delay"] = json!("1s");
    server.apply_app(&app);
    server.wait_for_job_state("FINISHED");
    let summaries = server.wait_for_last_summaries();
    assert_eq!(summaries["a"], SumSummary::new("completed", 2, 11));
    assert_eq!(summaries["b"], SumSummary::new("open", 1, 2));
}

fn dead_letters_of_a_finished_job_are_replayed_through_their_ingress(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_passthrough_app(DLQ_MODE);
    app["ingresses"] = json!([
        {"uid": "I1", "type": "kafka", "topics": ["@a", "@b"], "stopAt": "latest"},
        {"uid": "I2", "type": "kafka", "topicPattern": "@in-.*", "stopAt": "latest",
         "transformer": build_inline_jslt("number(.) * 10")},
    ]);
    server.produce_lines("@b", "1");
    server.produce_lines("@in-c", "\"two\"");
    server.apply_app(&app);
    server.wait_for_job_state("FINISHED");
    server.assert_success("dead-letters replay --name=app --fix=2");
    assert_eq!(server.consume_sorted_numbers(), [1, 20]);

    app["ingresses"][1]["transformer"] = build_inline_jslt("0");
    server.write_app("app", &app);
    let diff = server.run_json_command("processing-app diff --name=app --directory=app");
    assert_eq!((&diff["events"], &diff["changedEvents"]), (&json!(2), &json!(1)));
}

fn a_replay_on_a_finished_job_fires_timers_and_reads_no_new_input(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.produce_events(&[build_sum_event("a", 1, 0, false), build_sum_event("a", "two", now_ms(), true)]);
    let mut app = build_summing_app(DLQ_MODE);
    app["ingresses"][0]["stopAt"] = json!({"timestamp": now_ms()});
    get_first_operation(&mut app)["conditions"]["delay"] = json!("1s");
    server.apply_app(&app);
    server.wait_for_job_state("FINISHED");
    // A new epoch would read this event, because its timestamp is before `stopAt`. An `@` in a topic or group name expands to the test's unique prefix.
    let late_event = build_sum_event("a", 100, 0, false).to_string();
    let late_event = json!({"partition": 0, "timestamp": now_ms() - 3_600_000, "value": late_event});
    server.produce_records("@in", &[late_event]);

    let outcome_counts = server.resolve_dead_letters(r#"replay --fix={"n":2,*:.}"#);
    assert_eq!(outcome_counts, json!({"delivered": 1}));
    assert_eq!(server.wait_for_job_state("FINISHED")["counters"]["read"], 2);
    assert_eq!(server.wait_for_last_summaries()["a"], SumSummary::new("completed", 2, 3));
}

#[test]
#[ignore = "needs Kafka"]
fn stop_at_ignores_transaction_markers_and_aborted_records() {
    let server = TestServer::start_new(Backend::Kafka);
    server.assert_success("kafka topics create --topic=@in");
    let (topic, time_ms) = (server.expand_topic_prefix("@in"), now_ms() - 60_000);
    let producer: BaseProducer = build_client_config().set("transactional.id", &topic).create().unwrap();
    producer.init_transactions(KAFKA_TIMEOUT).unwrap();
    let write_transaction = |partition, value: &str, should_commit: bool| {
        producer.begin_transaction().unwrap();
        let record = BaseRecord::<str, str>::to(&topic).partition(partition);
        producer.send(record.timestamp(time_ms).payload(value)).unwrap();
        producer.flush(KAFKA_TIMEOUT).unwrap();
        match should_commit {
            true => producer.commit_transaction(KAFKA_TIMEOUT).unwrap(),
            false => producer.abort_transaction(KAFKA_TIMEOUT).unwrap(),
        }
    };
    let assert_stops_with = |stop, expected_numbers: &[u64]| {
        server.apply_app(&build_bounded_app("stopAt", stop));
        assert_eq!(server.wait_for_job_state("FINISHED")["lag"], 0);
        assert_eq!(server.consume_sorted_numbers(), expected_numbers);
    };
    // The commit marker between these two records has a timestamp after `stopAt`. An `@` in a topic or group name expands to the test's unique prefix.
    write_transaction(0, "1", true);
    write_transaction(0, "2", true);
    assert_stops_with(json!({"timestamp": time_ms + 1}), &[1, 2]);
    write_transaction(0, "3", true);
    write_transaction(0, "0", false);
    write_transaction(1, "0", false);
    assert_stops_with(json!("latest"), &[1, 2, 3]);
}
