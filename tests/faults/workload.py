"""The numbered events, and the two apps that they go through."""

import json
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

INPUT_TOPIC, SELECTED_TOPIC, DEAD_LETTER_TOPIC, SUMMARY_TOPIC = "events", "selected", "dead-letters", "summaries"
OUTPUT_TOPICS = (SELECTED_TOPIC, DEAD_LETTER_TOPIC, SUMMARY_TOPIC)
STATELESS_APP, STATEFUL_APP = "stateless", "stateful"
APPS = (STATELESS_APP, STATEFUL_APP)

# An event whose number ends in one of these digits also sets a timer, or starts or ends a duration.
TIMER_DIGIT, DURATION_START_DIGIT, DURATION_END_DIGIT = 3, 4, 5
ACCOUNT_COUNT = 23


class EventCategory(Enum):
    VALID = "good"
    FILTERED = "ignored"
    INVALID_JSON = "broken"
    TOMBSTONE = "tombstone"


@dataclass(frozen=True, slots=True)
class Event:
    number: int
    partition: int
    account_count: int = ACCOUNT_COUNT

    @property
    def category(self) -> EventCategory:
        for divisor, category in (
            (17, EventCategory.INVALID_JSON),
            (29, EventCategory.TOMBSTONE),
            (13, EventCategory.FILTERED),
        ):
            if self.number % divisor == 0:
                return category
        return EventCategory.VALID

    @property
    def account(self) -> str:
        return f"account-{self.number % self.account_count}"

    @property
    def timestamp_millis(self) -> int:
        return 1_700_000_000_000 + 1000 * self.number + self.number**2 % 997

    @property
    def value(self) -> str | None:
        if self.category is EventCategory.TOMBSTONE:
            return None
        text = json.dumps(
            {"n": self.number, "kind": self.category.value, "account": self.account, "timestamp": self.timestamp_millis}
        )
        return text[:-1] if self.category is EventCategory.INVALID_JSON else text


def build_jslt(expression: str) -> dict[str, str]:
    return {"type": "jslt-inline", "expression": expression}


def match_last_digit(digit: int) -> dict[str, str]:
    return build_jslt(f"mod(.n, 10) == {digit}")


def build_stateless_config(version: int, guarantee: str) -> dict[str, object]:
    transformer = build_jslt(f'{{"n": .n, "account": .account, "version": {version}}}')
    return {
        "egresses": [
            {"uid": "E1", "type": "kafka", "topic": SELECTED_TOPIC, "transformer": transformer},
            {"uid": "E2", "type": "kafka", "topic": DEAD_LETTER_TOPIC, "kind": "deadLetterQueue"},
        ],
        "settings": {"deserializationErrorMode": "LOG_ERROR_AND_USE_DLQ", "deliveryGuarantee": guarantee},
    }


def build_stateful_config(version: int) -> dict[str, object]:
    # Each update names its event, so that the checker can follow a summary step by step.
    running_totals = f"""{{"n": .n, "count": fallback($summary.count, 0) + 1,
                    "total": fallback($summary.total, 0) + .n, "version": {version}}}"""
    totals = {
        "type": "custom",
        "aggregation": build_jslt(running_totals),
        "conditions": {"completion": build_jslt("false")},
    }
    timers = {
        "type": "custom",
        "inSelector": match_last_digit(TIMER_DIGIT),
        "aggregation": build_jslt('{"timer": .n}'),
        "conditions": {"completion": build_jslt("true"), "delay": 500},
        "emit": "completed",
        "keepFor": "5s",
    }
    durations = {
        "type": "duration",
        "conditions": {
            "started": match_last_digit(DURATION_START_DIGIT),
            "completed": match_last_digit(DURATION_END_DIGIT),
        },
    }
    operations = [
        ("totals", ".account", totals),
        ("timers", 'string($kafka.partition) + "-" + string($kafka.offset)', timers),
        ("gap", ".n - mod(.n, 10)", durations),
    ]
    return {
        "contexts": [
            {
                "name": name,
                "correlationPath": build_jslt(correlation),
                "operations": [{"uid": name, "name": name, "egressRefs": [SUMMARY_TOPIC], **operation}],
            }
            for name, correlation, operation in operations
        ],
        "egresses": [{"uid": "E1", "name": SUMMARY_TOPIC, "type": "kafka", "topic": SUMMARY_TOPIC}],
        "settings": {"deserializationErrorMode": "LOG_ERROR_AND_SKIP_EVENT"},
    }


@dataclass(frozen=True)
class AppWriter:
    """Writes versions of the apps below `directory`. `guarantee` is the stateless app's delivery guarantee."""

    directory: Path
    guarantee: str = "EXACTLY_ONCE"

    def write(self, name: str, version: int, workers: int, topic: str = INPUT_TOPIC) -> Path:
        config = (
            build_stateless_config(version, self.guarantee) if name == STATELESS_APP else build_stateful_config(version)
        )
        config["ingresses"] = [
            {"uid": "I1", "type": "kafka", "topic": topic, "selector": build_jslt('.kind == "good"')}
        ]
        assert isinstance(config["settings"], dict)
        config["settings"]["parallelism"] = workers
        directory = self.directory / name
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "processing-conf.json").write_text(json.dumps(config, indent=2))
        return directory
