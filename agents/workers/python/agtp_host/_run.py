"""A durable handler's side of its run.

The handler begins operations. Once none of its tasks has anything more to do, the worker asks the
host for one event, and hands that over. So a replay, which gets the same events, runs the
handler's tasks in the same order.
"""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import TYPE_CHECKING, Any

from ._context import Frame, StepAttempt, current_step, parse_time
from ._errors import Cancelled, Refusal, StepError, blame, error_of_operation, from_data, to_data
from ._loading import describe
from ._running import is_json

if TYPE_CHECKING:
    from ._loop import Loop
    from ._turn import Turn

#: Set for the code that a replay runs again, which is all but the steps' functions.
replayed_run: contextvars.ContextVar["Run | None"] = contextvars.ContextVar("run", default=None)


@dataclass(slots=True)
class Operation:
    outcome: "asyncio.Future[Frame]"
    #: The rest is for a step.
    work: Callable[[], Any] | None = None
    context: contextvars.Context | None = None
    attempt: StepAttempt | None = None
    task: "asyncio.Task[None] | None" = None
    error: BaseException | None = None

    def stop(self) -> None:
        if self.attempt and self.task:
            self.attempt.is_over = True
            self.task.cancel()


class Run:
    def __init__(self, loop: "Loop", turn: "Turn", seed: str) -> None:
        #: The name of an operation that the handler has made, and has not awaited.
        self.forgotten: str | None = None
        #: Each run begins elsewhere, so that the tasks of many runs do not have the same hashes.
        self.task_numbers = count(int(seed[:12], 16))
        #: How many of the handler's own calls are in threads. It is not idle until they end.
        self.threads = 0
        self._loop = loop
        self._turn = turn
        self._open: dict[int, Operation] = {}
        self._begun = 0
        #: The id of the `next` that has not been answered.
        self._asked: int | None = None
        self._will_look = False
        self._is_stirred = False
        self._is_over = False

    async def perform(self, operation: Frame, work: Callable[[], Any] | None) -> Any:
        if self._is_over:
            # The run goes on elsewhere, or later. This is a `finally` of the pass that has ended.
            raise asyncio.CancelledError
        self.check_awaited()
        number, own = self._begin(operation, work)
        try:
            outcome = await own.outcome
        finally:
            own.stop()
            self._abandon(number)
        if "value" in outcome:
            return outcome["value"]
        if "raised" in outcome:
            # Rebuilt even in the first pass, so that a replay catches just the same.
            raise from_data(outcome["raised"]) from own.error
        raise error_of({**outcome, "number": number}, is_a_call=operation["kind"] == "call")

    def now(self) -> datetime:
        return parse_time(self._turn.now)

    def set_timer(self, seconds: float, on_end: Callable[[Frame], None]) -> Callable[[], None]:
        """A sleep of the run, for one of asyncio's timers. Returns what takes it back."""
        if self._is_over:
            return lambda: None
        number, own = self._begin({"kind": "sleep", "seconds": seconds}, None)
        own.outcome.add_done_callback(lambda ended: on_end({**ended.result(), "number": number}))
        self.stir()
        return lambda: self._abandon(number)

    def check_awaited(self) -> None:
        if self.forgotten:
            raise StepError(f"the handler calls cx.{self.forgotten}(…) with no `await`; add one")

    def _begin(self, operation: Frame, work: Callable[[], Any] | None) -> tuple[int, Operation]:
        self._loop.queue(self._turn.frame({"op": "begin", **operation}))
        self._begun += 1
        context = contextvars.copy_context() if work else None
        own = self._open[self._begun] = Operation(self._loop.create_future(), work, context)
        return self._begun, own

    def _abandon(self, number: int) -> None:
        if self._open.pop(number, None) and not self._is_over:
            self._loop.queue(self._turn.frame({"op": "abandon", "number": number}))

    def stir(self) -> None:
        """One of the handler's callbacks has been scheduled. The look comes after it."""
        if self._will_look:
            self._is_stirred = True
        else:
            self._will_look = True
            self._loop.later(self._look)

    def end(self) -> None:
        self._is_over = True
        if self._asked:
            self._loop.forget(self._asked)

    def _look(self) -> None:
        if self._is_stirred:
            self._is_stirred = False
            self._loop.later(self._look)
            return
        self._will_look = False
        if self._open and self._asked is None and not (self._is_over or self.threads):
            frame = self._turn.begin({"op": "next"})
            self._asked = frame["operation_id"]
            self._loop.queue(frame, self._take_event)

    def _take_event(self, result: Frame) -> None:
        self._asked = None
        event = result.get("value", {})
        for start in event.get("start", []):
            self._start(start)
        if ended := event.get("ended"):
            self._turn.now = ended["now"]
            self._turn.stretch += 1
            own = self._open.pop(ended["number"], None)
            if own and not own.outcome.done():
                own.outcome.set_result(ended["outcome"])
        if "error" in result:
            for own in self._open.values():
                if not own.outcome.done():
                    own.outcome.set_exception(StepError(result["error"]))
        if not self._will_look:
            self.stir()

    def _start(self, start: Frame) -> None:
        own = self._open.get(start["number"])
        if own is None or own.context is None:
            return
        own.stop()
        own.attempt = attempt = StepAttempt(start["number"], start["key"], start["traceparent"])

        def begin() -> None:
            replayed_run.set(None)
            current_step.set(attempt)
            own.task = self._loop.create_task(self._attempt(own, attempt, start["attempt"]))

        own.context.copy().run(begin)

    async def _attempt(self, own: Operation, attempt: StepAttempt, count: int) -> None:
        try:
            said: Frame = {"value": await call_plain_or_async(own.work)}
        except BaseException as error:
            own.error = error
            raised = {"message": describe(error), "final": isinstance(error, Refusal)}
            said = {"raised": {**raised, "data": to_data(error, is_json)}}
        if attempt.is_over or self._is_over:
            return
        own.task = None
        attempt.is_over = True
        frame = self._turn.frame({"op": "finish", "number": attempt.number, "attempt": count})
        try:
            self._loop.queue({**frame, **said})
        except (TypeError, ValueError, RecursionError) as error:
            self._loop.queue({**frame, "invalid": describe(error)})


def error_of(outcome: Frame, is_a_call: bool) -> BaseException:
    """For an operation that was cancelled, or that the host has refused."""
    if "cancelled" in outcome:
        return blame(Cancelled("the run was cancelled"), number=outcome["number"])
    return blame(error_of_operation(outcome["failure"], is_a_call), number=outcome["number"])


async def call_plain_or_async(work: Any) -> Any:
    """A plain function gets a thread, so that it may block."""

    def in_thread() -> Any:
        try:
            return work()
        except StopIteration as error:  # No future can hold one, so the step would never end.
            raise RuntimeError("the function raised StopIteration") from error

    result = work() if inspect.iscoroutinefunction(work) else await asyncio.to_thread(in_thread)
    return await result if inspect.isawaitable(result) else result
