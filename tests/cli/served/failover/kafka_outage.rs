//! Kafka outages and expired transactional ids.

use serde_json::json;

use crate::served::support::dedicated_service::DedicatedService;
use crate::served::support::kafka::{TestKafkaAdmin, run_kcat_at};
use crate::served::support::*;

fn start_server_on(kafka: &DedicatedService) -> TestServer {
    let address = format!("127.0.0.1:{}", kafka.port);
    let mut server = TestServer::with_broker(TestKafkaAdmin::with_addresses(&address, &address));
    server.start(json!({}));
    server
}

#[test]
#[ignore = "needs Java and Maven for a Kafka of its own"]
fn kafka_outage_fails_commands_allows_shutdown_and_is_recovered_from() {
    let kafka = DedicatedService::start_kafka("");
    let server = start_server_on(&kafka);
    let mut stopping_peer = server.start_peer();
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    server.produce_numbers("@in", &[(0, 1), (1, 2), (2, 3), (3, 4)]);
    server.wait_for_read_count(4);
    server.write_file("event.json", "1");

    kafka.run_services_script("kill");
    let expected_error = format!("Kafka at 127.0.0.1:{} does not respond", kafka.port);
    std::thread::scope(|scope| {
        for command in [
            "env info",
            "processing-app list",
            "processing-app create --name=other",
            "processing-app deploy --name=app",
            "processing-app apply --name=app --directory=app",
            "processing-app delete --name=app",
            "processing-conf import --name=app --directory=app",
            "processing-jobs list",
            "processing-jobs describe --name=app",
            "processing-jobs cancel --name=app",
            "processing-jobs reset --name=app --to=earliest",
            "processing-jobs savepoint",
            "processing-jobs tap --name=app --uid=I1",
            "processing-app diff --name=app --directory=app",
            "dead-letters summary --name=app",
            "dead-letters replay --name=app",
            "kafka topics list",
            "kafka topics create --topic=@new",
            "kafka producer-json --topic=@in --file=event.json",
            "kafka consumer-json --topic=@out --until-end",
        ] {
            let (server, expected_error) = (&server, &expected_error);
            scope.spawn(move || server.assert_failure(command, 1, expected_error));
        }
        stopping_peer.stop();
    });
    wait_until("the job to restart", || server.read_log().contains("the job is restarting").then_some(()));

    server.wait_for_metrics(&["ready 0", r#"job_state{app="app",state="RUNNING"} 0"#]);

    kafka.run_services_script("start");
    wait_until("the server to respond", || (server.run_command("processing-jobs list").exit_code == 0).then_some(()));
    server.wait_for_job_state("RUNNING");
    server.produce_numbers("@in", &[(0, 5), (1, 6), (2, 7), (3, 8)]);
    server.wait_for_read_count(8);
    assert_eq!(server.consume_sorted_numbers(), Vec::from_iter(1..=8));
}

#[test]
#[ignore = "needs Java and Maven for a Kafka of its own"]
fn event_is_delivered_after_the_transactional_id_expires() {
    let kafka = DedicatedService::start_kafka(
        "transactional.id.expiration.ms=2000\n\
         transaction.remove.expired.transaction.cleanup.interval.ms=200",
    );
    let server = start_server_on(&kafka);
    let mut app = build_passthrough_app(CANCEL_MODE);
    app["settings"]["parallelism"] = json!(1);
    server.apply_app(&app);
    server.produce_numbers("@in", &[(0, 1)]);
    server.wait_for_read_count(1);

    // The broker expires a transactional id by writing a tombstone for it.
    let address = &server.broker().unwrap().address;
    wait_until("the transactional id to expire", || {
        let topic = "__transaction_state";
        let sizes = run_kcat_at(address, &["-C", "-e", "-q", "-t", topic, "-f", "%S\n"], "");
        (sizes.lines().last() == Some("-1")).then_some(())
    });
    server.produce_numbers("@in", &[(0, 2)]);
    assert_eq!(server.wait_for_read_count(2), OutcomeCounts { delivered: 2, ..Default::default() });
    assert_eq!(server.consume_sorted_numbers(), [1, 2]);
    server.wait_for_job_state("RUNNING");
}
