//! Summaries in the uncompleted index and the main index.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use super::{
    TestIndex, build_server_config, get_search_egress, produce_keyed_events, proxy, wait_for_restarting_state,
    write_mapping,
};
use crate::served::support::{
    Backend, CANCEL_MODE, DLQ_MODE, TestServer, build_inline_jslt, get_error_header, wait_until,
};

/// Builds an app that counts each id's events until one is `done`. A summary has its last event's `n`.
fn build_counting_app(index: &TestIndex, mode: &str) -> Value {
    let mut app = index.build_app(mode);
    app["egresses"][0]["enabled"] = json!(false);
    let uncompleted_index = json!({"name": format!("{}-open", index.name)});
    get_search_egress(&mut app)["index"]["uncompletedOperationsIndex"] = uncompleted_index;
    app["contexts"] = json!([{"name": "c", "correlationPath": build_inline_jslt(".id"), "operations": [{
        "uid": "O", "type": "custom", "name": "count", "egressRefs": ["search"],
        "aggregation": build_inline_jslt(r#"{"id": .id, "n": .n, "count": fallback($summary.count, 0) + 1}"#),
        "conditions": {"completion": build_inline_jslt(".done")},
    }]}]);
    app
}

fn build_event(id: &str, second: u64, is_done: bool) -> Value {
    json!({"id": id, "n": 1, "done": is_done, "timestamp": second * 1000})
}

/// Waits until the job has read `read_count` summaries from the outbox, and returns the outbox counters.
#[track_caller]
fn wait_for_outbox(server: &TestServer, read_count: u64) -> Value {
    wait_until("the outbox", || Some(server.get_job()["outbox"].take()).filter(|outbox| outbox["read"] == read_count))
}

fn fetch_summary_counts(index: &TestIndex, alias: &str) -> Vec<u64> {
    let documents = index.fetch_documents(alias);
    documents.values().map(|summary| summary["count"].as_u64().unwrap()).collect()
}

fn assert_completion_survives_a_crash(backend: Backend) {
    let index = TestIndex::new();
    let drops_deletes = Arc::new(AtomicBool::new(false));
    let proxy_drops_deletes = drops_deletes.clone();
    let url = proxy::start(&index.url, false, move |request| {
        let is_dropped = proxy_drops_deletes.load(Relaxed) && request.body.starts_with("{\"delete\"");
        if is_dropped { None } else { request.forward() }
    });
    let mut server = index.start_server(backend, &url);
    let mut app = build_counting_app(&index, DLQ_MODE);
    get_search_egress(&mut app)["index"]["docId"] = Value::Null;
    server.apply_app(&app);
    let build_events =
        |second, is_done| Vec::from_iter((0..50).map(|id| build_event(&id.to_string(), second, is_done)));
    produce_keyed_events(&server, "k", &[build_events(1, false), build_events(2, false)].concat());
    wait_for_outbox(&server, 100);
    assert_eq!((fetch_summary_counts(&index, "@-open"), fetch_summary_counts(&index, "@")), (vec![2; 50], vec![]));

    // The server crashes between indexing the completed summaries and deleting the open ones.
    drops_deletes.store(true, Relaxed);
    produce_keyed_events(&server, "k", &build_events(3, true)[..30]);
    wait_for_restarting_state(&server, "request failed");
    assert!(!fetch_summary_counts(&index, "@").is_empty() && fetch_summary_counts(&index, "@-open").len() == 50);
    server.kill();
    drops_deletes.store(false, Relaxed);
    index.send_request("POST @-write/_rollover", Value::Null);
    server.start(build_server_config(&url));
    wait_for_outbox(&server, 130);
    assert_eq!((fetch_summary_counts(&index, "@-open"), fetch_summary_counts(&index, "@")), (vec![2; 20], vec![3; 30]));

    write_mapping(&server, json!({"n": {"type": "long"}, "count": {"type": "long"}}));
    server.apply_app(&app);
    produce_keyed_events(&server, "k", &build_events(3, true)[30..]);
    wait_for_outbox(&server, 150);
    assert_eq!((fetch_summary_counts(&index, "@-open"), fetch_summary_counts(&index, "@")), (vec![], vec![3; 50]));
    assert_eq!((index.list_indices("@-open").len(), index.list_indices("@").len()), (1, 3));

    write_mapping(&server, json!({"n": {"type": "keyword"}}));
    server.assert_failure("processing-app apply --name=app --directory=app", 2, "`uncompletedOperationsIndex`");
    assert_eq!(index.list_indices("@").len(), 3);
}

#[test]
#[ignore = "needs OpenSearch"]
fn completion_survives_a_crash_on_embedded_topics() {
    assert_completion_survives_a_crash(Backend::Embedded);
}

#[test]
#[ignore = "needs Kafka and OpenSearch"]
fn completion_survives_a_crash_on_kafka() {
    assert_completion_survives_a_crash(Backend::Kafka);
}

#[test]
#[ignore = "needs OpenSearch"]
fn rejected_summary_is_handled_by_the_error_mode() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    server.apply_app(&build_counting_app(&index, CANCEL_MODE));
    let invalid_event = json!({"id": "a", "n": "hunter2", "timestamp": 2000});
    produce_keyed_events(&server, "k", &[build_event("a", 1, false), invalid_event, build_event("a", 3, true)]);
    server.wait_for_job_state("CANCELED");
    wait_for_outbox(&server, 1);

    server.apply_app(&build_counting_app(&index, DLQ_MODE));
    let outbox = wait_for_outbox(&server, 3);
    assert_eq!([&outbox["delivered"], &outbox["deadLettered"]], [2, 1]);
    assert_eq!((fetch_summary_counts(&index, "@-open"), fetch_summary_counts(&index, "@")), (vec![], vec![3]));
    let [dead_letter] = &server.consume_records("@dlq")[..] else { panic!("expected exactly one dead letter") };
    assert_eq!(
        ["stage", "offset", "summary"].map(|name| get_error_header(dead_letter, name)),
        ["deliver", "1", "open"]
    );
    assert!(dead_letter["key"] == "a" && dead_letter["value"].to_string().contains("hunter2"));
    assert!(!server.read_log().contains("hunter2"));

    // The summary has completed since, so the replay must not recreate its open document.
    assert_eq!(server.resolve_dead_letters(r#"replay --fix={"n":2,*:.}"#), json!({"delivered": 1}));
    assert!(fetch_summary_counts(&index, "@-open").is_empty());

    produce_keyed_events(&server, "k", &[json!({"id": "b", "n": "text", "done": true, "timestamp": 1})]);
    wait_for_outbox(&server, 4);
    assert_eq!(server.resolve_dead_letters("replay"), json!({"failedAgain": 1}));
    assert_eq!(server.resolve_dead_letters(r#"replay --fix={"n":2,*:.}"#), json!({"delivered": 1}));
    assert_eq!(index.fetch_documents("@")["b"]["n"], 2);
}

#[test]
#[ignore = "needs OpenSearch"]
fn recreated_app_overwrites_old_summaries_and_deletes_expired_ones() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    let mut app = build_counting_app(&index, DLQ_MODE);
    server.apply_app(&app);
    produce_keyed_events(&server, "k", &vec![build_event("a", 1, false); 20]);
    wait_for_outbox(&server, 20);
    server.assert_success("processing-app delete --name=app");
    server.assert_success("kafka topics delete --topic=@in");

    // The new outbox starts at offset 0, and the ingress also writes to the main index.
    app["ingresses"][0]["egressRefs"] = json!(["search"]);
    app["contexts"][0]["operations"][0]["expireAfter"] = json!("200ms");
    server.apply_app(&app);
    produce_keyed_events(&server, "k", &[build_event("a", 1, false)]);
    wait_for_outbox(&server, 2);
    assert!(index.fetch_documents("@-open").is_empty());
    assert_eq!(index.fetch_documents("@")["a"], build_event("a", 1, false));
}

#[test]
#[ignore = "needs OpenSearch"]
fn restore_creates_missing_indices_and_no_duplicate_documents() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    let mut app = build_counting_app(&index, DLQ_MODE);
    get_search_egress(&mut app)["index"]["docId"] = Value::Null;
    server.apply_app(&app);
    let savepoint = server.run_json_command("processing-jobs savepoint")[0].take();
    let location = savepoint["location"].as_str().unwrap();
    let restore = format!("processing-jobs restore --name=app --location={location}");
    let events = [build_event("a", 1, false), build_event("a", 2, true), build_event("b", 1, false)];
    produce_keyed_events(&server, "k", &events);
    let assert_one_document_per_index = |read_count| {
        wait_for_outbox(&server, read_count);
        let counts = (fetch_summary_counts(&index, "@-open"), fetch_summary_counts(&index, "@"));
        assert_eq!(counts, (vec![1], vec![2]));
    };
    assert_one_document_per_index(3);
    server.assert_success(&restore);
    assert_one_document_per_index(6);

    server.assert_success("processing-app undeploy --name=app");
    index.send_request("DELETE @*", Value::Null);
    server.assert_success(&restore);
    assert_one_document_per_index(9);
}

#[test]
#[ignore = "needs OpenSearch"]
fn open_document_is_deleted_when_the_completed_summary_is_filtered() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    let mut app = build_counting_app(&index, DLQ_MODE);
    get_search_egress(&mut app)["index"]["docId"] = build_inline_jslt(".id + string(.count)");
    app["contexts"][0]["operations"][0]["outSelector"] = build_inline_jslt(".count < 3");
    server.apply_app(&app);
    let fetch_ids = |alias| Vec::from_iter(index.fetch_documents(alias).into_keys());

    produce_keyed_events(&server, "k", &[1, 2, 3].map(|second| build_event("a", second, false)));
    wait_for_outbox(&server, 3);
    assert_eq!(fetch_ids("@-open"), ["a2"]);
    produce_keyed_events(&server, "k", &[build_event("a", 4, true)]);
    wait_for_outbox(&server, 4);
    assert!(fetch_ids("@-open").is_empty() && fetch_ids("@").is_empty());
}

#[test]
#[ignore = "needs OpenSearch"]
fn pending_summaries_survive_an_egress_uid_change() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    let mut app = build_counting_app(&index, DLQ_MODE);
    server.apply_app(&app);
    index.set_write_block("@", true);
    produce_keyed_events(&server, "k", &[build_event("a", 1, true)]);
    wait_for_restarting_state(&server, "cluster_block_exception");

    server.assert_success("processing-jobs cancel --name=app");
    index.set_write_block("@", false);
    get_search_egress(&mut app)["uid"] = json!("renamed");
    server.apply_app(&app);
    assert_eq!(wait_for_outbox(&server, 1)["delivered"], 1);
    assert_eq!(fetch_summary_counts(&index, "@"), [1]);
}
