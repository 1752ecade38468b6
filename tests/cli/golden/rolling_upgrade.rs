//! A server of this build joins one of the previous release under traffic, and then replaces it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::process::Command;
use std::time::Duration;

use regex::Regex;
use serde_json::{Value, json};

use super::fetch_as_local_admin;
use crate::program::run_to_completion;
use crate::served::support::{
    Backend, ChildProcess, DLQ_MODE, TestServer, build_inline_jslt, build_passthrough_app, wait_until,
};

/// Enough correlation ids to reach every partition of the repartition topic.
const ID_COUNT: u64 = 16;
const PREVIOUS_HOME: &str = "previous-home";
const CURRENT_HOME: &str = "home";

/// How many records one server has passed along each edge of the app.
struct LocalFlowCounts {
    /// From the ingress I1 to the operation O1.
    ingested: u64,
    /// From the operation O1 to the egress E1.
    aggregated: u64,
}

struct MixedCluster {
    previous_binary: OsString,
    /// The server of this build. Its directory has the home of the previous server too.
    current: TestServer,
    /// How many valid events each id has been sent. The event with the index `i` has the timestamp `i`.
    events_per_id: u64,
    /// How many invalid events each id has been sent.
    dead_letters_per_id: u64,
}

fn build_app(version: u64) -> Value {
    let mut app = build_passthrough_app(DLQ_MODE);
    app["settings"]["parallelism"] = json!(1);
    app["egresses"][0]["name"] = json!("out");
    app["egresses"][0]["transformer"] = build_inline_jslt(&format!(r#"{{"version": {version}, * : .}}"#));
    app["egresses"]
        .as_array_mut()
        .unwrap()
        .push(json!({"uid": "E3", "name": "durations", "type": "kafka", "topic": "@durations"}));
    app["contexts"] = json!([{"name": "id", "correlationPath": build_inline_jslt(".id"), "operations": [
        {
            "uid": "O1", "type": "custom", "name": "sum", "egressRefs": ["out"],
            "aggregation": build_inline_jslt(r#"{"count": fallback($summary.count, 0) + 1, "sum": fallback($summary.sum, 0) + number(.n)}"#),
            "conditions": {"completion": build_inline_jslt(".last")},
        },
        {
            "uid": "O2", "type": "duration", "name": "length", "egressRefs": ["durations"],
            "conditions": {"started": build_inline_jslt(".timestamp == 0"), "completed": build_inline_jslt(".last")},
        },
    ]}]);
    app
}

impl MixedCluster {
    /// Builds a command of the previous binary for the server that runs from `home`.
    fn build_previous_command(&self, home: &str, arguments: &str) -> Command {
        let template = self.current.build_command(arguments);
        let mut command = Command::new(&self.previous_binary);
        command.args(template.get_args()).current_dir(self.current.resolve_path(""));
        for (name, _) in template.get_envs() {
            command.env_remove(name);
        }
        command.env("MILLRACE_HOME", self.current.resolve_path(home));
        command
    }

    /// Runs a command through the server of `home`, with the CLI of the other version.
    #[track_caller]
    fn run_cross_version_command(&self, home: &str, arguments: &str) -> Value {
        let arguments = format!("{arguments} --output=json");
        let mut command = match home {
            CURRENT_HOME => self.build_previous_command(home, &arguments),
            _ => self.current.build_command(&arguments),
        };
        let result = run_to_completion(command.env("MILLRACE_HOME", self.current.resolve_path(home)), "");
        assert_eq!(result.exit_code, 0, "{arguments} through {home}: {}", result.stderr);
        serde_json::from_str(&result.stdout).expect(&result.stdout)
    }

    fn describe_job(&self, home: &str) -> Value {
        self.run_cross_version_command(home, "processing-jobs describe --name=app")
    }

    fn start_previous_server(&self) -> ChildProcess {
        let broker = self.current.broker().unwrap();
        self.current.write_file("previous.json", json!({"topics": {"partitions": 4}}).to_string());
        let arguments = format!(
            "server --listen=127.0.0.1:0 --config=previous.json --bootstrap-servers={} --cluster={}",
            broker.address, broker.cluster_name
        );
        let log_file = File::options().create(true).append(true).open(self.current.resolve_path("server.log")).unwrap();
        let mut command = self.build_previous_command(PREVIOUS_HOME, &arguments);
        let process = ChildProcess(command.stderr(log_file).spawn().unwrap());
        wait_until("the previous server to be ready", || {
            (run_to_completion(&mut self.build_previous_command(PREVIOUS_HOME, "env info"), "").exit_code == 0)
                .then_some(())
        });
        process
    }

    fn deploy(&self, home: &str, version: u64) {
        self.current.write_app("app", &build_app(version));
        self.run_cross_version_command(home, "processing-app apply --name=app --directory=app");
    }

    /// Runs `action` while each id gets valid events, at least one after `action` has returned.
    fn run_under_traffic(&mut self, action: impl FnOnce(&mut Self) + Send) {
        let (producer, mut timestamp) = (EventProducer::new(&self.current), self.events_per_id);
        std::thread::scope(|scope| {
            let action_thread = scope.spawn(|| action(self));
            let mut is_finished = false;
            while !is_finished {
                is_finished = action_thread.is_finished();
                producer.send_to_each_id(json!({"n": 2, "timestamp": timestamp}));
                timestamp += 1;
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        self.events_per_id = timestamp;
    }

    fn wait_until_drained(&self, home: &str) -> Value {
        let event_count = ID_COUNT * (self.events_per_id + self.dead_letters_per_id);
        wait_until("the job to process every event", || {
            Some(self.describe_job(home))
                .filter(|job| job["lag"] == 0 && job["counters"]["read"].as_u64() >= Some(event_count))
        })
    }

    /// Returns the counts of only the server that runs from `home`.
    fn get_local_flow_counts(&self, home: &str) -> LocalFlowCounts {
        let page = fetch_as_local_admin(&self.current.resolve_path(home), "/metrics");
        let parse_count = |labels: &str| {
            let sample = Regex::new(&format!(r"flow_records_total.*{labels}\}} (\d+)")).unwrap();
            sample.captures(&page).map_or(0, |captures| captures[1].parse().unwrap())
        };
        LocalFlowCounts {
            ingested: parse_count(r#"from="I1",to="O1""#),
            aggregated: parse_count(r#"from="O1",to="E1""#),
        }
    }

    /// Waits until each server has processed new events, in both sub-topologies.
    fn wait_until_both_own_partitions(&self) {
        self.current.broker().unwrap().wait_for_member_count(2);
        for home in [PREVIOUS_HOME, CURRENT_HOME] {
            let initial_counts = self.get_local_flow_counts(home);
            wait_until(&format!("the server of {home} to process events"), || {
                let counts = self.get_local_flow_counts(home);
                (counts.ingested > initial_counts.ingested && counts.aggregated > initial_counts.aggregated)
                    .then_some(())
            });
        }
    }

    /// A job report sums the counts in the heartbeats of all servers.
    fn wait_until_both_read_the_heartbeats(&self) {
        let homes = [PREVIOUS_HOME, CURRENT_HOME];
        for home in homes {
            wait_until(&format!("the server of {home} to report the counts of both"), || {
                let total: u64 = homes.iter().map(|home| self.get_local_flow_counts(home).ingested).sum();
                let expected = json!({"from": "I1", "to": "O1", "records": total});
                self.describe_job(home)["flows"].as_array()?.contains(&expected).then_some(())
            });
        }
    }

    /// Returns the values of `topic` by correlation id, in their order.
    fn read_outputs(&self, topic: &str) -> BTreeMap<String, Vec<Value>> {
        let mut outputs = BTreeMap::<_, Vec<_>>::new();
        for record in self.current.consume_records(topic) {
            let value = serde_json::from_str(record["value"].as_str().unwrap()).unwrap();
            outputs.entry(record["key"].as_str().unwrap().to_owned()).or_default().push(value);
        }
        assert_eq!(outputs.len() as u64, ID_COUNT, "{topic}");
        outputs
    }
}

/// Writes to the input topic with `kcat`, so that traffic depends on neither server.
struct EventProducer {
    address: String,
    topic: String,
}

impl EventProducer {
    fn new(server: &TestServer) -> Self {
        Self { address: server.broker().unwrap().address.clone(), topic: server.expand_topic_prefix("@in") }
    }

    fn send_to_each_id(&self, mut event: Value) {
        let lines = String::from_iter((0..ID_COUNT).map(|id| {
            event["id"] = json!(format!("id-{id}"));
            format!("{id}|{event}\n")
        }));
        let arguments =
            ["-P", "-K|", "-Xenable.idempotence=true", "-Xpartitioner=murmur2", "-b", &self.address, "-t", &self.topic];
        let result = run_to_completion(Command::new("kcat").args(arguments), lines);
        assert_eq!(result.exit_code, 0, "kcat: {}", result.stderr);
    }
}

#[test]
#[ignore = "needs Kafka and MILLRACE_TEST_PREVIOUS_BINARY"]
fn a_rolling_upgrade_keeps_outputs_and_totals_exact() {
    let previous_binary = std::env::var_os("MILLRACE_TEST_PREVIOUS_BINARY")
        .expect("set MILLRACE_TEST_PREVIOUS_BINARY to the management-cli of the previous release");
    let mut cluster = MixedCluster {
        previous_binary: std::path::absolute(previous_binary).unwrap().into(),
        current: TestServer::new(Backend::Kafka),
        events_per_id: 0,
        dead_letters_per_id: 0,
    };
    let producer = EventProducer::new(&cluster.current);
    let mut previous_server = cluster.start_previous_server();
    cluster.deploy(PREVIOUS_HOME, 1);
    cluster.run_under_traffic(|_| {});
    cluster.wait_until_drained(PREVIOUS_HOME);

    cluster.run_under_traffic(|cluster| {
        cluster.current.start(json!({}));
        cluster.wait_until_both_own_partitions();
    });
    cluster.wait_until_drained(CURRENT_HOME);
    cluster.wait_until_both_read_the_heartbeats();

    for (version, home, other_home) in [(2, CURRENT_HOME, PREVIOUS_HOME), (3, PREVIOUS_HOME, CURRENT_HOME)] {
        cluster.run_under_traffic(|cluster| {
            cluster.deploy(home, version);
            assert_eq!(cluster.describe_job(other_home)["version"], version);
            cluster.wait_until_both_own_partitions();
        });
        producer.send_to_each_id(json!({"n": "invalid", "timestamp": 1}));
        cluster.dead_letters_per_id += 1;
        cluster.wait_until_drained(other_home);
        for (id, summaries) in cluster.read_outputs("@out") {
            assert_eq!(summaries.last().unwrap()["version"], version, "{id}");
        }

        cluster.run_under_traffic(|cluster| {
            let replay = cluster.run_cross_version_command(home, r#"dead-letters replay --name=app --fix={"n":2,*:.}"#);
            assert_eq!([&replay["selected"], &replay["delivered"]], [ID_COUNT; 2]);
            let summary = cluster.run_cross_version_command(other_home, "dead-letters summary --name=app");
            assert_eq!([&summary["unresolved"], &summary["replayed"]], [0, ID_COUNT * cluster.dead_letters_per_id]);
        });
    }

    cluster.run_under_traffic(|cluster| {
        previous_server.send_signal("TERM");
        assert_eq!(previous_server.wait_for_exit(), Some(0));
        cluster.current.broker().unwrap().wait_for_member_count(1);
    });
    let last_timestamp = cluster.events_per_id;
    producer.send_to_each_id(json!({"n": 2, "timestamp": last_timestamp, "last": true}));
    cluster.events_per_id += 1;
    let job = cluster.wait_until_drained(CURRENT_HOME);

    let summaries_per_id = cluster.events_per_id + cluster.dead_letters_per_id;
    let event_count = ID_COUNT * summaries_per_id;
    assert_eq!([&job["counters"]["read"], &job["counters"]["delivered"]], [event_count; 2], "{job}");
    for (id, summaries) in cluster.read_outputs("@out") {
        let totals = Vec::from_iter(summaries.iter().map(|summary| json!([summary["count"], summary["sum"]])));
        let expected = Vec::from_iter((1..=summaries_per_id).map(|count| json!([count, 2 * count])));
        assert_eq!(totals, expected, "{id}");
        assert!(summaries.is_sorted_by_key(|summary| summary["version"].as_u64()), "{id}");
    }
    for (id, durations) in cluster.read_outputs("@durations") {
        let lengths = Vec::from_iter(durations.iter().filter_map(|duration| duration["length"].as_u64()));
        assert_eq!(lengths, [last_timestamp], "{id}");
    }
    assert_eq!(cluster.current.consume_records("@dlq").len() as u64, ID_COUNT * cluster.dead_letters_per_id);
}
