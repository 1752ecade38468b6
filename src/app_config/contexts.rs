//! The keys of `contexts`, and their validation.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::validate::with_pointers;
use super::{AppConfig, DiagnosticCollector, DurationConfig, ExpressionConfig};

/// A group of operations that each keep one summary per correlation id.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContextConfig {
    pub name: String,
    /// Extracts the correlation id, which groups events.
    pub correlation_path: ExpressionConfig,
    pub operations: Vec<OperationConfig>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperationConfig {
    /// Unique in the app. It identifies the operation's state across deploys.
    pub uid: String,
    pub r#type: OperationType,
    /// For a duration, the summary field that holds the result. For a custom operation, `$name` in its scripts.
    pub name: String,
    /// The names of the egresses that get the summaries.
    pub egress_refs: Vec<String>,
    pub conditions: Option<ConditionsConfig>,
    /// Custom: only events that match are aggregated.
    pub in_selector: Option<ExpressionConfig>,
    /// Custom: computes the new summary from `$summary` and `$businessEvent`.
    pub aggregation: Option<ExpressionConfig>,
    /// Custom: only summaries that match are emitted.
    pub out_selector: Option<ExpressionConfig>,
    /// Custom: which states of a summary are written to a topic. Default: updates.
    pub emit: Option<EmitMode>,
    /// How long a completed summary is kept for late events. Default: "1d".
    pub keep_for: Option<DurationConfig>,
    /// A summary without an event for this long is emitted as expired, and dropped. Default: never.
    pub expire_after: Option<DurationConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OperationType {
    Duration,
    Custom,
}

impl OperationType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Duration => "duration",
            Self::Custom => "custom",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EmitMode {
    Updates,
    Completed,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionsConfig {
    /// Duration: matches the start event.
    pub started: Option<ExpressionConfig>,
    /// Duration: matches the completion event.
    pub completed: Option<ExpressionConfig>,
    /// Custom: matches the event that completes the summary.
    pub completion: Option<ExpressionConfig>,
    /// Custom: matches a summary that is complete.
    pub aggregation_completion: Option<ExpressionConfig>,
    /// Custom: how long completion is delayed, so that late events still count.
    pub delay: Option<DurationConfig>,
}

/// The fixed fields of a duration summary, which the operation's `name` must not collide with.
pub const DURATION_FIELDS: [&str; 5] = ["correlationId", "name", "timestamp", "started", "completed"];

impl AppConfig {
    /// Each context with its JSON pointer.
    pub fn contexts(&self) -> impl Iterator<Item = (String, &ContextConfig)> {
        with_pointers("/contexts".into(), self.contexts.as_deref().unwrap_or_default())
    }

    /// Each operation with its JSON pointer.
    pub fn operations(&self) -> impl Iterator<Item = (String, &OperationConfig)> {
        self.contexts().flat_map(|(pointer, context)| context.list_operations(&pointer))
    }
}

impl ContextConfig {
    pub fn list_operations(&self, pointer: &str) -> Vec<(String, &OperationConfig)> {
        with_pointers(format!("{pointer}/operations"), &self.operations).collect()
    }
}

pub(super) fn check_contexts(config: &AppConfig, collector: &mut DiagnosticCollector) {
    let mut names = HashSet::new();
    for (pointer, context) in config.contexts() {
        let mut check_unique_name = |pointer: &str, context_pointer: Option<String>, name: &str| {
            if !names.insert((context_pointer, name.to_owned())) {
                let message = format!("the name `{name}` is used twice");
                collector.add_error(&format!("{pointer}/name"), message, "choose a unique name");
            }
        };
        check_unique_name(&pointer, None, &context.name);
        for (operation_pointer, operation) in context.list_operations(&pointer) {
            check_unique_name(&operation_pointer, Some(pointer.clone()), &operation.name);
        }
        if context.operations.is_empty() {
            let message = "this context has no operations";
            collector.add_warning(&format!("{pointer}/operations"), message, "add one, or remove the context");
        }
    }
    for (pointer, operation) in config.operations() {
        // If `type` is invalid, the required keys are unknown.
        if collector.get_span(&format!("{pointer}/type")).is_some() {
            check_keys_for_type(operation, &pointer, collector);
        }
    }
}

fn check_keys_for_type(operation: &OperationConfig, operation_pointer: &str, collector: &mut DiagnosticCollector) {
    let no_conditions = ConditionsConfig::default();
    let conditions = operation.conditions.as_ref().unwrap_or(&no_conditions);
    let duration_keys = [
        ("conditions/started", conditions.started.is_some()),
        ("conditions/completed", conditions.completed.is_some()),
    ];
    let custom_keys = [
        ("aggregation", operation.aggregation.is_some()),
        ("inSelector", operation.in_selector.is_some()),
        ("outSelector", operation.out_selector.is_some()),
        ("emit", operation.emit.is_some()),
        ("conditions/completion", conditions.completion.is_some()),
        ("conditions/aggregationCompletion", conditions.aggregation_completion.is_some()),
        ("conditions/delay", conditions.delay.is_some()),
    ];
    let (required, forbidden, other_type) = match operation.r#type {
        OperationType::Duration if operation.conditions.is_none() => {
            (&[("conditions", false)][..], &custom_keys[..], "custom")
        }
        OperationType::Duration => (&duration_keys[..], &custom_keys[..], "custom"),
        OperationType::Custom => (&custom_keys[..1], &duration_keys[..], "duration"),
    };
    for (key, _) in required.iter().filter(|(_, is_set)| !is_set) {
        let pointer = format!("{operation_pointer}/{key}");
        let (parent, key) = pointer.rsplit_once('/').expect("a pointer has a slash");
        collector.add_missing_key(parent, key);
    }
    for (key, _) in forbidden.iter().filter(|(_, is_set)| *is_set) {
        let name = key.trim_start_matches("conditions/");
        let message = format!("only a `{other_type}` operation takes `{name}`");
        collector.add_error(&format!("{operation_pointer}/{key}"), message, "remove it, or change the `type`");
    }
    let name = operation.name.as_str();
    if operation.r#type == OperationType::Duration && DURATION_FIELDS.contains(&name) {
        let message = format!("a duration's summary already has a field `{name}`");
        collector.add_error(&format!("{operation_pointer}/name"), message, "choose another name, such as `leadTime`");
    }
    let can_complete = conditions.completion.is_some() || conditions.aggregation_completion.is_some();
    if operation.emit == Some(EmitMode::Completed) && !can_complete && operation.expire_after.is_none() {
        let message = "nothing completes these summaries, so none is ever emitted";
        collector.add_warning(&format!("{operation_pointer}/emit"), message, "add `conditions.completion`");
    }
}
