"""The result of a run: injected faults, takeover times and violations."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from harness import table

from .checker import Violation
from .schedule import FaultKind

TAKEOVER_TARGET_SECONDS = {FaultKind.SIGKILL: 15, FaultKind.SIGTERM: 2}


@dataclass
class RunResult:
    injected: Counter[str] = field(default_factory=Counter)
    not_injected: Counter[str] = field(default_factory=Counter)
    # Seconds from a signal until each app had output all events that were produced after the server exited.
    takeover_seconds: defaultdict[tuple[FaultKind, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    event_count: int = 0
    record_count: int = 0
    violations: list[Violation] = field(default_factory=list)

    def record_fault(self, label: str, was_injected: bool) -> None:
        (self.injected if was_injected else self.not_injected)[label] += 1

    def print_table(self) -> None:
        counts = [
            [label, self.injected[label], self.not_injected[label]]
            for label in sorted(self.injected | self.not_injected)
        ]
        counts.append(["all", self.injected.total(), self.not_injected.total()])
        table.print_table("Faults", ["kind", "injected", "not injected"], counts)
        timings = []
        for (kind, app), seconds in self.takeover_seconds.items():
            target, formatted_durations = (
                TAKEOVER_TARGET_SECONDS[kind],
                " ".join(f"{duration:.1f}" for duration in seconds),
            )
            over_target_count = sum(duration > target for duration in seconds)
            timings.append(
                [
                    kind.name,
                    app,
                    f"{statistics.median(seconds):.1f}",
                    formatted_durations,
                    f"{over_target_count} over {target} s",
                ]
            )
        table.print_table("Seconds until all partitions resumed", ["after", "app", "median", "each", "target"], timings)
        print(f"\n{self.event_count:,} events were produced, and {self.record_count:,} output records consumed.")
        for violation in self.violations:
            print(f"FAILED, {violation}")
