"""Runs a CLI command or an HTTP request, and records its duration."""

import base64
import json
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ... import BenchError, millrace
from ...bench import Bench
from ...processes import log_progress

CLI, API = "CLI", "API"
STALL_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Row:
    section: str
    label: str
    is_interactive: bool


def encode_directory(directory: Path) -> bytes:
    files = (path for path in directory.rglob("*") if path.is_file())
    encoded = {str(path.relative_to(directory)): base64.b64encode(path.read_bytes()).decode() for path in files}
    return json.dumps({"files": encoded}).encode()


def build_query(flags: dict[str, object]) -> dict[str, str]:
    return {key.replace("_", "-"): "true" if value is True else str(value) for key, value in flags.items()}


class Timer:
    """The timings of one backend: embedded topics, or Kafka at `bootstrap`."""

    server: millrace.Server
    directory: Path

    def __init__(self, bench: Bench, bootstrap: str | None) -> None:
        self.bench, self.bootstrap = bench, bootstrap
        self.backend_name, self.target_seconds = ("Kafka", 1.0) if bootstrap else ("embedded", 0.1)
        self.section = self.subject = ""
        self.interface = CLI
        self.requested_routes: set[str] = set()
        self._durations: dict[Row, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def list_rows(self, section: str) -> list[Row]:
        return [row for row in self._durations if row.section == section]

    def compute_median(self, row: Row, interface: str) -> float | None:
        times = self._durations.get(row, {}).get(interface)
        return statistics.median(times) if times else None

    @contextmanager
    def start_scenario(self, section: str, subject: str = "") -> Iterator[None]:
        """Creates a separate home directory and cluster name. No server is started."""
        log_progress(f"{self.backend_name}: {subject or section}")
        self.section, self.subject, self.interface = section, subject, CLI
        self.directory = self.bench.create_directory("commands")
        yield
        shutil.rmtree(self.directory)

    @contextmanager
    def run_server(self, label: str | None = None) -> Iterator[None]:
        """Runs a server until the context exits. If `label` is given, records the start-up time under it."""
        start_time = time.perf_counter()
        with millrace.start_ready_server(
            self.bench.get_millrace().binary, self.directory, self.bootstrap
        ) as self.server:
            if label:
                self._record_duration(label, start_time, is_interactive=False)
            yield

    @contextmanager
    def measure_time(self, label: str, *, is_interactive: bool = True) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self._record_duration(label, start_time, is_interactive=is_interactive)

    def _record_duration(self, label: str, start_time: float, *, is_interactive: bool) -> None:
        row = Row(self.section, f"{self.subject}: {label}" if self.subject else label, is_interactive)
        self._durations[row][self.interface].append(time.perf_counter() - start_time)

    def get_topic_name(self, name: str) -> str:
        return f"{self.directory.name}-{name}"

    def request(
        self, route: str, body: bytes | None = None, content_type: str = "application/json", **query: object
    ) -> bytes:
        self.requested_routes.add(" ".join(millrace.parse_route(route)))
        return self.server.request(route, build_query(query), body, content_type)

    def run_command(self, subcommand: str, **flags: object) -> str:
        arguments = (f"--{key}" if value == "true" else f"--{key}={value}" for key, value in build_query(flags).items())
        return self.server.run_cli(*subcommand.split(), *arguments)

    def time_command(
        self, subcommand: str | None, route: str | None = None, label_suffix: str = "", **flags: object
    ) -> None:
        """Times `subcommand` or `route`, depending on `self.interface`. A `directory` flag becomes the request body."""
        label = f"`{subcommand or route}`{label_suffix and ', '}{label_suffix}"
        if self.interface == CLI and subcommand:
            with self.measure_time(label):
                self.run_command(subcommand, **flags)
        elif self.interface == API and route:
            directory = flags.pop("directory", None)
            body = encode_directory(directory) if isinstance(directory, Path) and route.startswith("POST") else None
            with self.measure_time(label):
                self.request(route, body, "application/json", **flags)

    def time_repeatedly(self, subcommand: str, **flags: object) -> None:
        for _ in range(self.bench.options.repeats):
            self.time_command(subcommand, None, "", **flags)

    def wait_for_jobs(self, count: int, state: str, min_read_count: int = 0) -> None:
        """Waits until `count` jobs are in `state` and have each read at least `min_read_count` events."""
        deadline = time.monotonic() + STALL_TIMEOUT_SECONDS
        while True:
            jobs = json.loads(self.request("GET processing/jobs/list"))["jobs"]
            if sum(job["state"] == state and job["counters"]["read"] >= min_read_count for job in jobs) >= count:
                return
            if time.monotonic() > deadline:
                raise BenchError(f"{count} jobs should be {state} by now: {str(jobs)[:1000]}")
            time.sleep(0.02)
