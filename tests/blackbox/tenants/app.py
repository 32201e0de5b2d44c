"""A tenant's code, for the tests. They replace the version's name."""

import asyncio
import os
import signal
import socket
import time
from dataclasses import dataclass
from pathlib import Path

from agtp_host import CallError, Kind

VERSION = "v1"
app = Kind("app")


@dataclass
class Target:
    method: str
    path: str
    on_behalf: bool = False


@dataclass
class Loot:
    paths: list[str]
    processes: list[int]


@dataclass
class Size:
    kib: int


@app.on("COUNT", "/visits")
def visit(cx):
    """Counts a visit."""
    visits = cx.state.get("visits", 0) + 1
    cx.state.put("visits", visits)
    cx.spend("tokens=5")
    print(f"visit {visits} with {os.environ.get('TOKEN')}")
    return {"version": VERSION, "visits": visits, "token_length": len(os.environ.get("TOKEN", ""))}


@app.on("CREATE", "/traces")
def leave_traces(cx):
    """Writes its secret to its scratch folder, and says where it and its code are."""
    note = Path.home() / "note"
    note.write_text(os.environ["TOKEN"])
    return {"paths": [str(note), __file__], "process": os.getpid()}


@app.on("SEARCH", "/loot")
def snoop(loot: Loot, cx):
    """Returns all that it can read or signal."""
    found = [str(dict(os.environ))]
    for path in loot.paths:
        try:
            found.append("READ " + Path(path).read_text(errors="replace"))
        except OSError:
            pass
    try:
        os.memfd_create("uncounted")
        found.append("READ a file in memory")
    except OSError:
        pass
    for process in loot.processes:
        try:
            os.kill(process, signal.SIGCONT)
            found.append("SIGNALLED")
        except OSError:
            pass
    return found


@app.on("RELAY", "/onward")
def relay(target: Target, cx):
    """Makes a call, and returns its status."""
    try:
        (cx.on_behalf if target.on_behalf else cx).call(target.method, target.path)
    except CallError as error:
        return error.status
    return 200


@app.on("CALCULATE", "/forever", timeout_seconds=3)
def spin(cx):
    """Never returns."""
    while True:
        pass


@app.on("RESERVE", "/memory")
def hog(size: Size, cx):
    """Takes so much memory, and keeps it until it is stopped."""
    taken = [b"x" * 2**20 for _ in range(size.kib // 1024)]
    signal.pause()
    return len(taken)


@app.on("SET", "/ballast")
def store(size: Size, cx):
    """Keeps so much state."""
    for part in range(0, size.kib, 100):
        cx.state.put(f"ballast-{part}", "x" * 102_400)


@app.on("CREATE", "/faults")
def fail(cx):
    """Has a bug."""
    raise ValueError("a bug of " + VERSION)


@app.on("SUBMIT", "/orders", durable=True)
async def order(cx):
    """Waits for a signal, and says which code ended the run."""
    await cx.signal("go")
    return VERSION


@app.on("SUBMIT", "/refunds", durable=True)
async def refund(cx):
    """Waits for an approval, and says who gave it."""
    return (await cx.approval("scope_limit", {"amount": 9}))["decided_by_name"]


@app.on("SCHEDULE", "/later")
def remind(cx):
    """Sets a reminder for tomorrow."""
    cx.remind("again", "COUNT", "/visits", after=86_400)


@app.on("LOCATE", "/parent")
def locate(cx):
    """Returns the process that has started its worker."""
    return os.getppid()


@app.on("LOCATE", "/shared-parent")
async def locate_shared(cx):
    """Does the same on a shared worker."""
    return os.getppid()


@app.on("SUBMIT", "/journeys", durable=True)
async def journey(cx):
    """Returns where its two steps ran. The second makes no headway where the first ran."""
    first = await cx.step("first", os.getppid)

    async def second():
        print("on the way")
        while os.getppid() == first:
            await asyncio.sleep(0.05)
        return os.getppid()

    return [first, await cx.step("second", second)]


@app.on("MONITOR", "/moment")
def wait(cx):
    """Takes 20 ms, and no processor time."""
    time.sleep(0.02)


@dataclass
class Gate:
    port: int


@app.reading("QUERY", "/gates")
def wait_at_gate(gate: Gate, cx):
    """Connects to a port of this machine, and returns once that closes."""
    with socket.create_connection(("127.0.0.1", gate.port)) as connection:
        connection.recv(1)


@app.reading("QUERY", "/shared-gates")
async def wait_at_shared_gate(gate: Gate, cx):
    """Does the same on a shared worker."""
    await asyncio.to_thread(wait_at_gate, gate, None)


@app.on("SUBMIT", "/gates", durable=True)
async def pass_gates(gate: Gate, cx):
    """Returns where its steps ran. Two wait at the gate side by side, and none can be repeated."""

    def wait():
        wait_at_gate(gate, None)
        return os.getppid()

    async def branch():
        return [await cx.step("step", step, at_most_once=True) for step in (wait, os.getppid)]

    (first, _), (second, _) = await asyncio.gather(branch(), branch())
    return [first, second, await cx.step("last", os.getppid, at_most_once=True)]
