//! Validates parsed events against an ingress's JSON Schema. A `$ref` can refer only to the app's files.

use std::borrow::Cow;
use std::{iter, slice};

use jslt::json::{JsonValue, ObjectMember};
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object};
use jsonschema::{JsonType, Retrieve, Uri, Validator};

use crate::app_config::{AppFiles, Diagnostic, SourceFile};

const APP_BASE_URI: &str = "app:///";

#[derive(Debug)]
pub struct EventSchema {
    file: String,
    validator: Validator<ArenaJson>,
}

/// The first schema violation of an event.
pub struct EventViolation {
    /// Quotes only the schema.
    pub message: String,
    /// May quote the event.
    pub detail: String,
}

impl EventSchema {
    pub(super) fn compile(file: &SourceFile, files: &AppFiles) -> Result<Self, Box<Diagnostic>> {
        let schema = file.parse_json()?;
        let escape = |byte: u8| match byte {
            b'/' | b'.' | b'-' | b'_' => char::from(byte).to_string(),
            _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        let validator = jsonschema::options_for::<ArenaJson>()
            .with_base_uri(APP_BASE_URI.to_owned() + &file.name.bytes().map(escape).collect::<String>())
            .with_retriever(AppFileRetriever(files.clone()))
            .should_validate_formats(true)
            .build(&schema)
            .map_err(|error| {
                let message = format!("invalid JSON Schema at `#{}`: {error}", error.instance_path());
                let span = file.find_span(error.instance_path().as_str());
                Diagnostic::error(file, span.unwrap_or(0..0), message).with_help("correct the schema file")
            })?;
        Ok(Self { file: file.name.to_string(), validator })
    }

    pub fn validate_event(&self, event: &JsonValue) -> Result<(), EventViolation> {
        if self.validator.is_valid(event) {
            return Ok(());
        }
        self.validator.validate(event).map_err(|error| EventViolation {
            message: format!("{}: the event fails the rule `#{}`", self.file, error.schema_path()),
            detail: match error.instance_path().as_str() {
                "" => error.to_string(),
                path => format!("at {path}, {error}"),
            },
        })
    }
}

struct AppFileRetriever(AppFiles);

impl AppFileRetriever {
    fn read_schema(&self, name: &str) -> Result<serde_json::Value, String> {
        serde_json::from_str(&self.0.read_text(name)?.text).map_err(|error| format!("{name}: {error}"))
    }
}

impl Retrieve for AppFileRetriever {
    fn retrieve(&self, uri: &Uri<String>) -> Result<serde_json::Value, Box<dyn std::error::Error + Send + Sync>> {
        if uri.as_str().starts_with(APP_BASE_URI) {
            return Ok(self.read_schema(&uri.path().decode().to_string_lossy()[1..])?);
        }
        let names = self.0.iter().map(|(name, _)| name).filter(|name| name.ends_with(".json"));
        let mut schemas = names.filter_map(|name| self.read_schema(name).ok());
        let found =
            schemas.find(|schema| schema["$id"].as_str().is_some_and(|id| id.trim_end_matches('#') == uri.as_str()));
        Ok(found.ok_or(
            "no file in the app directory has this `$id`, and remote schemas are not fetched; copy the schema into the directory",
        )?)
    }
}

/// Lets the validator read the arena's values without converting them.
#[derive(Debug)]
struct ArenaJson;

impl Json for ArenaJson {
    type Node<'a> = &'a JsonValue<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), string: &str, use_node: impl FnOnce(Self::Node<'_>) -> T) -> T {
        use_node(&JsonValue::String(string))
    }
}

fn to_json_number(value: &JsonValue) -> Option<serde_json::Number> {
    match *value {
        JsonValue::Int(integer) => Some(integer.into()),
        JsonValue::Number(digits) if let Ok(number) = digits.parse() => Some(number),
        _ => serde_json::Number::from_f64(value.as_f64()?.clamp(f64::MIN, f64::MAX)),
    }
}

impl<'a> Node<'a, ArenaJson> for &'a JsonValue<'a> {
    type Object = &'a [ObjectMember<'a>];
    type Array = &'a [JsonValue<'a>];
    type Number = serde_json::Number;

    fn as_object(&self) -> Option<Self::Object> {
        JsonValue::as_object(self)
    }

    fn as_array(&self) -> Option<Self::Array> {
        JsonValue::as_array(self)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.as_str().map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<Self::Number> {
        to_json_number(self)
    }

    fn as_boolean(&self) -> Option<bool> {
        matches!(self, JsonValue::Bool(_)).then(|| self.is_truthy())
    }

    fn is_null(&self) -> bool {
        JsonValue::is_null(self)
    }

    fn json_type(&self) -> JsonType {
        match self {
            JsonValue::Null => JsonType::Null,
            JsonValue::Bool(_) => JsonType::Boolean,
            JsonValue::Int(_) | JsonValue::Float(_) | JsonValue::Number(_) => JsonType::Number,
            JsonValue::String(_) => JsonType::String,
            JsonValue::Array(_) => JsonType::Array,
            JsonValue::Object(_) => JsonType::Object,
        }
    }

    fn to_value(&self) -> Cow<'a, serde_json::Value> {
        Cow::Owned(match **self {
            JsonValue::Bool(flag) => flag.into(),
            JsonValue::String(text) => text.into(),
            JsonValue::Array(items) => items.iter().map(|item| item.to_value().into_owned()).collect(),
            JsonValue::Object(members) => {
                members.iter().map(|(key, value)| (*key, value.to_value().into_owned())).collect()
            }
            _ => to_json_number(self).into(),
        })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref::<JsonValue>(self).addr()))
    }
}

impl<'a> Object<'a, ArenaJson> for &'a [ObjectMember<'a>] {
    type Node = &'a JsonValue<'a>;
    type MemberName = &'a str;
    type MembersIter = iter::Map<slice::Iter<'a, ObjectMember<'a>>, fn(&'a ObjectMember<'a>) -> (&'a str, Self::Node)>;

    fn len(&self) -> usize {
        <[_]>::len(self)
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        JsonValue::Object(self).get(key)
    }

    fn members(&self) -> Self::MembersIter {
        self.iter().map(|(name, value)| (*name, value))
    }
}

impl<'a> Array<'a, ArenaJson> for &'a [JsonValue<'a>] {
    type Node = &'a JsonValue<'a>;
    type ElementsIter = slice::Iter<'a, JsonValue<'a>>;

    fn len(&self) -> usize {
        <[_]>::len(self)
    }

    fn elements(&self) -> Self::ElementsIter {
        self.iter()
    }
}
