//! `processing-jobs tap`: samples of the inputs and outputs of an ingress, operation or egress.

use serde_json::{Value, json};

use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(tap_shows_the_inputs_and_outputs_of_each_uid);

fn spawn_tap(server: &TestServer, uid: &str, flags: &str) -> BackgroundCommand {
    let tap = server.spawn_command(&format!("processing-jobs tap --name=app --uid={uid} {flags}"));
    // The notice that sampling has started quotes the uid.
    tap.stderr.wait_for_line(&format!("{uid:?}"));
    tap
}

/// Returns the next sample as `[input values, output values, outcome]`.
fn read_sample(tap: &BackgroundCommand) -> Value {
    let sample: Value = tap.stdout.read_line().parse().unwrap();
    let get_values = |direction: &str| -> Value {
        let contents = sample[direction].as_array().unwrap().iter();
        (contents.map(|content| content.get("value").unwrap_or(&content["raw"]).clone())).collect()
    };
    json!([get_values("in"), get_values("out"), sample["outcome"]])
}

fn tap_shows_the_inputs_and_outputs_of_each_uid(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_passthrough_app(DLQ_MODE);
    app["ingresses"][0]["transformer"] = json!({"type": "jq-inline", "expression": ".parts[]"});
    app["egresses"][0]["selector"] = build_inline_jslt(". != 0");
    app["egresses"][0]["transformer"] = build_inline_jslt("number(.) * 2");
    server.apply_app(&app);
    server.produce_lines("@in", r#"{"parts": [7]}"#);
    server.wait_for_read_count(1);

    let [ingress, egress, dlq] = ["I1", "E1", "E2"].map(|uid| spawn_tap(&server, uid, "--output=json"));
    let mut table = spawn_tap(&server, "E1", "--max-messages=1");
    let events = [json!([1, 2]), json!([]), json!([0]), json!(["x"])].map(|parts| json!({"parts": parts}));
    let lines = events.each_ref().map(Value::to_string).join("\n");
    server.produce_lines("@in", lines + "\nbroken");
    for expected in [
        json!([[events[0]], [1, 2], "passed"]),
        json!([[events[1]], [], "filtered"]),
        json!([[events[2]], [0], "passed"]),
        json!([[events[3]], ["x"], "passed"]),
        json!([["broken"], [], "failed"]),
    ] {
        assert_eq!(read_sample(&ingress), expected);
    }
    assert_eq!(read_sample(&egress), json!([[1, 2], [2, 4], "passed"]));
    assert_eq!(read_sample(&egress), json!([[0], [], "filtered"]));
    assert_eq!(read_sample(&egress), json!([["x"], [], "failed"]));
    assert_eq!(read_sample(&dlq), json!([[events[3]], [], "failed"]));
    let table_lines = [(); 5].map(|()| table.stdout.read_line()).join("|");
    let expected = "@in:0:1|  in   1|  in   2|  out  2|  out  4";
    assert_eq!(table_lines, server.expand_topic_prefix(expected));
    assert_eq!(table.process.wait_for_exit(), Some(0));

    app["egresses"][0]["transformer"] = build_inline_jslt(". * 10");
    server.apply_app(&app);
    server.produce_lines("@in", r#"{"parts": [3]}"#);
    assert_eq!(read_sample(&egress), json!([[3], [30], "passed"]));
    assert_eq!(server.consume_values("@out"), ["14", "2", "4", "30"]);
    assert_eq!(server.consume_records("@dlq").len(), 2);

    server.assert_failure("processing-jobs tap --name=app --uid=E9", 2, "I1, E1, E2");
    server.assert_success("processing-app undeploy --name=app");
    egress.stderr.wait_for_line("not deployed");
}

#[test]
fn tap_shows_summaries_from_the_state_of_the_job() {
    let server = TestServer::start_new(Backend::Embedded);
    let mut app = build_summing_app(DLQ_MODE);
    app["egresses"][0]["transformer"] = build_inline_jslt(".sum");
    server.apply_app(&app);
    server.produce_events(&[build_sum_event("a", 1, 1, false)]);
    server.wait_for_read_count(1);
    server.wait_for_zero_lag();

    let [operation, egress] = ["O1", "E1"].map(|uid| spawn_tap(&server, uid, "--output=json"));
    let last_event = build_sum_event("a", 2, 2, true);
    server.produce_events(std::slice::from_ref(&last_event));
    let mut samples = [read_sample(&operation), read_sample(&operation)];
    samples.sort_by_key(|sample| sample[0] == json!([]));
    assert_eq!(samples[0], json!([[last_event], [], "passed"]));
    let summary = &samples[1][1][0];
    assert_eq!(summary["sum"], 3);
    assert_eq!(read_sample(&egress), json!([[summary], [3], "passed"]));
}

#[test]
fn tap_samples_a_burst_at_the_given_rate() {
    let server = TestServer::start_new(Backend::Embedded);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    let tap = spawn_tap(&server, "E1", "--rate=2 --output=json");
    // All records of a small first commit may be sampled, so only the fifth sample must have skipped ahead.
    let samples = (0..5).map(|burst| {
        let numbers = burst * 500..(burst + 1) * 500;
        server.produce_lines("@in", String::from_iter(numbers.map(|n| format!("{n}\n"))));
        read_sample(&tap)[0][0].as_u64().unwrap()
    });
    let samples = Vec::from_iter(samples);
    assert!(samples[4] > 100, "{samples:?}");
}
