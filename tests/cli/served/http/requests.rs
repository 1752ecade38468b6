//! The content of requests, and how the response to a first attempt is handled.

use std::time::Duration;

use super::*;
use crate::served::search::proxy;
use crate::served::support::certificates;
use crate::served::support::http_service::{MockResponse, build_response};
use crate::served::support::summing_app::{build_sum_event, build_summing_app};

on_both_brokers!(requests_are_ordered_per_key, summaries_are_delivered_through_the_outbox,);

fn requests_are_ordered_per_key(backend: Backend) {
    let mut random = fastrand::Rng::with_seed(1);
    let service = MockHttpServer::with_handler(move |_| MockResponse {
        delay: Duration::from_millis(random.u64(..4)),
        ..build_response(if random.u8(..40) == 0 { 429 } else { 200 })
    });
    let mut server = TestServer::new(backend);
    server.start(build_server_config(&format!("{}/v1/", service.url)));
    let egress_overrides = json!({"method": "PUT", "path": build_inline_jslt(r#""/orders/" + .key + "?n=" + .n"#)});
    server.write_app("app", &with_http_egress(build_passthrough_app(CANCEL_MODE), egress_overrides));
    let applied = server.assert_success("processing-app apply --name=app --directory=app");
    assert_contains(&applied.stderr, "\": EXACTLY_ONCE");
    assert_contains(&applied.stderr, r#"H calls connection "billing": AT_LEAST_ONCE"#);

    let records = (0..200).map(|n| {
        let (key, traceparent) = (format!("k {}", n % 5), format!("00-{n:032}-{n:016}-01"));
        let headers = json!([["traceparent", traceparent], ["private", "x"]]);
        json!({"key": key, "value": json!({"key": key, "n": n}).to_string(), "headers": headers})
    });
    server.produce_records("@in", &Vec::from_iter(records));
    assert_eq!(server.wait_for_read_count(200), OutcomeCounts { delivered: 200, ..Default::default() });
    assert_eq!(server.consume_values("@out").len(), 200);

    let accepted = service.find_requests(is_accepted);
    assert_eq!(get_idempotency_keys(&service.find_requests(|_| true)).len(), 200);
    for key in 0..5 {
        let numbers = accepted.iter().map(|request| request.body["n"].as_u64().unwrap());
        let numbers = Vec::from_iter(numbers.filter(|n| n % 5 == key));
        assert_eq!(numbers, Vec::from_iter((key..200).step_by(5)));
    }
    let sample = accepted.iter().find(|request| request.body["n"] == 7).unwrap();
    assert_eq!(sample.method, "PUT");
    assert_eq!(sample.path, "/v1/orders/k%202?n=7");
    for (name, value) in [
        ("authorization", AUTHORIZATION),
        ("content-type", "application/json"),
        ("traceparent", &format!("00-{:032}-{:016}-01", 7, 7)),
        ("private", ""),
    ] {
        assert_eq!(sample.header(name), value);
    }
}

fn summaries_are_delivered_through_the_outbox(backend: Backend) {
    let service = MockHttpServer::with_handler(|request| match request.body["correlationId"].as_str() {
        Some("rejected") => build_response(422),
        Some("failing") => build_response(500),
        _ => build_response(200),
    });
    let server = start_server_for(&service, backend);
    let mut app = with_http_egress(build_summing_app(DLQ_MODE), json!({"retry": ["100ms"]}));
    app["contexts"][0]["operations"][0]["egressRefs"] = json!(["billing"]);
    server.apply_app(&app);
    server.produce_events(&[build_sum_event("rejected", 1, 1, true), build_sum_event("failing", 1, 1, true)]);
    service.wait_for_requests(2, |request| request.response_status == 500);
    server.produce_events(&[build_sum_event("a", 1, 1, false), build_sum_event("a", 2, 2, true)]);

    let accepted = service.wait_for_requests(2, is_accepted);
    let states = accepted.iter().map(|request| (request.header("millrace-summary"), request.body["sum"].as_i64()));
    assert_eq!(Vec::from_iter(states), [("open", Some(1)), ("completed", Some(3))]);
    assert_eq!(get_idempotency_keys(&accepted).len(), 2);
    let job = server.wait_for_zero_lag();
    assert_eq!(job["outbox"]["deadLettered"], 1);
    assert_eq!(job["retries"]["deadLettered"], 1);
    let dead_letters = server.consume_records("@dlq");
    assert_eq!(dead_letters.len(), 2);
    for (key, code) in [("rejected", "refused"), ("failing", "retries-exhausted")] {
        let dead_letter = dead_letters.iter().find(|dead_letter| dead_letter["key"] == key).unwrap();
        assert_eq!(get_error_header(dead_letter, "code"), code);
        assert_eq!(get_error_header(dead_letter, "summary"), "completed");
    }
}

#[test]
fn rejection_is_a_record_error_and_its_response_body_is_not_logged() {
    let service = MockHttpServer::with_handler(|request| MockResponse {
        body: "no such customer: SECRET".into(),
        ..build_response(if request.path == "/b" { 422 } else { 200 })
    });
    let server = start_server_for(&service, Backend::Embedded);
    server.apply_app(&with_http_egress(build_passthrough_app(DLQ_MODE), json!({"path": build_inline_jslt(".to")})));
    let paths = ["/a", "/b", "/../admin", "/c"];
    produce_keyed_events(&server, "k", &paths.map(|to| json!({"to": to})));
    assert_eq!(server.wait_for_read_count(4), OutcomeCounts { delivered: 2, dead_lettered: 2, ..Default::default() });

    let requests = service.find_requests(|_| true).into_iter().map(|request| request.path);
    assert_eq!(Vec::from_iter(requests), ["/a", "/b", "/c"]);
    assert_eq!(server.consume_values("@out").len(), 4);
    let dead_letters = server.consume_records("@dlq");
    let get_headers = |name| Vec::from_iter(dead_letters.iter().map(|dead_letter| get_error_header(dead_letter, name)));
    assert_eq!(get_headers("code"), ["refused", "invalid-path"]);
    // `missed` lists the undelivered outputs as `<egress uid>#<result index>`.
    assert_eq!(get_headers("missed"), ["H#0", "H#0"]);
    assert_contains(get_headers("message")[0], "422 Unprocessable Entity: no such");
    assert!(!server.read_log().contains("SECRET"));
}

#[test]
fn job_errors_are_retried_without_the_retry_topics() {
    let (service, redirect_target) =
        (MockHttpServer::new_unreachable(), MockHttpServer::with_handler(|_| build_response(200)));
    let server = start_server_for(&service, Backend::Embedded);
    server.apply_app(&with_http_egress(build_passthrough_app(DLQ_MODE), json!({"retry": ["1ms"]})));
    produce_keyed_events(&server, "k", &build_numbered_events(0..3));
    wait_for_restarting_state(&server, "cannot connect");

    service.set_handler(|_| build_response(401));
    wait_for_restarting_state(&server, "401 Unauthorized");
    let location: &str = redirect_target.url.clone().leak();
    service.set_handler(move |_| MockResponse { header: Some(("location", location)), ..build_response(307) });
    let job = wait_for_restarting_state(&server, "307 Temporary Redirect");
    assert_eq!(job["counters"]["read"], 0);

    service.set_handler(|_| build_response(200));
    assert_eq!(server.wait_for_read_count(3), OutcomeCounts { delivered: 3, ..Default::default() });
    server.wait_for_job_state("RUNNING");
    let accepted = service.find_requests(is_accepted).into_iter().map(|request| request.body);
    assert_eq!(Vec::from_iter(accepted), build_numbered_events(0..3));
    assert!(redirect_target.find_requests(|_| true).is_empty());
    assert!(!server.read_log().contains(AUTHORIZATION.trim_start_matches("Bearer ")));
}

#[test]
fn retry_after_header_delays_the_next_attempt() {
    let mut statuses = [503].into_iter();
    let service = MockHttpServer::with_handler(move |_| MockResponse {
        header: Some(("retry-after", "1")),
        ..build_response(statuses.next().unwrap_or(200))
    });
    let server = start_server_for(&service, Backend::Embedded);
    server.apply_app(&with_http_egress(build_passthrough_app(CANCEL_MODE), json!({})));
    produce_keyed_events(&server, "k", &build_numbered_events(0..1));
    let requests = service.wait_for_requests(2, |_| true);
    assert!(requests[1].received_at_ms - requests[0].received_at_ms >= 1000, "{requests:?}");
    assert_eq!(get_idempotency_keys(&requests).len(), 1);
}

#[test]
fn connection_is_required_and_trusts_its_configured_ca() {
    let url = proxy::start("", true, |request| {
        Some((if request.authorization == AUTHORIZATION { 204 } else { 401 }, "".into()))
    });
    let mut server = TestServer::start_new(Backend::Embedded);
    server.write_app("app", &with_http_egress(build_passthrough_app(CANCEL_MODE), json!({})));
    let apply = "processing-app apply --name=app --directory=app";
    server.assert_failure(apply, 2, r#"`http` connection named "billing""#);

    let mut config = build_server_config(&url);
    config["connections"]["billing"]["ca"] = json!("ca.pem");
    server.write_file("ca.pem", certificates::get_ca_certificate());
    server.start(config);
    server.assert_success(apply);
    produce_keyed_events(&server, "k", &build_numbered_events(0..2));
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 2, ..Default::default() });
}

#[test]
fn restore_without_the_connection_is_rejected_and_deploys_nothing() {
    let service = MockHttpServer::with_handler(|_| build_response(200));
    let mut server = start_server_for(&service, Backend::Embedded);
    server.apply_app(&with_http_egress(build_passthrough_app(CANCEL_MODE), json!({})));
    let location = server.assert_success("processing-jobs savepoint --name=app").stdout;
    server.assert_success("processing-app undeploy --name=app");

    server.start(json!({}));
    let restore = format!("processing-jobs restore --name=app --location={location}");
    server.assert_failure(&restore, 2, r#"`http` connection named "billing""#);
    assert_eq!(server.run_json_command("processing-app list")["apps"][0]["deployedVersion"], json!(null));
}
