"""Times an app's lifecycle with 100 events, through the CLI and through the API."""

import json
from pathlib import Path

from ... import BenchError
from ...workloads import Workload
from . import apps
from .timer import API, CLI, Timer

SECTION = "small input"
EVENT_COUNT, INVALID_EVENT_COUNT = 100, 10
RECORDS_CONTENT_TYPE = "application/vnd.millrace.records.v1"
# One record in the binary batch format: no partition, timestamp or key, the value `{}`, and no headers.
ONE_RECORD = b"\0\0\0\1\2{}\0"


def time_local_commands(timer: Timer, starter_app: Path, events_file: Path) -> None:
    timer.time_command("--help")
    timer.time_command("processing-app init", directory=starter_app)
    timer.time_command("processing-conf validate", directory=starter_app)
    timer.time_command("processing-conf schema")
    timer.time_command("processing-app test", directory=starter_app)
    timer.time_command("processing-app run", directory=starter_app, file=events_file)
    timer.time_command("processing-app explain", directory=starter_app, file=events_file)
    timer.time_command("eval", expression=".", file=starter_app / "tests/orders.expected.jsonl")
    if timer.interface == API:
        with timer.measure_time("`eval`"):
            timer.request("POST expressions/eval", json.dumps({"expression": ".", "event": "{}"}).encode())


def time_server_commands(timer: Timer) -> None:
    login = timer.server.read_login()
    timer.time_command("env login", **{f"management_{key}": login[key] for key in ("url", "username", "password")})
    timer.time_command("env logout")
    timer.time_command("env info", "GET health")
    timer.time_command("env console", "POST sessions")
    timer.time_command(None, "DELETE sessions")
    for path in ("/", "/healthz", "/readyz", "/metrics", "/openapi.json"):
        timer.time_command(None, f"GET {path}")


def time_topic_commands(timer: Timer, events_file: Path) -> None:
    topic = timer.get_topic_name("in")
    timer.time_command("kafka topics create", "POST kafka/topics/create", topic=topic, partitions=4)
    timer.time_command("kafka topics list", "GET kafka/topics/list")
    if timer.interface == API:
        timer.run_command("kafka producer-json", topic=topic, file=events_file)
        with timer.measure_time("`kafka producer-json`"):
            timer.request("POST kafka/records", ONE_RECORD * EVENT_COUNT, RECORDS_CONTENT_TYPE, topic=topic)
    timer.time_command("kafka producer-json", topic=topic, file=events_file)
    timer.time_command("kafka consumer-json", "GET kafka/records", topic=topic, until_end=True)


def time_app_commands(timer: Timer, name: str, export_directory: Path) -> None:
    """The first invalid event cancels version 1, and version 2 resumes at that event."""
    first_version = apps.write_app(timer, apps.CANCEL)
    timer.time_command("processing-app create", "POST processing/apps/create", name=name)
    timer.time_command("processing-conf import", "POST processing/apps/import", name=name, directory=first_version)
    timer.time_command("processing-conf export", "GET processing/apps/export", name=name, directory=export_directory)
    timer.time_command("processing-app deploy", "POST processing/apps/deploy", name=name)
    timer.wait_for_jobs(1, "CANCELED")
    timer.time_command(None, "GET processing/jobs/failed-event", name=name)
    timer.time_command("processing-app apply", "POST processing/apps/apply", name=name, directory=apps.write_app(timer))
    timer.wait_for_jobs(1, "RUNNING", EVENT_COUNT)
    next_version = apps.write_app(timer, version=2)
    timer.time_command("processing-app diff", "POST processing/apps/diff", name=name, directory=next_version)
    timer.time_command("processing-app rollback", "POST processing/apps/rollback", name=name, version=2)
    timer.time_command("processing-app list", "GET processing/apps/list")
    timer.time_command("processing-app describe", "GET processing/apps/describe", name=name)
    timer.time_command(None, "GET processing/apps/graph", name=name)


def time_dead_letter_commands(timer: Timer, name: str) -> None:
    for action in ("summary", "list", "export"):
        timer.time_command(f"dead-letters {action}", f"GET processing/dead-letters/{action}", name=name)
    dead_letters = json.loads(timer.request("GET processing/dead-letters/list", name=name))["deadLetters"]
    if len(dead_letters) != INVALID_EVENT_COUNT:
        raise BenchError(f"the run is invalid: there are {len(dead_letters)} dead letters, not {INVALID_EVENT_COUNT}")
    timer.time_command("dead-letters show", "GET processing/dead-letters/show", name=name, id=dead_letters[0]["id"])
    # The replayed events fail again, so `discard` finds the same number of dead letters.
    for action in ("replay", "discard"):
        timer.time_command(f"dead-letters {action}", f"POST processing/dead-letters/{action}", name=name)


def time_job_commands(timer: Timer, name: str) -> None:
    timer.time_command("processing-jobs list", "GET processing/jobs/list")
    timer.time_command("processing-jobs describe", "GET processing/jobs/describe", name=name)
    timer.time_command(
        "processing-jobs tap", "GET processing/jobs/tap", "until it listens", name=name, uid="E0", max_messages=0
    )
    timer.time_command("processing-jobs cancel", "POST processing/jobs/cancel", name=name)
    timer.time_command("processing-jobs resume", "POST processing/jobs/resume", name=name)
    timer.time_command("processing-jobs savepoint", "POST processing/jobs/savepoints", name=name)
    location = max(path for path in (timer.directory / "home/savepoints").rglob("*") if path.is_file())
    timer.time_command("processing-jobs restore", "POST processing/jobs/restore", name=name, location=location)
    timer.time_command("processing-jobs reset", "POST processing/jobs/reset", name=name, to="latest")
    timer.time_command("processing-app undeploy", "POST processing/apps/undeploy", name=name)
    timer.time_command("processing-app delete", "POST processing/apps/delete", name=name)


def check_routes(timer: Timer) -> None:
    paths = json.loads(timer.request("GET /openapi.json"))["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    if untimed := routes - timer.requested_routes:
        raise BenchError(f"these routes are not timed; add them to {Path(__file__).name}: {sorted(untimed)}")


def run_benchmark(timer: Timer, workload: Workload) -> None:
    lines = [
        *workload.events[: EVENT_COUNT - INVALID_EVENT_COUNT],
        *(event[:-1] for event in workload.events[:INVALID_EVENT_COUNT]),
    ]
    for interface in [CLI, API] * timer.bench.options.repeats:
        with timer.start_scenario(SECTION), timer.run_server("`server`, until it is ready"):
            timer.interface = interface
            events_file = timer.directory / "events.jsonl"
            events_file.write_bytes(b"\n".join(lines))
            time_local_commands(timer, timer.directory / "starter", events_file)
            time_server_commands(timer)
            time_topic_commands(timer, events_file)
            time_app_commands(timer, "app", timer.directory / "exported")
            time_dead_letter_commands(timer, "app")
            time_job_commands(timer, "app")
            timer.time_command("kafka topics delete", "POST kafka/topics/delete", topic=timer.get_topic_name("in"))
            if interface == API:
                check_routes(timer)
