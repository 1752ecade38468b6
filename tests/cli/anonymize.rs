//! `anonymize` on ingresses and egresses.

use serde_json::{Value, json};

use crate::local_app::{LocalApp, build_inline_jslt};

const EVENT: &str = r#"{"id":7,"user":{"name":"Zoë 李-Ng","email":"a@b.c","vip":true,"fax":null},"cards":[{"no":4111,"exp":1},{"no":"12-34"}]}"#;

/// HMAC-SHA-256 of `a@b.c` under the test key, from `openssl dgst`.
const EMAIL_HASH: &str = "aeef65cee60cfcb56462826b076cacb197e9619f4b08462913289e9ed77ac776";

fn build_rule(action: &str, path: &str) -> Value {
    json!({"path": path, "action": action})
}

fn build_app_with_egress_rules(rules: Value) -> LocalApp {
    LocalApp::with_overrides(json!({}), json!({"anonymize": rules, "key": "drop", "headers": "drop"}))
}

#[test]
fn each_action_applies_to_the_values_that_its_path_matches() {
    let app = build_app_with_egress_rules(json!([
        build_rule("hash", "$.user.email"),
        build_rule("mask", "$.user['name','vip','fax']"),
        build_rule("mask", "$..no"),
        build_rule("remove", "$.cards[?@.no == 4111].exp"),
        {"path": "$.absent", "action": "remove", "optional": true},
    ]));
    let result = app.run_command("processing-app run --egress=OUT", EVENT);
    let user = format!(r#"{{"name":"*** *-**","email":"{EMAIL_HASH}","vip":"*","fax":null}}"#);
    assert_eq!(result.stdout.trim(), format!(r#"{{"id":7,"user":{user},"cards":[{{"no":"****"}},{{"no":"**-**"}}]}}"#));
    assert!(result.stderr.contains("test key"), "{result:?}");
}

#[test]
fn rules_may_overlap() {
    let rules = [
        ("remove", "$.cards[0,1,0]"),
        ("hash", "$.cards[*].no"),
        ("mask", "$.user"),
        ("remove", "$.user.name"),
        ("hash", "$.id"),
        ("remove", "$.id"),
    ];
    let app = build_app_with_egress_rules(rules.map(|(action, path)| build_rule(action, path)).into());
    assert_eq!(
        app.process_events(EVENT)[0]["value"],
        json!({"user": {"email": "*@*.*", "vip": "*", "fax": null}, "cards": []})
    );
}

#[test]
fn a_required_path_without_a_match_fails_the_event() {
    let outputs = build_app_with_egress_rules(json!([build_rule("mask", "$.user.mail")])).process_events(EVENT);
    assert_eq!((outputs.len(), &outputs[0]["egress"]), (1, &json!("DLQ")));
    assert_eq!(outputs[0]["error"]["code"], "nothing-to-anonymize");
}

#[test]
fn ingress_rules_apply_after_its_transformer_and_before_egress_scripts() {
    let ingress_overrides = json!({"transformer": build_inline_jslt(r#"{"a": .user, "b": .user}"#), "anonymize": [build_rule("hash", "$.a.email")]});
    let egress_overrides = json!({"transformer": build_inline_jslt("[.a.email, .b.email]"), "key": build_inline_jslt(".[0]"), "headers": "keep"});
    let output = &LocalApp::with_overrides(ingress_overrides, egress_overrides).process_events(EVENT)[0];
    assert_eq!((&output["value"], &output["key"]), (&json!([EMAIL_HASH, "a@b.c"]), &json!(EMAIL_HASH)));

    let app = LocalApp::with_overrides(
        json!({"anonymize": [build_rule("remove", "$['user','cards']")]}),
        json!({"key": "keep", "headers": "keep"}),
    );
    assert_eq!(app.process_events(EVENT)[0]["value"], json!({"id": 7}));
}

#[test]
fn a_key_derived_from_a_masked_value_fails_the_event() {
    let rules = json!([build_rule("mask", "$.user.email")]);
    for (key, code) in [
        (".user.email", json!("masked-key")),
        ("sha256-hex(.user.email)", json!("masked-key")),
        (".id", Value::Null),
        ("uuid()", Value::Null),
    ] {
        for (ingress_rules, egress_rules) in [(&rules, &json!([])), (&json!([]), &rules)] {
            let egress_overrides = json!({"anonymize": egress_rules, "key": build_inline_jslt(key), "headers": "drop"});
            let outputs =
                LocalApp::with_overrides(json!({"anonymize": ingress_rules}), egress_overrides).process_events(EVENT);
            assert_eq!((outputs.len(), &outputs[0]["error"]["code"]), (1, &code), "{key}");
        }
    }
}

#[test]
fn validation_reports_possible_leaks_and_invalid_paths() {
    let rules = json!([build_rule("mask", "user.email"), build_rule("remove", "$")]);
    let result =
        LocalApp::with_overrides(json!({"anonymize": rules}), json!({})).run_command("processing-conf validate", "");
    assert_eq!(result.exit_code, 2);
    for fragment in ["`key`", "`headers`", "dead letters", "`$`", "cannot be removed"] {
        assert!(result.stderr.contains(fragment), "{fragment}: {}", result.stderr);
    }
}

#[test]
fn the_hash_action_does_not_compile_without_a_hash_key() {
    use millrace::{app_config::AppFiles, model::Limits, plan::Plan};
    for (action, is_rejected) in [("hash", true), ("mask", false)] {
        let files = AppFiles::read_dir(
            build_app_with_egress_rules(json!([build_rule(action, "$.id")])).path(),
            &Limits::default(),
        )
        .unwrap();
        let error = Plan::compile(&files, &Limits::default(), None).err();
        assert_eq!(error.is_some_and(|problems| problems.to_string().contains("`hashKey`")), is_rejected);
    }
}
