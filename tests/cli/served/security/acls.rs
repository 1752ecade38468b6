//! The ACLs in docs/security.md are sufficient, and the error for a missing ACL identifies it.

use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::json;

use super::secured::{self, Acl, grant_acls, parse_documented_acls, revoke_acls};
use crate::served::support::kafka::{KAFKA_TIMEOUT, run_kcat_at};
use crate::served::support::summing_app::*;
use crate::served::support::*;

/// Returns an unstarted server and its documented ACLs. They only let it read `@in` and write `@out`,
/// so the test produces and consumes as the super user.
fn create_restricted_server() -> (TestServer, Vec<Acl>) {
    let mut server = TestServer::new_secured("mtls");
    server.log_level = None;
    let acls = parse_documented_acls(server.broker().unwrap());
    (server, acls)
}

fn produce_as_admin(server: &TestServer, lines: &str) {
    run_kcat_at(
        &secured::read_listener_address("admin"),
        &["-P", "-t", &server.expand_topic_prefix("@in"), "-p", "0"],
        lines,
    );
}

fn consume_as_admin(server: &TestServer) -> Vec<String> {
    let stdout = run_kcat_at(
        &secured::read_listener_address("admin"),
        &["-C", "-e", "-q", "-t", &server.expand_topic_prefix("@out")],
        "",
    );
    stdout.lines().map(String::from).collect()
}

#[test]
#[ignore = "needs the secured Kafka"]
fn stateless_and_stateful_apps_need_only_the_documented_acls() {
    let (mut server, acls) = create_restricted_server();
    grant_acls(&acls);
    server.start_secured();
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    produce_as_admin(&server, "1\n{\n");
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 1, dead_lettered: 1, ..Default::default() });
    assert_eq!(server.consume_values("@dlq"), ["{"]);

    server.apply_app(&build_summing_app(DLQ_MODE));
    produce_as_admin(&server, &format!("{}\n", build_sum_event("a", 1, 0, false)));
    server.wait_for_read_count(3);
    server.wait_for_zero_lag();
    let location = server.assert_success("processing-jobs savepoint --name=app").stdout;
    server.assert_success(&format!("processing-jobs restore --name=app --location={location}"));
    produce_as_admin(&server, &format!("{}\n", build_sum_event("a", 10, 0, true)));
    wait_until("the summary", || {
        consume_as_admin(&server).iter().any(|line| line.contains(r#""count":2,"sum":11"#)).then_some(())
    });

    let repartition_topic = wait_until("the old topics to be deleted", || {
        let mut topics = server.list_internal_topics("repartition");
        topics.pop().filter(|_| topics.is_empty())
    });
    let mut config = rdkafka::ClientConfig::new();
    let admin: BaseConsumer =
        config.set("bootstrap.servers", secured::read_listener_address("admin")).create().unwrap();
    wait_until("the processed repartition records to be deleted", || {
        let fetch_low_watermark =
            |partition| admin.fetch_watermarks(&repartition_topic.name, partition, KAFKA_TIMEOUT).unwrap().0;
        (0..4).any(|partition| fetch_low_watermark(partition) > 0).then_some(())
    });
    server.assert_success("processing-app delete --name=app");
    wait_until("the app's topics to be deleted", || server.list_internal_topics("changelog").is_empty().then_some(()));
    let log = server.read_log();
    assert!(!log.contains("ACL") && !log.contains("uthoriz"), "{log}");
}

#[test]
#[ignore = "needs the secured Kafka"]
fn missing_acl_is_reported_and_skips_no_event() {
    let cases = [
        ("Topic", "in", "Read", "lacks"),
        ("Topic", "out", "Write", "lacks"),
        ("Topic", "out", "DescribeConfigs", "ACL DescribeConfigs on topic \"@out\""),
        ("Group", ".", "Read", "ACL Read on the groups"),
        ("TransactionalId", ".", "Write", "ACL Write on the transactional ids"),
    ];
    let (mut server, acls) = create_restricted_server();
    server.spawn_secured();
    server.wait_for_connection_error("ACL Describe on topic");
    grant_acls(&acls);
    server.start_secured();
    server.apply_app(&build_passthrough_app(SKIP_MODE));
    for (delivered_count, (resource_type, prefix_ending, operation, expected_error)) in (0..).zip(cases) {
        let is_missing = |acl: &&Acl| {
            acl.resource_type == resource_type && acl.prefix.ends_with(prefix_ending) && acl.operation == operation
        };
        let missing = [acls.iter().find(is_missing).unwrap().clone()];
        server.assert_success("processing-jobs cancel --name=app");
        revoke_acls(&missing);
        produce_as_admin(&server, &format!("{delivered_count}\n"));
        let mut resume = server.spawn_command("processing-jobs resume --name=app");
        let expected_error = server.expand_topic_prefix(expected_error);
        let job = wait_until(&expected_error, || {
            Some(server.get_job())
                .filter(|job| job["error"].as_str().is_some_and(|error| error.contains(&expected_error)))
        });
        assert_eq!((&job["state"], &job["counters"]["read"]), (&json!("RESTARTING"), &json!(delivered_count)));
        if resource_type == "Topic" {
            assert_contains(job["error"].as_str().unwrap(), &missing[0].prefix);
        }
        grant_acls(&missing);
        assert_eq!(
            server.wait_for_read_count(delivered_count + 1),
            OutcomeCounts { delivered: delivered_count + 1, ..Default::default() }
        );
        resume.process.wait_for_exit();
    }
    assert_eq!(consume_as_admin(&server), ["0", "1", "2", "3", "4"]);
}

#[test]
#[ignore = "needs the secured Kafka"]
fn unwritable_dlq_blocks_the_job_at_the_failed_event() {
    let (mut server, acls) = create_restricted_server();
    let is_missing = |acl: &Acl| acl.prefix.ends_with("dlq") && acl.operation == "Write";
    let (missing, others): (Vec<_>, Vec<_>) = acls.into_iter().partition(is_missing);
    grant_acls(&others);
    server.start_secured();
    server.apply_app(&build_passthrough_app(DLQ_MODE));
    produce_as_admin(&server, "{\n1\n");
    let job = wait_for_restarting_state(&server, "lacks an ACL");
    assert_contains(job["error"].as_str().unwrap(), &missing[0].prefix);
    assert_eq!(job["counters"]["read"], 0);

    grant_acls(&missing);
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 1, dead_lettered: 1, ..Default::default() });
    assert_eq!(server.consume_values("@dlq"), ["{"]);
}
