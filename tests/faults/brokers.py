"""A Kafka cluster on loopback. Each broker has a second listener, which is advertised at a proxy's port."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, java
from harness.processes import run_process

from . import wait_until
from .process import Process, find_non_ephemeral_ports

STARTED_LOG_MESSAGE = "Kafka Server started"


@functools.cache
def find_kafka_jars() -> Path:
    return Path(run_process([ROOT / "scripts/services", "kafka-jars"]).strip())


def build_java_command(heap: str, *classes: Path, optimize: bool = False) -> list[str]:
    """Without `optimize`, the C2 compiler is off, which makes start-up much cheaper."""
    return [
        str(java.find_java_home() / "bin/java"),
        f"-Xmx{heap}",
        "-XX:+UseSerialGC",
        *([] if optimize else ["-XX:TieredStopAtLevel=1"]),
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
        "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
        "-cp",
        ":".join(map(str, [*classes, find_kafka_jars() / "*"])),
    ]


@dataclass(frozen=True)
class Ports:
    direct: int
    controller: int
    behind_proxy: int
    proxy: int


def build_properties(index: int, cluster: list[Ports], directory: Path) -> str:
    ports, replica_count = cluster[index], len(cluster)
    min_in_sync_replicas = replica_count // 2 + 1
    direct, controller = f"DIRECT://127.0.0.1:{ports.direct}", f"CONTROLLER://127.0.0.1:{ports.controller}"
    return f"""
process.roles=broker,controller
node.id={index}
controller.quorum.voters={",".join(f"{n}@127.0.0.1:{broker.controller}" for n, broker in enumerate(cluster))}
controller.listener.names=CONTROLLER
inter.broker.listener.name=DIRECT
listener.security.protocol.map=DIRECT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT
listeners={direct},{controller},PROXIED://127.0.0.1:{ports.behind_proxy}
advertised.listeners={direct},{controller},PROXIED://127.0.0.1:{ports.proxy}
log.dirs={directory / "data"}
auto.create.topics.enable=false
default.replication.factor={replica_count}
min.insync.replicas={min_in_sync_replicas}
offsets.topic.replication.factor={replica_count}
offsets.topic.num.partitions=3
transaction.state.log.replication.factor={replica_count}
transaction.state.log.min.isr={min_in_sync_replicas}
transaction.state.log.num.partitions=3
group.initial.rebalance.delay.ms=0
# A dead broker is replaced in 4 s and not 9, which leaves more time for faults.
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=1000
num.network.threads=1
num.io.threads=2
log.cleaner.dedupe.buffer.size=33554432
log.retention.check.interval.ms=5000
log.initial.task.delay.ms=5000
log.segment.delete.delay.ms=1000
"""


class Brokers:
    def __init__(self, work_directory: Path, count: int, optimize: bool) -> None:
        free_ports = find_non_ephemeral_ports(4 * count)
        self.ports = [Ports(*free_ports[index::count]) for index in range(count)]
        self.bootstrap = ",".join(f"127.0.0.1:{ports.direct}" for ports in self.ports)
        self.proxied_bootstrap = ",".join(f"127.0.0.1:{ports.proxy}" for ports in self.ports)
        self.processes: list[Process] = []
        for index in range(count):
            directory = work_directory / f"broker-{index}"
            directory.mkdir()
            (directory / "server.properties").write_text(build_properties(index, self.ports, directory))
            command = [
                *build_java_command("384m", optimize=optimize),
                "kafka.Kafka",
                str(directory / "server.properties"),
            ]
            self.processes.append(Process(command, directory / "log"))

    def format_storage(self, index: int) -> None:
        tool = [*build_java_command("128m"), "kafka.tools.StorageTool", "format", "--cluster-id=bWlsbHJhY2UtdGVzdGluZw"]
        run_process([*tool, "--config", self.processes[index].command[-1]])

    def start(self, *indices: int) -> None:
        def count_starts(process: Process) -> int:
            process.check_alive()
            return (
                process.log_path.read_text(errors="replace").count(STARTED_LOG_MESSAGE)
                if process.log_path.exists()
                else 0
            )

        start_counts = {process: count_starts(process) for process in (self.processes[index] for index in indices)}
        for process in start_counts:
            process.start()
        wait_until(
            "the brokers to start",
            lambda: all(count_starts(process) > count for process, count in start_counts.items()),
            poll_seconds=0.2,
        )


@contextmanager
def start_brokers(work_directory: Path, count: int, optimize: bool = False) -> Iterator[Brokers]:
    brokers = Brokers(work_directory, count, optimize)
    with ThreadPoolExecutor() as pool:
        list(pool.map(brokers.format_storage, range(count)))
    with ExitStack() as cleanup:
        for process in brokers.processes:
            cleanup.callback(process.kill)
        brokers.start(*range(count))
        yield brokers
