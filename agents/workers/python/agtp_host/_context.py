"""A handler's view of its turn. Everything here is done by the host, as an operation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

Operate = Callable[[dict[str, Any]], Any]
Input = dict[str, Any] | None
#: A bare number is seconds from now.
Moment = datetime | timedelta | float | None


@dataclass(frozen=True)
class Caller:
    """Who is calling, with what scope, and how that was proven."""

    id: str
    scope: tuple[str, ...]
    proof: str
    #: Whom it acts for, if an OAuth token has proven that.
    principal: str | None = None

    def has_scope(self, wanted: str) -> bool:
        """Whether its claim covers a scope. A final `*` covers one or more segments."""
        return any(_covers(held, wanted) for held in self.scope)


def _covers(held: str, wanted: str) -> bool:
    if wanted == "inspect:all":
        return held == wanted
    have, want = held.split(":"), wanted.split(":")
    fits = len(want) >= len(have) if have[-1] == "*" else len(want) == len(have)
    return fits and all(part in ("*", other) for part, other in zip(have, want, strict=False))


@dataclass(frozen=True)
class Reminder:
    """The reminder that started a turn, and how many more times it fell due meanwhile."""

    name: str
    missed: int


class State:
    """The agent's durable keys and JSON values. Writes commit with the turn, or not at all."""

    def __init__(self, operate: Operate) -> None:
        self._operate = operate

    def get(self, key: str, default: Any = None) -> Any:
        """A copy of the key's value: `put` it again after changing it."""
        found = self._operate({"op": "state_get", "key": key})
        return found[0] if found else default

    def put(self, key: str, value: Any) -> None:
        self._operate({"op": "state_put", "key": key, "value": value})

    def delete(self, key: str) -> None:
        self._operate({"op": "state_delete", "key": key})

    def scan(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """The keys that begin with `prefix`, in order, with their values."""
        after = None
        while page := self._operate({"op": "state_scan", "prefix": prefix, "after": after}):
            yield from ((key, value) for key, value in page)
            after = page[-1][0]


class Calls:
    """Calls to other agents under one identity. They are never rolled back."""

    def __init__(self, operate: Operate, on_behalf: bool) -> None:
        self._operate = operate
        self._on_behalf = on_behalf

    def call(
        self, method: str, path: str, input: Input = None, *, scope: Sequence[str] | None = None
    ) -> Any:
        """Returns the body, or raises CallError.

        A `{name}` segment of the path is filled from the input. `scope` claims less than all.
        """
        call = {"op": "call", "method": method, "path": path, "input": input, "scope": scope}
        return self._operate({**call, "on_behalf": self._on_behalf})

    async def acall(
        self, method: str, path: str, input: Input = None, *, scope: Sequence[str] | None = None
    ) -> Any:
        """Like `call`, for an `async def` handler that makes several at once."""
        import asyncio  # Slow to import, and most workers never need it.

        return await asyncio.to_thread(self.call, method, path, input, scope=scope)


class Context(Calls):
    """The one argument of a handler. Its own `call` is made as the agent itself."""

    def __init__(self, request: dict[str, Any], operate: Operate) -> None:
        super().__init__(operate, on_behalf=False)
        envelope, turn = request["envelope"], request["turn"]
        self.input: dict[str, Any] = envelope["input"]
        self.caller = Caller(
            envelope["agent_id"],
            tuple(envelope["authority_scope"]),
            request["trust"]["method"],
            envelope.get("principal_id"),
        )
        self.session_id: str | None = envelope["session_id"]
        self.task_id: str | None = envelope["task_id"]
        self.agent_id: str = turn["agent_id"]
        self.settings: dict[str, Any] = turn["settings"]
        self.reminder = Reminder(**turn["reminder"]) if turn["reminder"] else None
        #: The host's time when the turn began.
        self.now = datetime.fromisoformat(turn["now"].replace("Z", "+00:00"))
        self.state = State(operate)
        #: This agent's keys in the request's session, which go when that ends.
        self.session: State | None = None
        if turn.get("has_session"):
            self.session = State(lambda operation: operate({**operation, "session": True}))
        #: The verified chain that the request came under.
        self.delegation_chain: str | None = turn.get("delegation_chain")
        #: The W3C `traceparent` of this turn's span, for spans and calls of the handler's own.
        self.traceparent: str | None = turn.get("traceparent")
        #: Calls as this turn's caller, with no more than the scope of its request.
        self.on_behalf = Calls(operate, on_behalf=True)

    def remind(
        self,
        name: str,
        method: str,
        path: str,
        input: Input = None,
        *,
        after: float | timedelta | None = None,
        at: datetime | None = None,
        every: float | timedelta | None = None,
    ) -> None:
        """Has one of this agent's own endpoints called later. A bare number is seconds.

        It takes the place of any reminder of that name, and commits with the turn.
        """
        moment = at.astimezone().isoformat() if at else None
        call = {"op": "remind", "name": name, "method": method, "path": path, "input": input}
        self._operate({**call, "after": _seconds(after), "at": moment, "every": _seconds(every)})

    def cancel_reminder(self, name: str) -> None:
        self._operate({"op": "cancel_reminder", "name": name})

    def notify(
        self,
        recipient: str,
        content: Any,
        *,
        urgency: str = "informational",
        guarantee: str = "at_least_once",
        expiry: Moment = None,
    ) -> str:
        """Puts a notification in an inbox if the turn commits, and returns its id."""
        notice = {"recipient": recipient, "content": content, "expiry": _moment(expiry)}
        terms = {"urgency": urgency, "delivery_guarantee": guarantee}
        return str(self._operate({"op": "notify", **notice, **terms}))

    def escalate(
        self,
        reason: str,
        context: Any,
        *,
        recipient: str | None = None,
        priority: str = "normal",
        deadline: Moment = None,
    ) -> str:
        """Hands a decision to someone else if the turn commits, and returns the escalation's id.

        The outcome comes to this agent's `NOTIFY /` endpoint.
        """
        case = {"reason": reason, "context": context, "recipient": recipient, "priority": priority}
        return str(self._operate({"op": "escalate", **case, "deadline": _moment(deadline)}))

    def stream(self, chunk: Any) -> bool:
        """Sends a provisional part of the answer, and returns whether anyone is listening."""
        return bool(self._operate({"op": "stream", "chunk": chunk}))

    def spend(self, cost: str) -> None:
        """Reports a cost, such as `tokens=120`. Past the budget, the turn fails with 456."""
        self._operate({"op": "spend", "cost": cost})

    def budget_left(self) -> str | None:
        """What is left of the request's `Budget-Limit`, written like that header."""
        left: str | None = self._operate({"op": "budget_left"})
        return left

    def settle(self) -> None:
        """Waits until all that this turn has read is on disk. Call it before acting outside."""
        self._operate({"op": "settle"})


def _seconds(time: float | timedelta | None) -> float | None:
    return time.total_seconds() if isinstance(time, timedelta) else time


def _moment(time: Moment) -> str | float | None:
    return time.astimezone().isoformat() if isinstance(time, datetime) else _seconds(time)
