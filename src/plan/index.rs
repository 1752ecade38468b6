//! Compiles the index of a search egress, and the app's `monitoring-sources.json`.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Destination, Egress};
use crate::app_config::{
    self, AppFiles, CONFIG_FILE_NAME, Diagnostic, DiagnosticCollector, JsonFileReference, SourceFile,
};

const MONITORING_SOURCES_FILE: &str = "monitoring-sources.json";

type JsonObject = Map<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct SearchIndex {
    /// The name of a connection in the server's configuration.
    pub connection: String,
    /// The read alias.
    pub name: String,
    /// The read alias of the index for open and expired summaries.
    pub uncompleted_alias: Option<String>,
    pub mappings: Option<JsonObject>,
    pub settings: Option<JsonObject>,
}

/// The document that describes an app's indices to dashboards.
#[derive(Clone, Debug)]
pub struct MonitoringSources(JsonObject);

impl SearchIndex {
    pub(super) fn compile(
        config: &app_config::EgressConfig,
        pointer: &str,
        files: &AppFiles,
        collector: &mut DiagnosticCollector,
    ) -> Self {
        let Some(index) = &config.index else {
            return Self::default();
        };
        let mut load_file =
            |key, section_name, in_index: &Option<JsonFileReference>, in_egress: &Option<JsonFileReference>| {
                let (file, pointer) = match in_index {
                    Some(file) => (file, format!("{pointer}/index/{key}/filename")),
                    None => (in_egress.as_ref()?, format!("{pointer}/{key}/filename")),
                };
                let file = files.resolve(CONFIG_FILE_NAME, &file.filename);
                let file = file.map_err(|reason| collector.add_error_without_help(&pointer, reason)).ok()?;
                let sections = parse_sections(&file, section_name);
                sections.map_err(|diagnostic| collector.diagnostics.push(*diagnostic)).ok()
            };
        let mapping_file = load_file("mapping", "mappings", &index.mapping, &config.mapping);
        let settings_file = load_file("settings", "settings", &index.settings, &config.settings);
        // One file may contain both sections, like the body of a create-index request.
        let find_section = |key: &str, files: [&Option<JsonObject>; 2]| {
            let mut files = files.into_iter().flatten();
            files.find_map(|file| file.get(key)?.as_object().cloned())
        };
        let connection = config.connection.as_deref();
        Self {
            connection: connection.unwrap_or(config.r#type.as_str()).to_owned(),
            name: index.name.clone(),
            uncompleted_alias: (index.uncompleted_operations_index.as_ref()).map(|index| index.name.clone()),
            mappings: find_section("mappings", [&mapping_file, &settings_file]),
            settings: find_section("settings", [&settings_file, &mapping_file]),
        }
    }

    pub fn has_mappings_or_settings(&self) -> bool {
        self.mappings.is_some() || self.settings.is_some()
    }

    /// Whether both define the same index with different mappings or settings.
    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        let shares_uncompleted = self.uncompleted_alias.is_some() && self.uncompleted_alias == other.uncompleted_alias;
        self.connection == other.connection
            && (self.name == other.name || shares_uncompleted)
            && self.has_mappings_or_settings()
            && other.has_mappings_or_settings()
            && (&self.mappings, &self.settings) != (&other.mappings, &other.settings)
    }
}

/// Parses `file` as `{"mappings": {…}, "settings": {…}}`. A file with neither key is the section `section_name`.
fn parse_sections(file: &SourceFile, section_name: &str) -> Result<JsonObject, Box<Diagnostic>> {
    let build_diagnostic = |message: String| {
        let help = format!("write {{\"{section_name}\": {{…}}}}, or only the inner object");
        Box::new(Diagnostic::error(file, 0..0, message).with_help(help))
    };
    let Value::Object(object) = file.parse_json()? else {
        return Err(build_diagnostic("the file must contain a JSON object".into()));
    };
    let is_section = |key: &String| key == "mappings" || key == "settings";
    if !object.keys().any(is_section) {
        return Ok(JsonObject::from_iter([(section_name.into(), object.into())]));
    }
    match (object.iter()).find(|(key, value)| !is_section(key) || !value.is_object()) {
        Some((key, _)) if is_section(key) => Err(build_diagnostic(format!("`{key}` must be an object"))),
        Some((key, _)) => Err(build_diagnostic(format!("`{key}` is not allowed in this file"))),
        None if !object.contains_key(section_name) => Err(build_diagnostic(format!("`{section_name}` is missing"))),
        None => Ok(object),
    }
}

impl MonitoringSources {
    pub(super) fn compile(egresses: &[Egress], files: &AppFiles, collector: &mut DiagnosticCollector) -> Option<Self> {
        files.get(MONITORING_SOURCES_FILE)?;
        if !(egresses.iter()).any(|egress| matches!(egress.destination, Destination::SearchIndex(_))) {
            let message = format!("{MONITORING_SOURCES_FILE} is not stored, because no egress writes to an index");
            collector.add_warning("", message, "add an `opensearch` egress, or remove the file");
            return None;
        }
        let file = files.read_text(MONITORING_SOURCES_FILE);
        let file = file.map_err(|reason| Box::new(Diagnostic::for_file(MONITORING_SOURCES_FILE, reason)));
        let sources = file.and_then(|file| Self::parse_file(&file));
        sources.map_err(|diagnostic| collector.diagnostics.push(*diagnostic)).ok()
    }

    fn parse_file(file: &SourceFile) -> Result<Self, Box<Diagnostic>> {
        let document = match file.parse_json()? {
            Value::Object(document) => document,
            list => JsonObject::from_iter([("monitoringSources".into(), list)]),
        };
        let sources = document.get("monitoringSources");
        if sources.is_none_or(|sources| Vec::<JsonObject>::deserialize(sources).is_err())
            || document.get("id").is_some_and(|id| !id.is_string())
        {
            let help = r#"write {"id": "…", "name": "…", "monitoringSources": [{…}]}, or only the array"#;
            let diagnostic = Diagnostic::error(file, 0..0, "the file does not contain valid monitoring sources");
            return Err(diagnostic.with_help(help).into());
        }
        Ok(Self(document))
    }

    /// Returns the document id and the document. A missing `id` or `name` defaults to `app`.
    pub fn build_document(&self, app: &str) -> (String, Value) {
        let mut document = self.0.clone();
        document.entry("name").or_insert(app.into());
        let id = document.entry("id").or_insert(app.into());
        (id.as_str().unwrap_or(app).to_owned(), document.into())
    }
}
