"""Fills the disk under a server with embedded topics, and frees it again. Only the server can read these topics."""

import json
import os
import random
import resource
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness import BenchError
from harness.processes import run_process

from . import checker, log_with_time, poll_until, wait_until
from .checker import Record, Violation
from .run_result import RunResult
from .server_process import ServerProcess
from .workload import APPS, INPUT_TOPIC, OUTPUT_TOPICS, AppWriter, Event

BATCH_EVENTS = 1000
# A large write-ahead log reuses its space, so many commits can succeed before one allocates disk space.
MAX_BATCHES = 100


class Disk:
    """A disk that can be filled: a small tmpfs, or a file size limit (RLIMIT_FSIZE) if mounting fails."""

    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        self.directory = directory
        directory.mkdir()
        try:
            run_process(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", directory])
        except BenchError:
            self.is_mounted = False
        else:
            self.is_mounted = True
            cleanup.callback(run_process, ["umount", directory])

    @property
    def label(self) -> str:
        return f"a full disk under embedded topics ({'tmpfs' if self.is_mounted else 'file size limit'})"

    @contextmanager
    def fill(self, server: ServerProcess, free_bytes: int) -> Iterator[None]:
        if self.is_mounted:
            filler_file, filesystem_stats = self.directory / "filler", os.statvfs(self.directory)
            with filler_file.open("wb") as file, suppress(OSError):
                os.posix_fallocate(file.fileno(), 0, filesystem_stats.f_bavail * filesystem_stats.f_frsize - free_bytes)
            yield
            filler_file.unlink()
        else:
            limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(
                server.pid,
                resource.RLIMIT_FSIZE,
                (server.log_path.stat().st_size + free_bytes + 65536, limits[1]),
            )
            yield
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)


class EmbeddedServer:
    def __init__(self, server: ServerProcess) -> None:
        self.server = server
        self.produced_count = 0
        self.acknowledged: set[int] = set()

    def produce_batch(self) -> bool:
        """Returns whether the server acknowledged the batch. If not, it may still have stored a part."""
        numbers = range(self.produced_count + 1, self.produced_count + BATCH_EVENTS + 1)
        self.produced_count += BATCH_EVENTS
        events = (Event(number, 0) for number in numbers)
        lines = (
            json.dumps({"key": event.account, "value": event.value, "headers": [["n", str(event.number)]]})
            for event in events
        )
        command = [str(self.server.binary), "kafka", "producer-json", f"--topic={INPUT_TOPIC}", "--envelope"]
        env = {**os.environ, **self.server.env}
        if subprocess.run(command, env=env, input="\n".join(lines).encode(), capture_output=True).returncode:
            return False
        self.acknowledged.update(numbers)
        return True

    def has_disk_error(self) -> bool:
        return any(job["state"] == "RESTARTING" and "disk" in job["error"] for job in self.server.list_jobs().values())

    def produce_until_disk_error(self) -> bool:
        for _ in range(MAX_BATCHES):
            if not self.produce_batch() or self.has_disk_error():
                break
        return poll_until(self.has_disk_error, 3, poll_seconds=0.2)

    def wait_until_healthy(self) -> None:
        def has_caught_up() -> bool:
            return self.server.is_running_apps(APPS) and not any(job["lag"] for job in self.server.list_jobs().values())

        wait_until("the embedded topics to take events", self.produce_batch, poll_seconds=0.5)
        wait_until("both jobs to catch up on embedded topics", has_caught_up, poll_seconds=0.2)

    def consume_envelopes(self, topic: str) -> list[dict[str, str]]:
        options = [f"--topic={topic}", "--from-beginning", "--until-end", "--envelope"]
        return list(map(json.loads, self.server.api.run_cli("kafka", "consumer-json", *options).splitlines()))

    def check_outputs(self, run_result: RunResult) -> None:
        stored_events = [
            Event(int(envelope["headers"][0][1]), int(envelope["partition"]))
            for envelope in self.consume_envelopes(INPUT_TOPIC)
        ]
        events = {event.number: event for event in stored_events}
        if lost := sorted(self.acknowledged - events.keys()):
            run_result.violations.append(Violation("lost", "the acknowledged input", lost))
        records: list[Record] = []

        def find_violations() -> list[Violation]:
            records[:] = (
                Record(topic, int(envelope["partition"]), envelope["key"], envelope["value"])
                for topic in OUTPUT_TOPICS
                for envelope in self.consume_envelopes(topic)
            )
            counters = checker.check_counters(events, self.server.list_jobs(), self.server.name)
            return checker.check_records(events, records) + counters

        # The last timers may not have fired yet.
        if not poll_until(lambda: not find_violations(), 10, poll_seconds=1):
            run_result.violations += find_violations()
        run_result.event_count += len(events)
        run_result.record_count += len(records)


def run_scenario(binary: Path, work_directory: Path, seed: int, fault_count: int, run_result: RunResult) -> None:
    rng, app_writer = random.Random(seed), AppWriter(work_directory / "embedded-apps")
    with ExitStack() as cleanup:
        disk = Disk(work_directory / "disk", cleanup)
        server = ServerProcess(binary, work_directory / "embedded", None, home=disk.directory / "home")
        cleanup.callback(server.kill)
        server.start()
        server.wait_until_ready()
        for app in APPS:
            server.api.apply_app(app, app_writer.write(app, version=1, workers=2))
        embedded = EmbeddedServer(server)
        embedded.wait_until_healthy()
        while run_result.injected[disk.label] < fault_count:
            if run_result.not_injected[disk.label] > 2 * fault_count + 2:
                raise BenchError("no job reports the full disk")
            log_with_time(disk.label)
            should_kill_server = rng.random() < 0.5
            with disk.fill(server, free_bytes=rng.randrange(1 << 20)):
                was_injected = embedded.produce_until_disk_error()
            if should_kill_server:
                server.kill()
                server.start()
                server.wait_until_ready()
            embedded.wait_until_healthy()
            run_result.record_fault(disk.label, was_injected)
        embedded.check_outputs(run_result)
        server.check_no_panic()
