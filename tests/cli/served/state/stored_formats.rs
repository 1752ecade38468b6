//! Data of earlier releases can be read, and data in a newer format is rejected and left unchanged.
//! `test-data/formats/make` describes the fixtures.

use std::collections::HashMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use millrace::broker::embedded::EmbeddedBroker;
use millrace::broker::{Broker, PollItem};
use millrace::model::{Record, TopicPartition};
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::golden::kafka_fixture::load_kafka_fixture;
use crate::golden::{assert_golden, join_sorted};
use crate::program::run_to_completion;
use crate::served::support::http_service::{MockHttpServer, RecordedRequest, build_response};
use crate::served::support::summing_app::*;
use crate::served::support::*;

const TOPICS: &str = "home/topics/topics.sqlite";
const SAVEPOINT: &str = "home/savepoints/kept";
const RESTORE: &str = "processing-jobs restore --name=app --location=kept";
const VERSION_ERROR: &str = "format 99";

fn get_fixture_directory() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("test-data/formats")
}

/// Returns the files with `extension` in `subdirectory` of the fixtures: one for each released version.
fn list_fixtures(subdirectory: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(get_fixture_directory().join(subdirectory)).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension() == Some(extension.as_ref()));
    assert!(!paths.is_empty());
    paths
}

/// Returns a server, not yet started, with the home in `archive`.
fn extract_home(archive: &Path) -> TestServer {
    let server = TestServer::new(Backend::Embedded);
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(archive).current_dir(server.resolve_path(""));
    assert!(tar.status().unwrap().success());
    server
}

fn extract_released_homes() -> Vec<TestServer> {
    let archives = list_fixtures("", "gz");
    archives.iter().map(|path| extract_home(path)).collect()
}

/// The state store of partition 0. The store of the resolutions is in `<app id>.letters`.
fn find_store_file(server: &TestServer) -> PathBuf {
    let directories = fs::read_dir(server.resolve_path("home/state/millrace")).unwrap();
    let mut directories = directories.map(|directory| directory.unwrap().path());
    let job_directory = directories.find(|directory| directory.extension().is_none());
    job_directory.unwrap().join("0.sqlite")
}

/// Executes `statements` and leaves the change in the write-ahead log, as a killed server would.
fn execute_sql(file: &Path, statements: &str) {
    let connection = Connection::open(file).unwrap();
    let keep_log = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
    connection.set_db_config(keep_log, true).unwrap();
    connection.execute_batch(statements).unwrap();
}

fn read_database_and_wal(file: &Path) -> [Vec<u8>; 2] {
    [file, &file.with_extension("sqlite-wal")].map(|file| fs::read(file).unwrap())
}

/// Starts the server with the store's checkpoint set to `time_ms`. Returns whether the store file was reused.
fn start_with_checkpoint_time(server: &mut TestServer, time_ms: i64) -> bool {
    let store_file = find_store_file(server);
    let update_statement = format!("UPDATE label SET label = json_set(label, '$.currentAt', {time_ms})");
    // The table `mark` survives only if the server keeps the file.
    execute_sql(&store_file, &format!("{update_statement}; CREATE TABLE mark (id)"));
    server.start(json!({}));
    assert_summaries_resume(server);
    server.stop();
    let connection = Connection::open(store_file).unwrap();
    connection.table_exists(None, "mark").unwrap()
}

/// Completes the open summaries, and sends a late event to the completed ones.
fn assert_summaries_resume(server: &TestServer) {
    let initial_output_count = server.consume_records("@out").len();
    server.produce_events(&[build_sum_event("open", 100, 9000, true), build_sum_event("done", 5, 2000, false)]);
    let summaries = server.wait_for_last_summaries();
    assert_eq!(summaries["open"], SumSummary::new("completed", 3, 103));
    assert_eq!(summaries["done"], SumSummary::new("completed", 3, 35));
    assert_eq!(server.consume_records("@out").len(), initial_output_count + 2);
    let length = server.consume_values("@lengths").pop().unwrap();
    assert_contains(length.as_str().unwrap(), r#""length":8000"#);
}

#[test]
fn apps_topics_and_dead_letters_survive_an_upgrade() {
    for mut server in extract_released_homes() {
        server.start(json!({}));
        assert_eq!(
            server.wait_for_read_count(6),
            OutcomeCounts { delivered: 5, dead_lettered: 1, ..Default::default() }
        );
        let events = fs::read_to_string(get_fixture_directory().join("events.txt")).unwrap();
        assert_eq!(server.consume_values("in"), Vec::from_iter(events.lines()));

        let job = server.assert_success("processing-jobs describe --name=app").stdout;
        assert_contains(&job, "Contexts:  10 = 9 delivered + 0 filtered");

        let app = server.run_json_command("processing-app describe --name=app");
        assert_eq!([&app["deployedVersion"], &app["latestVersion"]], [1, 2]);
        server.assert_success("processing-conf export --name=app --version=1 --directory=export");
        for name in ["processing-conf.json", "sum.jslt"] {
            let original = fs::read(get_fixture_directory().join("app").join(name)).unwrap();
            assert_eq!(fs::read(server.resolve_path("export").join(name)).unwrap(), original);
        }

        // The first iteration deletes the local dead-letter index, so the second rebuilds it from the topics.
        for _ in 0..2 {
            let summary = server.run_json_command("dead-letters summary --name=app");
            assert_eq!([&summary["unresolved"], &summary["discarded"]], [1, 1]);
            server.stop();
            server.delete_state_directory();
            server.start(json!({}));
        }
        server.assert_success(r#"dead-letters replay --name=app --fix={"n":4,*:.} --force"#);
        assert_eq!(server.wait_for_last_summaries()["open"], SumSummary::new("open", 3, 7));
    }
}

#[test]
fn an_old_store_is_used() {
    for mut server in extract_released_homes() {
        assert!(start_with_checkpoint_time(&mut server, now_ms()));
    }
}

#[test]
fn an_old_changelog_rebuilds_an_outdated_store() {
    for mut server in extract_released_homes() {
        assert!(!start_with_checkpoint_time(&mut server, 0));
    }
}

#[test]
fn an_old_savepoint_is_restored_elsewhere() {
    for old in extract_released_homes() {
        let server = TestServer::start_new(Backend::Embedded);
        server.write_file(SAVEPOINT, fs::read(old.resolve_path(SAVEPOINT)).unwrap());
        let mut apply = server.build_command("processing-app apply --name=app --directory");
        assert_eq!(run_to_completion(apply.arg(get_fixture_directory().join("app")), "").exit_code, 0);
        server.assert_success(RESTORE);
        assert_summaries_resume(&server);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_job_resumes_from_old_topics_and_offsets_on_kafka() {
    for path in list_fixtures("kafka", "json") {
        for has_group_offsets in [true, false] {
            let mut server = load_kafka_fixture(&path, has_group_offsets);
            server.start(json!({}));
            server.wait_for_job_state("RUNNING");
            assert_eq!(
                server.wait_for_read_count(6),
                OutcomeCounts { delivered: 5, dead_lettered: 1, ..Default::default() }
            );
            let dead_letters = server.run_json_command("dead-letters summary --name=app");
            assert_eq!([&dead_letters["unresolved"], &dead_letters["discarded"]], [1, 1]);

            assert_summaries_resume(&server);
            assert_eq!(
                server.wait_for_read_count(8),
                OutcomeCounts { delivered: 7, dead_lettered: 1, ..Default::default() }
            );
            let contexts = &server.get_job()["contexts"];
            assert_eq!([&contexts["read"], &contexts["deadLettered"]], [14, 1]);
            assert_eq!(server.consume_records("@dlq").len(), 2);

            server.assert_success(r#"dead-letters replay --name=app --fix={"n":4,*:.} --force"#);
            assert_eq!(server.wait_for_last_summaries()["open"], SumSummary::new("completed", 4, 107));
        }
    }
}

fn start_with_service(server: &mut TestServer, service: &MockHttpServer) {
    server.start(json!({"connections": {"service": {"type": "http", "url": service.url}}}));
}

/// Returns the failed requests that the released version recorded when it created `server`'s delivery fixture.
fn read_failed_requests(server: &TestServer) -> Vec<Value> {
    let lines = fs::read_to_string(server.resolve_path("requests.jsonl")).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Asserts that `service` received `request_count` requests, among them each of `expected` exactly once.
fn assert_received_once(service: &MockHttpServer, expected: &[Value], request_count: usize) {
    let received = Vec::from_iter(service.find_requests(|_| true).iter().map(|request| {
        let (key, body) = (request.header("idempotency-key"), str::from_utf8(&request.raw_body).unwrap());
        json!({"path": request.path, "idempotencyKey": key, "body": body})
    }));
    assert_eq!(received.len(), request_count, "{received:?}");
    for request in expected {
        let matches = received.iter().filter(|other| *other == request);
        assert_eq!(matches.count(), 1, "{request} in {received:?}");
    }
}

#[test]
fn old_retries_and_outbox_entries_are_delivered_once() {
    for archive in list_fixtures("delivery", "gz") {
        let (mut server, service) = (extract_home(&archive), MockHttpServer::with_handler(|_| build_response(200)));
        // The second start must deliver nothing.
        for _ in 0..2 {
            start_with_service(&mut server, &service);
            server.wait_for_job_state("RUNNING");
            let job = server.wait_for_zero_lag();
            assert_eq!([&job["retries"]["delivered"], &job["outbox"]["delivered"]], [2, 3]);
            server.stop();
        }
        assert_received_once(&service, &read_failed_requests(&server), 4);
        let blocked = service.find_requests(|request| request.body["correlationId"] == "blocked");
        assert_eq!(Vec::from_iter(blocked.iter().map(|request| &request.body["sum"])), [2, 3]);
    }
}

#[test]
fn retries_in_an_old_savepoint_are_delivered_once() {
    for archive in list_fixtures("delivery", "gz") {
        let (old, service) = (extract_home(&archive), MockHttpServer::with_handler(|_| build_response(200)));
        let mut server = TestServer::new(Backend::Embedded);
        start_with_service(&mut server, &service);
        server.write_file(SAVEPOINT, fs::read(old.resolve_path(SAVEPOINT)).unwrap());
        let config = fs::read(get_fixture_directory().join("delivery/app/processing-conf.json")).unwrap();
        server.apply_app(&serde_json::from_slice(&config).unwrap());
        server.assert_success(RESTORE);
        server.wait_for_zero_lag();
        let mut retried = read_failed_requests(&old);
        retried.retain(|request| request["body"].as_str().unwrap().contains("retry"));
        assert_received_once(&service, &retried, 2);
    }
}

/// Lists the headers of each record of `topic`, without the values that are prose or the current time.
fn describe_headers(server: &TestServer, topic: &str, title: &str) -> Vec<String> {
    let describe_record = |record: &Value| {
        let mut description = format!("{title} with the key {}\n", record["key"]);
        for header in record["headers"].as_array().unwrap() {
            let name = header[0].as_str().unwrap();
            let is_variable = [".message", ".first-processed", ".due"].iter().any(|suffix| name.ends_with(suffix));
            let value = if is_variable { "*" } else { header[1].as_str().unwrap() };
            description += &format!("  {name}: {value}\n");
        }
        description
    };
    server.consume_records(topic).iter().map(describe_record).collect()
}

fn describe_request(request: &RecordedRequest) -> String {
    let names = ["content-type", "idempotency-key", "millrace-summary", "traceparent", "tracestate"];
    let headers = names.into_iter().filter(|name| !request.header(name).is_empty());
    let headers = String::from_iter(headers.map(|name| format!("  {name}: {}\n", request.header(name))));
    format!("{} {} {}\n{headers}", request.method, request.path, request.body)
}

/// Dead-letter ids, summary instance ids and idempotency keys are hashes that must stay the same across an upgrade.
/// The fixture fixes the job id and the topic id that they are derived from.
#[test]
fn headers_and_derived_ids_are_unchanged() {
    let mut server = extract_home(&get_fixture_directory().join("delivery/0.1.0.tar.gz"));
    let service = MockHttpServer::with_handler(|request| {
        let id = request.body["id"].as_str().or(request.body["correlationId"].as_str());
        build_response(match id {
            Some("rejected") => 400,
            Some("retried") => 500,
            _ => 200,
        })
    });
    start_with_service(&mut server, &service);
    server.wait_for_zero_lag();

    let config = fs::read(get_fixture_directory().join("delivery/app/processing-conf.json")).unwrap();
    let mut app: Value = serde_json::from_slice(&config).unwrap();
    app["egresses"][0]["selector"] = build_inline_jslt("true");
    for egress_index in [0, 1] {
        app["egresses"][egress_index]["retry"] = json!(["1h"]);
    }
    let output = json!({"uid": "E2", "name": "out", "type": "kafka", "topic": "out"});
    app["egresses"].as_array_mut().unwrap().push(output);
    get_first_operation(&mut app)["egressRefs"] = json!(["summaries", "out"]);
    get_first_operation(&mut app)["aggregation"] = build_inline_jslt(r#"{"sum": number(.n), "key": $kafka.key}"#);
    server.apply_app(&app);
    // After a reset, dead letters also have the header `reading`, which is the reset epoch.
    server.assert_success("processing-jobs reset --name=app --to=latest");

    let values = [
        "not JSON".to_owned(),
        build_sum_event("invalid", "text", 1000, true).to_string(),
        build_sum_event("rejected", 1, 2000, true).to_string(),
        build_sum_event("retried", 2, 3000, true).to_string(),
    ];
    let records =
        values.map(|value| json!({"key": "key", "timestamp": 4000, "headers": [["own", "header"]], "value": value}));
    server.produce_records("in", &records);
    let retry_topic = server.list_internal_topics(".retry-1h").remove(0).name;
    wait_until("4 dead letters and 2 retry records", || {
        (server.consume_records("dlq").len() == 4 && server.consume_records(&retry_topic).len() == 2).then_some(())
    });
    server.assert_success("dead-letters replay --name=app --code=invalid-json");

    let mut descriptions = Vec::from_iter(service.find_requests(|_| true).iter().map(describe_request));
    for (topic, title) in [("dlq", "dead letter"), ("out", "summary"), (&retry_topic, "retry record")] {
        descriptions.extend(describe_headers(&server, topic, title));
    }
    assert_golden("stored/headers.txt", &join_sorted(descriptions));
}

fn extract_first_home() -> TestServer {
    extract_released_homes().remove(0)
}

fn assert_start_fails(server: &mut TestServer) {
    server.spawn_server("");
    assert_eq!(server.process().wait_for_exit(), Some(1));
    assert_contains(&server.read_log(), VERSION_ERROR);
}

#[test]
fn newer_topics_are_rejected_and_unchanged() {
    let mut server = extract_first_home();
    let file = server.resolve_path(TOPICS);
    execute_sql(&file, "PRAGMA user_version = 99");
    let original_bytes = read_database_and_wal(&file);
    assert_start_fails(&mut server);
    assert!(read_database_and_wal(&file) == original_bytes);
}

#[test]
fn a_newer_store_is_rejected_and_unchanged_until_it_is_deleted() {
    let mut server = extract_first_home();
    let file = find_store_file(&server);
    execute_sql(&file, r#"UPDATE label SET label = '{"format": 99}'; DROP TABLE pages"#);
    let original_bytes = read_database_and_wal(&file);
    server.start(json!({}));
    wait_for_restarting_state(&server, VERSION_ERROR);
    assert!(read_database_and_wal(&file) == original_bytes);

    fs::remove_file(&file).unwrap();
    assert_summaries_resume(&server);
}

#[test]
fn a_newer_savepoint_is_rejected_and_unchanged() {
    let mut server = extract_first_home();
    let mut newer = fs::read(server.resolve_path(SAVEPOINT)).unwrap();
    let format_field = br#"{"format":1"#;
    let digit_index = memchr::memmem::find(&newer, format_field).unwrap() + format_field.len() - 1;
    newer[digit_index] = b'9';
    // Replaces the trailing SHA-256 checksum (32 bytes), so that only the format version is invalid.
    newer.truncate(newer.len() - 32);
    newer.extend(Sha256::digest(&newer));
    server.write_file(SAVEPOINT, &newer);

    server.start(json!({}));
    server.assert_failure(RESTORE, 2, "format 9,");
    assert!(fs::read(server.resolve_path(SAVEPOINT)).unwrap() == newer);
    assert_summaries_resume(&server);
}

/// Appends `extra_record` to the internal topic with the suffix `purpose`, and returns all its keys and values.
fn read_internal_topic(server: &TestServer, purpose: &str, extra_record: Option<Record>) -> Vec<[Option<Vec<u8>>; 2]> {
    // A child process that another test has just forked holds the inherited file lock until it calls `exec`.
    let directory = server.resolve_path("home/topics");
    let broker = wait_until("the topics' lock", || EmbeddedBroker::open(&directory).ok());
    let mut names = broker.list_topics().unwrap().into_iter().map(|(name, _)| name);
    let name = names.find(|name| name.ends_with(purpose)).unwrap();
    if let Some(record) = extra_record {
        let mut producer = broker.create_producer(&[broker.describe_topic(&name).unwrap()]).unwrap();
        producer.send(0, 0, &record).unwrap();
        producer.flush().unwrap();
    }
    let mut consumer = broker.create_consumer(&[(TopicPartition::new(&name, 0), 0)]).unwrap();
    let (mut records, mut has_ended) = (Vec::new(), false);
    while !has_ended {
        let mut visit = |item: PollItem| {
            match item {
                PollItem::Event(event) => {
                    records.push([event.record.key, event.record.value].map(|bytes| bytes.map(Vec::from)))
                }
                _ => has_ended = true,
            }
            ControlFlow::Continue(())
        };
        consumer.poll(Duration::ZERO, 100, &mut visit).unwrap();
    }
    records
}

fn build_record<'a>(key: &'a [u8], value: &'a [u8]) -> Option<Record<'a>> {
    Some(Record { key: Some(key), value: Some(value), ..Record::default() })
}

#[test]
fn a_newer_registry_is_rejected_and_unchanged() {
    let mut server = extract_first_home();
    let original_records = read_internal_topic(&server, "registry", build_record(b"command", br#"{"format": 99}"#));
    assert_start_fails(&mut server);
    assert!(read_internal_topic(&server, "registry", None) == original_records);
}

#[test]
fn a_newer_summary_blocks_the_job_and_is_not_overwritten() {
    let mut server = extract_first_home();
    let keys = read_internal_topic(&server, "changelog", None).into_iter();
    for key in keys.flat_map(|[key, _]| key) {
        read_internal_topic(&server, "changelog", build_record(&key, &[99]));
    }
    server.start(json!({}));
    server.produce_events(&[build_sum_event("open", 100, 9000, true)]);
    wait_for_restarting_state(&server, VERSION_ERROR);
    assert_eq!(server.consume_records("dlq").len(), 2);
    server.stop();
    let latest_values = HashMap::<_, _>::from_iter(
        (read_internal_topic(&server, "changelog", None).into_iter()).map(|[key, value]| (key, value)),
    );
    assert_eq!(Vec::from_iter(latest_values.into_values()), vec![Some(vec![99]); 4]);
}

#[test]
fn newer_offset_metadata_blocks_the_job_and_is_not_overwritten() {
    let mut server = extract_first_home();
    let file = server.resolve_path(TOPICS);
    execute_sql(&file, r#"UPDATE positions SET note = '{"format": 99}' WHERE topic = 'in'"#);
    server.start(json!({}));
    wait_until("the version error", || server.read_log().contains(VERSION_ERROR).then_some(()));
    server.stop();
    let query = "SELECT note FROM positions WHERE topic = 'in'";
    let metadata: String = (Connection::open(file).unwrap()).query_row(query, [], |row| row.get(0)).unwrap();
    assert_eq!(metadata, r#"{"format": 99}"#);
}
