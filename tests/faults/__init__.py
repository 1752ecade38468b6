"""The fault suite behind scripts/faults. docs/faults.md describes its method."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from harness import BenchError
from harness.processes import log_progress

WAIT_TIMEOUT_SECONDS = 120


def log_with_time(text: str) -> None:
    """Logs `text` with a UTC time prefix, as in the servers' logs."""
    log_progress(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3] + " " + text)


def poll_until(condition: Callable[[], object], timeout_seconds: float, poll_seconds: float = 0.05) -> bool:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(poll_seconds)
    return True


def wait_until(description: str, condition: Callable[[], object], poll_seconds: float = 0.05) -> None:
    if not poll_until(condition, WAIT_TIMEOUT_SECONDS, poll_seconds):
        raise BenchError(f"timed out after {WAIT_TIMEOUT_SECONDS} s waiting for {description}")
