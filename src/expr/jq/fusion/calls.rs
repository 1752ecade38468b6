//! Compiles calls to the script's definitions and to built-ins, and inlines `select`, `map` and similar filters.

use jaq_core::load::parse::{BinaryOp, Term};

use super::super::builtins::{self, MAX_ARITY};
use super::super::syntax::{JqTerm, as_string_literal};
use super::compiler::{Cardinality, EMPTY, FusionCompiler, NodeWithCardinality, build_pipe};
use super::{FusedCallee, FusedNode, jaq_bridge};

pub(super) fn build_builtin_call(name: &str, arguments: Vec<FusedNode>, offset: usize) -> Option<FusedNode> {
    let callee = FusedCallee::Builtin(builtins::find(name, arguments.len())?.function);
    Some(FusedNode::Call { callee, arguments, offset })
}

impl<'s> FusionCompiler<'s> {
    pub(super) fn compile_call(
        &mut self,
        name: &str,
        arguments: &[JqTerm<'s>],
        offset: usize,
    ) -> Option<NodeWithCardinality> {
        if let Some(definition) = self.find_definition(name, arguments.len()) {
            let callee = FusedCallee::Definition(definition.body.clone()?);
            let arguments = self.compile_arguments(arguments)?;
            return Some((FusedNode::Call { callee, arguments, offset }, Cardinality::One));
        }
        let node = match (name, arguments) {
            ("empty", []) => return Some((EMPTY, Cardinality::AtMostOne)),
            ("select", [condition]) => {
                let node = FusedNode::If([self.compile_single(condition)?, FusedNode::Identity, EMPTY].into());
                return Some((node, Cardinality::AtMostOne));
            }
            ("null", []) => FusedNode::Null,
            ("true" | "false", []) => FusedNode::Bool(name == "true"),
            ("map", [mapper]) => FusedNode::Array(self.compile_for_each_child(mapper, offset)?),
            ("with_entries", [mapper]) => {
                let mapped = FusedNode::Array(self.compile_for_each_child(mapper, offset)?);
                let entries = build_pipe(build_builtin_call("to_entries", Vec::new(), offset)?, mapped);
                build_pipe(entries, build_builtin_call("from_entries", Vec::new(), offset)?)
            }
            ("add", [items]) => {
                let array = FusedNode::Array(self.compile_stream(items)?.into());
                build_pipe(array, build_builtin_call("add", Vec::new(), offset)?)
            }
            ("any" | "all", [condition]) => {
                let conditions = self.compile_for_each_child(condition, offset)?;
                FusedNode::Quantifier { is_any: name == "any", conditions }
            }
            ("any" | "all", [items, condition]) => {
                let conditions = build_pipe(self.compile_stream(items)?, self.compile_stream(condition)?).into();
                FusedNode::Quantifier { is_any: name == "any", conditions }
            }
            ("del", [target]) => {
                let mut paths = Vec::new();
                self.compile_paths(target, &mut paths)?;
                build_builtin_call("delpaths", vec![FusedNode::Array(FusedNode::Sequence(paths).into())], offset)?
            }
            ("error", [text]) if as_string_literal(text).is_some() => {
                build_builtin_call("_error_literal", self.compile_arguments(arguments)?, offset)?
            }
            ("sub" | "gsub", [_, replacement] | [_, replacement, _]) if as_string_literal(replacement).is_some() => {
                let mut arguments = self.compile_arguments(arguments)?;
                arguments.resize_with(3, || FusedNode::Null);
                build_builtin_call(&format!("_{name}"), arguments, offset)?
            }
            _ => {
                let callee = match builtins::find(name, arguments.len()) {
                    Some(builtin) => FusedCallee::Builtin(builtin.function),
                    None => FusedCallee::Jaq(jaq_bridge::find_single_result_filter(name, arguments.len())?),
                };
                FusedNode::Call { callee, arguments: self.compile_arguments(arguments)?, offset }
            }
        };
        Some((node, Cardinality::One))
    }

    fn compile_arguments(&mut self, arguments: &[JqTerm<'s>]) -> Option<Vec<FusedNode>> {
        if arguments.len() > MAX_ARITY {
            return None;
        }
        arguments.iter().map(|argument| self.compile_single(argument)).collect()
    }

    /// Compiles `.[] | term`.
    fn compile_for_each_child(&mut self, term: &JqTerm<'s>, offset: usize) -> Option<Box<FusedNode>> {
        Some(build_pipe(FusedNode::Iterate { offset: Some(offset) }, self.compile_stream(term)?).into())
    }

    /// For each path in a `term` such as `.a, .b.c`, adds a node to `paths` that yields the array of its keys.
    fn compile_paths(&mut self, term: &JqTerm<'s>, paths: &mut Vec<FusedNode>) -> Option<()> {
        if let Term::BinOp(left, BinaryOp::Comma, right) = term {
            self.compile_paths(left, paths)?;
            return self.compile_paths(right, paths);
        }
        // The value is evaluated and discarded, so that the node fails wherever `path(…)` would.
        let (value, keys) = (self.compile_single(term)?, self.compile_path_keys(term)?);
        paths.push(FusedNode::Call {
            callee: FusedCallee::Builtin(|_, args| Ok(args[1].clone())),
            arguments: vec![value, FusedNode::Array(FusedNode::Sequence(keys).into())],
            offset: 0,
        });
        Some(())
    }
}
