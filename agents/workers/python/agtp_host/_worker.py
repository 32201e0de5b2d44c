"""The worker's main loop: it serves one request at a time, on the socket that is its stdin."""

import faulthandler
import importlib
import json
import os
import signal
import socket
import struct
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from ._context import Context, Handler, run
from ._errors import CallError, Refusal, StateError

Frame = dict[str, Any]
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
        data = json.dumps(frame, ensure_ascii=False, allow_nan=False).encode()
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


def find(reference: str) -> Handler:
    """`module.function`, or a bare name that exactly one module in handlers/ defines."""
    module, _, name = reference.removeprefix("handlers.").rpartition(".")
    if module:
        path = Path("handlers", *module.split("."))
        if not (path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()):
            raise LookupError(f"there is no {path}.py")
        modules = [module]
    else:
        modules = [file.stem for file in sorted(Path("handlers").glob("[!.]*.py"))]
        modules = [name for name in modules if not name.startswith("test_")]
    candidates = (getattr(load(module), name, None) for module in modules)
    found: list[Handler] = list({id(each): each for each in candidates if callable(each)}.values())
    if len(found) != 1:
        where = f"handlers/{module}.py" if module else "handlers/"
        raise LookupError(f"{where} has {'several functions' if found else 'no function'} {name}")
    return found[0]


class BrokenModule(Exception):
    """A module of handlers/ raised while it was imported."""


def load(module: str) -> Any:
    try:
        # Through the package, so that a file named like a standard module is still found.
        return importlib.import_module(f"handlers.{module}")
    except BaseException as error:
        traceback.print_exc()
        raise BrokenModule(f"handlers/{module}.py raised {describe(error)}") from error


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".encode(errors="replace").decode()[:2000]


def register(channel: Channel) -> dict[str, Handler]:
    module = {"id": "agtp_host", "runtime": "python", "pid": os.getpid()}
    channel.send({"type": "hello", "gateway_versions": ["1.0"], "module": module})
    channel.receive()
    handlers, errors, ok = {}, [], True
    for endpoint in channel.receive()["endpoints"]:
        label = f"{endpoint['method']} {endpoint['path']}"
        try:
            handlers[label] = find(endpoint["handler_reference"])
        except LookupError as error:
            errors.append({"endpoint": label, "reason": "not_found", "detail": str(error)})
        except BrokenModule as error:
            errors, ok = [{"endpoint": label, "reason": "broken", "detail": str(error)}], False
            break
    channel.send({"type": "register_ack", "ok": ok, "resolved": list(handlers), "errors": errors})
    return handlers


def serve(channel: Channel, handler: Handler, request: Frame) -> None:
    request_id = channel.request_id = request["request_id"]
    cx = Context(request, lambda operation: channel.operate(request_id, operation))
    try:
        try:
            envelope = {"body": run(handler, cx)}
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
    channel = Channel(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    threading.Thread(target=die_with_the_host, args=(os.getppid(),), daemon=True).start()
    sys.path[:1] = [os.getcwd()]
    sys.path.append(os.path.abspath("handlers"))
    handlers = register(channel)
    while True:
        frame = channel.receive()
        if frame["type"] == "request":
            envelope = frame["envelope"]
            serve(channel, handlers[f"{envelope['method']} {envelope['path']}"], frame)
