//! Computes which parts of its input and of its external variables a program can read.
//!
//! This is a backward analysis: the projection required of an expression's result is propagated to its
//! operands. Over-approximating is safe, so a program that is too complex gets the full projection.

use std::mem::{replace, take};

use crate::builtins::ArgumentUsage;
use crate::ir::{BuiltinCall, CompiledCode, IrBody, IrLoop, IrNode, IrObject, IrSuffix};
use crate::json::{JsonValue, Projection};
use crate::syntax::Operator;

/// The work limit of the analysis, in projection nodes processed.
const MAX_WORK: usize = 2_000_000;
const MAX_DEPTH: usize = 200;
/// A projection with more nodes is widened to the full projection.
const MAX_PROJECTION_NODES: usize = 400;

/// The maximum recursion depth analyzed per function.
const MAX_ACTIVE_CALLS: u8 = 2;
/// The value in `active_calls` while `reads_context` runs for that function.
const CHECKING_CONTEXT: u8 = 3;

/// Returns the projections of `.` and of each external variable, or `None` if the program is too complex.
pub(crate) fn analyze(code: &CompiledCode, external_count: usize) -> Option<(Projection, Vec<Projection>)> {
    let mut analyzer = ProjectionAnalyzer {
        code,
        locals: Vec::new(),
        globals: Vec::new(),
        externals: vec![Projection::empty(); external_count],
        active_calls: vec![0; code.functions.len()],
        remaining_work: MAX_WORK,
        visited_count: 0,
        depth: 0,
    };
    let input = analyzer.analyze_module(code.modules.len() - 1, &Projection::full())?;
    Some((input, analyzer.externals))
}

struct ProjectionAnalyzer<'c> {
    code: &'c CompiledCode,
    locals: Vec<Projection>,
    globals: Vec<Projection>,
    externals: Vec<Projection>,
    /// For each function, the number of its calls that are being analyzed.
    active_calls: Vec<u8>,
    remaining_work: usize,
    visited_count: usize,
    depth: usize,
}

/// The projection of `.`, or `None` if it is not read.
type ContextProjection = Option<Projection>;

fn merge_into(context: &mut ContextProjection, projection: &Projection) {
    context.get_or_insert_default().merge(projection);
}

/// Extends `required` with what is needed to test whether a container is empty.
fn with_emptiness_check(mut required: Projection) -> Projection {
    required.merge(&Projection::shallow());
    required
}

/// Returns the union of the projections of all members in `required`.
fn merge_members(required: &Projection) -> Projection {
    let mut union = required.get_other_members().cloned().unwrap_or_default();
    required.keys().iter().for_each(|(_, inner)| union.merge(inner));
    union
}

fn get_element_projection(required: &Projection) -> Projection {
    required.get_elements().cloned().unwrap_or_default()
}

impl ProjectionAnalyzer<'_> {
    fn charge_work(&mut self, work: usize) -> Option<()> {
        self.remaining_work = self.remaining_work.checked_sub(work)?;
        Some(())
    }

    fn analyze_module(&mut self, module: usize, required: &Projection) -> Option<Projection> {
        let module = &self.code.modules[module];
        self.charge_work(self.code.global_count)?;
        let outer = replace(&mut self.globals, vec![Projection::empty(); self.code.global_count]);
        let mut context = None;
        self.analyze_body(module.body.as_ref()?, required, &mut context)?;
        for (slot, body) in module.globals.iter().rev() {
            let required = take(&mut self.globals[*slot]);
            self.analyze_body(body, &required, &mut context)?;
        }
        self.globals = outer;
        Some(context.unwrap_or_default())
    }

    /// Returns the required projection of each slot in the body's frame.
    fn analyze_body(
        &mut self,
        body: &IrBody,
        required: &Projection,
        context: &mut ContextProjection,
    ) -> Option<Vec<Projection>> {
        self.charge_work(body.frame_size)?;
        let outer = replace(&mut self.locals, vec![Projection::empty(); body.frame_size]);
        self.analyze_node(&body.value, required, context)?;
        Some(replace(&mut self.locals, outer))
    }

    fn analyze_all<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = &'n IrNode>,
        required: &Projection,
        context: &mut ContextProjection,
    ) -> Option<()> {
        nodes.into_iter().try_for_each(|node| self.analyze_node(node, required, context))
    }

    fn analyze_lets(&mut self, lets: &[(usize, IrNode)], context: &mut ContextProjection) -> Option<()> {
        lets.iter().rev().try_for_each(|(slot, value)| {
            let required = take(&mut self.locals[*slot]);
            self.analyze_node(value, &required, context)
        })
    }

    /// Records what `node` reads when the projection `required` is needed of its result.
    fn analyze_node(&mut self, node: &IrNode, required: &Projection, context: &mut ContextProjection) -> Option<()> {
        let node_count = required.count_nodes();
        // A merge searches the keys collected so far, so its cost grows with the number of visited nodes.
        self.visited_count += 1;
        self.charge_work(node_count + self.visited_count / 64)?;
        if node_count > MAX_PROJECTION_NODES {
            return self.analyze_node(node, &Projection::full(), context);
        }
        self.depth = Some(self.depth + 1).filter(|depth| *depth < MAX_DEPTH)?;
        match node {
            IrNode::Constant(_) | IrNode::Undefined(_) => {}
            IrNode::Dot => merge_into(context, required),
            IrNode::Key(key) => merge_into(context, &Projection::key(key, required.clone())),
            IrNode::Local(slot) => self.locals[*slot].merge(required),
            IrNode::Global(slot, _) => self.globals[*slot].merge(required),
            IrNode::External(slot, _) => self.externals[*slot].merge(required),
            IrNode::Chain(head, suffixes) => self.analyze_chain(head, suffixes, required, context)?,
            IrNode::Let(lets, value) => {
                self.analyze_node(value, required, context).and_then(|()| self.analyze_lets(lets, context))?
            }
            IrNode::If(branches, otherwise) => {
                self.analyze_all(branches.iter().map(|(condition, _)| condition), &Projection::shallow(), context)?;
                self.analyze_all(branches.iter().map(|(_, value)| value).chain([&**otherwise]), required, context)?;
            }
            IrNode::Pipe(stages) => self.analyze_pipe(stages, required, context)?,
            IrNode::Logic(_, operands) => self.analyze_all(operands, &Projection::shallow(), context)?,
            IrNode::Compare(left, operation) => {
                let operands = [&**left, &operation.right];
                let is_scalar = |operand: &&IrNode| {
                    !matches!(operand.as_constant(), None | Some(JsonValue::Array(_) | JsonValue::Object(_)))
                };
                let is_deep = matches!(operation.operator, Operator::Equal | Operator::NotEqual)
                    && !operands.iter().any(is_scalar);
                self.analyze_all(operands, &if is_deep { Projection::full() } else { Projection::empty() }, context)?;
            }
            IrNode::Arithmetic(first, operations) => {
                // Only `+` accepts containers, and it may serialize them.
                let is_deep = operations.iter().any(|operation| operation.operator == Operator::Add);
                let operands = operations.iter().map(|operation| &operation.right).chain([&**first]);
                self.analyze_all(operands, &if is_deep { Projection::full() } else { Projection::empty() }, context)?;
            }
            IrNode::Array(items, _) => self.analyze_all(items, &get_element_projection(required), context)?,
            IrNode::Object(object) => self.analyze_object(object, required, context)?,
            IrNode::For(ir_loop) if ir_loop.key.is_some() => {
                self.analyze_loop(ir_loop, &with_emptiness_check(merge_members(required)), context)?
            }
            IrNode::For(ir_loop) => self.analyze_loop(ir_loop, &get_element_projection(required), context)?,
            IrNode::GroupBy(ir_loop) => self.analyze_loop(ir_loop, &Projection::full(), context)?,
            IrNode::Fallback(candidates) => {
                self.analyze_all(candidates, &with_emptiness_check(required.clone()), context)?
            }
            IrNode::Builtin(call) => self.analyze_builtin(call, required, context)?,
            IrNode::Call(function, arguments, _) => self.analyze_call(*function, arguments, required, context)?,
            IrNode::Module(module, argument, _) => {
                let required = self.analyze_module(*module, required)?;
                self.analyze_node(argument, &required, context)?;
            }
        }
        self.depth -= 1;
        Some(())
    }

    fn analyze_chain(
        &mut self,
        head: &IrNode,
        suffixes: &[IrSuffix],
        required: &Projection,
        context: &mut ContextProjection,
    ) -> Option<()> {
        if suffixes.len() > MAX_DEPTH {
            return None;
        }
        let mut required = required.clone();
        for suffix in suffixes.iter().rev() {
            required = match suffix {
                IrSuffix::Key(key) => Projection::key(key, required),
                IrSuffix::Index(index, _) => {
                    self.analyze_node(index, &Projection::empty(), context)?;
                    Projection::elements(required)
                }
                IrSuffix::Slice(from, to, _) => {
                    self.analyze_all(to.iter().chain([from]), &Projection::empty(), context)?;
                    Projection::elements(get_element_projection(&required))
                }
            };
        }
        self.analyze_node(head, &required, context)
    }

    fn analyze_pipe(
        &mut self,
        stages: &[IrNode],
        required: &Projection,
        context: &mut ContextProjection,
    ) -> Option<()> {
        let mut required = required.clone();
        for stage in stages[1..].iter().rev() {
            let mut piped = None;
            self.analyze_node(stage, &required, &mut piped)?;
            required = piped.unwrap_or_default();
        }
        self.analyze_node(&stages[0], &required, context)
    }

    fn analyze_object(
        &mut self,
        object: &IrObject,
        required: &Projection,
        context: &mut ContextProjection,
    ) -> Option<()> {
        for (key, value) in &object.pairs {
            let member_required = match key.as_constant() {
                Some(JsonValue::String(key)) => required.get_member(key).cloned().unwrap_or_default(),
                _ => merge_members(required),
            };
            self.analyze_node(key, &Projection::empty(), context)?;
            self.analyze_node(value, &with_emptiness_check(member_required), context)?;
        }
        if let Some(matcher) = &object.matcher {
            let mut member = None;
            self.analyze_node(&matcher.value, &merge_members(required), &mut member)?;
            let copied = Projection::members(member.unwrap_or_default());
            let copied = matcher.excluded.iter().fold(copied, |copied, key| copied.with_key(key, Projection::empty()));
            merge_into(context, &matcher.path.iter().rev().fold(copied, |inner, key| Projection::key(key, inner)));
        }
        Some(())
    }

    fn analyze_loop(
        &mut self,
        ir_loop: &IrLoop,
        value_required: &Projection,
        context: &mut ContextProjection,
    ) -> Option<()> {
        let mut item = None;
        self.analyze_node(&ir_loop.value, value_required, &mut item)?;
        self.analyze_all(&ir_loop.key, &Projection::full(), &mut item)?;
        self.analyze_all(&ir_loop.filter, &Projection::shallow(), &mut item)?;
        self.analyze_lets(&ir_loop.lets, &mut item)?;
        let item = item.unwrap_or_default();
        let mut sequence = Projection::members(item.get_member("value").cloned().unwrap_or_default());
        sequence.merge(&Projection::elements(item));
        self.analyze_node(&ir_loop.sequence, &sequence, context)
    }

    fn analyze_builtin(
        &mut self,
        call: &BuiltinCall,
        required: &Projection,
        context: &mut ContextProjection,
    ) -> Option<()> {
        for (index, argument) in call.arguments.iter().enumerate() {
            let required = match (call.builtin.usage, index) {
                (ArgumentUsage::Type, _) => Projection::empty(),
                (ArgumentUsage::Size, _) => Projection::shallow(),
                (ArgumentUsage::Member, 0) => match call.arguments[1].as_constant() {
                    Some(JsonValue::String(key)) => Projection::key(key, required.clone()),
                    _ => Projection::members(required.clone()),
                },
                _ => Projection::full(),
            };
            self.analyze_node(argument, &required, context)?;
        }
        Some(())
    }

    /// The first recursive call is analyzed for a full result. Deeper ones require their arguments in full.
    fn analyze_call(
        &mut self,
        function: usize,
        arguments: &[IrNode],
        required: &Projection,
        context: &mut ContextProjection,
    ) -> Option<()> {
        let (body, full) = (&self.code.functions[function], Projection::full());
        let active_calls = self.active_calls[function];
        if active_calls >= MAX_ACTIVE_CALLS {
            if active_calls != CHECKING_CONTEXT && self.reads_context(function)? {
                merge_into(context, &full);
            }
            return self.analyze_all(arguments, &full, context);
        }
        self.active_calls[function] += 1;
        let slots = self.analyze_body(body, if active_calls == 0 { required } else { &full }, context)?;
        self.active_calls[function] -= 1;
        arguments.iter().zip(slots).try_for_each(|(argument, required)| self.analyze_node(argument, &required, context))
    }

    /// Whether `function`, or one that it calls, reads its caller's `.`.
    fn reads_context(&mut self, function: usize) -> Option<bool> {
        // Recursive calls are skipped during this check: they read `.` only if this call does.
        let active_calls = replace(&mut self.active_calls[function], CHECKING_CONTEXT);
        let mut context = None;
        self.analyze_body(&self.code.functions[function], &Projection::full(), &mut context)?;
        self.active_calls[function] = active_calls;
        Some(context.is_some())
    }
}
