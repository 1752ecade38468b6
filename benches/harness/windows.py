"""Computes rates from samples taken at an engine's commits. No I/O."""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace

from . import BenchError

WARM_UP_SHARE = 0.6
# After this share of the events, some partitions are exhausted and the engine waits for its last commit.
END_SHARE = 0.97
# The warm-up was too short if the first window's CPU per event exceeds the last one's by this factor.
MAX_FIRST_WINDOW_COST_RATIO = 1.15
# The pause before the second round makes the JIT compiler deoptimize, so that round is warm-up too.
WARM_UP_ROUNDS = 2


@dataclass(frozen=True)
class Sample:
    """Running totals, or the difference between two of them."""

    events: int
    seconds: float
    engine_cpu: float
    broker_cpu: float
    machine_cpu: float
    jit_cpu: float = 0
    """Excluded from `engine_cpu`, since a long-running JVM no longer spends it."""

    def subtract(self, earlier: Sample) -> Sample:
        return Sample(
            self.events - earlier.events,
            self.seconds - earlier.seconds,
            self.engine_cpu - earlier.engine_cpu,
            self.broker_cpu - earlier.broker_cpu,
            self.machine_cpu - earlier.machine_cpu,
            self.jit_cpu - earlier.jit_cpu,
        )


def select_complete_commits(samples: list[Sample]) -> list[Sample]:
    """Keeps the last sample of each burst of worker commits, since only that one has the full event count."""
    gaps = [later.seconds - sample.seconds for sample, later in itertools.pairwise(samples)]
    interval = sorted(gaps)[len(gaps) * 3 // 4] if gaps else 0
    return [sample for sample, gap in zip(samples, gaps) if gap > 0.4 * interval]


def split_into_windows(samples: list[Sample], total: int, repeats: int) -> list[Sample]:
    """Returns consecutive windows after the warm-up, each from one commit to a later one."""
    # The first sample may have been taken long after its commit.
    usable_samples = [sample for sample in select_complete_commits(samples[1:]) if sample.events <= total * END_SHARE]
    warm_samples = [sample for sample in usable_samples if sample.events >= total * WARM_UP_SHARE]
    if len(warm_samples) < 2:
        warm_samples = usable_samples[-2:]
    boundaries = (
        sorted({round(i * (len(warm_samples) - 1) / repeats) for i in range(repeats + 1)})
        if len(warm_samples) > 1
        else []
    )
    windows = [warm_samples[end].subtract(warm_samples[start]) for start, end in itertools.pairwise(boundaries)]
    if not windows or any(window.engine_cpu == 0 for window in windows):
        raise BenchError(f"{total:,} events were done in too few commits to measure: raise --events")
    return windows


def compute_round_ends(total: int, repeats: int, distinct_event_count: int) -> list[int]:
    """Returns the cumulative event count per round, in whole passes over the distinct events if possible."""
    sizes = [total * WARM_UP_SHARE / WARM_UP_ROUNDS] * WARM_UP_ROUNDS + [
        total * (1 - WARM_UP_SHARE) / repeats
    ] * repeats
    size_multiple = distinct_event_count if min(sizes) >= distinct_event_count else 1
    return list(itertools.accumulate(round(size / size_multiple) * size_multiple for size in sizes))


def build_round_windows(samples: list[Sample]) -> list[Sample]:
    """A round has three samples: its events are released, its last output is written, and that is committed."""
    released, written, committed = (samples[phase::3] for phase in range(3))
    windows = []
    for index in range(WARM_UP_ROUNDS, len(committed)):
        # Work that an engine defers to the pause between rounds counts too.
        engine_cpu = committed[index].engine_cpu - committed[index - 1].engine_cpu
        active_window = written[index].subtract(released[index])
        windows.append(
            replace(
                active_window,
                engine_cpu=engine_cpu,
                machine_cpu=active_window.machine_cpu + engine_cpu - active_window.engine_cpu,
            )
        )
    if any(window.engine_cpu == 0 for window in windows):
        raise BenchError("a round was too short to measure: raise --events")
    return windows


@dataclass(frozen=True)
class Statistic:
    median: float
    spread: float
    """The maximum minus the minimum, divided by the median."""


@dataclass(frozen=True)
class Rates:
    windows: list[Sample]
    peak_rss_bytes: int

    def summarize(self, get_value: Callable[[Sample], float]) -> Statistic:
        values = [get_value(window) for window in self.windows]
        median = statistics.median(values)
        return Statistic(median, (max(values) - min(values)) / median if median else 0)

    @property
    def per_cpu_second(self) -> Statistic:
        return self.summarize(lambda window: window.events / window.engine_cpu)

    @property
    def per_second(self) -> Statistic:
        return self.summarize(lambda window: window.events / window.seconds)

    @property
    def broker_nanos_per_event(self) -> Statistic:
        return self.summarize(lambda window: window.broker_cpu / window.events * 1e9)

    def list_warnings(self) -> list[str]:
        first, last = self.windows[0], self.windows[-1]
        other_cores = self.summarize(
            lambda window: (
                (window.machine_cpu - window.engine_cpu - window.jit_cpu - window.broker_cpu) / window.seconds
            )
        ).median
        warnings = []
        if first.engine_cpu / first.events > MAX_FIRST_WINDOW_COST_RATIO * last.engine_cpu / last.events:
            warnings.append("still getting faster")
        if (jit_share := self.summarize(lambda window: window.jit_cpu / window.engine_cpu).median) > 0.05:
            warnings.append(f"{jit_share:.0%} JIT compiler")
        if other_cores > 0.15:
            warnings.append(f"{other_cores:.1f} cores busy elsewhere")
        return warnings
