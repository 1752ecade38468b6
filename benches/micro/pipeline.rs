//! Benchmarks the full pipeline on each workload. The baseline is parsing the same events into
//! `serde_json::Value`. Compare the two only within one run. The event generator needs `python3`.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use millrace::app_config::AppFiles;
use millrace::model::{Event, Limits, Record};
use millrace::pipeline::{AcceptAll, EventCounters, Pipeline, PipelineInput, PipelineOptions};
use millrace::plan::{IngressId, Plan};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each workload's name, app directory and generator arguments. `--open-orders` is low, so that this small
/// sample has the same distribution of order statuses as a long stream.
const WORKLOADS: [(&str, &str, &str); 4] = [
    ("filter", "filter", "5000 --open-orders=50"),
    ("reshape", "reshape", "5000 --open-orders=50"),
    ("fan-out", "fan-out", "5000 --open-orders=50 --poison=0.01"),
    ("large", "reshape", "500 --open-orders=50 --items=85"),
];

fn process_lines(pipeline: &mut Pipeline, lines: &[&str]) -> EventCounters {
    let mut counters = EventCounters::default();
    for (line, offset) in lines.iter().zip(0..) {
        let record = Record { value: Some(line.as_bytes()), ..Record::default() };
        let event = Event { topic: "orders", partition: 0, offset, record };
        counters.count_outcome(
            black_box(pipeline.process_event(&PipelineInput::new(IngressId::new(0), &event, 0), &AcceptAll)).outcome,
        );
    }
    counters
}

fn bench_workloads(criterion: &mut Criterion) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../workloads");
    for (name, app, arguments) in WORKLOADS {
        let mut generator = Command::new("python3");
        generator.arg(directory.join("generate.py")).args(arguments.split(' '));
        let events = String::from_utf8(generator.output().expect("python3 is needed").stdout).unwrap();
        let lines: Vec<&str> = events.lines().collect();

        let files = AppFiles::read_dir(&directory.join(app), &Limits::default()).unwrap();
        let plan = Plan::compile(&files, &Limits::default(), None).unwrap();
        let mut pipeline = Pipeline::new(Arc::new(plan), PipelineOptions::without_job(name));
        let counters = process_lines(&mut pipeline, &lines);
        assert!(counters.read == lines.len() as u64 && counters.delivered > 0, "{counters:?}");

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(counters.read));
        group.bench_function("pipeline", |bencher| bencher.iter(|| process_lines(&mut pipeline, &lines)));
        group.bench_function("serde_json-parse", |bencher| {
            let parse = |line: &&str| serde_json::from_slice::<serde_json::Value>(line.as_bytes());
            bencher.iter(|| lines.iter().map(parse).for_each(|value| drop(black_box(value))));
        });
        group.finish();
    }
}

criterion_group!(benches, bench_workloads);
criterion_main!(benches);
