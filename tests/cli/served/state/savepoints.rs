//! `processing-jobs savepoint`, `restore` and `reset`.

use serde_json::{Value, json};

use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(
    savepoint_taken_under_load_restores_the_same_summaries,
    savepoint_restores_on_another_server_with_embedded_topics,
    reset_changes_the_committed_offsets,
    job_canceled_by_a_savepoint_resumes_without_duplicates,
);

/// Builds `event_count` records, spread evenly over 50 correlation ids and 4 partitions.
fn build_records(event_count: u32) -> Vec<Value> {
    Vec::from_iter(
        (0..event_count).map(|index| {
            build_record_in_partition(index % 4, &build_sum_event(&format!("id{}", index % 50), 1, 0, false))
        }),
    )
}

fn get_summary_counts(server: &TestServer) -> Vec<u64> {
    server.wait_for_last_summaries().into_values().map(|summary| summary.count).collect()
}

fn savepoint_taken_under_load_restores_the_same_summaries(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_summing_app(CANCEL_MODE));
    server.produce_records("@in", &build_records(50));
    server.wait_for_zero_lag();
    server.produce_records("@in", &build_records(10_000));
    let location = server.assert_success("processing-jobs savepoint --name=app").stdout;
    server.produce_records("@in", &build_records(50));
    // Each of the 50 ids has 1 + 200 + 1 events.
    assert_eq!(get_summary_counts(&server), [202; 50]);
    let old_changelogs = server.list_internal_topics("changelog");

    let savepoint_bytes = std::fs::read(location.trim()).unwrap();
    let mut corrupt_bytes = savepoint_bytes.clone();
    corrupt_bytes[savepoint_bytes.len() - 50] ^= 1;
    for (bytes, expected_error) in [
        (&corrupt_bytes[..], "checksum"),
        (&savepoint_bytes[..savepoint_bytes.len() - 1], "checksum"),
        (b"{}", "not a Millrace savepoint"),
    ] {
        server.write_file("home/savepoints/broken", bytes);
        server.assert_failure("processing-jobs restore --name=app --location=broken", 2, expected_error);
    }
    server.assert_failure("processing-jobs restore --name=app --location=nowhere", 2, "nowhere cannot be restored");
    assert_eq!(
        (server.list_internal_topics("changelog"), &server.get_job()["state"]),
        (old_changelogs.clone(), &json!("RUNNING"))
    );

    // The events after the savepoint are reprocessed, and must result in the same sums.
    server.assert_success(&format!("processing-jobs restore --name=app --location={location}"));
    assert_eq!(get_summary_counts(&server), [202; 50]);
    assert!(server.consume_summaries_by_id().values().all(|summaries| summaries.len() > 202 && summaries.len() < 404));
    wait_until("the old topics to be deleted", || {
        (!server.list_internal_topics("changelog").contains(&old_changelogs[0])).then_some(())
    });
}

fn savepoint_restores_on_another_server_with_embedded_topics(backend: Backend) {
    let mut first = TestServer::new(backend);
    first.start(json!({"savepointDirectory": "custom"}));
    assert_eq!(first.run_json_command("processing-jobs savepoint"), json!([]));
    first.apply_app(&build_summing_app(CANCEL_MODE));
    first.produce_records("@in", &build_records(100));
    first.wait_for_zero_lag();
    let savepoint = first.run_json_command("processing-jobs savepoint --cancel-job")[0].take();
    let location = savepoint["location"].as_str().unwrap();
    assert!(location.contains("/custom/app/") && !location.contains(':'), "{location}");
    assert_eq!(
        savepoint,
        json!({"name": "app", "jid": first.get_job()["jid"], "state": "CANCELED", "location": location})
    );

    let second = TestServer::start_new(Backend::Embedded);
    second.assert_success("kafka topics create --topic=@in --partitions=7");
    second.write_file("home/savepoints/moved", std::fs::read(location).unwrap());
    let restore = "processing-jobs restore --name=app --location=moved";
    second.apply_app(&build_passthrough_app(CANCEL_MODE));
    second.assert_failure(restore, 1, "removes O1");
    second.apply_app(&build_summing_app(CANCEL_MODE));
    second.assert_success(restore);
    second.produce_records("@in", &build_records(50));
    assert_eq!(get_summary_counts(&second), [3; 50]);

    // The topic is no longer empty, and the savepoint may already include its events.
    second.assert_failure(restore, 2, "--to=earliest");
    second.assert_success(&format!("{restore} --to=latest"));
    second.produce_records("@in", &build_records(100));
    assert_eq!(get_summary_counts(&second), [4; 50]);
}

fn reset_changes_the_committed_offsets(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_summing_app(CANCEL_MODE));
    let start_ms = now_ms() - 60_000;
    let build_timestamped_record =
        |n: i64| json!({"timestamp": start_ms + n, "value": build_sum_event("a", n, 0, false).to_string()});
    server.produce_records("@in", &[1, 10, 100].map(build_timestamped_record));
    let get_last_sum = || server.wait_for_last_summaries().remove("a").unwrap();
    assert_eq!(get_last_sum(), SumSummary::new("open", 3, 111));

    let build_reset_command = |flags: &str| format!("processing-jobs reset --name=app {flags}");
    server.assert_failure(&build_reset_command("--to=earliest"), 1, "twice");
    server.assert_failure(&build_reset_command("--to=yesterday"), 2, "\"yesterday\"");
    server.assert_failure(&build_reset_command(""), 2, "--to or --drop-state");
    let dry_run = server.run_json_command(&build_reset_command("--to=earliest --drop-state --dry-run"));
    assert_eq!(
        dry_run["partitions"][0],
        json!({"topic": server.expand_topic_prefix("@in"), "partition": 0, "from": 3, "to": 0})
    );
    assert_eq!(server.wait_for_zero_lag()["counters"]["read"], 3);

    server.assert_success(&build_reset_command(&format!("--to={} --drop-state", start_ms + 2)));
    assert_eq!(get_last_sum(), SumSummary::new("open", 2, 110));

    server.assert_success("processing-jobs cancel --name=app");
    server.produce_records("@in", &[build_timestamped_record(1000)]);
    server.assert_success(&build_reset_command("--to=latest"));
    server.produce_records("@in", &[build_timestamped_record(10_000)]);
    assert_eq!(get_last_sum(), SumSummary::new("open", 3, 10_110));
}

fn job_canceled_by_a_savepoint_resumes_without_duplicates(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_summing_app(CANCEL_MODE));
    server.produce_records("@in", &build_records(10_000));
    let location = server.assert_success("processing-jobs savepoint --name=app --cancel-job");
    server.produce_records("@in", &build_records(50));
    server.assert_success(&format!("processing-jobs restore --name=app --location={}", location.stdout));
    server.wait_for_zero_lag();
    for (id, summaries) in server.consume_summaries_by_id() {
        assert!(summaries.iter().map(|summary| summary.count).eq(1..=201), "{id}: {summaries:?}");
    }
}
