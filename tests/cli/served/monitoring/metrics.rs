//! `/metrics`, and the alert rules and dashboard in `deploy/` that query it.

use std::collections::BTreeSet;
use std::process::Command;

use regex::Regex;
use reqwest::Method;

use super::*;
use crate::program::run_to_completion;
use crate::served::management::access::{build_request, fetch_status};
use crate::served::support::summing_app::{build_sum_event, build_summing_app};

on_both_brokers!(metrics_count_each_record_outcome, canceled_job_reports_its_lag_and_undeployed_job_has_no_metrics,);

const ALERT_RULES: &str = include_str!("../../../../deploy/prometheus/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../../deploy/grafana/millrace.json");
const MANUAL: &str = include_str!("../../../../docs/monitoring.md");

impl TestServer {
    fn scrape_metrics(&self) -> String {
        let credentials = std::fs::read(self.resolve_path("home/server.json")).unwrap();
        let credentials: Value = serde_json::from_slice(&credentials).unwrap();
        let [url, user, password] = ["url", "username", "password"].map(|field| credentials[field].as_str());
        let build_metrics_request = || build_request(Method::GET, url.unwrap(), "/metrics");
        assert_eq!(fetch_status(build_metrics_request()), 401);
        let response = build_metrics_request().basic_auth(user.unwrap(), password).send().unwrap();
        response.error_for_status().unwrap().text().unwrap()
    }

    /// Waits until `/metrics` contains all `lines`, given without the `millrace_` prefix, and returns its body.
    #[track_caller]
    pub fn wait_for_metrics(&self, lines: &[&str]) -> String {
        wait_until(&lines.join("\n"), || {
            let metrics = self.scrape_metrics();
            let is_exported = |line: &&str| metrics.contains(&format!("\nmillrace_{line}\n"));
            lines.iter().all(is_exported).then_some(metrics)
        })
    }
}

/// Processes five events: two are delivered, one is filtered and two are dead-lettered.
fn start_server_with_mixed_outcomes(backend: Backend) -> TestServer {
    let server = TestServer::start_new(backend);
    let mut app = build_passthrough_app(DLQ_MODE);
    app["egresses"][0]["uid"] = json!("E\"1\\");
    app["egresses"][0]["selector"] = build_inline_jslt("number(.n) > 0");
    server.apply_app(&app);
    let values = [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":0}"#, r#"{"n":"x"}"#, "{"];
    server.produce_records("@in", &values.map(|value| json!({"value": value})));
    server.wait_for_read_count(5);
    server
}

fn metrics_count_each_record_outcome(backend: Backend) {
    let server = start_server_with_mixed_outcomes(backend);
    let metrics = server.wait_for_metrics(&[
        r#"job_state{app="app",state="RUNNING"} 1"#,
        r#"job_state{app="app",state="CANCELED"} 0"#,
        r#"lag_records{app="app"} 0"#,
        r#"records_total{app="app",outcome="delivered"} 2"#,
        r#"records_total{app="app",outcome="filtered"} 1"#,
        r#"records_total{app="app",outcome="deadLettered"} 2"#,
        r#"flow_records_total{app="app",from="I1",to="E\"1\\"} 2"#,
        r#"record_errors_total{app="app",uid="I1",stage="deserialize",code="invalid-json"} 1"#,
        r#"dead_letters_unresolved{app="app"} 2"#,
        r#"commit_failures_total{app="app"} 0"#,
    ]);
    assert_contains(&metrics, r#"uid="E\"1\\",stage="select""#);
    for series in ["commit_seconds_count", "processing_seconds_count", "last_error_timestamp_seconds"] {
        let positive_sample = Regex::new(&format!(r"millrace_{series}\{{.*\}} [1-9]")).unwrap();
        assert!(positive_sample.is_match(&metrics), "{series} in:\n{metrics}");
    }
    let job = server.get_job();
    let flow = json!({"from": "I1", "to": "E\"1\\", "records": 2});
    assert_eq!(job["flows"], json!([flow]));
    assert_eq!(job["failures"].as_array().unwrap().len(), 2);

    server.resolve_dead_letters("discard --stage=deserialize");
    server.wait_for_metrics(&[r#"dead_letters_unresolved{app="app"} 1"#]);
    if backend == Backend::Kafka {
        let received = Regex::new(r#"kafka_received_bytes_total.*"consumer"\} [1-9]"#).unwrap();
        let has_client_statistics = || received.is_match(&server.scrape_metrics()).then_some(());
        wait_until("the Kafka client statistics", has_client_statistics);
    }
}

fn canceled_job_reports_its_lag_and_undeployed_job_has_no_metrics(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    let values = ["1", "{", "3"].map(|value| json!({"key": "k", "value": value}));
    server.produce_records("@in", &values);
    server.wait_for_metrics(&[
        r#"job_state{app="app",state="CANCELED"} 1"#,
        r#"job_state{app="app",state="RUNNING"} 0"#,
        r#"lag_records{app="app"} 2"#,
        r#"flow_records_total{app="app",from="I1",to="E1"} 1"#,
    ]);
    server.assert_success("processing-app undeploy --name=app");
    assert!(!server.scrape_metrics().contains("app="));
}

#[test]
fn operation_inputs_and_outputs_are_counted() {
    let server = TestServer::start_new(Backend::Embedded);
    server.apply_app(&build_summing_app(DLQ_MODE));
    server.produce_events(&[build_sum_event("a", 1, 1, true), build_sum_event("b", 2, 2, true)]);
    server.wait_for_metrics(&[
        r#"flow_records_total{app="app",from="I1",to="O1"} 2"#,
        r#"flow_records_total{app="app",from="O1",to="E1"} 2"#,
        r#"step_records_total{app="app",outcome="delivered",step="aggregate"} 2"#,
    ]);
}

#[test]
#[ignore = "needs Kafka"]
fn job_report_sums_the_flows_of_all_servers() {
    let server = TestServer::start_new(Backend::Kafka);
    let peer = server.start_peer();
    let mut app = build_passthrough_app(CANCEL_MODE);
    app["settings"]["parallelism"] = json!(1);
    server.apply_app(&app);
    server.broker().unwrap().wait_for_member_count(2);
    server.produce_numbers("@in", &[(0, 1), (1, 2), (2, 3), (3, 4)]);
    for queried_server in [&server, &peer] {
        let has_all_events = || (queried_server.get_job()["flows"][0]["records"] == 4).then_some(());
        wait_until("all four events", has_all_events);
    }
}

#[test]
fn alert_rules_dashboard_and_manual_match_the_exported_metrics() {
    let metrics = TestServer::start_new(Backend::Embedded).scrape_metrics();
    let extract_names = |pattern: &str, text: &str| {
        let pattern = Regex::new(pattern).unwrap();
        let matches = pattern.captures_iter(text);
        BTreeSet::from_iter(matches.map(|captures| captures[1].trim_end_matches("_bucket").to_owned()))
    };
    let exported = extract_names(r"# TYPE millrace_(\w+)", &metrics);
    for file in [ALERT_RULES, DASHBOARD] {
        let used = extract_names(r"millrace_(\w+)", file);
        assert!(!used.is_empty() && used.is_subset(&exported), "{used:?}");
    }
    let documented = extract_names(r"`(\w+)`", MANUAL);
    assert_eq!(Vec::from_iter(exported.difference(&documented)), [""; 0]);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_passes_the_alert_rule_tests() {
    let metrics = start_server_with_mixed_outcomes(Backend::Embedded).scrape_metrics();
    let rule_tests = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/prometheus/alerts.test.yaml");
    for arguments in [&["check", "metrics"][..], &["test", "rules", rule_tests]] {
        let output = run_to_completion(Command::new("promtool").args(arguments), &metrics);
        assert_eq!(output.exit_code, 0, "{output:?}");
    }
}
