//! Starts a server in a temporary directory, and runs CLI commands against it.

pub mod certificates;
pub mod dedicated_service;
pub mod http_service;
pub mod kafka;
pub mod summing_app;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use crate::local_app::build_inline_jslt;
use crate::program::{CommandOutput, create_cli_command, run_to_completion};
use crate::served::support::kafka::TestKafkaAdmin;

/// The timeout of every wait: `MILLRACE_TEST_TIMEOUT` in seconds, 120 by default.
fn get_timeout() -> Duration {
    let seconds = std::env::var("MILLRACE_TEST_TIMEOUT").map_or(120, |text| text.parse().unwrap());
    Duration::from_secs(seconds)
}

/// Applies the directory `app` as the app `app`.
pub const APPLY_COMMAND: &str = "processing-app apply --name=app --directory=app";

pub const SKIP_MODE: &str = "LOG_ERROR_AND_SKIP_EVENT";
pub const DLQ_MODE: &str = "LOG_ERROR_AND_USE_DLQ";
pub const CANCEL_MODE: &str = "LOG_ERROR_AND_CANCEL_JOB";

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Embedded,
    Kafka,
}

/// How many of a job's input events had each outcome.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OutcomeCounts {
    pub delivered: u64,
    pub filtered: u64,
    pub tombstones: u64,
    pub skipped: u64,
    pub dead_lettered: u64,
}

/// How many of an app's dead letters have each resolution status.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct ResolutionCounts {
    pub unresolved: u64,
    pub replayed: u64,
    pub discarded: u64,
}

/// Calls `poll` until it returns a value. Panics with `description` after the timeout.
#[track_caller]
pub fn wait_until<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + get_timeout();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_contains(text: &str, fragment: &str) {
    assert!(text.contains(fragment), "{fragment:?} is not in:\n{text}");
}

/// A child process that is killed when dropped.
pub struct ChildProcess(pub Child);

impl ChildProcess {
    pub fn send_signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn wait_for_exit(&mut self) -> Option<i32> {
        wait_until("the process to exit", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Reads the lines of a process's output stream on a background thread.
pub struct LineReader(Receiver<String>);

impl LineReader {
    fn from_stream(stream: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Self(receiver)
    }

    #[track_caller]
    pub fn read_line(&self) -> String {
        self.0.recv_timeout(get_timeout()).expect("no line before the timeout or the end of the stream")
    }

    #[track_caller]
    pub fn wait_for_line(&self, fragment: &str) {
        while !self.read_line().contains(fragment) {}
    }
}

/// A command that runs concurrently with the test.
pub struct BackgroundCommand {
    pub process: ChildProcess,
    pub stdout: LineReader,
    pub stderr: LineReader,
}

pub struct TestServer {
    process: Option<ChildProcess>,
    directory: TempDir,
    /// `None` with the embedded broker. Shared by the servers of one cluster.
    broker: Option<Arc<TestKafkaAdmin>>,
    /// The value of `RUST_LOG` for subsequent starts.
    pub log_level: Option<&'static str>,
}

impl TestServer {
    /// Creates the working directory without starting the server.
    pub fn new(backend: Backend) -> Self {
        let broker = (backend == Backend::Kafka).then(|| Arc::new(TestKafkaAdmin::new()));
        Self::from_shared_broker(broker)
    }

    pub fn with_broker(broker: TestKafkaAdmin) -> Self {
        Self::from_shared_broker(Some(Arc::new(broker)))
    }

    fn from_shared_broker(broker: Option<Arc<TestKafkaAdmin>>) -> Self {
        Self { process: None, directory: tempfile::tempdir().unwrap(), log_level: None, broker }
    }

    pub fn start_new(backend: Backend) -> Self {
        let mut server = Self::new(backend);
        server.start(json!({}));
        server
    }

    /// Starts another server of the same cluster.
    pub fn start_peer(&self) -> Self {
        self.start_peer_with_config(json!({}))
    }

    pub fn start_peer_with_config(&self, config: Value) -> Self {
        let mut peer = Self::from_shared_broker(self.broker.clone());
        peer.start(config);
        peer
    }

    /// Starts or restarts the server with `config`, and waits until it is ready.
    pub fn start(&mut self, config: Value) {
        self.start_with_flags(config, "");
    }

    pub fn start_with_flags(&mut self, mut config: Value, flags: &str) {
        if self.process.is_some() {
            self.stop();
        }
        config["topics"]["partitions"] = json!(4);
        self.write_file("server.json", config.to_string());
        let kafka_flags = self.broker.as_ref().map_or_else(String::new, |broker| {
            format!("--bootstrap-servers={} --cluster={}", broker.address, broker.cluster_name)
        });
        self.spawn_server(&format!("--config=server.json {kafka_flags} {flags}"));
        wait_until("the server to be ready", || {
            assert!(self.process().0.try_wait().unwrap().is_none(), "the server exited");
            (self.run_command("env info").exit_code == 0).then_some(())
        });
    }

    /// Spawns `server` with `flags` and no generated configuration. Does not wait for readiness.
    pub fn spawn_server(&mut self, flags: &str) {
        let log = File::options().create(true).append(true).open(self.resolve_path("server.log")).unwrap();
        let mut command = self.build_command(&format!("server --listen=127.0.0.1:0 {flags}"));
        command.envs(self.log_level.map(|level| ("RUST_LOG", level)));
        self.process = Some(ChildProcess(command.stderr(log).spawn().unwrap()));
    }

    pub fn process(&mut self) -> &mut ChildProcess {
        self.process.as_mut().expect("the server is not running")
    }

    pub fn stop(&mut self) {
        self.process().send_signal("TERM");
        assert_eq!(self.process().wait_for_exit(), Some(0));
        self.process = None;
    }

    /// Kills the server with SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(self.resolve_path("server.log")).unwrap_or_default()
    }

    pub fn broker(&self) -> Option<&TestKafkaAdmin> {
        self.broker.as_deref()
    }

    /// Returns the Millrace cluster name, which is the prefix of the internal topics.
    pub fn get_cluster_name(&self) -> &str {
        self.broker().map_or("millrace", |admin| &admin.cluster_name)
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.resolve_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Replaces each `@` in `text` with this test's topic prefix, which is empty with the embedded broker.
    pub fn expand_topic_prefix(&self, text: &str) -> String {
        text.replace('@', &self.broker().map_or_else(String::new, TestKafkaAdmin::topic_prefix))
    }

    /// Builds a CLI command that uses the server's working directory and `MILLRACE_HOME`.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = create_cli_command();
        command.args(self.expand_topic_prefix(arguments).split_whitespace());
        command.current_dir(self.directory.path()).env("MILLRACE_HOME", self.resolve_path("home"));
        for name in ["MILLRACE_URL", "MILLRACE_USERNAME", "MILLRACE_PASSWORD", "MILLRACE_CA", "RUST_LOG"] {
            command.env_remove(name);
        }
        command
    }

    pub fn run_command(&self, arguments: &str) -> CommandOutput {
        run_to_completion(&mut self.build_command(arguments), "")
    }

    #[track_caller]
    pub fn assert_success_with_input(&self, arguments: &str, input: impl AsRef<[u8]>) -> CommandOutput {
        let result = run_to_completion(&mut self.build_command(arguments), input);
        assert_eq!(result.exit_code, 0, "{arguments}: {}", result.stderr);
        result
    }

    #[track_caller]
    pub fn assert_success(&self, arguments: &str) -> CommandOutput {
        self.assert_success_with_input(arguments, "")
    }

    /// Asserts the command's exit code, and that its standard error contains `fragment`.
    #[track_caller]
    pub fn assert_failure(&self, arguments: &str, expected_exit_code: i32, fragment: &str) {
        let result = self.run_command(arguments);
        assert_contains(&result.stderr, &self.expand_topic_prefix(fragment));
        assert_eq!(result.exit_code, expected_exit_code, "{arguments}: {result:?}");
    }

    #[track_caller]
    pub fn run_json_command(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.assert_success(&format!("{arguments} --output=json")).stdout).unwrap()
    }

    pub fn spawn_command(&self, arguments: &str) -> BackgroundCommand {
        let mut command = self.build_command(arguments);
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        BackgroundCommand {
            stdout: LineReader::from_stream(child.stdout.take().unwrap()),
            stderr: LineReader::from_stream(child.stderr.take().unwrap()),
            process: ChildProcess(child),
        }
    }

    /// Spawns `consumer-json`, and waits until it has subscribed.
    pub fn spawn_consumer(&self, flags: &str) -> BackgroundCommand {
        let consumer = self.spawn_command(&format!("kafka consumer-json {flags}"));
        consumer.stderr.wait_for_line("listening");
        consumer
    }

    pub fn write_app(&self, directory: &str, config: &Value) {
        self.write_file(&format!("{directory}/processing-conf.json"), self.expand_topic_prefix(&format!("{config:#}")));
    }

    /// Applies `config` as the app `app`.
    #[track_caller]
    pub fn apply_app(&self, config: &Value) {
        self.write_app("app", config);
        self.assert_success(APPLY_COMMAND);
    }

    #[track_caller]
    pub fn produce_lines(&self, topic: &str, lines: impl AsRef<[u8]>) {
        self.assert_success_with_input(&format!("kafka producer-json --topic={topic}"), lines);
    }

    #[track_caller]
    pub fn produce_records(&self, topic: &str, envelopes: &[Value]) {
        let lines: String = envelopes.iter().map(|envelope| format!("{envelope}\n")).collect();
        self.assert_success_with_input(&format!("kafka producer-json --topic={topic} --envelope"), lines);
    }

    /// Returns all records of `topic` as envelopes.
    #[track_caller]
    pub fn consume_records(&self, topic: &str) -> Vec<Value> {
        let flags = "--from-beginning --until-end --envelope";
        let result = self.assert_success(&format!("kafka consumer-json --topic={topic} {flags}"));
        result.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn consume_values(&self, topic: &str) -> Vec<Value> {
        self.consume_records(topic).into_iter().map(|mut record| record["value"].take()).collect()
    }

    /// Returns the first job of `processing-jobs list`.
    #[track_caller]
    pub fn get_job(&self) -> Value {
        self.run_json_command("processing-jobs list")["jobs"][0].take()
    }

    #[track_caller]
    pub fn wait_for_job_state(&self, state: &str) -> Value {
        wait_until(state, || Some(self.get_job()).filter(|job| job["state"] == state))
    }

    #[track_caller]
    pub fn get_read_count(&self) -> u64 {
        self.get_job()["counters"]["read"].as_u64().unwrap()
    }

    /// Waits until the job has committed `read_count` events, asserts that it has read no more, and returns their
    /// outcomes.
    #[track_caller]
    pub fn wait_for_read_count(&self, read_count: u64) -> OutcomeCounts {
        let job = wait_until(&format!("the job to read {read_count} events"), || {
            Some(self.get_job()).filter(|job| job["counters"]["read"].as_u64() >= Some(read_count))
        });
        assert_eq!(job["counters"]["read"], read_count, "{job}");
        OutcomeCounts::deserialize(&job["counters"]).unwrap()
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.read_log();
            let tail: Vec<_> = log.lines().rev().filter(|line| !line.contains(" TRACE ")).take(30).collect();
            eprintln!("last lines of the server log:");
            tail.iter().rev().for_each(|line| eprintln!("  {line}"));
            if self.process.is_some() {
                eprintln!("{}", self.run_command("processing-jobs list --output=json").stdout);
            }
        }
    }
}

/// An app that copies `@in` to `@out`. In DLQ mode, its dead-letter queue is `@dlq`.
pub fn build_passthrough_app(error_mode: &str) -> Value {
    let mut egresses = vec![json!({"uid": "E1", "type": "kafka", "topic": "@out"})];
    if error_mode == DLQ_MODE {
        egresses.push(json!({"uid": "E2", "type": "kafka", "topic": "@dlq", "kind": "deadLetterQueue"}));
    }
    json!({
        "ingresses": [{"uid": "I1", "type": "kafka", "topic": "@in"}],
        "egresses": egresses,
        "settings": {"deserializationErrorMode": error_mode},
    })
}

pub fn build_numbered_events(numbers: std::ops::Range<u64>) -> Vec<Value> {
    numbers.map(|n| json!({"n": n})).collect()
}

/// Returns the dead letter's header `__processing.errors.{name}`.
#[track_caller]
pub fn get_error_header<'a>(dead_letter: &'a Value, name: &str) -> &'a str {
    let name = format!("__processing.errors.{name}");
    let header = dead_letter["headers"].as_array().unwrap().iter().find(|header| header[0] == name);
    header.unwrap_or_else(|| panic!("{name} is not in {dead_letter}"))[1].as_str().unwrap()
}

/// Produces `events` to `@in` with the same `key`, which preserves their order.
pub fn produce_keyed_events(server: &TestServer, key: &str, events: &[Value]) {
    let envelopes = events.iter().map(|event| json!({"key": key, "value": event.to_string()}));
    server.produce_records("@in", &Vec::from_iter(envelopes));
}

/// Waits until the job is `RESTARTING` with an error that contains `fragment`.
#[track_caller]
pub fn wait_for_restarting_state(server: &TestServer, fragment: &str) -> Value {
    wait_until(fragment, || {
        let job = server.get_job();
        let error = job["error"].as_str().unwrap_or_default();
        (job["state"] == "RESTARTING" && error.contains(fragment)).then_some(job)
    })
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
