"""The benchmarked engines and their tuning."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from . import java, millrace
from .processes import run_in_background
from .workloads import StagedApp

BASELINE = "baseline"
MIB = 1 << 20
POLL_BYTES = 256 << 10
JVM_OPTIONS = [
    "-XX:+UseSerialGC",
    "-XX:SurvivorRatio=6",
    "-XX:+UseTransparentHugePages",
    "-XX:+ExitOnOutOfMemoryError",
]


@dataclass(frozen=True)
class WorkloadProfile:
    """A workload's per-event means. `largest_bytes` is a maximum instead."""

    script_nanos: float
    input_bytes: float
    outputs: float
    output_bytes: float
    largest_bytes: int


@dataclass(frozen=True)
class Job:
    """One run of one engine. `name` is the prefix of its consumer group and its output topics."""

    name: str
    directory: Path
    app: StagedApp
    workers: int
    bootstrap: str
    profile: WorkloadProfile
    for_latency: bool
    summaries: int = 0
    """The number of summaries that a stateful job holds at the end."""


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def start(self, job: Job) -> AbstractContextManager[int]:
        """Runs the job until the context exits, and yields the id of the one process that does the work."""


@dataclass(frozen=True)
class Millrace:
    binary: Path
    name: str = "millrace"

    @contextmanager
    def start(self, job: Job) -> Iterator[int]:
        with millrace.launch_server(self.binary, job.directory, job.bootstrap, job.app.directory) as server:
            yield server.pid


@dataclass(frozen=True)
class Floor:
    """A bare consume-and-produce loop with the workload's traffic. It runs no app, so its output is not compared."""

    binary: Path
    name: str = "floor"

    def start(self, job: Job) -> AbstractContextManager[int]:
        profile = job.profile
        keep_percent = min(100, profile.outputs * 100)
        output_bytes = profile.output_bytes * 100 / keep_percent if keep_percent else 0
        topics = [job.app.input, job.app.outputs[0]]
        command = [self.binary, job.bootstrap, job.name, *topics, keep_percent, output_bytes]
        return run_in_background([str(argument) for argument in command], job.directory / "log")


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    main_class: str
    young_mib: int
    """The smallest young generation with under 5% GC time for one worker. Each further worker adds 50%."""
    old_mib: int
    commit_millis: int
    latency_commit_millis: int
    """The commit interval that gave the lowest p99 latency in tests."""
    stateful_old_mib: int
    """Additional old generation for repartition buffers and state caches."""
    heap_bytes_per_summary: int = 0
    heap_factor: int = 1
    jvm_options: list[str] = field(default_factory=list)

    def start(self, job: Job) -> AbstractContextManager[int]:
        young_mib_total = self.young_mib * (job.workers + 1) // 2 * self.heap_factor
        # An event's input bytes, JSON tree and output together need about 20 times its size.
        old_mib_total = (self.old_mib + job.workers * (8 + 20 * job.profile.largest_bytes // MIB)) * self.heap_factor
        if job.summaries:
            old_mib_total += (
                self.stateful_old_mib + job.summaries * self.heap_bytes_per_summary // MIB
            ) * self.heap_factor
        options = [
            f"-Xms{young_mib_total + old_mib_total}m",
            f"-Xmx{young_mib_total + old_mib_total}m",
            f"-Xmn{young_mib_total}m",
            *JVM_OPTIONS,
        ]
        # RocksDB unpacks its native library into java.io.tmpdir, and a killed JVM does not delete it.
        options.append(f"-Djava.io.tmpdir={job.directory}")
        # Trimming returns the memory that the JIT compiler has freed to the operating system.
        options += ["-XX:+UseCompactObjectHeaders", "-XX:TrimNativeHeapInterval=2000"]
        settings = {
            "bootstrap": job.bootstrap,
            "group": job.name,
            "app": str(job.app.directory),
            "stateDirectory": str(job.directory / "state"),
            "workers": job.workers,
            "commitMillis": self.latency_commit_millis if job.for_latency else self.commit_millis,
            "pollRecords": max(1, min(1000, round(POLL_BYTES / job.profile.input_bytes))),
        }
        command = java.build_command(self.module, self.main_class, options + self.jvm_options)
        return run_in_background([*command, json.dumps(settings)], job.directory / "log")


KAFKA_STREAMS = Peer(
    "kafka-streams",
    "kafka-streams",
    "millrace.bench.streams.Main",
    young_mib=96,
    old_mib=24,
    commit_millis=100,
    latency_commit_millis=10,
    stateful_old_mib=48,
)
FLINK = Peer(
    "flink",
    "flink",
    "millrace.bench.flink.Main",
    young_mib=128,
    old_mib=40,
    commit_millis=1000,
    latency_commit_millis=10,
    stateful_old_mib=16,
)
# Runs only on stateful workloads. Its state must fit in memory, so it is excluded from the ratios.
FLINK_HEAP = replace(
    FLINK, name="flink-heap", heap_bytes_per_summary=320, jvm_options=["-Dflink.state.backend.type=hashmap"]
)
PEERS = {peer.name: peer for peer in (KAFKA_STREAMS, FLINK, FLINK_HEAP)}
