//! The test apps, and a reference model that computes their records and counters without faults.

use std::collections::BTreeMap;

use millrace::pipeline::{EventCounters, RecordOutcome};
use serde_json::{Value, json};

use crate::scripted_broker::{OUTPUT_TOPIC, PARTITION_COUNT};

pub const INPUT_TOPIC: &str = "in";
pub const DURATION_TOPIC: &str = "durations";
pub const DEAD_LETTER_TOPIC: &str = "dlq";
/// The index of the event that completes an id's duration. Event 0 starts it.
const COMPLETING_EVENT_INDEX: u64 = 2;

/// Record values in offset order, by topic and then by key, or by partition if they have no key.
pub type OutputRecords = BTreeMap<(&'static str, String), Vec<Value>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TestApp {
    /// Copies each event to the output topic.
    Stateless,
    /// Emits each id's count and sum after every event, and its duration once.
    Stateful,
    /// Like `Stateful`, but a custom operation computes the duration, and a timer emits it.
    StatefulWithTimer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TestErrorMode {
    Cancel,
    Skip,
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventKind {
    Valid,
    /// Not JSON.
    Malformed,
    /// The broker rejects its record for the output topic.
    Rejected,
}

#[derive(Default)]
struct ExpectedSummary {
    count: u64,
    sum: i64,
    start_timestamp: i64,
}

pub struct ReferenceModel {
    app: TestApp,
    error_mode: TestErrorMode,
    event_count: i64,
    summaries: BTreeMap<i32, ExpectedSummary>,
    is_canceled: bool,
    pub records: OutputRecords,
    pub ingest_counters: EventCounters,
    pub aggregate_counters: EventCounters,
}

impl ReferenceModel {
    pub fn new(app: TestApp, error_mode: TestErrorMode) -> Self {
        let (event_count, summaries, is_canceled, records, ingest_counters, aggregate_counters) = Default::default();
        Self { app, error_mode, event_count, summaries, is_canceled, records, ingest_counters, aggregate_counters }
    }

    pub fn build_app_config(&self) -> Value {
        let jslt = |expression: &str| json!({"type": "jslt-inline", "expression": expression});
        let mut egresses = vec![json!({"uid": "E1", "name": "out", "type": "kafka", "topic": OUTPUT_TOPIC})];
        if self.error_mode == TestErrorMode::DeadLetter {
            egresses.push(json!({"uid": "E2", "type": "kafka", "topic": DEAD_LETTER_TOPIC, "kind": "deadLetterQueue"}));
        }
        let mut config = json!({
            "ingresses": [{"uid": "I1", "type": "kafka", "topic": INPUT_TOPIC}],
            "settings": {"deserializationErrorMode": match self.error_mode {
                TestErrorMode::Cancel => "LOG_ERROR_AND_CANCEL_JOB",
                TestErrorMode::Skip => "LOG_ERROR_AND_SKIP_EVENT",
                TestErrorMode::DeadLetter => "LOG_ERROR_AND_USE_DLQ",
            }},
        });
        if self.app != TestApp::Stateless {
            egresses.push(json!({
                "uid": "E3", "name": "durations", "type": "kafka", "topic": DURATION_TOPIC,
                "transformer": jslt(r#"{"elapsed": .elapsed}"#),
            }));
            let is_completing = format!(".index == {COMPLETING_EVENT_INDEX}");
            let elapsed_operation = match self.app {
                TestApp::StatefulWithTimer => json!({
                    "uid": "O2", "type": "custom", "name": "elapsed", "egressRefs": ["durations"], "emit": "completed",
                    "inSelector": jslt(&format!(".index == 0 or {is_completing}")),
                    "aggregation": jslt(r#"{"elapsed": .timestamp - fallback($summary.elapsed, 0)}"#),
                    "conditions": {"completion": jslt(&is_completing), "delay": 1},
                }),
                _ => json!({
                    "uid": "O2", "type": "duration", "name": "elapsed", "egressRefs": ["durations"],
                    "conditions": {"started": jslt(".index == 0"), "completed": jslt(&is_completing)},
                }),
            };
            config["contexts"] = json!([{"name": "byId", "correlationPath": jslt(".id"), "operations": [
                {"uid": "O1", "type": "custom", "name": "total", "egressRefs": ["out"], "aggregation": jslt(r#"{
                    "count": fallback($summary.count, 0) + 1,
                    "sum": fallback($summary.sum, 0) + .timestamp,
                    "rejected": .rejected
                }"#)},
                elapsed_operation,
            ]}]);
        }
        config["egresses"] = egresses.into();
        config
    }

    /// Adds an event for `id`, and returns its input partition and value. An id always has the same partition,
    /// which determines the order of its summaries.
    pub fn add_event(&mut self, id: i32, kind: EventKind) -> (i32, String) {
        self.event_count += 1;
        let (partition, timestamp) = (id % PARTITION_COUNT, self.event_count);
        let (key, is_rejected) = (format!("id-{id}"), kind == EventKind::Rejected);
        let index = self.summaries.entry(id).or_default().count;
        let event = json!({"id": key, "index": index, "timestamp": timestamp, "rejected": is_rejected});
        let value = if kind == EventKind::Malformed { format!("malformed {timestamp}") } else { event.to_string() };
        if self.is_canceled {
            return (partition, value);
        }
        if self.app == TestApp::Stateless || kind == EventKind::Malformed {
            let outcome = self.expect_output(partition.to_string(), parse_value(&value), kind);
            self.ingest_counters.count_outcome(outcome);
            return (partition, value);
        }

        self.ingest_counters.count_outcome(RecordOutcome::Delivered);
        let summary = self.summaries.get_mut(&id).unwrap();
        (summary.count, summary.sum) = (summary.count + 1, summary.sum + timestamp);
        if index == 0 {
            summary.start_timestamp = timestamp;
            self.aggregate_counters.count_outcome(RecordOutcome::Delivered);
        } else if index == COMPLETING_EVENT_INDEX {
            let duration = json!({"elapsed": timestamp - summary.start_timestamp});
            self.records.insert((DURATION_TOPIC, key.clone()), vec![duration]);
            self.aggregate_counters.count_outcome(RecordOutcome::Delivered);
        }
        let output = json!({"count": summary.count, "sum": summary.sum, "rejected": is_rejected, "correlationId": key});
        let outcome = self.expect_output(key, output, kind);
        self.aggregate_counters.count_outcome(outcome);
        (partition, value)
    }

    /// Expects `value` in the output topic if `kind` is valid, and applies the error mode otherwise.
    fn expect_output(&mut self, key_or_partition: String, value: Value, kind: EventKind) -> RecordOutcome {
        let (topic, outcome) = match (kind, self.error_mode) {
            (EventKind::Valid, _) => (OUTPUT_TOPIC, RecordOutcome::Delivered),
            (_, TestErrorMode::DeadLetter) => (DEAD_LETTER_TOPIC, RecordOutcome::DeadLettered),
            (_, TestErrorMode::Skip) => return RecordOutcome::Skipped,
            (_, TestErrorMode::Cancel) => {
                self.is_canceled = true;
                return RecordOutcome::Canceled;
            }
        };
        self.records.entry((topic, key_or_partition)).or_default().push(value);
        outcome
    }
}

/// Returns malformed JSON as a string.
pub fn parse_value(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}
