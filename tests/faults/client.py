"""Controls Client.java, and stores the records that it consumes."""

import queue
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from harness import BenchError, java
from harness.processes import run_process

from .brokers import Brokers, build_java_command, find_kafka_jars
from .checker import Record, classify_record
from .workload import INPUT_TOPIC, Event


class Client:
    def __init__(self, requests: IO[str], lines: IO[str]) -> None:
        self.records: list[Record] = []
        # The monotonic time at which an output was first consumed, by stream and event number.
        self.arrival_times: dict[tuple[str, int], float] = {}
        # The highest app version in the consumed outputs, by stream.
        self.versions: dict[str, int] = {}
        self._requests = requests
        self._responses: queue.Queue[list[str]] = queue.Queue()
        self._write_lock, self._request_lock = threading.Lock(), threading.Lock()
        threading.Thread(target=self._read_responses, args=[lines], daemon=True).start()

    def _read_responses(self, lines: IO[str]) -> None:
        for line in lines:
            line_type, *fields = line.rstrip("\n").split("\t", 4)
            if line_type != "record":
                self._responses.put([line_type, *fields])
                continue
            record = Record(fields[0], int(fields[1]), fields[2], fields[3])
            self.records.append(record)
            if output := classify_record(record):
                self.arrival_times.setdefault((output.stream, output.number), time.monotonic())
                version = output.fields.get("version", 0)
                self.versions[output.stream] = max(version, self.versions.get(output.stream, 0))
        self._responses.put(["error", "it has ended"])

    def _write(self, lines: Iterable[Iterable[object]]) -> None:
        try:
            with self._write_lock:
                self._requests.writelines("\t".join(map(str, fields)) + "\n" for fields in lines)
                self._requests.flush()
        except BrokenPipeError as error:
            raise BenchError("the Java client has ended; see client.log") from error

    def send(self, events: Iterable[Event]) -> None:
        self._write(("send", INPUT_TOPIC, event.partition, event.account, event.value or "") for event in events)

    def request(self, *request: object) -> bool:
        with self._request_lock:
            self._write([request])
            line_type, response, *_ = self._responses.get()
        if line_type == "error":
            raise BenchError(f"the Java client could not do {request}: {response}")
        return response == "true"


@contextmanager
def connect(brokers: Brokers, work_directory: Path) -> Iterator[Client]:
    classpath = ":".join(map(str, [work_directory, *find_kafka_jars().glob("kafka-clients-*")]))
    source = Path(__file__).with_name("Client.java")
    run_process(
        [
            java.find_java_home() / "bin/javac",
            "-Xlint:all,-path",
            "-Werror",
            "-cp",
            classpath,
            "-d",
            work_directory,
            source,
        ]
    )
    command = [*build_java_command("128m", work_directory), "Client", brokers.bootstrap]
    with (work_directory / "client.log").open("w") as log_file:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log_file, encoding="utf-8"
        )
    assert process.stdin is not None and process.stdout is not None
    try:
        yield Client(process.stdin, process.stdout)
    finally:
        process.kill()
        process.wait()
