//! Job errors of the search egress are retried, and no event is lost or dead-lettered.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{TestIndex, build_server_config, produce_keyed_events, proxy, wait_for_restarting_state};
use crate::served::support::dedicated_service::DedicatedService;
use crate::served::support::{
    Backend, DLQ_MODE, OutcomeCounts, TestServer, assert_contains, get_error_header, wait_until,
};

#[test]
#[ignore = "needs Kafka, and micromamba for an OpenSearch of its own"]
fn each_event_is_indexed_or_dead_lettered_once_despite_crashes() {
    let opensearch = DedicatedService::start_opensearch();
    let index = TestIndex::with_url(&format!("http://127.0.0.1:{}", opensearch.port));
    let mut server = index.start_server(Backend::Kafka, &index.url);
    let mut app = index.build_app(DLQ_MODE);
    // With default ids, a non-idempotent retry would show up as a duplicate document.
    super::get_search_egress(&mut app)["index"]["docId"] = Value::Null;
    server.apply_app(&app);
    let is_invalid = |n: &u64| n % 100 == 7;
    let build_line =
        |n| format!("{}\n", json!({"n": if is_invalid(&n) { json!(format!("bad{n}")) } else { json!(n) }}));
    let produce_and_wait = |server: &TestServer, numbers: std::ops::Range<u64>| {
        let initial_count = server.get_read_count();
        server.produce_lines("@in", String::from_iter(numbers.map(build_line)));
        wait_until("progress", || (server.get_read_count() > initial_count).then_some(()));
    };

    produce_and_wait(&server, 0..40_000);
    server.kill();
    server.start(build_server_config(&index.url));
    produce_and_wait(&server, 40_000..80_000);
    opensearch.run_services_script("kill");
    server.produce_lines("@in", String::from_iter((80_000..100_000).map(build_line)));
    wait_for_restarting_state(&server, "request failed");
    opensearch.run_services_script("start");
    assert_eq!(
        server.wait_for_read_count(100_000),
        OutcomeCounts { delivered: 99_000, dead_lettered: 1000, ..Default::default() }
    );
    server.wait_for_job_state("RUNNING");

    index.send_request("POST @/_refresh", Value::Null);
    index.send_request("PUT @/_settings", json!({"max_result_window": 200_000}));
    let search_request =
        "POST @/_search?size=200000&docvalue_fields=n&stored_fields=_none_&filter_path=hits.hits.fields";
    let response = index.send_request(search_request, Value::Null);
    let hits = response["hits"]["hits"].as_array().unwrap().iter();
    let mut indexed: Vec<_> = hits.map(|hit| hit["fields"]["n"][0].as_u64().unwrap()).collect();
    indexed.sort();
    assert!(indexed.into_iter().eq((0..100_000).filter(|n| !is_invalid(n))));
    let mut dead_lettered: Vec<u64> = Vec::new();
    for dead_letter in server.consume_records("@dlq") {
        let event: Value = serde_json::from_str(dead_letter["value"].as_str().unwrap()).unwrap();
        let n = event["n"].as_str().unwrap();
        assert_contains(get_error_header(&dead_letter, "message"), "failed to parse field [n] of type [long]");
        assert_contains(get_error_header(&dead_letter, "message"), &format!("'{n}'"));
        dead_lettered.push(n["bad".len()..].parse().unwrap());
    }
    dead_lettered.sort();
    assert_eq!(dead_lettered, Vec::from_iter((0..100_000).filter(is_invalid)));
    assert_eq!(server.consume_values("@out").len(), 100_000);
}

#[cfg(target_os = "linux")]
fn read_resident_megabytes(server: &mut TestServer) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process().0.id())).unwrap();
    let (_, rest) = status.split_once("RssAnon:").unwrap();
    rest.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Kafka and OpenSearch"]
fn outage_longer_than_the_poll_interval_is_retried_in_bounded_memory() {
    let index = TestIndex::new();
    let outage_lock = Arc::new(Mutex::new(()));
    let proxy_lock = outage_lock.clone();
    let url = proxy::start(&index.url, false, move |request| {
        drop(proxy_lock.lock());
        request.forward()
    });
    let mut server = index.start_server(Backend::Kafka, &url);
    let mut app = index.build_app(DLQ_MODE);
    app["egresses"][0]["enabled"] = json!(false);
    app["settings"]["parallelism"] = json!(1);
    super::get_search_egress(&mut app)["selector"] = crate::served::support::build_inline_jslt(".id < 2000");
    server.apply_app(&app);

    let outage_guard = outage_lock.lock().unwrap();
    let text = "x".repeat(10_000);
    server.produce_lines(
        "@in",
        String::from_iter((0..20_000).map(|id| format!("{{\"id\":{id},\"text\":\"{text}\"}}\n"))),
    );
    server.kill();
    let mut config = build_server_config(&url);
    config["connections"]["kafka"] = json!({"type": "kafka", "properties": {"max.poll.interval.ms": 6000}});
    server.start(config);
    // The job reports this error after 10 s without a response, which exceeds `max.poll.interval.ms`.
    wait_for_restarting_state(&server, "not responding");
    server.broker().unwrap().wait_for_member_count(1);
    assert_eq!((server.get_read_count(), &server.get_job()["state"]), (0, &json!("RESTARTING")));
    let megabytes = read_resident_megabytes(&mut server);
    assert!(megabytes < 150, "{megabytes} MB resident with a backlog of 200 MB");

    drop(outage_guard);
    assert_eq!(
        server.wait_for_read_count(20_000),
        OutcomeCounts { delivered: 2000, filtered: 18_000, ..Default::default() }
    );
    server.wait_for_job_state("RUNNING");
    index.send_request("POST @/_refresh", Value::Null);
    assert_eq!(index.send_request("GET @/_count", Value::Null)["count"], 2000);
}

#[test]
#[ignore = "needs OpenSearch"]
fn blocked_closed_or_deleted_index_loses_no_event() {
    let index = TestIndex::new();
    let server = index.start_server(Backend::Embedded, &index.url);
    server.apply_app(&index.build_app(DLQ_MODE));
    let backing_index = index.list_indices("@").remove(0);
    let send_request = |request: String| _ = index.send_request(&request, Value::Null);
    let mut delivered_count = 0;
    let mut assert_recovery = |expected_error: &str, start_outage: &dyn Fn(), end_outage: &dyn Fn()| {
        start_outage();
        produce_keyed_events(
            &server,
            "k",
            &Vec::from_iter((delivered_count..delivered_count + 10).map(|id| json!({"id": id}))),
        );
        wait_for_restarting_state(&server, expected_error);
        assert_eq!(
            server.consume_values("@out").len() as u64,
            delivered_count,
            "records must not be committed before their documents are indexed"
        );
        end_outage();
        delivered_count += 10;
        assert_eq!(
            server.wait_for_read_count(delivered_count),
            OutcomeCounts { delivered: delivered_count, ..Default::default() }
        );
    };
    assert_recovery("cluster_block_exception", &|| index.set_write_block("@", true), &|| {
        index.set_write_block("@", false)
    });
    assert_recovery("index_closed_exception", &|| send_request(format!("POST {backing_index}/_close")), &|| {
        send_request(format!("POST {backing_index}/_open"))
    });
    assert_eq!(index.fetch_documents("@").len(), 20);
    assert_recovery("deploy the app again", &|| send_request(format!("DELETE {backing_index}")), &|| {
        assert!(index.list_indices("@*").is_empty());
        server.assert_success("processing-app deploy --name=app");
    });
    assert_eq!(index.fetch_documents("@").len(), 10);
    server.wait_for_job_state("RUNNING");
}

#[test]
#[ignore = "needs Kafka and OpenSearch"]
fn rebalance_with_pending_documents_loses_no_event() {
    let index = TestIndex::new();
    let first = index.start_server(Backend::Kafka, &index.url);
    let mut app = index.build_app(DLQ_MODE);
    app["settings"]["parallelism"] = json!(1);
    first.apply_app(&app);
    index.set_write_block("@", true);
    let events =
        (0..2000).map(|n| json!({"key": (n % 40).to_string(), "value": json!({"id": n % 40, "n": n}).to_string()}));
    first.produce_records("@in", &Vec::from_iter(events));
    wait_for_restarting_state(&first, "cluster_block_exception");
    let second = first.start_peer_with_config(build_server_config(&index.url));
    first.broker().unwrap().wait_for_member_count(2);
    wait_until("the second server to be assigned partitions", || {
        second.read_log().contains("cluster_block_exception").then_some(())
    });
    index.set_write_block("@", false);

    assert_eq!(first.wait_for_read_count(2000), OutcomeCounts { delivered: 2000, ..Default::default() });
    assert_eq!(first.consume_values("@out").len(), 2000);
    let documents = index.fetch_documents("@");
    assert!((1960..2000).all(|n| documents[&(n % 40).to_string()]["n"] == n));
}
