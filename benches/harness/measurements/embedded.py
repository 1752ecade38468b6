"""Compares Millrace on embedded topics with Millrace on Kafka."""

import json
import shutil
import time
from collections.abc import Iterator

from .. import BenchError, millrace, table
from ..bench import PARTITIONS, Bench, CpuSampler, compare_digests
from ..engines import Millrace
from ..processes import log_progress
from ..windows import Rates
from ..workloads import StagedApp, Workload
from .throughput import run_backlog

POLL_INTERVAL_SECONDS = 0.05
STALL_TIMEOUT_SECONDS = 90


def build_envelope(line: bytes) -> bytes:
    key, _, value = line.decode().partition("\t")
    return json.dumps({"key": key, "value": value}).encode()


def cycle_events(workload: Workload, count: int) -> Iterator[bytes]:
    lines = [(build_envelope(event) if workload.keyed else event) + b"\n" for event in workload.events]
    all_lines = b"".join(lines)
    for _ in range(count // len(lines)):
        yield all_lines
    yield b"".join(lines[: count % len(lines)])


def sample_progress(server: millrace.Server, sampler: CpuSampler) -> None:
    read_count, last_progress_time = 0, time.monotonic()
    while read_count < sampler.total:
        time.sleep(POLL_INTERVAL_SECONDS)
        jobs = server.list_jobs()
        if (current_count := sum(job["counters"]["read"] for job in jobs)) > read_count:
            read_count, last_progress_time = current_count, time.monotonic()
            sampler.on_commit(read_count)
        elif time.monotonic() > last_progress_time + STALL_TIMEOUT_SECONDS:
            raise BenchError(f"the job stalled after {read_count:,} events: {jobs}")


def verify_outputs(bench: Bench, server: millrace.Server, app: StagedApp, count: int) -> None:
    actual_digests = {}
    file = app.directory.parent / "output"
    for topic in app.outputs:
        with file.open("wb") as output:
            server.run_cli(
                "kafka", "consumer-json", f"--topic={topic}", "--from-beginning", "--until-end", stdout=output
            )
        actual_digests[topic] = bench.driver.request("digest-lines", file=file)
    compare_digests(
        "millrace", bench.driver.request("expect", app=app.directory, count=count), actual_digests, "values"
    )


def run_embedded_backlog(bench: Bench, engine: Millrace, workload: Workload, count: int, workers: int) -> Rates:
    log_progress(f"{workload.name}: millrace x{workers} on embedded topics")
    app = bench.stage_app(workload, "embedded", "input", workers)
    directory = app.directory.parent
    with millrace.start_ready_server(engine.binary, directory, None) as server:
        for topic in [app.input, *app.outputs]:
            server.create_topic(topic, PARTITIONS)
        server.produce(app.input, cycle_events(workload, count), "--envelope" if workload.keyed else "--format=lines")
    with millrace.start_ready_server(engine.binary, directory, None, app.directory) as server:
        sampler = CpuSampler(server.pid, None, count)
        sample_progress(server, sampler)
        rates = sampler.compute_rates(bench.options.repeats)
        verify_outputs(bench, server, app, count)
    shutil.rmtree(directory)
    return rates


def report_results(bench: Bench, workloads: list[Workload]) -> None:
    engine = bench.get_millrace()
    for workload in workloads:
        profile = bench.load_workload(workload)
        count = bench.choose_event_count(workload, profile)
        with bench.create_backlog(workload, profile, count) as backlog:
            runs = [
                ("Kafka", workers, run_backlog(bench, engine, backlog, workers)) for workers in bench.options.workers
            ]
        for workers in bench.options.workers:
            runs.append(("embedded", workers, run_embedded_backlog(bench, engine, workload, count, workers)))
        rows = [[backend_name, workers, *table.format_rates(rates)] for backend_name, workers, rates in runs]
        table.print_table(
            f"{workload.name}: Millrace on both kinds of topics", ["topics", "workers", *table.RATES_HEADER], rows
        )
