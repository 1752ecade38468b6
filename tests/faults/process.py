"""A process that can be killed and restarted, and appends to one log."""

import os
import random
import signal
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness import BenchError
from harness.processes import Command


def find_non_ephemeral_ports(count: int) -> list[int]:
    """Avoids ephemeral ports, which an outgoing connection could take while the listening process is down."""
    ports: set[int] = set()
    while len(ports) < count:
        with suppress(OSError), socket.create_server(("127.0.0.1", random.randrange(21000, 32000))) as probe:
            ports.add(probe.getsockname()[1])
    return list(ports)


class Process:
    def __init__(self, command: Command, log_path: Path, env: Mapping[str, str] | None = None) -> None:
        self.command, self.log_path, self.env = command, log_path, dict(env or {})
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if not (child := self._child):
            raise BenchError(f"{self.log_path.parent.name} is not running")
        return child.pid

    def start(self) -> None:
        assert not self._child
        with self.log_path.open("ab") as log_file:
            # SIGXFSZ stays ignored, as it is in Python, so that a write past a file size limit only fails.
            self._child = subprocess.Popen(
                self.command,
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                restore_signals=False,
            )

    def check_alive(self) -> None:
        if self._child and (exit_status := self._child.poll()) is not None:
            raise BenchError(f"a process ended by itself, with status {exit_status}; see {self.log_path}")

    def send_signal(self, signal_number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(signal_number)

    def wait(self, timeout_seconds: float | None = None) -> int | None:
        """Returns the exit status, or None if the process is not running or the timeout expires."""
        try:
            exit_status = self._child.wait(timeout_seconds) if self._child else None
        except subprocess.TimeoutExpired:
            return None
        self._child = None
        return exit_status

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait()
