"""Runs child processes, and reads their CPU time and memory from /proc."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from . import BenchError

Command = Sequence[str | Path]
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def log_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_process(
    command: Command, env: Mapping[str, str] | None = None, stdout: IO[bytes] | int = subprocess.PIPE
) -> str:
    """Runs `command` and returns its stdout, or an empty string if `stdout` is a file."""
    try:
        process = subprocess.run(command, env={**os.environ, **(env or {})}, stdout=stdout, stderr=subprocess.PIPE)
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    output = (process.stdout or b"").decode(errors="replace")
    if process.returncode:
        output_text = output + process.stderr.decode(errors="replace")
        raise BenchError(f"`{' '.join(map(str, command))}` failed:\n{output_text[-3000:]}")
    return output


class OutOfHeapError(BenchError):
    """A JVM needs a larger heap."""


@contextmanager
def run_in_background(command: Command, log_path: Path, env: Mapping[str, str] | None = None) -> Iterator[int]:
    """Runs `command` until the context exits, and yields its pid. A `BenchError` is extended with the log's tail."""
    with log_path.open("wb") as output:
        process = subprocess.Popen(
            command, env={**os.environ, **(env or {})}, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield process.pid
    except BenchError as error:
        output_text = log_path.read_text(errors="replace")
        error_type = OutOfHeapError if "java.lang.OutOfMemoryError" in output_text else BenchError
        raise error_type(f"{error}\nThe log of {log_path.parent.name} ends:\n{output_text[-1500:]}") from error
    finally:
        process.kill()
        process.wait()


def read_cpu_seconds(pid: int, thread_id: str | None = None) -> float:
    """Returns the user and system time of `thread_id`, or of the whole process if `thread_id` is None."""
    stat_fields = (
        Path(f"/proc/{pid}/task/{thread_id}/stat" if thread_id else f"/proc/{pid}/stat")
        .read_text()
        .rpartition(")")[2]
        .split()
    )
    return (int(stat_fields[11]) + int(stat_fields[12])) / TICKS_PER_SECOND


def find_jit_thread(pid: int) -> str | None:
    """Returns the id of a JVM's first C2 compiler thread, which runs for the JVM's lifetime."""
    for task in sorted(Path(f"/proc/{pid}/task").iterdir(), key=lambda path: int(path.name)):
        with suppress(OSError):
            if (task / "comm").read_text().startswith("C2 Compiler"):
                return task.name
    return None


def read_machine_cpu_seconds() -> float:
    """User, nice and system time of the whole machine."""
    with Path("/proc/stat").open() as stat:
        return sum(map(int, stat.readline().split()[1:4])) / TICKS_PER_SECOND


def read_peak_rss_bytes(pid: int) -> int:
    _, field_name, remaining_text = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")
    if not field_name:
        raise BenchError("the engine ended while it was measured")
    return int(remaining_text.split()[0]) * 1024


def reset_peak_rss(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")
