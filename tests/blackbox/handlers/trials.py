"""Handlers for the tests of the Python workers. Each does what its input says."""

import asyncio
import os
import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from agtp_host import CallError, Refusal, StateError


def keep(cx):
    cx.state.put("kept", cx.input["value"])
    return cx.call("SET", "/agents/notes/notes/a", {"value": cx.state.get("kept")})


def recall(cx):
    return {"own": cx.state.get("kept"), "count": cx.state.get("count", 0), "pid": os.getpid()}


def misbehave(cx):
    cx.state.put("count", cx.state.get("count", 0) + 1)
    match cx.input["value"]:
        case "print":
            print("a line \x1b[31mon stdout", sys.stdin.read())
            os.write(1, b"\xff raw bytes\n")
        case "raise":
            raise ValueError("an inner detail")
        case "refuse":
            raise Refusal("not_today", details={"until": "tomorrow"})
        case "undeclared":
            raise Refusal("whim")
        case "sys.exit":
            sys.exit(3)
        case "os._exit":
            os._exit(3)
        case "fork":
            if os.fork() == 0:
                time.sleep(30)
            os._exit(4)
        case "abandon":
            return abandon()
        case "hang":
            time.sleep(3600)
        case "nan":
            return float("nan")
        case "huge":
            return 10**30 + 1
        case "cycle":
            cx.call("QUERY", "/agents/py/recall")
    return "done"


async def abandon():
    async def linger():
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            print("the task was cancelled")

    async def fail():
        raise ValueError

    await asyncio.gather(linger(), fail())


@dataclass
class Attempt:
    error: str
    worker: int


class Drained:
    """Like a pydantic model with an `Iterable` field, it can be encoded only once."""

    model_json_schema = None

    def __init__(self, items):
        self.items = items

    def model_dump(self, **_):
        return list(self.items)


def attempt(cx):
    try:
        match cx.input["value"]:
            case "huge":
                cx.state.put("kept", 10**30 + 1)
            case "full":
                try:
                    for number in range(10_000):
                        cx.state.put(f"{number:0300}", "x" * 100_000)
                except StateError:
                    cx.state.put("short", "x" * 101_000)
            case "once":
                cx.state.put("kept", Drained(iter([1, 2, 3])))
                return cx.state.get("kept")
            case "twice":
                cx.state.put("kept", {1: 1, "1": 1})
            case "bad reminder":
                cx.remind("r", "SET", "/tick", {"colour": 1}, after=timedelta(hours=1))
            case "forbidden reminder":
                cx.remind("r", "SET", "/vault", after=1)
            case {"ask": recipient}:
                cx.escalate("scope_limit", {}, recipient=recipient)
            case "register":
                key = "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"
                applicant = {"template": "any", "name": "mine", "public_key": key}
                cx.on_behalf.call("REGISTER", "/agents", applicant)
    except (StateError, CallError) as error:
        return Attempt(str(error), os.getpid())


def plunge(cx):
    """Calls the first agent of a list with the rest, and counts the levels."""
    if not cx.input["value"]:
        return 0
    first, *rest = cx.input["value"]
    return cx.call("SET", f"/agents/{first}/plunge", {"value": rest}) + 1


def meet(cx):
    """Ends only when so many of these are running at once."""
    folder = Path.home() / "meeting"
    folder.mkdir(exist_ok=True)
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < cx.input["value"]:
        time.sleep(0.01)
    return "met"


async def chorus(cx):
    echoes = (cx.acall("QUERY", "/agents/echo/echoes", {"text": str(n)}) for n in range(20))
    texts = [echo["text"] for echo in await asyncio.gather(*echoes)]
    try:
        cx.on_behalf.call("REMOVE", "/agents/notes/notes/a")
    except CallError as error:
        return [texts, error.status, error.reason, cx.caller.id, cx.settings]


def descend(cx):
    return cx.call("QUERY", "/agents/py2/recall")["count"]


def shelve(cx):
    for number in range(600):
        cx.state.put(f"k/{number:03}", number)
    cx.state.delete("k/007")
    return [value for _, value in cx.state.scan("k/")]


def schedule(cx):
    cx.remind("tick", "SET", "/tick", every=cx.input["value"])
    cx.remind("never", "SET", "/tick", after=3600)


def tick(cx):
    cx.state.put("kept", [*cx.state.get("kept", []), [cx.reminder.name, cx.reminder.missed]])


def pour(cx):
    """Streams until its caller leaves."""
    sent = 0
    while sent < cx.input["value"]["chunks"] and cx.stream([sent, "x" * cx.input["value"]["size"]]):
        sent += 1
    cx.state.put("kept", sent)
    return sent
