//! `errorBudget` on a server.

use serde_json::json;

use crate::served::support::summing_app::*;
use crate::served::support::*;

on_both_brokers!(
    exceeding_the_budget_cancels_the_job_and_a_restart_resets_the_window,
    aggregation_errors_count_against_the_budget,
);

fn exceeding_the_budget_cancels_the_job_and_a_restart_resets_the_window(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_passthrough_app(DLQ_MODE);
    app["settings"]["errorBudget"] = json!({"ratio": 0.1, "window": "1h", "minEvents": 20});
    server.apply_app(&app);
    let produce_lines =
        |lines: String| server.assert_success_with_input("kafka producer-json --topic=@in --partition=0", lines);
    produce_lines("x\nx\n".to_owned() + &"1\n".repeat(98));
    assert_eq!(
        server.wait_for_read_count(100),
        OutcomeCounts { delivered: 98, dead_lettered: 2, ..Default::default() }
    );
    assert_eq!(server.get_job()["state"], "RUNNING");

    produce_lines("x\n".repeat(5000));
    let job = server.wait_for_job_state("CANCELED");
    assert_contains(job["error"].as_str().unwrap(), "`errorBudget`");
    assert_contains(job["error"].as_str().unwrap(), "0.1");
    let dead_letter_count = server.consume_values("@dlq").len();
    // 11 errors are the fewest that exceed the ratio. The job must stop long before all 5,000 have failed.
    assert!((11..600).contains(&dead_letter_count), "{dead_letter_count} dead letters");

    server.assert_success("processing-jobs reset --name=app --to=latest");
    produce_lines("x\n".to_owned() + &"1\n".repeat(29));
    let OutcomeCounts { delivered, dead_lettered, .. } = server.wait_for_read_count(98 + dead_letter_count as u64 + 30);
    assert_eq!((delivered, dead_lettered), (127, dead_letter_count as u64 + 1));
    assert_eq!(server.get_job()["state"], "RUNNING");
}

fn aggregation_errors_count_against_the_budget(backend: Backend) {
    let server = TestServer::start_new(backend);
    let mut app = build_summing_app(SKIP_MODE);
    app["settings"]["errorBudget"] = json!({"ratio": 0.5, "minEvents": 3});
    server.apply_app(&app);
    server.produce_events(&["a", "b", "c"].map(|id| build_sum_event(id, "text", 0, false)));
    let job = server.wait_for_job_state("CANCELED");
    assert_contains(job["error"].as_str().unwrap(), "3 of the last 3");
}

#[test]
#[ignore = "needs Kafka"]
fn servers_share_one_budget() {
    let first = TestServer::start_new(Backend::Kafka);
    let _second = first.start_peer();
    let mut app = build_passthrough_app(SKIP_MODE);
    app["settings"]["parallelism"] = json!(1);
    app["settings"]["errorBudget"] = json!({"ratio": 0.5, "minEvents": 4});
    first.apply_app(&app);
    first.broker().unwrap().wait_for_member_count(2);
    let build_malformed_record = |partition| json!({"partition": partition, "value": "x"});
    first.produce_records("@in", &[0, 1, 2, 3].map(build_malformed_record));
    let job = first.wait_for_job_state("CANCELED");
    assert_contains(job["error"].as_str().unwrap(), "4 of the last 4");
}
