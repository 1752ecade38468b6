//! Responses for jobs, savepoints and resets.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::pipeline::EventCounters;
use crate::telemetry::metrics::{EdgeRecordCount, RecordErrorCount};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum JobState {
    Running,
    Restarting,
    Canceled,
    Failed,
    Finished,
}

impl JobState {
    pub const ALL: [Self; 5] = [Self::Running, Self::Restarting, Self::Canceled, Self::Failed, Self::Finished];
}

impl std::fmt::Display for JobState {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobReport {
    pub jid: String,
    pub name: String,
    pub state: JobState,
    /// Why the job is not running. Contains no event content.
    pub error: Option<String>,
    /// May quote an event, so only admins receive it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_detail: Option<String>,
    /// Unread offsets in the ingress topics and the job's internal topics.
    pub lag: u64,
    /// The age of the oldest unread event in the ingress partitions, if known.
    #[serde(default)]
    pub lag_seconds: Option<u64>,
    pub counters: EventCounters,
    /// Outcomes of the events routed to operations, if the job has any.
    #[serde(default, rename = "contexts", skip_serializing_if = "Option::is_none")]
    pub context_counters: Option<EventCounters>,
    /// Outcomes of the summaries sent to a search or HTTP egress.
    #[serde(default, rename = "outbox", skip_serializing_if = "Option::is_none")]
    pub outbox_counters: Option<EventCounters>,
    /// Outcomes of the requests consumed from the retry topics.
    #[serde(default, rename = "retries", skip_serializing_if = "Option::is_none")]
    pub retry_counters: Option<EventCounters>,
    /// Events that retention deleted before the job could read them.
    #[serde(rename = "missed")]
    pub missed_count: u64,
    pub version: u32,
    /// When the job entered `state`.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub partitions: Vec<PartitionReport>,
    /// Record counts per edge of the graph. Like `failures`, summed over all servers since their startup.
    #[serde(default, rename = "flows")]
    pub edge_counts: Vec<EdgeRecordCount>,
    #[serde(default, rename = "failures")]
    pub error_counts: Vec<RecordErrorCount>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionReport {
    pub topic: String,
    pub partition: i32,
    /// The next offset to read.
    pub offset: i64,
    /// The end offset, or the `stopAt` offset if that is lower.
    #[serde(rename = "end")]
    pub end_offset: i64,
    pub lag: u64,
    #[serde(default)]
    pub lag_seconds: Option<u64>,
    pub counters: EventCounters,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct JobList {
    pub jobs: Vec<JobReport>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = JobChanged)]
pub struct JobChangeResponse {
    pub changed: bool,
    pub job: JobReport,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = SavepointTaken)]
pub struct SavepointInfo {
    pub name: String,
    pub jid: String,
    pub state: JobState,
    pub location: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Restored)]
pub struct RestoreResponse {
    /// The app that the savepoint was taken from; `version` is that app's version.
    pub app: String,
    pub version: u32,
    #[schema(value_type = String, format = DateTime)]
    pub taken_at: Timestamp,
    /// Input topics whose topic id differs from the one in the savepoint.
    #[serde(rename = "otherTopics")]
    pub unknown_topics: Vec<String>,
    pub dropped_state: Vec<String>,
    pub job: JobReport,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ResetDone)]
pub struct ResetResponse {
    pub partitions: Vec<OffsetChange>,
    /// Null in a dry run.
    pub job: Option<JobReport>,
}

/// The committed offset of one partition before and after a reset.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Move)]
pub struct OffsetChange {
    pub topic: String,
    pub partition: i32,
    pub from: i64,
    pub to: i64,
}
