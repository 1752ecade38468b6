//! The graph of a plan's ingresses, operations and egresses.

use super::{EgressId, IngressId, OperationId, Plan};

/// An ingress, operation or egress of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanNode {
    Ingress(IngressId),
    Operation(OperationId),
    Egress(EgressId),
}

impl Plan {
    pub fn nodes(&self) -> impl Iterator<Item = PlanNode> {
        let ingresses = self.ingress_ids().map(PlanNode::Ingress);
        let operations = self.operation_ids().map(PlanNode::Operation);
        let egresses = self.egress_ids().map(PlanNode::Egress);
        ingresses.chain(operations).chain(egresses)
    }

    pub fn node_uid(&self, node: PlanNode) -> &str {
        match node {
            PlanNode::Ingress(id) => &self[id].uid,
            PlanNode::Operation(id) => &self[id].uid,
            PlanNode::Egress(id) => &self[id].uid,
        }
    }

    /// Returns `(from, to)` pairs. Edges to the dead-letter queue are omitted, as every node has one.
    pub fn edges(&self) -> impl Iterator<Item = (PlanNode, PlanNode)> {
        self.nodes().flat_map(|from| {
            let (operation_count, egresses) = match from {
                PlanNode::Ingress(id) => (self.operations.len(), &self[id].egresses[..]),
                PlanNode::Operation(id) => (0, &self[id].egresses[..]),
                PlanNode::Egress(_) => (0, &[][..]),
            };
            let operations = self.operation_ids().take(operation_count).map(PlanNode::Operation);
            (operations.chain(egresses.iter().copied().map(PlanNode::Egress))).map(move |to| (from, to))
        })
    }
}
