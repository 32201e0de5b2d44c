"""Calls a host from Python, and verifies the receipt of every reply.

    client = Client.from_dir("site", agent="ada")
    reply = client.call("QUERY", "/agents/echo/echoes", {"text": "hello"})
    print(reply.body, reply.receipt.audit_id)

`AsyncClient` has the same methods, to await.
"""

from .._errors import CallError
from ._async import AsyncClient, AsyncRun, AsyncStream
from ._errors import (
    Busy,
    DeclaredError,
    Forbidden,
    Interrupted,
    InvalidRequest,
    NotFound,
    Refused,
    Unauthenticated,
    Unreachable,
    Unverified,
)
from ._reply import Chunk, Receipt, Reply
from ._sync import Client, Run, Stream

__all__ = [
    "AsyncClient",
    "AsyncRun",
    "AsyncStream",
    "Busy",
    "CallError",
    "Chunk",
    "Client",
    "DeclaredError",
    "Forbidden",
    "Interrupted",
    "InvalidRequest",
    "NotFound",
    "Receipt",
    "Refused",
    "Reply",
    "Run",
    "Stream",
    "Unauthenticated",
    "Unreachable",
    "Unverified",
]
