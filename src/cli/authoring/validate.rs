//! `processing-conf validate`: reports every problem of an app.

use std::io::{self, Write};

use serde_json::json;

use super::{DirectoryArgs, compile_app};
use crate::cli::{OutputFormat, print_diagnostics, print_stderr};

pub fn run(directory: &DirectoryArgs, output: OutputFormat) -> anyhow::Result<()> {
    let compiled = compile_app(&directory.read_files()?);
    if output == OutputFormat::Json {
        let diagnostics = compiled.as_ref().map_or_else(|diagnostics| diagnostics, |plan| &plan.warnings);
        let diagnostics = diagnostics.iter().map(|diagnostic| {
            let (line, column) = diagnostic.file.get_line_and_column(diagnostic.span.start);
            json!({
                "severity": diagnostic.severity, "file": &*diagnostic.file.name, "line": line, "column": column,
                "message": diagnostic.message, "help": diagnostic.help,
            })
        });
        writeln!(io::stdout(), "{}", json!({"valid": compiled.is_ok(), "problems": diagnostics.collect::<Vec<_>>()}))?;
    }
    print_diagnostics(&compiled?.warnings);
    print_stderr(format_args!("{} is valid", directory.directory.display()));
    Ok(())
}
