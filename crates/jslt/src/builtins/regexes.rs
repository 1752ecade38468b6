//! Functions that take a regular expression.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::PrecompiledArguments;
use crate::eval::{EvalError, EvalResult, JsltEvaluator, ValueResult};
use crate::json::JsonValue;
use crate::regex::JavaRegex;

/// Capacity of the per-thread cache of regexes that are compiled at run time.
const CACHE_CAPACITY: usize = 64;

thread_local! {
    static REGEX_CACHE: RefCell<HashMap<String, Rc<JavaRegex>>> = RefCell::default();
}

/// Calls `run` with the precompiled regex if there is one, and otherwise compiles `source`.
#[inline(always)]
pub(super) fn with_regex<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    precompiled: &PrecompiledArguments,
    source: &JsonValue<'a>,
    run: impl FnOnce(&mut JsltEvaluator<'a>, &JavaRegex) -> ValueResult<'a>,
) -> ValueResult<'a> {
    let dynamic_regex;
    let regex = match &precompiled.regex {
        Some(regex) => regex,
        None => {
            dynamic_regex = get_or_compile(evaluator, source)?;
            &dynamic_regex
        }
    };
    run(evaluator, regex)
}

fn get_or_compile<'a>(evaluator: &mut JsltEvaluator<'a>, source: &JsonValue<'a>) -> EvalResult<Rc<JavaRegex>> {
    if source.is_null() {
        return Err(EvalError::wrong_type("a regular expression", source));
    }
    let source = evaluator.convert_to_text(source)?;
    evaluator.charge_steps(8 + source.len() / 8)?;
    REGEX_CACHE.with_borrow_mut(|cache| {
        if let Some(regex) = cache.get(source) {
            return Ok(regex.clone());
        }
        let build_error = |reason| EvalError::bad_value("invalid regular expression", &format!("{reason}: {source}"));
        let regex = Rc::new(evaluator.run_timed(|| JavaRegex::new(source))?.map_err(build_error)?);
        if cache.len() == CACHE_CAPACITY {
            cache.clear();
        }
        cache.insert(source.to_owned(), regex.clone());
        Ok(regex)
    })
}

pub(super) fn test<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    arguments: &[&JsonValue<'a>],
    precompiled: &PrecompiledArguments,
) -> ValueResult<'a> {
    if arguments[0].is_null() {
        return Ok(JsonValue::Bool(false));
    }
    let text = evaluator.convert_to_text(arguments[0])?;
    with_regex(evaluator, precompiled, arguments[1], |evaluator, regex| {
        regex.is_match(evaluator, text).map(JsonValue::Bool)
    })
}

pub(super) fn capture<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    arguments: &[&JsonValue<'a>],
    precompiled: &PrecompiledArguments,
) -> ValueResult<'a> {
    let text = evaluator.convert_to_text(arguments[0])?;
    with_regex(evaluator, precompiled, arguments[1], |evaluator, regex| {
        let groups = regex.capture_named_groups(evaluator, text)?;
        let mut members = evaluator.alloc_vec(groups.len())?;
        for (name, found) in groups {
            members.push((evaluator.alloc_str(name)?, found.map_or(JsonValue::Null, JsonValue::String)));
        }
        Ok(JsonValue::Object(members.into_bump_slice()))
    })
}

pub(super) fn split<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    arguments: &[&JsonValue<'a>],
    precompiled: &PrecompiledArguments,
) -> ValueResult<'a> {
    let text = evaluator.convert_to_text(arguments[0])?;
    with_regex(evaluator, precompiled, arguments[1], |evaluator, regex| {
        let mut parts = evaluator.alloc_vec(4)?;
        // An empty match at offset 0 does not produce a leading empty part.
        let (mut part_start, mut from, mut last_match) = (0, 0, 0..0);
        while let Some(found) = regex.find(evaluator, text, from)? {
            if found != last_match {
                evaluator.push_item(&mut parts, JsonValue::String(&text[part_start..found.start]))?;
                (part_start, from, last_match) = (found.end, found.end, found);
            } else if from < text.len() {
                from = text.ceil_char_boundary(from + 1);
            } else {
                break;
            }
        }
        evaluator.push_item(&mut parts, JsonValue::String(&text[part_start..]))?;
        while part_start > 0 && matches!(parts.last(), Some(JsonValue::String(""))) {
            parts.pop();
        }
        Ok(JsonValue::Array(parts.into_bump_slice()))
    })
}

pub(super) fn replace<'a>(
    evaluator: &mut JsltEvaluator<'a>,
    arguments: &[&JsonValue<'a>],
    precompiled: &PrecompiledArguments,
) -> ValueResult<'a> {
    let (text, replacement) = (evaluator.convert_to_text(arguments[0])?, evaluator.convert_to_text(arguments[2])?);
    with_regex(evaluator, precompiled, arguments[1], |evaluator, regex| {
        let mut unmatched = evaluator.alloc_vec(4)?;
        let mut from = 0;
        while let Some(found) = regex.find(evaluator, text, from)? {
            if found.is_empty() {
                return Err(EvalError::bad_value("the regular expression matched an empty string", text));
            }
            evaluator.push_item(&mut unmatched, &text[from..found.start])?;
            from = found.end;
        }
        evaluator.push_item(&mut unmatched, &text[from..])?;
        Ok(JsonValue::String(match (&unmatched[..], replacement) {
            ([only], _) | (["", only] | [only, ""], "") => only,
            (parts, _) => evaluator.join_strings(parts, replacement)?,
        }))
    })
}
