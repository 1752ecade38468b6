//! The compiled form of a `duration` operation.

use crate::app_config::ConditionsConfig;
use crate::expr::Expression;
use crate::plan::compile::PlanCompiler;

#[derive(Debug)]
pub struct DurationOperation {
    pub started: Expression,
    pub completed: Expression,
}

impl PlanCompiler<'_> {
    pub(super) fn compile_duration(
        &mut self,
        conditions: &ConditionsConfig,
        pointer: &str,
    ) -> Option<DurationOperation> {
        let mut compile = |config, key| self.compile_expression(config, &format!("{pointer}/conditions/{key}"));
        let started = compile(conditions.started.as_ref(), "started");
        let completed = compile(conditions.completed.as_ref(), "completed");
        Some(DurationOperation { started: started?, completed: completed? })
    }
}
