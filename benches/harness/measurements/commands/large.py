"""Times the commands whose cost grows with event size, egresses, apps, versions or topic size."""

import base64
import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor

from ...workloads import Workload
from . import apps
from .timer import Timer, encode_directory

SECTION = "large input"
EVENT_BYTES, LARGE_EVENT_COUNT = 1_000_000, 10
EGRESS_COUNT, APP_COUNT, VERSION_COUNT = 100, 200, 1000
TOPIC_BYTES = 10e9
SERVER_START_LABEL = "`server`, until it is ready"


def time_metrics(timer: Timer) -> None:
    for _ in range(timer.bench.options.repeats):
        with timer.measure_time("`GET /metrics`"):
            timer.request("GET /metrics")


def time_large_events(timer: Timer, workload: Workload) -> None:
    """Half of the events are truncated, and become dead letters."""
    cumulative_sizes = itertools.accumulate(len(event) + 1 for event in itertools.cycle(workload.events))
    count = next(index for index, total in enumerate(cumulative_sizes) if total > EVENT_BYTES)
    event = b'{"all":[%b]}' % b",".join(itertools.islice(itertools.cycle(workload.events), count))
    file, topic, app = timer.directory / "events.jsonl", timer.get_topic_name("in"), apps.write_app(timer)
    file.write_bytes(b"%b\n%b\n" % (event, event[:-1]) * (LARGE_EVENT_COUNT // 2))
    timer.server.apply_app("app", app)
    timer.time_command("kafka producer-json", topic=topic, file=file)
    timer.wait_for_jobs(1, "RUNNING", LARGE_EVENT_COUNT)
    timer.time_repeatedly("kafka consumer-json", topic=topic, until_end=True)
    timer.time_repeatedly("processing-app explain", directory=app, file=file)
    timer.time_repeatedly("processing-app diff", name="app", directory=apps.write_app(timer, version=2))
    dead_letter = json.loads(timer.run_command("dead-letters list", name="app", output="json"))["deadLetters"][0]
    timer.time_repeatedly("dead-letters list", name="app")
    timer.time_repeatedly("dead-letters show", name="app", id=dead_letter["id"])
    timer.time_repeatedly("dead-letters export", name="app")
    timer.time_repeatedly("dead-letters replay", name="app")


def time_many_egresses(timer: Timer) -> None:
    app = apps.write_app(timer, egress_count=EGRESS_COUNT)
    timer.time_repeatedly("processing-conf validate", directory=app)
    timer.time_command("processing-app apply", label_suffix="creating its topics", name="app", directory=app)
    timer.time_repeatedly("processing-app deploy", name="app")
    timer.time_repeatedly("processing-app describe", name="app")
    timer.time_repeatedly("kafka topics list")
    time_metrics(timer)
    timer.time_command("processing-app delete", name="app")


def time_many_apps(timer: Timer) -> None:
    app = apps.write_app(timer)
    body = encode_directory(app)
    with timer.run_server():
        timer.server.create_topic(timer.get_topic_name("in"), 1)
        timer.server.apply_app("app-0", app)
        with ThreadPoolExecutor(16) as pool:
            names = (f"app-{number}" for number in range(1, APP_COUNT))
            list(pool.map(lambda name: timer.request("POST processing/apps/apply", body, name=name), names))
        timer.wait_for_jobs(APP_COUNT, "RUNNING")
        timer.time_repeatedly("processing-app list")
        timer.time_repeatedly("processing-jobs list")
        timer.time_repeatedly("processing-jobs describe", name="app-0")
        timer.time_repeatedly("processing-app deploy", name="app-0")
        time_metrics(timer)
    with timer.run_server(SERVER_START_LABEL):
        pass


def time_many_versions(timer: Timer) -> None:
    with timer.run_server():
        timer.run_command("processing-app create", name="app")
        for version in range(1, VERSION_COUNT):
            timer.request(
                "POST processing/apps/import", encode_directory(apps.write_app(timer, version=version)), name="app"
            )
        timer.time_command("processing-conf import", name="app", directory=apps.write_app(timer, version=VERSION_COUNT))
    with timer.run_server(SERVER_START_LABEL):
        timer.time_repeatedly("processing-app describe", name="app")
        timer.time_repeatedly("processing-conf export", name="app", version=1, directory=timer.directory / "exported")
        timer.time_repeatedly("processing-app rollback", name="app", version=1)
        timer.time_command("processing-app delete", name="app")


def run_benchmark(timer: Timer, workload: Workload) -> None:
    with timer.start_scenario(SECTION, f"{LARGE_EVENT_COUNT} events of {EVENT_BYTES / 1e6:.0f} MB"), timer.run_server():
        time_large_events(timer, workload)
    with timer.start_scenario(SECTION, f"{EGRESS_COUNT} egresses"), timer.run_server():
        time_many_egresses(timer)
    with timer.start_scenario(SECTION, f"{APP_COUNT} apps"):
        time_many_apps(timer)
    with timer.start_scenario(SECTION, f"{VERSION_COUNT:,} versions"):
        time_many_versions(timer)


def measure_large_topic(timer: Timer, scale_factor: float) -> None:
    """The events are random, so that they do not compress on disk."""
    chunk = b"".join(b'"%b"\n' % base64.b64encode(os.urandom(7500)) for _ in range(1000))
    with timer.start_scenario(SECTION, f"{TOPIC_BYTES * scale_factor / 1e9:g} GB of topics"):
        topic = timer.get_topic_name("in")
        with timer.run_server():
            chunks = itertools.repeat(chunk, max(1, round(TOPIC_BYTES * scale_factor / len(chunk))))
            timer.server.produce(topic, chunks, "--format=lines")
        with timer.run_server(SERVER_START_LABEL):
            timer.time_repeatedly("kafka topics list")
            timer.time_repeatedly("kafka consumer-json", topic=topic, from_beginning=True, max_messages=1)
            timer.time_repeatedly("processing-app apply", name="app", directory=apps.write_app(timer), dry_run=True)
            timer.time_command("kafka topics delete", topic=topic)
