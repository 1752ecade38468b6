"""Times every command and route on embedded topics and on Kafka, with small and large input."""

import shutil

from ... import BenchError, table
from ...bench import Bench
from ...workloads import Workload
from . import bulk, large, small
from .timer import API, CLI, Timer

DEFAULT_LINE_COUNT = 1_000_000


def format_milliseconds(seconds: float | None, target_seconds: float | None) -> str:
    if seconds is None:
        return ""
    text = f"{seconds * 1000:,.{1 if seconds < 0.01 else 0}f}"
    return f"**{text}**" if target_seconds and seconds > target_seconds else text


def print_table(title: str, timers: list[Timer], section: str, interfaces: list[str]) -> None:
    timed_rows = dict.fromkeys(row for timer in timers for row in timer.list_rows(section))
    rows = [
        [row.label]
        + [
            format_milliseconds(
                timer.compute_median(row, interface), timer.target_seconds if row.is_interactive else None
            )
            for timer in timers
            for interface in interfaces
        ]
        for row in timed_rows
    ]
    columns = [
        f"{timer.backend_name}, {interface}" if len(interfaces) > 1 else timer.backend_name
        for timer in timers
        for interface in interfaces
    ]
    table.print_table(title, ["", *columns], rows)


def report_results(bench: Bench, workloads: list[Workload]) -> None:
    workload, line_count = workloads[0], bench.options.events or DEFAULT_LINE_COUNT
    if workload.keyed:
        raise BenchError("--measure=commands takes events without keys")
    input_directory = bench.create_directory("commands")
    input_file = bulk.write_input(input_directory, workload, line_count)
    timers = [Timer(bench, None), Timer(bench, bench.driver.bootstrap)]
    for timer in timers:
        small.run_benchmark(timer, workload)
        bulk.run_benchmark(timer, workload, input_file)
        large.run_benchmark(timer, workload)
    large.measure_large_topic(timers[0], line_count / DEFAULT_LINE_COUNT)
    shutil.rmtree(input_directory)
    print_table("Milliseconds on small input; bold is over the target", timers, small.SECTION, [CLI, API])
    print_table("Milliseconds on large input; bold is over the target", timers, large.SECTION, [CLI])
    print_table(f"Milliseconds for {line_count:,} lines, {input_file.bytes / 1e6:,.0f} MB", timers, bulk.SECTION, [CLI])
