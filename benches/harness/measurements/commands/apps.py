"""Generates the apps that the timed commands operate on."""

import json
from pathlib import Path

from ...workloads import CONFIG_FILE_NAME
from .timer import Timer

CANCEL, DLQ = "LOG_ERROR_AND_CANCEL_JOB", "LOG_ERROR_AND_USE_DLQ"


def write_app(timer: Timer, error_mode: str = DLQ, *, egress_count: int = 1, version: int = 1) -> Path:
    """Writes an app that wraps each event of the topic `in`, and writes it to a topic for each egress."""
    script = {"type": "jslt-file", "filename": "wrap.jslt"}
    egress_configs: list[dict[str, object]] = [
        {"uid": f"E{number}", "type": "kafka", "topic": timer.get_topic_name(f"out-{number}"), "transformer": script}
        for number in range(egress_count)
    ]
    if error_mode == DLQ:
        egress_configs.append(
            {"uid": "DLQ", "type": "kafka", "topic": timer.get_topic_name("dlq"), "kind": "deadLetterQueue"}
        )
    config = {
        "ingresses": [{"uid": "I0", "type": "kafka", "topic": timer.get_topic_name("in")}],
        "egresses": egress_configs,
        "settings": {"deserializationErrorMode": error_mode},
    }
    directory = timer.directory / f"app-{error_mode}-{version}"
    directory.mkdir(exist_ok=True)
    (directory / CONFIG_FILE_NAME).write_text(json.dumps(config, indent=2))
    (directory / "wrap.jslt").write_text(f'{{"version": {version}, "event": .}}')
    return directory
