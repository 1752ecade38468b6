//! Computes which parts of an event a JSONPath query can read.

use jslt::json::Projection;

use super::{FilterCondition, FilterOperand, FilterQuery, PathSegment, PathSelector, starts_with_filter};
use crate::expr::bounded_projection::BoundedProjection;

pub fn analyze_for_results(segments: &[PathSegment]) -> Projection {
    let mut analyzer = PathProjectionAnalyzer { root: BoundedProjection::empty() };
    analyzer.analyze_segments(segments, BoundedProjection::full()).union(&analyzer.root).into()
}

pub fn analyze_for_selector(segments: &[PathSegment]) -> Projection {
    let mut analyzer = PathProjectionAnalyzer { root: BoundedProjection::empty() };
    let projection = analyzer.analyze_segments(segments, BoundedProjection::empty());
    // A leading filter receives the event as the only element of an array.
    let projection = if starts_with_filter(segments) { projection.get_elements() } else { projection };
    projection.union(&analyzer.root).into()
}

struct PathProjectionAnalyzer {
    /// The projection that filters read through `$`.
    root: BoundedProjection,
}

impl PathProjectionAnalyzer {
    fn analyze_segments(&mut self, segments: &[PathSegment], required: BoundedProjection) -> BoundedProjection {
        segments.iter().rfold(required, |inner, segment| {
            let start = if segment.is_descendant { BoundedProjection::full() } else { BoundedProjection::empty() };
            segment
                .selectors
                .iter()
                .fold(start, |projection, selector| projection.union(&self.analyze_selector(selector, inner.clone())))
        })
    }

    fn analyze_selector(&mut self, selector: &PathSelector, inner: BoundedProjection) -> BoundedProjection {
        match selector {
            PathSelector::Name(name) => BoundedProjection::key(name, inner),
            PathSelector::Index(_) | PathSelector::Slice(..) => BoundedProjection::elements(inner),
            PathSelector::Wildcard => BoundedProjection::children(inner),
            PathSelector::Filter(condition) => {
                BoundedProjection::children(inner.union(&self.analyze_condition(condition)))
            }
        }
    }

    fn analyze_condition(&mut self, condition: &FilterCondition) -> BoundedProjection {
        match condition {
            FilterCondition::Any(conditions) | FilterCondition::All(conditions) => {
                conditions.iter().fold(BoundedProjection::empty(), |projection, condition| {
                    projection.union(&self.analyze_condition(condition))
                })
            }
            FilterCondition::Not(inner) => self.analyze_condition(inner),
            FilterCondition::Exists(query) => self.analyze_query(query, BoundedProjection::empty()),
            FilterCondition::Equal(operands)
            | FilterCondition::Ordered(_, _, operands)
            | FilterCondition::Matches(_, operands) => {
                self.analyze_operand(&operands[0]).union(&self.analyze_operand(&operands[1]))
            }
        }
    }

    fn analyze_operand(&mut self, operand: &FilterOperand) -> BoundedProjection {
        match operand {
            FilterOperand::Singular(query) | FilterOperand::Value(query) => {
                self.analyze_query(query, BoundedProjection::full())
            }
            FilterOperand::Count(query) => self.analyze_query(query, BoundedProjection::empty()),
            FilterOperand::Length(inner) => self.analyze_operand(inner),
            FilterOperand::Scalar(_) | FilterOperand::String(_) | FilterOperand::Number(_) => {
                BoundedProjection::empty()
            }
        }
    }

    /// Returns the projection that `query` reads of `@`.
    fn analyze_query(&mut self, query: &FilterQuery, required: BoundedProjection) -> BoundedProjection {
        let projection = self.analyze_segments(&query.segments, required);
        if query.is_relative {
            return projection;
        }
        self.root = projection.union(&self.root);
        BoundedProjection::empty()
    }
}
