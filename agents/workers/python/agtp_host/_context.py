"""A handler's view of its turn. Everything here is done by the host, as an operation."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any, Protocol, get_type_hints

from ._errors import StateError
from ._schemas import parse
from ._tools import Tool, find_tools

Frame = dict[str, Any]
Operate = Callable[[Frame], Any]
Input = dict[str, Any] | None
#: A bare number is seconds from now, and a text is like `90s` or `4h`.
Moment = datetime | timedelta | float | str | None


class Host(Protocol):
    """What does a turn's operations: the real host, or a test's stand-in."""

    #: The time that the handler sees, as RFC 3339.
    now: str
    #: How many operations of its run have ended.
    stretch: int

    def operate(self, operation: Frame) -> Any: ...

    def log(self, text: str, level: str) -> bool:
        """Takes what the handler has printed. Returns false if its turn is over."""

    async def aoperate(self, operation: Frame) -> Any: ...

    async def perform(self, operation: Frame, work: Callable[[], Any] | None = None) -> Any:
        """Begins an operation of the run, and returns its outcome. `work` is a step's function."""


@dataclass
class StepAttempt:
    number: int
    key: str
    traceparent: str | None = None
    #: A thread cannot be stopped, so its function may outlast its attempt.
    is_over: bool = False


#: Set for the function of a step, and for all that it starts.
current_step: ContextVar[StepAttempt | None] = ContextVar("step", default=None)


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

    def __init__(self, host: Host, run_id: str | None, on_behalf: bool) -> None:
        self._host = host
        self._run_id = run_id
        self._on_behalf = on_behalf

    def call(
        self, method: str, path: str, input: Input = None, *, scope: Sequence[str] | None = None
    ) -> Any:
        """Returns the body, or raises CallError.

        A `{name}` segment of the path is filled from the input. `scope` claims less than all.
        """
        if self._run_id is not None:
            raise StateError("a durable handler makes its calls with `await cx.acall(…)`")
        call = {"op": "call", "method": method, "path": path, "input": input, "scope": scope}
        return self._operate({**call, "on_behalf": self._on_behalf})

    async def acall(
        self, method: str, path: str, input: Input = None, *, scope: Sequence[str] | None = None
    ) -> Any:
        """Like `call`, for an `async def` handler. In a durable one it takes effect once."""
        call = {"method": method, "path": path, "input": input, "scope": scope}
        if self._run_id is None:
            return await self._host.aoperate({"op": "call", **call, "on_behalf": self._on_behalf})
        return await self._perform({"kind": "call", **call, "on_behalf": self._on_behalf})

    def _operate(self, operation: Frame) -> Any:
        return self._host.operate(_for_step(operation))

    async def _perform(self, operation: Frame, work: Callable[[], Any] | None = None) -> Any:
        if self._run_id is None:
            raise StateError(
                "only a durable handler has steps, sleeps, approvals and signals; "
                "add durable = true to its endpoint"
            )
        if current_step.get():
            raise StateError(
                "a step cannot make calls, wait, or have steps of its own; do that in the handler"
            )
        return await self._host.perform(operation, work)


class Context(Calls):
    """The one argument of a handler. Its own `call` is made as the agent itself."""

    def __init__(self, request: Frame, host: Host) -> None:
        run = request.get("run") or {}
        super().__init__(host, run.get("id"), on_behalf=False)
        operate = self._operate
        self._seed: str | None = run.get("seed")
        self._draws: dict[str, tuple[int, int]] = {}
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
        self.agent_name: str = turn["agent_name"]
        self.settings: dict[str, Any] = turn["settings"]
        self.reminder = Reminder(**turn["reminder"]) if turn["reminder"] else None
        #: The id of the run, if the handler is durable.
        self.run_id = self._run_id
        self.state = State(operate)
        #: This agent's keys in the request's session, which go when that ends.
        self.session: State | None = None
        if turn.get("has_session"):
            self.session = State(lambda operation: operate({**operation, "session": True}))
        #: The verified chain that the request came under.
        self.delegation_chain: str | None = turn.get("delegation_chain")
        self._traceparent: str | None = turn.get("traceparent")
        #: Calls as this turn's caller, with no more than the scope of its request.
        self.on_behalf = Calls(host, self._run_id, on_behalf=True)

    @property
    def now(self) -> datetime:
        """The host's time when the turn began. In a run, when its last operation ended.

        So a replay sees the same. Inside a step it is the real time.
        """
        if current_step.get():
            return datetime.now(timezone.utc)
        return parse_time(self._host.now)

    @property
    def traceparent(self) -> str | None:
        """The W3C `traceparent` of this turn's or step's span, for spans and calls of its own."""
        step = current_step.get()
        return step.traceparent if step else self._traceparent

    @property
    def step_key(self) -> str:
        """Inside a step: a key for an outside API, the same each time that this step runs."""
        if step := current_step.get():
            return step.key
        raise StateError("each step has its own step_key; read it inside the step's function")

    def random(self) -> float:
        """A random number from 0 up to 1. A replay gets the same one."""
        return (int.from_bytes(self._draw("random")[:8], "big") >> 11) / (1 << 53)

    def uuid(self) -> str:
        """A random UUID. A replay gets the same one."""
        import uuid  # Slow to import, and few handlers need it.

        return str(uuid.UUID(bytes=self._draw("uuid"), version=4))

    def _draw(self, what: str) -> bytes:
        if self._seed is None or current_step.get():
            return os.urandom(16)
        stretch, count = self._draws.get(what, (-1, 0))
        place = self._host.stretch, count + 1 if stretch == self._host.stretch else 0
        self._draws[what] = place
        return hashlib.sha256(f"{self._seed} {what} {place[0]} {place[1]}".encode()).digest()[:16]

    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        timeout: float | timedelta | str = 600,
        retries: int = 0,
        at_most_once: bool = False,
        **others: None,
    ) -> Any:
        """Runs `function(*args)`, plain or async, and stores its JSON result or its exception.

        A dataclass or a pydantic model comes back as itself if the function is annotated so.
        A stored step never runs again. One that a crash cut off runs again with the same
        `step_key`, or with `at_most_once` raises OutcomeUnknown. Past `timeout` it raises
        TimeoutError.
        """
        if others:
            raise TypeError(
                f"a step has no option {min(others)}; for keywords, use functools.partial"
            )
        if not callable(function):
            raise TypeError("a step takes a function and its arguments: cx.step(name, f, a, b)")
        step = {"kind": "step", "name": name, "retries": retries, "at_most_once": at_most_once}
        result = await self._perform({**step, "timeout": _span(timeout)}, partial(function, *args))
        return _as_annotated(function, result)

    async def sleep(self, seconds: float | timedelta | str) -> None:
        """Waits, through any restarts. The agent and the worker are free meanwhile."""
        await self._perform({"kind": "sleep", "seconds": _span(seconds)})

    async def approval(
        self,
        reason: str,
        context: Any,
        *,
        recipient: str | None = None,
        priority: str = "normal",
        deadline: Moment = None,
    ) -> dict[str, Any]:
        """Raises an escalation, and returns its decision once it is accepted.

        Raises Rejected if it is rejected, or if the deadline passes.
        """
        case = {"reason": reason, "context": context, "recipient": recipient, "priority": priority}
        return dict(
            await self._perform({"kind": "approval", **case, "deadline": _moment(deadline)})
        )

    async def signal(self, name: str, timeout: float | timedelta | str | None = None) -> Any:
        """The content of the next signal of this name. Past `timeout` it raises TimeoutError."""
        return await self._perform({"kind": "signal", "name": name, "timeout": _span(timeout)})

    async def tools(self, *agents: str) -> list[Tool]:
        """The endpoints of these agents that this turn's caller may call, as tools for a model."""
        return await find_tools(self.on_behalf, agents)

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

    async def astream(self, chunk: Any) -> bool:
        """Like `stream`. While the caller is slow to read, it holds up no other handler."""
        return bool(await self._aoperate({"op": "stream", "chunk": chunk}))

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

    async def asettle(self) -> None:
        """Like `settle`, for an `async def` handler."""
        await self._aoperate({"op": "settle"})

    async def _aoperate(self, operation: Frame) -> Any:
        # The host answers a run at once. If other tasks ran meanwhile, a replay could differ.
        if self._run_id and not current_step.get():
            return self._operate(operation)
        return await self._host.aoperate(_for_step(operation))


def parse_time(text: str) -> datetime:
    # Python 3.10 reads no `Z`, and only fractions of 3 or 6 digits.
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return datetime.fromisoformat(f"{whole}.{fraction:0<6.6}+00:00")


#: Set for a handler's code, and for all that it starts.
context_here: ContextVar[Context | None] = ContextVar("context", default=None)
#: In a worker that one turn has to itself, that turn's. Its threads inherit no variables.
only_context: list[Context] = []


def current_context() -> Context | None:
    """The context of the handler that is running, for code that was not handed it."""
    return context_here.get() or next(iter(only_context), None)


def current_run() -> Context | None:
    """The same, if this is a durable handler's own code, outside any step."""
    cx = current_context()
    return cx if cx and cx.run_id and not current_step.get() else None


def _as_annotated(function: Callable[..., Any], result: Any) -> Any:
    """As elsewhere in Python, an annotation that is wrong has no effect."""
    if "return" not in getattr(function, "__annotations__", ()):
        return result
    try:
        return parse(get_type_hints(function)["return"], result)
    except (NameError, TypeError, ValueError):
        return result


def _for_step(operation: Frame) -> Frame:
    """Says which step an operation comes from, and refuses those that a replay would lose."""
    step = current_step.get()
    if step is None:
        return operation
    if operation["op"] not in ("stream", "spend", "budget_left", "settle"):
        raise StateError(
            "a step cannot use state, reminders or messages, since a replay skips it; "
            "return a value, and use that in the handler"
        )
    if step.is_over:
        raise StateError("this attempt at the step is over")
    return {**operation, "step": step.number}


def _seconds(time: float | timedelta | None) -> float | None:
    return time.total_seconds() if isinstance(time, timedelta) else time


def _span(time: float | timedelta | str | None) -> str | float | None:
    return time if isinstance(time, str) else _seconds(time)


def _moment(time: Moment) -> str | float | None:
    return time.astimezone().isoformat() if isinstance(time, datetime) else _span(time)
