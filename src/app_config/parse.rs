//! Parses `processing-conf.json` and validates it against the JSON Schema of its types, recording spans.
//!
//! serde stops at the first error. This validator reports every error and omits the invalid value,
//! so that the remainder always deserializes and the other rules can still run.

use std::collections::HashSet;
use std::ops::Range;

use jsonc_parser::ast::{Object, Value as AstValue};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};
use serde_json::{Map, Value};

use super::diagnostic::find_nearest;
use super::{
    AppConfig, Diagnostic, DiagnosticCollector, Diagnostics, SourceFile, build_json_schema, suggest_correction,
};

// Validation compares every ingress with every egress, so the input size is limited.
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_ARRAY_ITEMS: usize = 1000;

pub fn parse_config(file: SourceFile) -> Result<(AppConfig, DiagnosticCollector), Diagnostics> {
    if file.text.len() > MAX_FILE_BYTES {
        let diagnostic = Diagnostic::error(&file, 0..0, format!("the file is larger than {MAX_FILE_BYTES} bytes"));
        return Err(diagnostic.with_help("move long scripts to files of their own").into());
    }
    // Comments and trailing commas stay allowed: they are common in edited files.
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_extended_string_escapes: false,
        ..ParseOptions::default()
    };
    let parsed = jsonc_parser::parse_to_ast(&file.text, &CollectOptions::default(), &options)
        .map_err(|error| Diagnostic::from_json_error(&file, error.range().start..error.range().end, error.kind()))?;
    let root = parsed.value.ok_or_else(|| {
        Diagnostic::error(&file, 0..0, "the file is empty").with_help("`processing-app init` writes one to start from")
    })?;

    let schema = build_json_schema();
    let mut validator = SchemaValidator { collector: DiagnosticCollector::new(file.clone()) };
    let value = validator.validate_value(&root, &schema, "").unwrap_or_else(|| build_placeholder(&schema));
    let config = serde_json::from_value(value).map_err(|error| Diagnostic::from_json_error(&file, 0..0, error))?;
    Ok((config, validator.collector))
}

struct SchemaValidator {
    collector: DiagnosticCollector,
}

impl SchemaValidator {
    /// Returns `node` as JSON, or `None` if it violates `schema`.
    fn validate_value(&mut self, node: &AstValue, schema: &Value, pointer: &str) -> Option<Value> {
        let json_type = get_json_type(node);
        let is_match = |expected: &&str| *expected == json_type || (*expected, json_type) == ("number", "integer");
        let Some(branch) = list_branches(schema).into_iter().find(|branch| list_types(branch).iter().any(is_match))
        else {
            let message = format!("{} cannot be {}", describe_pointer(pointer), describe_json_type(json_type));
            return self.report_error(get_span(node), message, format!("write {}", describe_expected(schema)));
        };
        self.collector.spans.insert(pointer.into(), get_span(node));
        let value = match node {
            AstValue::NullKeyword(_) => Some(Value::Null),
            AstValue::BooleanLit(flag) => Some(flag.value.into()),
            AstValue::NumberLit(number) if list_types(branch).contains(&"number") => {
                self.validate_number(number.value, get_span(node), branch, pointer)
            }
            AstValue::NumberLit(number) => self.validate_integer(number.value, get_span(node), branch, pointer),
            AstValue::StringLit(text) => self.validate_string(&text.value, get_span(node), schema, pointer),
            AstValue::Object(object) if branch["additionalProperties"].is_object() => {
                Some(self.validate_map(object, &branch["additionalProperties"], pointer))
            }
            AstValue::Object(object) => self.validate_object(object, branch, pointer),
            AstValue::Array(array) if array.elements.len() > MAX_ARRAY_ITEMS => {
                let message = format!("{} has more than {MAX_ARRAY_ITEMS} items", describe_pointer(pointer));
                self.report_error(get_span(node), message, "split the app".into())
            }
            AstValue::Array(array) => {
                let items = &branch["items"];
                let elements = array.elements.iter().enumerate().map(|(index, element)| {
                    self.validate_value(element, items, &format!("{pointer}/{index}"))
                        .unwrap_or_else(|| build_placeholder(items))
                });
                Some(elements.collect())
            }
        };
        if value.is_none() {
            self.collector.spans.remove(pointer);
        }
        value
    }

    fn validate_integer(&mut self, digits: &str, span: Range<usize>, schema: &Value, pointer: &str) -> Option<Value> {
        let minimum = schema["minimum"].as_u64().unwrap_or(0);
        let maximum = schema["maximum"].as_u64().unwrap_or(u64::MAX);
        match digits.parse::<f64>() {
            Ok(number) if number.fract() == 0.0 && (minimum as f64..=maximum as f64).contains(&number) => {
                Some((number as u64).into())
            }
            _ => {
                let help = format!("write a whole number from {minimum} to {maximum}");
                self.report_error(span, format!("{} cannot be {digits}", describe_pointer(pointer)), help)
            }
        }
    }

    fn validate_number(&mut self, digits: &str, span: Range<usize>, schema: &Value, pointer: &str) -> Option<Value> {
        let minimum = schema["minimum"].as_f64().unwrap_or(f64::MIN);
        let maximum = schema["maximum"].as_f64().unwrap_or(f64::MAX);
        match digits.parse::<f64>() {
            Ok(number) if (minimum..=maximum).contains(&number) => Some(number.into()),
            _ => {
                let help = format!("write a number from {minimum} to {maximum}");
                self.report_error(span, format!("{} cannot be {digits}", describe_pointer(pointer)), help)
            }
        }
    }

    /// Validates an object with user-defined keys, whose values must match the schema `values`.
    fn validate_map(&mut self, object: &Object, value_schema: &Value, pointer: &str) -> Value {
        let (mut members, mut seen) = (Map::new(), HashSet::new());
        for property in &object.properties {
            let key = property.name.as_str();
            if !seen.insert(key) {
                self.report_duplicate_key(key, get_span(&property.name));
            } else if let Some(value) = self.validate_value(&property.value, value_schema, &format!("{pointer}/{key}"))
            {
                members.insert(key.into(), value);
            }
        }
        members.into()
    }

    fn report_duplicate_key(&mut self, key: &str, key_span: Range<usize>) {
        let message = format!("`{key}` is given twice");
        self.report_error(key_span, message, "keep one of them".into());
    }

    fn validate_string(&mut self, text: &str, span: Range<usize>, schema: &Value, pointer: &str) -> Option<Value> {
        let choices = list_choices(schema);
        if choices.is_empty() || choices.contains(&text) {
            return Some(text.into());
        }
        let help = format!("write {}", describe_expected(schema));
        let help = suggest_correction(text, choices).unwrap_or(help);
        self.report_error(span, format!("{} cannot be `{text}`", describe_pointer(pointer)), help)
    }

    fn validate_object(&mut self, object: &Object, schema: &Value, pointer: &str) -> Option<Value> {
        let known_keys: Vec<&str> = schema["properties"].as_object()?.keys().map(String::as_str).collect();
        let mut members = Map::new();
        let mut seen = HashSet::new();
        let mut has_invalid_type = false;
        for property in &object.properties {
            let (key, key_span) = (property.name.as_str(), get_span(&property.name));
            let member_pointer = format!("{pointer}/{key}");
            if !seen.insert(key) {
                self.report_duplicate_key(key, key_span);
            } else if known_keys.contains(&key) {
                match self.validate_value(&property.value, &schema["properties"][key], &member_pointer) {
                    Some(Value::Null) => {}
                    Some(value) => _ = members.insert(key.into(), value),
                    None => {
                        has_invalid_type |= key == "type";
                        self.collector.invalid_keys.insert(member_pointer);
                    }
                }
            } else {
                if let Some(intended) = find_nearest(key, known_keys.iter().copied()) {
                    self.collector.invalid_keys.insert(format!("{pointer}/{intended}"));
                }
                let help = suggest_correction(key, known_keys.iter().copied())
                    .unwrap_or_else(|| format!("remove it; the keys here are {}", known_keys.join(", ")));
                self.report_error(key_span, format!("unknown key `{key}`"), help);
            }
        }
        let mut is_complete = true;
        for key in list_strings(&schema["required"]) {
            if !members.contains_key(key) {
                is_complete = false;
                members.insert(key.into(), build_placeholder(&schema["properties"][key]));
                // If `type` is invalid, the required keys are unknown.
                if !has_invalid_type {
                    self.collector.add_missing_key(pointer, key);
                }
            }
        }
        // An incomplete root or list item still has keys to validate; an incomplete script does not.
        let is_root_or_item = pointer.is_empty() || pointer.ends_with(|c: char| c.is_ascii_digit());
        (is_complete || is_root_or_item).then_some(members.into())
    }

    fn report_error(&mut self, span: Range<usize>, message: String, help: String) -> Option<Value> {
        self.collector.diagnostics.push(Diagnostic::error(&self.collector.file, span, message).with_help(help));
        None
    }
}

fn get_span(node: &impl Ranged) -> Range<usize> {
    node.range().start..node.range().end
}

fn describe_pointer(pointer: &str) -> String {
    match pointer.rsplit('/').collect::<Vec<_>>()[..] {
        [index, list, ..] if index.parse::<usize>().is_ok() => format!("an item of `{list}`"),
        [key, _, ..] => format!("`{key}`"),
        _ => "the file".into(),
    }
}

fn get_json_type(node: &AstValue) -> &'static str {
    match node {
        AstValue::StringLit(_) => "string",
        AstValue::NumberLit(_) => "integer",
        AstValue::BooleanLit(_) => "boolean",
        AstValue::Object(_) => "object",
        AstValue::Array(_) => "array",
        AstValue::NullKeyword(_) => "null",
    }
}

fn describe_json_type(json_type: &str) -> &'static str {
    match json_type {
        "string" => "text in quotes",
        "integer" | "number" => "a number",
        "boolean" => "true or false",
        "object" => "an object",
        "array" => "an array",
        _ => "null",
    }
}

/// The alternatives of an `anyOf` or `oneOf` schema, or else the schema itself.
fn list_branches(schema: &Value) -> Vec<&Value> {
    match schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        Some(alternatives) => alternatives.iter().flat_map(list_branches).collect(),
        None => vec![schema],
    }
}

/// A string, or the strings in an array.
fn list_strings(value: &Value) -> Vec<&str> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).collect()
}

fn list_types(branch: &Value) -> Vec<&str> {
    list_strings(&branch["type"])
}

fn list_choices(schema: &Value) -> Vec<&str> {
    let listed = list_branches(schema).into_iter().flat_map(|branch| [&branch["enum"], &branch["const"]]);
    listed.flat_map(list_strings).collect()
}

fn describe_expected(schema: &Value) -> String {
    let mut alternatives: Vec<String> = list_choices(schema).iter().map(|choice| format!("\"{choice}\"")).collect();
    let has_choices = !alternatives.is_empty();
    for branch in list_branches(schema) {
        for json_type in list_types(branch) {
            match (json_type, list_strings(&branch["required"]).join("`, `")) {
                ("null", _) => {}
                ("string", _) if has_choices => {}
                ("object", keys) if !keys.is_empty() => alternatives.push(format!("an object with `{keys}`")),
                _ => alternatives.push(describe_json_type(json_type).into()),
            }
        }
    }
    alternatives.join(" or ")
}

/// Returns a placeholder for a required value that is missing or invalid.
fn build_placeholder(schema: &Value) -> Value {
    match list_types(list_branches(schema)[0]).first() {
        Some(&"integer" | &"number") => 0.into(),
        Some(&"array") => Value::Array(Vec::new()),
        Some(&"object") => {
            let required = list_strings(&schema["required"]).into_iter();
            required.map(|key| (key, build_placeholder(&schema["properties"][key]))).collect()
        }
        _ => list_choices(schema).first().copied().unwrap_or_default().into(),
    }
}
