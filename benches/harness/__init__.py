"""The benchmark harness behind scripts/bench. docs/benchmarks.md describes its method."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class BenchError(Exception):
    """A benchmark that cannot run, or whose result is invalid. The message is for the user."""
