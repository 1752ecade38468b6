"""Generates rounds of faults from a seed. Each round starts on a cluster that has recovered. No I/O."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from .proxy import CommitRequest, InjectionPoint

SERVER_COUNT = 3


class FaultKind(Enum):
    SIGKILL = "SIGKILL of a server"
    SIGTERM = "SIGTERM of a server"
    SIGSTOP = "SIGSTOP past the session, then SIGCONT"
    WIPE = "a server killed and its disk wiped"
    NETWORK_PARTITION = "a server cut off from all brokers in mid-commit"
    DISCONNECT = "a connection cut"
    BROKER = "a broker killed"
    REDEPLOY = "a redeploy"
    PARTITIONS = "partitions added"


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    server: int
    injection_point: InjectionPoint
    # Seconds after the start of its round.
    delay: float
    # A random value in [0, 1) that selects the fault's duration, or its target app or topic.
    variant: float

    @property
    def label(self) -> str:
        if self.kind is FaultKind.DISCONNECT:
            return f"{self.kind.value} {self.injection_point}"
        if self.kind is FaultKind.BROKER:
            roles = {CommitRequest.OFFSETS: "the group coordinator", CommitRequest.END: "the transaction coordinator"}
            return f"{self.kind.value}: {roles.get(self.injection_point.request_type, 'a partition leader')}"
        return str(self.kind.value)


@dataclass(frozen=True)
class Round:
    faults: list[Fault]
    # If True, the round has one fault, whose server stays down until the other servers have taken over.
    measures_takeover: bool = False


def cycle_shuffled(rng: random.Random, points: list[InjectionPoint]) -> Iterator[InjectionPoint]:
    """Yields every point once, in random order, before repeating any."""
    while True:
        yield from rng.sample(points, len(points))


def generate_rounds(seed: int) -> Iterator[Round]:
    """Yields an infinite sequence of rounds. The first four rounds cover every fault kind."""
    rng = random.Random(seed)
    injection_points = [
        InjectionPoint(request_type, is_after_response)
        for request_type in CommitRequest
        for is_after_response in (False, True)
    ]
    point_iterators = {kind: cycle_shuffled(rng, injection_points) for kind in FaultKind}
    point_iterators[FaultKind.DISCONNECT] = cycle_shuffled(
        rng,
        [
            injection_point
            for injection_point in injection_points
            if injection_point.request_type in (CommitRequest.OFFSETS, CommitRequest.END)
        ],
    )
    point_iterators[FaultKind.BROKER] = cycle_shuffled(
        rng,
        [
            injection_point
            for injection_point in injection_points
            if injection_point.request_type is not CommitRequest.CHANGELOG
        ],
    )

    def build_fault(kind: FaultKind, server: int | None = None, max_delay: float = 1.5) -> Fault:
        target = rng.randrange(SERVER_COUNT) if server is None else server
        return Fault(kind, target, next(point_iterators[kind]), rng.uniform(0, max_delay), rng.random())

    def build_mixed_round(server_faults: list[FaultKind], *other_faults: FaultKind) -> Round:
        targets = rng.sample(range(SERVER_COUNT), len(server_faults))
        disconnects = [build_fault(FaultKind.DISCONNECT, max_delay=0.5) for _ in range(2)]
        return Round(
            [*disconnects, *map(build_fault, server_faults, targets, strict=True), *map(build_fault, other_faults)]
        )

    server_faults = [
        FaultKind.SIGKILL,
        FaultKind.SIGTERM,
        FaultKind.SIGSTOP,
        FaultKind.WIPE,
        FaultKind.NETWORK_PARTITION,
    ]
    while True:
        yield Round([build_fault(FaultKind.SIGKILL)], measures_takeover=True)
        yield Round([build_fault(FaultKind.SIGTERM)], measures_takeover=True)
        # The restart that new partitions cause is over long before the next timed round.
        yield build_mixed_round([FaultKind.SIGSTOP, FaultKind.WIPE], FaultKind.PARTITIONS, FaultKind.REDEPLOY)
        yield build_mixed_round([FaultKind.NETWORK_PARTITION, rng.choice(server_faults)], FaultKind.BROKER)
        for other_fault in (FaultKind.PARTITIONS, FaultKind.REDEPLOY, FaultKind.BROKER, FaultKind.REDEPLOY):
            yield build_mixed_round(rng.choices(server_faults, k=rng.choice([2, 3, 3])), other_fault)
