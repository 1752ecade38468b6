//! Avro input written by Apache's Python library, with a mock of the Confluent Schema Registry API.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::served::support::http_service::{MockHttpServer, MockResponse, RecordedRequest, build_response};
use crate::served::support::*;

on_both_brokers!(json_and_avro_share_a_topic, a_registry_outage_restarts_the_job,);

const ORDERS: &str = include_str!("../../../../test-data/avro/orders.envelopes.jsonl");
const EXPECTED: &str = include_str!("../../../../test-data/avro/orders.expected.jsonl");

fn build_json_response(status_code: u16, body: Value) -> MockResponse {
    MockResponse { body: body.to_string(), ..build_response(status_code) }
}

fn handle_registry_request(request: &RecordedRequest) -> MockResponse {
    let money_references = json!([{"name": "shop.common.Money", "subject": "shop/money", "version": 1}]);
    let missing_references = json!([{"name": "Lost", "subject": "lost", "version": 1}]);
    let body = match request.path.as_str() {
        "/schemas/ids/2" => {
            json!({"schema": include_str!("../../../../test-data/avro/order.avsc"), "references": money_references})
        }
        "/subjects/shop%2Fmoney/versions/1?deleted=true" => {
            json!({"schema": include_str!("../../../../test-data/avro/money.avsc"), "id": 1})
        }
        "/schemas/ids/3" => json!({"schemaType": "JSON", "schema": "{}"}),
        "/schemas/ids/4" => json!({"schemaType": "PROTOBUF", "schema": "message M {}"}),
        "/schemas/ids/5" => json!({"schema": "\"Lost\"", "references": missing_references}),
        path if path.starts_with("/subjects/") => {
            return build_json_response(404, json!({"error_code": 40401}));
        }
        _ => return build_json_response(404, json!({"error_code": 40403})),
    };
    build_json_response(200, body)
}

fn start_server_with_registry(registry: &MockHttpServer, backend: Backend) -> TestServer {
    let schemas = json!({"type": "schema-registry", "url": registry.url, "username": "me", "password": "hunter2"});
    let mut server = TestServer::new(backend);
    server.start(json!({"connections": {"schemas": schemas}}));
    server
}

fn build_app_with_format(format: Value) -> Value {
    let mut app = build_passthrough_app(DLQ_MODE);
    app["ingresses"][0]["format"] = format;
    app
}

fn produce_orders(server: &TestServer) {
    server.assert_success_with_input("kafka producer-json --topic=@in --envelope", ORDERS);
}

fn build_wire_format_record(schema_id: i32, payload: &[u8]) -> Value {
    let value = BASE64_STANDARD.encode([&[0], &schema_id.to_be_bytes()[..], payload].concat());
    json!({"key": "k", "value": {"base64": value}})
}

/// Asserts the error code and a message fragment of each dead letter, in order.
#[track_caller]
fn assert_dead_letters(server: &TestServer, expected: &[(&str, &str)]) {
    let dead_letters = server.consume_records("@dlq");
    assert_eq!(dead_letters.len(), expected.len());
    for (dead_letter, (code, fragment)) in dead_letters.iter().zip(expected) {
        assert_eq!(get_error_header(dead_letter, "code"), *code);
        assert_contains(get_error_header(dead_letter, "message"), fragment);
    }
}

fn json_and_avro_share_a_topic(backend: Backend) {
    let registry = MockHttpServer::with_handler(handle_registry_request);
    let server = start_server_with_registry(&registry, backend);
    let mut app = build_app_with_format(json!(["json", "avro"]));
    let paid_egress = json!({"uid": "E3", "type": "kafka", "topic": "@paid", "selector": build_inline_jslt(".paid"), "transformer": build_inline_jslt(".prices[0].amount")});
    app["egresses"].as_array_mut().unwrap().push(paid_egress);
    server.apply_app(&app);

    produce_orders(&server);
    produce_keyed_events(&server, "k", &[json!({"plain": 1})]);
    let framed_records = [
        build_wire_format_record(3, br#"{"framed": 1}"#),
        build_wire_format_record(2, b"\x06\xff"),
        build_wire_format_record(99, b""),
        build_wire_format_record(-1, b""),
        build_wire_format_record(4, b""),
        build_wire_format_record(5, b""),
    ];
    server.produce_records("@in", &framed_records);
    produce_orders(&server);
    assert_eq!(server.wait_for_read_count(11), OutcomeCounts { delivered: 6, dead_lettered: 5, ..Default::default() });

    let json_events = [r#"{"plain":1}"#, r#"{"framed": 1}"#];
    let expected = EXPECTED.lines().chain(json_events).chain(EXPECTED.lines());
    assert_eq!(server.consume_values("@out"), Vec::from_iter(expected));
    assert_eq!(server.consume_values("@paid"), ["12345678901234567890123.4500"; 2]);
    assert_eq!(server.consume_values("@dlq")[0], framed_records[1]["value"]);
    assert_dead_letters(
        &server,
        &[
            ("invalid-avro", "schema 2"),
            ("unknown-schema", "schema 99"),
            ("unknown-schema", "schema -1"),
            ("unknown-schema", "\"PROTOBUF\""),
            ("unknown-schema", "version 1 of \"lost\""),
        ],
    );
    let [schema_request] = &registry.find_requests(|request| request.path == "/schemas/ids/2")[..] else {
        panic!("expected exactly one request for the schema");
    };
    assert_eq!(schema_request.header("authorization"), "Basic bWU6aHVudGVyMg==");
}

fn a_registry_outage_restarts_the_job(backend: Backend) {
    let registry = MockHttpServer::new_unreachable();
    let server = start_server_with_registry(&registry, backend);
    server.apply_app(&build_app_with_format(json!("avro")));
    produce_orders(&server);
    wait_for_restarting_state(&server, "request failed");
    registry.set_handler(|_| build_json_response(500, json!({"error_code": 50001})));
    wait_for_restarting_state(&server, " 500");
    registry.set_handler(|_| build_json_response(404, json!({"error_code": 404})));
    let job = wait_for_restarting_state(&server, "`url`");
    assert_eq!(job["counters"]["read"], 0);

    registry.set_handler(handle_registry_request);
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 2, ..Default::default() });
    assert_eq!(server.consume_values("@out"), Vec::from_iter(EXPECTED.lines()));

    // Cached schemas survive a registry outage and a job restart.
    registry.set_handler(|_| build_response(503));
    server.assert_success("processing-app deploy --name=app");
    produce_orders(&server);
    assert_eq!(server.wait_for_read_count(4), OutcomeCounts { delivered: 4, ..Default::default() });
    assert!(!server.read_log().contains("hunter2"));
}

#[test]
fn an_event_in_a_disabled_format_is_dead_lettered_with_a_hint() {
    let registry = MockHttpServer::with_handler(handle_registry_request);
    let server = start_server_with_registry(&registry, Backend::Embedded);
    server.apply_app(&build_app_with_format(json!("json")));
    server.produce_records("@in", &[build_wire_format_record(3, b"[1]"), build_wire_format_record(2, b"\x02a")]);
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 1, dead_lettered: 1, ..Default::default() });
    assert_eq!(server.consume_values("@out"), ["[1]"]);
    assert!(registry.find_requests(|_| true).is_empty());

    server.apply_app(&build_app_with_format(json!("avro")));
    produce_keyed_events(&server, "k", &[json!({})]);
    assert_eq!(server.wait_for_read_count(3), OutcomeCounts { delivered: 1, dead_lettered: 2, ..Default::default() });
    assert_dead_letters(&server, &[("invalid-json", r#""avro""#), ("invalid-avro", "Confluent")]);
}

#[test]
fn replay_fix_diff_and_tap_decode_avro() {
    let registry = MockHttpServer::with_handler(|_| build_json_response(404, json!({"error_code": 40403})));
    let server = start_server_with_registry(&registry, Backend::Embedded);
    let mut app = build_app_with_format(json!("avro"));
    app["egresses"][0]["transformer"] = build_inline_jslt("number(.id)");
    server.apply_app(&app);
    produce_orders(&server);
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { dead_lettered: 2, ..Default::default() });

    registry.set_handler(handle_registry_request);
    for command in ["replay --dry-run", "replay"] {
        let outcome_counts = server.resolve_dead_letters(command);
        assert_eq!(outcome_counts, json!({"delivered": 1, "failedAgain": 1}));
    }
    let first_event = EXPECTED.lines().next().unwrap();
    assert_contains(&server.assert_success("dead-letters show --name=app").stdout, first_event);
    assert_contains(&server.assert_success("dead-letters export --name=app").stdout, first_event);
    let outcome_counts = server.resolve_dead_letters(r#"replay --fix={"id":.day}"#);
    assert_eq!(outcome_counts, json!({"delivered": 1}));
    assert_eq!(server.consume_values("@out"), ["2", "20580"]);

    app["egresses"][0]["transformer"] = build_inline_jslt(".paid");
    server.write_app("new", &app);
    let diff = server.run_json_command("processing-app diff --name=app --directory=new");
    assert_eq!(diff["changedEvents"], 2);

    let tap = server.spawn_command("processing-jobs tap --name=app --uid=I1 --output=json");
    tap.stderr.wait_for_line("sampling");
    produce_orders(&server);
    assert_contains(&tap.stdout.read_line(), first_event);
}

#[test]
fn only_a_server_needs_a_registry() {
    let server = TestServer::start_new(Backend::Embedded);
    server.write_app("app", &build_app_with_format(json!("avro")));
    let apply = "processing-app apply --name=app --directory=app";
    server.assert_failure(apply, 2, "\"schema-registry\"");
    let result = server.assert_success_with_input("processing-app run --directory=app --egress=E1", EXPECTED);
    assert_eq!(result.stdout, EXPECTED);
}
