"""A Millrace server, controlled through `management-cli` and its API."""

import base64
import http.client
import json
import os
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode, urlsplit

from . import ROOT, BenchError
from .processes import log_progress, run_in_background, run_process

READY_TIMEOUT_SECONDS = 60
RESPONSE_TIMEOUT_SECONDS = 120


def build_binary() -> Path:
    log_progress("building management-cli")
    cargo = ["cargo", "build", "--release", "--bin=management-cli", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, run_process([*cargo, f"--manifest-path={ROOT / 'Cargo.toml'}"]).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def parse_route(route: str) -> tuple[str, str]:
    """Splits `route` into method and path. A path without a leading `/` is relative to `/api/v1`."""
    method, path = route.split()
    return method, path if path.startswith("/") else f"/api/v1/{path}"


@dataclass(frozen=True)
class Server:
    binary: Path
    env: dict[str, str]
    pid: int

    def run_cli(self, *arguments: str, stdout: IO[bytes] | int = subprocess.PIPE) -> str:
        return run_process([self.binary, *arguments], self.env, stdout)

    def read_login(self) -> Any:
        return json.loads((Path(self.env["MILLRACE_HOME"]) / "server.json").read_bytes())

    def request(
        self,
        route: str,
        query: dict[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        """Sends the request on a new connection, as a CLI command does."""
        method, path = parse_route(route)
        login = self.read_login()
        credentials = base64.b64encode(f"{login['username']}:{login['password']}".encode()).decode()
        headers = {"Authorization": f"Basic {credentials}", "Content-Type": content_type}
        with closing(
            http.client.HTTPConnection(urlsplit(login["url"]).netloc, timeout=RESPONSE_TIMEOUT_SECONDS)
        ) as connection:
            connection.request(method, f"{path}?{urlencode(query or {})}", body, headers)
            response = connection.getresponse()
            content = response.read()
        # A streaming response reports an error in its last line.
        if response.status != http.HTTPStatus.OK or content.rstrip().rpartition(b"\n")[2].startswith(b'{"error":'):
            raise BenchError(f"`{route}` failed: {content[-1000:].decode(errors='replace')}")
        return content

    def apply_app(self, name: str, directory: Path) -> None:
        self.run_cli("processing-app", "apply", f"--name={name}", f"--directory={directory}")

    def list_jobs(self) -> list[Any]:
        jobs: list[Any] = json.loads(self.run_cli("processing-jobs", "list", "--output=json"))["jobs"]
        return jobs

    def create_topic(self, topic: str, partitions: int) -> None:
        self.run_cli("kafka", "topics", "create", f"--topic={topic}", f"--partitions={partitions}")

    def produce(self, topic: str, chunks: Iterable[bytes], *options: str) -> None:
        command = [str(self.binary), "kafka", "producer-json", f"--topic={topic}", *options]
        with subprocess.Popen(command, env={**os.environ, **self.env}, stdin=subprocess.PIPE) as producer:
            assert producer.stdin is not None
            with suppress(BrokenPipeError), producer.stdin:
                producer.stdin.writelines(chunks)
        if producer.returncode:
            raise BenchError(f"`kafka producer-json` could not fill {topic}")


def build_environment(home: Path) -> dict[str, str]:
    # An address in the caller's environment must not direct the commands to another server.
    for name in ("MILLRACE_URL", "MILLRACE_USERNAME", "MILLRACE_PASSWORD"):
        os.environ.pop(name, None)
    return {"MILLRACE_HOME": str(home)}


@contextmanager
def launch_server(
    binary: Path, directory: Path, bootstrap: str | None, app: Path | None = None, *flags: str
) -> Iterator[Server]:
    """Starts a server without waiting for readiness. If `bootstrap` is None, it uses embedded topics."""
    env = build_environment(directory / "home")
    command = [str(binary), "server", "--listen=127.0.0.1:0", f"--cluster={directory.name}", *flags]
    if app:
        command.append(f"--app={app}")
    if bootstrap:
        command.append(f"--bootstrap-servers={bootstrap}")
    with run_in_background(command, directory / "log", env) as pid:
        yield Server(binary, env, pid)


@contextmanager
def start_ready_server(
    binary: Path, directory: Path, bootstrap: str | None, app: Path | None = None
) -> Iterator[Server]:
    with launch_server(binary, directory, bootstrap, app) as server:
        wait_until_ready(server)
        yield server


def wait_until_ready(server: Server) -> None:
    deadline = time.monotonic() + READY_TIMEOUT_SECONDS
    while True:
        try:
            server.run_cli("env", "info")
            return
        except BenchError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
