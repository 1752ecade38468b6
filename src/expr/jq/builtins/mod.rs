//! The built-ins that jaq leaves to the value type, lacks, or defines differently from jq.
//!
//! Each returns exactly one result, so both jaq and fused nodes can call it.

mod collections;
pub mod regex;
mod text;

use jaq_core::native::bome;
use jaq_core::{Cv, RunPtr, ValXs};

use super::convert;
use super::error::{self, JqResult};
use super::interpreter::JaqData;
use super::operators;
use super::value::JqValue;

pub type BuiltinFn = fn(JqValue, &[JqValue]) -> JqResult;

pub const MAX_ARITY: usize = 3;

pub struct JqBuiltin {
    pub name: &'static str,
    pub arity: usize,
    pub function: BuiltinFn,
    pub native: RunPtr<JaqData>,
}

pub fn find(name: &str, arity: usize) -> Option<&'static JqBuiltin> {
    ALL.iter().find(|builtin| builtin.name == name && builtin.arity == arity)
}

fn call<'a>((mut context, input): Cv<'a, JaqData>, arity: usize, function: BuiltinFn) -> ValXs<'a, JqValue> {
    let mut arguments = <[JqValue; MAX_ARITY]>::default();
    arguments[..arity].iter_mut().rev().for_each(|argument| *argument = context.pop_var());
    bome(function(input, &arguments[..arity]))
}

macro_rules! builtins {
    ($($name:literal / $arity:literal => $function:expr,)*) => {
        &[$(JqBuiltin { name: $name, arity: $arity, function: $function, native: |cv| call(cv, $arity, $function) }),*]
    };
}

pub static ALL: &[JqBuiltin] = builtins! {
    "null"/0 => |_, _| Ok(JqValue::Null),
    "true"/0 => |_, _| Ok(true.into()),
    "false"/0 => |_, _| Ok(false.into()),
    "nan"/0 => |_, _| Ok(f64::NAN.into()),
    "infinite"/0 => |_, _| Ok(f64::INFINITY.into()),
    "not"/0 => |input, _| Ok((!input.is_true()).into()),
    "type"/0 => |input, _| Ok(JqValue::from_text(input.get_type_info().1)),
    "isboolean"/0 => |input, _| Ok(matches!(input, JqValue::Bool(_)).into()),
    "isnumber"/0 => |input, _| Ok(input.as_number().is_some().into()),
    "isstring"/0 => |input, _| Ok(matches!(input, JqValue::Str(_)).into()),
    "isarray"/0 => |input, _| Ok(matches!(input, JqValue::Array(_)).into()),
    "isobject"/0 => |input, _| Ok(matches!(input, JqValue::Object(_)).into()),
    "isnan"/0 => |input, _| Ok(input.as_float().is_some_and(f64::is_nan).into()),

    "error"/0 => |input, _| Err(error::raise_value(input)),
    "error"/1 => |_, args| Err(error::raise_value(args[0].clone())),
    "_error_literal"/1 => |_, args| Err(error::raise_literal(args[0].clone())),
    "_unwrap_error"/0 => |input, _| Ok(error::to_catch_input(input)),

    "length"/0 => |input, _| collections::length(input),
    "has"/1 => |input, args| collections::has(&input, &args[0]),
    "contains"/1 => |input, args| collections::contains(&input, &args[0]),
    "indices"/1 => |input, args| collections::indices(&input, &args[0]),
    "bsearch"/1 => |input, args| collections::binary_search(&input, &args[0]),
    "add"/0 => |input, _| input.iter_children()?.try_fold(JqValue::Null, |sum, item| sum + item.clone()),
    "any"/0 => |input, _| Ok(input.iter_children()?.any(JqValue::is_true).into()),
    "all"/0 => |input, _| Ok(input.iter_children()?.all(JqValue::is_true).into()),
    "reverse"/0 => |input, _| collections::reverse(&input),
    "flatten"/0 => |input, _| collections::flatten(&input, &f64::INFINITY.into()),
    "flatten"/1 => |input, args| collections::flatten(&input, &args[0]),
    "to_entries"/0 => |input, _| collections::to_entries(input),
    "from_entries"/0 => |input, _| collections::from_entries(&input),
    "setpath"/2 => |input, args| input.update_path(args[0].expect_array()?, &mut |_| Ok(args[1].clone())),
    "delpaths"/1 => |input, args| collections::delete_paths(input, &args[0]),

    "tostring"/0 => |input, _| Ok(convert::to_text(input)),
    "tojson"/0 => |input, _| Ok(convert::to_json(&input)),
    "fromjson"/0 => |input, _| text::from_json(&input),
    "tonumber"/0 => |input, _| text::to_number(input),
    "toboolean"/0 => |input, _| text::to_boolean(input),
    "ascii_downcase"/0 => |input, _| text::convert_case(&input, str::make_ascii_lowercase),
    "ascii_upcase"/0 => |input, _| text::convert_case(&input, str::make_ascii_uppercase),
    "startswith"/1 => |input, args| Ok(input.expect_string()?.starts_with(text::expect_affix(&args[0])?).into()),
    "endswith"/1 => |input, args| Ok(input.expect_string()?.ends_with(text::expect_affix(&args[0])?).into()),
    "ltrimstr"/1 => |input, args| Ok(text::strip(input, &args[0], |text, affix| text.strip_prefix(affix))),
    "rtrimstr"/1 => |input, args| Ok(text::strip(input, &args[0], |text, affix| text.strip_suffix(affix))),
    "split"/1 => |input, args| Ok(operators::split(input.expect_string()?, args[0].expect_string()?)),
    "join"/1 => |input, args| text::join(&input, &args[0]),
    "@text"/0 => |input, _| Ok(convert::to_text(input)),
    "@json"/0 => |input, _| Ok(convert::to_json(&input)),
    "@csv"/0 => |input, _| text::format_row(&input, &text::CSV),
    "@tsv"/0 => |input, _| text::format_row(&input, &text::TSV),
    "@sh"/0 => |input, _| text::quote_for_shell(input),
    "@base64d"/0 => |input, _| text::from_base64(&convert::to_text(input)),

    "test"/1 => |input, args| regex::test(&input, &args[0], &JqValue::Null),
    "test"/2 => |input, args| regex::test(&input, &args[0], &args[1]),
    "split"/2 => |input, args| regex::split(&input, &args[0], &args[1]),
    "_matches"/2 => |input, args| regex::list_matches(&input, &args[0], &args[1]),
    "_gaps"/2 => |input, args| regex::list_unmatched(&input, &args[0], &args[1]),
    "_sub"/3 => |input, args| regex::replace_with_literal(&input, args, false),
    "_gsub"/3 => |input, args| regex::replace_with_literal(&input, args, true),
};
