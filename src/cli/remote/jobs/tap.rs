//! `processing-jobs tap`: prints samples as they arrive.

use reqwest::Method;

use crate::api::{JobReport, NameQuery, TapQuery, paths};
use crate::cli::remote::client::ApiClient;
use crate::cli::remote::display::{escape_bytes, escape_control_chars, print_line};
use crate::cli::remote::stream;
use crate::cli::{OutputFormat, print_stderr};
use crate::format::record_batch::RecordContent;
use crate::local::{SampleOutcome, SampleSource, TapSample};

pub fn tap_job(client: &ApiClient, query: &TapQuery, output: OutputFormat) -> anyhow::Result<()> {
    let name = query.name.clone();
    let job: JobReport = client.get(paths::JOBS_DESCRIBE, &NameQuery { name })?;
    let response = client.send(client.build_request(Method::GET, paths::JOBS_TAP, query))?;
    print_stderr(format_args!("The job is {}; sampling {:?}.", job.state, query.uid));
    let samples = stream::read_stream::<u64>(response, false, |sample| match (sample, output) {
        (None, _) => Ok(()),
        (Some(json), OutputFormat::Json) => print_line(json),
        (Some(json), OutputFormat::Table) => print_line(format_sample(&serde_json::from_str(json)?)),
    });
    samples.map(drop)
}

fn format_sample(sample: &TapSample) -> String {
    let mut lines = vec![match &sample.source {
        SampleSource::Event { topic, partition, offset } => format!("{topic}:{partition}:{offset}"),
        SampleSource::Summary { correlation_id, status } => format!("summary of {correlation_id:?}, {status}"),
    }];
    for (direction, contents) in [("in ", &sample.inputs), ("out", &sample.outputs)] {
        lines.extend(contents.iter().map(|content| format!("  {direction}  {}", format_content(content))));
    }
    lines.extend(sample.error.iter().map(|error| format!("  {error}")));
    if sample.outcome == SampleOutcome::Filtered {
        lines.push("  filtered".into());
    }
    Vec::from_iter(lines.iter().map(|line| escape_control_chars(line))).join("\n")
}

fn format_content(content: &RecordContent) -> String {
    match (&content.value, &content.raw) {
        (Some(json), _) => json.get().into(),
        (_, Some(raw)) => escape_bytes(raw.as_slice()),
        (None, None) => "null".into(),
    }
}
