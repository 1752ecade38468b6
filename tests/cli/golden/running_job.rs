//! The metrics, topics, consumer groups and files of a job that has every kind of sub-topology.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use regex::Regex;
use rusqlite::Connection;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{assert_golden, fetch_as_local_admin, join_sorted};
use crate::served::support::{
    Backend, DLQ_MODE, TestServer, build_inline_jslt, build_passthrough_app, now_ms, wait_until,
};

/// Ingest, aggregate, deliver, retry and replay.
const SUB_TOPOLOGY_COUNT: usize = 5;

/// Starts the job. The returned listener holds the port of its HTTP egress, which receives no request.
fn start_job(backend: Backend) -> (TestServer, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut server = TestServer::new(backend);
    server.start(json!({"connections": {"service": {"type": "http", "url": url}}}));

    let mut app = build_passthrough_app(DLQ_MODE);
    app["settings"]["parallelism"] = json!(1);
    app["egresses"][0]["name"] = json!("out");
    app["egresses"].as_array_mut().unwrap().push(json!({
        "uid": "H1", "name": "service", "type": "http", "connection": "service", "selector": build_inline_jslt("false"),
        "retry": ["1500ms", "90s", "120s", "2h", "24h"],
    }));
    app["contexts"] = json!([{"name": "id", "correlationPath": build_inline_jslt(".id"), "operations": [{
        "uid": "O1", "type": "custom", "name": "copy", "egressRefs": ["out", "service"],
        "aggregation": build_inline_jslt("."), "conditions": {"completion": build_inline_jslt("true")},
    }]}]);
    server.write_app("app", &app);
    server.assert_success("processing-app apply --name=team/app --directory=app");
    server.assert_success_with_input(
        "kafka producer-json --topic=@in --partition=0",
        "{\"id\": 1, \"timestamp\": 1}\nnot JSON",
    );
    server.wait_for_read_count(2);
    server.wait_for_zero_lag();
    server.assert_success("dead-letters replay --name=team/app");
    (server, listener)
}

/// Replaces the cluster name, the app id and its prefix in `name` with placeholders.
fn replace_ids(server: &TestServer, name: &str) -> String {
    let cluster = server.get_cluster_name();
    let app_id = Regex::new("[0-9a-f]{32}|[0-9a-f]{8}").unwrap();
    let name = name.replace(cluster, "CLUSTER");
    app_id.replace(&name, "APP_ID").into_owned()
}

/// Returns a line for each metric family that `is_selected` by name, once each of them has a sample.
fn describe_metrics(server: &TestServer, is_selected: fn(&str) -> bool) -> String {
    let family_pattern = Regex::new(r"(?m)^# TYPE (\w+) (\w+)\n((?:[^#\n].*\n)*)").unwrap();
    let label_pattern = Regex::new(r#"(\w+)="([^"]*)""#).unwrap();
    wait_until("a sample of each metric and sub-topology", || {
        let page = fetch_as_local_admin(&server.resolve_path("home"), "/metrics");
        let (mut lines, mut label_values) = (Vec::new(), BTreeMap::<_, BTreeSet<_>>::new());
        let families = family_pattern.captures_iter(&page).map(|captures| captures.extract::<3>().1);
        for [name, metric_type, samples] in families.filter(|[name, ..]| is_selected(name)) {
            if samples.is_empty() {
                return None;
            }
            let (mut label_names, mut buckets) = (BTreeSet::new(), Vec::new());
            for (_, [label, value]) in label_pattern.captures_iter(samples).map(|captures| captures.extract()) {
                label_names.insert(label);
                if label == "le" && !buckets.contains(&value) {
                    buckets.push(value);
                } else if ["client", "outcome", "state", "step"].contains(&label) {
                    label_values.entry(label).or_default().insert(value);
                }
            }
            let line = format!("{name} {metric_type} {label_names:?} {}", buckets.join(" "));
            lines.push(line.trim_end().to_owned());
        }
        let is_complete = label_values.get("step")?.len() >= SUB_TOPOLOGY_COUNT;
        lines.extend(label_values.iter().map(|(label, values)| format!("values of {label}: {values:?}")));
        is_complete.then(|| join_sorted(lines).replace('"', ""))
    })
}

fn assert_metrics_and_topics(server: &TestServer) {
    let metrics = describe_metrics(server, |name| !name.starts_with("millrace_kafka_"));
    assert_golden("visible/metrics.txt", &metrics);
    let listing = server.run_json_command("kafka topics list --all");
    let internal_topics = listing["topics"].as_array().unwrap().iter().filter_map(|topic| {
        let name = replace_ids(server, topic["name"].as_str().unwrap());
        name.starts_with("CLUSTER.").then(|| format!("{name} partitions={}", topic["partitions"]))
    });
    let golden_name = server.broker().map_or("stored/embedded-topic-names.txt", |_| "stored/kafka-topic-names.txt");
    assert_golden(golden_name, &join_sorted(internal_topics));
}

fn describe_database(connection: &Connection) -> String {
    let mut query = connection.prepare("SELECT sql FROM sqlite_schema WHERE sql NOT NULL").unwrap();
    let statements = query.query_map([], |row| row.get::<_, String>(0)).unwrap();
    let mut lines = Vec::from_iter(
        statements.map(|statement| format!("  {}", Vec::from_iter(statement.unwrap().split_whitespace()).join(" "))),
    );
    for pragma in ["auto_vacuum", "page_size", "user_version"] {
        let value: i64 = connection.pragma_query_value(None, pragma, |row| row.get(0)).unwrap();
        lines.push(format!("  PRAGMA {pragma} = {value}"));
    }
    join_sorted(lines)
}

/// Lists the files of a stopped server's home, with the schema of each database and the keys of each JSON file.
fn describe_home(server: &TestServer) -> String {
    let home_directory = server.resolve_path("home");
    let partition_file = Regex::new(r"\d+\.sqlite$").unwrap();
    let paths = Vec::from_iter(WalkDir::new(&home_directory).into_iter().map(|entry| entry.unwrap().into_path()));
    let mut files = BTreeSet::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let content = match path.extension().and_then(|extension| extension.to_str()) {
            Some("sqlite-wal" | "sqlite-shm") => continue,
            Some("sqlite") => describe_database(&Connection::open(path).unwrap()),
            Some("json") => {
                let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
                let keys = BTreeSet::from_iter(file.as_object().unwrap().keys());
                format!("  format {} with the keys {keys:?}\n", file["format"])
            }
            _ => String::new(),
        };
        let name = replace_ids(server, path.strip_prefix(&home_directory).unwrap().to_str().unwrap());
        files.insert(format!("{}\n{content}", partition_file.replace(&name, "PARTITION.sqlite")));
    }
    String::from_iter(files)
}

#[test]
fn metrics_topics_and_home_files_are_unchanged() {
    let (mut server, _listener) = start_job(Backend::Embedded);
    assert_metrics_and_topics(&server);
    let login: Value =
        serde_json::from_slice(&std::fs::read(server.resolve_path("home/server.json")).unwrap()).unwrap();
    let [url, username, password] = ["url", "username", "password"].map(|key| login[key].as_str().unwrap());
    server.assert_success(&format!(
        "env login --management-url={url} --management-username={username} --management-password={password}"
    ));
    server.stop();
    assert_golden("stored/home.txt", &describe_home(&server));
}

#[test]
#[ignore = "needs Kafka"]
fn metrics_topics_and_groups_on_kafka_are_unchanged() {
    let (server, _listener) = start_job(Backend::Kafka);
    assert_metrics_and_topics(&server);
    let metrics = describe_metrics(&server, |name| name.starts_with("millrace_kafka_"));
    assert_golden("visible/kafka-metrics.txt", &metrics);

    server.wait_for_job_state("RUNNING");
    let client: BaseConsumer =
        ClientConfig::new().set("bootstrap.servers", &server.broker().unwrap().address).create().unwrap();
    let groups = client.fetch_group_list(None, Duration::from_secs(30)).unwrap();
    let names = groups.groups().iter().map(|group| replace_ids(&server, group.name()));
    assert_golden("stored/group-names.txt", &join_sorted(names.filter(|name| name.starts_with("CLUSTER"))));
}

/// The header is added to a record that is older than half of the topic's retention, which is 7 days here.
#[test]
#[ignore = "needs Kafka"]
fn the_original_timestamp_header_is_unchanged() {
    let server = TestServer::start_new(Backend::Kafka);
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    let timestamp = now_ms() - 5 * 24 * 3_600_000;
    server.produce_records("@in", &[json!({"timestamp": timestamp, "value": "1"})]);
    server.wait_for_read_count(1);
    let expected = json!([["__processing.timestamp", timestamp.to_string()]]);
    assert_eq!(server.consume_records("@out")[0]["headers"], expected);
}
