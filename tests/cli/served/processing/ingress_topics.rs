//! Ingress topics and partitions, and how a job handles their creation, deletion and retention.

use serde_json::{Value, json};

use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(
    topics_are_routed_to_their_ingress_and_only_listed_partitions_are_read,
    topic_pattern_discovers_new_topics_and_excludes_internal_ones,
    restore_rewinds_topics_discovered_after_the_savepoint,
    events_deleted_by_retention_are_reported,
    recreated_topic_is_read_once_from_the_beginning,
    lag_is_reported_in_records_and_seconds,
);

/// Replaces the `topic` of `app`'s first ingress with the entries of `keys`.
pub fn with_ingress_topics(mut app: Value, keys: Value) -> Value {
    let ingress = app["ingresses"][0].as_object_mut().unwrap();
    ingress.remove("topic");
    ingress.extend(keys.as_object().unwrap().clone());
    app
}

impl TestServer {
    /// Produces each `(partition, number)` pair to `topic`.
    #[track_caller]
    pub fn produce_numbers(&self, topic: &str, numbers: &[(u32, u64)]) {
        let build_record = |&(partition, n): &(u32, u64)| build_record_in_partition(partition, &json!(n));
        self.produce_records(topic, &Vec::from_iter(numbers.iter().map(build_record)));
    }

    /// Returns the numbers in `@out`, sorted.
    #[track_caller]
    pub fn consume_sorted_numbers(&self) -> Vec<u64> {
        let parse_number = |value: &Value| value.as_str().unwrap().parse::<u64>().unwrap();
        let mut numbers = Vec::from_iter(self.consume_values("@out").iter().map(parse_number));
        numbers.sort_unstable();
        numbers
    }
}

fn topics_are_routed_to_their_ingress_and_only_listed_partitions_are_read(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = with_ingress_topics(build_passthrough_app(CANCEL_MODE), json!({"topics": ["@a", "@b"]}));
    app["ingresses"].as_array_mut().unwrap().push(json!({
        "uid": "I2", "type": "kafka", "topic": "@c", "partitions": [1, 4], "transformer": build_inline_jslt(". * 10"),
    }));
    server.produce_numbers("@c", &[(0, 3), (1, 4), (2, 5), (3, 6)]);
    server.write_app("app", &app);
    let apply = "processing-app apply --name=app --directory=app";
    server.assert_failure(apply, 1, "partition 4, but topic \"@c\" has only 0 to 3");

    app["ingresses"][1]["partitions"] = json!([1, 3]);
    server.apply_app(&app);
    server.produce_lines("@a", "1");
    server.produce_lines("@b", "2");
    server.wait_for_read_count(4);
    assert_eq!(server.wait_for_zero_lag()["partitions"].as_array().unwrap().len(), 10);
    assert_eq!(server.consume_sorted_numbers(), [1, 2, 40, 60]);

    // A reset does not affect unlisted partitions, so a later version reads them from the beginning.
    server.assert_success("processing-jobs reset --name=app --to=latest");
    app["ingresses"][1]["partitions"] = Value::Null;
    server.apply_app(&app);
    server.wait_for_read_count(6);
    assert_eq!(server.consume_sorted_numbers(), [1, 2, 30, 40, 50, 60]);
}

fn topic_pattern_discovers_new_topics_and_excludes_internal_ones(backend: Backend) {
    let server = TestServer::start_new(backend);
    let cluster = server.get_cluster_name();
    let keys = json!({"topicPattern": format!("@in-[a-z]|{cluster}[.].*"), "startFrom": "latest"});
    server.write_app("app", &with_ingress_topics(build_summing_app(CANCEL_MODE), keys));
    let applied = server.assert_success("processing-app apply --name=app --directory=app");
    assert_contains(&applied.stderr, "`topicPattern`");
    assert_contains(&applied.stderr, "RUNNING");

    let produce_event = |topic, n: i64| server.produce_lines(topic, build_sum_event("a", n, 0, false).to_string());
    for (topic, n) in [("@in-a", 1), ("@in-b", 10), ("@in-bb", 100), ("@x@in-b", 100)] {
        produce_event(topic, n);
    }
    server.wait_for_read_count(2);
    assert_eq!(server.wait_for_last_summaries()["a"], SumSummary::new("open", 2, 11));
    assert!(!server.read_log().contains("restarting"));

    // `startFrom` applies only to the first start, not to a topic created while the job is stopped.
    server.assert_success("processing-jobs cancel --name=app");
    server.assert_success("kafka topics delete --topic=@in-a");
    produce_event("@in-c", 1000);
    let deployed = server.assert_success("processing-app deploy --name=app");
    assert_contains(&deployed.stderr, "1 event is waiting.");
    assert_eq!(server.wait_for_last_summaries()["a"], SumSummary::new("open", 3, 1011));
}

fn restore_rewinds_topics_discovered_after_the_savepoint(backend: Backend) {
    let server = TestServer::start_new(backend);
    let produce_event = |topic, n: i64| server.produce_lines(topic, build_sum_event("a", n, 0, false).to_string());
    produce_event("@in-a", 1);
    server.apply_app(&with_ingress_topics(build_summing_app(CANCEL_MODE), json!({"topicPattern": "@in-.*"})));
    server.wait_for_zero_lag();
    let location = server.assert_success("processing-jobs savepoint --name=app").stdout;
    produce_event("@in-b", 10);
    server.assert_success("processing-app deploy --name=app");
    server.wait_for_zero_lag();
    server.assert_success(&format!("processing-jobs restore --name=app --to=earliest --location={location}"));
    server.wait_for_zero_lag();
    let summaries = [SumSummary::new("open", 1, 1), SumSummary::new("open", 2, 11), SumSummary::new("open", 2, 11)];
    assert_eq!(server.consume_summaries_by_id()["a"], summaries);
}

fn events_deleted_by_retention_are_reported(backend: Backend) {
    let mut server = TestServer::new(backend);
    server.start(json!({"topics": {"retention": "1h"}}));
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    server.assert_success("processing-jobs reset --name=app --to=earliest");
    server.assert_success("processing-jobs cancel --name=app");
    let build_expired_record = |n: u64| json!({"partition": 0, "timestamp": 1000, "value": n.to_string()});
    server.produce_records("@in", &[1, 2, 3].map(build_expired_record));
    if let Some(broker) = server.broker() {
        broker.delete_records(&server.expand_topic_prefix("@in"), 3);
    }
    wait_until("the missed events to be reported", || (server.get_job()["missed"] == 3).then_some(()));

    server.produce_numbers("@in", &[(0, 4)]);
    server.assert_success("processing-jobs resume --name=app");
    server.wait_for_read_count(1);
    assert_eq!(server.consume_sorted_numbers(), [4]);
    assert_contains(&server.read_log(), "removed 3 events");
    let job_table = server.assert_success("processing-jobs list").stdout;
    assert_contains(&job_table, "removed 3 events");
}

fn recreated_topic_is_read_once_from_the_beginning(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    server.produce_numbers("@in", &[(0, 1)]);
    server.wait_for_read_count(1);
    // The new partition is already longer than the old one, so the committed offset is in range.
    server.assert_success("kafka topics delete --topic=@in");
    server.produce_numbers("@in", &[(0, 2), (0, 3), (1, 4)]);
    wait_until("the job to detect the recreated topic", || {
        let log = server.read_log();
        log.contains("deleted and recreated").then_some(())
    });
    server.wait_for_read_count(4);
    server.wait_for_zero_lag();
    assert_eq!(server.consume_sorted_numbers(), [1, 2, 3, 4]);
}

fn lag_is_reported_in_records_and_seconds(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    let build_aged_record =
        |age_minutes: i64, value| json!({"partition": 2, "timestamp": now_ms() - age_minutes * 60_000, "value": value});
    server
        .produce_records("@in", &[build_aged_record(600, "1"), build_aged_record(60, "x"), build_aged_record(0, "2")]);
    server.wait_for_job_state("CANCELED");
    let job = wait_until("the lag", || {
        Some(server.get_job())
            .filter(|job| job["lag"] == 2 && job["lagSeconds"].as_u64() < Some(7200) && job["lagSeconds"].is_u64())
    });
    assert!(job["lagSeconds"].as_u64() >= Some(3600), "{job}");
    assert_eq!(job["partitions"][2]["lagSeconds"], job["lagSeconds"]);
    assert_eq!(job["partitions"][0]["lagSeconds"], 0);
    server.assert_success("processing-jobs resume --name=app --skip-failed");
    assert_eq!(server.wait_for_zero_lag()["lagSeconds"], 0);
}
