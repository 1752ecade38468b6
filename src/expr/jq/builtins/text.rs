//! String and format built-ins.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ecow::EcoString;

use super::super::convert;
use super::super::error::{JqResult, type_error, value_error};
use super::super::operators::append;
use super::super::value::JqValue;
use crate::expr::limiter;

pub fn from_json(text: &JqValue) -> JqResult {
    convert::from_json(text.expect_string()?).ok_or_else(|| value_error("{} is not JSON", [text]))
}

/// A JSON number keeps its digits. Other forms that jq accepts, such as `007` and `+1`, are parsed too.
pub fn to_number(value: JqValue) -> JqResult {
    let number = match &value {
        JqValue::Str(text) => {
            limiter::charge_steps(text.len() / 8);
            let text = text.trim_ascii();
            let is_numeric = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
            let parse_decimal = || convert::from_json(text).or_else(|| text.parse::<f64>().ok().map(JqValue::from));
            text.parse().ok().map(JqValue::Int).or_else(|| is_numeric.then(parse_decimal)?)
        }
        _ => value.as_number().is_some().then(|| value.clone()),
    };
    number.ok_or_else(|| value_error("{} cannot be parsed as a number", [&value]))
}

pub fn to_boolean(value: JqValue) -> JqResult {
    let flag = match &value {
        JqValue::Bool(flag) => Some(*flag),
        JqValue::Str(text) => text.parse().ok(),
        _ => None,
    };
    flag.map(JqValue::Bool).ok_or_else(|| value_error("{} cannot be parsed as a boolean", [&value]))
}

pub fn convert_case(value: &JqValue, convert: fn(&mut str)) -> JqResult {
    let text = value.expect_string()?;
    limiter::charge_memory(text.len());
    let mut text = EcoString::from(text);
    convert(text.make_mut());
    Ok(JqValue::Str(text))
}

pub fn expect_affix(value: &JqValue) -> JqResult<&str> {
    value.expect_string().inspect(|affix| limiter::charge_scan(affix.len()))
}

/// Removes the prefix or suffix `pattern` with `strip`. Any other value is returned unchanged.
pub fn strip(value: JqValue, pattern: &JqValue, strip: for<'a> fn(&'a str, &str) -> Option<&'a str>) -> JqValue {
    match (&value, expect_affix(pattern)) {
        (JqValue::Str(text), Ok(pattern)) => strip(text, pattern).map(JqValue::from_text).unwrap_or(value),
        _ => value,
    }
}

pub fn join(items: &JqValue, separator: &JqValue) -> JqResult {
    let separator = if separator.is_null() { "" } else { separator.expect_string()? };
    join_with_format(items, &RowFormat { separator, quote: "", null: "", escapes: &[] })
}

/// The delimiter, quoting and escaping of a row of scalars.
pub struct RowFormat<'a> {
    separator: &'a str,
    quote: &'a str,
    null: &'a str,
    escapes: &'a [(char, &'a str)],
}

pub const CSV: RowFormat = RowFormat { separator: ",", quote: "\"", null: "", escapes: &[('"', "\"\"")] };
pub const TSV: RowFormat = RowFormat {
    separator: "\t",
    quote: "",
    null: "",
    escapes: &[('\t', r"\t"), ('\n', r"\n"), ('\r', r"\r"), ('\\', r"\\")],
};
const SHELL: RowFormat = RowFormat { separator: " ", quote: "'", null: "null", escapes: &[('\'', r"'\''")] };

pub fn format_row(items: &JqValue, format: &RowFormat) -> JqResult {
    items.expect_array()?;
    join_with_format(items, format)
}

pub fn quote_for_shell(value: JqValue) -> JqResult {
    match value {
        JqValue::Array(_) => join_with_format(&value, &SHELL),
        _ => join_with_format(&JqValue::from_iter([value]), &SHELL),
    }
}

fn join_with_format(items: &JqValue, format: &RowFormat) -> JqResult {
    let mut row = EcoString::new();
    for (index, item) in items.iter_children()?.enumerate() {
        append(&mut row, if index == 0 { "" } else { format.separator });
        match item {
            JqValue::Null => append(&mut row, format.null),
            JqValue::Str(text) => format.append_quoted(text, &mut row),
            JqValue::Array(_) | JqValue::Object(_) => {
                return Err(type_error("{} cannot be joined into text; use `tojson` first", [item]));
            }
            _ => append(&mut row, convert::to_json(item).expect_string()?),
        }
    }
    Ok(JqValue::Str(row))
}

impl RowFormat<'_> {
    fn append_quoted(&self, mut text: &str, row: &mut EcoString) {
        limiter::charge_steps(text.len() * self.escapes.len() / 32);
        append(row, self.quote);
        let escape = |(index, character)| Some((index, self.escapes.iter().find(|escape| escape.0 == character)?.1));
        while let Some((index, escaped)) = text.char_indices().take_while(|_| !self.escapes.is_empty()).find_map(escape)
        {
            limiter::charge_steps(1);
            append(row, &text[..index]);
            append(row, escaped);
            text = &text[index + 1..];
        }
        append(row, text);
        append(row, self.quote);
    }
}

/// Padding is optional.
pub fn from_base64(value: &JqValue) -> JqResult {
    let encoded = value.expect_string()?;
    limiter::charge_memory(encoded.len());
    let decoded = STANDARD_NO_PAD
        .decode(encoded.trim_end_matches('='))
        .map_err(|_| value_error("{} is not valid base64 data", [value]))?;
    str::from_utf8(&decoded)
        .map(JqValue::from_text)
        .map_err(|_| value_error("{} decodes to bytes that are not UTF-8", [value]))
}
