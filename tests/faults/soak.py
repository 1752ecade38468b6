"""Keeps one server at full speed on both apps, and checks that its resource usage does not grow."""

import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness import BenchError, table
from harness.processes import read_cpu_seconds, run_process

from . import brokers, client, log_with_time
from .checker import compute_expected_counters
from .server_process import ServerProcess
from .workload import APPS, OUTPUT_TOPICS, STATEFUL_APP, AppWriter, Event

FILE_EVENTS = 500_000
ACCOUNT_COUNT = 50_000
BACKLOG_EVENTS = 3 * FILE_EVENTS
SAMPLE_INTERVAL_SECONDS = 1
MAX_DISK_BYTES = 15e9
RETENTION = [f"retention.bytes={128 << 20}", f"segment.bytes={32 << 20}"]
# The (relative, absolute) amounts by which the last third's median may exceed the first third's.
TOLERANCES = {"resident MB": (0.1, 0), "file handles": (0, 2), "threads": (0, 1)}


class Trend(NamedTuple):
    medians: list[float]
    is_flat: bool


def compute_trend(samples: Sequence[float], relative_tolerance: float, absolute_tolerance: float) -> Trend:
    """Drops the first 20% of `samples` as warm-up, and compares the medians of each third of the rest."""
    steady_samples = samples[len(samples) // 5 :]
    medians = [
        statistics.median(steady_samples[len(steady_samples) * n // 3 : len(steady_samples) * (n + 1) // 3])
        for n in range(3)
    ]
    return Trend(medians, medians[2] <= medians[0] * (1 + relative_tolerance) + absolute_tolerance)


def read_resource_usage(pid: int) -> dict[str, float]:
    process = Path(f"/proc/{pid}")
    return {
        "resident MB": int((process / "status").read_text().partition("VmRSS:")[2].split()[0]) * 1024 / 1e6,
        "file handles": len(list((process / "fd").iterdir())),
        "threads": len(list((process / "task").iterdir())),
    }


def measure_disk_bytes(directory: Path) -> int:
    total = 0
    for path in directory.rglob("*.log"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


class BacklogProducer:
    """Produces one file repeatedly with kcat, to a topic for each app."""

    def __init__(self, file: Path, bootstrap: str) -> None:
        events = {number: Event(number, 0, ACCOUNT_COUNT) for number in range(1, FILE_EVENTS + 1)}
        file.write_text("".join(f"{event.account}\t{event.value or ''}\n" for event in events.values()))
        self.repartitioned_per_event = compute_expected_counters(events)[STATEFUL_APP]["contexts.read"] / FILE_EVENTS
        self.command = ["kcat", "-P", "-b", bootstrap, "-z", "lz4", "-Z", "-K", "\t", "-X", "linger.ms=100"]
        self.file = file
        self.produced_counts = dict.fromkeys(APPS, 0)

    def count_processed(self, job: Any) -> int:
        """Events in the stateful app's repartition topic do not count as processed."""
        if job["name"] == STATEFUL_APP:
            return int(job["contexts"]["read"] / self.repartitioned_per_event)
        return int(job["counters"]["read"])

    def refill_backlog(self, app: str, processed: int) -> None:
        while self.produced_counts[app] - processed < BACKLOG_EVENTS:
            run_process([*self.command, "-t", app, "-l", self.file])
            self.produced_counts[app] += FILE_EVENTS


def run_scenario(binary: Path, work_directory: Path, seconds: int) -> list[str]:
    """Returns the failed checks."""
    with ExitStack() as cleanup:
        kafka = cleanup.enter_context(brokers.start_brokers(work_directory, 1, optimize=True))
        with client.connect(kafka, work_directory) as admin:
            for topic in (*APPS, *OUTPUT_TOPICS):
                admin.request("create", topic, 4, *RETENTION)
        producer, server = (
            BacklogProducer(work_directory / "events", kafka.bootstrap),
            ServerProcess(binary, work_directory / "server", kafka.bootstrap),
        )
        cleanup.callback(server.kill)
        server.start()
        server.wait_until_ready()
        for app in APPS:
            producer.refill_backlog(app, 0)
        for app in APPS:
            server.api.apply_app(app, AppWriter(work_directory / "apps").write(app, version=1, workers=2, topic=app))

        samples: list[dict[str, float]] = []
        initial_counts = processed = {job["name"]: producer.count_processed(job) for job in server.api.list_jobs()}
        start_time, start_cpu_seconds, idle_samples, not_running_samples, missed_event_count, peak_disk_bytes = (
            time.monotonic(),
            read_cpu_seconds(server.pid),
            0,
            0,
            0,
            0,
        )
        while (elapsed := time.monotonic() - start_time) < seconds:
            time.sleep(SAMPLE_INTERVAL_SECONDS)
            jobs = server.list_jobs()
            samples.append(read_resource_usage(server.pid))
            not_running_samples += len(jobs) < len(APPS) or any(job["state"] != "RUNNING" for job in jobs.values())
            processed = processed | {app: producer.count_processed(job) for app, job in jobs.items()}
            missed_event_count = max([missed_event_count, *(job["missed"] for job in jobs.values())])
            idle_samples += any(job["lag"] == 0 for job in jobs.values())
            for app in APPS:
                producer.refill_backlog(app, processed[app])
            if len(samples) % 30 == 1:
                peak_disk_bytes = max(peak_disk_bytes, measure_disk_bytes(work_directory))
                usage_text = ", ".join(f"{value:.0f} {name}" for name, value in samples[-1].items())
                log_with_time(
                    f"{usage_text}; {sum(processed.values()):,} events;"
                    f" at most {peak_disk_bytes / 1e9:.1f} GB of topics"
                )
                if peak_disk_bytes > MAX_DISK_BYTES:
                    raise BenchError(f"the topics have grown past {MAX_DISK_BYTES / 1e9:.0f} GB")
        cores = (read_cpu_seconds(server.pid) - start_cpu_seconds) / elapsed
        server.check_no_panic()
    if len(samples) < 5:
        raise BenchError(f"{len(samples)} samples show no trend; soak for longer")

    failures, rows = [], []
    for name, tolerance in TOLERANCES.items():
        values = [sample[name] for sample in samples]
        medians, is_flat = compute_trend(values, *tolerance)
        rows.append([name, *(f"{value:.0f}" for value in [*medians, max(values)]), "flat" if is_flat else "GROWS"])
        failures += [] if is_flat else [f"{name} grew from {medians[0]:.0f} to {medians[2]:.0f}"]
    table.print_table("Medians after the warm-up", ["", "first third", "second", "last", "peak", "trend"], rows)
    rates = [
        [app, f"{processed[app] - initial_counts[app]:,}", f"{(processed[app] - initial_counts[app]) / elapsed:,.0f}"]
        for app in APPS
    ]
    table.print_table(f"In {elapsed:.0f} s, on {cores:.2f} cores", ["app", "events", "per second"], rates)
    print(
        f"\nOf {len(samples)} samples, {idle_samples} had a job with no backlog,"
        f" and {not_running_samples} one not RUNNING."
    )
    if (idle_samples + not_running_samples) * 20 > len(samples):
        failures.append("the server was not at full speed in 95% of the samples")
    if missed_event_count:
        failures.append(f"retention removed {missed_event_count} events before they were read")
    return failures
