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
from typing import TYPE_CHECKING, Any

from ._context import Frame, StepAttempt, current_step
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
    work: Callable[[], Any] | None
    context: contextvars.Context | None
    attempt: StepAttempt | None = None
    task: "asyncio.Task[None] | None" = None
    error: BaseException | None = None

    def stop(self) -> None:
        if self.attempt and self.task:
            self.attempt.is_over = True
            self.task.cancel()


class Run:
    def __init__(self, loop: "Loop", turn: "Turn") -> None:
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
        self._loop.queue(self._turn.frame({"op": "begin", **operation}))
        number = self._begun = self._begun + 1
        context = contextvars.copy_context() if work else None
        own = self._open[number] = Operation(self._loop.create_future(), work, context)
        try:
            outcome = await own.outcome
        finally:
            own.stop()
            if self._open.pop(number, None) and not self._is_over:
                self._loop.queue(self._turn.frame({"op": "abandon", "number": number}))
        if "value" in outcome:
            return outcome["value"]
        if "raised" in outcome:
            # Rebuilt even in the first pass, so that a replay catches just the same.
            raise from_data(outcome["raised"]) from own.error
        if "cancelled" in outcome:
            raise blame(Cancelled("the run was cancelled"), number=number)
        raise blame(
            error_of_operation(outcome["failure"], operation["kind"] == "call"), number=number
        )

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
        if self._open and self._asked is None and not self._is_over:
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


async def call_plain_or_async(work: Any) -> Any:
    """A plain function gets a thread, so that it may block."""
    result = work() if inspect.iscoroutinefunction(work) else await asyncio.to_thread(work)
    return await result if inspect.isawaitable(result) else result
