"""The worker's main loop: it serves one request at a time, on the socket that is its stdin."""

import faulthandler
import json
import os
import signal
import socket
import struct
import threading
import time
import traceback
from collections import defaultdict
from types import ModuleType
from typing import Any

from ._context import Context
from ._errors import CallError, Refusal, StateError
from ._loading import BrokenModule, describe, find, prepare_imports, shared_version
from ._running import Handler, Version, run, to_json

Frame = dict[str, Any]
Bound = tuple[Handler, Version | None]
FRAME_BYTES_MAX = 16 * 1024 * 1024


class Channel:
    """The socket to the host. Threads of one handler may each have an operation under way."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._reader = self._socket.makefile("rb")
        self._sending = threading.Lock()
        self._arrived = threading.Condition()
        self._is_reading = False
        self._results: dict[int, Frame] = {}
        self._operations = 0
        self.request_id: str | None = None

    def send(self, frame: Frame) -> None:
        data = to_json(frame).encode()
        if len(data) > FRAME_BYTES_MAX:
            raise ValueError("a message to the host is over 16 MiB")
        self._socket.sendall(struct.pack(">I", len(data)) + data)

    def receive(self) -> Frame:
        header = self._reader.read(4)
        if len(header) < 4:
            os._exit(0)
        frame: Frame = json.loads(self._reader.read(struct.unpack(">I", header)[0]))
        return frame

    def operate(self, request_id: str, operation: Frame) -> Any:
        with self._sending:
            if request_id != self.request_id:
                raise StateError("this context's turn is over")
            self._operations += 1
            number = self._operations
            ids = {"type": "operation", "request_id": request_id, "operation_id": number}
            self.send({**operation, **ids})
            self._results[number] = {}
        result = self._await_result(number)
        if "failure" in result:
            failure = result["failure"]
            error = CallError(failure["status"], failure["reason"], failure)
            error.operation_id = number
            raise error
        if "error" in result:
            raise StateError(result["error"])
        return result["value"]

    def end_turn(self) -> None:
        """Refuses new operations and waits for those under way, so the next frame is a request."""
        with self._sending:
            self.request_id = None
        with self._arrived:
            self._arrived.wait_for(lambda: not self._results)

    def _await_result(self, number: int) -> Frame:
        """Whichever waiting thread comes first reads for them all."""
        with self._arrived:
            while not self._results[number]:
                if self._is_reading:
                    self._arrived.wait()
                    continue
                self._is_reading = True
                self._arrived.release()
                try:
                    frame = self.receive()
                finally:
                    self._arrived.acquire()
                    self._is_reading = False
                with self._sending:
                    self._results[frame["operation_id"]] = frame
                self._arrived.notify_all()
            self._arrived.notify_all()
            return self._results.pop(number)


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
            found[label] = handler, owners
            modules[owners[0]].update(its_modules)
    return {
        label: (handler, shared_version({each for owner in owners for each in modules[owner]}))
        for label, (handler, owners) in found.items()
    }


def register(channel: Channel) -> dict[str, Bound]:
    module = {"id": "agtp_host", "runtime": "python", "pid": os.getpid()}
    channel.send({"type": "hello", "gateway_versions": ["1.0"], "module": module})
    channel.receive()
    errors: list[Frame] = []
    try:
        handlers, ok = bind(channel.receive()["endpoints"], errors), True
    except BrokenModule as error:
        handlers, ok = {}, False
        errors = [{"endpoint": "", "reason": "broken", "detail": str(error)}]
    channel.send({"type": "register_ack", "ok": ok, "resolved": list(handlers), "errors": errors})
    return handlers


def serve(channel: Channel, bound: Bound, request: Frame) -> None:
    request_id = channel.request_id = request["request_id"]
    cx = Context(request, lambda operation: channel.operate(request_id, operation))
    try:
        try:
            envelope = {"body": run(*bound, cx)}
        except Refusal as refusal:
            said = {"code": refusal.reason, "message": refusal.explanation}
            envelope = {"endpoint_error": {**said, "details": refusal.details}}
        finally:
            channel.end_turn()
        channel.send({"type": "response", "request_id": request_id, "envelope": envelope})
    except BaseException as error:  # Even sys.exit() costs only its own request.
        traceback.print_exc()
        frame = {"type": "error", "request_id": request_id, "message": describe(error)}
        if isinstance(error, CallError):
            frame |= {"code": "call_failed", "details": {"operation_id": error.operation_id}}
        channel.send({"code": "handler_exception", **frame})


def die_with_the_host(host: int) -> None:
    """A worker in a handler is not reading its socket, so it would not see the host go."""
    while os.getppid() == host:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    descriptor = os.dup(0)
    channel = Channel(descriptor)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A child that kept the socket open would hide this process's death from the host.
    os.register_at_fork(after_in_child=lambda: os.dup2(0, descriptor, inheritable=False))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    threading.Thread(target=die_with_the_host, args=(os.getppid(),), daemon=True).start()
    prepare_imports(channel.receive()["files"])
    handlers = register(channel)
    while True:
        frame = channel.receive()
        if frame["type"] == "request":
            envelope = frame["envelope"]
            serve(channel, handlers[f"{envelope['method']} {envelope['path']}"], frame)
