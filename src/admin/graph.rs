//! Builds an app's data flow graph. Nodes come from the configuration, since a plan omits disabled egresses.

use super::Admin;
use crate::api::{ApiError, AppGraph, GraphEdge, GraphNode, GraphNodeKind};
use crate::app_config::{self, ContextConfig, EgressConfig, IngressConfig, OperationConfig};
use crate::model::qualify_topic_name;

impl Admin {
    /// `version` defaults to the deployed version, or else the latest.
    pub fn get_app_graph(&self, name: &str, version: Option<u32>) -> Result<AppGraph, ApiError> {
        let app = self.registry.get_app(name)?;
        let version = version.map_or_else(|| app.get_current_version(), Ok)?;
        let files = self.registry.read_files(app.get_version(version)?)?;
        let (plan, (config, _)) = (self.compile_app(&files)?, app_config::load_config(&files)?);
        let edges =
            plan.edges().map(|(from, to)| GraphEdge { from: plan.node_uid(from).into(), to: plan.node_uid(to).into() });
        let operations = config.contexts().flat_map(|(_, context)| {
            let operations = context.operations.iter();
            operations.map(move |operation| build_operation_node(context, operation))
        });
        let nodes = (config.ingresses.iter().map(build_ingress_node))
            .chain(operations)
            .chain(config.egresses.iter().map(build_egress_node));
        let settings = config.settings.as_ref();
        Ok(AppGraph {
            version,
            error_mode: settings.and_then(|settings| settings.deserialization_error_mode).unwrap_or_default(),
            nodes: nodes.collect(),
            edges: edges.collect(),
        })
    }
}

fn build_ingress_node(ingress: &IngressConfig) -> GraphNode {
    let topics = ingress.topic.iter().chain(ingress.topics.iter().flatten()).chain(&ingress.topic_pattern);
    GraphNode {
        uid: ingress.uid.clone(),
        kind: GraphNodeKind::Ingress,
        r#type: ingress.r#type.as_str(),
        name: None,
        target: Vec::from_iter(topics.map(String::as_str)).join(", "),
        enabled: true,
        has_selector: ingress.selector.is_some(),
        has_transformer: ingress.transformer.is_some(),
    }
}

fn build_operation_node(context: &ContextConfig, operation: &OperationConfig) -> GraphNode {
    GraphNode {
        uid: operation.uid.clone(),
        kind: GraphNodeKind::Operation,
        r#type: operation.r#type.as_str(),
        name: Some(operation.name.clone()),
        target: context.name.clone(),
        enabled: true,
        has_selector: operation.in_selector.is_some() || operation.out_selector.is_some(),
        has_transformer: operation.aggregation.is_some(),
    }
}

fn build_egress_node(egress: &EgressConfig) -> GraphNode {
    let target = match (&egress.topic, &egress.index) {
        (Some(topic), _) => qualify_topic_name(egress.get_remote_cluster(), topic),
        (_, Some(index)) => index.name.clone(),
        _ => egress.connection.clone().unwrap_or_else(|| egress.r#type.as_str().into()),
    };
    GraphNode {
        uid: egress.uid.clone(),
        kind: if egress.is_dead_letter_queue() { GraphNodeKind::DeadLetterQueue } else { GraphNodeKind::Egress },
        r#type: egress.r#type.as_str(),
        name: egress.name.clone(),
        target,
        enabled: egress.is_enabled(),
        has_selector: egress.selector.is_some(),
        has_transformer: egress.transformer.is_some(),
    }
}
