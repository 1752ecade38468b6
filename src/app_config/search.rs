//! The keys of an `opensearch` or `elasticsearch` egress, and their validation.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{DiagnosticCollector, EgressConfig, ExpressionConfig};

/// An index name has at most 255 bytes, including the suffix `-idx-<date>-<number>`.
const MAX_INDEX_NAME_BYTES: usize = 230;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IndexConfig {
    /// The alias under which the documents are read.
    pub name: String,
    /// Extracts the id from the output document. Default: a unique id for each output.
    pub doc_id: Option<ExpressionConfig>,
    /// The index mapping, with or without the outer `{"mappings": …}`.
    pub mapping: Option<JsonFileReference>,
    /// The index settings, with or without the outer `{"settings": …}`.
    pub settings: Option<JsonFileReference>,
    /// Holds summaries until they complete. Without it, only completed ones are indexed.
    pub uncompleted_operations_index: Option<UncompletedIndexConfig>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct JsonFileReference {
    /// A JSON file in the app directory.
    pub filename: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct UncompletedIndexConfig {
    /// The alias under which open summaries are read.
    pub name: String,
}

pub(super) fn check_index(
    pointer: &str,
    egress: &EgressConfig,
    egresses: &[EgressConfig],
    collector: &mut DiagnosticCollector,
) {
    let Some(index) = &egress.index else { return };
    check_index_name(&format!("{pointer}/index/name"), &index.name, collector);
    if let Some(uncompleted) = &index.uncompleted_operations_index {
        let pointer = format!("{pointer}/index/uncompletedOperationsIndex/name");
        check_index_name(&pointer, &uncompleted.name, collector);
        let mut indices = egresses.iter().filter_map(|egress| egress.index.as_ref());
        if indices.any(|index| index.name == uncompleted.name) {
            let message = "this is also an egress's `index.name`, and completed summaries would be deleted from it";
            collector.add_error(&pointer, message, "give open summaries an index of their own");
        }
    }
    for (key, in_index, in_egress) in
        [("mapping", &index.mapping, &egress.mapping), ("settings", &index.settings, &egress.settings)]
    {
        if in_index.is_some() && in_egress.is_some() {
            let message = format!("`{key}` is given both in `index` and beside it");
            collector.add_error(&format!("{pointer}/{key}"), message, "keep one of them");
        }
    }
}

fn check_index_name(pointer: &str, name: &str, collector: &mut DiagnosticCollector) {
    if !is_index_name(name) {
        let help = format!(
            "write 1 to {MAX_INDEX_NAME_BYTES} bytes in lower case, without spaces or any of \\/*?\"<>|,#: \
             and not starting with `-`, `_`, `+` or `.`"
        );
        collector.add_error(pointer, format!("`{name}` is not a valid index name"), help);
    }
}

fn is_index_name(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_uppercase() || c.is_whitespace() || c.is_control() || "\\/*?\"<>|,#:".contains(c);
    (1..=MAX_INDEX_NAME_BYTES).contains(&name.len())
        && !name.starts_with(['-', '_', '+', '.'])
        && !name.contains(is_forbidden)
}
