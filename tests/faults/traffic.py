"""Produces the events in bursts, which limits the number of transactions and so the brokers' load."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from harness import BenchError

from .checker import OUTPUT, UPDATE
from .client import Client
from .workload import INPUT_TOPIC, OUTPUT_TOPICS, SELECTED_TOPIC, STATEFUL_APP, STATELESS_APP, Event, EventCategory

BURST_EVENTS = 100
BURST_INTERVAL_SECONDS = 2
STREAM_BY_APP = {STATELESS_APP: OUTPUT, STATEFUL_APP: UPDATE}


class Traffic:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.events: dict[int, Event] = {}
        self.partitions = {INPUT_TOPIC: 6, **dict.fromkeys(OUTPUT_TOPICS, 1), SELECTED_TOPIC: 2}
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._producer_thread = threading.Thread(target=self._produce, daemon=True)
        for topic, count in self.partitions.items():
            client.request("create", topic, count)
            if topic in OUTPUT_TOPICS:
                client.request("watch", topic, count)

    def start(self) -> None:
        self._producer_thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._producer_thread.join()

    def _produce(self) -> None:
        # If the Java client has exited, the next `client.request` raises the error on the calling thread.
        with suppress(BenchError):
            while not self._stop.wait(BURST_INTERVAL_SECONDS):
                self.send_burst()

    def send_burst(self) -> list[Event]:
        """Produces events to every partition, and returns those that both apps must output."""
        with self._lock:
            first_number = len(self.events) + 1
            events = [
                Event(n, n % self.partitions[INPUT_TOPIC]) for n in range(first_number, first_number + BURST_EVENTS)
            ]
            self.events.update((event.number, event) for event in events)
            self.client.send(events)
        return [event for event in events if event.category is EventCategory.VALID]

    def add_partition(self, topic: str) -> None:
        count = self.partitions[topic] + 1
        self.client.request("grow", topic, count)
        if topic in OUTPUT_TOPICS:
            self.client.request("watch", topic, count)
        self.partitions[topic] = count

    def get_arrival_time(self, app: str, events: Iterable[Event]) -> float | None:
        """Returns when the app's last output for `events` was consumed, or None if any is missing."""
        try:
            return max(self.client.arrival_times[STREAM_BY_APP[app], event.number] for event in events)
        except KeyError:
            return None

    def build_arrival_condition(self, events: list[Event]) -> Callable[[], bool]:
        return lambda: all(self.get_arrival_time(app, events) for app in STREAM_BY_APP)
