"""pydantic-ai's own suite for durable engines, against a real host.

The suite builds its agents in this process, so this process attaches as the worker. To crash, it
closes its socket before it has answered. The host then replays the run on the next connection.
"""

import asyncio
import json
import socket

import pytest
from agtp_host._channel import Channel
from agtp_host._context import Context
from agtp_host._loop import Loop
from agtp_host._replayable import prepare_for_runs
from agtp_host._running import arun
from agtp_host._turn import Turn
from agtp_host.pydantic_ai import Durability
from agtp_host.testing import TestHost
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

ENDPOINT = {
    "method": "SUBMIT",
    "path": "/cells",
    "description": "Runs one cell of the suite.",
    "semantic": {
        "intent": "i",
        "actor": "agent",
        "outcome": "o",
        "capability": "analysis",
        "confidence": 1,
        "impact": "informational",
        "is_idempotent": False,
    },
    "input_schema": {"type": "object"},
    "output_schema": True,
    "durable": True,
    "handler": {"type": "registered_function", "function": "suite.cell"},
}


class Engine:
    name = "agtp-host"

    def __init__(self, host):
        self.host = host
        self.runs = {}

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        channel = self.attach()
        run = self.host.start("SUBMIT", "/cells")
        self.runs[run.id] = agent, prompt
        return await asyncio.to_thread(self.one_pass, channel, run.id)

    async def recover(self, run, *, after=None):
        return await asyncio.to_thread(self.one_pass, self.attach(), run.id)

    def attach(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.host.dir / "modules.sock"))
        channel = Channel(connection.detach())
        channel.send({"type": "hello", "gateway_versions": ["1.0"], "module": {"id": "suite"}})
        assert [channel.receive()["type"] for _ in range(2)] == ["welcome", "register"]
        channel.send({"type": "register_ack", "ok": True})
        return channel

    def one_pass(self, channel, run_id):
        agent, prompt = self.runs[run_id]

        async def handler(_):
            try:
                return (await agent.run(prompt)).output
            except Exception as error:
                return error

        request = channel.receive()
        assert request["run"]["id"] == run_id
        turn, loop = Turn(channel, request), Loop(channel, None)
        output = loop.complete(turn, request, arun(handler, None, Context(request, turn)))
        shown = self.host.client().run(run_id).show()
        assert shown["status"] == "running", shown
        loop.close()
        channel.socket.close()

        def units(status):
            steps = (
                each
                for each in shown["steps"]
                if (each["kind"], each["status"]) == ("step", status)
            )
            return [step["name"].removeprefix(f"{agent.name}__") for step in steps]

        return EngineRun(run_id, output, units("completed"), failed=units("failed"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    prepare_for_runs()
    folder = tmp_path_factory.mktemp("project")
    (folder / "agtp-server.toml").write_text("[gateway]\nsocket = 'modules.sock'\n")
    (folder / "endpoints").mkdir()
    (folder / "endpoints/cell.json").write_text(json.dumps(ENDPOINT))
    return folder


class TestDurability(DurableEngineSuite):
    @pytest.fixture
    def engine(self, project):
        with TestHost(project) as host:
            yield Engine(host)

    @pytest.fixture
    def can_fork_mid_run(self):
        """A journal cannot be cut short. `tests/blackbox/languages` kills a host in mid-run."""
        return False
