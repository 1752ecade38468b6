//! The OpenAPI document and the configuration's JSON Schema, without their prose.

use serde_json::{Value, json};

use super::{assert_golden, fetch_as_local_admin};
use crate::program::run_cli;
use crate::served::support::{Backend, TestServer};

/// Removes the `description` and `summary` strings. Schema properties with those names are objects, and are kept.
fn remove_prose(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_prose),
        Value::Object(object) => {
            object.retain(|key, value| !(value.is_string() && ["description", "summary"].contains(&key.as_str())));
            object.values_mut().for_each(remove_prose);
            object.sort_keys();
        }
        _ => {}
    }
}

#[test]
fn the_openapi_document_is_unchanged() {
    let server = TestServer::start_new(Backend::Embedded);
    let mut document: Value =
        serde_json::from_str(&fetch_as_local_admin(&server.resolve_path("home"), "/openapi.json")).unwrap();
    document["info"]["version"] = json!("VERSION");
    remove_prose(&mut document);
    assert_golden("visible/openapi.json", &format!("{document:#}\n"));
}

#[test]
fn the_configuration_schema_is_unchanged() {
    let mut schema: Value = serde_json::from_str(&run_cli(&["processing-conf", "schema"], "").stdout).unwrap();
    remove_prose(&mut schema);
    assert_golden("visible/processing-conf.schema.json", &format!("{schema:#}\n"));
}
