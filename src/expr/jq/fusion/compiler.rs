//! Compiles jq terms to fused nodes. Each `compile_*` method returns `None` if its term cannot be fused.

use std::collections::HashSet;
use std::mem::{replace, take};
use std::sync::Arc;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::{Opt, Part};

use super::super::syntax::{JqTerm, as_string_literal, get_term_offset};
use super::calls::build_builtin_call;
use super::{AssignmentOperator, FusedCallee, FusedNode, FusedOperator};

/// Bounds compile time per script, since the children of a term that cannot be fused are visited again.
const MAX_TERM_VISITS: usize = 500_000;

/// How many results a node can yield.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cardinality {
    One,
    AtMostOne,
    Many,
}

pub(super) type NodeWithCardinality = (FusedNode, Cardinality);

pub struct FusedTerm<'s> {
    pub node: FusedNode,
    pub cardinality: Cardinality,
    /// The variables that `node` reads but does not bind, in the order in which it expects their values.
    pub free_variables: Vec<&'s str>,
}

/// A `def` or a filter parameter of the script.
pub struct JqDefinition<'s> {
    name: &'s str,
    arity: usize,
    /// `None` if calls to it cannot be fused.
    pub(super) body: Option<Arc<FusedNode>>,
}

pub struct FusionCompiler<'s> {
    source: &'s str,
    /// The definitions in scope, innermost last.
    pub definitions: Vec<JqDefinition<'s>>,
    local_variables: Vec<&'s str>,
    free_variables: Vec<&'s str>,
    remaining_visits: usize,
    /// The byte offset in `source` of the last visited term that has one.
    offset: usize,
}

impl<'s> FusionCompiler<'s> {
    /// If `is_enabled` is false, the compiler fuses nothing and only tracks the definitions in scope.
    pub fn new(source: &'s str, is_enabled: bool) -> Self {
        Self {
            source,
            definitions: Vec::new(),
            local_variables: Vec::new(),
            free_variables: Vec::new(),
            remaining_visits: if is_enabled { MAX_TERM_VISITS } else { 0 },
            offset: 0,
        }
    }

    /// Compiles `term` in a new variable scope, whose first free variables are `parameters`.
    pub fn compile(&mut self, term: &JqTerm<'s>, parameters: Vec<&'s str>) -> Option<FusedTerm<'s>> {
        let saved_local_variables = take(&mut self.local_variables);
        let saved_free_variables = replace(&mut self.free_variables, parameters);
        let definition_count = self.definitions.len();
        let compiled = self.compile_term(term);
        self.local_variables = saved_local_variables;
        let free_variables = replace(&mut self.free_variables, saved_free_variables);
        self.definitions.truncate(definition_count);
        compiled.map(|(node, cardinality)| FusedTerm { node, cardinality, free_variables })
    }

    pub fn is_defined(&self, name: &str, arity: usize) -> bool {
        self.find_definition(name, arity).is_some()
    }

    pub(super) fn find_definition(&self, name: &str, arity: usize) -> Option<&JqDefinition<'s>> {
        self.definitions.iter().rfind(|definition| definition.arity == arity && definition.name == name)
    }

    /// Brings `name` into scope without a body, so calls to it are not fused.
    pub fn declare_filter(&mut self, name: &'s str, arity: usize) {
        self.definitions.push(JqDefinition { name, arity, body: None });
    }

    /// Brings `def` into scope. Calls to it are fused if its body fuses, has one result, is not recursive,
    /// and has no free variables other than its `$` parameters.
    pub fn add_definition(&mut self, def: &Def<&'s str>) {
        self.declare_filter(def.name, def.args.len());
        if def.args.iter().all(|parameter| parameter.starts_with('$')) {
            let body = self
                .compile(&def.body, def.args.clone())
                .filter(|body| body.cardinality == Cardinality::One && body.free_variables.len() == def.args.len());
            if let Some(definition) = self.definitions.last_mut() {
                definition.body = body.map(|body| Arc::new(body.node));
            }
        }
    }

    fn update_offset(&mut self, term: &JqTerm<'s>) -> usize {
        self.offset = get_term_offset(term, self.source).unwrap_or(self.offset);
        self.offset
    }

    fn compile_bounded(&mut self, term: &JqTerm<'s>, max_cardinality: Cardinality) -> Option<NodeWithCardinality> {
        self.compile_term(term).filter(|(_, cardinality)| *cardinality <= max_cardinality)
    }

    /// Compiles a `term` that must have exactly one result.
    pub(super) fn compile_single(&mut self, term: &JqTerm<'s>) -> Option<FusedNode> {
        Some(self.compile_bounded(term, Cardinality::One)?.0)
    }

    /// Compiles a `term` that may have any number of results.
    pub(super) fn compile_stream(&mut self, term: &JqTerm<'s>) -> Option<FusedNode> {
        Some(self.compile_term(term)?.0)
    }

    fn compile_with_variable(&mut self, name: &'s str, term: &JqTerm<'s>) -> Option<NodeWithCardinality> {
        self.local_variables.push(name);
        let compiled = self.compile_term(term);
        self.local_variables.pop();
        compiled
    }

    fn compile_term(&mut self, term: &JqTerm<'s>) -> Option<NodeWithCardinality> {
        self.remaining_visits = self.remaining_visits.checked_sub(1)?;
        let offset = self.update_offset(term);
        let node = match term {
            Term::Id => FusedNode::Identity,
            Term::Num(digits) => digits.parse().map_or_else(|_| FusedNode::Number((*digits).into()), FusedNode::Int),
            Term::Str(format, parts) => as_string_literal(term)
                .map(|text| FusedNode::Str(text.into()))
                .or_else(|| self.compile_interpolation(*format, parts))?,
            Term::Arr(None) => FusedNode::Array(EMPTY.into()),
            Term::Arr(Some(items)) => FusedNode::Array(self.compile_stream(items)?.into()),
            Term::Obj(members) => self.compile_object(members, offset)?,
            Term::Neg(operand) => {
                let callee = FusedCallee::Builtin(|value, _| -value);
                build_pipe(self.compile_single(operand)?, FusedNode::Call { callee, arguments: Vec::new(), offset })
            }
            Term::Var(name) => self.compile_variable(name)?,
            Term::Fold("reduce", source, Pattern::Var(name), arguments) if arguments.len() == 2 => {
                let (update, _) = self
                    .compile_with_variable(name, &arguments[1])
                    .filter(|(_, cardinality)| *cardinality == Cardinality::One)?;
                FusedNode::Reduce([self.compile_stream(source)?, self.compile_single(&arguments[0])?, update].into())
            }
            Term::BinOp(left, operator, right) => return self.compile_binary_op(left, operator, right),
            Term::Path(base, path) => {
                return path.0.iter().try_fold(self.compile_term(base)?, |(base, cardinality), (part, opt)| {
                    self.compile_path_step(base, cardinality, part, matches!(opt, Opt::Optional))
                });
            }
            Term::Call(name, arguments) => return self.compile_call(name, arguments, offset),
            Term::IfThenElse(branches, otherwise) => return self.compile_if(branches, otherwise.as_deref()),
            Term::TryCatch(body, handler) => return self.compile_try(body, handler.as_deref()),
            Term::Def(defs, body) => {
                let definition_count = self.definitions.len();
                defs.iter().for_each(|def| self.add_definition(def));
                let compiled = self.compile_term(body);
                self.definitions.truncate(definition_count);
                return compiled;
            }
            Term::Recurse | Term::Label(..) | Term::Break(_) | Term::Fold(..) => return None,
        };
        Some((node, Cardinality::One))
    }

    fn compile_variable(&mut self, name: &'s str) -> Option<FusedNode> {
        if let Some(index) = self.local_variables.iter().rev().position(|variable| *variable == name) {
            return Some(FusedNode::LocalVariable(index));
        }
        if !self.free_variables.contains(&name) {
            self.free_variables.push(name);
        }
        let index = self.free_variables.iter().rposition(|variable| *variable == name);
        index.filter(|_| name != "$__loc__").map(FusedNode::FreeVariable)
    }

    fn compile_interpolation(
        &mut self,
        format: Option<&'s str>,
        parts: &[StrPart<&'s str, JqTerm<'s>>],
    ) -> Option<FusedNode> {
        let offset = self.offset;
        let mut nodes = Vec::new();
        for part in parts {
            nodes.push(match part {
                StrPart::Str(text) => FusedNode::Str((*text).into()),
                StrPart::Char(character) => FusedNode::Str((*character).into()),
                StrPart::Term(term) => {
                    let formatter = match format {
                        Some(format) => self.compile_single(&Term::Call(format, Vec::new()))?,
                        None => build_builtin_call("tostring", Vec::new(), offset)?,
                    };
                    build_pipe(self.compile_single(term)?, formatter)
                }
            });
        }
        let operator = FusedOperator::Math(Math::Add);
        let concatenate = |left, right| FusedNode::Binary { operator, operands: [left, right].into(), offset };
        // Each part deepens the tree by one level, and evaluation recurses over it.
        nodes.into_iter().reduce(concatenate).filter(|_| parts.len() < 1000)
    }

    fn compile_object(&mut self, terms: &[(JqTerm<'s>, Option<JqTerm<'s>>)], offset: usize) -> Option<FusedNode> {
        let mut members = Vec::new();
        for member in terms {
            members.push(match member {
                (key, Some(value)) => [self.compile_single(key)?, self.compile_single(value)?],
                (Term::Var(name), None) => [FusedNode::Str(name[1..].into()), self.compile_variable(name)?],
                (key, None) => [
                    self.compile_single(key)?,
                    build_index(FusedNode::Identity, self.compile_single(key)?, self.offset),
                ],
            });
        }
        let mut keys = HashSet::new();
        let has_distinct_keys = members.iter().all(|[key, _]| matches!(key, FusedNode::Str(key) if keys.insert(key)));
        Some(FusedNode::Object { members, has_distinct_keys, offset })
    }

    fn compile_if(
        &mut self,
        branches: &[(JqTerm<'s>, JqTerm<'s>)],
        otherwise: Option<&JqTerm<'s>>,
    ) -> Option<NodeWithCardinality> {
        let else_branch = self.compile_term(otherwise.unwrap_or(&Term::Id))?;
        branches.iter().try_rfold(else_branch, |(otherwise, else_cardinality), (condition, then)| {
            let (condition, (then, then_cardinality)) = (self.compile_single(condition)?, self.compile_term(then)?);
            Some((FusedNode::If([condition, then, otherwise].into()), then_cardinality.max(else_cardinality)))
        })
    }

    fn compile_try(&mut self, body: &JqTerm<'s>, handler: Option<&JqTerm<'s>>) -> Option<NodeWithCardinality> {
        let (body, body_cardinality) = self.compile_bounded(body, Cardinality::AtMostOne)?;
        let Some(handler) = handler else {
            return Some((build_optional(body), Cardinality::AtMostOne));
        };
        let (handler, handler_cardinality) = self.compile_term(handler)?;
        let handler = build_pipe(build_builtin_call("_unwrap_error", Vec::new(), 0)?, handler);
        Some((FusedNode::Try([body, handler].into()), body_cardinality.max(handler_cardinality)))
    }

    fn compile_binary_op(
        &mut self,
        left: &JqTerm<'s>,
        operator: &BinaryOp<&'s str>,
        right: &JqTerm<'s>,
    ) -> Option<NodeWithCardinality> {
        let offset = self.offset;
        let build_binary = |operator, operands| FusedNode::Binary { operator, operands, offset };
        let node = match operator {
            BinaryOp::Pipe(None) => {
                let (left, left_cardinality) = self.compile_term(left)?;
                let (right, right_cardinality) = self.compile_term(right)?;
                return Some((build_pipe(left, right), left_cardinality.max(right_cardinality)));
            }
            BinaryOp::Pipe(Some(Pattern::Var(name))) => {
                let value = self.compile_single(left)?;
                let (body, cardinality) = self.compile_with_variable(name, right)?;
                return Some((FusedNode::Bind([value, body].into()), cardinality));
            }
            BinaryOp::Pipe(Some(_)) => return None,
            BinaryOp::Comma => {
                let mut nodes = match self.compile_stream(left)? {
                    FusedNode::Sequence(nodes) => nodes,
                    node => vec![node],
                };
                nodes.push(self.compile_stream(right)?);
                return Some((FusedNode::Sequence(nodes), Cardinality::Many));
            }
            BinaryOp::Alt => {
                let (left, _) = self.compile_bounded(left, Cardinality::AtMostOne)?;
                let (right, cardinality) = self.compile_term(right)?;
                return Some((FusedNode::Alternative([left, right].into()), cardinality));
            }
            BinaryOp::Or => FusedNode::Logical { is_or: true, operands: self.compile_operands(left, right)? },
            BinaryOp::And => FusedNode::Logical { is_or: false, operands: self.compile_operands(left, right)? },
            BinaryOp::Math(math) => build_binary(FusedOperator::Math(*math), self.compile_operands(left, right)?),
            BinaryOp::Cmp(comparison) => {
                build_binary(FusedOperator::Compare(*comparison), self.compile_operands(left, right)?)
            }
            BinaryOp::Assign => self.compile_assignment(AssignmentOperator::Set, left, right)?,
            BinaryOp::Update => self.compile_assignment(AssignmentOperator::Update, left, right)?,
            BinaryOp::UpdateMath(math) => self.compile_assignment(AssignmentOperator::Math(*math), left, right)?,
            BinaryOp::UpdateAlt => self.compile_assignment(AssignmentOperator::Alternative, left, right)?,
        };
        Some((node, Cardinality::One))
    }

    fn compile_operands(&mut self, left: &JqTerm<'s>, right: &JqTerm<'s>) -> Option<Box<[FusedNode; 2]>> {
        Some([self.compile_single(left)?, self.compile_single(right)?].into())
    }

    fn compile_assignment(
        &mut self,
        operator: AssignmentOperator,
        left: &JqTerm<'s>,
        right: &JqTerm<'s>,
    ) -> Option<FusedNode> {
        let offset = self.update_offset(left);
        let keys = self.compile_path_keys(left)?;
        Some(FusedNode::Assign { operator, keys, right: self.compile_single(right)?.into(), offset })
    }

    /// Compiles the keys of a path such as `.a[$i].b`.
    pub(super) fn compile_path_keys(&mut self, term: &JqTerm<'s>) -> Option<Vec<FusedNode>> {
        let Term::Path(base, path) = term else {
            return None;
        };
        let keys = path.0.iter().map(|step| match (&**base, step) {
            (Term::Id, (Part::Index(key), Opt::Essential)) => self.compile_single(key),
            _ => None,
        });
        keys.collect()
    }

    /// Appends the path step `part` to `base`, which has `cardinality`. `is_optional` is true for a step with `?`.
    fn compile_path_step(
        &mut self,
        base: FusedNode,
        cardinality: Cardinality,
        part: &Part<JqTerm<'s>>,
        is_optional: bool,
    ) -> Option<NodeWithCardinality> {
        let has_single_result = cardinality == Cardinality::One && !is_optional;
        match part {
            Part::Range(None, None) => {
                let step = FusedNode::Iterate { offset: (!is_optional).then_some(self.offset) };
                Some((build_pipe(base, step), Cardinality::Many))
            }
            Part::Index(key) => match self.compile_single(key)? {
                key if has_single_result => Some((build_index(base, key, self.offset), cardinality)),
                // A key is evaluated on the input of the whole path, so `base | .[key]` needs a literal key.
                key @ (FusedNode::Str(_) | FusedNode::Int(_)) => {
                    let step = build_index(FusedNode::Identity, key, self.offset);
                    let step = if is_optional { build_optional(step) } else { step };
                    Some((build_pipe(base, step), cardinality.max(Cardinality::AtMostOne)))
                }
                _ => None,
            },
            Part::Range(start, end) => {
                let mut compile_bound = |bound: &Option<JqTerm<'s>>| {
                    bound.as_ref().map_or(Some(FusedNode::Null), |bound| self.compile_single(bound))
                };
                let arguments = vec![base, compile_bound(start)?, compile_bound(end)?];
                let callee = FusedCallee::Builtin(|_, args| args[0].slice(&args[1], &args[2]));
                has_single_result.then_some((FusedNode::Call { callee, arguments, offset: self.offset }, cardinality))
            }
        }
    }
}

/// jq's `empty`.
pub(super) const EMPTY: FusedNode = FusedNode::Sequence(Vec::new());

pub(super) fn build_pipe(left: FusedNode, right: FusedNode) -> FusedNode {
    match left {
        FusedNode::Identity => right,
        _ => FusedNode::Pipe([left, right].into()),
    }
}

/// Builds `node?`.
fn build_optional(node: FusedNode) -> FusedNode {
    FusedNode::Try([node, EMPTY].into())
}

/// Builds `base[key]`, and merges consecutive string keys into one node.
fn build_index(base: FusedNode, key: FusedNode, offset: usize) -> FusedNode {
    match (base, key) {
        (FusedNode::FieldPath { base, mut names, offset }, FusedNode::Str(name)) => {
            names.push(name);
            FusedNode::FieldPath { base, names, offset }
        }
        (base, FusedNode::Str(name)) => FusedNode::FieldPath { base: base.into(), names: vec![name], offset },
        (base, key) => FusedNode::Binary { operator: FusedOperator::Index, operands: [base, key].into(), offset },
    }
}
