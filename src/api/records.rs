//! Responses for topics and individual records.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::format::record_batch::JsonBytes;
use crate::model::Topic;

/// The maximum partition count of a new topic.
pub const MAX_PARTITIONS: i32 = 10_000;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TopicList {
    pub topics: Vec<TopicSummary>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TopicSummary {
    pub name: String,
    pub partitions: i32,
    pub internal: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = TopicCreated)]
pub struct CreateTopicResponse {
    pub topic: Topic,
    pub created: bool,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Produced)]
pub struct ProduceResponse {
    /// The number of records, from the start of the batch, that are durably stored.
    #[serde(rename = "stored")]
    pub stored_count: usize,
    /// Why the next record was rejected. Later records were not attempted.
    #[serde(rename = "refusal")]
    pub rejection: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FailedEvent {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    #[serde(flatten)]
    pub content: EventContent,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventContent {
    pub key: Option<JsonBytes<'static>>,
    /// Pairs of a name and a value.
    #[schema(value_type = Vec<Vec<Option<JsonBytes>>>)]
    pub headers: HeaderPairs<'static>,
    /// The value as text, so that clients do not round its numbers.
    pub raw: Option<JsonBytes<'static>>,
    /// The value as JSON text, if it is in the Confluent wire format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decoded: Option<String>,
    /// The zero-based byte offset of the first JSON syntax error in `raw`.
    #[serde(rename = "brokenAt")]
    pub syntax_error_offset: Option<usize>,
}

pub type HeaderPairs<'a> = Vec<(JsonBytes<'a>, Option<JsonBytes<'a>>)>;
