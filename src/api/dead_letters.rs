//! Requests and responses for dead letters.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{EventContent, HeaderPairs};
use crate::format::record_batch::JsonBytes;
use crate::processors::records::resolution::ResolutionStatus;

/// Selects dead letters of one app.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeadLetterFilter {
    /// The app's name
    #[arg(long)]
    pub name: String,
    /// Only the dead letters with these ids; a prefix of 8 digits is enough
    #[arg(long, value_delimiter = ',')]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(serialize_with = "serialize_ids", deserialize_with = "deserialize_ids")]
    #[param(style = Form, explode = false)]
    pub id: Vec<String>,
    /// Only dead letters with this error code, such as invalid-json
    #[arg(long)]
    pub code: Option<String>,
    /// Only dead letters that failed at this stage
    #[arg(long, value_parser = ["deserialize", "validate", "select", "transform", "aggregate", "deliver"])]
    pub stage: Option<String>,
    /// Only dead letters that failed at this ingress, operation or egress
    #[arg(long)]
    pub uid: Option<String>,
    /// Only dead letters that failed on this line of a script
    #[arg(long, value_name = "FILE:LINE")]
    pub script: Option<String>,
    /// Only dead letters that failed at or after this time: ISO 8601, epoch milliseconds, or an age such as 2h
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Only dead letters that failed before this time
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
}

fn serialize_ids<S: Serializer>(ids: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    ids.join(",").serialize(serializer)
}

fn deserialize_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(String::deserialize(deserializer)?.split(',').map(String::from).collect())
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeadLetterQuery {
    #[command(flatten)]
    #[serde(flatten)]
    pub filter: DeadLetterFilter,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DeadLetterListQuery {
    #[param(ignore)]
    #[command(flatten)]
    #[serde(flatten)]
    pub filter: DeadLetterFilter,
    /// The page size, up to 10000 [default: 100]
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
    /// Continue after this cursor, which is the `next` of the previous page
    #[arg(long, value_name = "NEXT")]
    pub after: Option<String>,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ReplayQuery {
    #[param(ignore)]
    #[command(flatten)]
    #[serde(flatten)]
    pub filter: DeadLetterFilter,
    /// Report how many dead letters would succeed, without changing anything
    #[arg(long)]
    #[serde(default)]
    pub dry_run: bool,
    /// A script that fixes each event before it is replayed
    #[arg(long, value_name = "JSLT", allow_hyphen_values = true)]
    pub fix: Option<String>,
    /// Replay even if the summary is no longer stored (summary-gone), or the job has reread the event
    #[arg(long)]
    #[serde(default)]
    pub force: bool,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct DiscardQuery {
    #[param(ignore)]
    #[command(flatten)]
    #[serde(flatten)]
    pub filter: DeadLetterFilter,
    /// Report how many dead letters would be discarded, without changing anything
    #[arg(long)]
    #[serde(default)]
    pub dry_run: bool,
}

/// `total` is `unresolved + replayed + discarded`. Dead letters superseded by a failed replay are not counted.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = LetterSummary)]
pub struct DeadLetterSummary {
    pub topic: String,
    pub total: u64,
    pub unresolved: u64,
    pub replayed: u64,
    pub discarded: u64,
    /// Records in the topic that are not dead letters of this app.
    pub foreign_records: u64,
    /// The causes of the unresolved dead letters, most frequent first.
    pub causes: Vec<FailureGroup>,
}

/// Where and why a record failed.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Failure)]
pub struct FailureInfo {
    pub stage: String,
    pub code: String,
    pub uid: String,
    /// `file:line`, if a script failed.
    pub script: Option<String>,
    /// May quote an event, so only admins receive it. For a cause, it is the message of one example.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// The dead letters that have the same stage, code, uid and script location.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Cause)]
pub struct FailureGroup {
    #[serde(flatten)]
    pub failure: FailureInfo,
    pub count: u64,
    #[serde(rename = "first")]
    #[schema(value_type = String, format = DateTime)]
    pub first_failed_at: Timestamp,
    #[serde(rename = "last")]
    #[schema(value_type = String, format = DateTime)]
    pub last_failed_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = LetterList)]
pub struct DeadLetterList {
    /// Oldest first.
    pub dead_letters: Vec<DeadLetterInfo>,
    /// The number of matches on all pages.
    pub total: u64,
    /// The `after` cursor for the next page.
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Letter)]
pub struct DeadLetterInfo {
    pub id: String,
    #[serde(rename = "time")]
    #[schema(value_type = String, format = DateTime)]
    pub failed_at: Timestamp,
    #[serde(flatten)]
    pub failure: FailureInfo,
    pub version: u32,
    /// The topic that the original event was read from.
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// The uids of the egresses and operations that did not receive the event.
    #[serde(rename = "missed")]
    pub undelivered: String,
    #[serde(rename = "replays")]
    pub replay_count: u32,
    #[serde(rename = "holds")]
    pub payload_kind: DeadLetterPayloadKind,
}

/// What the value of a dead letter contains.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Holds)]
pub enum DeadLetterPayloadKind {
    Event,
    /// The event as it entered an operation.
    OperationInput,
    Summary,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = LetterDetail)]
pub struct DeadLetterDetail {
    #[serde(flatten)]
    pub info: DeadLetterInfo,
    #[serde(rename = "standing")]
    pub status: ResolutionStatus,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub resolved_at: Option<Timestamp>,
    /// True if `raw` only references the original event, which is no longer in its topic.
    pub is_pointer: bool,
    #[serde(flatten)]
    pub content: EventContent,
    /// Line numbers and text around the failing script line, from the app version that failed.
    #[serde(rename = "source")]
    pub script_excerpt: Vec<(usize, String)>,
}

/// A line of an export. It has `value` if the event is JSON, and otherwise `raw`.
#[derive(Serialize, ToSchema)]
#[schema(as = ExportedLetter)]
pub struct ExportedDeadLetter<'a> {
    pub id: &'a str,
    pub error: DeadLetterInfo,
    pub key: Option<JsonBytes<'a>>,
    /// Pairs of a name and a value.
    #[schema(value_type = Vec<Vec<Option<JsonBytes>>>)]
    pub headers: HeaderPairs<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    pub value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<JsonBytes>)]
    pub raw: Option<Option<JsonBytes<'a>>>,
}

/// An edited line of an export. Omitted fields keep the dead letter's values.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = EditedLetter)]
pub struct EditedDeadLetter {
    pub id: String,
    #[serde(default, rename = "error")]
    #[schema(value_type = Value)]
    _error: IgnoredAny,
    #[serde(default, deserialize_with = "deserialize_some")]
    #[schema(value_type = Option<JsonBytes>)]
    pub key: Option<Option<JsonBytes<'static>>>,
    /// Pairs of a name and a value.
    #[schema(value_type = Option<Vec<Vec<Option<JsonBytes>>>>)]
    pub headers: Option<HeaderPairs<'static>>,
    #[serde(default, deserialize_with = "deserialize_some")]
    #[schema(value_type = Value)]
    pub value: Option<Box<RawValue>>,
    #[serde(default, deserialize_with = "deserialize_some")]
    #[schema(value_type = Option<JsonBytes>)]
    pub raw: Option<Option<JsonBytes<'static>>>,
}

/// Distinguishes `null` from a missing key.
fn deserialize_some<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl EditedDeadLetter {
    /// Validates the edit and returns the parsed dead letter id.
    pub fn validate(&self) -> Result<crate::pipeline::DeadLetterId, String> {
        if self.value.is_some() && self.raw.is_some() {
            return Err("it has both `value` and `raw`; keep the one that is to be replayed".into());
        }
        crate::pipeline::parse_dead_letter_id(&self.id).ok_or_else(|| "its `id` is not that of a dead letter".into())
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schema(as = Edits)]
pub struct ReplayBody {
    pub dead_letters: Vec<EditedDeadLetter>,
}

/// The result of a replay or discard, or of its dry run. Each selected dead letter is in exactly one count.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Tally)]
pub struct ResolutionReport {
    pub selected: u64,
    pub delivered: u64,
    pub filtered: u64,
    pub failed_again: u64,
    pub discarded: u64,
    /// Selected by id but resolved earlier, or resolved by a concurrent request.
    pub already_resolved: u64,
    /// Not attempted, and still unresolved.
    #[serde(rename = "left")]
    pub skipped: u64,
    /// The causes of the dead letters that failed again.
    pub causes: Vec<FailureGroup>,
    #[serde(rename = "leftBecause")]
    pub skip_reasons: Vec<SkipReason>,
    /// In a dry run: how many of `delivered` depend on a destination's response or on a stored summary.
    #[serde(rename = "uncertain")]
    pub unverified_count: u64,
    /// In a dry run of a single dead letter: the records that it would write.
    pub outputs: Vec<DryRunOutput>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Left)]
pub struct SkipReason {
    pub reason: String,
    pub count: u64,
    /// The first dead letter that was skipped for this reason.
    pub id: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Written)]
pub struct DryRunOutput {
    pub egress: String,
    pub key: Option<JsonBytes<'static>>,
    pub raw: Option<JsonBytes<'static>>,
}

impl DryRunOutput {
    pub fn from_output(plan: &crate::plan::Plan, output: &crate::pipeline::OutputRecord) -> Self {
        Self {
            egress: plan[output.egress_id].uid.clone(),
            key: output.payload.key().map(JsonBytes::copy_from_slice),
            raw: output.payload.value().map(JsonBytes::copy_from_slice),
        }
    }
}
