"""Sends what a handler prints to the host as its turn's, so that the log can say whose it is."""

import os
import sys
import traceback
from typing import Any, TextIO

from ._context import current_context


class TurnStream:
    """Stands in for standard output or standard error. Outside a turn it writes to the real one."""

    def __init__(self, real: TextIO, level: str) -> None:
        self._real = real
        self._level = level

    def write(self, text: str) -> int:
        cx = current_context()
        if not (isinstance(text, str) and cx and cx._host.log(text, self._level)):
            self._real.write(text)
        return len(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def capture_output() -> None:
    sys.stdout, sys.stderr = TurnStream(sys.stdout, "info"), TurnStream(sys.stderr, "warn")

    def release() -> None:
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__

    os.register_at_fork(after_in_child=release)


def format_traceback(error: BaseException) -> str:
    """Without the frames of this package and of imports, so that it begins with the author's."""
    whole = traceback.TracebackException.from_exception(error)
    parts = [whole]
    while parts:
        part = parts.pop()
        ours = ("<agtp_host", "<frozen importlib")
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(ours)]
        while part.stack and part.stack[0].filename.endswith("importlib/__init__.py"):
            del part.stack[0]
        linked = [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())]
        parts += filter(None, linked)
    return "".join(whole.format())
