"""Feeds a stateful job in rounds, and measures it from the end of one round to the end of the next."""

from dataclasses import dataclass, replace
from typing import Any

from .. import BenchError, processes, windows
from ..bench import Bench, CpuSampler, compare_digests
from ..engines import Engine, WorkloadProfile
from ..workloads import Workload

# A peer's approximate events per CPU-second. A constant gives the same state size on every machine.
PEER_EVENTS_PER_SECOND = 80_000


@dataclass(frozen=True)
class Rounds:
    workload: Workload
    profile: WorkloadProfile
    ends: list[int]
    """The running total of events after each round."""
    expected: dict[str, Any]


def prepare_rounds(bench: Bench, workload: Workload, profile: WorkloadProfile) -> Rounds:
    count = bench.options.events or bench.options.seconds * PEER_EVENTS_PER_SECOND
    ends = windows.compute_round_ends(count, bench.options.repeats, len(workload.events))
    bench.driver.request("open-orders")
    expected = bench.driver.request(
        "expect-summaries", app=bench.stage_app(workload, "reference", "input").directory, ends=ends
    )
    if len({0, *expected["outputs"]}) <= len(ends):
        raise BenchError(f"{count:,} events leave a round without output: raise --events")
    processes.log_progress(f"{workload.name}: {ends[-1]:,} events give {expected['summaries']:,} summaries")
    return Rounds(workload, profile, ends, expected)


def run_backlog(bench: Bench, engine: Engine, rounds: Rounds, workers: int) -> windows.Rates:
    with (
        bench.create_backlog(rounds.workload, rounds.profile, 0) as backlog,
        bench.create_job(engine, backlog, workers) as job,
        engine.start(replace(job, summaries=rounds.expected["summaries"])) as pid,
    ):
        [output] = job.app.outputs
        sampler = CpuSampler(pid, bench.driver.broker_pid, rounds.ends[-1])
        start = previous_outputs = 0
        for end, outputs in zip(rounds.ends, rounds.expected["outputs"]):
            topics = {"input": backlog.topic, "output": output}
            request = {**topics, "from": start, "to": end, "outputs": outputs - previous_outputs, "pid": pid}
            bench.driver.request("round", sampler.add_sample, round=request)
            sampler.add_sample(end)
            if end <= rounds.ends[windows.WARM_UP_ROUNDS - 1]:
                processes.reset_peak_rss(pid)
            start, previous_outputs = end, outputs
        rates = windows.Rates(windows.build_round_windows(sampler.samples), processes.read_peak_rss_bytes(pid))
        actual_digest = bench.driver.request("digest-summaries", topic=output)
        compare_digests(engine.name, {output: rounds.expected["digest"]}, {output: actual_digest}, "records")
    return rates
