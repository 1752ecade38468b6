//! Fusion: a fast path that evaluates common jq terms without jaq's interpreter.
//!
//! jaq allocates boxed iterators for every term, because any term may yield many results. Fusion compiles
//! paths, operators, constructors, `select`, `map` and similar terms into one tree of [`FusedNode`]s, which
//! passes values by direct calls. That cuts a job's CPU time by a factor of 2 (a selector) to 7 (a transformer).
//!
//! A script that fuses entirely runs without jaq. Otherwise jaq runs it, and calls its fused subterms.
//! Only control flow is implemented twice: both interpreters share the operators and built-ins, and the
//! tests run their cases with and without fusion.

mod calls;
mod compiler;
mod eval;
mod jaq_bridge;

use std::sync::Arc;

use ecow::EcoString;
use jaq_core::ops::{Cmp, Math};

use super::builtins::BuiltinFn;
use super::interpreter::JaqFilter;
pub use compiler::{Cardinality, FusionCompiler};
pub use eval::{EarlyExit, StreamResult, VariableScope, ignore_stop};
pub use jaq_bridge::{CALL_FUSED, build_fused_filter};

/// A fused jq term. Each `offset` is the byte offset in the script that the node's errors are attributed to.
pub enum FusedNode {
    /// `.`
    Identity,
    Null,
    Bool(bool),
    Int(i64),
    /// A number literal that is not an `i64`, in its source notation.
    Number(EcoString),
    Str(EcoString),
    /// A variable bound inside the fused term. The innermost binding has index 0.
    LocalVariable(usize),
    /// A variable bound outside the fused term, by its index in `FusedTerm::free_variables`.
    FreeVariable(usize),
    /// `base.a.b`
    FieldPath {
        base: Box<FusedNode>,
        names: Vec<EcoString>,
        offset: usize,
    },
    Binary {
        operator: FusedOperator,
        operands: Box<[FusedNode; 2]>,
        offset: usize,
    },
    /// `left or right` if `is_or`, else `left and right`.
    Logical {
        is_or: bool,
        operands: Box<[FusedNode; 2]>,
    },
    /// `[items]`
    Array(Box<FusedNode>),
    /// `{key: value, …}`. `has_distinct_keys` is true if all keys are distinct string literals.
    Object {
        members: Vec<[FusedNode; 2]>,
        has_distinct_keys: bool,
        offset: usize,
    },
    Call {
        callee: FusedCallee,
        arguments: Vec<FusedNode>,
        offset: usize,
    },
    /// `.[key]… = right`, or another assignment operator.
    Assign {
        operator: AssignmentOperator,
        keys: Vec<FusedNode>,
        right: Box<FusedNode>,
        offset: usize,
    },
    /// `reduce source as $item (initial; update)`
    Reduce(Box<[FusedNode; 3]>),
    /// `any` if `is_any`, else `all`, over the results of `conditions`.
    Quantifier {
        is_any: bool,
        conditions: Box<FusedNode>,
    },

    // The following nodes may yield any number of results.
    /// `left | right`
    Pipe(Box<[FusedNode; 2]>),
    /// `value as $name | body`
    Bind(Box<[FusedNode; 2]>),
    /// `if condition then a else b end`
    If(Box<[FusedNode; 3]>),
    /// `left // right`
    Alternative(Box<[FusedNode; 2]>),
    /// `try body catch handler`
    Try(Box<[FusedNode; 2]>),
    /// `a, b, …`, or `empty` if there are no nodes.
    Sequence(Vec<FusedNode>),
    /// `.[]`, or `.[]?` if `offset` is `None`.
    Iterate {
        offset: Option<usize>,
    },
}

#[derive(Clone, Copy)]
pub enum FusedOperator {
    Math(Math),
    Compare(Cmp),
    /// `left[right]`
    Index,
}

#[derive(Clone, Copy)]
pub enum AssignmentOperator {
    /// `=`
    Set,
    /// `|=`
    Update,
    /// `+=`, `-=` and so on.
    Math(Math),
    /// `//=`
    Alternative,
}

pub enum FusedCallee {
    Builtin(BuiltinFn),
    Jaq(&'static JaqFilter),
    /// The body of a `def` in the script. Its parameters are its free variables.
    Definition(Arc<FusedNode>),
}
