//! `POST /api/v1/expressions/eval`.

use super::*;

impl TestApiClient {
    fn build_eval_request(&self, language: &str, expression: &str, event: &str) -> RequestBuilder {
        let body = json!({"type": language, "expression": expression, "event": event});
        (self.request("viewer", Method::POST, "/api/v1/expressions/eval")).json(&body)
    }

    #[track_caller]
    pub(super) fn eval_script(&self, language: &str, expression: &str, event: &str) -> Value {
        let JsonResponse { status, body } = fetch_json(self.build_eval_request(language, expression, event));
        assert_eq!(status, 200, "{body}");
        body
    }
}

#[test]
fn a_viewer_evaluates_scripts_in_each_language() {
    let api = TestApiClient::start(Backend::Embedded, json!({}));
    let event = r#"{"id": 12345678901234567890123, "card": "99-9", "tags": ["a", null]}"#;
    let masking_script = r#"import "ibm-bai-utils.jslt" as u u:obfuscate-stars-regex("card", .).card"#;
    for (language, expression, results) in [
        ("jslt", ".id", json!(["12345678901234567890123"])),
        ("jslt", "$kafka.key", json!(["null"])),
        ("jslt", masking_script, json!([r#""**-*""#])),
        ("jq", ".tags[]", json!([r#""a""#, "null"])),
        ("jq", "empty", json!([])),
        ("jsonpath", "$.card", json!([r#""99-9""#])),
    ] {
        let expected = json!({"results": results, "error": null});
        assert_eq!(api.eval_script(language, expression, event), expected);
    }
    let cross_site_request = api.build_eval_request("jslt", ".", "1");
    let cross_site_request = cross_site_request.header("Sec-Fetch-Site", "cross-site");
    assert_api_error(fetch_json(cross_site_request), 403, "forbidden", "site");
    assert_api_error(fetch_json(api.build_eval_request("sql", ".", "1")), 422, "invalid", "`jsonpath`");
}

#[test]
fn an_eval_error_reports_its_source_line_and_column() {
    let limits = json!({"limits": {"eventBytes": 100, "appBytes": 1000, "steps": 1000}});
    let api = TestApiClient::start(Backend::Embedded, limits);
    api.server.write_file("near.jslt", "1");
    let (import, oversized_input) = (r#"import "near.jslt" as n n(.)"#, "1".repeat(1001));
    #[rustfmt::skip]
    let cases = [
        ("jslt", "[\n  sise(.)]", "1", json!(["expression", 2, 3]), "`size`"),
        ("jq", "1 | $ENV", "1", json!(["expression", 1, 5]), "ENV"),
        ("jsonpath", "a", "1", json!(["expression", 1, 1]), "$"),
        ("jslt", import, "1", json!(["expression", 1, 8]), "ibm-bai-utils.jslt"),
        ("jslt", &oversized_input, "1", json!(["expression", null, null]), "limit `appBytes`"),
        ("jslt", ".", "[\n\"é\",]", json!(["event", 2, 5]), "JSON"),
        ("jslt", ".", &oversized_input, json!(["event", null, null]), "limit `eventBytes`"),
        ("jslt", "\nnumber(.)", "\"many\"", json!(["evaluation", 2, null]), "many"),
        ("jq", "repeat(1)", "1", json!(["evaluation", 1, null]), "limit `steps`"),
    ];
    for (language, expression, event, expected_location, fragment) in cases {
        let body = api.eval_script(language, expression, event);
        let error = &body["error"];
        assert_eq!(body["results"], json!([]));
        let location = json!([error["in"], error["line"], error["column"]]);
        assert_eq!(location, expected_location, "{error}");
        assert_contains(error["message"].as_str().unwrap(), fragment);
    }
}
