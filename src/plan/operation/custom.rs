//! The compiled form of a `custom` operation.

use jslt::json::Projection;

use crate::app_config::{self, ConditionsConfig, EmitMode};
use crate::expr::{Expression, kafka};
use crate::plan::compile::PlanCompiler;

/// The variables of an aggregation, in the order in which their values are passed.
pub const OPERATION_VARIABLES: [&str; 8] = [
    kafka::VARIABLE_NAME,
    "name",
    "correlationId",
    "summary",
    "businessEvent",
    "isBusinessEventMoreRecent",
    "timestamp",
    "timestampMillis",
];
/// The number of leading variables that are available without an event, as when a timer emits a summary.
const SUMMARY_VARIABLE_COUNT: usize = 4;

#[derive(Debug)]
pub struct CustomOperation {
    pub in_selector: Option<Expression>,
    pub completion: Option<Expression>,
    pub aggregation: Expression,
    pub aggregation_completion: Option<Expression>,
    pub out_selector: Option<Expression>,
    pub emits_updates: bool,
    /// The parts of an event that the scripts after the repartition topic read.
    pub projection: Projection,
}

impl PlanCompiler<'_> {
    pub(super) fn compile_custom(
        &mut self,
        config: &app_config::OperationConfig,
        conditions: &ConditionsConfig,
        pointer: &str,
    ) -> Option<CustomOperation> {
        let mut compile = |script: &Option<app_config::ExpressionConfig>, key, variable_count| {
            let variables = &OPERATION_VARIABLES[..variable_count];
            self.compile_with_variables(script.as_ref(), &format!("{pointer}/{key}"), variables)
        };
        let in_selector = compile(&config.in_selector, "inSelector", 1);
        let completion = compile(&conditions.completion, "conditions/completion", 1);
        let out_selector = compile(&config.out_selector, "outSelector", SUMMARY_VARIABLE_COUNT);
        let aggregation_completion =
            compile(&conditions.aggregation_completion, "conditions/aggregationCompletion", OPERATION_VARIABLES.len());
        let aggregation = compile(&config.aggregation, "aggregation", OPERATION_VARIABLES.len())?;

        let mut projection = aggregation.projection().clone();
        let scripts = aggregation_completion.iter().chain([&aggregation]);
        for event_projection in scripts.filter_map(|script| script.variable_projection("businessEvent")) {
            projection.merge(event_projection);
        }
        Some(CustomOperation {
            in_selector,
            completion,
            aggregation,
            aggregation_completion,
            out_selector,
            emits_updates: config.emit != Some(EmitMode::Completed),
            projection,
        })
    }
}
