//! An app's data flow graph.

use serde::Serialize;
use utoipa::ToSchema;

use crate::app_config::ErrorMode;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Graph)]
pub struct AppGraph {
    pub version: u32,
    pub error_mode: ErrorMode,
    pub nodes: Vec<GraphNode>,
    /// Omits edges to the dead-letter queue and to disabled egresses.
    pub edges: Vec<GraphEdge>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Node)]
pub struct GraphNode {
    pub uid: String,
    pub kind: GraphNodeKind,
    /// Its `type` in the configuration.
    pub r#type: &'static str,
    pub name: Option<String>,
    /// Its topics or their pattern, its index, its connection, or an operation's context.
    pub target: String,
    pub enabled: bool,
    /// For an operation: `inSelector` or `outSelector`.
    pub has_selector: bool,
    /// For an operation: `aggregation`.
    pub has_transformer: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = NodeKind)]
pub enum GraphNodeKind {
    Ingress,
    Operation,
    Egress,
    DeadLetterQueue,
}

/// A data flow between the nodes with the uids `from` and `to`.
#[derive(Serialize, ToSchema)]
#[schema(as = Edge)]
pub struct GraphEdge {
    pub from: String,
    pub to: String,
}
