//! Benchmarks parsing each event, evaluating a workload's scripts on it, and serializing the results.

mod workloads;

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use jslt::json::{self, Bump, DEFAULT_MAX_DEPTH, JsonValue, Projection};
use jslt::{CompileOptions, EvalLimits, JsltProgram, ScriptSource};
use workloads::{LARGE_ORDERS, ORDERS, TELEMETRY, WEB_LOGS};

/// The compiled scripts of an ingress or an egress.
struct EndpointScripts {
    selector: Option<JsltProgram>,
    transformer: Option<JsltProgram>,
}

impl EndpointScripts {
    fn new(app: &str, config: &serde_json::Value) -> Self {
        let read_file =
            |name: &str| std::fs::read_to_string(workloads::get_workloads_directory().join(app).join(name)).unwrap();
        let resolver = |_: &str, name: &str| Ok(ScriptSource { name: name.into(), text: read_file(name) });
        let compile = |script_config: &serde_json::Value| {
            let source = script_config["expression"]
                .as_str()
                .map(String::from)
                .or(script_config["filename"].as_str().map(read_file))?;
            Some(
                JsltProgram::compile(
                    &source,
                    &CompileOptions { resolver: Some(&resolver), ..CompileOptions::default() },
                )
                .unwrap(),
            )
        };
        Self { selector: compile(&config["selector"]), transformer: compile(&config["transformer"]) }
    }

    fn evaluate_scripts<'a>(&'a self, input: JsonValue<'a>, arena: &'a Bump) -> Option<JsonValue<'a>> {
        let evaluate = |program: &'a JsltProgram| program.evaluate(input, &[], arena, &EvalLimits::default()).unwrap();
        self.selector
            .as_ref()
            .is_none_or(|selector| evaluate(selector).is_truthy())
            .then(|| self.transformer.as_ref().map_or(input, evaluate))
    }
}

fn bench_evaluator(criterion: &mut Criterion) {
    for (name, app, generator) in [
        ("filter", "filter", ORDERS),
        ("reshape", "reshape", ORDERS),
        ("fan-out", "fan-out", ORDERS),
        ("large", "reshape", LARGE_ORDERS),
        ("telemetry", "telemetry", TELEMETRY),
        ("web-logs", "web-logs", WEB_LOGS),
    ] {
        let config =
            std::fs::read(workloads::get_workloads_directory().join(app).join("processing-conf.json")).unwrap();
        let config: serde_json::Value = serde_json::from_slice(&config).unwrap();
        let ingress = EndpointScripts::new(app, &config["ingresses"][0]);
        let egresses: Vec<_> =
            config["egresses"].as_array().unwrap().iter().map(|egress| EndpointScripts::new(app, egress)).collect();
        let mut projection = Projection::empty();
        for endpoint in egresses.iter().filter(|_| ingress.transformer.is_none()).chain([&ingress]) {
            endpoint
                .selector
                .iter()
                .chain(&endpoint.transformer)
                .for_each(|program| projection.merge(program.projection()));
        }

        let events = workloads::generate_events(generator);
        let (mut arena, mut buffer) = (Bump::new(), Vec::new());
        workloads::create_group(criterion, name, &events).bench_function("jslt", |bencher| {
            bencher.iter(|| {
                for event in &events {
                    arena.reset();
                    buffer.clear();
                    let input = json::parse(event, &arena, &projection, DEFAULT_MAX_DEPTH).unwrap();
                    let Some(input) = ingress.evaluate_scripts(input, &arena) else {
                        continue;
                    };
                    for egress in &egresses {
                        let output = black_box(egress.evaluate_scripts(input, &arena));
                        // An untransformed event is forwarded as its original bytes.
                        if let (Some(output), Some(_)) =
                            (output, egress.transformer.as_ref().or(ingress.transformer.as_ref()))
                        {
                            json::write(output, black_box(&mut buffer));
                        }
                    }
                }
            });
        });
    }
}

criterion_group!(benches, bench_evaluator);
criterion_main!(benches);
