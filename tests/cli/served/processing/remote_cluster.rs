//! Egresses that write to a remote Kafka cluster, which is the secured broker with SCRAM and ACLs.

use serde_json::{Value, json};

use crate::served::security::secured::{self, Acl};
use crate::served::support::kafka::{self, TestKafkaAdmin, run_kcat_at};
use crate::served::support::*;

/// The remote cluster, with a topic prefix that is unique to one test.
struct RemoteTestCluster(TestKafkaAdmin);

impl RemoteTestCluster {
    /// Grants the server's user only the topic ACLs that docs/clusters.md requires.
    fn new() -> Self {
        let remote = Self(secured::connect_admin("scram"));
        for operation in ["Create", "Write", "DescribeConfigs"] {
            secured::grant_acls(&remote.build_acl("", operation));
        }
        secured::grant_acls(&remote.build_acl("dlq", "Read"));
        remote
    }

    fn qualify_topic(&self, name: &str) -> String {
        self.0.topic_prefix() + name
    }

    fn build_acl(&self, topic: &str, operation: &str) -> [Acl; 1] {
        [Acl { resource_type: "Topic".into(), prefix: self.qualify_topic(topic), operation: operation.into() }]
    }

    fn start_server(&self, backend: Backend) -> TestServer {
        let mut server = TestServer::new(backend);
        let cluster = server.get_cluster_name();
        secured::grant_acls(&[Acl {
            resource_type: "Group".into(),
            prefix: format!("{cluster}.reader"),
            operation: "Read".into(),
        }]);
        server.start(Self::build_config());
        server
    }

    fn build_config() -> Value {
        let remote = json!({"type": "kafka", "properties": secured::read_properties("scram")});
        json!({"connections": {"standby": remote}})
    }

    /// Builds an app that copies `@in` to the local `@out` and the remote `out`, with a remote dead-letter queue.
    fn build_app(&self) -> Value {
        let mut app = build_passthrough_app(DLQ_MODE);
        app["egresses"][1]["topic"] = json!(self.qualify_topic("dlq"));
        app["egresses"][1]["connection"] = json!("standby");
        let egress = json!({"uid": "S", "type": "kafka", "connection": "standby", "topic": self.qualify_topic("out")});
        app["egresses"].as_array_mut().unwrap().push(egress);
        app
    }

    /// Returns one line per record of `topic`, in the kcat format string `format`.
    fn consume_formatted(&self, topic: &str, format: &str) -> Vec<String> {
        let (topic, format) = (self.qualify_topic(topic), format!("{format}\n"));
        let arguments = ["-C", "-e", "-q", "-t", &topic, "-f", &format];
        let lines = run_kcat_at(&secured::read_listener_address("admin"), &arguments, "");
        lines.lines().map(String::from).collect()
    }
}

#[test]
#[ignore = "needs Kafka and the secured Kafka"]
fn outputs_and_dead_letters_are_written_to_the_remote_cluster() {
    for backend in [Backend::Embedded, Backend::Kafka] {
        let remote = RemoteTestCluster::new();
        let server = remote.start_server(backend);
        server.write_app("app", &remote.build_app());
        let apply = "processing-app apply --name=app --directory=app";
        let topic = remote.qualify_topic("out");
        let dry_run_stderr = server.assert_success(&format!("{apply} --dry-run")).stderr;
        assert_contains(&dry_run_stderr, &format!("standby:{topic}"));
        let stderr = server.assert_success(apply).stderr;
        assert_contains(&stderr, &server.expand_topic_prefix(r#""@out": EXACTLY_ONCE"#));
        let guarantee_line = format!(r#"S writes topic "{topic}" on connection "standby": AT_LEAST_ONCE"#);
        assert_contains(&stderr, &guarantee_line);
        let retention = remote.0.get_topic_config(&remote.qualify_topic("dlq"), "retention.ms");
        assert_eq!(retention.unwrap(), "-1");

        let records = [
            json!({"key": "a", "value": "{\"n\": 1}", "headers": [["h", "v"]]}),
            json!({"key": "b", "value": "{broken"}),
        ];
        server.produce_records("@in", &records);
        assert_eq!(
            server.wait_for_read_count(2),
            OutcomeCounts { delivered: 1, dead_lettered: 1, ..Default::default() }
        );
        assert_eq!(remote.consume_formatted("out", "%k %h %s"), ["a h=v {\"n\": 1}"]);
        assert_eq!(remote.consume_formatted("dlq", "%k %s"), ["b {broken"]);
        assert_eq!(server.consume_values("@out").len(), 1);

        assert_eq!(server.resolve_dead_letters("replay"), json!({"failedAgain": 1}));
        assert_eq!(server.get_resolution_counts(), ResolutionCounts { unresolved: 1, ..Default::default() });
        let id = &server.run_dead_letters_command("list")["deadLetters"][0]["id"];
        server.write_file("fixed.jsonl", json!({"id": id, "value": 2}).to_string());
        let outcomes = server.resolve_dead_letters("replay --file=fixed.jsonl");
        assert_eq!(outcomes, json!({"delivered": 1}));
        assert_eq!(server.get_resolution_counts(), ResolutionCounts { replayed: 1, ..Default::default() });
        assert!(remote.consume_formatted("out", "%k %s").contains(&"b 2".into()));
    }
}

#[test]
#[ignore = "needs Kafka and the secured Kafka"]
fn commit_waits_for_the_remote_cluster_to_acknowledge() {
    let remote = RemoteTestCluster::new();
    let mut server = remote.start_server(Backend::Kafka);
    server.apply_app(&remote.build_app());
    secured::revoke_acls(&remote.build_acl("", "Write"));
    // ACL changes take effect asynchronously.
    let mut produced_count = 0;
    let job = wait_until("the write to be rejected", || {
        produce_keyed_events(&server, "k", &build_numbered_events(produced_count..produced_count + 1));
        produced_count += 1;
        Some(server.get_job()).filter(|job| job["state"] == "RESTARTING")
    });
    assert_contains(job["error"].as_str().unwrap(), r#"connection "standby""#);
    let remote_count = remote.consume_formatted("out", "%s").len();
    assert!(server.consume_values("@out").len() <= remote_count && remote_count < produced_count as usize);

    server.kill();
    secured::grant_acls(&remote.build_acl("", "Write"));
    server.start(RemoteTestCluster::build_config());
    assert_eq!(
        server.wait_for_read_count(produced_count),
        OutcomeCounts { delivered: produced_count, ..Default::default() }
    );
    let expected = Vec::from_iter(build_numbered_events(0..produced_count).iter().map(Value::to_string));
    assert_eq!(server.consume_values("@out"), expected);
    let remote_values = remote.consume_formatted("out", "%s");
    assert!(expected.iter().all(|value| remote_values.contains(value)));
}

#[test]
#[ignore = "needs the secured Kafka"]
fn remote_and_local_topics_with_the_same_name_are_distinct() {
    let remote = RemoteTestCluster::new();
    let server = remote.start_server(Backend::Embedded);
    let (mut app, topic) = (remote.build_app(), remote.qualify_topic("out"));
    app["egresses"][0]["topic"] = json!(topic);
    server.apply_app(&app);
    remote.0.set_topic_config(&topic, "max.message.bytes", "1000");

    let oversized_event = Value::from(String::from_iter((0..5000).map(|_| fastrand::alphanumeric())));
    produce_keyed_events(&server, "k", &[json!(1), oversized_event, json!(3)]);
    assert_eq!(server.wait_for_read_count(3), OutcomeCounts { delivered: 2, dead_lettered: 1, ..Default::default() });
    assert_eq!(server.consume_values(&topic).len(), 3);
    let mut remote_values = remote.consume_formatted("out", "%s");
    remote_values.sort();
    remote_values.dedup();
    assert_eq!(remote_values, ["1", "3"]);
    assert_contains(&remote.consume_formatted("dlq", "%h")[0], "errors.missed=S#0");
}

#[test]
#[ignore = "needs Kafka"]
fn loop_through_a_connection_to_the_local_cluster_is_rejected() {
    let mut server = TestServer::new(Backend::Kafka);
    let local_connection = json!({"type": "kafka", "bootstrapServers": kafka::get_bootstrap_servers()});
    server.start(json!({"connections": {"local": local_connection}}));
    let mut app = build_passthrough_app(CANCEL_MODE);
    app["egresses"][0]["topic"] = json!("@in");
    app["egresses"][0]["connection"] = json!("local");
    server.write_app("app", &app);
    let apply = "processing-app apply --name=app --directory=app";
    server.assert_failure(apply, 1, "would loop");
}

#[test]
fn deploy_requires_the_connection_of_an_egress() {
    let server = TestServer::start_new(Backend::Embedded);
    let mut app = build_passthrough_app(CANCEL_MODE);
    app["egresses"][0]["connection"] = json!("standby");
    server.write_app("app", &app);
    let apply = "processing-app apply --name=app --directory=app";
    server.assert_failure(apply, 2, r#"`kafka` connection named "standby""#);
    assert_eq!(
        (server.assert_success_with_input("processing-app run --directory=app", "1")).stdout,
        "{\"egress\":\"E1\",\"topic\":\"out\",\"connection\":\"standby\",\"value\":1}\n"
    );

    app["egresses"][0]["connection"] = json!("kafka");
    server.write_app("app", &app);
    assert_contains(&server.assert_success(apply).stderr, "EXACTLY_ONCE");
}
