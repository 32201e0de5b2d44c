"""The socket to the host. Whichever thread waits for a frame reads for all the others."""

import json
import os
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from itertools import count

from ._context import Frame
from ._running import to_json

FRAME_BYTES_MAX = 16 * 1024 * 1024
READ_BYTES = 64 * 1024
LENGTH = struct.Struct(">I")


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)
        #: The frames that no thread is waiting for.
        self.inbox: deque[Frame] = deque()
        #: Called when a thread that waits has put frames in the inbox.
        self.on_inbox: Callable[[], object] = lambda: None
        self.operation_ids = count(1)
        self._unsent: list[bytes] = []
        #: It can be taken again, since a finalizer may print at any point.
        self.sending = threading.RLock()
        self._received = bytearray()
        self._arrived = threading.Condition()
        self._is_reading = False
        self._results: dict[int, Frame] = {}

    def queue(self, frame: Frame) -> None:
        """Adds a frame to those that the next `flush` sends."""
        self.queue_encoded(to_json(frame).encode())

    def queue_encoded(self, data: bytes) -> None:
        if len(data) > FRAME_BYTES_MAX:
            raise ValueError("a message to the host is over 16 MiB")
        with self.sending:
            self._unsent += LENGTH.pack(len(data)), data

    def flush(self) -> None:
        with self.sending:
            data, self._unsent = b"".join(self._unsent), []
            if data:
                self.socket.sendall(data)

    def send(self, frame: Frame) -> None:
        self.queue(frame)
        self.flush()

    def receive(self) -> Frame:
        with self._arrived:
            self._read_until(lambda: bool(self.inbox))
            return self.inbox.popleft()

    def exchange(self, operation: Frame) -> Frame:
        """Sends an operation, and blocks this thread until its result has come."""
        number = operation["operation_id"]
        self._results[number] = {}
        try:
            self.send(operation)
            with self._arrived:
                self._read_until(lambda: bool(self._results[number]))
                return self._results[number]
        finally:
            del self._results[number]

    def give_up(self, number: int, result: Frame) -> None:
        """Ends a thread's wait for a result that will never come."""
        with self._arrived:
            if number in self._results:
                self._results[number] = result
                self._arrived.notify_all()

    def poll(self) -> None:
        """Reads what has come, unless another thread is reading. It never blocks."""
        with self._arrived:
            if not self._is_reading:
                try:
                    self._sort(self.socket.recv(READ_BYTES, socket.MSG_DONTWAIT))
                except BlockingIOError:
                    pass

    def _read_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            if self._is_reading:
                self._arrived.wait()
                continue
            self._is_reading = True
            self._arrived.release()
            try:
                data = self.socket.recv(READ_BYTES)
            finally:
                self._arrived.acquire()
                self._is_reading = False
            self._sort(data)
            if self.inbox:
                self.on_inbox()

    def _sort(self, data: bytes) -> None:
        """Gives each whole frame to the thread that waits for it, or else to the inbox."""
        if not data:
            os._exit(0)
        received, start = self._received, 0
        received += data
        while len(received) - start >= LENGTH.size:
            end = start + LENGTH.size + LENGTH.unpack_from(received, start)[0]
            if end > len(received):
                break
            frame = json.loads(received[start + LENGTH.size : end].decode())
            if frame.get("operation_id") in self._results:
                self._results[frame["operation_id"]] = frame
            else:
                self.inbox.append(frame)
            start = end
        del received[:start]
        self._arrived.notify_all()
