//! Clusters of several servers, and isolation between apps on one server.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::served::support::*;

on_both_brokers!(a_failing_or_overloaded_app_does_not_stall_other_apps);

/// Starts two servers that are each assigned half the partitions of `app`.
fn start_two_servers(mut app: Value) -> [TestServer; 2] {
    let first = TestServer::start_new(Backend::Kafka);
    let second = first.start_peer();
    app["settings"]["parallelism"] = json!(1);
    first.apply_app(&app);
    first.broker().unwrap().wait_for_member_count(2);
    [first, second]
}

#[test]
#[ignore = "needs Kafka"]
fn every_server_reports_the_state_of_the_whole_cluster() {
    let [first, second] = start_two_servers(build_passthrough_app(SKIP_MODE));
    second.produce_numbers("@in", &[(0, 1), (1, 2), (2, 3), (3, 4)]);
    let jobs = [&first, &second].map(|server| {
        server.wait_for_read_count(4);
        let job = server.wait_for_job_state("RUNNING");
        ["jid", "version", "counters", "partitions"].map(|key| job[key].clone())
    });
    assert_eq!(jobs[0], jobs[1]);
    second.assert_success("processing-conf export --name=app --directory=app");
    let read_config = |server: &TestServer| std::fs::read(server.resolve_path("app/processing-conf.json")).unwrap();
    assert_eq!(read_config(&first), read_config(&second));

    // A change that one server acknowledged is immediately visible on the other.
    second.assert_success("processing-jobs cancel --name=app");
    assert_eq!(first.get_job()["state"], "CANCELED");
    first.broker().unwrap().wait_for_member_count(0);
    first.assert_success("processing-jobs resume --name=app");
    assert_ne!(second.get_job()["state"], "CANCELED");
    second.assert_success("processing-app delete --name=app");
    assert_eq!(first.run_json_command("processing-app list")["apps"], json!([]));
}

#[test]
#[ignore = "needs Kafka"]
fn a_server_with_an_instance_id_rejoins_as_the_same_static_member() {
    let mut server = TestServer::new(Backend::Kafka);
    server.start_with_flags(json!({}), "--instance-id=one");
    let mut app = build_passthrough_app(SKIP_MODE);
    app["settings"]["parallelism"] = json!(1);
    server.apply_app(&app);
    let get_instance_id = |server: &TestServer| {
        server.wait_for_job_state("RUNNING");
        let broker = server.broker().unwrap();
        let id = broker.list_member_ids(&broker.wait_for_member_count(1)).remove(0);
        id.split('-').next().unwrap().to_owned()
    };
    let instance_id = get_instance_id(&server);
    assert!(instance_id.starts_with("one."), "{instance_id}");

    server.kill();
    server.start_with_flags(json!({}), "--instance-id=one");
    server.produce_numbers("@in", &[(0, 1)]);
    server.wait_for_read_count(1);
    assert_eq!(get_instance_id(&server), instance_id);
}

#[test]
#[ignore = "needs Kafka"]
fn a_job_failure_on_one_server_is_reported_by_its_peers() {
    let first = TestServer::start_new(Backend::Kafka);
    let mut second = first.start_peer_with_config(json!({"limits": {"appBytes": 10}}));
    first.write_app("app", &build_passthrough_app(SKIP_MODE));
    first.run_command("processing-app apply --name=app --directory=app");
    let job = first.wait_for_job_state("FAILED");
    assert_contains(job["error"].as_str().unwrap(), "appBytes");
    second.stop();
    first.wait_for_job_state("RUNNING");
}

#[test]
#[ignore = "needs Kafka"]
fn concurrent_imports_get_distinct_versions() {
    let first = TestServer::start_new(Backend::Kafka);
    let servers = [first.start_peer(), first];
    servers[0].assert_success("processing-app create --name=app");
    let import = |number: usize| {
        let server = &servers[number % 2];
        server.write_app(&format!("{number}"), &build_passthrough_app(SKIP_MODE));
        server.write_file(&format!("{number}/number"), number.to_string());
        let imported = server.run_json_command(&format!("processing-conf import --name=app --directory={number}"));
        (imported["version"].as_u64().unwrap(), number)
    };
    let versions: BTreeMap<_, _> = std::thread::scope(|scope| {
        let imports = Vec::from_iter((0..8).map(|number| scope.spawn(move || import(number))));
        imports.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(versions.keys().copied().eq(1..=8), "{versions:?}");
    for (version, number) in versions {
        let other = &servers[1 - number % 2];
        other.assert_success(&format!("processing-conf export --name=app --version={version} --directory=v{version}"));
        let exported = std::fs::read_to_string(other.resolve_path(&format!("v{version}/number")));
        assert_eq!(exported.unwrap(), number.to_string());
    }
}

#[test]
#[ignore = "needs Kafka"]
fn deploys_during_traffic_never_interleave_versions() {
    let build_version = |number: u64| {
        let mut app = build_passthrough_app(CANCEL_MODE);
        app["egresses"][0]["transformer"] = build_inline_jslt(&format!("[., {number}]"));
        app["settings"]["parallelism"] = json!(1);
        app
    };
    let servers = start_two_servers(build_version(1));
    let mut event_count = 0;
    for number in 2..=5 {
        let server = &servers[number as usize % 2];
        std::thread::scope(|scope| {
            let deploy = scope.spawn(|| server.apply_app(&build_version(number)));
            let mut is_deployed = false;
            while !is_deployed {
                is_deployed = deploy.is_finished();
                let numbers =
                    (event_count..event_count + 200).map(|event_number| ((event_number % 4) as u32, event_number));
                servers[0].produce_numbers("@in", &Vec::from_iter(numbers));
                event_count += 200;
            }
        });
        server.wait_for_read_count(event_count);
    }

    // For each partition: the next expected event number, and the version that wrote the last record.
    let mut expected = [0, 1, 2, 3].map(|partition| (partition, 1));
    for record in servers[0].consume_records("@out") {
        let (event_number, version): (u64, u64) = serde_json::from_str(record["value"].as_str().unwrap()).unwrap();
        let (next_number, last_version) = &mut expected[record["partition"].as_u64().unwrap() as usize];
        assert!(event_number == *next_number && version >= *last_version, "{record} after version {last_version}");
        (*next_number, *last_version) = (event_number + 4, version);
    }
    assert_eq!(expected, [0, 1, 2, 3].map(|partition| (event_count + partition, 5)));
}

#[test]
#[ignore = "needs Kafka"]
fn a_canceling_event_stops_all_servers_until_a_redeploy() {
    let servers = start_two_servers(build_passthrough_app(CANCEL_MODE));
    servers[0].assert_success_with_input("kafka producer-json --topic=@in --partition=1", "1\nbroken\n2");
    for server in &servers {
        let job = server.wait_for_job_state("CANCELED");
        assert_contains(job["error"].as_str().unwrap(), "partition 1 offset 1");
    }
    servers[0].broker().unwrap().wait_for_member_count(0);
    servers[0].produce_numbers("@in", &[(0, 3), (2, 4), (3, 5)]);
    assert_eq!(servers[0].consume_sorted_numbers(), [1]);

    let other_server = servers.iter().find(|server| !server.read_log().contains("cancels the job"));
    let other_server = other_server.expect("only one server has read the event");
    other_server.apply_app(&build_passthrough_app(DLQ_MODE));
    assert_eq!(
        other_server.wait_for_read_count(6),
        OutcomeCounts { delivered: 5, dead_lettered: 1, ..Default::default() }
    );
    assert_eq!(other_server.consume_sorted_numbers(), [1, 2, 3, 4, 5]);
}

fn a_failing_or_overloaded_app_does_not_stall_other_apps(backend: Backend) {
    const BACKLOG_SIZE: usize = 20_000;
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    let apply_with_selector = |name: &str, selector: &str| {
        let mut app = build_passthrough_app(SKIP_MODE);
        app["ingresses"][0]["topic"] = json!(format!("@{name}"));
        app["egresses"][0]["topic"] = json!(format!("@{name}-out"));
        app["egresses"][0]["selector"] = build_inline_jslt(selector);
        server.write_app(name, &app);
        server.assert_success(&format!("processing-app apply --name={name} --directory={name}"));
    };
    let describe_job = |name| server.run_json_command(&format!("processing-jobs describe --name={name}"));
    apply_with_selector("broken", "true");
    server.assert_success("kafka topics delete --topic=@broken");
    // Each event costs a million steps, so the backlog outlasts the test.
    let long_array = json!(vec![1; 1000]);
    apply_with_selector(
        "flooded",
        &format!("let n = (.) sum([for ({long_array}) sum([for ({long_array}) . + $n])]) > 0"),
    );
    server.produce_lines("@flooded", "1\n".repeat(BACKLOG_SIZE));
    wait_until("one app to restart and the other to make progress", || {
        (describe_job("broken")["state"] == "RESTARTING" && describe_job("flooded")["counters"]["read"] != 0)
            .then_some(())
    });

    server.produce_numbers("@in", &[(0, 1), (1, 2), (2, 3), (3, 4)]);
    server.wait_for_read_count(4);
    assert_eq!(describe_job("app")["state"], "RUNNING");
    assert_eq!(describe_job("flooded")["counters"]["skipped"], 0);
    assert_ne!(describe_job("flooded")["lag"], 0);
}
