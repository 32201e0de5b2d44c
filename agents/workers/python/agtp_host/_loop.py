"""The worker's event loop. A process has one, so a module may keep clients bound to it."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

from ._channel import Channel
from ._context import Context, Frame
from ._replayable import NumberedTask
from ._run import Run, error_of, replayed_run
from ._running import Handler, Version, arun
from ._turn import Turn

#: Plain functions that run at once, as steps or through asyncio.to_thread.
THREADS_MAX = 1024
#: The host takes 64 operations of a turn at once. The rest are left for those that block.
OPERATIONS_MAX = 48

#: The turn that a task belongs to.
_owner: contextvars.ContextVar[Turn | None] = contextvars.ContextVar("turn", default=None)


class Loop(asyncio.SelectorEventLoop):
    def __init__(
        self, channel: Channel, handler_of: Callable[[Frame], tuple[Handler, Version | None]]
    ) -> None:
        #: For the worker's own callbacks, which belong to no turn.
        self._plain = contextvars.Context()
        super().__init__()
        self._channel = channel
        self._handler_of = handler_of
        self._turns: dict[str, Turn] = {}
        self._on_result: dict[int, Callable[[Frame], None]] = {}
        self._slots: WeakKeyDictionary[Turn, asyncio.Semaphore] = WeakKeyDictionary()
        self._will_flush = False
        self._shared_thread: int | None = None
        self.set_default_executor(ThreadPoolExecutor(THREADS_MAX))
        self._plain.run(self.add_reader, channel.socket, self._read)
        channel.on_inbox = self._dispatch_soon

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        """Tells a run whenever its handler has more to do."""
        handle = super().call_soon(callback, *args, context=context)
        if run := (replayed_run.get() if context is None else context.get(replayed_run)):
            run.stir()
        return handle

    def create_task(self, coro: Any, **options: Any) -> Any:
        context = options.get("context")
        if run := (replayed_run.get() if context is None else context.get(replayed_run)):
            task: Any = NumberedTask(next(run.task_numbers), coro, loop=self, **options)
        else:
            task = super().create_task(coro, **options)
        if turn := _owner.get():
            turn.tasks.add(task)
            task.add_done_callback(turn.tasks.discard, context=self._plain)
        return task

    def time(self) -> float:
        """For a durable handler's own code, the time of its run's last event."""
        run = replayed_run.get()
        return run.now().timestamp() if run else super().time()

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        """A durable handler's timers are sleeps of its run, so they fire alike in a replay."""
        run = replayed_run.get()
        if run is None:
            return super().call_at(when, callback, *args, context=context)
        handle = _DurableTimer(when, callback, args, self, context)
        seconds = round(when - self.time(), 6)

        def on_end(outcome: Frame) -> None:
            if "value" in outcome:
                self.call_soon(handle.fire)
            elif _is_a_sleep(callback) and not args[0].done():
                args[0].set_exception(error_of(outcome, is_a_call=False))
            elif "cancelled" in outcome:
                # A run that has been cancelled may not wait, but its clean-up keeps its timeouts.
                self._plain.run(self.call_later, seconds, handle.fire)

        handle.take_back = run.set_timer(min(seconds, 1e12), on_end)
        return handle

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        if run := replayed_run.get():
            run.threads += 1
            future.add_done_callback(lambda _: setattr(run, "threads", run.threads - 1))
        return future

    def later(self, callback: Callable[[], object]) -> None:
        """Runs a callback of the worker's own, after all that are ready now."""
        super().call_soon(callback, context=self._plain)

    def queue(self, frame: Frame, on_result: Callable[[Frame], None] | None = None) -> None:
        """Sends a frame together with the others of this round of the loop."""
        self._channel.queue(frame)
        if on_result:
            self._on_result[frame["operation_id"]] = on_result
        self._flush_soon()

    def forget(self, operation_id: int) -> None:
        self._on_result.pop(operation_id, None)

    async def exchange(self, turn: Turn, operation: Frame) -> Frame:
        if turn not in self._slots:
            self._slots[turn] = asyncio.Semaphore(OPERATIONS_MAX)
        async with self._slots[turn]:
            frame, result = turn.begin(operation), self.create_future()

            def arrive(frame: Frame) -> None:
                turn.under_way.discard(frame["operation_id"])
                if not result.done():
                    result.set_result(frame)

            self.queue(frame, arrive)
            turn.under_way.add(frame["operation_id"])
            return dict(await result)

    def is_shared_here(self) -> bool:
        """Whether blocking this thread would hold up other turns."""
        return self._shared_thread == threading.get_ident()

    def complete(self, turn: Turn, request: Frame, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Runs a coroutine of a turn that has this worker to itself."""
        task = self._start(turn, request, coroutine)
        try:
            output = self.run_until_complete(task)
            if turn.run:
                turn.run.check_awaited()
            return output
        finally:
            # They would otherwise go on during the next turn, which may be another agent's.
            if turn.run:
                turn.run.end()
            while tasks := asyncio.all_tasks(self):
                for each in tasks:
                    each.cancel()
                self.run_until_complete(asyncio.wait(tasks))

    def run_for_a_moment(self) -> None:
        self.run_until_complete(asyncio.sleep(0.002))

    def serve_for_ever(self, first: Frame) -> None:
        """Carries many turns at once."""
        self._shared_thread = threading.get_ident()
        self._channel.inbox.appendleft(first)
        self.later(self._dispatch)
        while True:
            try:
                self.run_forever()
            except (SystemExit, KeyboardInterrupt):
                pass  # A task has raised it, and whoever awaits that task gets it too.

    def _start(self, turn: Turn, request: Frame, coroutine: Coroutine[Any, Any, Any]) -> Any:
        def start() -> Any:
            _owner.set(turn)
            if "run" in request:
                turn.run = Run(self, turn, request["run"]["seed"])
                replayed_run.set(turn.run)
            return self.create_task(coroutine)

        turn.loop = self
        # A copy of the main context, so that variables which a module has set are kept.
        return _main_context.copy().run(start)

    async def _serve(self, turn: Turn, request: Frame) -> None:
        output, error = None, None
        try:
            output = await arun(*self._handler_of(request), Context(request, turn))
            if turn.run:
                turn.run.check_awaited()
        except BaseException as raised:
            error = raised
        if self._turns.get(turn.id) is turn:
            self._end(turn)
            # A call that is under way stands, and so must be in the turn's record.
            while turn.under_way and self._turns.get(turn.id) is turn:
                await asyncio.sleep(0.002)
            if self._turns.pop(turn.id, None):
                turn.answer(output, error)
                self._flush_soon()

    def _end(self, turn: Turn) -> None:
        turn.is_over = True
        if turn.run:
            turn.run.end()
        for task in turn.tasks - {asyncio.current_task(self)}:
            task.cancel()

    def _cancel(self, request_id: str) -> None:
        """The host has ended a turn: it was too late, or its run has stopped or is to wait."""
        if turn := self._turns.pop(request_id, None):
            self._end(turn)
            turn.end()
            for operation_id in list(turn.under_way):
                self.forget(operation_id)
        self.queue({"type": "cancelled", "request_id": request_id})

    def _read(self) -> None:
        self._channel.poll()
        self._dispatch()

    def _dispatch_soon(self) -> None:
        if self.is_running():
            self.call_soon_threadsafe(self._dispatch, context=self._plain)

    def _dispatch(self) -> None:
        inbox = self._channel.inbox
        while inbox:
            frame = inbox.popleft()
            if frame["type"] == "request":
                turn = self._turns[frame["request_id"]] = Turn(self._channel, frame)
                self._start(turn, frame, self._serve(turn, frame))
            elif frame["type"] == "cancel":
                self._cancel(frame["request_id"])
            elif on_result := self._on_result.pop(frame.get("operation_id", 0), None):
                on_result(frame)

    def _flush_soon(self) -> None:
        if not self._will_flush:
            self._will_flush = True
            self.later(self._flush)

    def _flush(self) -> None:
        self._will_flush = False
        self._channel.flush()


class _DurableTimer(asyncio.TimerHandle):
    take_back: Callable[[], None]

    def fire(self) -> None:
        if not self.cancelled():
            self._run()

    def cancel(self) -> None:
        self.take_back()
        super().cancel()


def _is_a_sleep(callback: Any) -> bool:
    """Whether a timer is that of `asyncio.sleep`, whose first argument is its future."""
    return getattr(callback, "__name__", "") == "_set_result_unless_cancelled"


_main_context = contextvars.copy_context()
