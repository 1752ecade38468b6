//! Documents that an index rejects, in each error mode.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{TestIndex, produce_keyed_events, proxy};
use crate::served::support::{Backend, CANCEL_MODE, DLQ_MODE, OutcomeCounts, assert_contains, get_error_header};

#[test]
#[ignore = "needs OpenSearch"]
fn only_the_throttled_item_of_a_bulk_request_is_retried() {
    let index = TestIndex::new();
    let bulk_bodies = Arc::new(Mutex::new(Vec::<String>::new()));
    let recorded_bodies = bulk_bodies.clone();
    let url = proxy::start(&index.url, false, move |mut request| {
        if !request.is_bulk() {
            return request.forward();
        }
        let mut recorded_bodies = recorded_bodies.lock().unwrap();
        recorded_bodies.push(request.body.clone());
        // The first attempt of the third document is not forwarded, and gets the 429 of an overloaded shard.
        let mut lines: Vec<_> = request.body.split_inclusive('\n').collect();
        if !request.body.contains("slow") || recorded_bodies.concat().matches("slow").count() > 1 {
            return request.forward();
        }
        lines.truncate(lines.len() - 2);
        request.body = lines.concat();
        let mut response: Value = match request.body.is_empty() {
            true => json!({"items": []}),
            false => serde_json::from_str(&request.forward()?.1).unwrap(),
        };
        let error = json!({"type": "rejected_execution_exception", "reason": "hunter2"});
        response["items"].as_array_mut()?.push(json!({"index": {"status": 429, "error": error}}));
        Some((200, response.to_string()))
    });
    let server = index.start_server(Backend::Embedded, &url);
    server.apply_app(&index.build_app(DLQ_MODE));
    let events = [json!({"id": "a", "n": 1}), json!({"id": "a", "n": "hunter2"}), json!({"id": "a", "speed": "slow"})];
    produce_keyed_events(&server, "k", &events);

    assert_eq!(server.wait_for_read_count(3), OutcomeCounts { delivered: 2, dead_lettered: 1, ..Default::default() });
    assert_eq!(index.fetch_documents("@")["a"], events[2]);
    let bulk_bodies = bulk_bodies.lock().unwrap();
    // Each document is two lines. Three documents and one retry make 8 lines, and the last request is the retry.
    assert_eq!((bulk_bodies.concat().lines().count(), bulk_bodies.last().unwrap().lines().count()), (8, 2));
    assert_eq!(server.consume_values("@out").len(), 3, "the Kafka egress must receive all three events");
    let [dead_letter] = &server.consume_records("@dlq")[..] else { panic!("expected exactly one dead letter") };
    assert_eq!(dead_letter["value"], events[1].to_string());
    let headers = ["stage", "uid", "code", "missed"].map(|name| get_error_header(dead_letter, name));
    assert_eq!(headers, ["deliver", "S", "refused", "S#0"]);
    assert_contains(get_error_header(dead_letter, "message"), "hunter2");
    assert_contains(&server.read_log(), "mapper_parsing_exception");
    assert!(!server.read_log().contains("hunter2"));
}

#[test]
#[ignore = "needs OpenSearch"]
fn invalid_documents_fail_individually_under_a_request_size_limit() {
    let index = TestIndex::new();
    let url = proxy::start(&index.url, false, |request| match request.body.len() > 100_000 {
        true => Some((413, String::new())),
        false => request.forward(),
    });
    let server = index.start_server(Backend::Embedded, &url);
    super::write_mapping(&server, json!({"term": {"type": "keyword"}}));
    let mut app = index.build_app(DLQ_MODE);
    super::get_search_egress(&mut app)["index"]["docId"]["expression"] = json!("fallback(.id, \"x\")");
    server.apply_app(&app);
    let invalid_events = [
        (json!({"id": "é".repeat(257)}), "invalid-id"),
        (json!({"id": ""}), "invalid-id"),
        (json!([1]), "not-an-object"),
        (json!({"id": "large", "text": "x".repeat(100_000)}), "record-too-large"),
        (json!({"id": "term", "term": "x".repeat(40_000)}), "refused"),
        (json!({"id": "meta", "_id": "x"}), "refused"),
    ];
    let mut events = vec![json!({"id": "é".repeat(256)}), json!({"id": "\"}}\n{\"delete\""})];
    for (case_index, (event, _)) in invalid_events.iter().enumerate() {
        events.extend((0..100).map(|n| json!({"id": case_index * 100 + n, "text": "x".repeat(2000)})));
        events.push(event.clone());
    }
    produce_keyed_events(&server, "k", &events);

    assert_eq!(
        server.wait_for_read_count(608),
        OutcomeCounts { delivered: 602, dead_lettered: 6, ..Default::default() }
    );
    assert_eq!(index.fetch_documents("@").len(), 602);
    let dead_letters = server.consume_records("@dlq");
    let codes = dead_letters.iter().map(|dead_letter| get_error_header(dead_letter, "code"));
    assert_eq!(Vec::from_iter(codes), invalid_events.map(|(_, code)| code));
}

#[test]
#[ignore = "needs OpenSearch"]
fn cancel_mode_commits_only_up_to_the_rejected_event() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    server.apply_app(&index.build_app(CANCEL_MODE));
    let build_event = |id: u64| json!({"id": id, "n": if id % 500 == 300 { json!("hunter2") } else { json!(id) }});
    produce_keyed_events(&server, "k", &Vec::from_iter((0..1000).map(build_event)));

    let job = server.wait_for_job_state("CANCELED");
    assert_contains(job["error"].as_str().unwrap(), "offset 300: deliver error at S (refused)");
    assert!(!job["error"].to_string().contains("hunter2"));
    assert_eq!(server.wait_for_read_count(300), OutcomeCounts { delivered: 300, ..Default::default() });
    assert_eq!(server.consume_values("@out").len(), 300);

    server.run_command("processing-jobs resume --name=app --skip-failed");
    assert_eq!(server.wait_for_read_count(800), OutcomeCounts { delivered: 799, skipped: 1, ..Default::default() });
    server.wait_for_job_state("CANCELED");
    super::write_mapping(&server, json!({"n": {"type": "keyword"}}));
    server.apply_app(&index.build_app(CANCEL_MODE));
    assert_eq!(server.wait_for_read_count(1000), OutcomeCounts { delivered: 999, skipped: 1, ..Default::default() });
    assert_eq!((server.consume_values("@out").len(), index.fetch_documents("@").len()), (1000, 999));
}

#[test]
#[ignore = "needs Kafka and OpenSearch"]
fn record_rejected_by_the_broker_fails_individually_and_is_still_indexed() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Kafka, &index.url);
    server.apply_app(&index.build_app(DLQ_MODE));
    // The running job still uses the limit that it fetched at startup.
    let broker = server.broker().unwrap();
    broker.set_topic_config(&server.expand_topic_prefix("@out"), "max.message.bytes", "300000");
    let generate_random_text = |count| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(count));
    let build_event = |id| json!({"id": id, "text": generate_random_text(if id == 150 { 600_000 } else { 10 })});
    produce_keyed_events(&server, "k", &Vec::from_iter((0..300).map(build_event)));

    assert_eq!(
        server.wait_for_read_count(300),
        OutcomeCounts { delivered: 299, dead_lettered: 1, ..Default::default() }
    );
    let [dead_letter] = &server.consume_records("@dlq")[..] else { panic!("expected exactly one dead letter") };
    assert_eq!(["offset", "missed"].map(|name| get_error_header(dead_letter, name)), ["150", "E1#0"]);
    assert_eq!((server.consume_values("@out").len(), index.fetch_documents("@").len()), (299, 300));
}
