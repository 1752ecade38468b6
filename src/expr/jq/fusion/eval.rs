//! Evaluates fused nodes.

use std::mem::take;

use ecow::EcoString;

use super::super::builtins::MAX_ARITY;
use super::super::error::{self, JaqError, JqResult};
use super::super::interpreter;
use super::super::object::JqObject;
use super::super::value::{JqArray, JqValue};
use super::{AssignmentOperator, FusedCallee, FusedNode, FusedOperator};
use crate::expr::limiter;

/// The values of the variables in scope: a linked list of local bindings that ends with the free variables.
pub enum VariableScope<'a> {
    Free(&'a [JqValue]),
    Local(JqValue, &'a VariableScope<'a>),
}

impl VariableScope<'_> {
    fn get_local(&self, index: usize) -> &JqValue {
        match self {
            Self::Local(value, _) if index == 0 => value,
            Self::Local(_, parent) => parent.get_local(index - 1),
            Self::Free(_) => unreachable!("the compiler resolved the local variable"),
        }
    }

    fn get_free(&self, index: usize) -> &JqValue {
        match self {
            Self::Local(_, parent) => parent.get_free(index),
            Self::Free(values) => &values[index],
        }
    }
}

/// Why a stream of results ended before its last result.
pub enum EarlyExit {
    Error(JaqError),
    /// The callback needs no more results.
    Stop,
}

impl From<JaqError> for EarlyExit {
    fn from(error: JaqError) -> Self {
        Self::Error(error)
    }
}

pub type StreamResult = Result<(), EarlyExit>;

/// Treats [`EarlyExit::Stop`] as success.
pub fn ignore_stop(result: StreamResult) -> JqResult<()> {
    match result {
        Err(EarlyExit::Error(error)) => Err(error),
        _ => Ok(()),
    }
}

/// Runs `operation`, and attributes its errors to the byte `offset` in the script.
#[inline]
fn run_at_offset<T>(offset: usize, operation: impl FnOnce() -> JqResult<T>) -> JqResult<T> {
    limiter::set_offset(offset);
    operation().map_err(|error| error::attach_offset(error, offset))
}

impl FusedNode {
    /// Like [`Self::eval_single`], for an `input` that the caller still needs.
    #[inline]
    fn eval_borrowed(&self, input: &JqValue, scope: &VariableScope) -> JqResult {
        match self {
            Self::Int(number) => Ok(JqValue::Int(*number)),
            Self::Str(text) => Ok(JqValue::Str(text.clone())),
            Self::FieldPath { base, names, offset } if matches!(**base, Self::Identity) => {
                get_nested_field(input, names, *offset)
            }
            _ => self.eval_single(input.clone(), scope),
        }
    }

    /// Evaluates a node that has exactly one result. Takes `input`, so an unshared value is updated in place.
    fn eval_single(&self, input: JqValue, scope: &VariableScope) -> JqResult {
        limiter::charge_recursion(1);
        match self {
            Self::Identity => Ok(input),
            Self::Null => Ok(JqValue::Null),
            Self::Bool(flag) => Ok(JqValue::Bool(*flag)),
            Self::Int(number) => Ok(JqValue::Int(*number)),
            Self::Number(digits) => jaq_core::ValT::from_num(digits),
            Self::Str(text) => Ok(JqValue::Str(text.clone())),
            Self::LocalVariable(index) => Ok(scope.get_local(*index).clone()),
            Self::FreeVariable(index) => Ok(scope.get_free(*index).clone()),
            Self::FieldPath { base, names, offset } => {
                get_nested_field(&base.eval_single(input, scope)?, names, *offset)
            }
            Self::Binary { operator, operands, offset } => {
                let (left, right) = (operands[0].eval_borrowed(&input, scope)?, operands[1].eval_single(input, scope)?);
                run_at_offset(*offset, || match operator {
                    FusedOperator::Math(math) => math.run(left, right),
                    FusedOperator::Compare(comparison) => Ok(comparison.run(&left, &right).into()),
                    FusedOperator::Index => left.get(&right),
                })
            }
            Self::Logical { is_or, operands } => {
                let short_circuits = operands[0].eval_borrowed(&input, scope)?.is_true() == *is_or;
                Ok(JqValue::Bool(if short_circuits {
                    *is_or
                } else {
                    operands[1].eval_single(input, scope)?.is_true()
                }))
            }
            Self::Array(items) => items.collect_array(input, scope),
            Self::Object { members, has_distinct_keys, offset } => {
                eval_object(members, *has_distinct_keys, *offset, &input, scope)
            }
            Self::Call { callee, arguments, offset } => callee.call(arguments, *offset, input, scope),
            Self::Assign { operator, keys, right, offset } => {
                run_at_offset(*offset, || operator.apply(keys, right, input, scope))
            }
            Self::Reduce(operands) => eval_reduce(operands, input, scope),
            Self::Quantifier { is_any, conditions } => {
                let result = conditions.for_each_result(input, scope, &mut |value| {
                    if value.is_true() == *is_any { Err(EarlyExit::Stop) } else { Ok(()) }
                });
                let short_circuits = result.is_err();
                ignore_stop(result).map(|()| JqValue::Bool(short_circuits == *is_any))
            }
            Self::Pipe(operands) => operands[1].eval_single(operands[0].eval_single(input, scope)?, scope),
            Self::Bind(operands) => {
                let inner_scope = VariableScope::Local(operands[0].eval_borrowed(&input, scope)?, scope);
                operands[1].eval_single(input, &inner_scope)
            }
            Self::If(operands) => select_branch(operands, &input, scope)?.eval_single(input, scope),
            Self::Alternative(_) | Self::Try(_) | Self::Sequence(_) | Self::Iterate { .. } => {
                self.eval_first(input, scope).map(Option::unwrap_or_default)
            }
        }
    }

    fn collect_array(&self, input: JqValue, scope: &VariableScope) -> JqResult {
        let mut array = JqArray::with_capacity(0);
        ignore_stop(self.for_each_result(input, scope, &mut |item| {
            array.push(item);
            Ok(())
        }))?;
        Ok(array.into())
    }

    /// Returns the first result, if any. Later results are not computed.
    pub(super) fn eval_first(&self, input: JqValue, scope: &VariableScope) -> JqResult<Option<JqValue>> {
        let mut first = None;
        ignore_stop(self.for_each_result(input, scope, &mut |value| {
            first = Some(value);
            Err(EarlyExit::Stop)
        }))?;
        Ok(first)
    }

    /// Calls `emit` with each result, until it returns an [`EarlyExit`].
    pub fn for_each_result(
        &self,
        input: JqValue,
        scope: &VariableScope,
        emit: &mut dyn FnMut(JqValue) -> StreamResult,
    ) -> StreamResult {
        limiter::charge_recursion(1);
        match self {
            Self::Pipe(operands) => {
                operands[0].for_each_result(input, scope, &mut |value| operands[1].for_each_result(value, scope, emit))
            }
            Self::Bind(operands) => {
                let inner_scope = VariableScope::Local(operands[0].eval_borrowed(&input, scope)?, scope);
                operands[1].for_each_result(input, &inner_scope, emit)
            }
            Self::If(operands) => select_branch(operands, &input, scope)?.for_each_result(input, scope, emit),
            Self::Alternative(operands) => match operands[0].eval_first(input.clone(), scope)?.filter(JqValue::is_true)
            {
                Some(value) => {
                    // `value` can be updated in place only if `input` no longer shares it.
                    drop(input);
                    emit(value)
                }
                None => operands[1].for_each_result(input, scope, emit),
            },
            Self::Try(operands) => match operands[0].eval_first(input, scope) {
                Ok(value) => value.map_or(Ok(()), emit),
                Err(error) => operands[1].for_each_result(error.into_val(), scope, emit),
            },
            Self::Sequence(nodes) => nodes.iter().try_for_each(|node| node.for_each_result(input.clone(), scope, emit)),
            Self::Iterate { offset } => match (input.iter_children(), offset) {
                (Ok(mut children), _) => children.try_for_each(|child| emit(child.clone())),
                (Err(error), Some(offset)) => Err(error::attach_offset(error, *offset).into()),
                (Err(_), None) => Ok(()),
            },
            _ => emit(self.eval_single(input, scope)?),
        }
    }
}

#[inline]
fn get_nested_field(mut value: &JqValue, names: &[EcoString], offset: usize) -> JqResult {
    for name in names {
        match value {
            JqValue::Object(object) => value = object.get(name).unwrap_or(&JqValue::Null),
            _ => return run_at_offset(offset, || value.get(&JqValue::Str(name.clone()))),
        }
    }
    Ok(value.clone())
}

#[inline]
fn select_branch<'n>(
    [condition, then, otherwise]: &'n [FusedNode; 3],
    input: &JqValue,
    scope: &VariableScope,
) -> JqResult<&'n FusedNode> {
    Ok(if condition.eval_borrowed(input, scope)?.is_true() { then } else { otherwise })
}

fn eval_object(
    members: &[[FusedNode; 2]],
    has_distinct_keys: bool,
    offset: usize,
    input: &JqValue,
    scope: &VariableScope,
) -> JqResult {
    let mut object = JqObject::with_capacity(members.len());
    for [key, value] in members {
        match key {
            FusedNode::Str(key) if has_distinct_keys => object.push(key.clone(), value.eval_borrowed(input, scope)?),
            _ => {
                let (key, value) = (key.eval_borrowed(input, scope)?, value.eval_borrowed(input, scope)?);
                object.insert(run_at_offset(offset, || key.expect_key())?, value);
            }
        }
    }
    Ok(object.into())
}

fn eval_reduce([source, initial, update]: &[FusedNode; 3], input: JqValue, scope: &VariableScope) -> JqResult {
    let mut accumulator = initial.eval_borrowed(&input, scope)?;
    ignore_stop(source.for_each_result(input, scope, &mut |item| {
        accumulator = update.eval_single(take(&mut accumulator), &VariableScope::Local(item, scope))?;
        Ok(())
    }))?;
    Ok(accumulator)
}

impl FusedCallee {
    fn call(&self, arguments: &[FusedNode], offset: usize, input: JqValue, scope: &VariableScope) -> JqResult {
        let mut values = <[JqValue; MAX_ARITY]>::default();
        for (value, argument) in values.iter_mut().zip(arguments) {
            *value = argument.eval_borrowed(&input, scope)?;
        }
        let values = &values[..arguments.len()];
        run_at_offset(offset, || match self {
            Self::Builtin(function) => function(input, values),
            Self::Jaq(filter) => {
                interpreter::run(filter, &[], values.iter().cloned(), input).next().unwrap_or(Ok(JqValue::Null))
            }
            Self::Definition(body) => body.eval_single(input, &VariableScope::Free(values)),
        })
    }
}

impl AssignmentOperator {
    fn apply(self, keys: &[FusedNode], right: &FusedNode, input: JqValue, scope: &VariableScope) -> JqResult {
        // `|=` evaluates `right` on the old value, and the other operators evaluate it on `input`.
        let mut operand =
            if matches!(self, Self::Update) { JqValue::Null } else { right.eval_borrowed(&input, scope)? };
        let path = keys.iter().map(|key| key.eval_borrowed(&input, scope)).collect::<JqResult<Vec<_>>>()?;
        input.update_path(&path, &mut |old_value| match self {
            Self::Update => right.eval_single(old_value, scope),
            Self::Math(math) => math.run(old_value, take(&mut operand)),
            Self::Alternative if old_value.is_true() => Ok(old_value),
            Self::Set | Self::Alternative => Ok(take(&mut operand)),
        })
    }
}
