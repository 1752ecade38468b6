"""Compares the outputs with a model of the two apps. No I/O."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from .workload import (
    DEAD_LETTER_TOPIC,
    DURATION_END_DIGIT,
    DURATION_START_DIGIT,
    SELECTED_TOPIC,
    STATEFUL_APP,
    STATELESS_APP,
    TIMER_DIGIT,
    Event,
    EventCategory,
)

# The streams of outputs. An event is expected at most once in each.
OUTPUT, DEAD_LETTER, UPDATE, TIMER, DURATION = "outputs", "dead letters", "summary updates", "timers", "durations"
STREAMS = (OUTPUT, DEAD_LETTER, UPDATE, TIMER, DURATION)


class Record(NamedTuple):
    topic: str
    partition: int
    key: str
    value: str


@dataclass(frozen=True, slots=True)
class Output:
    stream: str
    number: int
    record: Record
    fields: Mapping[str, Any]


class Violation(NamedTuple):
    check: str
    location: str
    cases: Sequence[object]

    def __str__(self) -> str:
        return f"{self.check}: {len(self.cases)} in {self.location}, such as {', '.join(map(str, self.cases[:8]))}"


def classify_record(record: Record) -> Output | None:
    """Identifies the stream and the input event of `record`, or returns None if it cannot be parsed."""
    try:
        if record.topic == DEAD_LETTER_TOPIC:
            return Output(DEAD_LETTER, int(re.findall(r"\d+", record.value)[0]), record, {})
        fields = json.loads(record.value)
        if record.topic == SELECTED_TOPIC:
            return Output(OUTPUT, int(fields["n"]), record, fields)
        if "timer" in fields:
            return Output(TIMER, int(fields["timer"]), record, fields)
        if "gap" in fields:
            return Output(DURATION, int(fields["correlationId"]) + DURATION_END_DIGIT, record, fields)
        return Output(UPDATE, int(fields["n"]), record, fields)
    except ValueError, LookupError, TypeError:
        return None


def compute_expected_outputs(events: Mapping[int, Event]) -> dict[str, set[int]]:
    valid = {number for number, event in events.items() if event.category is EventCategory.VALID}
    return {
        OUTPUT: valid,
        DEAD_LETTER: {number for number, event in events.items() if event.category is EventCategory.INVALID_JSON},
        UPDATE: valid,
        TIMER: {number for number in valid if number % 10 == TIMER_DIGIT},
        DURATION: {
            number
            for number in valid
            if number % 10 == DURATION_END_DIGIT and number - DURATION_END_DIGIT + DURATION_START_DIGIT in valid
        },
    }


def has_expected_content(output: Output, events: Mapping[int, Event]) -> bool:
    event, record = events[output.number], output.record
    if output.stream == DURATION:
        return bool(
            output.fields["gap"]
            == event.timestamp_millis
            - events[event.number - DURATION_END_DIGIT + DURATION_START_DIGIT].timestamp_millis
        )
    if output.stream == DEAD_LETTER:
        return (record.key, record.value) == (event.account, event.value)
    if output.stream == OUTPUT:
        return record.key == output.fields.get("account") == event.account
    return output.stream == TIMER or record.key == event.account


def group_by_ordering_key(outputs: Iterable[Output], events: Mapping[int, Event]) -> Iterable[list[Output]]:
    """Groups the outputs that must be ordered: by input partition, output partition and summary key."""
    result = defaultdict(list)
    for output in outputs:
        summary = output.record.key if output.stream == UPDATE else None
        result[events[output.number].partition, output.record.partition, summary].append(output)
    return result.values()


def find_incorrect_updates(updates: Iterable[Output]) -> Iterator[int]:
    """Yields the event number of each update that is not the key's previous update plus that event."""
    last_totals: dict[str, tuple[Any, Any]] = {}
    for update in updates:
        count, total = last_totals.get(update.record.key, (0, 0))
        last_totals[update.record.key] = (update.fields.get("count", 0), update.fields.get("total", 0))
        if last_totals[update.record.key] != (count + 1, total + update.number):
            yield update.number


def check_records(events: Mapping[int, Event], records: Iterable[Record]) -> list[Violation]:
    """Within a partition, events were produced in ascending order, and `records` are in offset order."""
    classified = [(record, classify_record(record)) for record in records]
    result = [Violation("unreadable", "the topics", [record for record, output in classified if not output])]
    for stream, numbers in compute_expected_outputs(events).items():
        outputs = [output for _, output in classified if output and output.stream == stream]
        occurrences = Counter(output.number for output in outputs)
        expected_outputs = [output for output in outputs if output.number in numbers]
        cases = {
            "lost": sorted(numbers - occurrences.keys()),
            "repeated": [number for number, count in occurrences.items() if count > 1],
            "unexpected": sorted(occurrences.keys() - numbers),
            "wrong content": [output.number for output in expected_outputs if not has_expected_content(output, events)],
        }
        if stream in (OUTPUT, DEAD_LETTER, UPDATE):
            pairs = [pair for group in group_by_ordering_key(expected_outputs, events) for pair in pairwise(group)]
            cases["out of order"] = [current.number for previous, current in pairs if current.number < previous.number]
            cases["from an older version"] = [
                current.number
                for previous, current in pairs
                if current.fields.get("version", 0) < previous.fields.get("version", 0)
            ]
        if stream == UPDATE:
            cases["wrong summary"] = list(find_incorrect_updates(outputs))
        result += [Violation(check, stream, numbers) for check, numbers in cases.items()]
    return [violation for violation in result if violation.cases]


def compute_expected_counters(events: Mapping[int, Event]) -> dict[str, dict[str, int]]:
    """Returns the counters by app name, then by their path in the job's JSON."""
    categories = Counter(event.category for event in events.values())
    valid, invalid_count = categories[EventCategory.VALID], categories[EventCategory.INVALID_JSON]
    common = {
        "counters.read": len(events),
        "counters.delivered": valid,
        "counters.filtered": categories[EventCategory.FILTERED],
        "counters.tombstones": categories[EventCategory.TOMBSTONE],
        "missed": 0,
    }
    repartitioned_count = valid + sum(
        number % 10 in (TIMER_DIGIT, DURATION_START_DIGIT, DURATION_END_DIGIT)
        for number in compute_expected_outputs(events)[UPDATE]
    )
    return {
        STATELESS_APP: {**common, "counters.skipped": 0, "counters.deadLettered": invalid_count},
        STATEFUL_APP: {
            **common,
            "counters.skipped": invalid_count,
            "counters.deadLettered": 0,
            "contexts.read": repartitioned_count,
        },
    }


def check_counters(events: Mapping[int, Event], jobs: Mapping[str, Any], server: str) -> list[Violation]:
    """`jobs` maps each app name to its entry in `processing-jobs list`."""
    failures = []
    for app, counters in compute_expected_counters(events).items():
        for path, count in counters.items():
            actual = jobs.get(app)
            for key in path.split("."):
                actual = (actual or {}).get(key)
            if actual != count:
                failures.append(f"{app} {path} is {actual} and not {count}")
    return [Violation("wrong counter", f"the jobs of {server}", failures)] if failures else []
