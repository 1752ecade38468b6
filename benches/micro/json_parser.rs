//! Benchmarks the JSON parser and writer.

mod workloads;

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use jslt::json::{self, Bump, DEFAULT_MAX_DEPTH, Projection};
use workloads::{LARGE_ORDERS, ORDERS, TELEMETRY, WEB_LOGS};

fn bench_parser(criterion: &mut Criterion) {
    for (name, generator) in
        [("orders", ORDERS), ("large", LARGE_ORDERS), ("telemetry", TELEMETRY), ("web-logs", WEB_LOGS)]
    {
        let events = workloads::generate_events(generator);
        let mut group = workloads::create_group(criterion, name, &events);
        let mut arena = Bump::new();
        for (name, projection) in [("validate", Projection::empty()), ("build", Projection::full())] {
            group.bench_function(name, |bencher| {
                bencher.iter(|| {
                    for event in &events {
                        arena.reset();
                        black_box(json::parse(event, &arena, &projection, DEFAULT_MAX_DEPTH).unwrap());
                    }
                });
            });
        }
        let parse = |event| json::parse(event, &arena, &Projection::full(), DEFAULT_MAX_DEPTH).unwrap();
        let values: Vec<_> = events.iter().map(Vec::as_slice).map(parse).collect();
        let mut buffer = Vec::new();
        group.bench_function("write", |bencher| {
            bencher.iter(|| {
                buffer.clear();
                values.iter().for_each(|value| json::write(*value, black_box(&mut buffer)));
            });
        });
    }
}

criterion_group!(benches, bench_parser);
criterion_main!(benches);
