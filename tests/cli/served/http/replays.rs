//! Dead letters of the `http` egress, and their replay.

use super::*;
use crate::served::support::http_service::build_response;
use crate::served::support::summing_app::{build_sum_event, build_summing_app};

on_both_brokers!(
    replay_resends_only_the_failed_request_with_its_idempotency_key,
    finished_job_retries_replayed_requests,
);

fn replay_resends_only_the_failed_request_with_its_idempotency_key(backend: Backend) {
    let is_second = |request: &RecordedRequest| request.body == 2;
    let service =
        MockHttpServer::with_handler(move |request| build_response(if is_second(request) { 500 } else { 200 }));
    let server = start_server_for(&service, backend);
    let split_array = json!({"type": "jq-inline", "expression": ".[]"});
    let egress_overrides = json!({"transformer": split_array, "retry": ["100ms"]});
    let mut app = with_http_egress(build_passthrough_app(DLQ_MODE), egress_overrides);
    app["ingresses"][0] = json!({"uid": "I1", "type": "kafka", "topics": ["@first", "@in"]});
    server.apply_app(&app);
    produce_keyed_events(&server, "k", &[json!([1, 2, 3])]);
    wait_until("the dead letter", || server.consume_records("@dlq").pop());

    // The service still fails the request. The replay reports it as `delivered`, because a request counts as
    // delivered once it is written to a retry topic. When that retry fails too, a new dead letter replaces the old.
    assert_eq!(server.resolve_dead_letters("replay"), json!({"delivered": 1}));
    // A retry is exhausted only if another request has succeeded, which shows that the service is up.
    produce_keyed_events(&server, "k", &[json!([4])]);
    let dead_letter = wait_until("a new dead letter", || server.consume_records("@dlq").into_iter().nth(1));
    assert_eq!(get_error_header(&dead_letter, "replays"), "1");
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: 1, ..Default::default() });

    service.set_handler(|_| build_response(200));
    assert_eq!(server.resolve_dead_letters("replay"), json!({"delivered": 1}));
    assert_eq!(server.get_resolution_counts(), ResolutionCounts { replayed: 1, ..Default::default() });
    let accepted = service.find_requests(is_accepted).into_iter().map(|request| request.body);
    assert_eq!(Vec::from_iter(accepted), [1, 3, 4, 2]);
    assert_eq!(get_idempotency_keys(&service.find_requests(is_second)).len(), 1);
    assert_eq!(server.consume_values("@out").len(), 2);
}

fn finished_job_retries_replayed_requests(backend: Backend) {
    let mut statuses = [400, 500].into_iter();
    let service = MockHttpServer::with_handler(move |_| build_response(statuses.next().unwrap_or(200)));
    let server = start_server_for(&service, backend);
    server.produce_lines("@in", "1");
    let mut app = with_http_egress(build_passthrough_app(DLQ_MODE), json!({"retry": ["500ms"]}));
    app["ingresses"][0]["stopAt"] = json!("latest");
    server.apply_app(&app);
    server.wait_for_job_state("FINISHED");

    assert_eq!(server.resolve_dead_letters("replay"), json!({"delivered": 1}));
    assert_eq!(server.wait_for_job_state("FINISHED")["retries"]["delivered"], 1);
    assert_eq!(service.find_requests(is_accepted).len(), 1);
}

#[test]
fn replayed_summary_keeps_its_idempotency_key() {
    let service = MockHttpServer::with_handler(|_| build_response(422));
    let server = start_server_for(&service, Backend::Embedded);
    let mut app = with_http_egress(build_summing_app(DLQ_MODE), json!({"transformer": build_inline_jslt(".sum")}));
    app["contexts"][0]["operations"][0]["egressRefs"] = json!(["billing"]);
    server.apply_app(&app);
    server.produce_events(&[build_sum_event("a", 7, 1, true)]);
    wait_until("the dead letter", || server.consume_records("@dlq").pop());

    service.set_handler(|_| build_response(200));
    assert_eq!(server.resolve_dead_letters("replay"), json!({"delivered": 1}));
    let requests = service.wait_for_requests(2, |request| request.body == 7);
    assert_eq!(get_idempotency_keys(&requests).len(), 1);
}

#[test]
fn diff_reports_a_changed_path() {
    let service = MockHttpServer::with_handler(|_| build_response(200));
    let server = start_server_for(&service, Backend::Embedded);
    let build_app = |path| with_http_egress(build_passthrough_app(DLQ_MODE), json!({"path": path}));
    server.apply_app(&build_app("/old"));
    produce_keyed_events(&server, "k", &build_numbered_events(0..1));
    server.write_app("new", &build_app("/new"));
    let diff = server.run_json_command("processing-app diff --name=app --directory=new");
    let [change] = &diff["changes"].as_array().unwrap()[..] else {
        panic!("{diff}");
    };
    assert_eq!(change["example"]["after"], "connection billing: POST /new");
}

#[test]
fn pending_summary_is_dead_lettered_when_its_egress_uid_changes() {
    let service = MockHttpServer::new_unreachable();
    let server = start_server_for(&service, Backend::Embedded);
    let mut app = with_http_egress(build_summing_app(DLQ_MODE), json!({}));
    app["contexts"][0]["operations"][0]["egressRefs"] = json!(["billing"]);
    server.apply_app(&app);
    server.produce_events(&[build_sum_event("a", 7, 1, true)]);
    wait_for_restarting_state(&server, "cannot connect");

    let mut renamed = app.clone();
    renamed["egresses"][2]["uid"] = json!("H2");
    server.apply_app(&renamed);
    assert_eq!(server.wait_for_zero_lag()["outbox"]["deadLettered"], 1);
    assert_eq!(server.run_dead_letters_command("list")["deadLetters"][0]["code"], "egress-gone");

    service.set_handler(|_| build_response(200));
    server.apply_app(&app);
    assert_eq!(server.resolve_dead_letters("replay"), json!({"delivered": 1}));
    assert_eq!(service.find_requests(is_accepted)[0].body["sum"], 7);
}
