"""Notices a handler that blocks the event loop which it shares with others."""

import os
import sys
import threading
import time
import traceback
from types import FrameType

from ._channel import Channel

LOOK_EVERY_SECONDS = 0.1
#: A callback that is found running in so many looks in a row is blocking.
LOOKS_MAX = 3


def watch(channel: Channel, thread: threading.Thread) -> None:
    """Tells the host to send new turns elsewhere meanwhile, and logs each such line once."""
    handlers = os.path.join(os.getcwd(), "handlers", "")
    reported: set[str] = set()
    last, looks, own_looks = None, 0, 0
    while True:
        time.sleep(LOOK_EVERY_SECONDS)
        top = sys._current_frames().get(thread.ident or 0)
        callback, line = running_callback(top, handlers)
        was_blocked = looks >= LOOKS_MAX
        looks = looks + 1 if line and callback is last else 1
        own_looks = (own_looks if looks > 1 else 0) + (not is_importing(top))
        last = callback
        if looks == LOOKS_MAX:
            channel.send({"type": "blocked"})
        elif was_blocked and looks < LOOKS_MAX:
            channel.send({"type": "unblocked"})
        if own_looks == LOOKS_MAX and line and line not in reported:
            reported.add(line)
            print(
                f"an async handler blocks the event loop at {line}, which holds up other "
                "turns; await something there, use asyncio.to_thread, or make the handler "
                "a plain def",
                file=sys.stderr,
            )


def is_importing(top: FrameType | None) -> bool:
    """A library may import more at its first use. That happens once, so it is not logged."""
    frames = traceback.walk_stack(top) if top else ()
    return any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame, _ in frames)


def running_callback(top: FrameType | None, handlers: str) -> tuple[FrameType | None, str | None]:
    """The frame in which the loop runs its callback, and a handler's innermost line above it."""
    line = None
    for frame, number in traceback.walk_stack(top) if top else ():
        file = frame.f_code.co_filename
        if line is None and file.startswith(handlers):
            line = f"handlers/{file.removeprefix(handlers)}:{number}"
        if frame.f_code.co_name == "_run" and frame.f_globals.get("__name__") == "asyncio.events":
            return frame, line
    return None, None
