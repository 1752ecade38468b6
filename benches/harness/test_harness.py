"""Tests the harness's calculations, where a bug would silently produce wrong results."""

import codecs
import unittest

from . import BenchError
from .bench import compare_digests
from .windows import Rates, Sample, build_round_windows, compute_round_ends, split_into_windows
from .workloads import split_events


def build_samples(costs: list[float]) -> list[Sample]:
    """Returns one sample per second and 100 events. `costs` holds the CPU seconds of each interval."""
    return [Sample(100 * n, n, sum(costs[:n]), 0, sum(costs[:n])) for n in range(1, len(costs) + 1)]


class Windows(unittest.TestCase):
    def test_the_warm_up_and_the_last_commit_are_excluded(self) -> None:
        rates = Rates(split_into_windows(build_samples([9] * 12 + [0.5] * 7 + [9]), total=2000, repeats=3), 0)
        self.assertEqual([window.events for window in rates.windows], [200, 300, 200])
        self.assertEqual((rates.per_cpu_second.median, rates.per_cpu_second.spread), (200, 0))
        self.assertEqual(rates.per_second.median, 100)
        self.assertEqual(rates.list_warnings(), [])

    def test_a_falling_cost_gives_a_warning(self) -> None:
        rates = Rates(split_into_windows(build_samples([1] * 13 + [0.5] * 7), total=2000, repeats=3), 0)
        self.assertEqual(rates.list_warnings(), ["still getting faster"])

    def test_a_commit_that_only_one_worker_has_made_is_no_boundary(self) -> None:
        complete_commits = build_samples([1] * 20)
        partial_commits = [
            Sample(sample.events - 50, sample.seconds - 0.01, sample.engine_cpu, 0, sample.machine_cpu)
            for sample in complete_commits
        ]
        mixed = sorted(complete_commits + partial_commits, key=lambda sample: sample.seconds)
        self.assertEqual(
            [window.events / window.engine_cpu for window in split_into_windows(mixed, 2000, 3)], [100, 100, 100]
        )

    def test_few_commits_give_fewer_windows_or_an_error(self) -> None:
        self.assertEqual(len(split_into_windows(build_samples([1] * 4), total=400, repeats=3)), 1)
        with self.assertRaisesRegex(BenchError, "raise --events"):
            split_into_windows(build_samples([1] * 2), total=200, repeats=3)


class Rounds(unittest.TestCase):
    def test_rounds_are_whole_passes_unless_they_are_shorter_than_one(self) -> None:
        self.assertEqual(compute_round_ends(2000, repeats=3, distinct_event_count=40), [600, 1200, 1480, 1760, 2040])
        self.assertEqual(compute_round_ends(100, repeats=2, distinct_event_count=40), [30, 60, 80, 100])

    def test_pauses_count_toward_cpu_time_but_not_elapsed_time(self) -> None:
        # Events, seconds and CPU seconds at a round's release, last output and commit.
        warm_up = [(0, 1, 1), (100, 9, 9), (100, 10, 10), (100, 11, 11), (200, 19, 19), (200, 20, 20)]
        measurements = [*warm_up, (200, 25, 21), (300, 27, 23), (300, 28, 24)]
        rates = Rates(
            build_round_windows([Sample(events, seconds, cpu, 0, cpu) for events, seconds, cpu in measurements]), 0
        )
        self.assertEqual((rates.per_cpu_second.median, rates.per_second.median), (25, 50))
        self.assertEqual(rates.list_warnings(), [])


class Outputs(unittest.TestCase):
    def test_any_difference_invalidates_the_run(self) -> None:
        digest = {"count": 5, "values": 1, "records": 2}
        compare_digests("flink", {"run.out": digest}, {"run.out": digest}, "records")
        for change, message in [
            ({"count": 6}, "6 records, not 5"),
            ({"values": 3, "records": 4}, "other values"),
            ({"records": 4}, "other keys or headers"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(BenchError, message):
                compare_digests("flink", {"run.out": digest}, {"run.out": digest | change}, "records")


class EventFiles(unittest.TestCase):
    def test_every_file_format_yields_the_same_events(self) -> None:
        events = ['{"a":"é"}'.encode(), b'{"n":[1.50]}']
        lines = '{"a":"é"}\n{"n":[1.50]}\n'
        for data in [
            lines.encode(),
            lines.encode("utf-16"),
            codecs.BOM_UTF8 + lines.replace("\n", "\r\n\r\n").encode(),
            '[{"a":"é"},\n {"n":[1.50]}]'.encode(),
            '{\n  "a":"é"\n}\n{\n  "n":[\n    1.50\n  ]\n}'.encode(),
        ]:
            with self.subTest(data):
                self.assertEqual(split_events(data), events)

    def test_an_invalid_line_stays_one_event(self) -> None:
        self.assertEqual(split_events(b'{"a":\n{"b":1}\n\xff\n'), [b'{"a":', b'{"b":1}', b"\xff"])
