"""Runs Millrace, Kafka Streams and Flink on the same broker, events and logic. See docs/benchmarks.md."""

import argparse
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from . import BenchError, driver, java, millrace, workloads
from .arguments import parse_positive_integer, parse_program_path
from .bench import Bench, Options
from .engines import BASELINE, PEERS, Engine, Floor, Millrace
from .measurements import commands, dead_letters, embedded, idle, latency, search, state, throughput
from .processes import log_progress

MEASUREMENTS: dict[str, Callable[[Bench, list[workloads.Workload]], None]] = {
    "throughput": throughput.report_results,
    "latency": latency.report_results,
    "embedded": embedded.report_results,
    "idle": idle.report_results,
    "state": state.report_results,
    "state-embedded": state.report_embedded,
    "search": search.report_results,
    "dead-letters": dead_letters.report_results,
    "dead-letters-embedded": dead_letters.report_embedded,
    "commands": commands.report_results,
}
COMPARISONS = {"throughput", "latency"}
ENGINES = ["millrace", *PEERS]


def build_list_parser(choices: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return text.split(",")

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "--measure",
        type=build_list_parser(MEASUREMENTS),
        help=f"any of {', '.join(MEASUREMENTS)} (default: throughput, then the first workload's latency)",
    )
    add_argument(
        "--workloads",
        type=build_list_parser(workloads.WORKLOAD_SPECS),
        help=f"any of {', '.join(workloads.WORKLOAD_SPECS)} (default: the first four for throughput, else the first)",
    )
    add_argument("--app", type=Path, metavar="DIR", help="a stateless JSLT app to run instead")
    add_argument("--file", type=Path, metavar="EVENTS", help="its events, which are repeated to fill a backlog")
    add_argument("--json", action="store_true", help="print one workload's throughput as JSON")
    add_argument(
        "--engines",
        type=build_list_parser(ENGINES),
        help=f"any of {', '.join(ENGINES)} (default: all that a measurement has)",
    )
    add_argument(
        "--workers",
        type=lambda text: list(map(parse_positive_integer, text.split(","))),
        help="default: 1, or 1,2 with --json",
    )
    add_argument("--repeats", type=parse_positive_integer, default=3, help="measured windows per run (default: 3)")
    add_argument(
        "--runs",
        type=parse_positive_integer,
        default=1,
        help="throughput runs of each engine, in alternation (default: 1)",
    )
    add_argument(
        "--seconds",
        type=parse_positive_integer,
        default=30,
        help="the CPU time a peer should need for a backlog (default: 30)",
    )
    add_argument(
        "--events", type=parse_positive_integer, help="the backlog, instead of --seconds; for state, the summaries"
    )
    add_argument(
        "--binary", type=parse_program_path, metavar="PATH", help="management-cli (default: build it with cargo)"
    )
    add_argument(
        "--baseline",
        type=parse_program_path,
        metavar="PATH",
        help="another build of management-cli, as one more engine",
    )
    add_argument(
        "--floor", type=parse_program_path, metavar="PATH", help="a bare consume-and-produce loop, as one more engine"
    )
    add_argument(
        "--peer-options", type=shlex.split, default=[], metavar="TEXT", help="such as '-Xmx1g -Dproducer.linger.ms=20'"
    )
    add_argument(
        "--peer-commit-ms", type=parse_positive_integer, metavar="N", help="another commit interval for the peers"
    )
    arguments = parser.parse_args()
    if bool(arguments.app) != bool(arguments.file):
        parser.error("--app and --file must be given together")
    if arguments.app and arguments.workloads:
        parser.error("give either --app or --workloads")
    if arguments.json and (arguments.measure or not (arguments.app or len(arguments.workloads or []) == 1)):
        parser.error("--json is for the throughput of one workload: give --app and --file, and no --measure")
    return arguments


def choose_engines(arguments: argparse.Namespace, measurements: list[str]) -> list[Engine]:
    engines: list[Engine] = []
    for name in arguments.engines or (ENGINES if COMPARISONS.intersection(measurements) else ["millrace"]):
        if name == "millrace":
            engines.append(Millrace(arguments.binary or millrace.build_binary()))
            continue
        peer = replace(PEERS[name], jvm_options=PEERS[name].jvm_options + arguments.peer_options)
        if commit_millis := arguments.peer_commit_ms:
            peer = replace(peer, commit_millis=commit_millis, latency_commit_millis=commit_millis)
        engines.append(peer)
    if arguments.baseline:
        engines.append(Millrace(arguments.baseline, BASELINE))
    if arguments.floor:
        engines.append(Floor(arguments.floor))
    return engines


def run_benchmarks(arguments: argparse.Namespace) -> None:
    measurements = arguments.measure or ["throughput", "latency"]
    if arguments.app:
        selected_workloads = [workloads.load_custom(arguments.app, arguments.file)]
    else:
        defaults = workloads.DEFAULT_WORKLOADS if "throughput" in measurements else workloads.DEFAULT_WORKLOADS[:1]
        selected_workloads = [workloads.load_generated(name) for name in arguments.workloads or defaults]
    are_workloads_explicit = arguments.measure and arguments.workloads

    if any(workload.stateful for workload in selected_workloads):
        if set(arguments.measure or []) - {"throughput"}:
            raise BenchError("a stateful workload has only --measure=throughput")
        measurements = ["throughput"]

    workers = arguments.workers or ([1, 2] if arguments.json else [1])
    engines = choose_engines(arguments, measurements)
    options = Options(engines, workers, arguments.runs, arguments.repeats, arguments.events, arguments.seconds)
    java.build_peers()
    log_progress(f"Java {java.read_major_version(java.find_java_home())}; starting a broker")
    with (
        tempfile.TemporaryDirectory(prefix="millrace-bench-") as work_directory,
        driver.start_driver(Path(work_directory)) as client,
    ):
        bench = Bench(options, client, Path(work_directory))
        if arguments.json:
            throughput.report_json(bench, selected_workloads[0])
            return
        for name in measurements:
            MEASUREMENTS[name](
                bench, selected_workloads if are_workloads_explicit or name == "throughput" else selected_workloads[:1]
            )


def main() -> None:
    # SIGTERM raises KeyboardInterrupt, so that the context managers stop the broker and the engine.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run_benchmarks(parse_arguments())
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
