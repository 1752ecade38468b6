//! Lowers the expressions of one body: resolves variables and folds constants.

use std::collections::HashMap;

use super::{Binding, FileScope, JsltCompiler, suggest_name};
use crate::ir::{ConstantStr, IrBody, IrNode, IrOperation, IrSuffix, UndefinedVariable};
use crate::json::JsonValue;
use crate::syntax::{
    self, BlockExpr, CompileResult, Expr, ExprKind, FunctionDef, LetBinding, Operator, SourceSpan, SpannedError,
    SpannedText,
};

/// The key path from `.` to the object that `*` would copy, or the context in which `*` is invalid.
pub(super) type MatcherPath = Result<Vec<ConstantStr>, &'static str>;

pub(super) struct BodyLowerer<'l, 'o> {
    pub compiler: &'l mut JsltCompiler<'o>,
    pub file: &'l mut FileScope,
    /// Lexical scopes, innermost last.
    scopes: Vec<HashMap<String, Binding>>,
    frame_size: usize,
    /// The step cost accumulated so far.
    pub step_cost: usize,
    pub matcher_path: MatcherPath,
}

pub(super) fn build_redefinition_error(name: &SpannedText) -> Box<SpannedError> {
    name.span.error(format!("`${}` is already defined in this scope", name.text))
}

impl<'l, 'o> BodyLowerer<'l, 'o> {
    pub fn new(compiler: &'l mut JsltCompiler<'o>, file: &'l mut FileScope) -> Self {
        Self { compiler, file, scopes: Vec::new(), frame_size: 0, step_cost: 0, matcher_path: Ok(Vec::new()) }
    }

    pub fn lower_body(mut self, expr: &Expr) -> CompileResult<IrBody> {
        let value = self.lower_expr(expr)?;
        Ok(IrBody { value, frame_size: self.frame_size, step_cost: self.step_cost })
    }

    pub fn lower_function(mut self, def: &FunctionDef) -> CompileResult<IrBody> {
        self.matcher_path = Err("directly in a function");
        self.scopes.push(HashMap::new());
        for (slot, parameter) in def.parameters.iter().enumerate() {
            self.bind(parameter, Binding::Local(slot))?;
        }
        self.frame_size = def.parameters.len();
        let lets = self.lower_lets(&def.body.lets)?;
        let value = with_lets(lets, self.lower_expr(&def.body.value)?);
        Ok(IrBody { value, frame_size: self.frame_size, step_cost: self.step_cost + 4 })
    }

    pub fn alloc_constant_str(&self, text: &str) -> ConstantStr {
        self.compiler.constants.alloc_str(text)
    }

    fn bind(&mut self, name: &SpannedText, binding: Binding) -> CompileResult<()> {
        let previous = self.scopes.last_mut().and_then(|scope| scope.insert(name.text.clone(), binding));
        previous.map_or(Ok(()), |_| Err(build_redefinition_error(name)))
    }

    fn lower_lets(&mut self, lets: &[LetBinding]) -> CompileResult<Box<[(usize, IrNode)]>> {
        let mut computed = Vec::new();
        for LetBinding { name, value } in lets {
            let value = self.lower_expr(value)?;
            let binding = value.as_constant().map(Binding::Constant).unwrap_or_else(|| {
                computed.push((self.frame_size, value));
                self.frame_size += 1;
                Binding::Local(self.frame_size - 1)
            });
            self.bind(name, binding)?;
        }
        Ok(computed.into())
    }

    /// Lowers `lets`, and then `inner` in their scope.
    pub fn with_scope(
        &mut self,
        lets: &[LetBinding],
        inner: impl FnOnce(&mut Self, Box<[(usize, IrNode)]>) -> CompileResult<IrNode>,
    ) -> CompileResult<IrNode> {
        self.scopes.push(HashMap::new());
        let lets = self.lower_lets(lets)?;
        let node = inner(self, lets);
        self.scopes.pop();
        node
    }

    /// Runs `inner` with `matcher_path` as the matcher path.
    pub fn with_matcher_path<T>(&mut self, matcher_path: MatcherPath, inner: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.matcher_path, matcher_path);
        let lowered = inner(self);
        self.matcher_path = outer;
        lowered
    }

    /// Folds `node` to its value if `is_constant`. A node that fails is kept, so that it fails at run time.
    pub fn fold_constant(&mut self, is_constant: bool, node: IrNode) -> IrNode {
        match is_constant.then(|| self.compiler.constant_evaluator.eval(&node, &JsonValue::Null)) {
            Some(Ok(value)) => IrNode::Constant(value),
            _ => node,
        }
    }

    pub fn lower_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> CompileResult<Box<[IrNode]>> {
        let mut nodes = Vec::new();
        for expr in exprs {
            nodes.push(self.lower_expr(expr)?);
        }
        Ok(nodes.into())
    }

    pub fn lower_expr(&mut self, expr: &Expr) -> CompileResult<IrNode> {
        let step_cost_before = self.step_cost;
        let node = match &*expr.kind {
            ExprKind::Null => Ok(IrNode::default()),
            ExprKind::Bool(flag) => Ok(IrNode::Constant(JsonValue::Bool(*flag))),
            ExprKind::Number(digits) => Ok(IrNode::Constant(self.lower_number(digits))),
            ExprKind::String(text) => Ok(IrNode::Constant(JsonValue::String(self.alloc_constant_str(text)))),
            ExprKind::Dot => Ok(IrNode::Dot),
            ExprKind::Variable(name) => self.lower_variable(name, expr.span),
            ExprKind::Call(name, arguments) => self.lower_call(name, arguments, expr.span),
            ExprKind::Chain(head, suffixes) => self.lower_chain(head, suffixes),
            ExprKind::Array(items) => self.lower_array(items, expr.span),
            ExprKind::Object(object) => self.lower_object(object, expr.span),
            ExprKind::For(comprehension) => self.lower_comprehension(comprehension),
            ExprKind::If(branches, otherwise) => self.lower_conditional(branches, otherwise.as_ref()),
            ExprKind::Operators(first, rest) => self.lower_operators(first, rest),
        }?;
        self.step_cost = 1 + if node.as_constant().is_some() { step_cost_before } else { self.step_cost };
        Ok(node)
    }

    fn lower_number(&self, digits: &str) -> JsonValue<'static> {
        match (digits.parse(), digits.parse::<f64>()) {
            (Ok(integer), _) => JsonValue::Int(integer),
            (_, Ok(decimal)) if decimal.is_finite() && digits.contains(['.', 'e', 'E']) => JsonValue::Float(decimal),
            _ => JsonValue::Number(self.alloc_constant_str(digits)),
        }
    }

    fn lower_variable(&mut self, name: &str, span: SourceSpan) -> CompileResult<IrNode> {
        let scopes = || self.scopes.iter().rev().chain([&self.file.globals]);
        let build_undefined =
            |reason: &str| Box::new(UndefinedVariable { message: format!("`${name}` {reason}"), span });
        match scopes().find_map(|scope| scope.get(name)) {
            Some(Binding::Constant(value)) => return Ok(IrNode::Constant(*value)),
            Some(Binding::Local(slot)) => return Ok(IrNode::Local(*slot)),
            Some(Binding::Global(slot)) => {
                return Ok(IrNode::Global(*slot, build_undefined("is read before its `let` has run")));
            }
            None => {}
        }
        let options = self.compiler.options;
        if let Some(slot) = options.variables.iter().position(|known| *known == name) {
            self.compiler.is_referenced[slot] = true;
            return Ok(IrNode::External(
                slot,
                build_undefined("is not available in a module that is called as a function"),
            ));
        }
        let known = scopes().flat_map(HashMap::keys).map(String::as_str).chain(options.variables.iter().copied());
        let help = suggest_name(name, known).map(|suggestion| format!("did you mean `${suggestion}`?"));
        if options.check_variables {
            return Err(Box::new(SpannedError { span, message: format!("unknown variable `${name}`"), help }));
        }
        Ok(IrNode::Undefined(build_undefined(
            &help.map_or("is not defined".to_owned(), |help| format!("is not defined; {help}")),
        )))
    }

    fn lower_chain(&mut self, head: &Expr, suffixes: &[syntax::SuffixExpr]) -> CompileResult<IrNode> {
        let mut head = self.lower_expr(head)?;
        let mut lowered = Vec::new();
        self.step_cost += suffixes.len();
        for suffix in suffixes {
            let suffix = match suffix {
                syntax::SuffixExpr::Key(key) => IrSuffix::Key(self.alloc_constant_str(key)),
                syntax::SuffixExpr::Index(index) => IrSuffix::Index(self.lower_expr(index)?, index.span),
                syntax::SuffixExpr::Slice(from, to, span) => {
                    let from =
                        from.as_ref().map_or(Ok(IrNode::Constant(JsonValue::Int(0))), |from| self.lower_expr(from))?;
                    IrSuffix::Slice(from, to.as_ref().map(|to| self.lower_expr(to)).transpose()?, *span)
                }
            };
            match (&head, suffix) {
                (IrNode::Dot, IrSuffix::Key(key)) if lowered.is_empty() => head = IrNode::Key(key),
                (IrNode::Constant(value), IrSuffix::Key(key)) if lowered.is_empty() => {
                    head = IrNode::Constant(value.get(key).copied().unwrap_or_default());
                }
                (_, suffix) => lowered.push(suffix),
            }
        }
        Ok(if lowered.is_empty() { head } else { IrNode::Chain(Box::new(head), lowered.into()) })
    }

    fn lower_block(&mut self, block: &BlockExpr) -> CompileResult<IrNode> {
        self.with_scope(&block.lets, |this, lets| Ok(with_lets(lets, this.lower_expr(&block.value)?)))
    }

    fn lower_conditional(
        &mut self,
        branches: &[(Expr, BlockExpr)],
        otherwise: Option<&BlockExpr>,
    ) -> CompileResult<IrNode> {
        let mut lowered = Vec::new();
        for (condition, block) in branches {
            lowered.push((self.lower_expr(condition)?, self.lower_block(block)?));
        }
        let otherwise = otherwise.map(|block| self.lower_block(block)).transpose()?;
        Ok(IrNode::If(lowered.into(), Box::new(otherwise.unwrap_or_default())))
    }

    fn lower_operators(&mut self, first: &Expr, rest: &[(Operator, SourceSpan, Expr)]) -> CompileResult<IrNode> {
        let first_operator = rest[0].0;
        let first = self.lower_expr(first)?;
        let right_operands = rest.iter().map(|(_, _, right)| right);
        let right_operands = match first_operator {
            Operator::Pipe => self.with_matcher_path(Ok(Vec::new()), |this| this.lower_all(right_operands))?,
            _ => self.lower_all(right_operands)?,
        };
        let is_constant = first.as_constant().is_some() && are_all_constant(&right_operands);
        let node = match first_operator {
            Operator::Pipe => IrNode::Pipe([first].into_iter().chain(right_operands).collect()),
            Operator::Or | Operator::And => {
                IrNode::Logic(first_operator == Operator::Or, [first].into_iter().chain(right_operands).collect())
            }
            _ => {
                let operation = |(&(operator, span, _), right)| IrOperation { operator, right, span };
                let mut operations: Vec<_> = rest.iter().zip(right_operands).map(operation).collect();
                match operations.pop_if(|_| first_operator.precedence() == Operator::COMPARISON_PRECEDENCE) {
                    Some(comparison) => IrNode::Compare(Box::new(first), Box::new(comparison)),
                    None => IrNode::Arithmetic(Box::new(first), operations.into()),
                }
            }
        };
        Ok(self.fold_constant(is_constant, node))
    }
}

pub(super) fn are_all_constant(nodes: &[IrNode]) -> bool {
    nodes.iter().all(|node| node.as_constant().is_some())
}

pub(super) fn with_lets(lets: Box<[(usize, IrNode)]>, value: IrNode) -> IrNode {
    if lets.is_empty() { value } else { IrNode::Let(lets, Box::new(value)) }
}
