//! `parse-url`, which splits a URL like `java.net.URL` and normalizes only the scheme.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

use crate::eval::{EvalError, EvalResult, JsltEvaluator, ValueResult};
use crate::json::JsonValue;

const SCHEMES: [&str; 6] = ["http", "https", "ftp", "file", "mailto", "jar"];

/// Splits `text` at the first `delimiter`, if it has one.
fn split_at_delimiter(text: &str, delimiter: char) -> (&str, Option<&str>) {
    text.split_once(delimiter).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn to_non_empty_string(text: &str) -> Option<JsonValue<'_>> {
    (!text.is_empty()).then_some(JsonValue::String(text))
}

pub(super) fn parse_url<'a>(evaluator: &mut JsltEvaluator<'a>, arguments: &[&JsonValue<'a>]) -> ValueResult<'a> {
    let url = arguments[0].as_str().ok_or_else(|| EvalError::wrong_type("a string", arguments[0]))?;
    evaluator.charge_steps(16 + url.len())?;
    let (scheme, rest) = split_at_delimiter(url.trim_matches(|character| character <= ' '), ':');
    let (scheme, rest) =
        (SCHEMES.iter().find(|known| known.eq_ignore_ascii_case(scheme)).zip(rest)).ok_or_else(|| {
            EvalError::bad_value("expected a URL whose scheme is http, https, ftp, file, mailto or jar", url)
        })?;
    let (rest, fragment) = split_at_delimiter(rest, '#');
    let (rest, query) = split_at_delimiter(rest, '?');
    let query = query.unwrap_or_default();
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    let (userinfo, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (host, port) = address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((address, ""));
    let port = (!port.is_empty()).then(|| port.parse::<u32>()).transpose();
    let port = port.map_err(|_| EvalError::bad_value("the URL's port is not a number", url))?;

    let parts = [
        ("host", to_non_empty_string(host)),
        ("port", port.map(|port| JsonValue::Int(port.into()))),
        ("path", to_non_empty_string(path)),
        ("scheme", to_non_empty_string(scheme)),
        ("query", to_non_empty_string(query)),
        ("parameters", to_non_empty_string(query).map(|_| parse_query(evaluator, query)).transpose()?),
        ("fragment", fragment.map(JsonValue::String)),
        ("userinfo", to_non_empty_string(userinfo)),
    ];
    let mut members = evaluator.alloc_vec(parts.len())?;
    members.extend(parts.into_iter().filter_map(|(name, part)| Some((name, part?))));
    Ok(JsonValue::Object(members.into_bump_slice()))
}

fn parse_query<'a>(evaluator: &mut JsltEvaluator<'a>, query: &'a str) -> ValueResult<'a> {
    let pairs = Some(query.trim_end_matches('&')).filter(|pairs| !pairs.is_empty());
    let mut index_by_name = HashMap::new();
    let mut lists = evaluator.alloc_vec(0)?;
    for pair in pairs.into_iter().flat_map(|pairs| pairs.split('&')) {
        let (name, value) = match pair.split_once('=') {
            Some((name, value)) if !name.is_empty() => {
                (decode_component(evaluator, name)?, decode_component(evaluator, value)?)
            }
            _ => (pair, ""),
        };
        let index = *index_by_name.entry(name).or_insert(lists.len());
        if index == lists.len() {
            let list = evaluator.alloc_vec(1)?;
            evaluator.push_item(&mut lists, (name, list))?;
        }
        evaluator.push_item(&mut lists[index].1, to_non_empty_string(value).unwrap_or_default())?;
    }
    let mut members = evaluator.alloc_vec(lists.len())?;
    members.extend(lists.into_iter().map(|(name, values)| (name, JsonValue::Array(values.into_bump_slice()))));
    Ok(JsonValue::Object(members.into_bump_slice()))
}

fn decode_component<'a>(evaluator: &mut JsltEvaluator<'a>, text: &'a str) -> EvalResult<&'a str> {
    if !text.contains(['%', '+']) {
        return Ok(text);
    }
    evaluator.alloc_str(&percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy())
}
