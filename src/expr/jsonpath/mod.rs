//! JSONPath (RFC 9535), parsed once by jsonpath-rust.
//!
//! That crate's evaluator needs owned values, formats the path of every visited node, and cannot be
//! interrupted. This module therefore evaluates queries itself, on borrowed values and within the limits.

mod compile;
mod eval;
mod projection;

use std::cmp::Ordering;
use std::ops::ControlFlow::{Break, Continue};

use bumpalo::collections::Vec as ArenaVec;
use jslt::json::{JsonValue, Projection};

use super::EvalContext;
use super::compile_error::ScriptCompileError;
use super::limiter::{self, ScriptRuntimeError};
use crate::model::Limits;
use eval::PathEvaluator;

/// A compiled JSONPath query. It can be shared between threads.
#[derive(Debug)]
pub struct JsonPath {
    segments: Vec<PathSegment>,
    projection: Projection,
    selector_projection: Projection,
}

#[derive(Debug)]
struct PathSegment {
    /// Whether this is a descendant segment (`..`).
    is_descendant: bool,
    selectors: Vec<PathSelector>,
}

#[derive(Debug)]
enum PathSelector {
    Name(String),
    Wildcard,
    Index(i64),
    Slice(Option<i64>, Option<i64>, i64),
    Filter(FilterCondition),
}

#[derive(Debug)]
enum FilterCondition {
    Any(Vec<FilterCondition>),
    All(Vec<FilterCondition>),
    Not(Box<FilterCondition>),
    Exists(FilterQuery),
    Equal(Box<[FilterOperand; 2]>),
    /// True if the operands compare with this ordering, or, if the flag is set, are equal.
    Ordered(Ordering, bool, Box<[FilterOperand; 2]>),
    /// `match` if the flag is true, else `search`.
    Matches(bool, Box<[FilterOperand; 2]>),
}

#[derive(Debug)]
struct FilterQuery {
    /// Whether the query starts at `@` rather than `$`.
    is_relative: bool,
    segments: Vec<PathSegment>,
}

#[derive(Debug)]
enum FilterOperand {
    Scalar(JsonValue<'static>),
    String(String),
    Number(String),
    /// A query of only names and indexes, which selects at most one node.
    Singular(FilterQuery),
    /// The query's node, if it has exactly one.
    Value(FilterQuery),
    Count(FilterQuery),
    Length(Box<FilterOperand>),
}

impl JsonPath {
    pub fn compile(source: &str) -> Result<Self, ScriptCompileError> {
        let segments = compile::compile_segments(source)?;
        Ok(Self {
            projection: projection::analyze_for_results(&segments),
            selector_projection: projection::analyze_for_selector(&segments),
            segments,
        })
    }

    /// The parts of the input that [`Self::evaluate`] can read.
    pub fn projection(&self) -> &Projection {
        &self.projection
    }

    /// The parts of the input that [`Self::matches`] can read.
    pub fn selector_projection(&self) -> &Projection {
        &self.selector_projection
    }

    /// Whether the path is a bare `$`.
    pub fn is_root(&self) -> bool {
        self.segments.is_empty()
    }

    /// Whether the query selects any node. A leading filter tests the event itself, not its members.
    #[inline]
    pub fn matches<'a>(&'a self, input: JsonValue<'a>, limits: &Limits) -> Result<bool, Box<ScriptRuntimeError>> {
        limiter::run_with_limits(limits, || {
            let (wrapped, mut evaluator) = ([input], PathEvaluator::new(input, None));
            let start = if starts_with_filter(&self.segments) { JsonValue::Array(&wrapped) } else { input };
            Ok(evaluator.walk(&self.segments, start, &mut |_, _| Break(())).is_break())
        })
    }

    pub fn evaluate<'a>(
        &'a self,
        input: JsonValue<'a>,
        context: &EvalContext<'a>,
    ) -> Result<&'a [JsonValue<'a>], Box<ScriptRuntimeError>> {
        limiter::run_with_limits(context.limits, || {
            let mut nodes = ArenaVec::new_in(context.arena);
            let _ = PathEvaluator::new(input, None).walk(&self.segments, input, &mut |node, _| {
                // Nodes may overlap, so their total size can far exceed the event's.
                if !nodes.is_empty() {
                    limiter::charge_memory(3 * size_of::<JsonValue>());
                    charge_serialized_size(node);
                }
                nodes.push(node);
                Continue(())
            });
            Ok(nodes.into_bump_slice())
        })
    }

    /// Calls `visit` with each node's path of child indexes. Must run inside [`limiter::run_with_limits`].
    pub fn visit_index_paths<'a>(&'a self, input: JsonValue<'a>, mut visit: impl FnMut(&[usize])) {
        let _ = PathEvaluator::new(input, Some(Vec::new())).walk(&self.segments, input, &mut |_, index_path| {
            visit(index_path);
            Continue(())
        });
    }
}

fn starts_with_filter(segments: &[PathSegment]) -> bool {
    segments
        .first()
        .is_some_and(|first| !first.is_descendant && matches!(first.selectors[..], [PathSelector::Filter(_), ..]))
}

/// Charges for the serialized size of `value`.
fn charge_serialized_size(value: JsonValue) {
    limiter::charge_steps(1);
    match value {
        JsonValue::String(text) | JsonValue::Number(text) => limiter::charge_serialized(text),
        JsonValue::Array(items) => items.iter().copied().for_each(charge_serialized_size),
        JsonValue::Object(members) => members.iter().for_each(|(key, value)| {
            limiter::charge_serialized(key);
            charge_serialized_size(*value);
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests;
