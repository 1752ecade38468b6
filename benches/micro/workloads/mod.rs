//! Generates benchmark events. Each group includes parsing into `serde_json::Value` as its baseline.
//!
//! Compare times within one group of one run. The generators need `python3`.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub const ORDERS: &str = "generate.py 5000 --open-orders=50";
pub const LARGE_ORDERS: &str = "generate.py 500 --open-orders=50 --items=85";
pub const TELEMETRY: &str = "generate_telemetry.py 2000";
pub const WEB_LOGS: &str = "generate_web_logs.py 2000";

pub fn get_workloads_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../workloads")
}

pub fn generate_events(generator: &str) -> Vec<Vec<u8>> {
    let output = Command::new("python3")
        .args(generator.split(' '))
        .current_dir(get_workloads_directory())
        .output()
        .expect("python3 is needed");
    assert!(output.status.success(), "{generator} failed");
    output
        .stdout
        .trim_ascii_end()
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.rsplit(|byte| *byte == b'\t').next()) // Strips the optional record key.
        .map(Vec::from)
        .collect()
}

pub fn create_group<'c>(criterion: &'c mut Criterion, name: &str, events: &[Vec<u8>]) -> BenchmarkGroup<'c, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(events.len() as u64));
    group.bench_function("serde_json-parse", |bencher| {
        bencher.iter(|| {
            for event in events {
                black_box(serde_json::from_slice::<serde_json::Value>(event).unwrap());
            }
        });
    });
    group
}
