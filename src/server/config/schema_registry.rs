//! Selects the Schema Registry that ingresses use.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};

use super::search::RestConnectionSection;
use crate::http_client::schema_registry::SchemaResolver;

/// Selects `configured_name`, the `schemaRegistry` of the connection `kafka`, or else the only registry.
pub fn select_registry(
    mut sections: BTreeMap<String, RestConnectionSection>,
    configured_name: Option<String>,
    config_directory: &Path,
    warnings: &mut Vec<String>,
) -> anyhow::Result<SchemaResolver> {
    ensure!(
        configured_name.is_some() || sections.len() < 2,
        "several connections are of the type \"schema-registry\"; keep one, or name one as the \
         `schemaRegistry` of the connection \"kafka\""
    );
    let Some(name) = configured_name.or_else(|| sections.keys().next().cloned()) else {
        return Ok(SchemaResolver::default());
    };
    let section = sections.remove(&name).with_context(|| {
        format!("`schemaRegistry` names {name:?}; add that connection, of the type \"schema-registry\"")
    })?;
    ensure!(
        section.api_key.is_none(),
        "the connection {name:?}: give a registry's API key as `username`, and its secret as `password`"
    );
    let connection = section.build(&name, config_directory, warnings);
    Ok(SchemaResolver::new(connection.with_context(|| format!("the connection {name:?}"))?))
}
