//! Benchmarks equivalent scripts in each language through the full pipeline. Needs `python3` for the events.
//! Compare results only within one group of one run.
//!
//! `reshape` is the `reshape` workload without its hash and date pattern, which jq does not support.

use std::hint::black_box;
use std::process::Command;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use millrace::app_config::AppFiles;
use millrace::model::{Event, Limits, Record};
use millrace::pipeline::{AcceptAll, Pipeline, PipelineInput, PipelineOptions, ProcessingResult};
use millrace::plan::{IngressId, Plan};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type ScriptsByLanguage = &'static [(&'static str, &'static str)];

const RESHAPE: ScriptsByLanguage = &[("jslt", include_str!("reshape.jslt")), ("jq", include_str!("reshape.jq"))];

const SELECT: ScriptsByLanguage = &[
    ("jslt", r#".kind == "order" and .status == "ORDER_DONE""#),
    ("jq", r#".kind == "order" and .status == "ORDER_DONE""#),
    ("jsonpath", "$[?@.kind == 'order' && @.status == 'ORDER_DONE']"),
];

const SELECT_ITEM: ScriptsByLanguage = &[
    ("jslt", "any([for (.items) .priceCents > 45000])"),
    ("jq", "any(.items[]; .priceCents > 45000)"),
    ("jsonpath", "$.items[?@.priceCents > 45000]"),
];

/// jq updates through `[]` have no fused fast path, so this group measures jaq's interpreter.
const UPDATE: ScriptsByLanguage = &[
    ("jslt", r#"{"items": [for (.items) {"quantity": .quantity + 1, * : .}], * : .}"#),
    ("jq", ".items[].quantity += 1"),
];

/// Each group's name, event generator arguments, script role, and scripts by language.
const GROUPS: [(&str, &str, &str, ScriptsByLanguage); 5] = [
    ("reshape", "5000", "transformer", RESHAPE),
    ("reshape-large", "500 --items=85", "transformer", RESHAPE),
    ("update", "5000", "transformer", UPDATE),
    ("select", "5000", "selector", SELECT),
    ("select-item", "5000", "selector", SELECT_ITEM),
];

fn build_pipeline(role: &str, language: &str, script: &str) -> Pipeline {
    let script = json!({"type": format!("{language}-inline"), "expression": script});
    let config = json!({
        "ingresses": [{"uid": "in", "type": "kafka", "topic": "in"}],
        "egresses": [{"uid": "out", "type": "kafka", "topic": "out", role: script}],
    });
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("processing-conf.json"), config.to_string()).unwrap();
    let files = AppFiles::read_dir(directory.path(), &Limits::default()).unwrap();
    Pipeline::new(
        Arc::new(Plan::compile(&files, &Limits::default(), None).unwrap()),
        PipelineOptions::without_job(language),
    )
}

fn process_line<'a>(pipeline: &'a mut Pipeline, line: &'a str) -> ProcessingResult<'a> {
    let record = Record { value: Some(line.as_bytes()), ..Record::default() };
    let event = Event { topic: "in", partition: 0, offset: 0, record };
    pipeline.process_event(&PipelineInput::new(IngressId::new(0), &event, 0), &AcceptAll)
}

/// Returns the number of output records. Panics if an event fails.
fn count_outputs(pipeline: &mut Pipeline, events: &str) -> usize {
    let count_for_line = |line| {
        let result = black_box(process_line(pipeline, line));
        assert!(result.error.is_none(), "{:?}", result.error);
        result.outputs.len()
    };
    events.lines().map(count_for_line).sum()
}

fn bench_languages(criterion: &mut Criterion) {
    for (name, arguments, role, scripts) in GROUPS {
        let mut generator = Command::new("python3");
        generator.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../workloads/generate.py"));
        generator.args(arguments.split(' ')).arg("--open-orders=50");
        let events = String::from_utf8(generator.output().expect("python3 is needed").stdout).unwrap();

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(events.lines().count() as u64));
        let mut expected = None;
        for (language, script) in scripts {
            let mut pipeline = build_pipeline(role, language, script);
            let outputs = count_outputs(&mut pipeline, &events);
            assert!(outputs > 0 && outputs == *expected.get_or_insert(outputs), "{name} differs in {language}");
            group.bench_function(*language, |bencher| bencher.iter(|| count_outputs(&mut pipeline, &events)));
        }
        group.finish();
    }
}

criterion_group!(benches, bench_languages);
criterion_main!(benches);
