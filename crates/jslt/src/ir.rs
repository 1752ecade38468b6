//! The intermediate representation (IR): variables are resolved to slots, and literals are precompiled.
//!
//! `'static` here stands for the lifetime of the program's [`CodeArena`](crate::code_arena::CodeArena).

use std::sync::Arc;

use crate::builtins::{JsltBuiltin, PrecompiledArguments};
use crate::json::JsonValue;
use crate::syntax::{Operator, SourceSpan};

pub(crate) type ConstantStr = &'static str;

#[derive(Default)]
pub(crate) struct CompiledCode {
    pub functions: Vec<IrBody>,
    /// In dependency order, so the main script is last.
    pub modules: Vec<IrModule>,
    /// The number of top-level variables across all modules.
    pub global_count: usize,
}

/// The code of a function or of a module's expression.
#[derive(Default)]
pub(crate) struct IrBody {
    pub value: IrNode,
    /// The number of stack slots: parameters first, then `let` bindings.
    pub frame_size: usize,
    /// Steps charged per execution, excluding loop iterations and calls.
    pub step_cost: usize,
}

pub(crate) struct IrModule {
    /// Slots and initializers of top-level `let`s, starting with those of the modules that this one calls.
    pub globals: Vec<(usize, Arc<IrBody>)>,
    pub body: Option<IrBody>,
}

pub(crate) enum IrNode {
    Constant(JsonValue<'static>),
    /// `.`, the context value.
    Dot,
    /// `.key`, the most common expression.
    Key(ConstantStr),
    /// A parameter or a nested `let`, by its slot in the current frame.
    Local(usize),
    /// A top-level `let`, by its slot.
    Global(usize, Box<UndefinedVariable>),
    /// A variable that the caller provides, by its index in `CompileOptions::variables`.
    External(usize, Box<UndefinedVariable>),
    Undefined(Box<UndefinedVariable>),
    /// An expression followed by keys, indexes or slices, as in `$order.items[0]`.
    Chain(Box<IrNode>, Box<[IrSuffix]>),
    Let(Box<[(usize, IrNode)]>, Box<IrNode>),
    If(Box<[(IrNode, IrNode)]>, Box<IrNode>),
    Pipe(Box<[IrNode]>),
    /// `or` if the flag is true, else `and`. Short-circuits at the first operand whose truthiness equals it.
    Logic(bool, Box<[IrNode]>),
    Compare(Box<IrNode>, Box<IrOperation>),
    Arithmetic(Box<IrNode>, Box<[IrOperation]>),
    Array(Box<[IrNode]>, SourceSpan),
    Object(Box<IrObject>),
    For(Box<IrLoop>),
    GroupBy(Box<IrLoop>),
    Fallback(Box<[IrNode]>),
    Builtin(Box<BuiltinCall>),
    /// A call of the function at this index in `CompiledCode::functions`.
    Call(usize, Box<[IrNode]>, SourceSpan),
    /// A call of the module at this index in `CompiledCode::modules`, with the argument as its `.`.
    Module(usize, Box<IrNode>, SourceSpan),
}

impl Default for IrNode {
    fn default() -> Self {
        IrNode::Constant(JsonValue::Null)
    }
}

impl IrNode {
    pub fn as_constant(&self) -> Option<JsonValue<'static>> {
        if let IrNode::Constant(value) = self { Some(*value) } else { None }
    }
}

/// The error to raise if a variable has no value when it is read.
pub(crate) struct UndefinedVariable {
    pub message: String,
    pub span: SourceSpan,
}

pub(crate) enum IrSuffix {
    Key(ConstantStr),
    Index(IrNode, SourceSpan),
    Slice(IrNode, Option<IrNode>, SourceSpan),
}

pub(crate) struct IrOperation {
    pub operator: Operator,
    pub right: IrNode,
    pub span: SourceSpan,
}

pub(crate) struct IrObject {
    pub pairs: Box<[(IrNode, IrNode)]>,
    /// Whether any key is computed, and so must be checked for its type and for duplicates.
    pub has_computed_key: bool,
    pub matcher: Option<IrMatcher>,
    pub span: SourceSpan,
}

/// The object matcher `* - excluded : value`.
pub(crate) struct IrMatcher {
    /// The key path from `.` to the object whose members are copied.
    pub path: Box<[ConstantStr]>,
    /// Sorted and deduplicated.
    pub excluded: Box<[ConstantStr]>,
    pub value: IrNode,
    pub step_cost: usize,
}

pub(crate) struct IrLoop {
    pub sequence: IrNode,
    pub lets: Box<[(usize, IrNode)]>,
    pub filter: Option<IrNode>,
    pub key: Option<IrNode>,
    pub value: IrNode,
    /// Steps charged per iteration.
    pub step_cost: usize,
    pub span: SourceSpan,
}

pub(crate) struct BuiltinCall {
    pub builtin: &'static JsltBuiltin,
    pub arguments: Box<[IrNode]>,
    pub precompiled: PrecompiledArguments,
    pub span: SourceSpan,
}
