//! Retry topics: their records, their delays and the outcomes of retries.

use std::time::Duration;

use super::*;
use crate::served::support::http_service::{MockResponse, build_response};

on_both_brokers!(
    failing_event_is_retried_after_each_delay_without_blocking_and_dead_lettered,
    service_outage_produces_no_dead_letters,
    savepoint_migrates_pending_retries_to_another_server,
);

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const FAILING_EVENT: &str = r#"{"bad": true,  "email": "ana@example.com"}"#;

fn is_failing_event(request: &RecordedRequest) -> bool {
    request.body["bad"] == true
}

fn start_service_failing_one_event() -> MockHttpServer {
    MockHttpServer::with_handler(|request| build_response(if is_failing_event(request) { 500 } else { 200 }))
}

/// Produces `FAILING_EVENT`, followed by `valid_count` valid events with the same key.
fn produce_failing_event(server: &TestServer, valid_count: u64) {
    let headers = json!([["traceparent", TRACEPARENT], ["custom", null]]);
    let record = json!({"key": "k", "value": FAILING_EVENT, "headers": headers});
    server.produce_records("@in", &[record]);
    if valid_count > 0 {
        produce_keyed_events(server, "k", &build_numbered_events(0..valid_count));
    }
}

fn failing_event_is_retried_after_each_delay_without_blocking_and_dead_lettered(backend: Backend) {
    let service = start_service_failing_one_event();
    let mut server = start_server_for(&service, backend);
    let egress_overrides = json!({"retry": ["300ms", "6s"]});
    server.apply_app(&with_http_egress(build_passthrough_app(DLQ_MODE), egress_overrides));
    produce_failing_event(&server, 50);
    assert_eq!(server.wait_for_read_count(51), OutcomeCounts { delivered: 51, ..Default::default() });

    let topic = server.list_internal_topics(".retry-6s").remove(0).name;
    let retry_record = wait_until("a record in the second retry topic", || server.consume_records(&topic).pop());
    let headers = &retry_record["headers"];
    assert_eq!(headers[0], json!(["traceparent", TRACEPARENT]));
    assert_eq!(headers[2], json!(["__processing.retry.attempt", "2"]));
    assert_eq!(headers[3][0], "__processing.retry.due");
    server.start(build_server_config(&service.url));

    let job = server.wait_for_zero_lag();
    assert_eq!(job["retries"]["deadLettered"], 1, "{job}");
    let (accepted, failed) = (service.find_requests(is_accepted), service.find_requests(is_failing_event));
    let [first, second, third] = &failed[..] else {
        panic!("{failed:?}");
    };
    let due_ms: i64 = headers[3][1].as_str().unwrap().parse().unwrap();
    assert!(
        second.received_at_ms - first.received_at_ms >= 300
            && due_ms - second.received_at_ms >= 6000
            && third.received_at_ms >= due_ms
    );
    assert_eq!(accepted.len(), 50);
    assert!(accepted.iter().all(|request| request.received_at_ms <= third.received_at_ms));
    assert_eq!(get_idempotency_keys(&failed).len(), 1);
    assert!(failed.iter().all(|request| request.header("traceparent") == TRACEPARENT));

    let [dead_letter] = &server.consume_records("@dlq")[..] else {
        panic!("expected exactly one dead letter");
    };
    assert_eq!((&dead_letter["key"], &dead_letter["value"]), (&json!("k"), &json!(FAILING_EVENT)));
    assert_eq!(dead_letter["headers"][0], json!(["traceparent", TRACEPARENT]));
    assert_eq!(dead_letter["headers"][1], json!(["custom", null]));
    assert!(!dead_letter.to_string().contains("__processing.retry"));
    for (name, value) in [
        ("code", "retries-exhausted"),
        ("topic", &server.expand_topic_prefix("@in")),
        ("offset", "0"),
        ("missed", "H#0"),
    ] {
        assert_eq!(get_error_header(dead_letter, name), value);
    }
    assert_eq!(server.consume_values("@out").len(), 51);

    server.assert_success("processing-app delete --name=app");
    wait_until("the retry topics to be deleted", || server.list_internal_topics(".retry-6s").is_empty().then_some(()));
}

fn service_outage_produces_no_dead_letters(backend: Backend) {
    let service = MockHttpServer::with_handler(|_| build_response(200));
    let server = start_server_for(&service, backend);
    let egress_overrides = json!({"retry": ["100ms", "200ms"]});
    server.apply_app(&with_http_egress(build_passthrough_app(DLQ_MODE), egress_overrides));
    // A success before the outage must not count as evidence that the service is up.
    produce_keyed_events(&server, "k", &build_numbered_events(0..1));
    server.wait_for_read_count(1);

    service.set_handler(|_| build_response(500));
    produce_keyed_events(&server, "k", &build_numbered_events(1..21));
    let outage_start_ms = service.wait_for_requests(1, |request| !is_accepted(request))[0].received_at_ms;
    // Waits for three times the sum of the retry delays (300 ms), by when the retries would be exhausted.
    service.wait_for_requests(1, |request| request.received_at_ms > outage_start_ms + 3 * 300);
    wait_for_restarting_state(&server, "no request has succeeded");
    assert!(server.consume_records("@dlq").is_empty());

    service.set_handler(|_| build_response(200));
    let job = server.wait_for_zero_lag();
    assert_eq!(job["retries"]["delivered"], 20, "{job}");
    assert_eq!(get_idempotency_keys(&service.find_requests(is_accepted)).len(), 21);
    assert_eq!(get_idempotency_keys(&service.find_requests(|_| true)).len(), 21);
    assert!(server.consume_records("@dlq").is_empty());
    server.wait_for_job_state("RUNNING");
}

#[test]
fn timed_out_request_is_retried_after_a_crash() {
    let service =
        MockHttpServer::with_handler(|_| MockResponse { delay: Duration::from_secs(600), ..build_response(202) });
    let mut server = start_server_for(&service, Backend::Embedded);
    let egress_overrides = json!({"timeout": "200ms", "retry": ["1s"]});
    server.apply_app(&with_http_egress(build_passthrough_app(CANCEL_MODE), egress_overrides));
    produce_keyed_events(&server, "k", &build_numbered_events(0..1));
    server.wait_for_read_count(1);
    server.kill();

    service.set_handler(|_| build_response(200));
    server.start(build_server_config(&service.url));
    assert_eq!(server.wait_for_zero_lag()["retries"]["delivered"], 1);
    assert_eq!(get_idempotency_keys(&service.wait_for_requests(2, |_| true)).len(), 1);
}

#[test]
fn exhausted_retries_cancel_the_job_until_that_event_is_skipped() {
    let service = start_service_failing_one_event();
    let server = start_server_for(&service, Backend::Embedded);
    server.apply_app(&with_http_egress(build_passthrough_app(CANCEL_MODE), json!({"retry": ["100ms"]})));
    produce_failing_event(&server, 1);
    let job = server.wait_for_job_state("CANCELED");
    assert_contains(job["error"].as_str().unwrap(), "offset 0: deliver error at H (retries-exhausted)");
    server.assert_success("processing-jobs resume --name=app --skip-failed");
    assert_eq!(server.wait_for_zero_lag()["retries"]["skipped"], 1);
}

#[test]
fn retry_topic_contains_no_anonymized_fields() {
    let service = start_service_failing_one_event();
    let server = start_server_for(&service, Backend::Embedded);
    let mut app = with_http_egress(build_passthrough_app(DLQ_MODE), json!({"retry": ["100ms"]}));
    app["egresses"].as_array_mut().unwrap().remove(0);
    app["ingresses"][0]["anonymize"] = json!([{"path": "$.email", "action": "remove", "optional": true}]);
    server.apply_app(&app);
    produce_failing_event(&server, 0);
    let topic = server.list_internal_topics(".retry-100ms").remove(0).name;
    wait_until("the retry", || server.consume_records(&topic).pop());
    let flags = format!("--topic={topic} --from-beginning --until-end");
    let retry_records = server.assert_success(&format!("kafka consumer-json {flags}")).stdout;
    assert!(retry_records.contains("bad") && !retry_records.contains("ana@"), "{retry_records}");

    produce_keyed_events(&server, "k", &build_numbered_events(0..1));
    let dead_letter = wait_until("the dead letter", || server.consume_records("@dlq").pop());
    assert_eq!(get_error_header(&dead_letter, "pointer"), "true");
    assert_eq!(dead_letter["headers"][0], json!(["traceparent", TRACEPARENT]));
    service.set_handler(|_| build_response(200));
    assert_eq!(server.resolve_dead_letters("replay"), json!({"delivered": 1}));
    let last = service.find_requests(is_accepted).pop().unwrap();
    assert_eq!(last.body, json!({"bad": true}));
}

#[test]
fn pending_retries_survive_new_delays_but_not_removal_of_their_egress() {
    let service = MockHttpServer::with_handler(|_| build_response(500));
    let server = start_server_for(&service, Backend::Embedded);
    let build_app = |delay| with_http_egress(build_passthrough_app(DLQ_MODE), json!({"retry": [delay]}));
    server.apply_app(&build_app("1s"));
    produce_keyed_events(&server, "k", &build_numbered_events(0..1));
    server.wait_for_read_count(1);
    server.assert_success("processing-jobs cancel --name=app");
    service.set_handler(|_| build_response(200));
    server.apply_app(&build_app("1h"));
    assert_eq!(server.wait_for_zero_lag()["retries"]["delivered"], 1);

    service.set_handler(|_| build_response(500));
    produce_keyed_events(&server, "k", &build_numbered_events(1..2));
    server.wait_for_read_count(2);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    assert_eq!(server.wait_for_zero_lag()["retries"]["deadLettered"], 1);
    let dead_letter = server.consume_records("@dlq").remove(0);
    assert_eq!(get_error_header(&dead_letter, "code"), "egress-gone");
    assert_eq!(dead_letter["value"], r#"{"n":1}"#);
}

#[test]
fn job_finishes_only_after_its_retries() {
    let mut statuses = [500, 500].into_iter();
    let service = MockHttpServer::with_handler(move |_| build_response(statuses.next().unwrap_or(200)));
    let server = start_server_for(&service, Backend::Embedded);
    server.produce_lines("@in", "1");
    let mut app = with_http_egress(build_passthrough_app(CANCEL_MODE), json!({"retry": [600, 500]}));
    app["ingresses"][0]["stopAt"] = json!("latest");
    server.apply_app(&app);
    server.wait_for_job_state("FINISHED");
    assert_eq!(service.find_requests(is_accepted).len(), 1);
}

fn savepoint_migrates_pending_retries_to_another_server(backend: Backend) {
    let service = MockHttpServer::with_handler(|_| build_response(500));
    let first = start_server_for(&service, backend);
    let build_app = |delays| with_http_egress(build_passthrough_app(DLQ_MODE), json!({"retry": delays}));
    // No request succeeds, so the retries are never exhausted and stay pending however long the savepoint takes.
    first.apply_app(&build_app(json!(["100ms", "1s"])));
    produce_keyed_events(&first, "k", &build_numbered_events(0..2));
    service.wait_for_requests(4, |_| true);
    let location = first.assert_success("processing-jobs savepoint --name=app --cancel-job").stdout;

    let healthy_service = MockHttpServer::with_handler(|_| build_response(200));
    let second = start_server_for(&healthy_service, Backend::Embedded);
    second.write_file("home/savepoints/moved", std::fs::read(location.trim()).unwrap());
    second.apply_app(&build_app(json!(["1h"])));
    second.assert_success("processing-jobs restore --name=app --location=moved");
    second.wait_for_zero_lag();
    let (failed, accepted) = (service.find_requests(|_| true), healthy_service.find_requests(is_accepted));
    assert_eq!(get_idempotency_keys(&accepted), get_idempotency_keys(&failed));
    assert!(accepted.iter().all(|request| build_numbered_events(0..2).contains(&request.body)));
}

#[test]
#[ignore = "needs Kafka"]
fn retries_observe_successes_on_other_servers_and_fail_over() {
    let service = start_service_failing_one_event();
    let build_indexed_config = |server_index| build_server_config(&format!("{}/{server_index}", service.url));
    let mut first = TestServer::new(Backend::Kafka);
    first.start(build_indexed_config(0));
    let second = first.start_peer_with_config(build_indexed_config(1));
    first.apply_app(&with_http_egress(build_passthrough_app(DLQ_MODE), json!({"retry": ["100ms"]})));
    first.broker().unwrap().wait_for_member_count(2);
    let mut read_count = 0;
    let paths_by_partition = wait_until("both servers to have partitions", || {
        first.produce_numbers("@in", &[0, 1, 2, 3].map(|partition| (partition, read_count + u64::from(partition))));
        read_count += 4;
        first.wait_for_read_count(read_count);
        let get_path = |n| service.find_requests(|request| request.body == n).pop().unwrap().path;
        let paths = Vec::from_iter((read_count - 4..read_count).map(|n: u64| get_path(n)));
        paths.iter().any(|path| *path != paths[0]).then_some(paths)
    });

    produce_failing_event(&first, 0);
    wait_for_restarting_state(&first, "no request has succeeded");
    let retrying_server_path = service.find_requests(is_failing_event).pop().unwrap().path;
    let other_partition = paths_by_partition.iter().position(|path| *path != retrying_server_path);
    first.produce_numbers("@in", &[(other_partition.unwrap() as u32, read_count)]);
    assert_eq!(first.wait_for_zero_lag()["retries"]["deadLettered"], 1);
    assert_ne!(service.find_requests(is_accepted).pop().unwrap().path, retrying_server_path);

    produce_failing_event(&first, 0);
    wait_for_restarting_state(&first, "no request has succeeded");
    let mut servers = vec![first, second];
    servers.remove(usize::from(retrying_server_path == "/1")).kill();
    service.set_handler(|_| build_response(200));
    let job = servers[0].wait_for_zero_lag();
    assert_eq!([&job["retries"]["delivered"], &job["retries"]["deadLettered"]], [1, 1]);
    assert_eq!(get_idempotency_keys(&service.find_requests(is_failing_event)).len(), 2);
}
