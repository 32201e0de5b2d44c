"""The worker's main loop, on the socket that is its stdin.

It serves one request at a time, unless the host makes it a worker that async handlers share.
"""

import faulthandler
import gc
import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from ._channel import Channel
from ._context import Context, Frame
from ._kind import is_async
from ._loading import BrokenModule, declarations, find, prepare_imports, shared_version
from ._output import capture_output
from ._running import Handler, Version, run
from ._turn import Turn
from ._watchdog import watch

if TYPE_CHECKING:
    from ._loop import Loop

Bound = tuple[Handler, Version | None]


def bind(endpoints: list[Frame], errors: list[Frame]) -> dict[str, Bound]:
    """The endpoints that have a function here, by label. The others go into `errors`."""
    found = {}
    modules: dict[str, set[ModuleType]] = defaultdict(set)
    for endpoint in endpoints:
        label, owners = f"{endpoint['method']} {endpoint['path']}", endpoint["owners"]
        try:
            handler, its_modules = find(endpoint["handler_reference"])
        except LookupError as error:
            errors.append({"endpoint": label, "reason": "not_found", "detail": str(error)})
        else:
            if endpoint["durable"] and not is_async(handler):
                name = endpoint["handler_reference"]
                raise BrokenModule(f"{name} is durable, so it must be async; write `async def`")
            found[label] = handler, owners
            modules[owners[0]].update(its_modules)
    return {
        label: (handler, shared_version({each for owner in owners for each in modules[owner]}))
        for label, (handler, owners) in found.items()
    }


def register(channel: Channel) -> dict[str, Bound]:
    module = {"id": "agtp_host", "runtime": "python", "pid": os.getpid()}
    channel.send({"type": "hello", "gateway_versions": ["1.0"], "module": module})
    asked = channel.receive()
    if asked["type"] == "declare":
        channel.send({"type": "declarations", **declarations(asked["every_file"])})
        os._exit(0)
    errors: list[Frame] = []
    endpoints = channel.receive()["endpoints"]
    if any(endpoint["durable"] for endpoint in endpoints):
        from ._replayable import prepare_for_runs  # It needs asyncio, which is slow to import.

        prepare_for_runs()
    try:
        handlers, ok = bind(endpoints, errors), True
    except BrokenModule as error:
        handlers, ok = {}, False
        errors = [{"endpoint": "", "reason": "broken", "detail": str(error)}]
    shared = [label for label, (handler, _) in handlers.items() if is_async(handler)]
    found = {"resolved": list(handlers), "shared": shared, "errors": errors}
    channel.send({"type": "register_ack", "ok": ok, **found})
    return handlers


def serve_alone(channel: Channel, bound: Bound, request: Frame, loop: Callable[[], "Loop"]) -> None:
    turn = Turn(channel, request)
    output, error = None, None
    try:
        output = run(
            *bound, Context(request, turn), lambda work: loop().complete(turn, request, work)
        )
    except BaseException as raised:
        error = raised
    turn.is_over = True
    # A call that a thread has under way stands, and so must be in the turn's record.
    while turn.under_way:
        if turn.loop:
            turn.loop.run_for_a_moment()
        else:
            time.sleep(0.002)
    turn.answer(output, error)
    channel.flush()


def die_with_the_host(host: int) -> None:
    """A worker in a handler is not reading its socket, so it would not see the host go."""
    while os.getppid() == host:
        time.sleep(1)
    os._exit(1)


def main(files: dict[str, str]) -> None:
    descriptor = os.dup(0)
    channel = Channel(descriptor)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A child that kept the socket open would hide this process's death from the host.
    os.register_at_fork(after_in_child=lambda: os.dup2(0, descriptor, inheritable=False))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    threading.Thread(target=die_with_the_host, args=(os.getppid(),), daemon=True).start()
    capture_output()
    prepare_imports(files)
    handlers = register(channel)
    # What the imports made stays for good, so the collector need never look at it again.
    gc.freeze()

    def handler_of(request: Frame) -> Bound:
        return handlers["{method} {path}".format_map(request["envelope"])]

    @cache
    def loop() -> "Loop":
        from ._loop import Loop  # asyncio is slow to import, and most workers never need it.

        return Loop(channel, handler_of)

    while True:
        frame = channel.receive()
        if frame.get("shared"):
            threading.Thread(
                target=watch, args=(channel, threading.main_thread()), daemon=True
            ).start()
            loop().serve_for_ever(frame)
        elif frame["type"] == "request":
            serve_alone(channel, handler_of(frame), frame, loop)
