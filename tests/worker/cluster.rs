//! Runs a job's workers on a scripted broker, in place of the supervisor, and checks them against the model.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use millrace::app_config::{AppFiles, CONFIG_FILE_NAME};
use millrace::broker::Broker;
use millrace::model::{JobError, Limits, Retention, STACK_BYTES, TopicDefaults, TopicPartition};
use millrace::pipeline::EventCounters;
use millrace::plan::Plan;
use millrace::processors::run_worker;
use millrace::registry::{App, Deployment, StateNamespaces};
use millrace::runtime::{
    JobContext, PartitionState, RuntimeSettings, ServerContext, SubTopology, SubTopologyKind, Topology, WorkerContext,
    WorkerResult,
};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::model::{
    DEAD_LETTER_TOPIC, DURATION_TOPIC, EventKind, INPUT_TOPIC, OutputRecords, ReferenceModel, TestApp, TestErrorMode,
    parse_value,
};
use crate::scripted_broker::{
    FaultKind, INJECTED_ERROR_MESSAGE, InjectedCrash, InjectionPoint, OUTPUT_TOPIC, PARTITION_COUNT, ScriptedBroker,
};

const CLUSTER_NAME: &str = "test";
const WAIT_TIMEOUT: Duration = Duration::from_secs(20);

/// What the workers of all servers have returned.
#[derive(Default)]
struct WorkerExits {
    /// The injected errors and crashes, each of which restarts its worker.
    restart_count: usize,
    /// The cancellations and the other errors, each of which ends its worker.
    final_results: Vec<WorkerResult>,
}

/// One worker per sub-topology. Dropping it stops them.
struct TestServer {
    job: Arc<JobContext>,
    threads: Vec<JoinHandle<()>>,
}

impl Drop for TestServer {
    fn drop(&mut self) {
        self.job.is_stopping.store(true, Ordering::Relaxed);
        self.threads.iter().for_each(|handle| handle.thread().unpark());
        // After a failed assertion, a worker may be unable to stop.
        if !thread::panicking() {
            self.threads.drain(..).for_each(|handle| handle.join().unwrap());
        }
    }
}

pub struct TestCluster {
    /// The running servers by index. Declared before `state_directory`, so that they stop before it is deleted.
    servers: BTreeMap<usize, TestServer>,
    state_directory: TempDir,
    pub broker: ScriptedBroker,
    /// A change applies to the servers that start after it.
    pub app: App,
    plan: Arc<Plan>,
    topology: Topology,
    model: ReferenceModel,
    exits: Arc<Mutex<WorkerExits>>,
}

impl TestCluster {
    /// Starts server 0.
    pub fn start(test_app: TestApp, error_mode: TestErrorMode) -> Self {
        let (broker, model) = (ScriptedBroker::default(), ReferenceModel::new(test_app, error_mode));
        broker.subscribe_current_thread();
        let files = AppFiles::from_files([(CONFIG_FILE_NAME, model.build_app_config().to_string())]).unwrap();
        let plan = Arc::new(Plan::compile(&files, &Limits::default(), None).unwrap());
        let app = build_app(&plan);
        let topology = Topology::new(CLUSTER_NAME, &app, &plan).resolve_topics(&broker).unwrap();
        let (servers, exits, state_directory) = (BTreeMap::new(), Arc::default(), TempDir::new().unwrap());
        let mut cluster = Self { servers, state_directory, broker, app, plan, topology, model, exits };
        cluster.start_server(0);
        cluster
    }

    pub fn start_server(&mut self, server_index: usize) {
        let job = Arc::new(self.build_job_context(server_index));
        let spawn_worker = |sub_topology: &SubTopology| {
            let (job, kind, broker, exits) = (job.clone(), sub_topology.kind, self.broker.clone(), self.exits.clone());
            let run = move || {
                supervise_worker(&job, kind, &exits);
                broker.notify_subscribers();
            };
            thread::Builder::new().stack_size(STACK_BYTES).spawn(run).unwrap()
        };
        let threads = self.topology.iter().map(spawn_worker).collect();
        assert!(self.servers.insert(server_index, TestServer { job, threads }).is_none());
    }

    pub fn stop_server(&mut self, server_index: usize) {
        self.servers.remove(&server_index).expect("the server is running");
    }

    /// The server must be stopped.
    pub fn delete_state_stores(&self, server_index: usize) {
        let directory = self.get_state_directory(server_index);
        if directory.exists() {
            std::fs::remove_dir_all(directory).unwrap();
        }
    }

    pub fn schedule_fault(&self, kind: SubTopologyKind, point: InjectionPoint, fault: FaultKind) {
        self.broker.schedule_fault(&find_sub_topology(&self.topology, kind).group, point, fault);
    }

    /// Produces `events`, each an id and a kind, in one transaction, and adds them to the model.
    pub fn produce_events(&mut self, events: impl IntoIterator<Item = (i32, EventKind)>) {
        self.broker.produce_values(events.into_iter().map(|(id, kind)| {
            let (partition, value) = self.model.add_event(id, kind);
            (TopicPartition::new(INPUT_TOPIC, partition), value)
        }));
    }

    pub fn get_restart_count(&self) -> usize {
        self.exits.lock().restart_count
    }

    /// Whether each sub-topology has committed the end offsets of its input. Timers may be pending.
    pub fn is_drained(&self) -> bool {
        self.topology.iter().all(|sub_topology| {
            let end_offsets = sub_topology.fetch_end_offsets(&self.broker).unwrap();
            sub_topology.has_committed_up_to(&self.broker, &end_offsets).unwrap()
        })
    }

    /// Checks `condition` after each change in the broker. Fails if a worker ends first.
    #[track_caller]
    pub fn wait_until(&self, description: &str, condition: impl Fn() -> bool) {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            let final_results = self.exits.lock().final_results.clone();
            if condition() {
                return;
            }
            assert_eq!(final_results, [], "a worker ended while waiting until {description}");
            assert!(Instant::now() < deadline, "timed out waiting until {description}");
            thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }

    #[track_caller]
    pub fn wait_until_balanced(&self) {
        let is_balanced = |sub_topology: &SubTopology| {
            self.broker.count_members_with_partitions(&sub_topology.group) == self.servers.len()
        };
        self.wait_until("each worker has partitions", || self.topology.iter().all(is_balanced));
    }

    /// Waits until a worker cancels the job or fails with an error that was not injected.
    #[track_caller]
    pub fn wait_for_worker_exit(&self) -> WorkerResult {
        self.wait_until("a worker ends", || !self.exits.lock().final_results.is_empty());
        self.exits.lock().final_results.remove(0)
    }

    /// Waits until the input is processed and the timers have fired, then compares the job with the model.
    #[track_caller]
    pub fn drain_and_verify(&self) {
        self.wait_until("the input is processed", || self.is_drained());
        // An evicted worker's open transaction hides the records that the new owner has committed after it.
        self.wait_until("no transaction is open", || !self.broker.has_open_transactions());
        if self.plan.operations.iter().any(|operation| operation.delay_ms > 0) {
            self.wait_until("the timers have fired", || self.read_records().len() >= self.model.records.len());
        }
        self.assert_matches_model();
    }

    #[track_caller]
    pub fn assert_matches_model(&self) {
        let (actual, expected) = (self.read_records(), &self.model.records);
        for key in actual.keys().chain(expected.keys()) {
            let [actual, expected] = [&actual, expected].map(|records| serde_json::json!(records.get(key)));
            assert!(actual == expected, "the records of {key:?} differ\n  actual: {actual}\nexpected: {expected}");
        }
        assert_eq!(self.sum_committed_counters(&self.topology.ingest), self.model.ingest_counters, "ingest");
        if let Some(aggregate) = &self.topology.aggregate {
            assert_eq!(self.sum_committed_counters(aggregate), self.model.aggregate_counters, "aggregate");
        }
    }

    fn read_records(&self) -> OutputRecords {
        let mut records = OutputRecords::new();
        for topic in [OUTPUT_TOPIC, DURATION_TOPIC, DEAD_LETTER_TOPIC] {
            for partition in 0..PARTITION_COUNT {
                for owned_record in self.broker.read_committed(&TopicPartition::new(topic, partition)) {
                    let record = owned_record.as_record(&[]);
                    let key = record.key.map_or(partition.to_string(), |key| String::from_utf8_lossy(key).into());
                    let value = parse_value(&String::from_utf8_lossy(record.value.unwrap()));
                    records.entry((topic, key)).or_default().push(value);
                }
            }
        }
        records
    }

    fn sum_committed_counters(&self, sub_topology: &SubTopology) -> EventCounters {
        let mut total = EventCounters::default();
        for (_, committed) in self.broker.fetch_committed_offsets(&sub_topology.group).unwrap() {
            total += PartitionState::decode(&committed).unwrap().metadata.counters;
        }
        total
    }

    fn get_state_directory(&self, server_index: usize) -> PathBuf {
        self.state_directory.path().join(server_index.to_string())
    }

    fn build_job_context(&self, server_index: usize) -> JobContext {
        let settings = RuntimeSettings {
            cluster: CLUSTER_NAME.into(),
            server_id: format!("server-{server_index}"),
            is_static_member: false,
            limits: Limits::default(),
            hash_key: None,
            topic_defaults: TopicDefaults {
                auto_create: false,
                partition_count: None,
                replication_factor: None,
                retention: Retention::Limited(Duration::MAX),
                max_event_bytes: Limits::default().event_bytes,
            },
            search_connections: Default::default(),
            http_connections: Default::default(),
            schema_resolver: Default::default(),
            tracer: None,
            state_directory: self.get_state_directory(server_index),
        };
        let broker = Arc::new(self.broker.clone());
        JobContext {
            server: Arc::new(ServerContext { broker, settings, metrics: Arc::default() }),
            app: Arc::new(self.app.clone()),
            deployment: self.app.deployment.clone().unwrap(),
            plan: self.plan.clone(),
            topology: Topology::new(CLUSTER_NAME, &self.app, &self.plan).resolve_topics(&self.broker).unwrap(),
            error_budget: None,
            is_paused: Box::new(|| false),
            is_stopping: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
        }
    }
}

fn build_app(plan: &Plan) -> App {
    let fingerprints = plan.operations.iter().map(|operation| (operation.uid.clone(), String::new())).collect();
    App {
        name: "app".into(),
        id: "0".repeat(32),
        created_at: Timestamp::UNIX_EPOCH,
        epoch: 1,
        versions: Vec::new(),
        version_history: Vec::new(),
        deployment: Some(Deployment {
            version: 1,
            changed_at: Timestamp::UNIX_EPOCH,
            cancellation: None,
            is_finished: false,
            stop_offsets: Default::default(),
            skipped_records: Vec::new(),
            paused_until: None,
        }),
        state_namespaces: StateNamespaces::default().apply_deploy(&fingerprints),
        retry_topics: Default::default(),
        start_offsets: Default::default(),
        consumed_sources: Default::default(),
        reset_history: Default::default(),
    }
}

fn find_sub_topology(topology: &Topology, kind: SubTopologyKind) -> &SubTopology {
    topology.iter().find(|sub_topology| sub_topology.kind == kind).unwrap()
}

/// Runs one worker, and restarts it after each injected fault. A stopping worker restarts too, so that it aborts
/// the transaction that it left open.
fn supervise_worker(job: &JobContext, kind: SubTopologyKind, exits: &Mutex<WorkerExits>) {
    let final_result = loop {
        let context = WorkerContext::new(job, find_sub_topology(&job.topology, kind), 0, &|_| {});
        match panic::catch_unwind(AssertUnwindSafe(|| run_worker(&context))) {
            Ok(Ok(None)) => return,
            Ok(Err(error)) if error.to_string() == INJECTED_ERROR_MESSAGE => {}
            Ok(result) => break result,
            Err(payload) if payload.is::<InjectedCrash>() => {}
            Err(_) => break Err(JobError::Internal("the worker panicked".into())),
        }
        exits.lock().restart_count += 1;
    };
    exits.lock().final_results.push(final_result);
}
