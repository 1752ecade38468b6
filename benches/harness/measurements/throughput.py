"""Measures each engine's throughput on the same backlog on Kafka."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from .. import table
from ..bench import Backlog, Bench, CpuSampler
from ..engines import BASELINE, FLINK, KAFKA_STREAMS, Engine, Floor, Peer
from ..processes import OutOfHeapError, log_progress
from ..windows import Rates
from ..workloads import Workload
from . import stateful

MAX_HEAP_FACTOR = 16


@dataclass(frozen=True)
class ThroughputResult:
    engine: str
    workers: int
    rates: Rates


def retry_with_larger_heap(
    workload: Workload, engine: Engine, workers: int, run_engine: Callable[[Engine], Rates]
) -> Rates:
    try:
        rates = run_engine(engine)
    except OutOfHeapError:
        if not isinstance(engine, Peer) or engine.heap_factor >= MAX_HEAP_FACTOR:
            raise
        log_progress(f"{engine.name} ran out of heap, and starts again with twice as much")
        return retry_with_larger_heap(
            workload, replace(engine, heap_factor=engine.heap_factor * 2), workers, run_engine
        )
    costs = ", ".join(f"{window.engine_cpu / window.events * 1e9:,.0f}" for window in rates.windows)
    log_progress(f"{workload.name}: {engine.name} x{workers} took {costs} ns of CPU per event")
    return rates


def run_backlog(bench: Bench, engine: Engine, backlog: Backlog, workers: int) -> Rates:
    def run_engine(engine: Engine) -> Rates:
        with bench.create_job(engine, backlog, workers) as job, engine.start(job) as pid:
            sampler = CpuSampler(pid, bench.driver.broker_pid, backlog.count)
            bench.driver.request(
                "follow", sampler.on_commit, group=job.name, topic=backlog.topic, count=backlog.count, pid=pid
            )
            rates = sampler.compute_rates(bench.options.repeats)
            bench.verify_outputs(engine, job, backlog.count)
        return rates

    return retry_with_larger_heap(backlog.workload, engine, workers, run_engine)


def run_rounds(bench: Bench, engine: Engine, rounds: stateful.Rounds, workers: int) -> Rates:
    return retry_with_larger_heap(
        rounds.workload,
        engine,
        workers,
        lambda resized_engine: stateful.run_backlog(bench, resized_engine, rounds, workers),
    )


def run_benchmark(bench: Bench, workload: Workload) -> list[ThroughputResult]:
    profile = bench.load_workload(workload)
    engines = bench.select_engines(workload)
    # The order reverses in every other pass, so that a drift in the machine's speed favors no engine.
    runs = [
        (engine, workers)
        for run_index in range(bench.options.runs)
        for engine in (reversed(engines) if run_index % 2 else engines)
        for workers in ([1] if isinstance(engine, Floor) else bench.options.workers)
    ]
    if workload.stateful:
        rounds = stateful.prepare_rounds(bench, workload, profile)
        return [
            ThroughputResult(engine.name, workers, run_rounds(bench, engine, rounds, workers))
            for engine, workers in runs
        ]
    with bench.create_backlog(workload, profile, bench.choose_event_count(workload, profile)) as backlog:
        return [
            ThroughputResult(engine.name, workers, run_backlog(bench, engine, backlog, workers))
            for engine, workers in runs
        ]


def select_best(results: list[ThroughputResult]) -> dict[str, int]:
    """Returns the best value of each metric across `results`."""
    return {
        "eventsPerCpuSecond": round(max(result.rates.per_cpu_second.median for result in results)),
        "eventsPerSecond": round(max(result.rates.per_second.median for result in results)),
        "peakRssBytes": min(result.rates.peak_rss_bytes for result in results),
    }


def report_json(bench: Bench, workload: Workload) -> None:
    results = run_benchmark(bench, workload)
    names = dict.fromkeys(result.engine for result in results)
    print(json.dumps({name: select_best([result for result in results if result.engine == name]) for name in names}))


def report_results(bench: Bench, workloads: list[Workload]) -> None:
    references = {"the better peer": (KAFKA_STREAMS.name, FLINK.name), "the baseline": (BASELINE,)}
    ratios: dict[str, list[list[str]]] = {title: [] for title in references}
    for workload in workloads:
        results = run_benchmark(bench, workload)
        rows = [[result.engine, result.workers, *table.format_rates(result.rates)] for result in results]
        table.print_table(f"{workload.name}: median (spread)", ["engine", "workers", *table.RATES_HEADER], rows)
        millrace_results = [result for result in results if result.engine == "millrace"]
        for title, engine_names in references.items():
            reference_results = [result for result in results if result.engine in engine_names]
            if millrace_results and reference_results:
                cells = (
                    f"{select_best(millrace_results)[key] / reference_value:.2f}"
                    for key, reference_value in select_best(reference_results).items()
                )
                ratios[title].append([workload.name, *cells])
    header = ["workload", "events per CPU-second", "events per second", "peak memory"]
    for title, ratio_rows in ratios.items():
        table.print_table(f"Millrace divided by {title} on each figure", header, ratio_rows)
