//! Evaluates a JSONPath query, visiting its nodes in RFC 9535 order.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};

use jslt::json::{JsonValue, ObjectMember};

use super::{FilterCondition, FilterOperand, FilterQuery, PathSegment, PathSelector};
use crate::expr::regex_cache::{self, RegexFlags};
use crate::expr::{decimal, limiter};

/// Receives a node and its path of child indexes, and returns whether to continue.
type NodeVisitor<'f, 'a> = &'f mut dyn FnMut(JsonValue<'a>, &[usize]) -> ControlFlow<()>;

pub struct PathEvaluator<'a> {
    root: JsonValue<'a>,
    /// The child indexes that lead to the current node, or `None` if they are not tracked.
    index_path: Option<Vec<usize>>,
}

#[inline]
fn get_child(node: JsonValue<'_>, index: usize) -> Option<JsonValue<'_>> {
    match node {
        JsonValue::Array(items) => items.get(index).copied(),
        JsonValue::Object(members) => members.get(index).map(|member| member.1),
        _ => None,
    }
}

fn iter_children(node: JsonValue<'_>) -> impl Iterator<Item = (usize, JsonValue<'_>)> {
    (0..).map_while(move |index| Some((index, get_child(node, index)?)))
}

/// Returns the child index that a name or index `selector` selects in `node`.
#[inline]
fn resolve_index(selector: &PathSelector, node: JsonValue) -> Option<usize> {
    match (selector, node) {
        (PathSelector::Name(name), JsonValue::Object(members)) => {
            limiter::charge_steps(1 + members.len() / 16);
            members.iter().position(|member| member.0 == name)
        }
        (PathSelector::Index(index), JsonValue::Array(items)) => {
            usize::try_from(if *index < 0 { index + items.len() as i64 } else { *index }).ok()
        }
        _ => None,
    }
}

fn resolve_slice(start: Option<i64>, end: Option<i64>, step: i64, length: usize) -> impl Iterator<Item = usize> {
    let length = length as i64;
    let (low, high) = if step < 0 { (-1, length - 1) } else { (0, length) };
    let clamp = |index: i64| (if index < 0 { index + length } else { index }).clamp(low, high);
    let (first, limit) = if step < 0 { (high, low) } else { (low, high) };
    let (first, limit) = (start.map_or(first, clamp), end.map_or(limit, clamp));
    let indexes = std::iter::successors(Some(first), move |index| Some(index + step));
    indexes.take_while(move |index| step != 0 && (limit - index).signum() == step.signum()).map(|index| index as usize)
}

impl<'a> PathEvaluator<'a> {
    pub fn new(root: JsonValue<'a>, index_path: Option<Vec<usize>>) -> Self {
        Self { root, index_path }
    }

    pub fn walk(
        &mut self,
        segments: &'a [PathSegment],
        node: JsonValue<'a>,
        visit: NodeVisitor<'_, 'a>,
    ) -> ControlFlow<()> {
        limiter::charge_steps(1);
        let Some((segment, rest)) = segments.split_first() else {
            return visit(node, self.index_path.as_deref().unwrap_or_default());
        };
        for selector in &segment.selectors {
            limiter::charge_steps(1);
            match selector {
                PathSelector::Name(_) | PathSelector::Index(_) => {
                    resolve_index(selector, node)
                        .into_iter()
                        .try_for_each(|index| self.walk_child(rest, node, index, visit))?;
                }
                PathSelector::Wildcard => {
                    iter_children(node).try_for_each(|(index, _)| self.walk_child(rest, node, index, visit))?
                }
                PathSelector::Slice(start, end, step) => {
                    let length = node.as_array().map_or(0, <[_]>::len);
                    resolve_slice(*start, *end, *step, length)
                        .try_for_each(|index| self.walk_child(rest, node, index, visit))?;
                }
                PathSelector::Filter(condition) => {
                    for (index, child) in iter_children(node) {
                        if self.test_condition(condition, child) {
                            self.walk_child(rest, node, index, visit)?;
                        }
                    }
                }
            }
        }
        if segment.is_descendant {
            iter_children(node).try_for_each(|(index, _)| self.walk_child(segments, node, index, visit))?;
        }
        Continue(())
    }

    #[inline]
    fn walk_child(
        &mut self,
        segments: &'a [PathSegment],
        parent: JsonValue<'a>,
        index: usize,
        visit: NodeVisitor<'_, 'a>,
    ) -> ControlFlow<()> {
        let Some(node) = get_child(parent, index) else {
            return Continue(());
        };
        self.index_path.iter_mut().for_each(|index_path| index_path.push(index));
        let flow = self.walk(segments, node, visit);
        self.index_path.iter_mut().for_each(|index_path| _ = index_path.pop());
        flow
    }

    fn eval_query(
        &self,
        query: &'a FilterQuery,
        current: JsonValue<'a>,
        visit: NodeVisitor<'_, 'a>,
    ) -> ControlFlow<()> {
        limiter::charge_recursion(1);
        Self::new(self.root, None).walk(&query.segments, if query.is_relative { current } else { self.root }, visit)
    }

    fn test_condition(&self, condition: &'a FilterCondition, node: JsonValue<'a>) -> bool {
        limiter::charge_steps(1);
        let eval_operands = |operands: &'a [FilterOperand; 2]| {
            (self.eval_operand(&operands[0], node), self.eval_operand(&operands[1], node))
        };
        match condition {
            FilterCondition::Any(conditions) => conditions.iter().any(|condition| self.test_condition(condition, node)),
            FilterCondition::All(conditions) => conditions.iter().all(|condition| self.test_condition(condition, node)),
            FilterCondition::Not(condition) => !self.test_condition(condition, node),
            FilterCondition::Exists(query) => self.eval_query(query, node, &mut |_, _| Break(())).is_break(),
            FilterCondition::Equal(operands) => {
                let (left, right) = eval_operands(operands);
                are_equal(left, right)
            }
            FilterCondition::Ordered(ordering, or_equal, operands) => {
                let (left, right) = eval_operands(operands);
                compare(left, right) == Some(*ordering) || (*or_equal && are_equal(left, right))
            }
            FilterCondition::Matches(matches_whole_text, operands) => {
                let (Some(JsonValue::String(text)), Some(JsonValue::String(pattern))) = eval_operands(operands) else {
                    return false;
                };
                let flags = RegexFlags {
                    matches_whole_text: *matches_whole_text,
                    dot_excludes_carriage_return: true,
                    ..RegexFlags::default()
                };
                regex_cache::get_or_compile(pattern, flags, text).is_ok_and(|regex| regex.is_match(text))
            }
        }
    }

    /// Evaluates `operand` for `node`. `None` is the RFC's `Nothing`.
    fn eval_operand(&self, operand: &'a FilterOperand, node: JsonValue<'a>) -> Option<JsonValue<'a>> {
        let (mut count, mut last) = (0, None);
        match operand {
            FilterOperand::Scalar(value) => Some(*value),
            FilterOperand::String(text) => Some(JsonValue::String(text)),
            FilterOperand::Number(digits) => Some(JsonValue::Number(digits)),
            FilterOperand::Singular(query) => {
                let start = if query.is_relative { node } else { self.root };
                query
                    .segments
                    .iter()
                    .try_fold(start, |node, segment| get_child(node, resolve_index(&segment.selectors[0], node)?))
            }
            FilterOperand::Value(query) | FilterOperand::Count(query) => {
                let _ = self.eval_query(query, node, &mut |node, _| {
                    (count, last) = (count + 1, Some(node));
                    Continue(())
                });
                if matches!(operand, FilterOperand::Count(_)) {
                    Some(JsonValue::Int(count))
                } else {
                    last.filter(|_| count == 1)
                }
            }
            FilterOperand::Length(inner) => Some(JsonValue::Int(match self.eval_operand(inner, node)? {
                JsonValue::String(text) => {
                    limiter::charge_scan(text.len());
                    text.chars().count()
                }
                JsonValue::Array(items) => items.len(),
                JsonValue::Object(members) => members.len(),
                _ => return None,
            } as i64)),
        }
    }
}

fn compare(left: Option<JsonValue>, right: Option<JsonValue>) -> Option<Ordering> {
    match (left?, right?) {
        (JsonValue::String(left), JsonValue::String(right)) => {
            limiter::charge_steps(left.len().min(right.len()) / 256);
            Some(left.cmp(right))
        }
        (left, right) => (left.is_number() && right.is_number()).then(|| decimal::compare(left, right)),
    }
}

fn are_equal(left: Option<JsonValue>, right: Option<JsonValue>) -> bool {
    limiter::charge_steps(1);
    match (left, right) {
        (None, None) | (Some(JsonValue::Null), Some(JsonValue::Null)) => true,
        (Some(JsonValue::Bool(left)), Some(JsonValue::Bool(right))) => left == right,
        (Some(JsonValue::Array(left)), Some(JsonValue::Array(right))) => {
            let mut pairs = left.iter().zip(right);
            left.len() == right.len() && pairs.all(|pair| are_equal(Some(*pair.0), Some(*pair.1)))
        }
        (Some(JsonValue::Object(left)), Some(JsonValue::Object(right))) => {
            left.len() == right.len() && have_same_members(left, right)
        }
        _ => compare(left, right) == Some(Ordering::Equal),
    }
}

fn have_same_members(left: &[ObjectMember], right: &[ObjectMember]) -> bool {
    let by_key: HashMap<_, _> = right.iter().copied().inspect(|(key, _)| limiter::charge_scan(key.len())).collect();
    left.iter().all(|(key, value)| are_equal(Some(*value), by_key.get(key).copied()))
}
