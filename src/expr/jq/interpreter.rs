//! Configures and runs jaq, with a sandboxed standard library, the built-ins of this module, and the
//! native filters that rewritten scripts call.

use std::sync::LazyLock;

use jaq_core::compile::Undefined;
use jaq_core::data::HasLut;
use jaq_core::load::parse::{Def, Term};
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::native::{Fun, v};
use jaq_core::{Bind, Compiler, Ctx, DataT, Exn, Lut, Native, ValX, ValXs, Vars};

use super::builtins;
use super::error::{self, JqResult};
use super::fusion::{self, FusedNode};
use super::value::JqValue;
use crate::expr::limiter;

pub type JaqFilter = jaq_core::Filter<JaqData>;

/// `!at(offset; f)` runs `f` and attributes its errors to `offset`. The name is not valid in a script.
pub const WITH_OFFSET: &str = "!at";

/// Steps charged per term that jaq evaluates.
const TERM_STEPS: usize = 2;

/// Estimated bytes that jaq allocates for each suspended computation.
const SUSPENDED_BYTES: usize = 384;

/// jaq filters that access the process, can run for seconds, or only serve definitions replaced here.
const REMOVED_FILTERS: &[&str] = &[
    "env",
    "halt",
    "halt_error",
    "debug_empty",
    "stderr_empty",
    "jn",
    "yn",
    "matches",
    "split_matches",
    "split_",
    "scan_",
    "capture_of_match",
    "escape_sh",
    "decode_base64",
    "error_empty",
    "todateiso8601",
];

/// jaq filters that `prelude.jq` wraps, with their new names.
const RENAMED_FILTERS: &[(&str, &str)] = &[("strftime", "_strftime"), ("strflocaltime", "_strflocaltime")];

pub struct JaqData;

#[derive(Clone)]
pub struct JaqContext<'a> {
    /// Each suspended computation holds a context, so this bounds the backlog of `def f: f, f; f`.
    _suspended: limiter::MemoryReservation<SUSPENDED_BYTES>,
    lut: &'a Lut<JaqData>,
    pub fused_nodes: &'a [FusedNode],
}

impl DataT for JaqData {
    type V<'a> = JqValue;
    type Data<'a> = JaqContext<'a>;
}

impl<'a> HasLut<'a, JaqData> for JaqContext<'a> {
    /// jaq calls this before every term that it evaluates, so every loop and recursion is charged.
    #[inline]
    fn lut(&self) -> &'a Lut<JaqData> {
        limiter::charge_recursion(TERM_STEPS);
        self.lut
    }
}

static DEFINITIONS: LazyLock<Vec<Def>> = LazyLock::new(|| {
    let prelude = load::parse(include_str!("prelude.jq"), |parser| parser.defs()).expect("the prelude parses");
    let is_replaced = |def: &Def| {
        is_replaced(def.name, def.args.len())
            || prelude.iter().any(|other| other.name == def.name && other.args.len() == def.args.len())
    };
    let mut definitions: Vec<_> = jaq_core::defs().chain(jaq_std::defs()).filter(|def| !is_replaced(def)).collect();
    definitions.extend(prelude);
    definitions
});

fn is_replaced(name: &str, arity: usize) -> bool {
    REMOVED_FILTERS.contains(&name) || builtins::find(name, arity).is_some()
}

fn list_natives() -> impl Iterator<Item = Fun<JaqData>> {
    let standard = jaq_core::funs().chain(jaq_std::funs()).filter(|(name, binds, _)| !is_replaced(name, binds.len()));
    let renamed = standard.map(|(name, binds, native)| {
        (RENAMED_FILTERS.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new), binds, native)
    });
    let custom =
        builtins::ALL.iter().map(|builtin| (builtin.name, v(builtin.arity), Native::<JaqData>::new(builtin.native)));
    renamed.chain(custom).chain([build_offset_filter(), fusion::build_fused_filter()])
}

/// The name and arity of every filter that a script may call.
pub fn list_signatures() -> impl Iterator<Item = (&'static str, usize)> {
    let defined = DEFINITIONS.iter().map(|def| (def.name, def.args.len()));
    defined
        .chain(list_natives().map(|(name, binds, _)| (name, binds.len())))
        .filter(|(name, _)| !name.starts_with(['_', '!']))
}

/// Compiles `body`. An error holds the first undefined name.
pub fn compile<'s>(
    body: Term<&'s str>,
    variables: &[&'s str],
    arena: &'s Arena,
) -> Result<JaqFilter, (&'s str, Undefined)> {
    // jaq accepts a syntax tree only as part of its prelude.
    let main = Def { name: "_main", args: Vec::new(), body };
    let prelude: Vec<Def<&'s str>> = DEFINITIONS.clone();
    let loader = Loader::new(prelude.into_iter().chain([main]));
    let modules = loader.load(arena, File { code: "_main", path: () }).expect("a bare name parses");
    let natives = list_natives().map(|(name, binds, native)| -> (&'s str, _, _) { (name, binds, native) });
    let compiler = Compiler::default().with_funs(natives).with_global_vars(variables.iter().copied());
    compiler
        .compile(modules)
        .map_err(|files| files.into_iter().flat_map(|(_, errors)| errors).next().expect("a failure has an error"))
}

pub fn run<'a>(
    filter: &'a JaqFilter,
    fused_nodes: &'a [FusedNode],
    variables: impl IntoIterator<Item = JqValue>,
    input: JqValue,
) -> impl Iterator<Item = JqResult> {
    let context = Ctx::<JaqData>::new(
        JaqContext { _suspended: limiter::MemoryReservation::acquire(), lut: &filter.lut, fused_nodes },
        Vars::new(variables),
    );
    let into_error = |exception: Exn<'a, JqValue>| {
        exception.get_err().unwrap_or_else(|_| error::value_error("`break` has left its `label`", []))
    };
    filter.id.run((context, input)).map(move |result| result.map_err(into_error))
}

/// Converts an integer argument that the rewriter generated.
pub fn to_usize(value: JqValue) -> usize {
    let JqValue::Int(number) = value else { unreachable!("a rewritten script passes a literal") };
    number as usize
}

/// Attributes errors to `offset`. Each result is charged, since it may pass through many suspended calls.
fn with_error_offset<'a, T: 'a>(
    offset: JqValue,
    results: impl FnOnce() -> ValXs<'a, T, JqValue>,
) -> ValXs<'a, T, JqValue> {
    let offset = to_usize(offset);
    limiter::set_offset(offset);
    Box::new(results().map(move |result: ValX<'a, T, JqValue>| {
        limiter::charge_steps(1);
        result.map_err(|exception| {
            exception.get_err().map_or_else(|other| other, |error| error::attach_offset(error, offset).into())
        })
    }))
}

fn build_offset_filter() -> Fun<JaqData> {
    let native = Native::<JaqData>::new(|(mut context, input)| {
        let (inner, scope) = context.pop_fun();
        with_error_offset(context.pop_var(), || inner.run((scope, input)))
    })
    .with_paths(|(mut context, input)| {
        let (inner, scope) = context.pop_fun();
        with_error_offset(context.pop_var(), || inner.paths((scope, input)))
    })
    .with_update(|(mut context, input), update| {
        let (inner, scope) = context.pop_fun();
        with_error_offset(context.pop_var(), || inner.update((scope, input), update))
    });
    (WITH_OFFSET, [Bind::Var(()), Bind::Fun(())].into(), native)
}
