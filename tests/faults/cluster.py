"""Injects rounds of faults into three servers and three brokers, under traffic."""

import shutil
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from harness import BenchError

from . import WAIT_TIMEOUT_SECONDS, brokers, checker, client, log_with_time, poll_until, schedule, wait_until
from .proxy import Interceptor, Proxy
from .run_result import RunResult
from .schedule import Fault, FaultKind, Round
from .server_process import ServerProcess
from .traffic import STREAM_BY_APP, Traffic
from .workload import APPS, INPUT_TOPIC, SELECTED_TOPIC, AppWriter

SESSION_TIMEOUT_SECONDS = 6
SHUTDOWN_TIMEOUT_SECONDS = 25
# A fault is not injected if its target starts no commit within this time.
INTERCEPT_TIMEOUT_SECONDS = 5
# How long the servers may take to notice a new partition.
PARTITION_DISCOVERY_SECONDS = 30


class Cluster:
    def __init__(
        self, binary: Path, work_directory: Path, app_writer: AppWriter, run_result: RunResult, cleanup: ExitStack
    ) -> None:
        self.app_writer, self.run_result = app_writer, run_result
        self.brokers = cleanup.enter_context(brokers.start_brokers(work_directory, 3))
        self.proxy = Proxy([(ports.proxy, ports.behind_proxy) for ports in self.brokers.ports])
        cleanup.callback(self.proxy.close)
        self.client = cleanup.enter_context(client.connect(self.brokers, work_directory))
        self.traffic = Traffic(self.client)
        directories = [work_directory / f"server-{index}" for index in range(schedule.SERVER_COUNT)]
        self.servers = [ServerProcess(binary, directory, self.brokers.proxied_bootstrap) for directory in directories]
        for server in self.servers:
            cleanup.callback(server.kill)
            server.start()
        for server in self.servers:
            server.wait_until_ready()
        self.versions = dict.fromkeys(APPS, 1)
        for app in APPS:
            self.servers[0].api.apply_app(app, app_writer.write(app, version=1, workers=1))
        # When each added input partition was created, and when any topic last got a partition.
        self.partition_creation_times: dict[int, float] = {}
        self.last_partition_creation_time = float("-inf")
        self.traffic.start()
        cleanup.callback(self.traffic.stop)

    def wait_until_healthy(self) -> None:
        """Waits until replicas are in sync, jobs are running, and both apps produce outputs for new events."""
        wait_until("all replicas to be in sync", lambda: self.client.request("in-sync"), poll_seconds=0.5)
        discovery_cutoff = time.monotonic() - PARTITION_DISCOVERY_SECONDS
        probe_events = [
            event
            for event in self.traffic.send_burst()
            if self.partition_creation_times.get(event.partition, discovery_cutoff) <= discovery_cutoff
        ]
        wait_until("new events to come out of both apps", self.traffic.build_arrival_condition(probe_events))
        for server in self.servers:
            wait_until(
                f"{server.name} to show both jobs as RUNNING",
                partial(server.is_running_apps, APPS),
                poll_seconds=0.3,
            )

    def run_round(self, round_: Round) -> None:
        if round_.measures_takeover:
            time.sleep(max(0, self.last_partition_creation_time + PARTITION_DISCOVERY_SECONDS - time.monotonic()))
            injected = [self.time_takeover(round_.faults[0])]
        else:
            with ThreadPoolExecutor(len(round_.faults)) as pool:
                injected = list(pool.map(self.inject_fault, round_.faults))
        for server in self.servers:
            server.wait_until_ready()
        self.wait_until_healthy()
        deployed_versions = {STREAM_BY_APP[app]: version for app, version in self.versions.items()}
        wait_until("outputs of the latest versions", lambda: deployed_versions.items() <= self.client.versions.items())
        for fault, was_injected in zip(round_.faults, injected):
            self.run_result.record_fault(fault.label, was_injected)

    def intercept(self, fault: Fault, trigger: Callable[[int], bool], on_any_server: bool = False) -> bool:
        """Calls `trigger` when the target server's commit reaches the fault's injection point."""
        server = None if on_any_server else self.servers[fault.server].name

        def log_and_trigger(broker: int) -> bool:
            log_with_time(f"{fault.kind.value}: {server or 'a server'} is {fault.injection_point} at broker {broker}")
            return trigger(broker)

        return self.proxy.intercept(
            Interceptor(server, fault.injection_point, log_and_trigger), INTERCEPT_TIMEOUT_SECONDS
        )

    def inject_fault(self, fault: Fault) -> bool:
        """Injects the fault, recovers from it as an operator would, and returns whether it was injected."""
        time.sleep(fault.delay)
        match fault.kind:
            case FaultKind.SIGKILL | FaultKind.SIGTERM | FaultKind.WIPE:
                return self.restart_server(fault)
            case FaultKind.SIGSTOP:
                return self.pause_server(fault)
            case FaultKind.DISCONNECT:
                return self.intercept(fault, lambda _: False, on_any_server=True)
            case FaultKind.NETWORK_PARTITION:
                return self.isolate_server(fault)
            case FaultKind.BROKER:
                return self.kill_broker(fault)
            case FaultKind.REDEPLOY:
                return self.redeploy(fault)
            case FaultKind.PARTITIONS:
                return self.add_partition(fault)

    def stop_server(self, fault: Fault) -> float | None:
        """Returns the time of the signal after the process exits, or None if the fault was not injected."""
        server, is_graceful, signal_times = self.servers[fault.server], fault.kind is FaultKind.SIGTERM, []

        def trigger(_: int) -> bool:
            signal_times.append(time.monotonic())
            server.send_signal(signal.SIGTERM if is_graceful else signal.SIGKILL)
            return is_graceful

        if not self.intercept(fault, trigger):
            return None
        status = server.wait(SHUTDOWN_TIMEOUT_SECONDS)
        if status != (0 if is_graceful else -signal.SIGKILL):
            problem = (
                f"still ran after {SHUTDOWN_TIMEOUT_SECONDS} s" if status is None else f"ended with status {status}"
            )
            raise BenchError(f"{server.name} {problem}: {fault.label}")
        return signal_times[0]

    def restart_server(self, fault: Fault) -> bool:
        server = self.servers[fault.server]
        if self.stop_server(fault) is None:
            return False
        was_injected = fault.kind is not FaultKind.WIPE or any(server.home.rglob("*.sqlite"))
        if fault.kind is FaultKind.WIPE:
            shutil.rmtree(server.home)
        # The downtime is usually shorter than the session timeout, and sometimes longer.
        time.sleep(8 * fault.variant**3)
        server.start()
        return was_injected

    def time_takeover(self, fault: Fault) -> bool:
        time.sleep(fault.delay)
        if (signal_time := self.stop_server(fault)) is None:
            return False
        probe_events = self.traffic.send_burst()
        wait_until("the other servers to take over", self.traffic.build_arrival_condition(probe_events))
        for app in APPS:
            seconds = (self.traffic.get_arrival_time(app, probe_events) or 0) - signal_time
            self.run_result.takeover_seconds[fault.kind, app].append(seconds)
            log_with_time(f"{app} resumed after {seconds:.1f} s")
        self.servers[fault.server].start()
        return True

    def pause_server(self, fault: Fault) -> bool:
        server = self.servers[fault.server]

        # The proxy holds the message during the pause, so it arrives after another server has taken over.
        def trigger(_: int) -> bool:
            server.send_signal(signal.SIGSTOP)
            time.sleep(SESSION_TIMEOUT_SECONDS + 1 + 9 * fault.variant**3)
            log_with_time(f"SIGCONT of {server.name}")
            server.send_signal(signal.SIGCONT)
            return True

        return self.intercept(fault, trigger)

    def isolate_server(self, fault: Fault) -> bool:
        name = self.servers[fault.server].name

        def trigger(_: int) -> bool:
            self.proxy.isolated_servers.add(name)
            return False

        if was_injected := self.intercept(fault, trigger):
            time.sleep(1 + 12 * fault.variant**2)
            log_with_time(f"{name} is connected again")
            self.proxy.isolated_servers.remove(name)
        return was_injected

    def kill_broker(self, fault: Fault) -> bool:
        """The intercepted request type determines whether a coordinator or a partition leader is killed."""
        killed_brokers = []

        def trigger(broker: int) -> bool:
            self.brokers.processes[broker].kill()
            killed_brokers.append(broker)
            return False

        if was_injected := self.intercept(fault, trigger, on_any_server=True):
            time.sleep(4 * fault.variant)
            self.brokers.start(*killed_brokers)
            log_with_time(f"broker {killed_brokers[0]} is back")
        return was_injected

    def redeploy(self, fault: Fault) -> bool:
        """Deploys a new app version, and retries on the next server if the target server is down."""
        app = APPS[int(fault.variant * 2)]
        self.versions[app] += 1
        directory = self.app_writer.write(app, self.versions[app], workers=2 if int(fault.variant * 6) % 3 == 0 else 1)
        log_with_time(f"{fault.label}: version {self.versions[app]} of {app}")
        deadline, server_index = time.monotonic() + WAIT_TIMEOUT_SECONDS, fault.server
        while True:
            try:
                self.servers[server_index % len(self.servers)].api.apply_app(app, directory)
                return True
            except BenchError:
                if time.monotonic() > deadline:
                    raise
                server_index += 1
                time.sleep(0.5)

    def add_partition(self, fault: Fault) -> bool:
        topic = INPUT_TOPIC if fault.variant < 0.7 else SELECTED_TOPIC
        log_with_time(f"{fault.label}: to {topic}")
        if topic == INPUT_TOPIC:
            self.partition_creation_times[self.traffic.partitions[topic]] = time.monotonic()
        self.traffic.add_partition(topic)
        self.last_partition_creation_time = time.monotonic()
        return True

    def wait_for_outputs(self) -> None:
        """Waits for all expected outputs, then reads to the end offsets to find any duplicates."""
        self.traffic.stop()
        expected_outputs = [
            (stream, n)
            for stream, numbers in checker.compute_expected_outputs(self.traffic.events).items()
            for n in numbers
        ]
        wait_until(
            "the last outputs",
            lambda: all(key in self.client.arrival_times for key in expected_outputs),
            poll_seconds=0.5,
        )
        wait_until("the last transactions to end", lambda: self.client.request("read-all"), poll_seconds=0.5)

    def check_outputs(self) -> None:
        self.traffic.stop()
        events, records = self.traffic.events, list(self.client.records)
        self.run_result.event_count += len(events)
        self.run_result.record_count += len(records)
        self.run_result.violations += checker.check_records(events, records)

    def check_counters(self, server: ServerProcess) -> None:
        def find_violations() -> list[checker.Violation]:
            return checker.check_counters(self.traffic.events, server.list_jobs(), server.name)

        # The counters that a server reports can lag behind the last commit.
        if not poll_until(lambda: not find_violations(), 20, poll_seconds=1):
            self.run_result.violations += find_violations()


def run_scenario(
    binary: Path, work_directory: Path, app_writer: AppWriter, seed: int, fault_count: int, run_result: RunResult
) -> None:
    """Runs rounds until `fault_count` faults have been injected."""
    log_with_time("starting three brokers and three servers")
    with ExitStack() as cleanup:
        cluster = Cluster(binary, work_directory, app_writer, run_result, cleanup)
        try:
            cluster.wait_until_healthy()
            for number, round_ in enumerate(schedule.generate_rounds(seed), 1):
                if run_result.injected.total() >= fault_count:
                    break
                if run_result.not_injected.total() > fault_count:
                    raise BenchError("most faults could not be injected, since the servers rarely commit")
                log_with_time(f"round {number}, with {run_result.injected.total()} of {fault_count} faults done")
                cluster.run_round(round_)
            cluster.wait_for_outputs()
        except BenchError:
            for server in cluster.servers:
                with suppress(BenchError):
                    states = [(job["name"], job["state"], job["error"]) for job in server.api.list_jobs()]
                    log_with_time(f"{server.name} shows {states}")
            raise
        finally:
            cluster.check_outputs()
        for server in cluster.servers:
            cluster.check_counters(server)
            server.check_no_panic()
