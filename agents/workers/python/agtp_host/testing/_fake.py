"""Runs handlers in a unit test, with no host.

It keeps state, rolls it back and stands in for other agents. It checks no schema and no scope:
for those, use `TestHost`. A durable handler is run once, with no replay.
"""

import asyncio
import json
import os
import sys
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta, timezone
from types import ModuleType
from typing import Any

from .._context import Context, Frame, Reminder, StepAttempt, current_step
from .._errors import CallError, Rejected, StateError
from .._kind import declared
from .._run import call_plain_or_async
from .._running import run, to_json, version_of

Others = Callable[[str, str, Any], Any]


def _nobody(method: str, path: str, input: Any) -> Any:
    raise CallError(404, "agent-not-found", {"explanation": f"nothing answers {method} {path}"})


class FakeAgent:
    """What one agent has stored, sent and last streamed. `others` answers its calls."""

    def __init__(
        self,
        state: dict[str, Any] | None = None,
        *,
        version: int | None = None,
        settings: dict[str, Any] | None = None,
        others: Others = _nobody,
    ) -> None:
        self.state = state or {}
        self.version = version
        self.settings = settings or {}
        self.reminders: dict[str, dict[str, Any]] = {}
        self.sessions: dict[str, dict[str, Any]] = {}
        #: Its notifications and escalations, each with its `op`.
        self.sent: list[dict[str, Any]] = []
        self.chunks: list[Any] = []
        #: Each cost that it has reported.
        self.spent: list[str] = []
        #: For a durable handler: the names of the steps that ran, and each sleep's seconds.
        self.steps: list[str] = []
        self.sleeps: list[float] = []
        self._others = others

    def run(
        self,
        handler: Callable[..., Any],
        input: dict[str, Any] | None = None,
        *,
        caller: str = "0" * 64,
        scope: Sequence[str] = (),
        session: str | None = None,
        reminder: Reminder | None = None,
        now: datetime | None = None,
        module: ModuleType | None = None,
        durable: bool = False,
        approve: bool = True,
        signals: dict[str, list[Any]] | None = None,
    ) -> Any:
        """Returns the handler's output. If it raises, nothing that it wrote is kept.

        `module` is the one with STATE_VERSION, if that is not the handler's own. With `durable`,
        sleeps end at once, `approve` decides every approval, and `signals` have come already.
        """
        version = version_of(module or sys.modules[handler.__module__])
        # A function that a Kind has declared may take its input too.
        handler = next((own.handler() for own in declared if own.function is handler), handler)
        if (self.version or 1) > (version.number if version else 1):
            raise StateError(f"the state has version {self.version}, which is newer than the code")
        envelope = {"input": input or {}, "agent_id": caller, "authority_scope": scope}
        turn: dict[str, Any] = {
            "agent_id": "f" * 64,
            "agent_name": "fake",
            "settings": self.settings,
            "reminder": _copy(reminder),
        }
        turn["has_session"] = session is not None
        request = {
            "envelope": {**envelope, "session_id": session, "task_id": None},
            "trust": {"method": "signature"},
            "turn": turn,
            "run": {"id": "run", "seed": os.urandom(16).hex()} if durable else None,
        }
        before = dict(self.state), dict(self.reminders), self.version
        sessions, sent = _copy(self.sessions), list(self.sent)
        own = {} if session is None else self.sessions.setdefault(session, {})
        host = _FakeHost(
            self, own, now or datetime.now(timezone.utc), approve, _copy(signals or {})
        )
        self.chunks = []
        try:
            return _copy(run(handler, version, Context(request, host), asyncio.run))
        except BaseException:
            self.state, self.reminders, self.version = before
            self.sessions, self.sent = sessions, sent
            raise

    def _operate(self, operation: dict[str, Any], session: dict[str, Any]) -> Any:
        state = session if operation.get("session") else self.state
        match operation:
            case {"op": "state_get", "key": key}:
                return [state[key]] if key in state else []
            case {"op": "state_put", "key": key, "value": value}:
                state[key] = value
            case {"op": "state_delete", "key": key}:
                state.pop(key, None)
            case {"op": "state_scan", "prefix": prefix, "after": after}:
                keys = sorted(key for key in state if key.startswith(prefix))
                return [(key, state[key]) for key in keys if after is None or key > after]
            case {"op": "notify" | "escalate"}:
                self.sent.append(operation)
                return f"message-{len(self.sent)}"
            case {"op": "migration_begin", "version": version}:
                old, self.version = self.version, version
                return old if old is not None and old < version else None
            case {"op": "call", "method": method, "path": path, "input": input}:
                return self._others(method, path, input)
            case {"op": "remind", "name": name}:
                self.reminders[name] = operation
            case {"op": "cancel_reminder", "name": name}:
                self.reminders.pop(name, None)
            case {"op": "spend", "cost": cost}:
                self.spent.append(cost)
            case {"op": "stream", "chunk": chunk}:
                self.chunks.append(chunk)
                return True
        return None


class _FakeHost:
    def __init__(
        self,
        agent: FakeAgent,
        session: dict[str, Any],
        now: datetime,
        approve: bool,
        signals: dict[str, list[Any]],
    ) -> None:
        self._agent, self._session, self._approve, self._signals = agent, session, approve, signals
        self._set_time(now)
        self.stretch = 0

    def _set_time(self, time: datetime) -> None:
        self._time = time
        self.now = time.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    def log(self, text: str, level: str) -> bool:
        return False

    def operate(self, operation: Frame) -> Any:
        return _copy(self._agent._operate(_copy(operation), self._session))

    async def aoperate(self, operation: Frame) -> Any:
        return self.operate(operation)

    async def perform(self, operation: Frame, work: Callable[[], Any] | None = None) -> Any:
        self.stretch += 1
        match operation:
            case {"kind": "step", "name": name}:
                self._agent.steps.append(name)
                outside = current_step.set(StepAttempt(self.stretch, f"step-{self.stretch}"))
                try:
                    return _copy(await call_plain_or_async(work))
                finally:
                    current_step.reset(outside)
            case {"kind": "sleep", "seconds": seconds}:
                self._agent.sleeps.append(seconds)
                return self._set_time(self._time + timedelta(seconds=seconds))
            case {"kind": "approval"}:
                decision = {"escalation_id": self.operate({**operation, "op": "escalate"})}
                decision |= {"decided_by": "0" * 64, "decided_by_name": "operator", "reason": None}
                if not self._approve:
                    raise Rejected(decision)
                return decision
            case {"kind": "signal", "name": name}:
                if not self._signals.get(name):
                    raise TimeoutError(f"the test has no signal {name}")
                return self._signals[name].pop(0)
        return self.operate({**operation, "op": "call"})


def _copy(value: Any) -> Any:
    """Through JSON, as between a worker and its host."""
    return json.loads(to_json(value), parse_int=_integer)


def _integer(text: str) -> int:
    if not -(2**63) <= int(text) < 2**64:
        raise StateError(f"the number {text} does not fit 64 bits; send it as a string")
    return int(text)
