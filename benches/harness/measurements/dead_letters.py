"""Measures writing, querying and replaying dead letters, relative to the same number of valid events."""

import json
import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from .. import BenchError, millrace, processes, table
from ..bench import PARTITIONS, Bench
from ..workloads import CONFIG_FILE_NAME, Workload, read_config
from .embedded import cycle_events

DEAD_LETTER_COUNT = 1_000_000
POLL_INTERVAL_SECONDS = 0.05
STALL_TIMEOUT_SECONDS = 120


@dataclass
class DeadLetterBenchmark:
    """Each phase adds a row with the server's elapsed time, CPU time and peak memory."""

    bench: Bench
    server: millrace.Server
    workload: Workload
    topic_prefix: str
    count: int
    rows: list[list[str]] = field(default_factory=list)

    def time_phase(self, label: str, run_phase: Callable[[], object], repeats: int = 1) -> float:
        pid, durations = self.server.pid, []
        processes.reset_peak_rss(pid)
        cpu_seconds = processes.read_cpu_seconds(pid)
        for _ in range(repeats):
            start_time = time.monotonic()
            run_phase()
            durations.append(time.monotonic() - start_time)
        seconds, cpu_seconds = statistics.median(durations), (processes.read_cpu_seconds(pid) - cpu_seconds) / repeats
        processes.log_progress(f"{label}: {seconds:.2f} s")
        self.rows.append(
            [label, f"{seconds:.2f}", f"{cpu_seconds:.2f}", f"{processes.read_peak_rss_bytes(pid) / 1e6:.0f}"]
        )
        return seconds

    def deploy(self, name: str, topic: str, *, fail_every_event: bool = False) -> None:
        """Deploys the workload's app with a dead-letter queue. `fail_every_event` adds a selector that always fails."""
        app = self.bench.stage_app(self.workload, name, f"{self.topic_prefix}-{topic}")
        config = read_config(app.directory)
        dead_letter_queue = {
            "uid": "DLQ",
            "type": "kafka",
            "topic": f"{self.topic_prefix}-{name}-dlq",
            "kind": "deadLetterQueue",
        }
        config["egresses"] = [*(egress for egress in config["egresses"] if "kind" not in egress), dead_letter_queue]
        config["settings"]["deserializationErrorMode"] = "LOG_ERROR_AND_USE_DLQ"
        if fail_every_event:
            config["ingresses"][0]["selector"] = {"type": "jslt-inline", "expression": 'error("unknown currency")'}
        (app.directory / CONFIG_FILE_NAME).write_text(json.dumps(config))
        self.server.apply_app(name, app.directory)

    def fill_topic(self, topic: str, events: list[bytes]) -> None:
        topic = f"{self.topic_prefix}-{topic}"
        self.server.create_topic(topic, PARTITIONS)
        for partition in range(PARTITIONS):
            chunks = cycle_events(replace(self.workload, events=events), len(range(partition, self.count, PARTITIONS)))
            self.server.produce(topic, chunks, "--format=lines", f"--partition={partition}")

    def run_backlog(self, name: str, topic: str, expected_dead_letters: int, *, fail_every_event: bool = False) -> None:
        self.deploy(name, topic, fail_every_event=fail_every_event)
        counters, last_progress_time = {"read": 0}, time.monotonic()
        while counters["read"] < self.count:
            time.sleep(POLL_INTERVAL_SECONDS)
            [job] = [job for job in self.server.list_jobs() if job["name"] == name]
            if job["counters"]["read"] > counters["read"]:
                counters, last_progress_time = job["counters"], time.monotonic()
            elif time.monotonic() > last_progress_time + STALL_TIMEOUT_SECONDS:
                raise BenchError(f"the job stalled: {job}")
        if counters["deadLettered"] != expected_dead_letters:
            raise BenchError(
                f"the run is invalid: {name} should leave {expected_dead_letters:,} dead letters, but has {counters}"
            )

    def run_dead_letter_command(self, action: str, *count_fields: str) -> None:
        """Runs a `dead-letters` command, whose `count_fields` must add up to the event count."""
        response: Any = json.loads(self.server.run_cli("dead-letters", action, "--name=failing", "--output=json"))
        if sum(response[name] for name in count_fields) != self.count:
            raise BenchError(f"the run is invalid: `{action}` gave {str(response)[:1000]}")

    def run(self) -> str:
        count, repeats = self.count, self.bench.options.repeats
        self.fill_topic("good", self.workload.events)
        self.fill_topic("truncated", [event[:-1] for event in self.workload.events])
        valid_seconds = self.time_phase("good events", lambda: self.run_backlog("good", "good", 0))
        invalid_json_seconds = self.time_phase("broken JSON", lambda: self.run_backlog("broken", "truncated", count))
        script_error_seconds = self.time_phase(
            "a failing script", lambda: self.run_backlog("failing", "good", count, fail_every_event=True)
        )
        self.time_phase("the first summary", lambda: self.run_dead_letter_command("summary", "unresolved"))
        self.time_phase("summary", lambda: self.run_dead_letter_command("summary", "unresolved"), repeats)
        self.time_phase("list", lambda: self.run_dead_letter_command("list", "total"), repeats)
        self.deploy("failing", "good")
        replay_seconds = self.time_phase(
            "replay", lambda: self.run_dead_letter_command("replay", "delivered", "filtered")
        )
        self.time_phase("summary after it", lambda: self.run_dead_letter_command("summary", "replayed"), repeats)
        return (
            f"Of the good events' speed, broken JSON runs at {valid_seconds / invalid_json_seconds:.0%},"
            f" a failing script at {valid_seconds / script_error_seconds:.0%}"
            f" and the replay at {valid_seconds / replay_seconds:.0%}."
        )


def run_benchmark(bench: Bench, workload: Workload, bootstrap: str | None) -> None:
    if workload.keyed:
        raise BenchError("--measure=dead-letters takes events without keys")
    directory = bench.create_directory("dead-letters")
    with millrace.start_ready_server(bench.get_millrace().binary, directory, bootstrap) as server:
        benchmark = DeadLetterBenchmark(
            bench, server, workload, directory.name, bench.options.events or DEAD_LETTER_COUNT
        )
        conclusion = benchmark.run()
    title = f"{workload.name}: {benchmark.count:,} dead letters on {'Kafka' if bootstrap else 'embedded topics'}"
    table.print_table(title, ["phase", "seconds", "CPU seconds", "peak MB"], benchmark.rows)
    print(f"\n{conclusion} The server logged {len((directory / 'log').read_bytes().splitlines())} lines.")
    shutil.rmtree(directory)


def report_results(bench: Bench, workloads: list[Workload]) -> None:
    for workload in workloads:
        run_benchmark(bench, workload, bench.driver.bootstrap)


def report_embedded(bench: Bench, workloads: list[Workload]) -> None:
    for workload in workloads:
        run_benchmark(bench, workload, None)
