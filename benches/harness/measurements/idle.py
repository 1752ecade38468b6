"""Measures the CPU and memory of a server whose apps are idle."""

import time

from .. import BenchError, millrace, processes, table
from ..bench import PARTITIONS, Bench
from ..workloads import Workload, stage_app

APP_COUNT = 50
STARTUP_SECONDS = 5
MEASURED_SECONDS = 20


def run_benchmark(bench: Bench, workload: Workload, bootstrap: str | None) -> list[str]:
    backend_name = "Kafka" if bootstrap else "embedded"
    processes.log_progress(f"{workload.name}: deploying {APP_COUNT} apps on {backend_name} topics")
    directory = bench.create_directory("idle")
    with millrace.start_ready_server(bench.get_millrace().binary, directory, bootstrap) as server:
        for name in (f"idle-{directory.name}-{number}" for number in range(APP_COUNT)):
            app = stage_app(workload.app, directory / name, name, name)
            server.create_topic(app.input, PARTITIONS)
            server.apply_app(name, app.directory)
        time.sleep(STARTUP_SECONDS)
        processes.reset_peak_rss(server.pid)
        start_time, start_cpu_seconds = time.monotonic(), processes.read_cpu_seconds(server.pid)
        time.sleep(MEASURED_SECONDS)
        cores = (processes.read_cpu_seconds(server.pid) - start_cpu_seconds) / (time.monotonic() - start_time)
        peak_rss_bytes = processes.read_peak_rss_bytes(server.pid)
        running_count = sum(job["state"] == "RUNNING" for job in server.list_jobs())
        if running_count != APP_COUNT:
            raise BenchError(f"the run is invalid: only {running_count} of {APP_COUNT} jobs are running")
    return [backend_name, f"{cores:.1%}", f"{peak_rss_bytes / 1e6:.0f}"]


def report_results(bench: Bench, workloads: list[Workload]) -> None:
    for workload in workloads:
        rows = [run_benchmark(bench, workload, bootstrap) for bootstrap in (None, bench.driver.bootstrap)]
        table.print_table(
            f"{workload.name}: {APP_COUNT} idle apps on one server", ["topics", "share of a core", "peak MB"], rows
        )
