"""AGTP's messages, and one TLS connection that carries them."""

import asyncio
import re
import socket
import ssl
from dataclasses import dataclass

from ._errors import Interrupted, Unreachable

CONNECT_SECONDS_MAX = 10
#: A receipt may list a thousand records.
HEAD_BYTES_MAX = 1024 * 1024
BODY_BYTES_MAX = 256 * 1024 * 1024
TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


@dataclass
class Request:
    method: str
    target: str
    #: By their names in lower case.
    headers: dict[str, str]
    body: bytes

    def encode(self) -> bytes:
        for name in (self.method, *self.headers):
            if not TOKEN.fullmatch(name):
                raise ValueError(
                    f"{name!r:.80} is no method or header name; use letters and dashes"
                )
        for name, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the header {name} has other characters than printable ASCII")
        headers = {**self.headers, "content-length": len(self.body)}
        lines = [
            f"AGTP/1.0 {self.method} {self.target}",
            *(f"{k}: {v}" for k, v in headers.items()),
        ]
        return "\r\n".join([*lines, "", ""]).encode() + self.body


@dataclass
class Response:
    status: int
    #: By their names in lower case.
    headers: dict[str, str]
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300 and self.status != 262

    @property
    def is_chunk(self) -> bool:
        return "continuation-token" in self.headers and "attribution-record" not in self.headers


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, host: str, port: int, tls: ssl.SSLContext) -> "Connection":
        opening = asyncio.open_connection(host, port, ssl=tls, limit=HEAD_BYTES_MAX)
        try:
            reader, writer = await asyncio.wait_for(opening, CONNECT_SECONDS_MAX)
        except (OSError, asyncio.TimeoutError) as error:
            raise Unreachable(
                f"cannot connect to {host}:{port} ({str(error) or 'timed out'}); "
                "check that the host is running, and that its certificate is trusted"
            ) from error
        # So that a host whose machine is gone is noticed, however long a reply may take.
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return cls(reader, writer)

    @property
    def is_alive(self) -> bool:
        return not (self._reader.at_eof() or self._writer.is_closing())

    def send(self, encoded: bytes) -> None:
        self._writer.write(encoded)

    async def read(self) -> Response:
        try:
            first, *lines = (await self._reader.readuntil(b"\r\n\r\n"))[:-4].decode().split("\r\n")
            pairs = (line.split(":", 1) for line in lines)
            headers = {name.lower(): value.strip() for name, value in pairs}
            length = int(headers.get("content-length", 0))
            if not (first.startswith("AGTP/1.") and 0 <= length <= BODY_BYTES_MAX):
                raise ValueError("it is no AGTP response, or is too large")
            return Response(
                int(first.split(" ")[1]), headers, await self._reader.readexactly(length)
            )
        except (OSError, EOFError, ValueError, IndexError, asyncio.LimitOverrunError) as error:
            raise Interrupted(f"the connection ended before the reply ({error})") from error

    def close(self) -> None:
        self._writer.transport.abort()


def tls_context(ca: str | None, is_pinned: bool) -> ssl.SSLContext:
    """A pinned certificate is the host's own, so it holds under any of the host's addresses."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols(["agtp"])
    if ca is None:
        context.load_default_certs()
        return context
    end = "-----END CERTIFICATE-----"
    context.load_verify_locations(cadata=ca.partition(end)[0] + end if is_pinned else ca)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.check_hostname = not is_pinned
    return context
