//! Runs two versions of an app on the same events, and reports how their outputs differ. No I/O.

mod fields;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jslt::json::{self, Bump, JsonValue, Projection};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

pub use fields::build_member_path;

use crate::expr::kafka::{bytes_to_json, headers_to_json};
use crate::local::{ExecutorEvent, LocalExecutor};
use crate::model::{Event, OwnedRecord, Record};
use crate::pipeline::{AcceptAll, Payload, Pipeline, PipelineInput, PipelineOptions, get_status_headers};
use crate::plan::Plan;

/// Bounds the report. If object keys are data, such as ids, every event adds a new field path.
const MAX_CHANGES: usize = 1000;
const MAX_EXAMPLE_BYTES: usize = 2000;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Diff)]
pub struct DiffReport {
    /// The version that the app directory was compared with.
    pub version: u32,
    pub events: u64,
    pub changed_events: u64,
    /// Sorted by the number of events, descending.
    pub changes: Vec<FieldChange>,
    /// Whether `changes` was truncated.
    #[serde(rename = "isCut")]
    pub is_truncated: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Change)]
pub struct FieldChange {
    /// The uid of the egress, or of the component at which an error occurs.
    pub uid: String,
    /// A path in the value, or `record`, `key`, `headers`, `destination` or `error`.
    pub field: String,
    pub change: ChangeKind,
    pub events: u64,
    pub example: ChangeExample,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ChangeKind)]
pub enum ChangeKind {
    Added,
    Removed,
    Changed,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Example)]
pub struct ChangeExample {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    pub before: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    pub after: Option<Box<RawValue>>,
}

/// The outputs and the error of one event at one ingress, operation or egress.
#[derive(Default)]
struct EventResults {
    records: Vec<ComparedRecord>,
    error_code: Option<&'static str>,
    error_message: Option<String>,
}

struct ComparedRecord {
    /// A description of where the record is written.
    destination: String,
    record: OwnedRecord,
}

struct EventCoordinates {
    topic: String,
    partition: i32,
    offset: i64,
}

struct CountedChange {
    change: FieldChange,
    /// The last event that was counted in `change`.
    last_event_number: u64,
}

/// The results of both versions as `[before, after]`, by event number and uid.
type ResultPairs = BTreeMap<(u64, String), [EventResults; 2]>;

pub struct PlanComparison {
    executors: [LocalExecutor; 2],
    /// By event number.
    coordinates: Vec<EventCoordinates>,
    /// By uid, field and kind.
    changes: BTreeMap<(String, String, ChangeKind), CountedChange>,
    changed_events: BTreeSet<u64>,
    is_truncated: bool,
}

impl PlanComparison {
    /// Both versions start without summaries, with the clock fixed at `now_ms`.
    pub fn new(app: &str, plans: [Arc<Plan>; 2], now_ms: i64) -> Self {
        Self {
            executors: plans
                .map(|plan| LocalExecutor::new(&plan, PipelineOptions::without_job(app), now_ms, AcceptAll)),
            coordinates: Vec::new(),
            changes: BTreeMap::new(),
            changed_events: BTreeSet::new(),
            is_truncated: false,
        }
    }

    pub fn event_count(&self) -> u64 {
        self.coordinates.len() as u64
    }

    /// Calls `prepare` with the pipeline and input of each version that consumes `event`.
    pub fn prepare_pipelines<E>(
        &mut self,
        event: &Event,
        prepare: impl Fn(&mut Pipeline, &PipelineInput) -> Result<(), E>,
    ) -> Result<(), E> {
        self.executors.iter_mut().try_for_each(|executor| {
            build_input(executor, event).map_or(Ok(()), |input| prepare(&mut executor.pipeline, &input))
        })
    }

    pub fn compare_event(&mut self, event: &Event) {
        let event_number = self.event_count();
        self.coordinates.push(EventCoordinates {
            topic: event.topic.into(),
            partition: event.partition,
            offset: event.offset,
        });
        self.run_and_compare(|executor, listener| {
            if let Some(input) = build_input(executor, event) {
                executor.process_event(&input, event_number, listener);
            }
        });
    }

    /// Fires the pending timers, and returns the report.
    pub fn finish(mut self, version: u32) -> DiffReport {
        self.run_and_compare(|executor, listener| executor.fire_pending_timers(listener));
        let mut changes = Vec::from_iter(self.changes.into_values().map(|counted| counted.change));
        changes.sort_by_key(|change| std::cmp::Reverse(change.events));
        DiffReport {
            version,
            events: self.coordinates.len() as u64,
            changed_events: self.changed_events.len() as u64,
            changes,
            is_truncated: self.is_truncated,
        }
    }

    fn run_and_compare(&mut self, action: impl Fn(&mut LocalExecutor, &mut dyn FnMut(ExecutorEvent))) {
        let mut result_pairs = ResultPairs::new();
        for (version_index, executor) in self.executors.iter_mut().enumerate() {
            // An event that would cancel the job is reported as a difference, and the comparison continues.
            executor.is_canceled = false;
            let plan = executor.pipeline.plan().clone();
            action(executor, &mut |event| collect_results(&plan, event, version_index, &mut result_pairs));
        }
        for ((event_number, uid), [before, after]) in result_pairs {
            let mut on_difference = |field: &str, values: [Option<JsonValue>; 2]| {
                self.record_change(event_number, &uid, field, values);
            };

            // Only the codes are compared, because an edit may just move the line number in the message.
            if before.error_code != after.error_code {
                on_difference(
                    "error",
                    [&before, &after].map(|side| side.error_message.as_deref().map(JsonValue::String)),
                );
            }
            for index in 0..before.records.len().max(after.records.len()) {
                let records = [&before, &after].map(|side| side.records.get(index));
                compare_records(records, &mut on_difference);
            }
        }
    }

    fn record_change(&mut self, event_number: u64, uid: &str, field: &str, values: [Option<JsonValue>; 2]) {
        self.changed_events.insert(event_number);
        let kind = match values {
            [None, _] => ChangeKind::Added,
            [_, None] => ChangeKind::Removed,
            _ => ChangeKind::Changed,
        };
        let key = (uid.to_owned(), field.to_owned(), kind);
        if let Some(CountedChange { change, last_event_number }) = self.changes.get_mut(&key) {
            change.events += u64::from(std::mem::replace(last_event_number, event_number) != event_number);
        } else if self.changes.len() == MAX_CHANGES {
            self.is_truncated = true;
        } else {
            let EventCoordinates { ref topic, partition, offset } = self.coordinates[event_number as usize];
            let [before, after] = values.map(|value| value.and_then(format_example));
            let change = FieldChange {
                uid: uid.into(),
                field: field.into(),
                change: kind,
                events: 1,
                example: ChangeExample { topic: topic.clone(), partition, offset, before, after },
            };
            self.changes.insert(key, CountedChange { change, last_event_number: event_number });
        }
    }
}

/// Returns `None` if the plan of `executor` does not consume `event`.
fn build_input<'a, 'r>(executor: &LocalExecutor, event: &'r Event<'a>) -> Option<PipelineInput<'a, 'r>> {
    let plan = executor.pipeline.plan();
    let ingress_id = plan.find_ingress(event.topic).filter(|&id| plan[id].source.reads_partition(event.partition))?;
    Some(PipelineInput::new(ingress_id, event, executor.now_ms()))
}

fn collect_results(plan: &Plan, executor_event: ExecutorEvent, version_index: usize, result_pairs: &mut ResultPairs) {
    let ExecutorEvent::Processed(result, event_number) = executor_event else {
        return;
    };
    if let Some(error) = result.error {
        let code = error.code.as_str();
        let results = &mut result_pairs.entry((event_number, error.uid.clone())).or_default()[version_index];
        results.error_code = Some(code);
        results.error_message = Some(format!("{code}: {}", error.format_message(true)));
    }
    let outputs = result.outputs.iter();
    for output in outputs.filter(|output| Some(output.egress_id) != plan.dead_letter_queue) {
        let egress = &plan[output.egress_id];
        let (destination_type, name) = egress.destination.type_and_name();
        let name = output.uncompleted_index(plan).or(egress.topic()).unwrap_or(name);
        let mut destination = format!("{destination_type} {name}");
        if let Some((endpoint, request)) = egress.http_endpoint().zip(output.payload.request_metadata()) {
            destination += &format!(": {} {}", endpoint.method.as_str(), request.path);
        }
        let headers = match output.payload {
            Payload::KafkaRecord(record) => record.headers,
            // A summary's status is compared as the header that a topic record would have.
            Payload::Document { summary_status: Some(status), .. } => get_status_headers(status),
            Payload::Document { .. } | Payload::Request { .. } => &[],
        };
        let record = Record { key: output.payload.key(), value: output.payload.value(), headers, timestamp: None };
        let results = &mut result_pairs.entry((event_number, egress.uid.clone())).or_default()[version_index];
        results.records.push(ComparedRecord { destination, record: OwnedRecord::from_record(&record) });
    }
}

fn compare_records(
    records: [Option<&ComparedRecord>; 2],
    on_difference: &mut impl FnMut(&str, [Option<JsonValue>; 2]),
) {
    let arena = &Bump::new();
    let parts = records.map(|output| {
        let ComparedRecord { destination, record } = output?;
        let record = record.as_record(arena.alloc_slice_copy(&record.headers()));
        let bytes = record.value.unwrap_or(b"null");
        let value = json::parse(bytes, arena, &Projection::full(), json::MAX_DEPTH);
        Some([
            value.unwrap_or_else(|_| bytes_to_json(record.value, arena)),
            bytes_to_json(record.key, arena),
            headers_to_json(record.headers, arena),
            JsonValue::String(destination),
        ])
    });
    let select_part = |index: usize| parts.map(|side| Some(side?[index]));
    if parts.contains(&None) {
        return on_difference("record", select_part(0));
    }
    fields::compare_values("", select_part(0), &mut |path, values| on_difference(path, values));
    for (index, name) in (1..).zip(["key", "headers", "destination"]) {
        if select_part(index)[0] != select_part(index)[1] {
            on_difference(name, select_part(index));
        }
    }
}

/// A value over `MAX_EXAMPLE_BYTES` is truncated and returned as a string.
fn format_example(value: JsonValue) -> Option<Box<RawValue>> {
    let mut text = value.to_string();
    if text.len() > MAX_EXAMPLE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_EXAMPLE_BYTES));
        text = JsonValue::String(&(text + "…")).to_string();
    }
    RawValue::from_string(text).ok()
}
