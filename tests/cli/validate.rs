//! `processing-conf validate` and `schema`.

use serde_json::{Value, json};

use crate::local_app::{LocalApp, build_config, build_inline_jslt, build_jslt_file_ref, build_kafka_ingress_or_egress};
use crate::program::run_cli;

fn run_validate(app: &LocalApp, exit_code: i32) -> String {
    let result = app.run_command("processing-conf validate", "");
    assert_eq!((result.exit_code, result.stdout.as_str()), (exit_code, ""), "{result:?}");
    result.stderr
}

#[test]
fn all_errors_are_reported_in_one_run_with_location_and_help() {
    let app = LocalApp::with_config(
        r#"{
  "ingresses": [{"uid": "A", "type": "kafka", "topic": "in",
    "selector": {"type": "jslt-inline", "expression": "\"\u00e9\" + sise(.)"}}],
  "egresses": [{"uid": "A", "type": "kafka", "topic": "out",
    "transfomer": {}, "topic": "x"}]
}"#,
    );
    let report = run_validate(&app, 2);
    let locations: Vec<_> =
        report.lines().filter_map(|line| line.split_once(": error: ")).map(|(location, _)| location).collect();
    assert_eq!(locations, ["3:69", "4:24", "5:5", "5:23"].map(|location| format!("processing-conf.json:{location}")));
    // Snapshot of a rendered diagnostic.
    let expected = r#"
processing-conf.json:5:5: error: unknown key `transfomer`
 5 |     "transfomer": {}, "topic": "x"}]
   :     ^^^^^^^^^^^^
  help: did you mean `transformer`?
"#;
    assert!(report.contains(expected) && report.contains("`size`"), "{report}");
}

#[test]
fn each_invalid_ingress_or_egress_reports_exactly_one_error() {
    let defaults = || json!({});
    let http = |key: &str, value: Value| json!({"type": "http", "topic": null, key: value});
    let cases = [
        (json!({"topic": "a b"}), defaults(), "valid topic name"),
        (json!({"topic": null}), defaults(), "`topic` is missing"),
        (json!({"egressRefs": ["OUT"]}), defaults(), "name `OUT`"),
        (json!({"tombstones": "Forward"}), defaults(), "`forward`?"),
        (json!({"startFrom": 0}), defaults(), "`startFrom` cannot be a number"),
        (json!({"schema": "none.json"}), defaults(), "no file `none.json`"),
        (json!({"format": []}), defaults(), "no format"),
        (json!({"format": ["avor"]}), defaults(), "`avro`?"),
        (json!({"timestampPath": build_inline_jslt("$kafak")}), defaults(), "kafka"),
        (json!({"topic": "dlq"}), defaults(), "loop"),
        (defaults(), json!({"topic": "in"}), "loop"),
        (defaults(), json!({"uid": "a,b"}), "uid cannot"),
        (defaults(), json!({"type": "http", "topic": "x"}), "`kafka` egress"),
        (defaults(), http("path", json!("//host")), "one `/`"),
        (defaults(), http("retry", json!([])), "1 to 10"),
        (defaults(), http("retry", json!(["soon"])), "soon"),
        (defaults(), http("method", json!("post")), "`POST`"),
        (defaults(), json!({"path": "/"}), "`http` egress"),
        (defaults(), json!({"kind": "deadLetterQueue"}), "second dead-letter queue"),
        (defaults(), json!({"kind": "deadLetterQueue", "enabled": false, "key": "drop"}), "every failed event"),
        (defaults(), json!({"enabled": "false"}), "true or false"),
        (defaults(), json!({"key": 1}), "\"keep\" or \"drop\" or an object"),
        (defaults(), json!({"selector": {"type": "jslt-inline"}}), "`expression` is missing"),
        (defaults(), json!({"selector": {"type": "jslt-inline", "expresion": "."}}), "`expression`?"),
        (defaults(), json!({"selector": {"type": "jslt-file", "expression": "."}}), "`filename`"),
        (defaults(), json!({"selector": build_jslt_file_ref("../a.jslt")}), "leaves the app"),
        (defaults(), json!({"selector": build_jslt_file_ref("/a.jslt")}), "leaves the app"),
        (defaults(), json!({"selector": build_inline_jslt("import \"../a.jslt\" as a .")}), "leaves the app"),
    ];
    for (ingress_overrides, egress_overrides, fragment) in cases {
        LocalApp::with_overrides(ingress_overrides, egress_overrides).assert_single_error(fragment);
    }
}

#[test]
fn top_level_errors_are_reported() {
    let build_conf_with = |key: &str, value: Value| {
        let mut config = build_config(json!({}), json!({}));
        config[key] = value;
        config.to_string()
    };
    let build_named_egress = |uid| build_kafka_ingress_or_egress(uid, json!({"name": "n"}));
    let cases = [
        (String::new(), "is empty"),
        ("[]".into(), "an array"),
        ("{\n\"ingresses\": []\n\"egresses\": []}".into(), "valid JSON"),
        ("{\"\\u001b[2J\": 1}".into(), "`?[2J`"),
        (build_conf_with("ingresses", json!([])), "reads nothing"),
        (
            build_conf_with(
                "ingresses",
                json!([build_kafka_ingress_or_egress("A", json!({})), build_kafka_ingress_or_egress("a", json!({}))]),
            ),
            "`a` is read twice",
        ),
        (build_conf_with("egresses", json!([])), "enabled dead-letter queue"),
        (build_conf_with("egresses", json!([build_named_egress("A"), build_named_egress("B")])), "name `n`"),
        (build_conf_with("egresses", json!(vec![1; 1001])), "1000 items"),
        (build_conf_with("settings", json!({"parallelism": 0})), "1 to 1024"),
        (build_conf_with("settings", json!({"deliveryGuarantee": "AT_MOST_ONCE"})), "`AT_MOST_ONCE`"),
    ];
    for (config, fragment) in cases {
        let report = run_validate(&LocalApp::with_config(config), 2);
        assert!(report.contains(fragment), "{fragment}: {report}");
    }
    assert!(run_validate(&LocalApp::empty(), 2).contains("no processing-conf.json"));
}

#[test]
fn an_error_in_an_imported_file_reports_its_location_in_that_file() {
    let app = LocalApp::with_overrides(
        json!({}),
        json!({"transformer": build_inline_jslt("import \"lib/a.jslt\" as a a:f()")}),
    )
    .with_file("lib/a.jslt", "// helpers\r\ndef f()\r\n  nope(1)\r\n");
    assert!(run_validate(&app, 2).starts_with("lib/a.jslt:3:3: error: "));
}

#[test]
fn an_egress_without_input_is_only_a_warning() {
    let app = LocalApp::with_overrides(json!({"egressRefs": []}), json!({}));
    let report = run_validate(&app, 0);
    assert!(report.contains(": warning: ") && report.contains("egress `OUT`"), "{report}");
    let json_report: Value =
        serde_json::from_str(&app.run_command("processing-conf validate --output=json", "").stdout).unwrap();
    assert_eq!((&json_report["valid"], &json_report["problems"][0]["severity"]), (&json!(true), &json!("warning")));
}

#[test]
fn files_may_use_utf16_a_bom_crlf_comments_and_trailing_commas() {
    let plain_config =
        format!("{:#}", build_config(json!({}), json!({"transformer": build_jslt_file_ref("./a.jslt")})));
    let commented_config =
        plain_config.replacen('{', "{ // ours\n\"$schema\": \"schema.json\",", 1).replacen("\n  ]", ",\n  ]", 1);
    let encodings: [fn(String) -> Vec<u8>; 2] =
        [String::into_bytes, |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect()];
    for encode in encodings {
        let encode_with_bom_and_crlf = |text: &str| encode(format!("\u{feff}{}", text.replace('\n', "\r\n")));
        let app = LocalApp::with_config(encode_with_bom_and_crlf(&commented_config))
            .with_file("a.jslt", encode_with_bom_and_crlf("[\n\"é\"]\n"));
        assert_eq!(app.process_events("{}")[0]["value"], json!(["é"]));
    }
}

#[test]
fn the_printed_schema_agrees_with_the_loader() {
    let schema: Value = serde_json::from_str(&run_cli(&["processing-conf", "schema"], "").stdout).unwrap();
    let is_valid =
        |egress_overrides| jsonschema::is_valid(&schema, &build_config(json!({"description": "x"}), egress_overrides));
    assert!(is_valid(json!({"key": build_inline_jslt(".id"), "headers": "drop"})));
    assert!(!is_valid(json!({"transfomer": build_inline_jslt(".")})));
    assert!(!is_valid(json!({"key": "kep"})));
}
