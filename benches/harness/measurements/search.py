"""Compares Millrace's indexing of a backlog with a bare loop that posts prebuilt bulk bodies, in alternation."""

import http.client
import itertools
import json
import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from .. import ROOT, BenchError, driver, millrace, processes, table
from ..bench import PARTITIONS, Backlog, Bench, CpuSampler
from ..windows import Sample
from ..workloads import WORKLOADS_DIRECTORY, Workload

APP = WORKLOADS_DIRECTORY / "search"
INDEX = "orders"
DEFAULT_EVENT_COUNT = 150_000
# The request size and concurrency equal Millrace's defaults.
BODY_BYTES = 1 << 20
CONCURRENT_REQUESTS = 2 * min(os.cpu_count() or 1, PARTITIONS)


@dataclass(frozen=True)
class OpenSearch:
    port: int
    pid: int

    def send_request(self, method: str, path: str, body: bytes | None = None) -> Any:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                raise BenchError(f"OpenSearch responds to {method} {path} with {response.read().decode()}")
            return json.load(response)

    def verify_and_delete_index(self, engine_name: str, count: int) -> None:
        self.send_request("POST", f"/{INDEX}/_refresh")
        if (document_count := self.send_request("GET", f"/{INDEX}/_count")["count"]) != count:
            raise BenchError(f"the run is invalid: {engine_name} indexed {document_count:,} documents, not {count:,}")
        self.send_request("DELETE", f"/{INDEX}*")


@contextmanager
def start_opensearch(bench: Bench) -> Iterator[OpenSearch]:
    services, (port, _) = ROOT / "scripts/services", driver.find_free_ports()
    env = {
        "MILLRACE_SERVICES_DIR": str(bench.work_directory),
        "MILLRACE_OPENSEARCH_PORT": str(port),
        "MILLRACE_OPENSEARCH_HEAP": "1g",
    }
    try:
        processes.run_process([services, "start", "opensearch"], env)
        yield OpenSearch(port, int((bench.work_directory / "opensearch/pid").read_text()))
    finally:
        processes.run_process([services, "stop", "opensearch"], env)


def build_bulk_bodies(events: list[bytes], count: int) -> list[tuple[int, bytes]]:
    """Returns each body with its document count. Ids are shaped like Millrace's, but there are no versions."""
    lines = [
        b'{"index":{"_id":"0123456789abcdef-%d-%d-E0001-0"}}\n%b\n' % (index % PARTITIONS, index // PARTITIONS, event)
        for index, event in zip(range(count), itertools.cycle(events))
    ]
    documents_per_body = BODY_BYTES * len(lines) // sum(map(len, lines)) + 1
    return [
        (len(chunk), b"".join(chunk))
        for chunk in (lines[start : start + documents_per_body] for start in range(0, count, documents_per_body))
    ]


def run_bare_loop(opensearch: OpenSearch, bodies: list[tuple[int, bytes]]) -> Sample:
    def post_body(body: tuple[int, bytes]) -> int:
        opensearch.send_request("POST", f"/{INDEX}/_bulk?filter_path=errors", body[1])
        return body[0]

    opensearch.send_request("PUT", f"/{INDEX}", (APP / "index.json").read_bytes())
    sampler = CpuSampler(os.getpid(), opensearch.pid, sum(count for count, _ in bodies))
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        for indexed_count in itertools.accumulate(pool.map(post_body, bodies)):
            sampler.add_sample(indexed_count)
    opensearch.verify_and_delete_index("the bare loop", sampler.total)
    return measure_steady_state(sampler)


def index_backlog(bench: Bench, opensearch: OpenSearch, backlog: Backlog) -> Sample:
    engine = bench.get_millrace()
    app = bench.stage_app(replace(backlog.workload, app=APP), "search", backlog.topic).directory
    flag = f"--opensearch-url=http://127.0.0.1:{opensearch.port}"
    with millrace.launch_server(engine.binary, app.parent, bench.driver.bootstrap, app, flag) as server:
        sampler = CpuSampler(server.pid, opensearch.pid, backlog.count)
        bench.driver.request(
            "follow",
            sampler.add_sample,
            group=app.parent.name,
            topic=backlog.topic,
            count=backlog.count,
            pid=server.pid,
        )
    opensearch.verify_and_delete_index("millrace", backlog.count)
    return measure_steady_state(sampler)


def measure_steady_state(sampler: CpuSampler) -> Sample:
    """Omits the first and last 10% of the events, which cover start-up and the end of the input."""
    steady_samples = [sample for sample in sampler.samples if 0.1 <= sample.events / sampler.total <= 0.9]
    if len(steady_samples) < 2:
        raise BenchError(f"{sampler.total:,} events were done too soon to measure: raise --events")
    return steady_samples[-1].subtract(steady_samples[0])


def format_runs(runs: list[Sample]) -> list[str]:
    """In these samples, `broker_cpu` is the CPU time of OpenSearch."""
    rates = [run.events / run.seconds for run in runs]
    return [
        f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})",
        f"{statistics.median(run.engine_cpu / run.events for run in runs) * 1e6:.1f}",
        f"{statistics.median(run.broker_cpu / run.events for run in runs) * 1e6:.1f}",
        f"{statistics.median((run.machine_cpu - run.engine_cpu - run.broker_cpu) / run.seconds for run in runs):.2f}",
    ]


def report_results(bench: Bench, workloads: list[Workload]) -> None:
    workload, count = workloads[0], bench.options.events or DEFAULT_EVENT_COUNT
    if workload.keyed:
        raise BenchError("--measure=search takes events without keys")
    bodies = build_bulk_bodies(workload.events, count)
    with (
        bench.create_backlog(workload, bench.load_workload(workload), count) as backlog,
        start_opensearch(bench) as opensearch,
    ):
        runs = []
        for run in range(bench.options.repeats + 1):
            bare_run, millrace_run = run_bare_loop(opensearch, bodies), index_backlog(bench, opensearch, backlog)
            bare_rate, millrace_rate = bare_run.events / bare_run.seconds, millrace_run.events / millrace_run.seconds
            rates = f"bare {bare_rate:,.0f}, millrace {millrace_rate:,.0f}"
            processes.log_progress(f"search: run {run or 'to warm up'}: {rates} documents a second")
            runs.append((bare_run, millrace_run))
    del runs[0]
    header = ["", "documents per second", "own µs per document", "OpenSearch's µs", "cores busy elsewhere"]
    rows = [[name, *format_runs([run[index] for run in runs])] for index, name in enumerate(["bare loop", "millrace"])]
    table.print_table(f"{workload.name}'s events into OpenSearch: median (range)", header, rows)
    rate_ratio = statistics.median(
        millrace_run.events / millrace_run.seconds / (bare_run.events / bare_run.seconds)
        for bare_run, millrace_run in runs
    )
    cpu_ratio = statistics.median(millrace_run.engine_cpu / millrace_run.broker_cpu for _, millrace_run in runs)
    print(
        f"\nMillrace reaches {rate_ratio:.0%} of the bare loop's rate,"
        f" on {cpu_ratio:.1%} of the CPU that OpenSearch uses."
    )
