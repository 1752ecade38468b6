"""The checker must accept correct output, and each of its checks must be able to fail."""

import json
import unittest
from collections.abc import Callable
from itertools import islice
from typing import Any

from . import schedule
from .checker import Record, check_counters, check_records
from .soak import compute_trend
from .workload import DEAD_LETTER_TOPIC, SELECTED_TOPIC, SUMMARY_TOPIC, Event

# The expected records are written by hand, independently of the model. Event 13 is filtered, 17 and 34 are invalid
# JSON, and 29 is a tombstone; 1, 24 and 47 share an account; 3 sets a timer; 24 and 25 form a duration, and 35
# ends one that never started.
EVENTS = {number: Event(number, partition=0) for number in (1, 3, 13, 17, 24, 25, 29, 34, 35, 47)}


def build_output(number: int, **changes: object) -> Record:
    account = f"account-{number % 23}"
    return Record(SELECTED_TOPIC, 0, account, json.dumps({"n": number, "account": account, "version": 2, **changes}))


def build_dead_letter(number: int) -> Record:
    return Record(DEAD_LETTER_TOPIC, 0, EVENTS[number].account, EVENTS[number].value or "")


def build_summary(key: str, **fields: object) -> Record:
    return Record(SUMMARY_TOPIC, 0, key, json.dumps({"correlationId": key, **fields}))


def build_update(number: int, count: int, total: int) -> Record:
    return build_summary(f"account-{number % 23}", n=number, count=count, total=total, version=1)


TIMER, DURATION = build_summary("0-1", timer=3), build_summary("20", gap=1049)
EXPECTED = [
    *map(build_output, (1, 3, 24, 25, 35, 47)),
    *map(build_dead_letter, (17, 34)),
    *(
        build_update(*arguments)
        for arguments in [(1, 1, 1), (3, 1, 3), (24, 2, 25), (25, 1, 25), (35, 1, 35), (47, 3, 72)]
    ),
    TIMER,
    DURATION,
]


def replace_records(changes: dict[Record, list[Record]]) -> list[Record]:
    assert changes.keys() <= set(EXPECTED)
    return [new for record in EXPECTED for new in changes.get(record, [record])]


def swap_records(first: Record, second: Record) -> list[Record]:
    return replace_records({first: [second], second: [first]})


class Records(unittest.TestCase):
    def find_violations(self, records: list[Record], events: dict[int, Event] = EVENTS) -> set[str]:
        return {f"{violation.check} {violation.location}" for violation in check_records(events, records)}

    def test_expected_records_pass(self) -> None:
        self.assertEqual(self.find_violations(EXPECTED), set())

    def test_any_record_that_is_lost_or_repeated_is_found(self) -> None:
        for record in EXPECTED:
            for check, copies in (("lost", 0), ("repeated", 2)):
                with self.subTest(record=record, check=check):
                    violations = check_records(EVENTS, replace_records({record: [record] * copies}))
                    self.assertIn(check, [violation.check for violation in violations])

    def test_each_other_check_can_fail(self) -> None:
        for records, violation in [
            (swap_records(build_output(3), build_output(24)), "out of order outputs"),
            (swap_records(build_dead_letter(17), build_dead_letter(34)), "out of order dead letters"),
            (
                replace_records(
                    {
                        build_update(24, 2, 25): [build_update(47, 2, 48)],
                        build_update(47, 3, 72): [build_update(24, 3, 72)],
                    }
                ),
                "out of order summary updates",
            ),
            (replace_records({build_output(24): [build_output(24, version=1)]}), "from an older version outputs"),
            (replace_records({build_update(47, 3, 72): [build_update(47, 4, 119)]}), "wrong summary summary updates"),
            (replace_records({build_update(47, 3, 72): [build_update(47, 1, 47)]}), "wrong summary summary updates"),
            (replace_records({build_update(47, 3, 72): [build_update(47, 3, 73)]}), "wrong summary summary updates"),
            (replace_records({build_output(3): [build_output(3, account="other")]}), "wrong content outputs"),
            (
                replace_records({build_dead_letter(17): [build_dead_letter(17)._replace(value='{"n": 17')]}),
                "wrong content dead letters",
            ),
            (replace_records({DURATION: [build_summary("20", gap=1000)]}), "wrong content durations"),
            ([*EXPECTED, build_output(13)], "unexpected outputs"),
            ([*EXPECTED, build_summary("30", gap=1)], "unexpected durations"),
            ([*EXPECTED, Record(SELECTED_TOPIC, 0, "key", "{")], "unreadable the topics"),
        ]:
            with self.subTest(violation):
                self.assertEqual(self.find_violations(records), {violation})

    def test_events_of_different_partitions_have_no_order(self) -> None:
        self.assertEqual(
            self.find_violations(swap_records(build_output(1), build_output(3)), EVENTS | {3: Event(3, partition=1)}),
            set(),
        )


def build_expected_jobs() -> dict[str, Any]:
    counters = {"read": 10, "delivered": 6, "filtered": 1, "tombstones": 1}
    return {
        "stateless": {"counters": {**counters, "skipped": 0, "deadLettered": 2}, "missed": 0},
        "stateful": {"counters": {**counters, "skipped": 2, "deadLettered": 0}, "missed": 0, "contexts": {"read": 10}},
    }


class Counters(unittest.TestCase):
    def test_expected_counters_pass(self) -> None:
        self.assertEqual(check_counters(EVENTS, build_expected_jobs(), "server"), [])

    def test_any_wrong_counter_is_found(self) -> None:
        changes: list[Callable[[Any], object]] = [
            lambda jobs: jobs.pop("stateful"),
            lambda jobs: jobs["stateless"].update(missed=1),
            lambda jobs: jobs["stateful"]["contexts"].update(read=11),
        ]
        for change in changes:
            change(jobs := build_expected_jobs())
            self.assertTrue(check_counters(EVENTS, jobs, "server"))
        for app, job in build_expected_jobs().items():
            for name in job["counters"]:
                (jobs := build_expected_jobs())[app]["counters"][name] += 1
                self.assertTrue(check_counters(EVENTS, jobs, "server"), f"{app} {name}")


class Schedule(unittest.TestCase):
    def test_rounds_are_deterministic_and_the_first_four_cover_every_fault_kind(self) -> None:
        for seed in range(20):
            first = list(islice(schedule.generate_rounds(seed), 4))
            self.assertEqual(first, list(islice(schedule.generate_rounds(seed), 4)))
            self.assertNotEqual(first, list(islice(schedule.generate_rounds(seed + 1), 4)))
            self.assertEqual({fault.kind for round_ in first for fault in round_.faults}, set(schedule.FaultKind))


class ResourceTrend(unittest.TestCase):
    def test_a_warm_up_and_noise_are_flat_and_a_leak_is_not(self) -> None:
        for samples, is_flat in [
            ([10 * n for n in range(20)] + [200 + n % 7 * 5 for n in range(80)], True),
            ([200] * 90 + [900] + [200] * 9, True),
            ([200 + n // 2 for n in range(100)], False),
            ([200] * 70 + [230] * 30, False),
        ]:
            self.assertEqual(
                compute_trend(samples, relative_tolerance=0.1, absolute_tolerance=0).is_flat, is_flat, samples
            )
