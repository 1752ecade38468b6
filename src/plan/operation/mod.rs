//! Compiles the stateful operations of an app's contexts.

mod custom;
mod duration;

use std::sync::Arc;

use jslt::json::Projection;
use sha2::{Digest, Sha256};

use super::compile::PlanCompiler;
use super::{Egress, EgressId};
use crate::app_config::{self, AppConfig, CONFIG_FILE_NAME, ConditionsConfig, DurationConfig, OperationType};
use crate::expr::{Expression, kafka};
pub use custom::{CustomOperation, OPERATION_VARIABLES};
pub use duration::DurationOperation;

const DEFAULT_KEEP_FOR_MS: i64 = 24 * 3600 * 1000;

#[derive(Debug)]
pub struct Operation {
    pub uid: String,
    pub name: String,
    pub correlation_path: Arc<Expression>,
    /// Identifies the type and correlation path. Summaries stored with another fingerprint are incompatible.
    pub fingerprint: String,
    pub kind: OperationKind,
    /// The egresses that receive completed and expired summaries.
    pub egresses: Vec<EgressId>,
    /// The subset of `egresses` that also receives open summaries.
    pub open_summary_egresses: Vec<EgressId>,
    /// How long a summary stays open after its completion conditions are met.
    pub delay_ms: i64,
    /// How long a completed summary is stored for late events.
    pub keep_for_ms: i64,
    /// How long an open summary is stored after its last event. `None` means indefinitely.
    pub expire_after_ms: Option<i64>,
    /// The parts of `$kafka` that the scripts after the repartition topic read, if any.
    pub kafka_projection: Option<Projection>,
}

#[derive(Debug)]
pub enum OperationKind {
    Duration(Box<DurationOperation>),
    Custom(Box<CustomOperation>),
}

impl OperationKind {
    /// Whether processing an event a second time leaves its summary unchanged.
    pub fn is_idempotent(&self) -> bool {
        match self {
            Self::Duration(_) => true,
            Self::Custom(_) => false,
        }
    }

    /// The conditions that are evaluated on an event at its ingress.
    pub fn ingress_conditions(&self) -> [Option<&Expression>; 2] {
        match self {
            Self::Duration(duration) => [Some(&duration.started), Some(&duration.completed)],
            Self::Custom(custom) => [custom.in_selector.as_ref(), custom.completion.as_ref()],
        }
    }
}

impl Operation {
    fn connect_egresses(&mut self, egress_ids: Vec<EgressId>, egresses: &[Egress]) {
        let mut scripts = Vec::from_iter(egress_ids.iter().flat_map(|id| egresses[id.index()].scripts()));
        let emits_updates = match &self.kind {
            OperationKind::Duration(_) => false,
            OperationKind::Custom(custom) => {
                scripts.push(&custom.aggregation);
                scripts.extend(&custom.aggregation_completion);
                scripts.extend(&custom.out_selector);
                custom.emits_updates
            }
        };
        for script in scripts {
            if let Some(projection) = script.variable_projection(kafka::VARIABLE_NAME) {
                self.kafka_projection.get_or_insert_default().merge(projection);
            }
        }
        let receives_open = |id: &EgressId| {
            let search_index = egresses[id.index()].search_index();
            search_index.map_or(emits_updates, |index| index.uncompleted_alias.is_some())
        };
        self.open_summary_egresses = egress_ids.iter().copied().filter(receives_open).collect();
        self.egresses = egress_ids;
    }
}

impl PlanCompiler<'_> {
    /// An operation that fails to compile is reported and omitted.
    pub(super) fn compile_operations(&mut self, app_config: &AppConfig, egresses: &[Egress]) -> Vec<Operation> {
        let mut operations = Vec::new();
        for (pointer, context) in app_config.contexts() {
            let path = &context.correlation_path;
            let compiled_path =
                self.compile_expression(Some(path), &format!("{pointer}/correlationPath")).map(Arc::new);
            for (pointer, config) in context.list_operations(&pointer) {
                let compiled = self.compile_operation(config, &pointer, path, compiled_path.clone());
                let Some(mut operation) = compiled else {
                    continue;
                };
                let indices = (app_config.egresses.iter())
                    .filter(|egress| egress.is_referenced_in(&config.egress_refs))
                    .filter_map(|target| egresses.iter().position(|egress| egress.uid == target.uid));
                operation.connect_egresses(indices.map(EgressId::new).collect(), egresses);
                operations.push(operation);
            }
        }
        operations
    }

    fn compile_operation(
        &mut self,
        config: &app_config::OperationConfig,
        pointer: &str,
        path: &app_config::ExpressionConfig,
        compiled_path: Option<Arc<Expression>>,
    ) -> Option<Operation> {
        let no_conditions = ConditionsConfig::default();
        let conditions = config.conditions.as_ref().unwrap_or(&no_conditions);
        let mut parse_ms = |duration: &Option<DurationConfig>, key, min_ms| {
            self.parse_duration_ms(duration.as_ref()?, &format!("{pointer}/{key}"), min_ms)
        };
        let delay_ms = parse_ms(&conditions.delay, "conditions/delay", 0).unwrap_or(0);
        let keep_for_ms = parse_ms(&config.keep_for, "keepFor", 0).unwrap_or(DEFAULT_KEEP_FOR_MS);
        let expire_after_ms = parse_ms(&config.expire_after, "expireAfter", 1);
        let kind = match config.r#type {
            OperationType::Duration => OperationKind::Duration(self.compile_duration(conditions, pointer)?.into()),
            OperationType::Custom => OperationKind::Custom(self.compile_custom(config, conditions, pointer)?.into()),
        };
        Some(Operation {
            uid: config.uid.clone(),
            name: config.name.clone(),
            correlation_path: compiled_path?,
            fingerprint: self.compute_fingerprint(config.r#type, path),
            kind,
            egresses: Vec::new(),
            open_summary_egresses: Vec::new(),
            delay_ms,
            keep_for_ms,
            expire_after_ms,
            kafka_projection: None,
        })
    }

    pub(super) fn parse_duration_ms(&mut self, config: &DurationConfig, pointer: &str, min_ms: i64) -> Option<i64> {
        let duration_ms = (config.to_duration())
            .map(|duration| duration.as_millis().try_into().unwrap_or(i64::MAX))
            .filter(|duration_ms| *duration_ms >= min_ms);
        if duration_ms.is_none() {
            let help = "write one such as \"30s\", \"12h\" or \"7d\", or milliseconds as a number";
            self.collector.add_error(pointer, "this is not a valid duration", help);
        }
        duration_ms
    }

    /// Hashes the text of the script `path`, so that moving it between the configuration and a file has no effect.
    fn compute_fingerprint(&self, operation_type: OperationType, path: &app_config::ExpressionConfig) -> String {
        let file = (path.filename.as_ref()).and_then(|name| self.files.resolve(CONFIG_FILE_NAME, name).ok());
        let text = file.as_ref().map(|file| &*file.text).or(path.expression.as_deref());
        let lines = Vec::from_iter(text.unwrap_or_default().trim().lines());
        let digest = hex::encode(&Sha256::digest(lines.join("\n"))[..8]);
        format!("{}:{digest}", operation_type.as_str())
    }
}
