"""Starts a dedicated broker, and the Java client that produces inputs and consumes outputs and commits."""

import json
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from . import ROOT, BenchError, java
from .processes import run_process


class Driver:
    """Sends requests to millrace.bench.driver.Main, whose `handleRequest` method lists them."""

    def __init__(self, bootstrap: str, broker_pid: int, requests: IO[str], responses: IO[str]) -> None:
        self.bootstrap = bootstrap
        self.broker_pid = broker_pid
        self._requests = requests
        self._responses = responses

    def request(self, action: str, on_commit: Callable[[int], None] = lambda _: None, **arguments: object) -> Any:
        print(json.dumps({"do": action, **arguments}, default=str), file=self._requests, flush=True)
        for line in self._responses:
            response = json.loads(line)
            if "error" in response:
                raise BenchError(response["error"])
            if "result" in response:
                return response["result"]
            on_commit(response["read"])
        raise BenchError("the Java client ended unexpectedly")

    @contextmanager
    def create_topics(self, names: list[str], partitions: int) -> Iterator[None]:
        self.request("create", topics=names, partitions=partitions)
        yield
        self.request("delete", topics=names)


def find_free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def start_driver(work_directory: Path) -> Iterator[Driver]:
    port, controller_port = find_free_ports()
    bootstrap = f"127.0.0.1:{port}"
    services = ROOT / "scripts/services"
    env = {
        "JAVA_HOME": str(java.find_java_home()),
        "MILLRACE_SERVICES_DIR": str(work_directory),
        "MILLRACE_KAFKA_PORT": str(port),
        "MILLRACE_KAFKA_CONTROLLER_PORT": str(controller_port),
    }
    command = [*java.build_command("driver", "millrace.bench.driver.Main", ["-XX:+UseSerialGC", "-Xmn256m"]), bootstrap]
    try:
        run_process([services, "start", "kafka"], env)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as client:
            assert client.stdin is not None and client.stdout is not None
            try:
                yield Driver(bootstrap, int((work_directory / "kafka/pid").read_text()), client.stdin, client.stdout)
            finally:
                client.kill()
    finally:
        run_process([services, "stop", "kafka"], env)
