//! Replaying events into stateful operations, and replaying rejected summaries.

use serde_json::json;

use super::get_column;
use crate::served::processing::bad_records::start_server_with_small_topic;
use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(replay_updates_an_already_completed_summary);

fn replay_updates_an_already_completed_summary(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_summing_app(DLQ_MODE);
    // O2 accepts the event that O1 fails on, so the replay of that event must update only O1.
    let count_operation = json!({
        "uid": "O2", "type": "custom", "name": "count", "egressRefs": ["counts"],
        "aggregation": build_inline_jslt(r#"{"count": fallback($summary.count, 0) + 1}"#),
        "conditions": {"completion": build_inline_jslt("false")},
    });
    app["contexts"][0]["operations"].as_array_mut().unwrap().push(count_operation);
    let counts_egress = json!({"uid": "E3", "name": "counts", "type": "kafka", "topic": "@counts"});
    app["egresses"].as_array_mut().unwrap().push(counts_egress);
    server.apply_app(&app);
    let now = now_ms();
    let mut invalid_timestamp_event = build_sum_event("a", 100, now, false);
    invalid_timestamp_event["timestamp"] = json!("noon");
    server.produce_events(&[
        build_sum_event("a", 1, now, false),
        build_sum_event("a", "ten", now + 1, false),
        invalid_timestamp_event,
        build_sum_event("a", 1000, now + 3, true),
    ]);
    server.wait_for_read_count(4);
    assert_eq!(server.wait_for_last_summaries()["a"], SumSummary::new("completed", 2, 1001));
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: 2, ..Default::default() });

    assert_eq!(server.resolve_dead_letters("replay --code=bad-value"), json!({"failedAgain": 1}));
    let outcomes = server.resolve_dead_letters(r#"replay --code=bad-value --fix={"n":10,*:.}"#);
    assert_eq!(outcomes, json!({"delivered": 1}));
    assert_eq!(server.consume_summaries_by_id()["a"].last(), Some(&SumSummary::new("completed", 3, 1011)));
    assert_eq!(server.consume_values("@counts").len(), 3);

    let outcomes = server.resolve_dead_letters(&format!(r#"replay --fix={{"timestamp":{now},*:.}}"#));
    assert_eq!(outcomes, json!({"delivered": 1}));
    assert_eq!(server.consume_summaries_by_id()["a"].last(), Some(&SumSummary::new("completed", 4, 1111)));
    assert_eq!(server.consume_values("@counts").len(), 4);
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { replayed: 2, ..Default::default() });
}

#[test]
fn replay_of_an_old_event_without_a_stored_summary_requires_force() {
    let server = TestServer::start_new(Backend::Embedded);
    let mut app = build_summing_app(DLQ_MODE);
    let durations_egress = json!({"uid": "E3", "name": "durations", "type": "kafka", "topic": "@durations"});
    app["egresses"].as_array_mut().unwrap().push(durations_egress);
    app["contexts"][0]["operations"].as_array_mut().unwrap().push(json!({
        "uid": "O2", "type": "duration", "name": "took", "egressRefs": ["durations"],
        "conditions": {"started": build_inline_jslt("true"), "completed": build_inline_jslt(".last")},
    }));
    server.apply_app(&app);
    server.produce_events(&[json!({"n": 7, "timestamp": 1000, "last": true})]);
    server.wait_for_read_count(1);

    assert_eq!(server.resolve_dead_letters(r#"replay --fix={"id":"a",*:.}"#), json!({"failedAgain": 1}));
    let causes = &server.run_dead_letters_command("summary")["causes"];
    assert_eq!(get_column(causes, "code"), json!(["summary-gone", "summary-gone"]));
    assert!(server.consume_summaries_by_id().is_empty() && server.consume_values("@durations").is_empty());

    assert_eq!(server.resolve_dead_letters("replay --force"), json!({"delivered": 2}));
    assert_eq!(server.consume_summaries_by_id()["a"], [SumSummary::new("completed", 1, 7)]);
    assert_eq!(server.consume_values("@durations").len(), 1);
}

#[test]
fn rejected_summary_is_replayed_unless_superseded() {
    let (server, limit) = start_server_with_small_topic(Backend::Embedded, "@small");
    let mut app = build_summing_app(DLQ_MODE);
    let padding_transformer = build_inline_jslt(&format!(r#"if (.sum == 1) "x" * {limit} else .sum"#));
    let small_egress =
        json!({"uid": "E3", "name": "small", "type": "kafka", "topic": "@small", "transformer": padding_transformer});
    app["egresses"].as_array_mut().unwrap().push(small_egress);
    get_first_operation(&mut app)["egressRefs"] = json!(["out", "small"]);
    server.apply_app(&app);
    let now = now_ms();
    server.produce_events(&[
        build_sum_event("a", 1, now, false),
        build_sum_event("a", 1, now, true),
        build_sum_event("b", 1, now, true),
    ]);
    server.wait_for_read_count(3);
    server.wait_for_zero_lag();
    assert_eq!(
        get_column(&server.run_dead_letters_command("list")["deadLetters"], "holds"),
        json!(["summary", "summary"])
    );

    app["egresses"][2]["transformer"] = build_inline_jslt(".sum");
    server.apply_app(&app);
    server.resolve_dead_letters("replay");
    let mut written = Vec::from_iter(
        server.consume_records("@small").iter().map(|record| format!("{} {}", record["key"], record["value"])),
    );
    written.sort();
    assert_eq!(written, [r#""a" "2""#, r#""b" "1""#]);
    assert_eq!(server.consume_records("@out").len(), 3);
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { replayed: 2, ..Default::default() });
}
