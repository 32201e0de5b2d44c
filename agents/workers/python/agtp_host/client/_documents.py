"""Signed documents, checked on their own terms whenever a reply holds one."""

import json
import re
from datetime import datetime, timezone
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl

from ._errors import Unverified
from ._reply import Reply
from ._signatures import KeySet, check_signature, public_key, sha256
from ._wire import Request

#: An older Namespace Document could hide a revocation.
NAMESPACE_FRESH_SECONDS = 300


def check_document(request: Request, reply: Reply, keys: KeySet, now: float) -> None:
    """What a reply must be follows from what was asked, not from what the host calls it."""
    path, _, query = request.target.partition("?")
    asked = {**dict(parse_qsl(query)), **json.loads(request.body or "{}")}
    segments, body, record = path.split("/")[1:], reply.body, reply.receipt.record
    # An id in the request is authoritative. A name means whichever agent the receipt says.
    ids = [
        each
        for each in (*segments[1:2], asked.get("agent_id"))
        if re.fullmatch("[0-9a-f]{64}", str(each))
    ]
    expected = ids[0] if ids else record.get("target_agent_id", record["agent_id"])
    found = expected
    match request.method, segments, asked.get("format"):
        case ("DISCOVER", ["genesis"] | ["agents", _, "genesis"], _) | (
            "DISCOVER",
            ["agents", _],
            "certificate",
        ):
            found = _check_genesis(body)
        case ("DISCOVER", ["agents", _, "status"], _) | ("DISCOVER", ["agents", _], "status"):
            _check_hosts_signature(body, keys)
            found = body["canonical_id"]
        case "DISCOVER", ["agents"], "namespace":
            _check_namespace(body, keys, now)
        case "DISCOVER", [""], _ if "manifest_signature" in body:
            if keys.verify(body["manifest_signature"]) != _canonical(
                _without(body, "manifest_signature")
            ):
                raise Unverified("the manifest's signature does not match its content")
        case "DISCOVER", ["agents", _], form if form != "agent-card":
            found = _check_identity(body)
        case "DESCRIBE", _, _ if ".identity+" in reply.headers.get("content-type", ""):
            found = _check_identity(body)
    if found != expected:
        raise Unverified(f"the document is that of {found}, not of {expected}")


def _check_genesis(genesis: dict[str, Any]) -> str:
    is_reference = "agtp_genesis_version" in genesis
    write = _reference_form if is_reference else _canonical
    signed = _without(genesis, "signature")
    check_signature(public_key(genesis["issuer_public_key"]), write(signed), genesis["signature"])
    agent_id = sha256(
        write(signed if is_reference else _without(signed, "agent_id", "log_inclusion_proof"))
    )
    if genesis.get("agent_id", agent_id) != agent_id:
        raise Unverified("the Genesis has an agent_id that is not its hash")
    return agent_id


def _check_identity(document: dict[str, Any]) -> Any:
    if any(
        f"manifest_{field}" in document for field in ("issuer", "issuer_public_key", "signature")
    ):
        key, signed = (
            public_key(document["manifest_issuer_public_key"]),
            _without(document, "manifest_signature"),
        )
        try:
            check_signature(key, _canonical(signed), document["manifest_signature"])
        except Unverified:
            check_signature(key, _reference_form(signed), document["manifest_signature"])
    return document["agent_id"]


def _check_namespace(document: dict[str, Any], keys: KeySet, now: float) -> None:
    _check_hosts_signature(document, keys)
    made = datetime.fromisoformat(document["generated_at"][:19]).replace(tzinfo=timezone.utc)
    if (
        document["document_type"] != "agtp-namespace"
        or abs(now - made.timestamp()) > NAMESPACE_FRESH_SECONDS
    ):
        raise Unverified("the Namespace Document is stale; ask again, and check both clocks")


def _check_hosts_signature(document: dict[str, Any], keys: KeySet) -> None:
    signature = document["signature"]
    signed = _canonical(_without(document, "signature"))
    check_signature(keys.named(signature["key_id"]), signed, signature["value"])


def _without(document: dict[str, Any], *fields: str) -> dict[str, Any]:
    return {name: value for name, value in document.items() if name not in fields}


def _reference_form(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def _canonical(value: Any) -> bytes:
    """RFC 8785."""
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        return b"{%s}" % b",".join(
            b"%s:%s" % (_canonical(name), _canonical(value[name])) for name in names
        )
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(_canonical, value))
    if type(value) not in (int, float):
        return json.dumps(value, ensure_ascii=False).encode()
    # As JavaScript writes a number.
    number = Decimal(repr(float(value) + 0)).normalize()
    return format(number, "f" if -7 < number.adjusted() < 21 else "e").encode()
