//! A compiled app. A plan is fully validated, and can be shared between threads.

mod compile;
mod endpoint;
mod graph;
mod id;
mod index;
mod operation;
mod schema;
mod source;

use std::collections::BTreeSet;

use jslt::json::Projection;

pub use crate::app_config::ErrorMode;
use crate::app_config::{AnonymizeAction, Diagnostics};
use crate::expr::Expression;
use crate::expr::anonymize::Anonymizer;
use crate::model::error_budget::ErrorBudget;
use crate::model::{Limits, split_topic_name};
pub use endpoint::{HttpEndpoint, validate_request_path};
pub use graph::PlanNode;
pub use id::{EgressId, IngressId, OperationId};
pub use index::{MonitoringSources, SearchIndex};
pub use operation::{CustomOperation, DurationOperation, OPERATION_VARIABLES, Operation, OperationKind};
pub use schema::{EventSchema, EventViolation};
pub use source::{IngressSource, SourceOffsets, SourceStart, SourceStop};

#[derive(Debug)]
pub struct Plan {
    pub ingresses: Vec<Ingress>,
    /// The operations of all contexts. Each receives the events of every ingress.
    pub operations: Vec<Operation>,
    /// The enabled egresses, including the dead-letter queue. Topic egresses come first, so the index of
    /// such an egress is also its index in [`Self::output_topics`].
    pub egresses: Vec<Egress>,
    /// Set if and only if the error mode uses it.
    pub dead_letter_queue: Option<EgressId>,
    pub settings: PlanSettings,
    pub limits: Limits,
    pub warnings: Diagnostics,
    pub monitoring_sources: Option<MonitoringSources>,
}

impl Plan {
    /// The explicitly named input topics, without those that match a pattern.
    pub fn input_topics(&self) -> impl Iterator<Item = &str> {
        let topics = self.ingresses.iter().flat_map(|ingress| &ingress.source.topics);
        topics.map(String::as_str)
    }

    /// Returns the ingress that consumes `topic`.
    pub fn find_ingress(&self, topic: &str) -> Option<IngressId> {
        self.ingress_ids().find(|&id| self[id].source.reads_topic(topic))
    }

    pub fn find_egress(&self, predicate: impl Fn(&Egress) -> bool) -> Option<EgressId> {
        self.egress_ids().find(|&id| predicate(&self[id]))
    }

    pub fn output_topics(&self) -> impl Iterator<Item = &str> {
        self.egresses.iter().filter_map(Egress::topic)
    }

    pub fn egress_uids(&self, egresses: &[EgressId]) -> impl Iterator<Item = &str> {
        egresses.iter().map(|&id| self[id].uid.as_str())
    }

    /// Whether summaries go to an egress that is not a topic.
    pub fn needs_outbox(&self) -> bool {
        let mut egress_ids = self.operations.iter().flat_map(|operation| &operation.egresses);
        egress_ids.any(|&egress_id| self[egress_id].topic().is_none())
    }

    /// Whether an ingress writes directly to a search index or an HTTP endpoint, not through an operation.
    pub fn has_direct_async_egress(&self) -> bool {
        let mut egress_ids = self.ingresses.iter().flat_map(|ingress| &ingress.egresses);
        egress_ids.any(|&egress_id| self[egress_id].topic().is_none())
    }

    pub fn search_indices(&self) -> impl Iterator<Item = &SearchIndex> {
        self.egresses.iter().filter_map(Egress::search_index)
    }

    /// Returns the HTTP endpoints, each with its egress.
    pub fn http_endpoints(&self) -> impl Iterator<Item = (EgressId, &HttpEndpoint)> {
        self.egress_ids().filter_map(|id| Some((id, self[id].http_endpoint()?)))
    }

    /// The distinct retry delays in milliseconds. Each has a retry topic.
    pub fn retry_delays_ms(&self) -> BTreeSet<i64> {
        let endpoints = self.http_endpoints();
        endpoints.flat_map(|(_, endpoint)| endpoint.retry_delays_ms.clone()).collect()
    }

    /// Whether any output depends on the hash key.
    pub fn uses_hash_key(&self) -> bool {
        let ingress_anonymizers = self.ingresses.iter().map(|ingress| &ingress.anonymizer);
        let anonymizers = ingress_anonymizers.chain(self.egresses.iter().map(|egress| &egress.anonymizer));
        anonymizers.flatten().any(|anonymizer| anonymizer.has_action(AnonymizeAction::Hash))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PlanSettings {
    pub error_mode: ErrorMode,
    pub verbose_logs: bool,
    /// The number of workers on each server, if it is configured.
    pub parallelism: Option<usize>,
    /// Whether the delivery guarantee is `AT_LEAST_ONCE`.
    pub is_at_least_once: bool,
    pub error_budget: Option<ErrorBudget>,
}

#[derive(Debug)]
pub struct Ingress {
    pub uid: String,
    pub source: IngressSource,
    pub formats: InputFormats,
    pub schema: Option<EventSchema>,
    pub selector: Option<Expression>,
    pub transformer: Option<Expression>,
    pub anonymizer: Option<Anonymizer>,
    /// Extracts the event time from the ingress's result. If `None`, the field `timestamp` is used.
    pub timestamp_path: Option<Expression>,
    pub forwards_tombstones: bool,
    /// The egresses that this ingress writes to.
    pub egresses: Vec<EgressId>,
    /// The parts of an event that any downstream script reads.
    pub projection: Projection,
    /// The parts of `$kafka` that any downstream script reads, if any.
    pub kafka_projection: Option<Projection>,
}

/// The formats that an ingress accepts. At least one is true.
#[derive(Clone, Copy, Debug)]
pub struct InputFormats {
    pub json: bool,
    pub avro: bool,
}

#[derive(Debug)]
pub struct Egress {
    pub uid: String,
    pub destination: Destination,
    pub is_dead_letter_queue: bool,
    pub selector: Option<Expression>,
    pub transformer: Option<Expression>,
    pub anonymizer: Option<Anonymizer>,
    /// A record's key, a document's id, or a request's path.
    pub key: KeyStrategy,
    pub keeps_headers: bool,
}

#[derive(Debug)]
pub enum Destination {
    /// The [full name](crate::model::qualify_topic_name) of the topic.
    Topic(String),
    SearchIndex(Box<SearchIndex>),
    Http(Box<HttpEndpoint>),
}

impl Egress {
    fn scripts(&self) -> impl Iterator<Item = &Expression> {
        let key = if let KeyStrategy::Computed(key) = &self.key { Some(&**key) } else { None };
        self.selector.iter().chain(&self.transformer).chain(key)
    }

    pub fn topic(&self) -> Option<&str> {
        match &self.destination {
            Destination::Topic(topic) => Some(topic),
            _ => None,
        }
    }

    /// The connection name, if the topic is not in the server's own Kafka cluster.
    pub fn remote_cluster(&self) -> Option<&str> {
        split_topic_name(self.topic()?).0
    }

    pub fn search_index(&self) -> Option<&SearchIndex> {
        match &self.destination {
            Destination::SearchIndex(index) => Some(index),
            _ => None,
        }
    }

    pub fn http_endpoint(&self) -> Option<&HttpEndpoint> {
        match &self.destination {
            Destination::Http(endpoint) => Some(endpoint),
            _ => None,
        }
    }
}

impl Destination {
    /// Returns the type of the destination and its name, for display.
    pub fn type_and_name(&self) -> (&'static str, &str) {
        match self {
            Self::Topic(topic) => ("topic", split_topic_name(topic).1),
            Self::SearchIndex(index) => ("index", &index.name),
            Self::Http(endpoint) => ("connection", &endpoint.connection),
        }
    }
}

#[derive(Debug)]
pub enum KeyStrategy {
    Keep,
    Drop,
    /// Derived from the coordinates of the event, or from the id of the summary.
    DefaultDocumentId,
    /// Computed from the output value.
    Computed(Box<Expression>),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app_config::{AppFiles, CONFIG_FILE_NAME};

    /// Replaces random strings of a valid file. The result must compile, or every problem must have a location.
    #[test]
    fn every_problem_of_a_corrupted_file_has_a_location() {
        let valid = include_str!("../../apps/starter/processing-conf.json");
        let strings = regex::Regex::new(r#""(\\.|[^"])*""#).unwrap();
        let spans: Vec<_> = strings.find_iter(valid).map(|found| found.range()).collect();
        let replacements =
            ["null", "1", "[]", "[1]", "{}", "\"\"", "\"é\\u00e9\\n\\ud83d\\ude00 (\"", "\"a/0\"", "é", "\"", ""];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut text = valid.to_owned();
            for span in spans.iter().rev() {
                let other = &valid[random.choice(&spans).unwrap().clone()];
                match random.u8(..60) {
                    0 => text.replace_range(span.clone(), other),
                    1 => text.replace_range(span.clone(), random.choice(replacements).unwrap()),
                    _ => {}
                }
            }
            let files = AppFiles::from_files([(CONFIG_FILE_NAME, text.as_str()), ("summarize.jslt", ".")]).unwrap();
            if let Err(diagnostics) = Plan::compile(&files, &Limits::default(), None) {
                let rendered = diagnostics.render(true);
                assert!(rendered.starts_with("processing-conf.json:") && rendered.contains('│'), "{text}\n{rendered}");
                assert!(diagnostics.iter().all(|diagnostic| diagnostic.span != (0..0)), "{text}\n{rendered}");
            }
        }
    }
}
