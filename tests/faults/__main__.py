"""Injects faults into running servers and brokers, and checks that nothing is lost or repeated. See docs/faults.md."""

import argparse
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from harness import BenchError, millrace
from harness.arguments import parse_positive_integer, parse_program_path

from . import cluster, full_disk, soak
from .run_result import RunResult
from .workload import AppWriter

FAULTS_PER_FULL_DISK = 20


def parse_duration(text: str) -> int:
    if not (duration_match := re.fullmatch(r"([1-9]\d*)([smh])", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s, 30m or 2h")
    return int(duration_match[1]) * {"s": 1, "m": 60, "h": 3600}[duration_match[2]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/faults", description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--seed", type=int, metavar="N", help="chooses the faults, their order and their timing")
    mode.add_argument(
        "--soak",
        type=parse_duration,
        metavar="TIME",
        help="runs at full speed without faults for a duration such as 30m",
    )
    add_argument = parser.add_argument
    add_argument(
        "--faults",
        type=parse_positive_integer,
        default=100,
        metavar="N",
        help="the minimum number of injected faults (default: 100)",
    )
    add_argument(
        "--at-least-once", action="store_true", help="runs the stateless app without transactions; the check must fail"
    )
    add_argument(
        "--binary", type=parse_program_path, metavar="PATH", help="management-cli (default: build it with cargo)"
    )
    return parser.parse_args()


def inject_faults(arguments: argparse.Namespace, binary: Path, work_directory: Path) -> bool:
    run_result = RunResult()
    app_writer = AppWriter(work_directory / "apps", "AT_LEAST_ONCE" if arguments.at_least_once else "EXACTLY_ONCE")
    try:
        full_disk.run_scenario(
            binary, work_directory, arguments.seed, max(1, arguments.faults // FAULTS_PER_FULL_DISK), run_result
        )
        cluster.run_scenario(binary, work_directory, app_writer, arguments.seed, arguments.faults, run_result)
    finally:
        run_result.print_table()
    if not run_result.violations:
        print("Nothing was lost, repeated or out of order. The summaries and the counters equal the model's.")
    return not run_result.violations


def run_suite(arguments: argparse.Namespace, work_directory: Path) -> bool:
    # Copied, so that a concurrent build does not change the binary between server restarts.
    binary = Path(shutil.copy(arguments.binary or millrace.build_binary(), work_directory / "management-cli"))
    if not arguments.soak:
        return inject_faults(arguments, binary, work_directory)
    failures = soak.run_scenario(binary, work_directory, arguments.soak)
    print("\n".join(f"FAILED, {failure}" for failure in failures) or "Memory, file handles and threads stayed flat.")
    return not failures


def main() -> None:
    # SIGTERM raises KeyboardInterrupt, so that the context managers stop the brokers and the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = parse_arguments()
    work_directory = Path(tempfile.mkdtemp(prefix="millrace-faults-"))
    try:
        failure = None if run_suite(arguments, work_directory) else "a check failed"
    except BenchError as error:
        failure = str(error)
    except KeyboardInterrupt:
        shutil.rmtree(work_directory)
        sys.exit(130)
    if failure:
        sys.exit(f"faults: {failure}\nThe logs and the topics are kept in {work_directory}")
    shutil.rmtree(work_directory)


if __name__ == "__main__":
    main()
