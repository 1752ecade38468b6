//! The server configurations under `deploy/`, with the secrets that docs/install.md creates.
//! Flags override their addresses.

use std::fs::File;

use crate::program::run_to_completion;
use crate::served::support::{certificates, *};

const PASSWORD: &str = "correct horse";

/// Starts a server with `config`, authenticates as `admin`, and processes one event.
fn assert_config_works(server: &TestServer, config: &str, flags: &str) {
    server.write_file("server.json", config);
    let cluster = server.get_cluster_name();
    let mut command =
        server.build_command(&format!("server --config=server.json --listen=127.0.0.1:0 --cluster={cluster} {flags}"));
    command.envs([("ADMIN_PASSWORD", PASSWORD), ("HASH_KEY", "a hash key")]);
    let log = File::create(server.resolve_path("server.log")).unwrap();
    let mut process = ChildProcess(command.stderr(log).spawn().unwrap());
    wait_until("the server to be ready", || {
        assert!(process.0.try_wait().unwrap().is_none(), "the server exited");
        (server.run_command("env info").exit_code == 0).then_some(())
    });

    let mut admin_command = server.build_command("env info --output=json");
    admin_command.envs([("MILLRACE_USERNAME", "admin"), ("MILLRACE_PASSWORD", PASSWORD)]);
    assert_contains(&run_to_completion(&mut admin_command, "").stdout, r#""name": "admin""#);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    server.produce_lines("@in", "{}");
    server.wait_for_read_count(1);
    process.send_signal("TERM");
    assert_eq!(process.wait_for_exit(), Some(0));
}

#[test]
fn the_systemd_config_runs_an_app() {
    let config = include_str!("../../../../deploy/systemd/server.json");
    assert_config_works(&TestServer::new(Backend::Embedded), config, "");
}

#[test]
#[ignore = "needs Kafka and OpenSearch"]
fn the_compose_config_runs_an_app() {
    let server = TestServer::new(Backend::Kafka);
    let opensearch_url = std::env::var("MILLRACE_TEST_OPENSEARCH").expect("set MILLRACE_TEST_OPENSEARCH");
    let bootstrap_servers = &server.broker().unwrap().address;
    assert_config_works(
        &server,
        include_str!("../../../../deploy/compose/server.json"),
        &format!("--bootstrap-servers={bootstrap_servers} --opensearch-url={opensearch_url}"),
    );
}

#[test]
#[ignore = "needs Kafka"]
fn the_kubernetes_config_runs_an_app() {
    let server = TestServer::new(Backend::Kafka);
    let kafka_properties = format!("bootstrap.servers={}", server.broker().unwrap().address);
    let identity = certificates::issue_certificate("millrace");
    for (name, secret) in [
        ("kafka.properties", kafka_properties.as_str()),
        ("admin.password", PASSWORD),
        ("monitor.password", "another"),
        ("hash.key", "a hash key"),
        ("tls.crt", &identity.certificate),
        ("tls.key", &identity.key),
    ] {
        server.write_file(name, secret);
    }
    assert_config_works(
        &server,
        include_str!("../../../../deploy/kubernetes/server.json"),
        "--kafka-config=kafka.properties",
    );
}
