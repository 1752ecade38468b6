//! The limits on events, apps and scripts. A server reads them from its `limits` key.

use jslt::EvalErrorKind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MIB: usize = 1 << 20;

/// The stack size of threads that compile or run scripts. Only touched pages use memory.
pub const STACK_BYTES: usize = 256 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limits {
    /// The maximum size of an event's value.
    pub event_bytes: usize,
    /// The maximum nesting depth of arrays and objects in an event.
    pub nesting: usize,
    /// The maximum total size of an app's files.
    pub app_bytes: usize,
    /// The maximum number of evaluation steps per script and event.
    pub steps: u64,
    /// The maximum depth of nested function calls.
    pub call_depth: usize,
    /// The maximum memory that a script may allocate per event.
    pub memory_bytes: usize,
}

impl Limits {
    /// Returns the error message for a script, in any language, that exceeded the limit `kind`.
    pub fn format_limit_error(&self, kind: EvalErrorKind) -> String {
        let Self { steps, call_depth, memory_bytes, .. } = self;
        match kind {
            EvalErrorKind::StepLimit => format!("the script needs more than {steps} steps (limit `steps`)"),
            EvalErrorKind::DepthLimit => format!("the script recurses too deeply (limit `callDepth`, {call_depth})"),
            _ => format!("the script needs more than {memory_bytes} bytes (limit `memoryBytes`)"),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        let eval_limits = jslt::EvalLimits::default();
        Self {
            event_bytes: 16 * MIB,
            nesting: jslt::json::DEFAULT_MAX_DEPTH,
            app_bytes: 16 * MIB,
            steps: eval_limits.steps,
            call_depth: eval_limits.call_depth,
            memory_bytes: eval_limits.memory_bytes,
        }
    }
}
