"""A real host on a temporary copy of a project, with a clock that a test can move."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..client import Client, Reply, Run


class TestHost:
    """Serves a project's handlers and endpoint files, with one agent for each kind, named after it.

    `call` and `start` act as `operator`. Use it in a `with`, or through the pytest fixture `host`.
    """

    __test__ = False

    def __init__(self, project: str | Path = ".") -> None:
        self._project = Path(project).resolve()
        self._folder = tempfile.TemporaryDirectory(prefix="agtp-host-")
        #: The temporary deployment.
        self.dir = Path(self._folder.name, "site")
        self._log = Path(self._folder.name, "log")
        self._ahead = 0.0
        self._clients: dict[str, Client] = {}
        # So that the host and its workers are those of the interpreter that runs the test.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        self._environment = {**os.environ, "PATH": path}
        program = os.environ.get("AGTP_HOST") or shutil.which("agtp-host", path=path)
        if program is None:
            raise FileNotFoundError("there is no agtp-host on PATH; install it, or set AGTP_HOST")
        self._program = program
        self._start()

    def client(self, agent: str = "operator") -> "Client":
        from ..client import Client  # FakeAgent needs no package, and the client needs one.

        if agent not in self._clients:
            self._clients[agent] = Client.from_dir(
                self.dir, agent, clock=lambda: time.time() + self._ahead
            )
        return self._clients[agent]

    def call(self, method: str, path: str, input: Any = None, **options: Any) -> "Reply":
        return self.client().call(method, path, input, **options)

    def start(self, method: str, path: str, input: Any = None, **options: Any) -> "Run":
        return self.client().start(method, path, input, **options)

    def agent(
        self,
        name: str,
        *,
        kind: str | None = None,
        scope: Sequence[str] = (),
        settings: dict[str, Any] | None = None,
    ) -> "Client":
        """Makes an agent, and returns a client that calls as it.

        For one that is there, sets its settings.
        """
        self._ask(
            {"agent": {"name": name, "kind": kind, "scope": list(scope), "settings": settings}}
        )
        return self.client(name)

    def state(self, agent: str) -> dict[str, Any]:
        """An agent's keys and values."""
        entries: list[dict[str, Any]] = []
        page: dict[str, Any] = {"next": None}
        while "next" in page:
            asked = {"agent": agent, "after": page["next"]}
            page = self.call("INSPECT", "/agents/{agent}/state", asked).body
            entries += page["entries"]
        return {entry["key"]: entry["value"] for entry in entries}

    def advance(self, seconds: float | timedelta) -> None:
        """Moves the clock, and waits for the reminders, notifications and runs that this wakes."""
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        self._ask({"advance": seconds})
        self._ahead += seconds

    def restart(self) -> None:
        """Kills the host, and starts it again."""
        self._stop()
        self._start()

    @property
    def log(self) -> str:
        """What the host and its handlers have logged."""
        return self._log.read_text(errors="replace")

    def close(self) -> None:
        self._stop()
        self._folder.cleanup()

    def __enter__(self) -> "TestHost":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        command = [self._program, "test-host", str(self._project), str(self.dir)]
        command += ["--ahead", str(self._ahead)]
        with self._log.open("a") as log:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=self._environment
            )
        self._answer()

    def _stop(self) -> None:
        for client in self._clients.values():
            client.close()
        with self._process:
            self._process.kill()

    def _ask(self, order: dict[str, Any]) -> Any:
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        line = self._process.stdout.readline() if self._process.stdout else ""
        answer = json.loads(line or "{}")
        if "ok" not in answer:
            raise RuntimeError(answer.get("error") or f"the test host has ended:\n{self.log}")
        return answer["ok"]
