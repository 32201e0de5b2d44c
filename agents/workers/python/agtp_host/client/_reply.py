"""A response whose receipt has been verified."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._errors import Unverified
from ._signatures import KeySet, sha256
from ._wire import Request, Response


@dataclass(frozen=True)
class Receipt:
    """The host's signed record of one request and its response."""

    audit_id: str
    #: What was signed. Keep it, and `agtp-host audit verify --receipt` can hold the host to it.
    jws: str = field(repr=False)
    #: Its fields, such as `agent_id`, `sequence` and `issued_at`.
    record: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Reply:
    status: int
    body: Any
    #: By their names in lower case.
    headers: dict[str, str] = field(repr=False)
    receipt: Receipt

    @property
    def run_id(self) -> str | None:
        """The run that the call began, if that has not ended yet."""
        return (
            self.body.get("run_id") if self.status == 202 and isinstance(self.body, dict) else None
        )


class Chunk(NamedTuple):
    """A provisional part of an answer. A run can be followed again from its number."""

    number: int
    value: Any


class StreamHash:
    """A stream's `result_hash` covers each body, after its length."""

    def __init__(self) -> None:
        self.count = 0
        self._hash = hashlib.sha256()

    def add(self, body: bytes) -> None:
        self._hash.update(len(body).to_bytes(8, "big") + body)
        self.count += 1

    def result(self, last: bytes) -> str:
        whole = self._hash.copy()
        whole.update(len(last).to_bytes(8, "big") + last)
        return whole.hexdigest() if self.count else sha256(last)


def verify_receipt(
    request: Request, chunks: StreamHash, response: Response, keys: KeySet
) -> Receipt:
    jws = response.headers.get("attribution-record")
    if jws is None:
        raise Unverified("the receipt is missing")
    record = json.loads(keys.verify(jws))
    receipt = Receipt(sha256(jws.encode()), jws, record)
    # A host that refuses a frame has not read the request, and cannot speak of it.
    is_unread = "method" not in record and response.status >= 400
    is_malformed = response.status == 400 and not record["request_id"]
    asked = f"{request.method} {request.target}\n".encode() + request.body
    checks = {
        "Audit-ID": response.headers.get("audit-id") == receipt.audit_id,
        "Response-ID": response.headers.get("response-id") == record["response_id"],
        "status": record["status"] == response.status,
        "response body": record["result_hash"] == chunks.result(response.body)
        and record.get("chunks", 0) == chunks.count,
        "request": is_unread or record["request_hash"] == sha256(asked),
        "caller": is_unread or record.get("caller_agent_id") == request.headers.get("agent-id"),
        "Request-ID": is_unread
        or is_malformed
        or record["request_id"] == request.headers["request-id"],
    }
    for what, holds in checks.items():
        if not holds:
            raise Unverified(f"the receipt does not match the {what}")
    return receipt


def read_body(response: Response) -> Any:
    is_json = "json" in response.headers.get("content-type", "json")
    return (json.loads(response.body) if is_json else response.body) if response.body else None
