"""A proxy between the servers and the brokers, which injects a fault at a chosen request of a commit."""

import socket
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum


class CommitRequest(Enum):
    """A request's API key, and a byte string that the request must contain."""

    OUTPUT = (0, b"selected")
    CHANGELOG = (0, b"changelog")
    OFFSETS = (28, b"")
    END = (26, b"")

    def __str__(self) -> str:
        names = {"OUTPUT": "Produce", "CHANGELOG": "changelog Produce", "OFFSETS": "TxnOffsetCommit", "END": "EndTxn"}
        return names[self.name]


@dataclass(frozen=True)
class InjectionPoint:
    request_type: CommitRequest
    # True: intercepts the broker's response. False: intercepts the request before the broker receives it.
    is_after_response: bool

    def __str__(self) -> str:
        return f"{'after' if self.is_after_response else 'before'} {self.request_type}"


@dataclass(eq=False)
class Interceptor:
    """`trigger` gets the broker's index, delays the message while it runs, and returns whether to forward it."""

    server: str | None
    injection_point: InjectionPoint
    trigger: Callable[[int], bool]
    matched: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)

    def fire(self, broker: int) -> bool:
        self.matched.set()
        try:
            return self.trigger(broker)
        finally:
            self.done.set()


class Proxy:
    """`routes` has each broker's listen port and target port. A server is identified by its client id."""

    def __init__(self, routes: Sequence[tuple[int, int]]) -> None:
        self.isolated_servers: set[str] = set()
        self._interceptors: list[Interceptor] = []
        self._lock = threading.Lock()
        self._listeners = [socket.create_server(("127.0.0.1", listen_port), backlog=512) for listen_port, _ in routes]
        for broker, (_, target_port) in enumerate(routes):
            threading.Thread(target=self._accept, args=[broker, target_port], daemon=True).start()

    def close(self) -> None:
        shut_down_sockets(*self._listeners)
        for listener in self._listeners:
            listener.close()

    def intercept(self, interceptor: Interceptor, timeout_seconds: float) -> bool:
        """Returns False if no message matches within `timeout_seconds`, or True after the trigger returns."""
        with self._lock:
            self._interceptors.append(interceptor)
        if not interceptor.matched.wait(timeout_seconds):
            with self._lock:
                if interceptor in self._interceptors:
                    self._interceptors.remove(interceptor)
                    return False
        return interceptor.done.wait()

    def _take_interceptor(
        self, server: str, request: bytes, api_key: int, is_after_response: bool
    ) -> Interceptor | None:
        with self._lock:
            for interceptor in self._interceptors:
                expected_api_key, marker = interceptor.injection_point.request_type.value
                if (
                    (expected_api_key, interceptor.injection_point.is_after_response) == (api_key, is_after_response)
                    and interceptor.server in (None, server)
                    and marker in request
                ):
                    self._interceptors.remove(interceptor)
                    return interceptor
        return None

    def _accept(self, broker: int, target_port: int) -> None:
        with suppress(OSError):
            while True:
                client_socket, _ = self._listeners[broker].accept()
                threading.Thread(target=self._serve, args=[client_socket, broker, target_port], daemon=True).start()

    def _serve(self, client_socket: socket.socket, broker: int, target_port: int) -> None:
        # The requests that await a response, by correlation id.
        pending_requests: dict[bytes, tuple[str, bytes, int]] = {}

        def should_forward(server: str, request: bytes, api_key: int, is_after_response: bool) -> bool:
            interceptor = (
                self._take_interceptor(server, request, api_key, is_after_response) if self._interceptors else None
            )
            return interceptor.fire(broker) if interceptor else server not in self.isolated_servers

        def should_forward_request(request: bytes) -> bool:
            api_key, _, correlation_id, client_id_length = struct.unpack_from(">hh4sh", request)
            pending_requests[correlation_id] = (request[10 : 10 + client_id_length].decode(), request, api_key)
            return should_forward(*pending_requests[correlation_id], is_after_response=False)

        def should_forward_response(response: bytes) -> bool:
            return should_forward(*pending_requests.pop(response[:4]), is_after_response=True)

        with client_socket, suppress(OSError), socket.create_connection(("127.0.0.1", target_port)) as broker_socket:
            response_thread = threading.Thread(
                target=relay_messages, args=[broker_socket, client_socket, should_forward_response], daemon=True
            )
            response_thread.start()
            relay_messages(client_socket, broker_socket, should_forward_request)
            response_thread.join()


def relay_messages(source: socket.socket, sink: socket.socket, should_forward: Callable[[bytes], bool]) -> None:
    """Copies messages until one side closes or `should_forward` returns False, and then closes both."""
    with suppress(OSError), source.makefile("rb") as messages:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while len(size_prefix := messages.read(4)) == 4:
            size = int.from_bytes(size_prefix)
            message = messages.read(size)
            if len(message) < size or not should_forward(message):
                break
            sink.sendall(size_prefix + message)
    shut_down_sockets(source, sink)


def shut_down_sockets(*sockets: socket.socket) -> None:
    for open_socket in sockets:
        with suppress(OSError):
            open_socket.shutdown(socket.SHUT_RDWR)
