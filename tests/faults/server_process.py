"""A Millrace server that can be restarted with the same home directory."""

import json
from pathlib import Path
from typing import Any

from harness import BenchError
from harness.millrace import Server, build_environment, wait_until_ready

from .process import Process, find_non_ephemeral_ports


class ServerProcess(Process):
    """If `bootstrap` is None, the server uses embedded topics."""

    def __init__(self, binary: Path, directory: Path, bootstrap: str | None, home: Path | None = None) -> None:
        self.name, self.binary, self.home = directory.name, binary, home or directory / "home"
        listen = f"127.0.0.1:{find_non_ephemeral_ports(1)[0]}"
        config: dict[str, object] = {"cluster": "faults", "listen": listen, "topics": {"partitions": 4}}
        if bootstrap:
            kafka = {"type": "kafka", "bootstrapServers": bootstrap, "properties": {"client.id": self.name}}
            config["connections"] = {"kafka": kafka}
        directory.mkdir(exist_ok=True)
        (directory / "server.json").write_text(json.dumps(config))
        command = [str(binary), "server", f"--config={directory / 'server.json'}"]
        super().__init__(command, directory / "log", build_environment(self.home))

    @property
    def api(self) -> Server:
        return Server(self.binary, self.env, self.pid)

    def wait_until_ready(self) -> None:
        try:
            wait_until_ready(self.api)
        finally:
            self.check_alive()

    def list_jobs(self) -> dict[str, Any]:
        """Returns the jobs by name, or an empty dictionary while the server is unavailable."""
        self.check_alive()
        try:
            return {job["name"]: job for job in self.api.list_jobs()}
        except BenchError:
            return {}

    def is_running_apps(self, apps: tuple[str, ...]) -> bool:
        jobs = self.list_jobs()
        return all(app in jobs and jobs[app]["state"] == "RUNNING" for app in apps)

    def check_no_panic(self) -> None:
        if "panicked" in self.log_path.read_text(errors="replace"):
            raise BenchError(f"{self.name} panicked; see {self.log_path}")
