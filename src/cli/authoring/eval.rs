//! `eval`: evaluates one script on a file of events.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::bail;
use jslt::json::{self, Bump, Projection};

use super::{BufferedStdout, EventFileArgs};
use crate::app_config::{Diagnostics, SourceFile};
use crate::cli::{UsageError, print_stderr};
use crate::expr::Language;
use crate::format::event_file::EventFile;
use crate::local::ScriptEvaluator;
use crate::model::Limits;

#[derive(clap::Args)]
pub struct EvalCommand {
    /// The script's language
    #[arg(long = "type", value_enum, default_value_t)]
    language: Language,
    /// The script
    #[arg(long, allow_hyphen_values = true, required_unless_present = "filename", conflicts_with = "filename")]
    expression: Option<String>,
    /// A file that contains the script
    #[arg(long)]
    filename: Option<PathBuf>,
    #[command(flatten)]
    events: EventFileArgs,
    /// A JSON object of variables, such as '{"limit": 10}' for $limit
    #[arg(long, value_name = "JSON", default_value = "{}")]
    variables: String,
}

impl EvalCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let (limits, arena) = (Limits::default(), Bump::new());
        let variables = json::parse(self.variables.as_bytes(), &arena, &Projection::full(), limits.nesting)
            .map_err(|error| UsageError(format!("--variables is not JSON: {error}")))?
            .as_object()
            .ok_or_else(|| UsageError("--variables must be an object, such as '{\"limit\": 10}'".into()))?;
        let script = match &self.filename {
            Some(path) => read_script(path).map_err(UsageError)?,
            None => SourceFile::new("expression", self.expression.as_deref().unwrap_or_default()),
        };
        let load_import = |from: &str, path: &str| read_script(&resolve_import(from, path));
        let evaluator = ScriptEvaluator::compile(self.language, script, &load_import, variables, &arena, limits)
            .map_err(|diagnostic| Diagnostics::from(*diagnostic))?;

        let mut stdout = BufferedStdout::default();
        let failure_count = evaluate_all(&evaluator, &mut self.events.open()?, &mut stdout);
        stdout.flush()?;
        match failure_count? {
            0 => Ok(()),
            count => bail!("the script failed on {count} of its inputs"),
        }
    }
}

/// Continues after an event that fails, and returns the number of failures.
fn evaluate_all(
    evaluator: &ScriptEvaluator,
    events: &mut EventFile,
    stdout: &mut BufferedStdout,
) -> anyhow::Result<u64> {
    let name = events.name().to_owned();
    let (mut arena, mut failure_count) = (Bump::new(), 0);
    while let Some(event) = events.next_event()? {
        arena.reset();
        match evaluator.evaluate(event.bytes, &arena) {
            Ok(results) => {
                for &result in results {
                    json::write(result, &mut stdout.buffer);
                    stdout.buffer.push(b'\n');
                }
            }
            Err(error) => {
                stdout.flush()?;
                print_stderr(format_args!("{name}:{}: {}", event.line, error.format_message(true)));
                failure_count += 1;
            }
        }
        stdout.flush_if_due(events)?;
    }
    Ok(failure_count)
}

fn read_script(path: &Path) -> Result<SourceFile, String> {
    let name = path.display().to_string();
    let bytes = fs::read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    SourceFile::decode(&name, &bytes)
}

/// Resolves `path` relative to `importer` and normalizes it, so that import cycles are detected.
fn resolve_import(importer: &str, path: &str) -> PathBuf {
    let path = Path::new(importer).with_file_name(path);
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normalized.file_name().is_some() => _ = normalized.pop(),
            _ => normalized.push(component),
        }
    }
    normalized
}
