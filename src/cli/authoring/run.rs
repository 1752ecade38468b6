//! `processing-app run`: runs an app on a file of events, without a server.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::bail;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::json_lines::JsonLinesWriter;
use super::{BufferedStdout, DirectoryArgs, EventFileArgs, IngressArgs, compile_and_warn, create_executor, find_uid};
use crate::cli::{OutputFormat, print_stderr};
use crate::format::event_file::EventFile;
use crate::local::{ExecutorEvent, LocalExecutor, SimulatedPartition};
use crate::pipeline::{EventCounters, ProcessingResult, RecordOutcome};
use crate::plan::EgressId;

/// Further skipped events are only counted, so that a file of invalid lines does not flood the terminal.
const MAX_PRINTED_SKIPS: u64 = 100;

#[derive(clap::Args)]
pub struct RunCommand {
    #[command(flatten)]
    app: DirectoryArgs,
    #[command(flatten)]
    events: EventFileArgs,
    #[command(flatten)]
    ingress: IngressArgs,
    /// Print only the values that this egress would write
    #[arg(long, value_name = "UID")]
    egress: Option<String>,
}

/// Prints the outputs, errors and progress of a run.
struct RunReporter {
    file_name: String,
    writer: JsonLinesWriter,
    only_egress: Option<EgressId>,
    stdout: BufferedStdout,
    progress: ProgressBar,
    with_detail: bool,
    skipped_count: u64,
    cancellation_message: Option<String>,
}

#[derive(serde::Serialize)]
struct RunCounters {
    #[serde(flatten)]
    counters: EventCounters,
    /// The counters of the events that were sent to operations.
    #[serde(skip_serializing_if = "Option::is_none")]
    contexts: Option<EventCounters>,
}

impl RunCommand {
    pub fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        let plan = Arc::new(compile_and_warn(&self.app.read_files()?)?);
        let uids = plan.egresses.iter().map(|egress| egress.uid.as_str());
        let only_egress = self.egress.map(|uid| find_uid("enabled egress", &uid, uids)).transpose()?.map(EgressId::new);
        let mut partition = self.ingress.create_partition(&plan)?;
        let mut executor = create_executor(&plan, jiff::Timestamp::now().as_millisecond());
        let mut events = self.events.open()?;

        let mut reporter = RunReporter {
            file_name: events.name().to_owned(),
            writer: JsonLinesWriter::new(&plan),
            only_egress,
            stdout: BufferedStdout::default(),
            progress: create_progress_bar()?,
            with_detail: plan.settings.verbose_logs,
            skipped_count: 0,
            cancellation_message: None,
        };
        let result = reporter.process_file(&mut executor, &mut partition, &mut events);
        reporter.progress.finish_and_clear();
        if result.as_ref().is_err_and(anyhow::Error::is::<io::Error>) {
            return result;
        }
        reporter.stdout.flush()?;
        let (counters, operation_counters) = (executor.counters, executor.operation_counters());
        match (output, operation_counters) {
            (OutputFormat::Json, _) => {
                print_stderr(serde_json::to_string(&RunCounters { counters, contexts: operation_counters })?)
            }
            (OutputFormat::Table, None) => print_stderr(counters),
            (OutputFormat::Table, Some(totals)) => print_stderr(format_args!("{counters}\ncontexts: {totals}")),
        }
        result
    }
}

impl RunReporter {
    fn process_file(
        &mut self,
        executor: &mut LocalExecutor,
        partition: &mut SimulatedPartition,
        events: &mut EventFile,
    ) -> anyhow::Result<()> {
        while !executor.is_canceled
            && let Some(event) = events.next_event()?
        {
            let line = event.line;
            executor.process_value(partition, event.bytes, line, |event| self.print_result(event));
            if let Some(cause) = executor.check_error_budget() {
                bail!("{}:{line}: the run is CANCELED: {cause}", self.file_name);
            }
            if executor.counters.read.is_multiple_of(1 << 14) {
                self.progress.set_position(executor.counters.read);
            }
            self.stdout.flush_if_due(events)?;
        }
        executor.fire_pending_timers(|event| self.print_result(event));
        match &self.cancellation_message {
            Some(cause) => bail!("{cause}"),
            None => Ok(()),
        }
    }

    #[inline]
    fn print_result(&mut self, executor_event: ExecutorEvent) {
        let ExecutorEvent::Processed(result, line) = executor_event else {
            return;
        };
        let buffer = &mut self.stdout.buffer;
        match self.only_egress {
            None => self.writer.write_outputs(result, line, buffer),
            Some(egress_id) => {
                for output in result.outputs.iter().filter(|output| output.egress_id == egress_id) {
                    buffer.extend_from_slice(output.payload.value().unwrap_or(b"null"));
                    buffer.push(b'\n');
                }
            }
        }
        if result.error.is_some() {
            self.report_error(result, line);
        }
    }

    #[cold]
    fn report_error(&mut self, result: &ProcessingResult, line: u64) {
        let format_error = || match result.error {
            Some(error) if self.with_detail => format!("{error:#}"),
            error => error.map(ToString::to_string).unwrap_or_default(),
        };
        let file_name = &self.file_name;
        self.skipped_count += u64::from(result.outcome == RecordOutcome::Skipped);
        match (result.outcome, self.skipped_count) {
            (RecordOutcome::Canceled, _) => {
                self.cancellation_message = Some(format!(
                    "{file_name}:{line}: the run is CANCELED: {}\n  help: see the details with `processing-app explain --line={line}`, \
                     or set `deserializationErrorMode` to skip such events or keep them as dead letters",
                    format_error()
                ));
            }
            (RecordOutcome::Skipped, count @ ..=MAX_PRINTED_SKIPS) => self.progress.suspend(|| {
                print_stderr(format_args!("{file_name}:{line}: skipped: {}", format_error()));
                if count == MAX_PRINTED_SKIPS {
                    print_stderr("Further skipped events are only counted.");
                }
            }),
            _ => {}
        }
    }
}

/// The progress bar is hidden if the outputs are printed to the terminal.
fn create_progress_bar() -> anyhow::Result<ProgressBar> {
    if io::stdout().is_terminal() {
        return Ok(ProgressBar::hidden());
    }
    let style = ProgressStyle::with_template("{spinner} {human_pos} events read")?;
    Ok(ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear))
}
