//! Parses and validates an app directory and its `processing-conf.json`. `plan` compiles the result.

mod collector;
mod contexts;
mod diagnostic;
mod egress_keys;
mod files;
mod http;
mod ingress;
mod parse;
mod search;
mod time;
mod types;
mod validate;

pub use collector::DiagnosticCollector;
pub use contexts::{ConditionsConfig, ContextConfig, DURATION_FIELDS, EmitMode, OperationConfig, OperationType};
pub use diagnostic::{Diagnostic, Diagnostics, Severity, SourceFile, escape_control_characters, suggest_correction};
pub use files::{AppFiles, AppFilesError};
pub use http::{HttpMethod, HttpPathConfig};
pub use ingress::{LogBoundary, OffsetsByTopic, StartFromConfig, StopAtConfig, TopicPattern, parse_partition_number};
pub use search::{IndexConfig, JsonFileReference};
pub use time::{DurationConfig, TimestampConfig};
pub use types::*;
pub use validate::is_topic_name;

/// The file that describes an app.
pub const CONFIG_FILE_NAME: &str = "processing-conf.json";

/// Reads and checks `processing-conf.json`.
///
/// An `Ok` may still hold errors in its collector. The invalid parts are then omitted or replaced by
/// placeholders, so that the caller can report the errors in the remaining parts too.
pub fn load_config(files: &AppFiles) -> Result<(AppConfig, DiagnosticCollector), Diagnostics> {
    let text = files.read_text(CONFIG_FILE_NAME).map_err(|cause| Diagnostic::for_file(CONFIG_FILE_NAME, cause))?;
    let (mut config, mut collector) = parse::parse_config(text)?;
    if config.contexts().next().is_some() {
        for ingress in &mut config.ingresses {
            ingress.egress_refs.get_or_insert_default();
        }
    }
    validate::validate_config(&config, &mut collector);
    Ok((config, collector))
}
