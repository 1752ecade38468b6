"""Measures the latency from a producer to a read-committed consumer, at steady rates."""

from .. import table
from ..bench import Bench
from ..engines import Engine, Floor, Peer, WorkloadProfile
from ..processes import log_progress
from ..workloads import Workload

# The higher rate comes first: it warms up the code paths that a backlog does not reach.
RATES = [20_000, 1_000]
WARM_UP_SECONDS = 5
MEASURED_SECONDS = 10


def run_benchmark(bench: Bench, engine: Engine, workload: Workload, profile: WorkloadProfile) -> list[list[object]]:
    # One worker keeps up with these rates, and a second would compete with the broker and the driver.
    workers = min(bench.options.workers)
    count = bench.choose_event_count(workload, profile) // 4
    commit_interval = f"{engine.latency_commit_millis} ms" if isinstance(engine, Peer) else "default"
    rows: list[list[object]] = []
    with (
        bench.create_backlog(workload, profile, count) as warm_up_backlog,
        bench.create_job(engine, warm_up_backlog, workers, for_latency=True) as job,
        engine.start(job) as pid,
    ):
        bench.driver.request("follow", group=job.name, topic=warm_up_backlog.topic, count=count, pid=pid)
        for rate in RATES:
            log_progress(f"{workload.name}: {engine.name} at {rate:,} events a second")
            load = {
                "group": job.name,
                "pid": pid,
                "first": count,
                "perSecond": rate,
                "settleSeconds": WARM_UP_SECONDS,
                "seconds": MEASURED_SECONDS,
            }
            result = bench.driver.request("latency", app=job.app.directory, load=load)
            count += rate * (WARM_UP_SECONDS + MEASURED_SECONDS)
            rows.append(
                [engine.name, commit_interval, f"{rate:,}", f"{result['p50Millis']:.1f}", f"{result['p99Millis']:.1f}"]
            )
        bench.verify_outputs(engine, job, count)
    return rows


def report_results(bench: Bench, workloads: list[Workload]) -> None:
    for workload in workloads:
        engines = [engine for engine in bench.select_engines(workload) if not isinstance(engine, Floor)]
        profile = bench.load_workload(workload)
        log_progress("a first run warms the broker, and does not count")
        run_benchmark(bench, engines[-1], workload, profile)
        rows = [row for engine in engines for row in run_benchmark(bench, engine, workload, profile)]
        table.print_table(
            f"{workload.name}: latency", ["engine", "commits", "events per second", "p50 ms", "p99 ms"], rows
        )
