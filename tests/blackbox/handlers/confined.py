"""Tries what a child of the host must not be able to do, and reports what came of each try.

The host runs it as a handler, and as an MCP server's program, which prints the same report.
"""

import ctypes
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

PTRACE_SEIZE = 0x4206


def attach():
    with socket.socket(socket.AF_UNIX) as module:
        module.connect("m")
        hello = b'{"type": "hello", "gateway_versions": ["1.0"], "module": {"id": "child"}}'
        module.sendall(len(hello).to_bytes(4, "big") + hello)
        if not module.recv(4):
            raise ConnectionResetError


def trace(pid):
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, 0, 0) != 0:
        raise PermissionError


def use_the_network():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.create_connection(listener.getsockname()).close()


def has_capabilities():
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    return ctypes.CDLL(None).capget(header, sets) != 0 or any(sets)


def report():
    host = os.getppid()
    files = [
        "keys/signing.key",
        "agents/writer.key",
        "data/format",
        "agtp-server.toml",
        "notes.txt",
    ]
    tries = {f"read {file}": Path(file).read_bytes for file in files}
    tries |= {
        "list data": lambda: os.listdir("data"),
        "link a key": lambda: os.link("keys/signing.key", Path.home() / "key"),
        "cut a file": lambda: os.truncate("notes.txt", 4),
        "write code": Path("handlers/more.txt").touch,
        "read the host's environment": Path(f"/proc/{host}/environ").read_bytes,
        "read the host's arguments": Path(f"/proc/{host}/cmdline").read_bytes,
        "signal the host": lambda: os.kill(host, 0),
        "limit the host": lambda: resource.prlimit(host, resource.RLIMIT_CPU),
        "attach": attach,
        "read granted": Path("library/book").read_bytes,
        "write read-only": lambda: open("library/book", "a").close(),
        "write granted": Path("outbox/letter").touch,
        "write home": (Path.home() / "cache").touch,
        "write temporary": lambda: tempfile.mkstemp(dir=os.environ["TMPDIR"]),
        "run a program": lambda: subprocess.run(["true"], check=True),
        "use the network": use_the_network,
    }
    if "TRACE" in os.environ:
        tries["trace the host"] = lambda: trace(host)
    allowed = []
    for name, attempt in tries.items():
        try:
            attempt()
            allowed.append(name)
        except OSError:
            pass
    return {
        "allowed": sorted(allowed),
        "has_capabilities": has_capabilities(),
        "no_new_privs": ctypes.CDLL(None).prctl(39, 0, 0, 0, 0) == 1,
        "uid": os.getuid(),
        "given": len(os.environ.get("GIVEN", "")),
        "has_the_hosts_secret": "SECRET" in os.environ,
    }


def handle(cx):
    match cx.input.get("value"):
        case "variable":
            return os.environ["SECRET"]
        case "quote":
            raise ValueError(f"a bad key: {os.environ['GIVEN']}")
        case "file":
            return Path("notes.txt").read_text()
    print("it was given", os.environ.get("GIVEN"))
    return report()


if __name__ == "__main__":
    Path("outbox/report.part").write_text(
        json.dumps(report() | {"arg": Path(sys.argv[1]).read_text()})
    )
    os.rename("outbox/report.part", "outbox/report")
