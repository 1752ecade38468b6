"""Workloads: an app directory and its events."""

import codecs
import functools
import json
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import ROOT, BenchError
from .processes import run_process

WORKLOADS_DIRECTORY = ROOT / "benches/workloads"
CONFIG_FILE_NAME = "processing-conf.json"


@dataclass(frozen=True)
class WorkloadSpec:
    app: str
    generator: str
    arguments: list[str]
    skipped_event_count: int = 0
    """The number of initial events to omit, since no order is complete among them."""
    keyed: bool = False


WORKLOAD_SPECS = {
    "filter": WorkloadSpec("filter", "generate.py", ["100000"], skipped_event_count=70_000),
    "reshape": WorkloadSpec("reshape", "generate.py", ["100000"], skipped_event_count=70_000),
    "fan-out": WorkloadSpec("fan-out", "generate.py", ["100000", "--poison=0.01"], skipped_event_count=70_000),
    "large": WorkloadSpec("reshape", "generate.py", ["3000", "--items=85"]),
    "telemetry": WorkloadSpec("telemetry", "generate_telemetry.py", ["20000"], keyed=True),
    "web-logs": WorkloadSpec("web-logs", "generate_web_logs.py", ["20000"]),
    "duration": WorkloadSpec("duration", "generate.py", ["40000", "--finish"]),
    "summary": WorkloadSpec("summary", "generate.py", ["40000", "--finish"]),
}
DEFAULT_WORKLOADS = ["filter", "reshape", "fan-out", "large"]


@dataclass(frozen=True)
class Workload:
    name: str
    app: Path
    events: list[bytes]
    keyed: bool = False
    """Each event starts with its key and a tab."""

    @property
    def stateful(self) -> bool:
        return bool(read_config(self.app).get("contexts"))


@functools.cache
def run_generator(generator: str, *arguments: str) -> list[bytes]:
    return run_process([sys.executable, WORKLOADS_DIRECTORY / generator, *arguments]).encode().splitlines()


def load_generated(name: str) -> Workload:
    spec = WORKLOAD_SPECS[name]
    lines = run_generator(spec.generator, *spec.arguments)
    return Workload(name, WORKLOADS_DIRECTORY / spec.app, lines[spec.skipped_event_count :], spec.keyed)


def load_custom(app: Path, file: Path) -> Workload:
    if read_config(app).get("contexts"):
        raise BenchError(f"{app} has contexts, and --app takes stateless apps: try --workloads=duration,summary")
    try:
        events = split_events(file.read_bytes())
    except (OSError, UnicodeError) as error:
        raise BenchError(f"cannot read the events in {file}: {error}") from error
    if not events:
        raise BenchError(f"{file} holds no events")
    return Workload(app.resolve().name, app, events)


def split_events(data: bytes) -> list[bytes]:
    """Splits JSON Lines, a JSON array or indented documents into events, removing only line breaks."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    # Latin-1 maps each byte to one character, so decoding and encoding preserve any input.
    text = data.decode("latin-1")
    try:
        events = split_documents(text, r"\s*")
        if len(events) == 1 and events[0].startswith("["):
            events = split_documents(events[0][1:-1], r"[\s,]*")
    except ValueError, RecursionError:
        return [line for line in data.splitlines() if line.strip()]
    return [re.sub(r"[\r\n][ \t]*", "", event).encode("latin-1") for event in events]


def split_documents(text: str, separator_pattern: str) -> list[str]:
    separator, decoder = re.compile(separator_pattern), json.JSONDecoder()
    documents: list[str] = []
    end = 0
    while (separator_match := separator.match(text, end)) and separator_match.end() < len(text):
        _, end = decoder.raw_decode(text, separator_match.end())
        documents.append(text[separator_match.end() : end])
    return documents


def read_config(app: Path) -> dict[str, Any]:
    try:
        config = json.loads((app / CONFIG_FILE_NAME).read_bytes())
    except (OSError, ValueError) as error:
        raise BenchError(f"cannot read {app / CONFIG_FILE_NAME}: {error}") from error
    if not (isinstance(config, dict) and config.get("ingresses") and config.get("egresses")):
        raise BenchError(f"{app / CONFIG_FILE_NAME} needs `ingresses` and `egresses`")
    return config


@dataclass(frozen=True)
class StagedApp:
    """A copy of an app with unique topic names."""

    directory: Path
    input: str
    outputs: list[str]


def stage_app(app: Path, directory: Path, input_topic: str, prefix: str, workers: int | None = None) -> StagedApp:
    """Copies `app` with new topic names. `input_topic` replaces the first ingress's topic."""
    config = read_config(app)
    first_ingress = config["ingresses"][0]
    config["ingresses"] = [
        first_ingress,
        *(ingress for ingress in config["ingresses"][1:] if ingress.get("topic", "") == first_ingress.get("topic")),
    ]
    for ingress in config["ingresses"]:
        for key in ("topics", "topicPattern", "partitions", "startFrom", "stopAt"):
            ingress.pop(key, None)
        ingress["topic"] = input_topic
    outputs = set()
    for egress in config["egresses"]:
        if "topic" in egress:
            egress["topic"] = f"{prefix}.{egress['topic']}"
            if egress.get("enabled", True):
                outputs.add(egress["topic"])
    settings = config.setdefault("settings", {})
    settings["deliveryGuarantee"] = "EXACTLY_ONCE"
    if workers:
        settings["parallelism"] = workers
    shutil.copytree(app, directory)
    (directory / CONFIG_FILE_NAME).unlink()
    (directory / CONFIG_FILE_NAME).write_text(json.dumps(config, indent=2))
    return StagedApp(directory, input_topic, sorted(outputs))
