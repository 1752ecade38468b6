"""Times Millrace's commands and Kafka's console tools on a large event file."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from ... import BenchError, java
from ...processes import Command, run_process
from ...workloads import Workload
from ..embedded import cycle_events
from .timer import Timer

SECTION = "a long file"
TUNED_PRODUCER_OPTIONS = [
    "--compression-codec=lz4",
    "--command-property=batch.size=262144",
    "--command-property=linger.ms=50",
]


@dataclass(frozen=True)
class InputFile:
    path: Path
    lines: int
    bytes: int


def write_input(directory: Path, workload: Workload, lines: int) -> InputFile:
    path = directory / "events.jsonl"
    with path.open("wb") as file:
        file.writelines(cycle_events(workload, lines))
    return InputFile(path, lines, path.stat().st_size)


def build_console_command(timer: Timer, main_class: str, topic: str, *options: str) -> Command:
    """Uses the broker's classpath, and the JVM options of Kafka's scripts."""
    broker_arguments = Path(f"/proc/{timer.bench.driver.broker_pid}/cmdline").read_text().split("\0")
    jvm = [*java.build_launcher(), "-Xmx512M", "-XX:+UseG1GC"]
    target_options = [f"--bootstrap-server={timer.bootstrap}", f"--topic={topic}"]
    return [
        *jvm,
        "-cp",
        broker_arguments[broker_arguments.index("-cp") + 1],
        f"org.apache.kafka.tools.{main_class}",
        *target_options,
        *options,
    ]


def time_command_to_file(timer: Timer, label: str, command: Command) -> int:
    """Times `command` with stdout redirected to a file, and returns the size of the output in bytes."""
    path = timer.directory / "output"
    with path.open("wb") as output, timer.measure_time(label, is_interactive=False):
        run_process(command, timer.server.env, output)
    size = path.stat().st_size
    path.unlink()
    return size


def time_consumer(timer: Timer, label: str, command: Command, input_file: InputFile) -> None:
    if (size := time_command_to_file(timer, label, command)) != input_file.bytes:
        raise BenchError(f"the run is invalid: {label} printed {size:,} bytes, not {input_file.bytes:,}")


def time_console_tools(timer: Timer, input_file: InputFile, filled_topic: str) -> None:
    consumer = build_console_command(timer, "consumer.ConsoleConsumer", filled_topic, "--from-beginning")
    time_consumer(timer, "`kafka-console-consumer`", [*consumer, f"--max-messages={input_file.lines}"], input_file)
    for label, options in [("", []), (", with lz4 and large batches", TUNED_PRODUCER_OPTIONS)]:
        topic = timer.get_topic_name(f"console-{len(options)}")
        with timer.bench.driver.create_topics([topic], 1), input_file.path.open("rb") as lines:
            with timer.measure_time(f"`kafka-console-producer`{label}", is_interactive=False):
                process = subprocess.run(build_console_command(timer, "ConsoleProducer", topic, *options), stdin=lines)
            if process.returncode:
                raise BenchError("Kafka's console producer failed")


def run_benchmark(timer: Timer, workload: Workload, input_file: InputFile) -> None:
    with timer.start_scenario(SECTION), timer.run_server():
        cli, topic, file = timer.server.binary, timer.get_topic_name("long"), f"--file={input_file.path}"
        timer.server.create_topic(topic, 1)
        time_command_to_file(timer, "`kafka producer-json`", [cli, "kafka", "producer-json", f"--topic={topic}", file])
        consumer: Command = [cli, "kafka", "consumer-json", f"--topic={topic}", "--until-end"]
        time_consumer(timer, "`kafka consumer-json`", consumer, input_file)
        time_command_to_file(timer, "`kafka consumer-json --envelope`", [*consumer, "--envelope"])
        if timer.bootstrap:
            time_console_tools(timer, input_file, topic)
        else:
            app = f"--directory={workload.app}"
            time_command_to_file(timer, "`processing-app run`", [cli, "processing-app", "run", app, file])
            time_command_to_file(timer, "`eval`", [cli, "eval", "--expression=.", file])
        timer.run_command("kafka topics delete", topic=topic)
