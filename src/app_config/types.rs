//! The keys of `processing-conf.json`. The JSON Schema is generated from these types, and the file is
//! validated against it, so editors show these doc comments.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{
    ContextConfig, DurationConfig, HttpMethod, HttpPathConfig, IndexConfig, JsonFileReference, StartFromConfig,
    StopAtConfig,
};

/// A Millrace app: where events come from, and where they go.
#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(title = "processing-conf.json")]
pub struct AppConfig {
    /// The topics that the app reads.
    pub ingresses: Vec<IngressConfig>,
    /// Stateful operations, which get the events of every ingress.
    pub contexts: Option<Vec<ContextConfig>>,
    /// The destinations that the app writes to.
    pub egresses: Vec<EgressConfig>,
    pub settings: Option<SettingsConfig>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IngressConfig {
    /// Names this ingress in errors and dead letters. Unique in the app.
    pub uid: String,
    pub r#type: IngressType,
    /// The topic to read.
    pub topic: Option<String>,
    /// Several topics to read, instead of `topic`.
    pub topics: Option<Vec<String>>,
    /// A regular expression that matches the full names of the topics to read, instead of `topic`.
    pub topic_pattern: Option<String>,
    /// The only partitions of `topic` to read. Default: all.
    #[schemars(inner(range(min = 0, max = 2147483647)))]
    pub partitions: Option<Vec<i32>>,
    /// Where to start in a topic that the app has not read before. Default: earliest.
    pub start_from: Option<StartFromConfig>,
    /// Where to stop reading. The job is then FINISHED. Default: never.
    pub stop_at: Option<StopAtConfig>,
    /// The encoding of the events: "json" (default), "avro", or a list of both.
    pub format: Option<FormatConfig>,
    /// A JSON Schema file in the app directory that every event must pass.
    pub schema: Option<String>,
    /// Only events that match are processed.
    pub selector: Option<ExpressionConfig>,
    /// Reshapes the selected events, before any egress sees them.
    pub transformer: Option<ExpressionConfig>,
    /// Removes, masks or hashes fields after the transformer, before any egress sees them.
    pub anonymize: Option<Vec<AnonymizeRuleConfig>>,
    /// Extracts the event time. Only stateful operations use it.
    pub timestamp_path: Option<ExpressionConfig>,
    /// The names of the egresses that get these events. Default: all, or none in an app with `contexts`.
    pub egress_refs: Option<Vec<String>>,
    /// How a record with a null value is handled. Default: skip.
    pub tombstones: Option<TombstonePolicy>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum IngressType {
    Kafka,
}

impl IngressType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EventFormat {
    Json,
    Avro,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum FormatConfig {
    Single(EventFormat),
    Multiple(Vec<EventFormat>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum TombstonePolicy {
    Skip,
    Forward,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EgressConfig {
    /// Names this egress in errors and dead letters. Unique in the app.
    pub uid: String,
    /// The name by which `egressRefs` refers to this egress.
    pub name: Option<String>,
    pub r#type: EgressType,
    /// The topic that a `kafka` egress writes.
    pub topic: Option<String>,
    /// The index that an `opensearch` or `elasticsearch` egress writes.
    pub index: Option<IndexConfig>,
    /// The same as `index.mapping`.
    pub mapping: Option<JsonFileReference>,
    /// The same as `index.settings`.
    pub settings: Option<JsonFileReference>,
    /// The path that an `http` egress appends to its connection's URL: text, or a script on the output value.
    pub path: Option<HttpPathConfig>,
    /// Default: POST.
    pub method: Option<HttpMethod>,
    /// How long an `http` egress waits for a response. Default: 30s.
    pub timeout: Option<DurationConfig>,
    /// The maximum number of requests that an `http` egress has in flight on each server. Default: 16.
    #[schemars(range(min = 1, max = 1024))]
    pub concurrency: Option<usize>,
    /// The delay before each retry of a request. Default: ["1s", "10s", "1m", "10m"].
    pub retry: Option<Vec<DurationConfig>>,
    /// The server's connection that reaches the destination. Default: the one named after the type.
    pub connection: Option<String>,
    /// Makes this the egress that gets dead letters, and nothing else.
    pub kind: Option<EgressKind>,
    /// Default: true.
    pub enabled: Option<bool>,
    /// Only events that match are written.
    pub selector: Option<ExpressionConfig>,
    /// Reshapes the selected events. Without it, the input's bytes are written.
    pub transformer: Option<ExpressionConfig>,
    /// Removes, masks or hashes fields after the transformer.
    pub anonymize: Option<Vec<AnonymizeRuleConfig>>,
    /// Keeps (default) or drops the input's key, or computes one from the value that is written.
    pub key: Option<KeyConfig>,
    /// Keeps (default) or drops the input's headers.
    pub headers: Option<KeepOrDrop>,
}

impl EgressConfig {
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    pub fn is_dead_letter_queue(&self) -> bool {
        self.kind == Some(EgressKind::DeadLetterQueue)
    }

    /// The connection name, if a `kafka` egress writes to another cluster than the server's own.
    pub fn get_remote_cluster(&self) -> Option<&str> {
        (self.connection.as_deref()).filter(|name| *name != EgressType::Kafka.as_str())
    }

    pub fn keeps_key(&self) -> bool {
        matches!(self.key, None | Some(KeyConfig::Policy(KeepOrDrop::Keep)))
    }

    pub fn receives_from(&self, ingress: &IngressConfig) -> bool {
        (ingress.egress_refs.as_ref()).map_or(self.accepts_events(), |names| self.is_referenced_in(names))
    }

    /// Whether this egress receives events that are sent to the `egressRefs` in `names`.
    pub fn is_referenced_in(&self, names: &[String]) -> bool {
        self.accepts_events() && self.name.as_ref().is_some_and(|name| names.contains(name))
    }

    fn accepts_events(&self) -> bool {
        self.is_enabled() && !self.is_dead_letter_queue()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EgressType {
    Kafka,
    Opensearch,
    Elasticsearch,
    Http,
}

impl EgressType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Opensearch => "opensearch",
            Self::Elasticsearch => "elasticsearch",
            Self::Http => "http",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EgressKind {
    DeadLetterQueue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KeepOrDrop {
    Keep,
    Drop,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum KeyConfig {
    Policy(KeepOrDrop),
    Computed(ExpressionConfig),
}

/// A script, inline or in a file.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct ExpressionConfig {
    pub r#type: ExpressionType,
    /// The script, for the types that end in `-inline`.
    pub expression: Option<String>,
    /// A file in the app directory, for the types that end in `-file`.
    pub filename: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExpressionType {
    JsltInline,
    JsltFile,
    JqInline,
    JqFile,
    JsonpathInline,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct AnonymizeRuleConfig {
    /// A JSONPath, such as `$.customer.email`.
    pub path: String,
    pub action: AnonymizeAction,
    /// Lets an event pass in which the path matches nothing. Default: false.
    pub optional: Option<bool>,
}

// If several actions match one field, the first in this order applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AnonymizeAction {
    Remove,
    Mask,
    Hash,
}

/// How the app runs.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SettingsConfig {
    /// How an event that fails at any stage is handled. Default: LOG_ERROR_AND_CANCEL_JOB.
    pub deserialization_error_mode: Option<ErrorMode>,
    /// Lets the log quote events. Default: false.
    pub verbose_logs: Option<bool>,
    /// AT_LEAST_ONCE needs no transactions, and may duplicate outputs after a failure. Default: EXACTLY_ONCE.
    pub delivery_guarantee: Option<DeliveryGuarantee>,
    /// Workers on each server. Default: its cores, at most the partitions.
    #[schemars(range(min = 1, max = 1024))]
    pub parallelism: Option<usize>,
    /// Cancels the job, in any error mode, when too many of its recent events fail.
    pub error_budget: Option<ErrorBudgetConfig>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorBudgetConfig {
    /// The share of events that may fail, such as 0.05.
    #[schemars(range(min = 0, max = 1))]
    pub ratio: f64,
    /// The sliding window over which events are counted. Default: "5m".
    pub window: Option<DurationConfig>,
    /// With fewer events in the window, nothing is canceled. Default: 100.
    pub min_events: Option<u64>,
}

impl SettingsConfig {
    pub fn is_at_least_once(&self) -> bool {
        self.delivery_guarantee == Some(DeliveryGuarantee::AtLeastOnce)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub enum ErrorMode {
    #[default]
    #[serde(rename = "LOG_ERROR_AND_CANCEL_JOB")]
    Cancel,
    #[serde(rename = "LOG_ERROR_AND_SKIP_EVENT")]
    Skip,
    #[serde(rename = "LOG_ERROR_AND_USE_DLQ")]
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DeliveryGuarantee {
    ExactlyOnce,
    AtLeastOnce,
}

/// The JSON Schema of `processing-conf.json`, without references.
pub fn build_json_schema() -> Value {
    let forbid_unknown_keys = |schema: &mut Schema| {
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            for free_text in ["$schema", "description"] {
                properties.insert(free_text.into(), json!({"type": ["string", "null"]}));
            }
            schema.insert("additionalProperties".into(), false.into());
        }
    };
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(forbid_unknown_keys))
        .into_generator()
        .into_root_schema_for::<AppConfig>()
        .to_value()
}
