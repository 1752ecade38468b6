//! Lowers calls: resolves the callee, checks its arity, and precompiles literal patterns.

use std::ops::RangeInclusive;

use super::lower::{BodyLowerer, are_all_constant};
use super::{FunctionRef, Import, suggest_name};
use crate::builtins::{BuiltinImpl, JsltBuiltin, STANDARD_FUNCTIONS};
use crate::ir::{BuiltinCall, IrNode};
use crate::syntax::{CompileResult, Expr, SourceSpan, SpannedError, SpannedText};

#[derive(Clone, Copy)]
enum Callee {
    Function(FunctionRef),
    Module(usize),
    Builtin(&'static JsltBuiltin),
}

impl BodyLowerer<'_, '_> {
    pub(super) fn lower_call(
        &mut self,
        name: &SpannedText,
        arguments: &[Expr],
        span: SourceSpan,
    ) -> CompileResult<IrNode> {
        let callee = match name.text.split_once(':') {
            Some((alias, function)) => self.resolve_qualified(alias, function, name.span)?,
            None => self.resolve_unqualified(name)?,
        };
        let arity = match callee {
            Callee::Function(function) => function.arity..=function.arity,
            Callee::Module(_) => 1..=1,
            Callee::Builtin(builtin) => builtin.arity.clone(),
        };
        if !arity.contains(&arguments.len()) {
            return Err(build_arity_error(name, &arity, arguments.len()));
        }
        Ok(match callee {
            Callee::Function(function) => IrNode::Call(function.index, self.lower_all(arguments)?, span),
            Callee::Module(module) if self.compiler.code.modules[module].body.is_none() => {
                let message = format!("the module `{}` has no expression to run", name.text);
                IrNode::Undefined(Box::new(crate::ir::UndefinedVariable { message, span }))
            }
            Callee::Module(module) => IrNode::Module(module, Box::new(self.lower_expr(&arguments[0])?), span),
            Callee::Builtin(builtin) => return self.lower_builtin(builtin, arguments, span),
        })
    }

    fn lower_builtin(
        &mut self,
        builtin: &'static JsltBuiltin,
        argument_exprs: &[Expr],
        span: SourceSpan,
    ) -> CompileResult<IrNode> {
        match (&builtin.run, argument_exprs) {
            (BuiltinImpl::Fallback, _) => {
                return self.lower_all(argument_exprs).map(IrNode::Fallback);
            }
            (BuiltinImpl::GroupBy, [sequence, key, value]) => {
                return self.lower_loop(IrNode::GroupBy, sequence, &[], None, Some(key), value);
            }
            _ => {}
        }
        let arguments = self.lower_all(argument_exprs)?;
        let precompiled =
            builtin.precompile(&arguments).map_err(|(index, message)| argument_exprs[index].span.error(message))?;
        self.step_cost += builtin.step_cost;
        // `parse-time` is the only function with arguments that can depend on the current time.
        let is_constant = !arguments.is_empty() && are_all_constant(&arguments) && builtin.name != "parse-time";
        Ok(self.fold_constant(
            is_constant,
            IrNode::Builtin(Box::new(BuiltinCall { builtin, arguments, precompiled, span })),
        ))
    }

    fn resolve_unqualified(&self, name: &SpannedText) -> CompileResult<Callee> {
        let builtin = STANDARD_FUNCTIONS.iter().find(|builtin| builtin.name == name.text);
        match (self.file.functions.get(&name.text), self.file.imports.get(&name.text), builtin) {
            (_, _, Some(builtin @ JsltBuiltin { run: BuiltinImpl::Fallback, .. })) => Ok(Callee::Builtin(builtin)),
            (Some(function), ..) => Ok(Callee::Function(*function)),
            (_, Some(Import::Script(module)), _) => Ok(Callee::Module(*module)),
            (.., Some(builtin)) => Ok(Callee::Builtin(builtin)),
            _ => {
                let local_names = self.file.functions.keys().map(String::as_str);
                Err(build_unknown_name_error(
                    "function",
                    &name.text,
                    name.span,
                    STANDARD_FUNCTIONS.iter().map(|builtin| builtin.name).chain(local_names),
                ))
            }
        }
    }

    fn resolve_qualified(&mut self, alias: &str, name: &str, span: SourceSpan) -> CompileResult<Callee> {
        match self.file.imports.get(alias) {
            None => Err(build_unknown_name_error("module", alias, span, self.file.imports.keys().map(String::as_str))),
            Some(Import::Native(functions)) => match functions.iter().find(|builtin| builtin.name == name) {
                Some(builtin) => Ok(Callee::Builtin(builtin)),
                None => {
                    Err(build_unknown_name_error("function", name, span, functions.iter().map(|builtin| builtin.name)))
                }
            },
            Some(&Import::Script(module)) => {
                if !self.file.dependencies.contains(&module) {
                    self.file.dependencies.push(module);
                }
                let exports = &self.compiler.exports[module];
                let function = exports.get(name).copied().map(Callee::Function);
                function
                    .ok_or_else(|| build_unknown_name_error("function", name, span, exports.keys().map(String::as_str)))
            }
        }
    }
}

fn build_unknown_name_error<'n>(
    noun: &str,
    name: &str,
    span: SourceSpan,
    candidates: impl Iterator<Item = &'n str>,
) -> Box<SpannedError> {
    let help = suggest_name(name, candidates).map(|suggestion| format!("did you mean `{suggestion}`?"));
    Box::new(SpannedError { span, message: format!("unknown {noun} `{name}`"), help })
}

fn build_arity_error(name: &SpannedText, arity: &RangeInclusive<usize>, actual: usize) -> Box<SpannedError> {
    let expected = match (*arity.start(), *arity.end()) {
        (1, 1) => "1 argument".to_owned(),
        (min, usize::MAX) => format!("at least {min} arguments"),
        (min, max) if min == max => format!("{min} arguments"),
        (min, max) => format!("{min} or {max} arguments"),
    };
    name.span.error(format!("`{}` takes {expected}, not {actual}", name.text))
}
