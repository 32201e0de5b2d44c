"""Runs handlers in a unit test, with no host.

It keeps state, rolls it back and stands in for other agents. It checks no schema and no scope:
for those, run the handlers in a host.
"""

import json
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from ._context import Context, Handler, run
from ._errors import CallError

Others = Callable[[str, str, Any], Any]


def _nobody(method: str, path: str, input: Any) -> Any:
    raise CallError(404, "agent-not-found", {"explanation": f"nothing answers {method} {path}"})


class FakeAgent:
    """One agent's state, reminders and last stream. `others` answers its calls."""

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
        self.chunks: list[Any] = []
        self._others = others

    def run(
        self, handler: Handler, input: dict[str, Any] | None = None, caller: str = "0" * 64
    ) -> Any:
        """Returns the handler's output. If it raises, nothing that it wrote is kept."""
        envelope = {"input": input or {}, "agent_id": caller, "authority_scope": []}
        now = datetime.now(timezone.utc).isoformat()
        request = {
            "envelope": {**envelope, "session_id": None, "task_id": None},
            "trust": {"method": "signature"},
            "turn": {"agent_id": "f" * 64, "settings": self.settings, "reminder": None, "now": now},
        }
        before = dict(self.state), dict(self.reminders), self.version
        self.chunks = []
        try:
            return _copy(run(handler, Context(request, lambda op: _copy(self._operate(_copy(op))))))
        except BaseException:
            self.state, self.reminders, self.version = before
            raise

    def _operate(self, operation: dict[str, Any]) -> Any:
        match operation:
            case {"op": "state_get", "key": key}:
                return [self.state[key]] if key in self.state else []
            case {"op": "state_put", "key": key, "value": value}:
                self.state[key] = value
            case {"op": "state_delete", "key": key}:
                self.state.pop(key, None)
            case {"op": "state_scan", "prefix": prefix, "after": after}:
                keys = sorted(key for key in self.state if key.startswith(prefix))
                return [(key, self.state[key]) for key in keys if after is None or key > after]
            case {"op": "migration_begin", "version": version}:
                old, self.version = self.version, version
                return old if old is not None and old < version else None
            case {"op": "call", "method": method, "path": path, "input": input}:
                return self._others(method, path, input)
            case {"op": "remind", "name": name}:
                self.reminders[name] = operation
            case {"op": "cancel_reminder", "name": name}:
                self.reminders.pop(name, None)
            case {"op": "stream", "chunk": chunk}:
                self.chunks.append(chunk)
                return True
        return None


def _copy(value: Any) -> Any:
    """Through JSON, as between a worker and its host."""
    return json.loads(json.dumps(value, allow_nan=False))
