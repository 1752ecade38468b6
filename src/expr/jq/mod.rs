//! jq support, based on jaq's parser, interpreter and standard library.
//!
//! A custom value type charges for its allocations and follows jq's semantics. Compiling and evaluating
//! need a stack of [`crate::model::STACK_BYTES`].

mod access;
mod builtins;
mod convert;
mod error;
mod fusion;
mod interpreter;
mod object;
mod operators;
mod projection;
mod rewrite;
mod syntax;
mod traits;
mod value;

use std::fmt;

use bumpalo::collections::Vec as ArenaVec;
use jaq_core::load::Arena;
use jslt::json::{JsonValue, Projection};

use super::EvalContext;
use super::compile_error::ScriptCompileError;
use super::limiter::{self, ScriptRuntimeError};
use fusion::{EarlyExit, FusedNode, FusionCompiler, StreamResult, VariableScope};
use rewrite::TermRewriter;
use value::JqValue;

/// A compiled jq script. It can be shared between threads.
pub struct JqProgram {
    source: String,
    body: ProgramBody,
    projection: Projection,
    /// The external variables, in the order in which `body` expects their values.
    variables: Vec<ExternalVariable>,
}

enum ProgramBody {
    /// The entire script is fused.
    Fused(FusedNode),
    /// jaq runs `filter`, which calls `fused_nodes` by index.
    Jaq { filter: interpreter::JaqFilter, fused_nodes: Vec<FusedNode> },
}

struct ExternalVariable {
    name: String,
    /// The index of its value in `EvalContext::variables`.
    index: usize,
    projection: Option<Projection>,
}

impl JqProgram {
    /// `variables` are the names that the script may read, without `$`.
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, ScriptCompileError> {
        Self::compile_with_fusion(source, variables, true)
    }

    /// Tests set `is_fusion_enabled` to false to compare the two interpreters.
    fn compile_with_fusion(
        source: &str,
        variables: &[&str],
        is_fusion_enabled: bool,
    ) -> Result<Self, ScriptCompileError> {
        let arena = Arena::default();
        let names: Vec<&str> = variables.iter().map(|name| arena.alloc(format!("${name}")).as_str()).collect();
        let mut script = syntax::parse(source)?;
        let (projection, variable_projections) = projection::analyze(&script, &names);
        let fused_script = FusionCompiler::new(source, is_fusion_enabled).compile(&script, Vec::new());

        // jaq also compiles an entirely fused script, because that reports undefined names.
        let mut rewriter = TermRewriter::new(source, &arena, is_fusion_enabled && fused_script.is_none());
        rewriter.rewrite(&mut script, false);
        let TermRewriter { fused_nodes, names: mut script_names, regex_error, .. } = rewriter;
        script_names.extend(names.iter().map(|name| (*name, 0)));
        let filter = interpreter::compile(script, &names, &arena)
            .map_err(|(name, undefined)| syntax::build_undefined_error(source, name, &undefined, &script_names))?;
        regex_error.map_or(Ok(()), Err)?;

        let (body, free_variables) = match fused_script {
            Some(fused) => (ProgramBody::Fused(fused.node), fused.free_variables),
            None => (ProgramBody::Jaq { filter, fused_nodes }, names.clone()),
        };
        let variables = free_variables
            .iter()
            .filter_map(|variable| names.iter().rposition(|name| name == variable))
            .map(|index| ExternalVariable {
                name: variables[index].into(),
                index,
                projection: variable_projections[index].clone(),
            })
            .collect();
        Ok(Self { source: source.into(), body, projection, variables })
    }

    /// The parts of the input that the script can read.
    pub fn projection(&self) -> &Projection {
        &self.projection
    }

    /// The parts of the variable `name` that the script can read, or `None` if it is unused.
    pub fn variable_projection(&self, name: &str) -> Option<&Projection> {
        self.variables.iter().find(|variable| variable.name == name)?.projection.as_ref()
    }

    /// Whether the first result is neither `false` nor `null`. Later results are not computed.
    pub fn matches(&self, input: JsonValue, context: &EvalContext) -> Result<bool, Box<ScriptRuntimeError>> {
        let mut is_match = false;
        self.for_each_result(input, context, &mut |result| {
            is_match = result.is_true();
            Err(EarlyExit::Stop)
        })?;
        Ok(is_match)
    }

    pub fn evaluate<'a>(
        &self,
        input: JsonValue,
        context: &EvalContext<'a>,
    ) -> Result<&'a [JsonValue<'a>], Box<ScriptRuntimeError>> {
        let mut results = ArenaVec::new_in(context.arena);
        self.for_each_result(input, context, &mut |result| {
            // The vector grows by doubling, and the arena does not free its old buffers.
            limiter::charge_memory(4 * size_of::<JsonValue>());
            results.push(convert::to_json_value(&result, context.arena)?);
            Ok(())
        })?;
        Ok(results.into_bump_slice())
    }

    fn for_each_result(
        &self,
        input: JsonValue,
        context: &EvalContext,
        emit: &mut dyn FnMut(JqValue) -> StreamResult,
    ) -> Result<(), Box<ScriptRuntimeError>> {
        limiter::run_with_limits(context.limits, || {
            let input = convert::from_json_value(&input, &self.projection);
            let variables = self.variables.iter().map(|variable| {
                let value = context.variables.get(variable.index).zip(variable.projection.as_ref());
                value.map(|(value, projection)| convert::from_json_value(value, projection)).unwrap_or_default()
            });
            let result = match &self.body {
                ProgramBody::Fused(node) => {
                    node.for_each_result(input, &VariableScope::Free(&variables.collect::<Vec<_>>()), emit)
                }
                ProgramBody::Jaq { filter, fused_nodes } => {
                    interpreter::run(filter, fused_nodes, variables, input).try_for_each(|result| emit(result?))
                }
            };
            fusion::ignore_stop(result).map_err(|error| error::to_runtime_error(error, &self.source))
        })
    }
}

impl fmt::Debug for JqProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JqProgram").field(&self.source).finish()
    }
}

#[cfg(test)]
mod tests;
