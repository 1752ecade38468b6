"""The context that all measurements share: options, backlogs, jobs, CPU sampling and output verification."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import BenchError, processes, windows
from .driver import Driver
from .engines import FLINK_HEAP, Engine, Floor, Job, Millrace, WorkloadProfile
from .workloads import StagedApp, Workload, stage_app

PARTITIONS = 8
MAX_BACKLOG_BYTES = 10e9


@dataclass(frozen=True)
class Options:
    engines: list[Engine]
    workers: list[int]
    runs: int
    repeats: int
    events: int | None
    seconds: int
    """The CPU time that a peer should need for a backlog."""


@dataclass(frozen=True)
class Backlog:
    workload: Workload
    profile: WorkloadProfile
    topic: str
    partitions: int
    count: int


@dataclass
class Bench:
    options: Options
    driver: Driver
    work_directory: Path
    _id_counter: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def get_millrace(self) -> Millrace:
        for engine in self.options.engines:
            if isinstance(engine, Millrace):
                return engine
        raise BenchError("this measurement is of Millrace: add it to --engines")

    def select_engines(self, workload: Workload) -> list[Engine]:
        """Omits the floor for stateful workloads, and Flink's heap backend for stateless ones."""
        if workload.stateful:
            return [engine for engine in self.options.engines if not isinstance(engine, Floor)]
        return [engine for engine in self.options.engines if engine.name != FLINK_HEAP.name]

    def create_directory(self, label: str) -> Path:
        directory = self.work_directory / f"{next(self._id_counter)}-{label}"
        directory.mkdir()
        return directory

    def stage_app(self, workload: Workload, label: str, topic: str, workers: int | None = None) -> StagedApp:
        directory = self.create_directory(label)
        return stage_app(workload.app, directory / "app", topic, directory.name, workers)

    def load_workload(self, workload: Workload) -> WorkloadProfile:
        """Loads the workload's events into the driver, and returns their sizes and script cost."""
        file = self.work_directory / "events"
        file.write_bytes(b"\n".join(workload.events))
        self.driver.request("open", file=file, keyed=workload.keyed)
        result = self.driver.request("profile", app=self.stage_app(workload, "profile", "input").directory)
        return WorkloadProfile(
            *(result[key] for key in ("scriptNanos", "inputBytes", "outputs", "outputBytes", "largestBytes"))
        )

    def choose_event_count(self, workload: Workload, profile: WorkloadProfile) -> int:
        if self.options.events:
            return self.options.events
        kafka_nanos = 500 + 0.5 * profile.input_bytes + 500 * profile.outputs + 1.2 * profile.output_bytes
        count = min(
            self.options.seconds * 1e9 / (profile.script_nanos + kafka_nanos), MAX_BACKLOG_BYTES / profile.input_bytes
        )
        return max(len(workload.events), int(float(f"{count:.2g}")))

    @contextmanager
    def create_backlog(
        self, workload: Workload, profile: WorkloadProfile, count: int, partitions: int = PARTITIONS
    ) -> Iterator[Backlog]:
        topic = f"input-{next(self._id_counter)}"
        with self.driver.create_topics([topic], partitions):
            if count:
                processes.log_progress(f"{workload.name}: loading {count:,} events into {partitions} partitions")
                self.driver.request("load", topic=topic, count=count)
            yield Backlog(workload, profile, topic, partitions, count)

    @contextmanager
    def create_job(self, engine: Engine, backlog: Backlog, workers: int, *, for_latency: bool = False) -> Iterator[Job]:
        app = self.stage_app(backlog.workload, engine.name, backlog.topic, workers)
        directory = app.directory.parent
        with self.driver.create_topics(app.outputs, backlog.partitions):
            yield Job(directory.name, directory, app, workers, self.driver.bootstrap, backlog.profile, for_latency)

    def verify_outputs(self, engine: Engine, job: Job, count: int) -> None:
        """Compares the engine's outputs for `count` events with those of the reference implementation."""
        if not isinstance(engine, Floor):
            actual = self.driver.request("digest", app=job.app.directory)
            compare_digests(
                engine.name, self.driver.request("expect", app=job.app.directory, count=count), actual, "records"
            )


def compare_digests(engine_name: str, expected: dict[str, Any], actual: dict[str, Any], digest_field: str) -> None:
    for topic, expected_digest in expected.items():
        actual_digest = actual[topic]
        if actual_digest["count"] != expected_digest["count"]:
            difference = f"{actual_digest['count']:,} records, not {expected_digest['count']:,},"
        elif actual_digest[digest_field] != expected_digest[digest_field]:
            difference = (
                "other values" if actual_digest["values"] != expected_digest["values"] else "other keys or headers"
            )
        else:
            continue
        raise BenchError(
            f"the run is invalid: {engine_name} wrote {difference} to {topic.partition('.')[2]}. Compare"
            " `processing-app run` with the reference JSLT; scripts that read the clock or random numbers differ"
        )


@dataclass
class CpuSampler:
    """Samples the CPU time of the engine and the broker at each commit."""

    pid: int
    broker_pid: int | None
    total: int
    samples: list[windows.Sample] = field(default_factory=list)
    jit_thread_id: str | None = None

    def add_sample(self, events: int) -> None:
        if not self.samples:
            self.jit_thread_id = processes.find_jit_thread(self.pid)
        jit_cpu = processes.read_cpu_seconds(self.pid, self.jit_thread_id) if self.jit_thread_id else 0
        broker_cpu = processes.read_cpu_seconds(self.broker_pid) if self.broker_pid else 0
        engine_cpu, machine_cpu = processes.read_cpu_seconds(self.pid) - jit_cpu, processes.read_machine_cpu_seconds()
        self.samples.append(windows.Sample(events, time.monotonic(), engine_cpu, broker_cpu, machine_cpu, jit_cpu))

    def on_commit(self, events: int) -> None:
        self.add_sample(events)
        if events < self.total * windows.WARM_UP_SHARE:
            processes.reset_peak_rss(self.pid)

    def compute_rates(self, repeats: int) -> windows.Rates:
        return windows.Rates(
            windows.split_into_windows(self.samples, self.total, repeats), processes.read_peak_rss_bytes(self.pid)
        )
