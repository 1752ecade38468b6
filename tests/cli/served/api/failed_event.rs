//! `GET /api/v1/processing/jobs/failed-event`.

use super::*;
use crate::served::support::summing_app::{build_sum_event, build_summing_app};

const PATH: &str = "/jobs/failed-event?name=app";

on_both_brokers!(an_admin_sees_the_event_that_canceled_a_job);

fn an_admin_sees_the_event_that_canceled_a_job(backend: Backend) {
    let api = TestApiClient::start(backend, json!({}));
    let server = &api.server;
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    assert_api_error(api.get("admin", PATH), 409, "conflict", "no event");
    server.assert_success("processing-jobs cancel --name=app");
    assert_api_error(api.get("admin", PATH), 409, "conflict", "no event");

    let (key, headers) = (json!({"base64": "/w=="}), json!([["h", "1"], ["h", null]]));
    server.produce_records(
        "@in",
        &[
            json!({"partition": 0, "value": "1"}),
            json!({"partition": 0, "key": key, "headers": headers, "value": "[1,]"}),
        ],
    );
    server.assert_success("processing-jobs resume --name=app");
    server.wait_for_job_state("CANCELED");
    let expected = json!({
        "topic": server.expand_topic_prefix("@in"), "partition": 0, "offset": 1,
        "key": key, "headers": headers, "raw": "[1,]", "brokenAt": 3,
    });
    assert_eq!(api.get("admin", PATH), JsonResponse { status: 200, body: expected });
    assert_api_error(api.get("viewer", PATH), 403, "forbidden", "viewer");
    let description = server.assert_success("processing-jobs describe --name=app").stdout;
    assert_contains(&description, "  [1,]\n     ^ byte 3");

    match server.broker() {
        Some(broker) => broker.delete_records(&server.expand_topic_prefix("@in"), 2),
        None => _ = server.assert_success("kafka topics delete --topic=@in"),
    }
    assert_api_error(api.get("admin", PATH), 404, "not-found", "partition 0 offset 1");
    server.assert_success("processing-jobs describe --name=app");
}

#[test]
fn an_aggregation_failure_returns_the_original_event() {
    let api = TestApiClient::start(Backend::Embedded, json!({}));
    api.server.apply_app(&build_summing_app(CANCEL_MODE));
    let invalid_event = build_sum_event("a", "many", 2, false);
    api.server.produce_events(&[build_sum_event("a", 1, 1, false), invalid_event.clone()]);
    api.server.wait_for_job_state("CANCELED");
    let failed_event = api.get("admin", PATH).body;
    assert_eq!(
        json!([failed_event["offset"], failed_event["raw"], failed_event["brokenAt"]]),
        json!([1, invalid_event.to_string(), null])
    );
}
