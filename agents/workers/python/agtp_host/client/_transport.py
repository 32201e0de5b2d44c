"""One caller's requests to one host: pooled connections, receipts and safe repeats."""

import asyncio
import json
import re
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import quote, urlsplit

from .._running import to_json
from ._documents import check_document
from ._errors import Interrupted, Refused, Unreachable, Unverified, refusal
from ._reply import Chunk, Reply, StreamHash, read_body, verify_receipt
from ._signatures import KeySet, UnknownKey, private_key, sign_request
from ._wire import Connection, Request, Response, tls_context

PORT_DEFAULT = 4480
#: Before each repeat of a request whose connection was lost. Together they outlast a restart.
PAUSES = (0, 0.25, 1, 2, 4)
RETRY_AFTER_SECONDS_MAX = 5
BUSY_REPEATS_MAX = 3
IDLE_CONNECTIONS_MAX = 64
#: Half the time after which a host closes an idle connection by default.
IDLE_SECONDS_MAX = 30
#: These change nothing, so they need no key to be repeated.
SAFE_METHODS = {"QUERY", "DISCOVER", "DESCRIBE", "INSPECT", "SUMMARIZE", "PLAN"}


class CallOptions(TypedDict, total=False):
    #: What to claim, if not the caller's whole grant.
    scope: Sequence[str]
    #: By default a new one, for any method that may change something.
    idempotency_key: str
    headers: Mapping[str, str]
    #: Seconds to wait for each message. By default the endpoint's own deadline decides.
    timeout: float


class Transport:
    def __init__(
        self,
        address: str | Callable[[], str],
        *,
        agent_id: str | None = None,
        key: str | None = None,
        scope: Sequence[str] = (),
        ca: str | None = None,
        certificate: str | None = None,
        signing_keys: Sequence[str] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._address = address
        self._agent_id = agent_id
        self._key = private_key(key) if key else None
        self._scope = scope
        self._tls = tls_context(certificate or ca, is_pinned=certificate is not None)
        self._keys = KeySet(signing_keys)
        self._clock = clock
        self._idle: list[tuple[Connection, float]] = []

    async def messages(
        self, method: str, path: str, input: Any, options: CallOptions, wants_stream: bool = False
    ) -> AsyncGenerator[Chunk | Reply, None]:
        """Any chunks, and then the reply. Raises Refused for a reply that is no success."""
        headers = {name.lower(): value for name, value in options.get("headers", {}).items()}
        if "idempotency_key" in options or method not in SAFE_METHODS:
            headers.setdefault(
                "idempotency-key", options.get("idempotency_key") or str(uuid.uuid4())
            )
        if wants_stream:
            headers["accept-stream"] = "true"
        if self._agent_id:
            scope = options.get("scope", self._scope)
            claim = scope if isinstance(scope, str) else ", ".join(scope)
            headers = {"agent-id": self._agent_id, "authority-scope": claim, **headers}
        target, body = _fill(path, json.loads(to_json(input)))
        pauses, busy_repeats = list(PAUSES), 0
        lost: Interrupted | None = None
        while True:
            request, chunks = self._request(method, target, headers, body), StreamHash()
            try:
                async with aclosing(self._exchange(request, options.get("timeout"))) as responses:
                    async for response in responses:
                        if response.is_chunk and wants_stream:
                            chunks.add(response.body)
                            yield Chunk(
                                int(response.headers["continuation-token"]), read_body(response)
                            )
                yield await self._verify(request, chunks, response)
                return
            except (Interrupted, Unreachable) as error:
                if isinstance(error, Interrupted):
                    lost = error
                    lost.idempotency_key = headers.get("idempotency-key")
                if lost is None or chunks.count or not pauses:
                    raise (lost or error) from error.__cause__
                await asyncio.sleep(pauses.pop(0))
            except Refused as error:
                pause = _busy_for(error, response)
                if pause is None or chunks.count or busy_repeats == BUSY_REPEATS_MAX:
                    raise
                busy_repeats += 1
                await asyncio.sleep(pause)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _request(self, method: str, target: str, headers: dict[str, str], body: bytes) -> Request:
        request = Request(method, target, {"request-id": str(uuid.uuid4()), **headers}, body)
        if body:
            request.headers.setdefault("content-type", "application/vnd.agtp+json")
        if self._key and "agent-id" in headers:
            request.headers["request-signature"] = sign_request(request, self._key, self._clock())
        return request

    async def _exchange(
        self, request: Request, timeout: float | None
    ) -> AsyncGenerator[Response, None]:
        encoded = request.encode()
        connection, is_reusable = await self._connect(), False
        try:
            connection.send(encoded)
            while True:
                try:
                    response = await asyncio.wait_for(connection.read(), timeout)
                except asyncio.TimeoutError:
                    raise TimeoutError(f"no reply came within {timeout} s") from None
                is_last = not (response.is_chunk and "accept-stream" in request.headers)
                is_reusable = is_last and response.headers.get("connection") != "close"
                yield response
                if is_last:
                    return
        finally:
            if is_reusable and len(self._idle) < IDLE_CONNECTIONS_MAX:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()

    async def _connect(self) -> Connection:
        while self._idle:
            connection, since = self._idle.pop()
            if connection.is_alive and time.monotonic() - since < IDLE_SECONDS_MAX:
                return connection
            connection.close()
        address = self._address() if callable(self._address) else self._address
        parts = urlsplit(address if "://" in address else f"agtp://{address}")
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(parts.hostname or "", parts.hostname or "")
        return await Connection.open(host, parts.port or PORT_DEFAULT, self._tls)

    async def _verify(self, request: Request, chunks: StreamHash, response: Response) -> Reply:
        try:
            try:
                receipt = verify_receipt(request, chunks, response, self._keys)
            except UnknownKey:
                await self._learn_keys()
                receipt = verify_receipt(request, chunks, response, self._keys)
            reply = Reply(response.status, read_body(response), response.headers, receipt)
            if not response.is_success:
                raise refusal(reply.status, reply.body, receipt)
            if request.method in ("DISCOVER", "DESCRIBE"):
                check_document(request, reply, self._keys, self._clock())
            return reply
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise Unverified(f"the reply's receipt or document is malformed ({error!r})") from error

    async def _learn_keys(self) -> None:
        """With no key given, the manifest's rest on the host's certificate.

        Rotations prove themselves.
        """
        caller = {"agent-id": self._agent_id, "authority-scope": ""} if self._agent_id else {}
        for method, target, headers in (
            ("DISCOVER", "/", {}),
            ("DISCOVER", "/?format=manifest", caller),
            ("INSPECT", "/?target=checkpoint", caller),
        ):
            [response] = [
                each
                async for each in self._exchange(self._request(method, target, headers, b""), 60)
            ]
            if response.is_success:
                about = read_body(response).get("server") or read_body(response)
                for key in [] if self._keys else about.get("signing_keys", {}).get("keys", []):
                    self._keys.add(key["x"])
                self._keys.follow(about.get("key_rotations", []))
                return


def settings_of(folder: str | Path, agent: str) -> dict[str, Any]:
    """How to reach a deployment's host, and to call as one of its agents."""
    root = Path(folder)
    if not (root / "keys/signing.pub").exists():
        raise FileNotFoundError(f"{root} is no deployment; make one with `agtp-host init {root}`")

    def address() -> str:
        try:
            return (root / "data/address").read_text().strip()
        except FileNotFoundError:
            raise Unreachable(
                f"no host is serving {root}; start one with `agtp-host serve {root}`"
            ) from None

    settings: dict[str, Any] = {
        "address": address,
        "certificate": (root / "keys/tls.crt").read_text(),
        "signing_keys": [file.read_text() for file in (root / "keys").glob("signing*.pub")],
    }
    if agent == "anonymous":
        return settings
    genesis_file, key_file = root / f"agents/{agent}.genesis.json", root / f"agents/{agent}.key"
    if not genesis_file.exists():
        raise FileNotFoundError(
            f"there is no agent {agent}; make it with `agtp-host agent new {agent} --dir {root}`"
        )
    genesis = json.loads(genesis_file.read_bytes())
    key = key_file.read_text() if genesis.get("agent_public_key") else None
    return {**settings, "agent_id": genesis["agent_id"], "scope": genesis["scope"], "key": key}


def _fill(path: str, input: Any) -> tuple[str, bytes]:
    """A `{name}` segment takes that field of the input, which is then not in the body."""

    def take(name: re.Match[str]) -> str:
        value = input.pop(name[1], None) if isinstance(input, dict) else None
        if not isinstance(value, str | int | float) or value == "":
            raise ValueError(
                f"the path needs {name[0]}; give the input text or a number of that name"
            )
        return quote(value if isinstance(value, str) else json.dumps(value), safe="")

    if not path.startswith("/"):
        raise ValueError("the path does not begin with /; write it like /agents/NAME/notes")
    target = quote(re.sub(r"(?<=/)\{([^/{}]+)\}(?![^/?])", take, path), safe="/%?&=:@!$'()*+,;")
    return target, b"" if input is None else to_json(input).encode()


def _busy_for(error: Refused, response: Response) -> int | None:
    """How long to wait, if the host says that it was too busy to do anything."""
    seconds = response.headers.get("retry-after", "")
    did_nothing = error.body.get("retryable") and error.body.get("side_effects") == "none"
    may_repeat = error.status in (429, 503) and did_nothing and seconds.isdecimal()
    return int(seconds) if may_repeat and int(seconds) <= RETRY_AFTER_SECONDS_MAX else None
