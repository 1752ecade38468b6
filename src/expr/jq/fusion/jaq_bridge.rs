//! Calls between the two interpreters: from jaq to fused nodes, and from fused nodes to jaq's standard library.

use std::sync::OnceLock;

use jaq_core::box_iter::box_once;
use jaq_core::load::Arena;
use jaq_core::load::parse::Term;
use jaq_core::native::Fun;
use jaq_core::{Bind, Exn, Native};

use super::super::interpreter::{self, JaqData, JaqFilter};
use super::super::value::JqValue;
use super::VariableScope;

/// `!fused(index; [free variables]; f)` evaluates `f` with the fused node at `index`. Not valid in a script.
pub const CALL_FUSED: &str = "!fused";

/// The name and arity of the jaq and prelude filters that yield exactly one result if each argument does.
const SINGLE_RESULT_FILTERS: &[(&str, usize)] = &[
    ("floor", 0),
    ("round", 0),
    ("ceil", 0),
    ("trunc", 0),
    ("abs", 0),
    ("fabs", 0),
    ("sqrt", 0),
    ("log", 0),
    ("log2", 0),
    ("log10", 0),
    ("exp", 0),
    ("pow", 2),
    ("keys", 0),
    ("keys_unsorted", 0),
    ("sort", 0),
    ("unique", 0),
    ("min", 0),
    ("max", 0),
    ("first", 0),
    ("last", 0),
    ("nth", 1),
    ("getpath", 1),
    ("in", 1),
    ("inside", 1),
    ("index", 1),
    ("rindex", 1),
    ("transpose", 0),
    ("utf8bytelength", 0),
    ("explode", 0),
    ("implode", 0),
    ("trim", 0),
    ("ltrim", 0),
    ("rtrim", 0),
    ("trimstr", 1),
    ("now", 0),
    ("todate", 0),
    ("fromdate", 0),
    ("todateiso8601", 0),
    ("fromdateiso8601", 0),
    ("strftime", 1),
    ("strptime", 1),
    ("mktime", 0),
    ("gmtime", 0),
    ("@base64", 0),
    ("@uri", 0),
    ("@html", 0),
];

/// Builds the [`CALL_FUSED`] filter. Fused nodes compute only values, so path expressions and updates run `f`.
pub fn build_fused_filter() -> Fun<JaqData> {
    let native = Native::<JaqData>::new(|(mut context, input)| {
        context.pop_fun();
        let variables = context.pop_var();
        let node_index = interpreter::to_usize(context.pop_var());
        let node = &context.data().fused_nodes[node_index];
        let variables = if let JqValue::Array(array) = &variables { &array.items[..] } else { &[] };
        match node.eval_first(input, &VariableScope::Free(variables)).transpose() {
            Some(result) => box_once(result.map_err(Exn::from)),
            None => Box::new(std::iter::empty()),
        }
    })
    .with_paths(|(mut context, input)| {
        let (inner, scope) = context.pop_fun();
        inner.paths((scope, input))
    })
    .with_update(|(mut context, input), update| {
        let (inner, scope) = context.pop_fun();
        inner.update((scope, input), update)
    });
    (CALL_FUSED, [Bind::Var(()), Bind::Var(()), Bind::Fun(())].into(), native)
}

/// Returns one of [`SINGLE_RESULT_FILTERS`], compiled on first use. It takes its arguments as variables.
pub(super) fn find_single_result_filter(name: &str, arity: usize) -> Option<&'static JaqFilter> {
    static COMPILED: [OnceLock<Option<JaqFilter>>; SINGLE_RESULT_FILTERS.len()] =
        [const { OnceLock::new() }; SINGLE_RESULT_FILTERS.len()];
    let index = SINGLE_RESULT_FILTERS.iter().position(|signature| *signature == (name, arity))?;
    let variables = &["$a", "$b"][..arity];
    let build_call = || Term::Call(name, variables.iter().copied().map(Term::Var).collect());
    COMPILED[index].get_or_init(|| interpreter::compile(build_call(), variables, &Arena::default()).ok()).as_ref()
}
