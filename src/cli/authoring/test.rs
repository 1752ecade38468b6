//! `processing-app test`: runs the cases in an app's `tests/`, and compares the outputs with the expected ones.

use std::io::{self, Cursor, Write};
use std::sync::Arc;

use anyhow::{Context, bail};
use jslt::json::{self, Bump, JsonValue, Projection};

use super::json_lines::{JsonLinesWriter, write_error};
use super::{DirectoryArgs, compile_and_warn, create_executor, simulate_partition};
use crate::app_config::{AppFiles, escape_control_characters};
use crate::cli::{UsageError, print_stderr};
use crate::format::event_file::{EventFile, EventFileFormat};
use crate::local::ExecutorEvent;
use crate::local::diff::build_member_path;
use crate::model::Limits;
use crate::pipeline::RecordOutcome;
use crate::plan::Plan;

const EXPECTED_SUFFIX: &str = ".expected.jsonl";
/// Every test runs at 2026-01-01T00:00:00Z, so that `$kafka.timestamp` is the same each time.
const NOW_MS: i64 = 1_767_225_600_000;

#[derive(clap::Args)]
pub struct TestCommand {
    #[command(flatten)]
    app: DirectoryArgs,
    /// Overwrite the expected files with the current outputs
    #[arg(long)]
    update: bool,
}

impl TestCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let files = self.app.read_files()?;
        let plan = Arc::new(compile_and_warn(&files)?);
        let cases = find_cases(&files)?;
        let (mut stdout, mut failed_count) = (io::stdout(), 0);
        for &(case, events_file) in &cases {
            let actual = run_case(&plan, events_file, files.get(events_file).unwrap_or_default())?;
            let expected_file = format!("{case}{EXPECTED_SUFFIX}");
            let mismatch = match files.get(&expected_file) {
                Some(expected) => {
                    diff_outputs(&expected_file, expected, &actual).unwrap_or_else(|error| Some(format!("{error:#}\n")))
                }
                None => Some(format!("{expected_file} is missing\n")),
            };
            let status_line = match mismatch {
                None => format!("ok      {case}\n"),
                Some(_) if self.update => {
                    AppFiles::from_files([(expected_file, actual)])?.write_dir(&self.app.directory)?;
                    format!("updated {case}\n")
                }
                Some(mismatch) => {
                    failed_count += 1;
                    format!("FAILED  {case}\n{mismatch}")
                }
            };
            // Write errors are ignored, because a closed pipe would end the run early with exit code 0.
            let _ = stdout.write_all(escape_control_characters(&status_line).as_bytes());
        }
        if failed_count > 0 {
            bail!(
                "{failed_count} of {} tests failed; if the new output is correct, run again with --update",
                cases.len()
            );
        }
        print_stderr(format_args!("{0} of {0} tests passed", cases.len()));
        Ok(())
    }
}

/// Returns the name of each test case and of its event file.
fn find_cases(files: &AppFiles) -> Result<Vec<(&str, &str)>, UsageError> {
    let list_test_files = || files.iter().filter(|(name, _)| name.starts_with("tests/"));
    let cases: Vec<_> =
        list_test_files().filter_map(|(name, _)| Some((name.rsplit_once(".events.")?.0, name))).collect();
    let mut expected = list_test_files().filter_map(|(name, _)| name.strip_suffix(EXPECTED_SUFFIX));
    if let Some(orphan) = expected.find(|name| cases.iter().all(|(case, ..)| case != name)) {
        return Err(UsageError(format!(
            "{orphan}{EXPECTED_SUFFIX} has no events; add {orphan}.events.jsonl, or remove it"
        )));
    }
    if cases.is_empty() {
        return Err(UsageError(
            "the app has no tests; put events in tests/NAME.events.jsonl and run with --update".into(),
        ));
    }
    Ok(cases)
}

fn open_events(name: &str, bytes: &[u8]) -> EventFile {
    EventFile::new(name, Cursor::new(bytes.to_vec()), EventFileFormat::Auto, &Limits::default())
}

/// Returns the output of `processing-app run`, plus a line for each event that is skipped or cancels the job.
fn run_case(plan: &Arc<Plan>, name: &str, events: &[u8]) -> anyhow::Result<Vec<u8>> {
    // A subdirectory of `tests/` that is named after an ingress selects that ingress.
    let directory = name.split('/').nth(1);
    let ingress_id = plan.ingress_ids().find(|&id| Some(&*plan[id].uid) == directory);
    let mut partition = simulate_partition(plan, ingress_id);
    let (mut executor, mut writer) = (create_executor(plan, NOW_MS), JsonLinesWriter::new(plan));
    let (mut events, mut output) = (open_events(name, events), Vec::new());
    let mut listener = |executor_event: ExecutorEvent| {
        let ExecutorEvent::Processed(result, line) = executor_event else {
            return;
        };
        writer.write_outputs(result, line, &mut output);
        let (error, prefix) = match (result.error, result.outcome) {
            (Some(error), RecordOutcome::Skipped) => (error, r#"{"skipped":"#),
            (Some(error), RecordOutcome::Canceled) => (error, r#"{"canceled":"#),
            _ => return,
        };
        output.extend_from_slice(prefix.as_bytes());
        write_error(error, line, &mut output);
        output.extend_from_slice(b"}\n");
    };
    while !executor.is_canceled
        && let Some(event) = events.next_event()?
    {
        executor.process_value(&mut partition, event.bytes, event.line, &mut listener);
    }
    executor.fire_pending_timers(listener);
    Ok(output)
}

/// Returns a unified diff, or `None` if the two differ only in whitespace and key order.
fn diff_outputs(name: &str, expected: &[u8], actual: &[u8]) -> anyhow::Result<Option<String>> {
    let (expected, actual) = (canonicalize_lines(name, expected)?, canonicalize_lines("the output", actual)?);
    Ok((expected != actual).then(|| {
        let diff = similar::TextDiff::from_lines(&expected, &actual);
        diff.unified_diff().header(name, "actual output").to_string()
    }))
}

/// Writes each scalar on its own line with its path, so that a diff shows which fields changed.
fn canonicalize_lines(name: &str, lines: &[u8]) -> anyhow::Result<String> {
    let (mut file, mut output) = (open_events(name, lines), String::new());
    while let Some(line) = file.next_event()? {
        let arena = Bump::new();
        let value = json::parse(line.bytes, &arena, &Projection::full(), json::MAX_DEPTH)
            .with_context(|| format!("{name}:{} is not JSON", line.line))?;
        flatten_value("", value, &mut output);
        output.push('\n');
    }
    Ok(output)
}

fn flatten_value(path: &str, value: JsonValue, output: &mut String) {
    match value {
        JsonValue::Object(members) if !members.is_empty() => {
            let mut members = members.to_vec();
            members.sort_by_key(|(key, _)| *key);
            for (key, inner) in members {
                flatten_value(&build_member_path(path, key), inner, output);
            }
        }
        JsonValue::Array(items) if !items.is_empty() => {
            for (index, &item) in items.iter().enumerate() {
                flatten_value(&format!("{path}[{index}]"), item, output);
            }
        }
        _ => *output += &format!("{path} = {value}\n"),
    }
}
