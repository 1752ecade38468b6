//! A stateful test app, and helpers to produce its events and consume its summaries.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::served::support::*;

/// Builds an app that counts each `id`'s events and sums their `n` until one is `last`. A non-numeric
/// `n` fails the aggregation.
pub fn build_summing_app(mode: &str) -> Value {
    let mut app = build_passthrough_app(mode);
    app["egresses"][0]["name"] = json!("out");
    app["contexts"] = json!([{"name": "c", "correlationPath": build_inline_jslt(".id"), "operations": [{
        "uid": "O1", "type": "custom", "name": "sum", "egressRefs": ["out"],
        "aggregation": build_inline_jslt(r#"{"count": fallback($summary.count, 0) + 1, "sum": fallback($summary.sum, 0) + number(.n)}"#),
        "conditions": {"completion": build_inline_jslt(".last")},
    }]}]);
    app
}

pub fn get_first_operation(app: &mut Value) -> &mut Value {
    &mut app["contexts"][0]["operations"][0]
}

pub fn build_sum_event(id: &str, n: impl Into<Value>, timestamp: i64, is_last: bool) -> Value {
    json!({"id": id, "n": n.into(), "timestamp": timestamp, "last": is_last})
}

pub fn build_record_in_partition(partition: u32, event: &Value) -> Value {
    json!({"partition": partition, "value": event.to_string()})
}

/// A summary that the summing app has emitted.
#[derive(Clone, Debug, PartialEq)]
pub struct SumSummary {
    /// `open`, `completed` or `expired`.
    pub status: String,
    /// The number of aggregated events.
    pub count: u64,
    /// The sum of their `n`.
    pub sum: i64,
}

impl SumSummary {
    pub fn new(status: &str, count: u64, sum: i64) -> Self {
        Self { status: status.into(), count, sum }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListedTopic {
    pub name: String,
    pub partition_count: u64,
}

impl TestServer {
    /// Produces `events` to partition 0 of `@in`.
    #[track_caller]
    pub fn produce_events(&self, events: &[Value]) {
        self.produce_records("@in", &Vec::from_iter(events.iter().map(|event| build_record_in_partition(0, event))));
    }

    /// Waits until the job's lag is 0, and returns the job.
    #[track_caller]
    pub fn wait_for_zero_lag(&self) -> Value {
        wait_until("the job to catch up", || Some(self.get_job()).filter(|job| job["lag"] == 0))
    }

    /// Returns all summaries in `@out`, by correlation id.
    #[track_caller]
    pub fn consume_summaries_by_id(&self) -> BTreeMap<String, Vec<SumSummary>> {
        let mut history = BTreeMap::<_, Vec<_>>::new();
        for record in self.consume_records("@out") {
            let summary: Value = serde_json::from_str(record["value"].as_str().unwrap()).unwrap();
            assert_eq!(summary["correlationId"], record["key"]);
            assert_eq!(record["headers"][0][0], "__processing.summary");
            let status = record["headers"][0][1].as_str().unwrap();
            let (count, sum) = (summary["count"].as_u64().unwrap(), summary["sum"].as_i64().unwrap());
            let id = record["key"].as_str().unwrap().to_owned();
            history.entry(id).or_default().push(SumSummary::new(status, count, sum));
        }
        history
    }

    /// Waits until the job's lag is 0, and returns the last summary of each correlation id.
    #[track_caller]
    pub fn wait_for_last_summaries(&self) -> BTreeMap<String, SumSummary> {
        self.wait_for_zero_lag();
        let last_summaries =
            self.consume_summaries_by_id().into_iter().map(|(id, mut summaries)| (id, summaries.pop().unwrap()));
        last_summaries.collect()
    }

    /// Returns the internal topics whose names end with `suffix`.
    pub fn list_internal_topics(&self, suffix: &str) -> Vec<ListedTopic> {
        let prefix = self.get_cluster_name();
        let list = self.run_json_command("kafka topics list --all");
        let topics = list["topics"].as_array().unwrap().iter();
        topics
            .map(|topic| ListedTopic {
                name: topic["name"].as_str().unwrap().to_owned(),
                partition_count: topic["partitions"].as_u64().unwrap(),
            })
            .filter(|topic| topic.name.starts_with(prefix) && topic.name.ends_with(suffix))
            .collect()
    }

    pub fn delete_state_directory(&self) {
        std::fs::remove_dir_all(self.resolve_path("home/state")).unwrap();
    }
}
