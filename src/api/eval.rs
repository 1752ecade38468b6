//! The request and response for evaluating a script.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::expr::Language;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EvalRequest {
    #[serde(default, rename = "type")]
    pub language: Language,
    pub expression: String,
    /// JSON as text, which preserves the precision of its numbers.
    pub event: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Evaluation)]
pub struct EvalResponse {
    /// Each result is JSON as text. Empty if `error` is set.
    pub results: Vec<String>,
    pub error: Option<EvalErrorReport>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = EvalError)]
pub struct EvalErrorReport {
    #[serde(rename = "in")]
    pub origin: EvalErrorOrigin,
    pub message: String,
    /// One-based. Refers to the event if `in` is `event`, and otherwise to the script.
    pub line: Option<usize>,
    /// One-based, in characters.
    pub column: Option<usize>,
}

/// What failed: compiling the script, parsing the event, or evaluating the script.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Culprit)]
pub enum EvalErrorOrigin {
    Expression,
    Event,
    Evaluation,
}
