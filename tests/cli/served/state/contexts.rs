//! Contexts on a server: timers, errors, and the effect of deploys on summaries.

use serde_json::{Value, json};

use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(
    a_duration_with_out_of_order_events_is_emitted_once,
    timers_fire_once_without_further_input,
    a_summary_restored_after_a_crash_expires_once,
    a_timer_that_expired_during_an_outage_fires_after_the_backlog,
    a_failed_event_leaves_its_summary_unchanged,
    a_canceled_job_retries_or_skips_the_failed_event,
    events_before_a_malformed_one_are_aggregated_before_the_job_is_canceled,
    summaries_survive_an_increase_of_input_partitions,
    retention_does_not_delete_old_events_from_the_repartition_topic,
    dropping_summaries_requires_the_drop_state_flag,
);

fn a_duration_with_out_of_order_events_is_emitted_once(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_summing_app(CANCEL_MODE);
    *get_first_operation(&mut app) = json!({
        "uid": "O1", "type": "duration", "name": "took", "egressRefs": ["out"],
        "conditions": {"started": build_inline_jslt("not(.last)"), "completed": build_inline_jslt(".last")},
    });
    server.apply_app(&app);
    server.produce_records("@in", &[build_record_in_partition(3, &build_sum_event("a", 0, 4500, true))]);
    server.wait_for_zero_lag();
    assert_eq!(server.consume_values("@out"), [Value::Null; 0]);
    server.produce_records("@in", &[build_record_in_partition(1, &build_sum_event("a", 0, 1000, false))]);
    server.wait_for_zero_lag();
    let summary = concat!(
        r#"{"correlationId":"a","name":"took","timestamp":"1970-01-01T00:00:04.500Z","#,
        r#""started":"1970-01-01T00:00:01.000Z","completed":"1970-01-01T00:00:04.500Z","took":3500}"#
    );
    assert_eq!(server.consume_values("@out"), [summary]);
}

fn wait_for_summary_status(server: &TestServer, id: &str, status: &str) {
    wait_until(status, || (server.consume_summaries_by_id().get(id)?.last()?.status == status).then_some(()));
}

fn timers_fire_once_without_further_input(backend: Backend) {
    let mut server = TestServer::start_new(backend);
    let mut app = build_summing_app(CANCEL_MODE);
    get_first_operation(&mut app)["conditions"]["delay"] = json!(300);
    get_first_operation(&mut app)["expireAfter"] = json!("1s");
    get_first_operation(&mut app)["keepFor"] = json!(0);
    server.apply_app(&app);
    server.produce_events(&[build_sum_event("done", 1, 0, true), build_sum_event("idle", 2, 0, false)]);
    wait_for_summary_status(&server, "done", "completed");
    wait_for_summary_status(&server, "idle", "expired");

    server.kill();
    server.start(json!({}));
    server.produce_events(&[build_sum_event("later", 3, 0, false)]);
    wait_for_summary_status(&server, "later", "expired");
    // Both summaries have been deleted by now, so these events start new ones.
    server.produce_events(&[build_sum_event("done", 10, 0, false), build_sum_event("idle", 20, 0, false)]);
    server.wait_for_zero_lag();
    let history = server.consume_summaries_by_id();
    assert_eq!(
        history["done"][..3],
        [SumSummary::new("open", 1, 1), SumSummary::new("completed", 1, 1), SumSummary::new("open", 1, 10)]
    );
    assert_eq!(
        history["idle"][..3],
        [SumSummary::new("open", 1, 2), SumSummary::new("expired", 1, 2), SumSummary::new("open", 1, 20)]
    );
}

fn a_summary_restored_after_a_crash_expires_once(backend: Backend) {
    let mut server = TestServer::start_new(backend);
    let mut app = build_summing_app(CANCEL_MODE);
    get_first_operation(&mut app)["expireAfter"] = json!("1h");
    server.apply_app(&app);
    server.produce_events(&[build_sum_event("a", 1, 0, false)]);
    server.wait_for_zero_lag();
    server.kill();
    server.start(json!({}));
    get_first_operation(&mut app)["expireAfter"] = json!(1);
    server.apply_app(&app);
    wait_for_summary_status(&server, "a", "expired");
    server.produce_events(&[build_sum_event("b", 1, 0, false)]);
    wait_for_summary_status(&server, "b", "expired");
    assert_eq!(
        server.consume_summaries_by_id()["a"],
        [SumSummary::new("open", 1, 1), SumSummary::new("expired", 1, 1)]
    );
}

fn a_timer_that_expired_during_an_outage_fires_after_the_backlog(backend: Backend) {
    const DELAY_MS: i64 = 1500;
    const BACKLOG_SIZE: u64 = 20_000;
    let mut server = TestServer::start_new(backend);
    let mut app = build_summing_app(CANCEL_MODE);
    get_first_operation(&mut app)["emit"] = json!("completed");
    // The delay is shortened only after the job stops, so the test does not depend on machine speed.
    get_first_operation(&mut app)["conditions"]["delay"] = json!("1h");
    server.apply_app(&app);
    server.produce_events(&[build_sum_event("a", 1, 0, true)]);
    server.wait_for_zero_lag();
    let deadline_ms = now_ms() + DELAY_MS;
    server.assert_success("processing-jobs cancel --name=app");
    // The backlog's event timestamps are far later than the completing event's. If the timer fired before the
    // backlog was read, these events would start a new summary instead of updating the first one.
    let backlog = (0..BACKLOG_SIZE)
        .map(|index| build_record_in_partition(index as u32 % 4, &build_sum_event("a", 1, 9_000_000, false)));
    server.produce_records("@in", &Vec::from_iter(backlog));
    server.kill();
    wait_until("the delay to expire", || (now_ms() > deadline_ms).then_some(()));

    server.start(json!({}));
    get_first_operation(&mut app)["conditions"]["delay"] = json!(DELAY_MS);
    server.apply_app(&app);
    wait_for_summary_status(&server, "a", "completed");
    server.start(json!({}));
    server.produce_events(&[build_sum_event("b", 1, 0, true)]);
    wait_for_summary_status(&server, "b", "completed");
    assert_eq!(
        server.consume_summaries_by_id()["a"],
        [SumSummary::new("completed", BACKLOG_SIZE + 1, BACKLOG_SIZE as i64 + 1)]
    );
}

fn a_failed_event_leaves_its_summary_unchanged(backend: Backend) {
    let mut server = TestServer::new(backend);
    server.start(json!({"limits": {"eventBytes": 2000}}));
    let mut app = build_summing_app(DLQ_MODE);
    get_first_operation(&mut app)["aggregation"] = build_inline_jslt(
        r#"{"count": fallback($summary.count, 0) + 1, "sum": fallback($summary.sum, 0) + number(.n),
            "notes": fallback($summary.notes, "") + fallback(.note, "")}"#,
    );
    server.apply_app(&app);
    let build_large_event = |amount| json!({"id": "a", "n": amount, "timestamp": 0, "note": "x".repeat(1500)});
    let events = [
        build_large_event(1),
        build_sum_event("a", "text", 0, false),
        build_large_event(10),
        build_sum_event("a", 100, 0, false),
    ];
    server.produce_events(&events);
    let job = server.wait_for_zero_lag();
    assert_eq!(server.consume_summaries_by_id()["a"], [SumSummary::new("open", 1, 1), SumSummary::new("open", 2, 101)]);
    assert_eq!([&job["counters"]["delivered"], &job["contexts"]["deadLettered"]], [4, 2]);

    let dead_letters = server.consume_records("@dlq");
    assert_eq!(dead_letters.len(), 2);
    for (dead_letter, offset) in dead_letters.iter().zip(1..) {
        assert_eq!(dead_letter["value"], events[offset].to_string());
        let headers = ["stage", "uid", "missed", "ingress", "topic", "partition", "offset"];
        let expected = ["aggregate", "O1", "O1", "I1", &server.expand_topic_prefix("@in"), "0", &offset.to_string()];
        assert_eq!(headers.map(|name| get_error_header(dead_letter, name)), expected);
    }
    assert_eq!(get_error_header(&dead_letters[1], "code"), "summary-too-large");
}

fn a_canceled_job_retries_or_skips_the_failed_event(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_summing_app(CANCEL_MODE);
    server.apply_app(&app);
    let numbers = [json!(1), json!("bad"), json!(10), json!("worse"), json!(100)];
    server.produce_events(&numbers.map(|amount| build_sum_event("a", amount, 0, false)));
    let assert_canceled_at = |offset: i64, expected_summary: SumSummary| {
        let job = server.wait_for_job_state("CANCELED");
        for fragment in [&format!("partition 0 offset {offset}:"), "aggregate", "O1"] {
            assert_contains(job["error"].as_str().unwrap(), fragment);
        }
        assert_eq!(server.consume_summaries_by_id()["a"].last(), Some(&expected_summary));
    };
    assert_canceled_at(1, SumSummary::new("open", 1, 1));
    server.assert_failure("processing-jobs savepoint --name=app", 1, "unprocessed events");
    server.assert_success("processing-jobs resume --name=app --skip-failed");
    assert_canceled_at(3, SumSummary::new("open", 2, 11));

    get_first_operation(&mut app)["aggregation"] =
        build_inline_jslt(r#"{"count": $summary.count + 1, "sum": $summary.sum + number(.n, 0)}"#);
    server.apply_app(&app);
    assert_eq!(server.wait_for_last_summaries()["a"], SumSummary::new("open", 4, 111));
}

fn events_before_a_malformed_one_are_aggregated_before_the_job_is_canceled(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_summing_app(CANCEL_MODE));
    let valid_records = (0..500).map(|id| build_record_in_partition(0, &build_sum_event(&id.to_string(), 1, 0, true)));
    let malformed_record = json!({"partition": 0, "value": "{"});
    server.produce_records("@in", &Vec::from_iter(valid_records.chain([malformed_record])));
    let job = server.wait_for_job_state("CANCELED");
    assert_contains(job["error"].as_str().unwrap(), "offset 500");
    assert_eq!(server.consume_summaries_by_id().len(), 500);
    server.assert_success("processing-jobs savepoint --name=app");
}

fn summaries_survive_an_increase_of_input_partitions(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_summing_app(CANCEL_MODE));
    let build_records =
        |partition_count: u32| {
            Vec::from_iter((0..40).map(|id| {
                build_record_in_partition(id % partition_count, &build_sum_event(&id.to_string(), 1, 0, false))
            }))
        };
    server.produce_records("@in", &build_records(4));
    server.wait_for_zero_lag();
    server.assert_success("processing-app undeploy --name=app");
    if let Some(broker) = server.broker() {
        broker.increase_partitions(&server.expand_topic_prefix("@in"), 7);
    } else {
        server.assert_success("kafka topics delete --topic=@in");
        server.assert_success("kafka topics create --topic=@in --partitions=7");
    }
    wait_until("the new partitions", || {
        (server.run_command("kafka topics create --topic=@in --partitions=7").exit_code == 0).then_some(())
    });
    server.assert_success("processing-app deploy --name=app");
    server.produce_records("@in", &build_records(7));
    assert_eq!(Vec::from_iter(server.wait_for_last_summaries().into_values()), vec![SumSummary::new("open", 2, 2); 40]);
    for purpose in ["repartition", "changelog"] {
        assert_eq!(server.list_internal_topics(purpose)[0].partition_count, 4);
    }
}

fn retention_does_not_delete_old_events_from_the_repartition_topic(backend: Backend) {
    let mut server = TestServer::start_new(backend);
    for topic in ["@in", "@out"] {
        server.assert_success(&format!("kafka topics create --topic={topic}"));
    }
    server.broker().inspect(|broker| broker.set_topic_config(&server.expand_topic_prefix("@in"), "retention.ms", "-1"));
    server.start(json!({"topics": {"retention": 1}}));
    server.apply_app(&build_summing_app(CANCEL_MODE));
    let time_ms = now_ms() - 365 * 24 * 3_600_000;
    let build_old_record = |amount: Value| json!({"timestamp": time_ms, "value": build_sum_event("a", amount, time_ms, false).to_string()});
    let events = std::iter::once(json!("bad")).chain(vec![json!(1); 500]).map(build_old_record);
    server.produce_records("@in", &Vec::from_iter(events));

    // The events are now in the repartition topic, behind the invalid one.
    server.wait_for_job_state("CANCELED");
    if let Some(broker) = server.broker() {
        let topic = &server.list_internal_topics("repartition")[0].name;
        for key in ["retention.ms", "retention.bytes"] {
            assert_eq!(broker.get_topic_config(topic, key).unwrap(), "-1");
        }
    } else {
        server.produce_lines("@canary", "1");
        wait_until("retention to delete the canary record", || {
            server.consume_records("@canary").is_empty().then_some(())
        });
    }
    server.assert_success("processing-jobs resume --name=app --skip-failed");
    assert_eq!(server.wait_for_last_summaries()["a"], SumSummary::new("open", 500, 500));
}

fn dropping_summaries_requires_the_drop_state_flag(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_summing_app(CANCEL_MODE);
    let mut other_context = app["contexts"][0].clone();
    (other_context["name"], other_context["correlationPath"]) = (json!("d"), build_inline_jslt(r#""all""#));
    other_context["operations"][0]["uid"] = json!("O2");
    app["contexts"].as_array_mut().unwrap().push(other_context);
    server.apply_app(&app);
    // Produces one event, and returns the event counts of the summaries of O1 and of O2.
    let produce_and_get_counts = || {
        server.produce_events(&[build_sum_event("a", 1, 0, false)]);
        let summaries = server.wait_for_last_summaries();
        [summaries["a"].count, summaries["all"].count]
    };
    assert_eq!(produce_and_get_counts(), [1, 1]);
    let changelog = server.list_internal_topics("changelog").remove(0).name;
    for command in ["topics delete", "producer-json"] {
        server.assert_failure(&format!("kafka {command} --topic={changelog}"), 2, "internal");
    }

    app["contexts"][0]["correlationPath"] = build_inline_jslt("string(.id)");
    server.write_app("app", &app);
    server.assert_failure("processing-app apply --name=app --directory=app", 1, "removes O1");
    server.assert_success("processing-conf import --name=app --directory=app");
    server.assert_failure("processing-app deploy --name=app", 1, "--drop-state");
    assert_eq!(produce_and_get_counts(), [2, 2]);
    assert_contains(&server.assert_success("processing-app deploy --name=app --drop-state").stderr, "summaries of O1");
    assert_eq!(produce_and_get_counts(), [1, 3]);

    let assert_deletes_state = |command| {
        server.assert_success(command);
        wait_until("the job's topics and state files to be deleted", || {
            let mut directories = std::fs::read_dir(server.resolve_path("home/state")).unwrap();
            let mut files = std::fs::read_dir(directories.next().unwrap().unwrap().path()).unwrap();
            (server.list_internal_topics("changelog").is_empty() && files.next().is_none()).then_some(())
        })
    };
    server.write_app("stateless", &build_passthrough_app(CANCEL_MODE));
    assert_deletes_state("processing-app apply --name=app --directory=stateless --drop-state");
    server.apply_app(&app);
    assert_eq!(produce_and_get_counts(), [1, 1]);
    assert_deletes_state("processing-app delete --name=app");
}

#[test]
#[ignore = "needs Kafka"]
fn apply_with_a_missing_changelog_is_rejected_before_the_import() {
    let server = TestServer::start_new(Backend::Kafka);
    let mut app = build_summing_app(CANCEL_MODE);
    server.apply_app(&app);
    server.assert_success("processing-app undeploy --name=app");
    server.broker().unwrap().delete_topic(&server.list_internal_topics("changelog")[0].name);
    app["egresses"][0]["transformer"] = build_inline_jslt(".");
    server.write_app("app", &app);

    let apply = "processing-app apply --name=app --directory=app";
    // The server's metadata can lag behind the deletion.
    wait_until("the dry run to fail", || {
        (server.run_command(&format!("{apply} --dry-run")).exit_code == 1).then_some(())
    });
    server.assert_failure(apply, 1, "no longer exists");
    assert_eq!(server.run_json_command("processing-app list")["apps"][0]["latestVersion"], 1);

    server.assert_success(&format!("{apply} --drop-state"));
    server.produce_events(&[build_sum_event("a", 1, 0, false)]);
    assert_eq!(server.wait_for_last_summaries()["a"].count, 1);
}
