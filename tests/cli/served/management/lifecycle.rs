//! Server configuration, startup and shutdown.

use std::net::TcpListener;

use reqwest::Method;
use serde_json::{Value, json};

use crate::served::management::access::{build_request, fetch_status};
use crate::served::support::{kafka, *};

on_both_brokers!(
    sigint_stops_a_server_with_a_running_job_and_consumer,
    app_flag_reapplies_an_app_only_when_its_files_change,
);

fn sigint_stops_a_server_with_a_running_job_and_consumer(backend: Backend) {
    let mut server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(SKIP_MODE));
    let mut consumer = server.spawn_consumer("--topic=@out");
    server.process().send_signal("INT");
    assert_eq!(server.process().wait_for_exit(), Some(0));
    assert_contains(&consumer.stderr.read_line(), "stopping");
    assert_eq!(consumer.process.wait_for_exit(), Some(1));
    assert!(!server.read_log().contains("did not stop in time"));
    server.assert_failure("processing-jobs list", 1, "`management-cli server`");
}

fn app_flag_reapplies_an_app_only_when_its_files_change(backend: Backend) {
    let mut server = TestServer::new(backend);
    server.write_app("apps/orders", &build_passthrough_app(SKIP_MODE));
    server.start_with_flags(json!({}), "--app=apps/orders/");
    server.produce_lines("@in", "1");
    server.wait_for_read_count(1);

    server.write_app("fix", &build_passthrough_app(DLQ_MODE));
    server.assert_success("processing-app apply --name=orders --directory=fix");
    server.start_with_flags(json!({}), "--app=apps/orders/");
    assert_eq!(server.get_job()["version"], 2);

    server.write_app("apps/orders", &build_passthrough_app(CANCEL_MODE));
    server.start_with_flags(json!({}), "--app=apps/orders/");
    assert_eq!(server.wait_for_job_state("RUNNING")["version"], 3);
}

#[test]
fn env_info_waits_for_a_starting_server() {
    let mut server = TestServer::new(Backend::Embedded);
    let mut info = server.spawn_command("env info");
    server.spawn_server("");
    info.stdout.wait_for_line("embedded");
    assert_eq!(info.process.wait_for_exit(), Some(0));
}

#[test]
fn second_server_cannot_use_the_same_home_or_port() {
    let server = TestServer::start_new(Backend::Embedded);
    server.assert_failure("server --listen=127.0.0.1:0", 1, "already running");
    let address = server.run_json_command("env info")["url"].as_str().unwrap().replace("http://", "");
    TestServer::new(Backend::Embedded).assert_failure(
        &format!("server --listen={address}"),
        1,
        &format!("listen on {address:?}"),
    );
}

#[test]
fn server_with_unreachable_brokers_is_live_but_not_ready_and_can_stop() {
    let unresponsive_broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = unresponsive_broker.local_addr().unwrap();
    let mut server = TestServer::new(Backend::Embedded);
    server.write_file(
        "client.properties",
        format!(
            "bootstrap.servers={address}\nauto.offset.reset=latest\nsecurity.protocol=SASL_PLAINTEXT\n\
         sasl.mechanism=PLAIN\nsasl.jaas.config=a.PlainLoginModule required username=\"me\" password=\"hunter2\";"
        ),
    );
    server.spawn_server("--kafka-config=client.properties");
    let url = wait_until("the server to listen", || {
        Some(server.read_log().split_once("listening on ")?.1.split_once('\n')?.0.to_owned())
    });
    let get_status = |path| fetch_status(build_request(Method::GET, &url, path));
    assert_eq!([get_status("/healthz"), get_status("/readyz")], [200, 503]);
    wait_until("the first failure", || server.read_log().contains("not ready").then_some(()));
    server.assert_failure("processing-jobs list", 1, &format!("Kafka at {address} does not respond"));
    server.stop();
    assert_contains(&server.read_log(), "`auto.offset.reset`");
    assert!(!server.read_log().contains("hunter2"));
}

#[test]
#[ignore = "needs Kafka"]
fn bootstrap_servers_can_be_set_in_the_config_file() {
    let mut server = TestServer::new(Backend::Kafka);
    let cluster = server.broker().unwrap().cluster_name.clone();
    let kafka =
        json!({"type": "kafka", "bootstrapServers": kafka::get_bootstrap_servers(), "properties": {"linger.ms": 5}});
    server.write_file("config.json", json!({"cluster": cluster, "connections": {"kafka": kafka}}).to_string());
    server.spawn_server("--config=config.json");
    wait_until("the server to be ready", || (server.run_command("env info").exit_code == 0).then_some(()));
    let info = server.run_json_command("env info");
    assert_eq!(
        (&info["cluster"], &info["bootstrapServers"]),
        (&json!(cluster), &json!(kafka::get_bootstrap_servers()))
    );
}

#[test]
fn invalid_config_is_rejected_without_leaking_secrets() {
    let server = TestServer::new(Backend::Embedded);
    let build_kafka_config = |properties: Value| json!({"connections": {"kafka": {"type": "kafka", "bootstrapServers": "127.0.0.1:0", "properties": properties}}});
    let build_user_config = |password: Value| json!({"users": [{"name": "ci", "role": "admin", "password": password}]});
    for (config, expected_error) in [
        (json!({"tls": {}}), "missing field `cert`"),
        (json!({"connections": {"s": {"type": "ftp", "password": "hunter2"}}}), "\"s\" needs a `type`"),
        (
            json!({"connections": {"kafka": {"type": "kafka", "bootstrapServers": "127.0.0.1:1", "schemaRegistry": "s"}}}),
            "`schemaRegistry` names \"s\"",
        ),
        (json!({"connections": {"main": {"type": "kafka"}}}), "\"main\": `bootstrapServers`"),
        (json!({"connections": {"kafka": {"type": "kafka"}}}), "--bootstrap-servers"),
        (json!({"hashkey": "hunter2"}), "unknown field `hashkey`"),
        (json!({"limits": {"steps": 0}}), "`limits.steps`"),
        (json!({"limits": {"nesting": 5000}}), "at most 1000"),
        (json!({"cluster": "a.b"}), "cluster name \"a.b\""),
        (json!({"topics": {"partitions": 0}}), "`topics.partitions`"),
        (json!({"topics": {"retention": "soon"}}), "`topics.retention`"),
        (json!({"users": ["ci:hunter2"]}), "line 1"),
        (build_user_config(json!("")), "it is empty"),
        (build_user_config(json!({"env": "MILLRACE_PASSWORD"})), "variable MILLRACE_PASSWORD"),
        (build_kafka_config(json!({"enable.idempotence": false})), "guarantee"),
        (build_kafka_config(json!({"sasl.pasword": "hunter2"})), "sasl.pasword"),
        (build_kafka_config(json!({"ssl.truststore.location": "trust.jks"})), "keytool"),
    ] {
        server.write_file("config.json", config.to_string());
        let output = server.run_command("server --listen=127.0.0.1:0 --config=config.json");
        assert_contains(&output.stderr, expected_error);
        assert!(output.exit_code == 2 && !output.stderr.contains("hunter2"), "{output:?}");
    }
    server.assert_failure("server --listen=127.0.0.1:0 --instance-id=a/b", 2, "--instance-id must");
    server.write_file("broken/processing-conf.json", "{");
    server.assert_failure("server --listen=127.0.0.1:0 --app=broken", 2, "processing-conf.json:1:");
}
