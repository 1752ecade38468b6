//! `processing-app run`: processing events without a server.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::local_app::{
    LocalApp, build_config, build_inline_jslt, build_jslt_file_ref, build_kafka_ingress_or_egress, parse_json_lines,
};
use crate::program::{CommandOutput, create_cli_command, run_cli};

fn run_orders_app(mode: &str) -> (CommandOutput, Vec<Value>) {
    let directory = format!("--directory=apps/orders-{mode}");
    let result = run_cli(&["processing-app", "run", &directory, "--file=test-data/order.events.txt"], "");
    let lines = parse_json_lines(&result.stdout);
    (result, lines)
}

fn collect_field(lines: &[Value], pointer: &str) -> Value {
    lines.iter().map(|line| line.pointer(pointer).cloned()).collect()
}

#[test]
fn cancel_mode_delivers_earlier_events_and_reports_the_failed_line() {
    let (result, lines) = run_orders_app("cancel");
    assert_eq!((result.exit_code, collect_field(&lines, "/value/id")), (1, json!(["order_1"])));
    for fragment in ["order.events.txt:4: ", "CANCELED", "deserialize"] {
        assert!(result.stderr.contains(fragment), "{result:?}");
    }
}

#[test]
fn skip_mode_logs_the_error_and_continues() {
    let (result, lines) = run_orders_app("skip");
    assert_eq!((result.exit_code, collect_field(&lines, "/value/id")), (0, json!(["order_1", "order_3"])));
    assert!(result.stderr.contains("order.events.txt:4: skipped"), "{result:?}");
    assert!(result.stderr.ends_with("read 6, delivered 2, filtered 3, tombstones 0, skipped 1, deadLettered 0\n"));
}

#[test]
fn dlq_mode_dead_letters_the_malformed_line_in_input_order() {
    let (result, lines) = run_orders_app("dlq");
    assert_eq!((result.exit_code, collect_field(&lines, "/egress")), (0, json!(["E0001", "E0002", "E0001"])));
    let malformed_line = include_str!("../../test-data/order.events.txt").lines().nth(3).unwrap();
    assert_eq!((&lines[1]["raw"], &lines[1]["topic"]), (&json!(malformed_line), &json!("orders-dlq")));
    assert_eq!((&lines[1]["error"]["code"], &lines[1]["error"]["line"]), (&json!("invalid-json"), &json!(4)));
    assert_eq!(
        LocalApp::with_overrides(json!({}), json!({})).process_events(b"\xff")[0]["raw"],
        json!({"base64": "/w=="})
    );
}

#[test]
fn copied_numbers_keep_every_digit() {
    let app = LocalApp::with_overrides(
        json!({"transformer": build_inline_jslt("{\"n\": .n}")}),
        json!({"transformer": build_inline_jslt(".n")}),
    );
    let numbers = "[228930314431312345,106.000000000000000001,123456789012345678901234567890,1e400]";
    let result = app.run_command("processing-app run --egress=OUT", format!("{{\"n\": {numbers}}}"));
    assert_eq!(result.stdout, format!("{numbers}\n"));
}

#[test]
fn egress_scripts_read_the_ingress_output_and_key_scripts_read_the_egress_output() {
    let app = LocalApp::with_overrides(
        json!({"selector": build_inline_jslt(".keep"), "transformer": build_inline_jslt(".order")}),
        json!({"selector": build_inline_jslt(".id > 1"), "transformer": build_inline_jslt("{\"no\": .id, \"at\": $kafka.offset}"), "key": build_inline_jslt(".no")}),
    );
    let lines = app.process_events(
        "{\"keep\":0,\"order\":{\"id\":3}}\n{\"keep\":1,\"order\":{\"id\":1}}\n{\"keep\":1,\"order\":{\"id\":2}}",
    );
    assert_eq!(lines, [json!({"egress": "OUT", "topic": "out", "key": "2", "value": {"no": 2, "at": 2}})]);
    let keyed_app = LocalApp::with_overrides(json!({}), json!({"key": build_inline_jslt(".a.id")}));
    assert_eq!(keyed_app.process_events("{\"a\":{\"id\":\"x\"}}")[0]["key"], "x");
}

#[test]
fn egress_refs_select_the_egresses_of_an_ingress() {
    let app = LocalApp::with_config(
        json!({
            "ingresses": [build_kafka_ingress_or_egress("ALL", json!({})), build_kafka_ingress_or_egress("SOME", json!({"egressRefs": ["b", "off", "b"]}))],
            "egresses": [build_kafka_ingress_or_egress("OFF", json!({"name": "off", "enabled": false})), build_kafka_ingress_or_egress("A", json!({})), build_kafka_ingress_or_egress("B", json!({"name": "b"}))],
        })
        .to_string(),
    );
    let list_egresses = |uid| {
        collect_field(
            &parse_json_lines(&app.run_command(&format!("processing-app run --ingress={uid}"), "{}").stdout),
            "/egress",
        )
    };
    assert_eq!((list_egresses("ALL"), list_egresses("SOME")), (json!(["A", "B"]), json!(["B"])));
    assert_eq!(app.run_command("processing-app run --egress=OFF", "{}").exit_code, 2);
}

#[test]
fn an_event_whose_script_fails_reaches_no_egress() {
    let cases = [
        (json!({"selector": build_jslt_file_ref("a.jslt")}), "select", "script-error", "a.jslt:2: "),
        (
            json!({"transformer": build_inline_jslt(".mistyped")}),
            "transform",
            "null-result",
            "processing-conf.json:1: ",
        ),
        (json!({"key": build_inline_jslt(".mistyped")}), "transform", "null-result", "processing-conf.json:1: "),
        (
            json!({"transformer": build_inline_jslt("def f(x) f($x) + 1 f(1)")}),
            "transform",
            "depth-limit",
            "processing-conf.json:1: ",
        ),
        (
            json!({"transformer": build_inline_jslt("import \"lib/b.jslt\" as b b:f()")}),
            "transform",
            "arithmetic",
            "lib/c.jslt:3: ",
        ),
    ];
    for (egress_overrides, stage, code, location) in cases {
        let mut config = build_config(json!({}), egress_overrides);
        config["egresses"].as_array_mut().unwrap().insert(0, build_kafka_ingress_or_egress("FIRST", json!({})));
        let app = LocalApp::with_config(config.to_string())
            .with_file("a.jslt", "// fails\nerror(\"no\")")
            .with_file("lib/b.jslt", "import \"c.jslt\" as c\ndef f() c:g(0)")
            .with_file("lib/c.jslt", "def g(n)\n\n  1 / $n");
        let lines = app.process_events("{}");
        assert_eq!(collect_field(&lines, "/egress"), json!(["DLQ"]));
        let error = &lines[0]["error"];
        assert_eq!([&error["stage"], &error["code"], &error["uid"]], [stage, code, "OUT"]);
        assert!(error["message"].as_str().unwrap().starts_with(location), "{error}");
    }
}

#[test]
fn the_log_quotes_an_event_only_with_verbose_logs() {
    let jq = |expression| json!({"type": "jq-inline", "expression": expression});
    let failing_overrides = [
        (json!({}), json!({"transformer": build_inline_jslt("number(.card)")})),
        (json!({}), json!({"selector": build_inline_jslt("error(.card)")})),
        (json!({}), json!({"transformer": jq(".card + 1")})),
        (json!({}), json!({"transformer": jq("error(.card)")})),
        (json!({"schema": "s.json"}), json!({})),
    ];
    for (ingress_overrides, egress_overrides) in failing_overrides {
        for (mode, verbose) in [("SKIP_EVENT", false), ("CANCEL_JOB", false), ("SKIP_EVENT", true)] {
            let mut config = build_config(ingress_overrides.clone(), egress_overrides.clone());
            config["settings"] =
                json!({"deserializationErrorMode": format!("LOG_ERROR_AND_{mode}"), "verboseLogs": verbose});
            let app = LocalApp::with_config(config.to_string())
                .with_file("s.json", r#"{"additionalProperties": {"type": "number"}}"#);
            let result = app.run_command("processing-app run", r#"{"SECRET": "x", "card": "SECRET"}"#);
            assert!(result.stderr.contains(" error at "), "{result:?}");
            assert_eq!(result.stderr.contains("SECRET"), verbose, "{result:?}");
        }
    }
}

#[test]
fn events_that_violate_the_schema_are_dead_lettered() {
    let order = json!({"required": ["id"], "properties": {
        "id": {"$ref": "../common/id.json"}, "to": {"$ref": "https://example.com/mail.json"}, "next": {"$ref": "#"},
        "tags": {"uniqueItems": true}, "price": {"minimum": 0.5},
    }});
    let app = LocalApp::with_overrides(json!({"schema": "my schemas/order.json"}), json!({}))
        .with_file("my schemas/order.json", order.to_string())
        .with_file("common/id.json", r#"{"type": "integer"}"#)
        .with_file("mail.json", r#"{"$id": "https://example.com/mail.json", "format": "email"}"#);
    let valid_event = r#"{"id": 1, "to": "a@example.com", "next": {"id": 2.0}, "tags": [[1], [2]], "price": 1e400}"#;
    assert_eq!(app.run_command("processing-app run --egress=OUT", valid_event).stdout.trim(), valid_event);
    let invalid_events = [
        r#"{}"#,
        r#"{"id":1.5}"#,
        r#"{"id":1,"to":"a"}"#,
        r#"{"id":1,"next":{}}"#,
        r#"{"id":1,"tags":[1,1.0]}"#,
        r#"{"id":1,"price":0.49}"#,
    ];
    assert_eq!(
        collect_field(&app.process_events(invalid_events.join("\n")), "/error/stage"),
        json!(vec!["validate"; 6])
    );
}

#[test]
fn schema_references_outside_the_app_directory_are_rejected() {
    let outside = LocalApp::empty().with_file("open.json", "{}");
    let sibling = format!("../{}/open.json", outside.path().file_name().unwrap().display());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let http_url = format!("http://{}/open.json", listener.local_addr().unwrap());
    for reference in [sibling, format!("file://{}/open.json", outside.path().display()), http_url] {
        let app = LocalApp::with_overrides(json!({"schema": "s.json"}), json!({}))
            .with_file("s.json", json!({"$ref": reference}).to_string());
        let result = app.run_command("processing-app run", "{}");
        assert!(result.exit_code == 2 && result.stderr.starts_with("s.json:1:1: error: "), "{result:?}");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "the schema was fetched");
}

#[test]
fn output_is_flushed_before_end_of_input_and_a_closed_pipe_exits_0() {
    let mut child = create_cli_command()
        .args(["processing-app", "run", "--directory=apps/orders-skip"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, event) = (child.stdin.take().unwrap(), r#"{"kind":"order","status":"ORDER_DONE"}"#);
    writeln!(stdin, "{event}").unwrap();
    let first_line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(first_line.contains(event));
    // Another test's child process may briefly inherit the pipe, so write until the CLI has exited.
    while writeln!(stdin, "{event}").is_ok() {}
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}
