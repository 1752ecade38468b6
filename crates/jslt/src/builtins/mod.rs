//! The tables of built-in functions and modules.

mod collections;
mod masking;
mod numbers;
mod regexes;
mod strings;
mod time;
mod url;

use std::ops::RangeInclusive;

use crate::eval::{JsltEvaluator, ValueResult};
use crate::ir::{BuiltinCall, IrNode};
use crate::json::JsonValue;
use crate::json::JsonValue::Bool;
use crate::regex::JavaRegex;
use crate::time::{JavaTimeZone, TimePattern};

type PlainFn = for<'a> fn(&mut JsltEvaluator<'a>, &[&JsonValue<'a>]) -> ValueResult<'a>;
type PrecompiledFn = for<'a> fn(&mut JsltEvaluator<'a>, &[&JsonValue<'a>], &PrecompiledArguments) -> ValueResult<'a>;

pub(crate) struct JsltBuiltin {
    pub name: &'static str,
    pub arity: RangeInclusive<usize>,
    pub run: BuiltinImpl,
    pub usage: ArgumentUsage,
    /// Steps charged per call, excluding the cost that depends on argument size.
    pub step_cost: usize,
    /// Whether the function returns `null` when its first argument is `null`.
    propagates_null: bool,
}

pub(crate) enum BuiltinImpl {
    Plain(PlainFn),
    /// The argument at this index is a regex.
    Regex(usize, PrecompiledFn),
    /// The second argument is a time pattern.
    Time(PrecompiledFn),
    /// `fallback` and `group-by` evaluate their arguments lazily, so they compile to dedicated nodes.
    Fallback,
    GroupBy,
}

/// Which parts of its arguments a function reads, for projection analysis.
#[derive(Clone, Copy)]
pub(crate) enum ArgumentUsage {
    Full,
    /// A scalar's value, or only the type of a container.
    Type,
    Size,
    /// The member of the first argument whose key is the second argument.
    Member,
}

/// Literal arguments that were parsed at compile time.
#[derive(Default)]
pub(crate) struct PrecompiledArguments {
    regex: Option<JavaRegex>,
    pattern: Option<TimePattern>,
    zone: Option<JavaTimeZone>,
}

const fn define(name: &'static str, arity: RangeInclusive<usize>, run: BuiltinImpl) -> JsltBuiltin {
    let step_cost = if matches!(run, BuiltinImpl::Plain(_)) { 1 } else { 8 };
    JsltBuiltin { name, arity, run, usage: ArgumentUsage::Full, step_cost, propagates_null: false }
}

const fn define_plain(name: &'static str, arity: RangeInclusive<usize>, run: PlainFn) -> JsltBuiltin {
    define(name, arity, BuiltinImpl::Plain(run))
}

/// Defines a function that returns `null` when its first argument is `null`.
const fn define_null_propagating(name: &'static str, arity: RangeInclusive<usize>, run: PlainFn) -> JsltBuiltin {
    define_plain(name, arity, run).with_null_propagation()
}

const fn define_type_test(name: &'static str, run: PlainFn) -> JsltBuiltin {
    define_plain(name, 1..=1, run).with_usage(ArgumentUsage::Type)
}

pub(crate) static STANDARD_FUNCTIONS: [JsltBuiltin; 50] = [
    define_plain("error", 1..=1, strings::error),
    define("fallback", 2..=usize::MAX, BuiltinImpl::Fallback),
    define_plain("not", 1..=1, |evaluator, args| Ok(Bool(!evaluator.is_truthy(args[0])?)))
        .with_usage(ArgumentUsage::Size),
    define_plain("boolean", 1..=1, |evaluator, args| evaluator.is_truthy(args[0]).map(Bool))
        .with_usage(ArgumentUsage::Size),
    define_type_test("is-boolean", |_, args| Ok(Bool(matches!(args[0], Bool(_))))),
    define_type_test("is-string", |_, args| Ok(Bool(args[0].as_str().is_some()))),
    define_type_test("is-array", |_, args| Ok(Bool(args[0].as_array().is_some()))),
    define_type_test("is-object", |_, args| Ok(Bool(args[0].as_object().is_some()))),
    define_type_test("is-number", |_, args| Ok(Bool(args[0].is_number()))),
    define_type_test("is-integer", |evaluator, args| {
        Ok(Bool(args[0].is_number() && !evaluator.expect_number(args[0])?.is_decimal()))
    }),
    define_type_test("is-decimal", |evaluator, args| {
        Ok(Bool(args[0].is_number() && evaluator.expect_number(args[0])?.is_decimal()))
    }),
    define_plain("number", 1..=2, numbers::number),
    define_null_propagating("round", 1..=1, |evaluator, args| {
        numbers::round_to_integer(evaluator, args[0], numbers::round_half_up)
    }),
    define_null_propagating("floor", 1..=1, |evaluator, args| {
        numbers::round_to_integer(evaluator, args[0], f64::floor)
    }),
    define_null_propagating("ceiling", 1..=1, |evaluator, args| {
        numbers::round_to_integer(evaluator, args[0], f64::ceil)
    }),
    define_null_propagating("sum", 1..=1, numbers::sum),
    define_null_propagating("mod", 2..=2, numbers::modulo),
    define_null_propagating("min", 2..=2, |evaluator, args| {
        Ok(if evaluator.compare(args[0], args[1])?.is_lt() { *args[0] } else { *args[1] })
    }),
    define_null_propagating("max", 2..=2, |evaluator, args| {
        Ok(if !args[1].is_null() && evaluator.compare(args[0], args[1])?.is_gt() { *args[0] } else { *args[1] })
    }),
    define_plain("random", 0..=0, |_, _| Ok(JsonValue::Float(fastrand::f64()))),
    define_null_propagating("hash-int", 1..=1, strings::hash_int),
    define_plain("string", 1..=1, |evaluator, args| evaluator.convert_to_text(args[0]).map(JsonValue::String)),
    define_null_propagating("lowercase", 1..=1, |evaluator, args| {
        strings::convert_case(evaluator, args[0], str::make_ascii_lowercase, str::to_lowercase)
    }),
    define_null_propagating("uppercase", 1..=1, |evaluator, args| {
        strings::convert_case(evaluator, args[0], str::make_ascii_uppercase, str::to_uppercase)
    }),
    define_null_propagating("trim", 1..=1, strings::trim),
    define_plain("starts-with", 2..=2, |evaluator, args| {
        strings::has_affix(evaluator, args, |text, part| text.starts_with(part))
    }),
    define_plain("ends-with", 2..=2, |evaluator, args| {
        strings::has_affix(evaluator, args, |text, part| text.ends_with(part))
    }),
    define_null_propagating("join", 2..=2, strings::join),
    define_null_propagating("sha256-hex", 1..=1, |evaluator, args| {
        evaluator.convert_to_text(args[0]).and_then(|text| strings::sha256_hex(evaluator, text))
    }),
    define_plain("to-json", 1..=1, strings::to_json),
    define_null_propagating("from-json", 1..=2, strings::from_json),
    define_plain("uuid", 0..=2, strings::uuid),
    define_null_propagating("parse-url", 1..=1, url::parse_url),
    define("test", 2..=2, BuiltinImpl::Regex(1, regexes::test)),
    define("capture", 2..=2, BuiltinImpl::Regex(1, regexes::capture)).with_null_propagation(),
    define("split", 2..=2, BuiltinImpl::Regex(1, regexes::split)).with_null_propagation(),
    define("replace", 3..=3, BuiltinImpl::Regex(1, regexes::replace)).with_null_propagation(),
    define_null_propagating("size", 1..=1, collections::size).with_usage(ArgumentUsage::Size),
    define_plain("contains", 2..=2, collections::contains),
    define_null_propagating("index-of", 2..=2, collections::index_of),
    define_null_propagating("get-key", 2..=3, collections::get_key).with_usage(ArgumentUsage::Member),
    define_plain("array", 1..=1, collections::array),
    define_null_propagating("flatten", 1..=1, collections::flatten),
    define_null_propagating("all", 1..=1, |evaluator, args| {
        Ok(Bool(!collections::any_has_truthiness(evaluator, args[0], false)?))
    }),
    define_null_propagating("any", 1..=1, |evaluator, args| {
        collections::any_has_truthiness(evaluator, args[0], true).map(Bool)
    }),
    define_null_propagating("zip", 2..=2, collections::zip),
    define_null_propagating("zip-with-index", 1..=1, collections::zip_with_index),
    define_plain("now", 0..=0, time::now),
    define("parse-time", 2..=3, BuiltinImpl::Time(time::parse_time)).with_null_propagation(),
    define("format-time", 2..=3, BuiltinImpl::Time(time::format_time)).with_null_propagation(),
];

static EXPERIMENTAL_FUNCTIONS: [JsltBuiltin; 1] = [define("group-by", 3..=3, BuiltinImpl::GroupBy)];

static BAI_UTILS_FUNCTIONS: [JsltBuiltin; 3] = [
    define(
        "obfuscate-stars-regex",
        2..=2,
        BuiltinImpl::Regex(0, |evaluator, args, precompiled| {
            masking::obfuscate(evaluator, args, precompiled, masking::mask_with_stars)
        }),
    ),
    define(
        "obfuscate-sha256-regex",
        2..=2,
        BuiltinImpl::Regex(0, |evaluator, args, precompiled| {
            masking::obfuscate(evaluator, args, precompiled, strings::sha256_hex)
        }),
    ),
    define(
        "obfuscate-base64-regex",
        2..=2,
        BuiltinImpl::Regex(0, |evaluator, args, precompiled| {
            masking::obfuscate(evaluator, args, precompiled, masking::mask_with_base64)
        }),
    ),
];

/// Returns the functions of the built-in module at `path`.
pub(crate) fn find_module(path: &str) -> Option<&'static [JsltBuiltin]> {
    match path {
        "http://jslt.schibsted.com/2018/experimental" => Some(&EXPERIMENTAL_FUNCTIONS),
        "ibm-bai-utils.jslt" => Some(&BAI_UTILS_FUNCTIONS),
        _ => None,
    }
}

impl JsltBuiltin {
    const fn with_null_propagation(self) -> Self {
        Self { propagates_null: true, ..self }
    }

    const fn with_usage(self, usage: ArgumentUsage) -> Self {
        Self { usage, ..self }
    }

    /// Compiles literal regex, time pattern and zone arguments. An error holds the argument's index.
    pub fn precompile(&self, arguments: &[IrNode]) -> Result<PrecompiledArguments, (usize, String)> {
        let get_literal = |index: usize| arguments.get(index)?.as_constant()?.as_str();
        let mut precompiled = PrecompiledArguments::default();
        match self.run {
            BuiltinImpl::Regex(index, _) => {
                let build_error = |reason| (index, format!("invalid regular expression: {reason}"));
                precompiled.regex = get_literal(index).map(JavaRegex::new).transpose().map_err(build_error)?;
            }
            // JSLT reports an invalid time pattern or zone only at run time.
            BuiltinImpl::Time(_) => {
                precompiled.pattern = get_literal(1).and_then(|pattern| TimePattern::new(pattern).ok());
                precompiled.zone = get_literal(2).and_then(JavaTimeZone::from_id);
            }
            _ => {}
        }
        Ok(precompiled)
    }
}

impl BuiltinCall {
    #[inline(always)]
    pub fn run<'a>(&self, evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
        if self.builtin.propagates_null && arguments.first().is_some_and(|first| first.is_null()) {
            return Ok(JsonValue::Null);
        }
        let result = match self.builtin.run {
            BuiltinImpl::Plain(run) => run(evaluator, arguments),
            BuiltinImpl::Regex(_, run) | BuiltinImpl::Time(run) => run(evaluator, arguments, &self.precompiled),
            BuiltinImpl::Fallback | BuiltinImpl::GroupBy => {
                unreachable!("the compiler emits dedicated nodes for these functions")
            }
        };
        result.map_err(|error| error.with_function(self.builtin.name, self.span))
    }
}
