//! The tree-walking evaluator. It allocates values in an arena and enforces the evaluation limits.

/// Binds `$name` to a reference to a node's value. Unlike [`JsltEvaluator::eval`], it copies nothing.
macro_rules! bind_operand {
    ($name:ident = $evaluator:ident, $node:expr, $context:ident) => {
        let node: &IrNode = $node;
        // Initializing `computed` with `let` avoids the copy that an assignment in the second `match` would make.
        let computed = match node {
            IrNode::Key(_) | IrNode::Constant(_) | IrNode::Dot => Ok(Default::default()),
            _ => $evaluator.dispatch(node, $context),
        };
        let $name = match node {
            IrNode::Key(key) => $evaluator.get_member($context, key)?,
            IrNode::Constant(value) => value,
            IrNode::Dot => $context,
            _ => match computed {
                Ok(ref value) => value,
                Err(error) => return Err(error),
            },
        };
    };
}

mod collections;
mod compare;
mod error;
mod limits;
mod numbers;
mod operators;
mod text;

use std::collections::HashMap;
use std::time::Duration;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

pub(crate) use self::collections::build_entry;
pub(crate) use self::error::{EvalError, EvalResult, WithSpan};
pub(crate) use self::numbers::{JsltNumber, parse_number, to_finite_decimal};
pub(crate) use self::text::{JsonStyle, count_utf16_units};
use crate::ir::{BuiltinCall, CompiledCode, IrBody, IrNode, IrSuffix, UndefinedVariable};
use crate::json::JsonValue;
use crate::syntax::SourceSpan;
use crate::{EvalErrorKind, EvalLimits};

pub(crate) type ValueResult<'a> = EvalResult<JsonValue<'a>>;

/// The state of one evaluation.
pub(crate) struct JsltEvaluator<'a> {
    pub arena: &'a Bump,
    code: &'a CompiledCode,
    /// The frames of active calls, with pending operands on top.
    stack: ArenaVec<'a, JsonValue<'a>>,
    /// Index in `stack` of the current frame.
    frame_start: usize,
    globals: &'a mut [Option<JsonValue<'a>>],
    externals: Option<&'a [JsonValue<'a>]>,
    remaining_steps: u64,
    remaining_call_depth: usize,
    remaining_memory: usize,
    /// The maximum size of a value as JSON.
    max_json_bytes: usize,
    /// The native stack address at the start of the evaluation.
    native_stack_start: usize,
    max_native_stack_bytes: usize,
    lazy_state: Option<Box<LazyState<'a>>>,
}

/// State that few scripts need, allocated on first use.
#[derive(Default)]
struct LazyState<'a> {
    /// Hash indexes of large objects, keyed by the address and length of their members.
    indexes: HashMap<(usize, usize), compare::MemberIndex<'a>>,
    /// Wall time spent on regex work that cannot be counted in steps.
    regex_time: Duration,
    cpu_start_time: Option<cpu_time::ThreadTime>,
}

#[inline(always)]
fn get_stack_address() -> usize {
    let marker = 0_u8;
    (&raw const marker).addr()
}

impl<'a> JsltEvaluator<'a> {
    #[inline]
    pub fn new(code: &'a CompiledCode, arena: &'a Bump, limits: &EvalLimits) -> Self {
        Self {
            arena,
            code,
            stack: ArenaVec::new_in(arena),
            frame_start: 0,
            globals: &mut [],
            externals: None,
            remaining_steps: limits.steps,
            remaining_call_depth: limits.call_depth,
            remaining_memory: limits.memory_bytes,
            max_json_bytes: limits.memory_bytes,
            native_stack_start: get_stack_address(),
            max_native_stack_bytes: limits.stack_bytes,
            lazy_state: None,
        }
    }

    fn lazy_state(&mut self) -> &mut LazyState<'a> {
        self.lazy_state.get_or_insert_default()
    }

    /// Runs the main script.
    pub fn run(&mut self, input: &JsonValue<'a>, externals: &'a [JsonValue<'a>]) -> ValueResult<'a> {
        self.externals = Some(externals);
        let output = self.eval_module(self.code.modules.len() - 1, input)?;
        if matches!(output, JsonValue::Array(_) | JsonValue::Object(_) | JsonValue::String(_)) {
            self.check_output_size(&output)?;
        }
        Ok(output)
    }

    #[inline(always)]
    fn eval_module(&mut self, module: usize, context: &JsonValue<'a>) -> ValueResult<'a> {
        let module = &self.code.modules[module];
        if !module.globals.is_empty() {
            self.charge_memory::<JsonValue>(self.code.global_count)?;
            self.globals = self.arena.alloc_slice_fill_copy(self.code.global_count, None);
            for (slot, body) in &module.globals {
                self.globals[*slot] = Some(self.eval_body(body, self.stack.len(), context)?);
            }
        }
        module.body.as_ref().map_or(Ok(JsonValue::Null), |body| self.eval_body(body, self.stack.len(), context))
    }

    /// Evaluates `body` in a frame that starts at `frame_start`, where the arguments have been pushed.
    #[inline(always)]
    fn eval_body(&mut self, body: &IrBody, frame_start: usize, context: &JsonValue<'a>) -> ValueResult<'a> {
        self.charge_steps(body.step_cost)?;
        while self.stack.len() < frame_start + body.frame_size {
            self.push(JsonValue::Null)?;
        }
        let caller_frame_start = std::mem::replace(&mut self.frame_start, frame_start);
        let result = self.eval(&body.value, context);
        self.frame_start = caller_frame_start;
        self.stack.truncate(frame_start);
        result
    }

    #[inline(always)]
    fn push(&mut self, value: JsonValue<'a>) -> EvalResult<()> {
        if self.stack.len() == self.stack.capacity() {
            self.grow_stack()?;
        }
        self.stack.push(value);
        Ok(())
    }

    fn grow_stack(&mut self) -> EvalResult<()> {
        let additional = self.stack.len().max(16);
        self.charge_memory::<JsonValue>(self.stack.len() + additional)?;
        self.stack.reserve_exact(additional);
        Ok(())
    }

    /// Evaluates `node`. Leaf nodes are handled inline.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn eval(&mut self, node: &IrNode, context: &JsonValue<'a>) -> ValueResult<'a> {
        match node {
            IrNode::Key(key) => Ok(*self.get_member(context, key)?),
            IrNode::Constant(value) => Ok(*value),
            _ => self.dispatch(node, context),
        }
    }

    /// Each arm calls a non-inlined function, so that this compiles to a plain jump table.
    fn dispatch(&mut self, node: &IrNode, context: &JsonValue<'a>) -> ValueResult<'a> {
        match node {
            IrNode::Key(_) | IrNode::Constant(_) => unreachable!("callers handle these leaves"),
            IrNode::Local(slot) => Ok(self.stack[self.frame_start + slot]),
            IrNode::Dot => Ok(*context),
            IrNode::Global(slot, undefined) => self.globals[*slot].ok_or_else(|| build_undefined_error(undefined)),
            IrNode::External(slot, undefined) => match self.externals {
                Some(externals) => Ok(externals.get(*slot).copied().unwrap_or_default()),
                None => Err(build_undefined_error(undefined)),
            },
            IrNode::Undefined(undefined) => Err(build_undefined_error(undefined)),
            IrNode::Chain(head, suffixes) => self.eval_chain(head, suffixes, context),
            IrNode::Let(lets, value) => self.eval_with_lets(lets, value, context),
            IrNode::If(branches, otherwise) => self.eval_conditional(branches, otherwise, context),
            IrNode::Pipe(stages) => self.eval_pipe(stages, context),
            IrNode::Logic(short_circuit_value, operands) => self.eval_logic(*short_circuit_value, operands, context),
            IrNode::Compare(left, operation) => self.eval_comparison(left, operation, context),
            IrNode::Arithmetic(first, operations) => self.eval_arithmetic(first, operations, context),
            IrNode::Array(items, span) => self.eval_array(items, span, context),
            IrNode::Object(object) => self.eval_object(object, context),
            IrNode::For(ir_loop) => self.eval_comprehension(ir_loop, context),
            IrNode::GroupBy(ir_loop) => self.eval_group_by(ir_loop, context),
            IrNode::Fallback(candidates) => self.eval_fallback(candidates, context),
            IrNode::Builtin(call) => self.call_builtin(call, context),
            IrNode::Call(function, arguments, span) => self.call_function(*function, arguments, span, context),
            IrNode::Module(module, argument, span) => self.call_module(*module, argument, span, context),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn eval_condition(&mut self, condition: &IrNode, context: &JsonValue<'a>) -> EvalResult<bool> {
        bind_operand!(value = self, condition, context);
        match value {
            JsonValue::Bool(flag) => Ok(*flag),
            other => self.is_truthy(other),
        }
    }

    #[inline]
    pub fn is_truthy(&mut self, value: &JsonValue<'a>) -> EvalResult<bool> {
        if let JsonValue::Number(digits) = value {
            self.charge_scan(digits.len())?;
        }
        Ok(value.is_truthy())
    }

    #[inline(always)]
    fn assign_lets(&mut self, lets: &[(usize, IrNode)], context: &JsonValue<'a>) -> EvalResult<()> {
        for (slot, node) in lets {
            bind_operand!(value = self, node, context);
            self.stack[self.frame_start + slot] = *value;
        }
        Ok(())
    }

    #[inline(never)]
    fn eval_with_lets(&mut self, lets: &[(usize, IrNode)], value: &IrNode, context: &JsonValue<'a>) -> ValueResult<'a> {
        self.assign_lets(lets, context)?;
        self.eval(value, context)
    }

    #[inline(never)]
    fn eval_chain(&mut self, head: &IrNode, suffixes: &[IrSuffix], context: &JsonValue<'a>) -> ValueResult<'a> {
        bind_operand!(head = self, head, context);
        let (mut value, mut suffixes) = (head, suffixes);
        while let [IrSuffix::Key(key), remaining @ ..] = suffixes {
            (value, suffixes) = (self.get_member(value, key)?, remaining);
        }
        if suffixes.is_empty() { Ok(*value) } else { self.eval_subscripts(*value, suffixes, context) }
    }

    #[inline(never)]
    fn eval_subscripts(
        &mut self,
        mut value: JsonValue<'a>,
        suffixes: &[IrSuffix],
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        for suffix in suffixes {
            value = match suffix {
                IrSuffix::Key(key) => *self.get_member(&value, key)?,
                _ if !matches!(value, JsonValue::Array(_) | JsonValue::String(_)) => JsonValue::Null,
                IrSuffix::Index(index, span) => self.eval_index(value, index, context).with_span(span)?,
                IrSuffix::Slice(from, to, span) => {
                    self.eval_slice(value, from, to.as_ref(), context).with_span(span)?
                }
            };
        }
        Ok(value)
    }

    #[inline(never)]
    fn eval_conditional(
        &mut self,
        branches: &[(IrNode, IrNode)],
        otherwise: &IrNode,
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        let mut branch = otherwise;
        for (condition, value) in branches {
            if self.eval_condition(condition, context)? {
                branch = value;
                break;
            }
        }
        self.eval(branch, context)
    }

    #[inline(never)]
    fn eval_pipe(&mut self, stages: &[IrNode], context: &JsonValue<'a>) -> ValueResult<'a> {
        stages.iter().try_fold(*context, |value, stage| self.eval(stage, &value))
    }

    #[inline(never)]
    fn eval_logic(
        &mut self,
        short_circuit_value: bool,
        operands: &[IrNode],
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        for operand in operands {
            if self.eval_condition(operand, context)? == short_circuit_value {
                return Ok(JsonValue::Bool(short_circuit_value));
            }
        }
        Ok(JsonValue::Bool(!short_circuit_value))
    }

    #[inline(never)]
    fn eval_fallback(&mut self, candidates: &[IrNode], context: &JsonValue<'a>) -> ValueResult<'a> {
        for candidate in candidates {
            let value = self.eval(candidate, context)?;
            if !collections::is_null_or_empty(&value) {
                return Ok(value);
            }
        }
        Ok(JsonValue::Null)
    }

    #[inline(never)]
    fn call_builtin(&mut self, call: &BuiltinCall, context: &JsonValue<'a>) -> ValueResult<'a> {
        let [first, others @ ..] = &*call.arguments else {
            return call.run(self, &[]);
        };
        bind_operand!(first = self, first, context);
        let [second, others @ ..] = others else {
            return call.run(self, &[first]);
        };
        bind_operand!(second = self, second, context);
        let [third] = others else {
            return call.run(self, &[first, second]);
        };
        bind_operand!(third = self, third, context);
        call.run(self, &[first, second, third])
    }

    #[inline(never)]
    fn call_function(
        &mut self,
        function: usize,
        arguments: &[IrNode],
        span: &SourceSpan,
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        let frame_start = self.stack.len();
        for argument in arguments {
            bind_operand!(value = self, argument, context);
            self.push(*value).with_span(span)?;
        }
        self.enter_call().with_span(span)?;
        let result = self.eval_body(&self.code.functions[function], frame_start, context);
        self.remaining_call_depth += 1;
        result.with_span(span)
    }

    #[inline(never)]
    fn call_module(
        &mut self,
        module: usize,
        argument: &IrNode,
        span: &SourceSpan,
        context: &JsonValue<'a>,
    ) -> ValueResult<'a> {
        let input = self.eval(argument, context)?;
        self.enter_call().with_span(span)?;
        let caller_variables = (std::mem::take(&mut self.globals), self.externals.take());
        let result = self.eval_module(module, &input);
        (self.globals, self.externals) = caller_variables;
        self.remaining_call_depth += 1;
        result.with_span(span)
    }

    #[inline(always)]
    fn enter_call(&mut self) -> EvalResult<()> {
        self.remaining_call_depth = self
            .remaining_call_depth
            .checked_sub(1)
            .ok_or_else(|| EvalError::limit_exceeded(EvalErrorKind::DepthLimit))?;
        if self.native_stack_start.abs_diff(get_stack_address()) > self.max_native_stack_bytes {
            return Err(EvalError::new(EvalErrorKind::DepthLimit, "nested calls exceed the stack size limit"));
        }
        Ok(())
    }
}

#[cold]
fn build_undefined_error(undefined: &UndefinedVariable) -> Box<EvalError> {
    let mut error = EvalError::new(EvalErrorKind::UnknownVariable, &undefined.message);
    error.span = Some(undefined.span);
    error
}
