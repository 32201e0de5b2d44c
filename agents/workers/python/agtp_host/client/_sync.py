"""The client for plain code. It runs the async one on a thread that all clients share."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ._async import AsyncClient, AsyncRun, AsyncStream
from ._reply import Chunk, Reply
from ._transport import CallOptions, settings_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class Stream:
    """Chunks as they come.

    Once they have ended, `reply` has the answer, whose receipt covers them.
    """

    def __init__(self, stream: AsyncStream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Chunk]:
        chunks = self._stream.__aiter__()
        try:
            while chunk := _wait(anext(chunks, None)):
                yield chunk
        except GeneratorExit:
            _wait(chunks.aclose())

    @property
    def reply(self) -> Reply:
        return self._stream.reply


class Client:
    """Calls one host as one caller.

    Threads may share it. It takes the arguments of `AsyncClient`.
    """

    def __init__(self, address: str | Callable[[], str], **settings: Any) -> None:
        self._make: Callable[[], AsyncClient] = lambda: AsyncClient(address, **settings)
        self._by_process = {os.getpid(): self._make()}

    @classmethod
    def from_dir(cls, folder: str | Path, agent: str = "operator", **changes: Any) -> "Client":
        """Finds and trusts a deployment's host, and calls as one of its agents."""
        return cls(**settings_of(folder, agent) | changes)

    def call(
        self, method: str, path: str, input: Any = None, **options: "Unpack[CallOptions]"
    ) -> Reply:
        """Raises Refused unless it succeeds.

        A `{name}` segment of the path is filled from the input.
        """
        return _wait(self._client.call(method, path, input, **options))

    def stream(
        self, method: str, path: str, input: Any = None, **options: "Unpack[CallOptions]"
    ) -> Stream:
        """Like `call`, with the handler's chunks.

        It follows a run that the call begins to its end.
        """
        return Stream(self._client.stream(method, path, input, **options))

    def start(
        self, method: str, path: str, input: Any = None, **options: "Unpack[CallOptions]"
    ) -> "Run":
        """Begins a run, and returns as soon as the host has stored it."""
        return Run(_wait(self._client.start(method, path, input, **options)))

    def run(self, run_id: str) -> "Run":
        return Run(self._client.run(run_id))

    def close(self) -> None:
        _wait(self._client.close())

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _client(self) -> AsyncClient:
        """A forked process must not use its parent's connections."""
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = self._make()
        return self._by_process[os.getpid()]


class Run:
    """One run of a durable handler or a recipe. `AsyncRun` says what each method does."""

    def __init__(self, run: AsyncRun) -> None:
        self.id = run.id
        self._run = run

    def show(self) -> dict[str, Any]:
        return _wait(self._run.show())

    def settled(self) -> dict[str, Any]:
        return _wait(self._run.settled())

    def result(self) -> Any:
        return _wait(self._run.result())

    def follow(self, after: int = 0) -> Stream:
        return Stream(self._run.follow(after))

    def signal(self, name: str, content: Any = None) -> None:
        _wait(self._run.signal(name, content))

    def cancel(self) -> None:
        _wait(self._run.cancel())

    def resume(self) -> None:
        _wait(self._run.resume())

    def approve(self, reason: str | None = None) -> None:
        _wait(self._run.approve(reason))

    def reject(self, reason: str | None = None) -> None:
        _wait(self._run.reject(reason))


def _wait(work: Awaitable[T]) -> T:
    async def run() -> T:
        return await work

    with _starting:
        loop = _loop_of(os.getpid())
    result = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        return result.result()
    finally:
        result.cancel()  # After Ctrl-C.


_starting = threading.Lock()


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agtp-client", daemon=True).start()
    return loop
