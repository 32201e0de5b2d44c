"""One request in a worker: its operations, and its answer."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._channel import Channel
from ._context import Frame
from ._errors import (
    CallError,
    Cancelled,
    InvalidInput,
    Refusal,
    StateError,
    blame,
    blamed_operation,
)
from ._loading import describe
from ._output import format_traceback
from ._running import to_json

if TYPE_CHECKING:
    from asyncio import Task

    from ._loop import Loop
    from ._run import Run

LINE_CHARACTERS_MAX = 8192
#: A turn's first writes are far from every limit of the host's, and need not wait for its answer.
QUICK_WRITE_BYTES_MAX = 256 * 1024
QUICK_KEY_CHARACTERS_MAX = 256
QUICK_DEPTH_MAX = 16
OVER = {"error": "this context's turn is over"}


class Turn:
    def __init__(self, channel: Channel, request: Frame) -> None:
        self.channel = channel
        self.id: str = request["request_id"]
        self.now: str = request["turn"]["now"]
        self.stretch = 0
        self.is_over = False
        may_write = request["turn"].get("may_write")
        self._quick_bytes_left = QUICK_WRITE_BYTES_MAX if may_write else 0
        #: By level, the line that is being printed. None once the turn has answered.
        self._lines: dict[str, str] | None = {}
        #: The operations whose results have not come.
        self.under_way: set[int] = set()
        #: These are set once the turn is on the event loop.
        self.loop: Loop | None = None
        self.run: Run | None = None
        self.tasks: set[Task[Any]] = set()

    def log(self, text: str, level: str) -> bool:
        # Under the lock, since the host takes nothing of a turn after its answer.
        with self.channel.sending:
            if self._lines is None:
                return False
            *lines, rest = (self._lines.pop(level, "") + text).split("\n")
            if len(rest) > LINE_CHARACTERS_MAX:
                lines.append(rest)
            elif rest:
                self._lines[level] = rest
            for line in lines:
                line = line[:LINE_CHARACTERS_MAX].encode(errors="backslashreplace").decode()
                self.channel.queue(self.frame({"op": "log", "level": level, "message": line}))
            self.channel.flush()
        return True

    def frame(self, operation: Frame) -> Frame:
        return {**operation, "type": "operation", "request_id": self.id}

    def begin(self, operation: Frame) -> Frame:
        """The frame of an operation that gets a result."""
        if self.is_over:
            raise StateError(OVER["error"])
        frame = self.frame(operation)
        frame["operation_id"] = next(self.channel.operation_ids)
        return frame

    def _write_quickly(self, operation: Frame) -> bool:
        """Queues a write that the host has no cause to refuse. Returns false for any other."""
        key = operation["key"]
        if (
            self._quick_bytes_left > 0
            and type(key) is str
            and len(key) <= QUICK_KEY_CHARACTERS_MAX
            # Nothing else is encoded here, since encoding may use up an iterator.
            and is_plain(operation.get("value"), QUICK_DEPTH_MAX)
        ):
            data = to_json(self.frame(operation)).encode()
            with self.channel.sending:
                self._quick_bytes_left -= len(data)
                if self._quick_bytes_left >= 0 and not self.is_over and self._lines is not None:
                    self.channel.queue_encoded(data)
                    return True
        # This write's size is not known, so later ones may be near a limit.
        self._quick_bytes_left = 0
        return False

    def operate(self, operation: Frame) -> Any:
        if operation["op"] in ("state_put", "state_delete") and self._write_quickly(operation):
            return None
        frame = self.begin(operation)
        # The agent that is called may need a worker, and this one cannot serve it meanwhile.
        blocks_others = operation["op"] == "call" and self.loop and self.loop.is_shared_here()
        self.under_way.add(frame["operation_id"])
        try:
            if blocks_others:
                self.channel.queue({"type": "blocked"})
            return value_of(self.channel.exchange(frame))
        finally:
            self.under_way.discard(frame["operation_id"])
            if blocks_others:
                self.channel.send({"type": "unblocked"})

    async def aoperate(self, operation: Frame) -> Any:
        import asyncio  # Slow to import, and most workers never need it.

        if self.loop is not asyncio.get_running_loop() or self.loop is None:
            return await asyncio.to_thread(self.operate, operation)
        return value_of(await self.loop.exchange(self, operation))

    async def perform(self, operation: Frame, work: Callable[[], Any] | None = None) -> Any:
        if self.run is None:
            raise StateError(OVER["error"])
        return await self.run.perform(operation, work)

    def end(self) -> None:
        """Refuses new operations, and frees the threads that wait for results."""
        self.is_over = True
        self._lines = None
        for number in list(self.under_way):
            self.channel.give_up(number, OVER)

    def answer(self, output: Any = None, error: BaseException | None = None) -> None:
        """Queues the handler's output, or its error."""
        with self.channel.sending:
            for level in list(self._lines or ()):
                self.log("\n", level)
            try:
                self.channel.queue(self._response(output, unwrapped(error)))
            except BaseException as cause:  # Even sys.exit() costs only its own request.
                self.channel.queue(self._failure(cause, whole=error or cause))
            self._lines = None

    def _response(self, output: Any, error: BaseException | None) -> Frame:
        if isinstance(error, Refusal):
            said = {"code": error.reason, "message": error.explanation, "details": error.details}
            envelope: Frame = {"endpoint_error": said}
        elif error is None:
            envelope = {"body": output}
        else:
            raise error
        return {"type": "response", "request_id": self.id, "envelope": envelope}

    def _failure(self, cause: BaseException, whole: BaseException) -> Frame:
        frame: Frame = {"type": "error", "request_id": self.id, "message": describe(cause)}
        if isinstance(cause, InvalidInput):
            faults = [{"path": place, "message": text} for place, text in cause.faults]
            return {**frame, "code": "invalid_input", "details": faults}
        if not isinstance(cause, Cancelled):
            self.log(format_traceback(whole), "error")
        if operation := blamed_operation(cause):
            return {**frame, "code": "call_failed", "details": operation}
        return {**frame, "code": "handler_exception"}


def is_plain(value: Any, depth: int) -> bool:
    """Whether the host holds it exactly. It may refuse a long integer, or keys that clash."""
    if type(value) is dict:
        return depth > 0 and all(
            type(key) is str and is_plain(value[key], depth - 1) for key in value
        )
    if type(value) in (list, tuple):
        return depth > 0 and all(is_plain(item, depth - 1) for item in value)
    return (
        abs(value) < 2**53 if type(value) is int else type(value) in (str, float, bool, type(None))
    )


def value_of(result: Frame) -> Any:
    if "failure" in result:
        failure = result["failure"]
        error = CallError(failure["status"], failure["reason"], failure)
        raise blame(error, operation_id=result["operation_id"])
    if "error" in result:
        raise StateError(result["error"])
    return result["value"]


def unwrapped(error: BaseException | None) -> BaseException | None:
    """A task group wraps what its tasks raise. The first counts."""
    if sys.version_info >= (3, 11):
        while isinstance(error, BaseExceptionGroup):  # noqa: F821
            error = error.exceptions[0]
    return error
