//! The schema that an event was written with.

use apache_avro::Schema;
use apache_avro::schema::{Names, ResolvedSchema};
use serde_json::Value;

#[derive(Debug)]
pub struct WriterSchema {
    pub(super) root: Schema,
    /// Every named type that `root` refers to.
    pub(super) named_types: Names,
}

impl WriterSchema {
    /// `references` must be in dependency order.
    pub fn parse(text: &str, references: &[String]) -> Result<Self, String> {
        let references = references.iter().map(|text| remove_defaults(text));
        let references = references.collect::<Result<Vec<_>, _>>()?;
        let (root, referenced_schemas) =
            Schema::parse_str_with_list(&remove_defaults(text)?, references).map_err(|error| error.to_string())?;
        let resolved = ResolvedSchema::new_with_schemata(referenced_schemas.iter().chain([&root]).collect())
            .map_err(|error| error.to_string())?;
        let named_types = resolved.get_names().iter().map(|(name, &schema)| (name.clone(), schema.clone())).collect();
        Ok(Self { root, named_types })
    }
}

/// Only a reader schema needs defaults, and registries hold many defaults that the parser rejects.
fn remove_defaults(text: &str) -> Result<String, String> {
    fn strip_defaults(schema: &mut Value) {
        match schema {
            Value::Array(items) => items.iter_mut().for_each(strip_defaults),
            Value::Object(members) => {
                members.remove("default");
                members.values_mut().for_each(strip_defaults);
            }
            _ => {}
        }
    }
    let mut schema = serde_json::from_str(text).map_err(|error| error.to_string())?;
    strip_defaults(&mut schema);
    Ok(schema.to_string())
}
