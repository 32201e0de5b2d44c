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
    last, looks = None, 0
    while True:
        time.sleep(LOOK_EVERY_SECONDS)
        callback, line = running_callback(sys._current_frames().get(thread.ident or 0), handlers)
        was_blocked = looks >= LOOKS_MAX
        looks = looks + 1 if line and callback is last else 1
        last = callback
        if looks == LOOKS_MAX:
            channel.send({"type": "blocked"})
            if line and line not in reported:
                reported.add(line)
                print(
                    f"an async handler blocks the event loop at {line}, which holds up other "
                    "turns; await something there, use asyncio.to_thread, or make the handler "
                    "a plain def",
                    file=sys.stderr,
                )
        elif was_blocked and looks < LOOKS_MAX:
            channel.send({"type": "unblocked"})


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
