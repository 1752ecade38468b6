"""Measures the memory, disk space and restart time of a server with many open summaries."""

import json
import os
import shutil
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import BenchError, millrace, processes, table
from ..bench import PARTITIONS, Bench
from ..workloads import CONFIG_FILE_NAME, WORKLOADS_DIRECTORY, StagedApp, stage_app

DEFAULT_SUMMARY_COUNT = 10_000_000
EVENTS_PER_CHUNK = 10_000
PROBE_COUNT = 200
"""The number of customers with a new payment after each restart, enough to cover every partition."""
POLL_INTERVAL_SECONDS = 0.1
STALL_TIMEOUT_SECONDS = 300
PAYMENT_TEMPLATE = (
    b'{"id":"order_%d","status":"ORDER_PAID","timestamp":"2026-05-07T09:30:00Z",'
    b'"customer":{"id":%d},"items":[{"quantity":1,"priceCents":%d}]}\n'
)


def generate_payments(customers: range) -> Iterator[bytes]:
    for start in range(0, len(customers), EVENTS_PER_CHUNK):
        yield b"".join(
            PAYMENT_TEMPLATE % (number, number, 100 + number % 9973)
            for number in customers[start : start + EVENTS_PER_CHUNK]
        )


def stage_probe_app(bench: Bench) -> StagedApp:
    """Stages the `summary` app with a timer per summary, emitting only summaries with several orders."""
    directory = bench.create_directory("state")
    app = stage_app(
        WORKLOADS_DIRECTORY / "summary", directory / "app", f"{directory.name}-payments", f"{directory.name}-app"
    )
    config = json.loads((app.directory / CONFIG_FILE_NAME).read_text())
    operation = config["contexts"][0]["operations"][0]
    operation["expireAfter"] = "30d"
    operation["outSelector"] = {"type": "jslt-inline", "expression": ".orders > 1"}
    (app.directory / CONFIG_FILE_NAME).write_text(json.dumps(config))
    return app


def wait_for_count(server: millrace.Server, count: int, poll_seconds: float) -> None:
    read_count, last_progress_time = 0, time.monotonic()
    while read_count < count:
        time.sleep(poll_seconds)
        [job] = server.list_jobs()
        if job["contexts"]["read"] > read_count:
            read_count, last_progress_time = job["contexts"]["read"], time.monotonic()
        elif time.monotonic() > last_progress_time + STALL_TIMEOUT_SECONDS:
            raise BenchError(f"the job stalled after {read_count:,} events: {job}")


def stop_server(server: millrace.Server) -> None:
    os.kill(server.pid, signal.SIGTERM)
    os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)


@dataclass
class StateBenchmark:
    """Each phase is one run of the server, and adds a row."""

    binary: Path
    bootstrap: str | None
    app: StagedApp
    summaries: int
    rows: list[list[str]]

    @property
    def state_directory(self) -> Path:
        return self.app.directory.parent / "home/state"

    def record_phase(self, phase: str, server: millrace.Server, start_time: float) -> None:
        seconds, peak_rss_bytes = time.monotonic() - start_time, processes.read_peak_rss_bytes(server.pid)
        disk_bytes = sum(file.stat().st_size for file in self.state_directory.rglob("*"))
        cells = [
            f"{seconds:.1f}",
            f"{processes.read_cpu_seconds(server.pid):.1f}",
            f"{peak_rss_bytes / 1e6:.0f}",
            f"{disk_bytes / 1e6:.0f}",
        ]
        processes.log_progress(f"{phase}: {cells[0]} s, {cells[2]} MB")
        self.rows.append([phase, *cells])

    def fill_state(self) -> None:
        with millrace.start_ready_server(self.binary, self.app.directory.parent, self.bootstrap) as server:
            server.create_topic(self.app.input, PARTITIONS)
            server.apply_app("state", self.app.directory)
            start_time = time.monotonic()
            for partition in range(PARTITIONS):
                events = generate_payments(range(partition, self.summaries, PARTITIONS))
                server.produce(self.app.input, events, "--format=lines", f"--partition={partition}")
            wait_for_count(server, self.summaries, 10 * POLL_INTERVAL_SECONDS)
            self.record_phase("filling", server, start_time)
            stop_server(server)

    def measure_restart(self, phase: str, *, stop_with_sigkill: bool = False) -> None:
        """Times from the launch until a new payment of each probed customer has been added to the old summary."""
        start_count, start_time = len(self.rows), time.monotonic()
        probed_customers = range(0, self.summaries, max(1, self.summaries // PROBE_COUNT))
        with millrace.start_ready_server(self.binary, self.app.directory.parent, self.bootstrap) as server:
            server.produce(self.app.input, generate_payments(probed_customers), "--format=lines")
            wait_for_count(server, self.summaries + start_count * len(probed_customers), POLL_INTERVAL_SECONDS)
            self.record_phase(phase, server, start_time)
            lines = server.run_cli(
                "kafka", "consumer-json", f"--topic={self.app.outputs[0]}", "--until-end"
            ).splitlines()
            actual_summaries = sorted(
                (int(summary["correlationId"]), summary["orders"]) for summary in map(json.loads, lines)
            )
            if actual_summaries != [
                (number, orders) for number in probed_customers for orders in range(2, start_count + 2)
            ]:
                raise BenchError(f"the run is invalid: summaries were lost or counted twice by the {phase}")
            if not stop_with_sigkill:
                stop_server(server)


def run_benchmark(bench: Bench, bootstrap: str | None) -> None:
    benchmark = StateBenchmark(
        bench.get_millrace().binary,
        bootstrap,
        stage_probe_app(bench),
        bench.options.events or DEFAULT_SUMMARY_COUNT,
        [],
    )
    benchmark.fill_state()
    benchmark.measure_restart("start after SIGTERM", stop_with_sigkill=True)
    benchmark.measure_restart("start after SIGKILL")
    shutil.rmtree(benchmark.state_directory)
    benchmark.measure_restart("start from the changelog")
    title = f"{benchmark.summaries:,} open summaries on {'Kafka' if bootstrap else 'embedded topics'}"
    table.print_table(title, ["phase", "seconds", "CPU seconds", "peak MB", "stores MB"], benchmark.rows)
    shutil.rmtree(benchmark.app.directory.parent)


def report_results(bench: Bench, _: object) -> None:
    run_benchmark(bench, bench.driver.bootstrap)


def report_embedded(bench: Bench, _: object) -> None:
    run_benchmark(bench, None)
