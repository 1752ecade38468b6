//! `processing-app explain`: traces an event through an app, step by step.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::bail;

use super::json_lines::get_key_label;
use super::{DirectoryArgs, EventFileArgs, IngressArgs, compile_and_warn, create_executor};
use crate::app_config::escape_control_characters;
use crate::cli::print_stderr;
use crate::local::ExecutorEvent;
use crate::pipeline::{OperatorInput, ProcessingResult, RecordOutcome, SummaryPhase, TraceEvent};
use crate::plan::Plan;

#[derive(clap::Args)]
pub struct ExplainCommand {
    #[command(flatten)]
    app: DirectoryArgs,
    #[command(flatten)]
    events: EventFileArgs,
    /// Explain the event on this line of the file [default: the first event]
    #[arg(long)]
    line: Option<u64>,
    #[command(flatten)]
    ingress: IngressArgs,
}

impl ExplainCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let plan = Arc::new(compile_and_warn(&self.app.read_files()?)?);
        let mut partition = self.ingress.create_partition(&plan)?;
        let mut executor = create_executor(&plan, jiff::Timestamp::now().as_millisecond());
        let mut events = self.events.open()?;
        let name = events.name().to_owned();
        while let Some(event) = events.next_event()? {
            if self.line.is_some_and(|line| line != event.line) {
                // Earlier events build the summaries that the selected event updates.
                executor.process_value(&mut partition, event.bytes, event.line, |_| {});
                continue;
            }
            let mut rows = vec![format!("event at {name}:{}: {}", event.line, String::from_utf8_lossy(event.bytes))];
            let mut is_in_operation = false;
            executor.process_value(&mut partition, event.bytes, event.line, |executor_event| match executor_event {
                ExecutorEvent::Trace(uid, trace) => rows.push(format!("  {uid}  {}", describe_trace(trace))),
                ExecutorEvent::Processed(result, _) => {
                    describe_result(&plan, result, is_in_operation, &mut rows);
                    is_in_operation = true;
                }
            });
            writeln!(io::stdout(), "{}", escape_control_characters(&rows.join("\n")))?;
            if self.line.is_none() && !events.is_buffer_empty() {
                print_stderr("Only the first event was traced; use --line to select another.");
            }
            return Ok(());
        }
        match self.line {
            Some(line) => bail!("no event starts on line {line} of {name}"),
            None => bail!("{name} contains no events"),
        }
    }
}

fn describe_trace(trace: TraceEvent) -> String {
    match trace {
        TraceEvent::Decoded(json) => format!("decoded: {}", String::from_utf8_lossy(json)),
        TraceEvent::Parsed => "valid JSON".into(),
        TraceEvent::PassedSchema => "schema: passed".into(),
        TraceEvent::Selected(true) => "selector: true".into(),
        TraceEvent::Selected(false) => "selector: false, so the event stops here".into(),
        TraceEvent::Anonymized(value) => format!("anonymize: {value}"),
        TraceEvent::Keyed(keyed_event) => {
            let relation = match keyed_event.input {
                OperatorInput::DurationFlags { starts: true, completes: true } => "starts and completes",
                OperatorInput::DurationFlags { starts: true, .. } => "starts",
                OperatorInput::DurationFlags { .. } | OperatorInput::Event { completes: true, .. } => "completes",
                OperatorInput::Event { .. } => "belongs to",
            };
            let time = jiff::Timestamp::from_millisecond(keyed_event.event_time_ms).unwrap_or_default();
            format!("the event of {time} {relation} the summary of {:?}", keyed_event.correlation_id)
        }
        TraceEvent::Summarized(SummaryPhase::Open, summary) => format!("summary, open: {summary}"),
        TraceEvent::Summarized(SummaryPhase::Completing, summary) => {
            format!("summary, open until its delay ends: {summary}")
        }
        TraceEvent::Summarized(SummaryPhase::Completed, summary) => {
            format!("summary, completed: {summary}")
        }
        TraceEvent::Transformed([]) => "transformer: no result, so the event stops here".into(),
        TraceEvent::Transformed(results) => {
            let results: Vec<String> = results.iter().map(ToString::to_string).collect();
            format!("transformer: {}", results.join(" and "))
        }
    }
}

fn describe_result(plan: &Plan, result: &ProcessingResult, is_in_operation: bool, rows: &mut Vec<String>) {
    if let Some(error) = result.error {
        let (stage, code) = (error.stage.as_str(), error.code.as_str());
        rows.push(format!("  {}  {stage} failed ({code}): {}", error.uid, error.format_message(true)));
    }
    for output in result.outputs {
        let egress = &plan[output.egress_id];
        let key =
            output.payload.key().map(|key| format!(" with {} {}", get_key_label(egress), String::from_utf8_lossy(key)));
        let value = String::from_utf8_lossy(output.payload.value().unwrap_or(b"null"));
        let request = output.payload.request_metadata();
        let action = match (egress.destination.type_and_name(), egress.http_endpoint().zip(request)) {
            ((_, connection), Some((endpoint, request))) => {
                let request_line = format!("{} {}", endpoint.method.as_str(), request.path);
                format!("sends {} to connection {connection}", request_line.trim_end())
            }
            (("topic", topic), _) => format!("writes to {}", egress.topic().unwrap_or(topic)),
            ((destination_type, name), _) => {
                format!("writes to {destination_type} {}", output.uncompleted_index(plan).unwrap_or(name))
            }
        };
        let key = key.unwrap_or_default();
        rows.push(format!("  {}  {action}{key}: {value}", egress.uid));
    }
    let outcome = match result.outcome {
        RecordOutcome::Delivered if is_in_operation => "aggregated",
        RecordOutcome::Delivered if !result.keyed_events.is_empty() => "delivered, and sent to its operations",
        RecordOutcome::Delivered => "delivered",
        RecordOutcome::Filtered => "filtered: no egress receives it",
        RecordOutcome::Tombstone => "a tombstone",
        RecordOutcome::Skipped => "skipped, because the error mode is LOG_ERROR_AND_SKIP_EVENT",
        RecordOutcome::DeadLettered => "dead-lettered, because the error mode is LOG_ERROR_AND_USE_DLQ",
        RecordOutcome::Canceled => "the job is CANCELED, because the error mode is LOG_ERROR_AND_CANCEL_JOB",
    };
    rows.push(format!("outcome: {outcome}"));
}
