"""Ed25519 signatures: on a caller's requests, and on what a host sends back."""

import base64
import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ._errors import Unverified
from ._wire import Request


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def private_key(pem: str) -> Ed25519PrivateKey:
    key = serialization.load_pem_private_key(pem.encode(), None)
    if not isinstance(key, Ed25519PrivateKey):
        raise ValueError(
            "the key is not Ed25519; make one with `openssl genpkey -algorithm ed25519`"
        )
    return key


def public_key(text: str) -> Ed25519PublicKey:
    """From PEM or base64url."""
    if "-----" not in text:
        return Ed25519PublicKey.from_public_bytes(decode(text.strip()))
    key = serialization.load_pem_public_key(text.encode())
    if not isinstance(key, Ed25519PublicKey):
        raise ValueError("the signing key is not Ed25519; give the host's keys/signing.pub")
    return key


def check_signature(key: Ed25519PublicKey, signed: bytes, signature: str) -> None:
    try:
        key.verify(decode(signature), signed)
    except InvalidSignature:
        raise Unverified("its signature does not match its content") from None


def sign_request(request: Request, key: Ed25519PrivateKey, now: float) -> str:
    agent_id, chain = request.headers["agent-id"], request.headers.get("delegation-chain")
    claims = {
        "aid": agent_id,
        "as": request.headers.get("authority-scope"),
        "bd": sha256(request.body) if request.body else None,
        "dc": sha256(chain.encode()) if chain else None,
        "iat": int(now),
        "m": request.method,
        "n": encode(os.urandom(16)),
        "p": request.target,
    }
    parts = {"alg": "EdDSA", "kid": agent_id}, claims
    signed = ".".join(encode(json.dumps(part, separators=(",", ":")).encode()) for part in parts)
    return f"{signed}.{encode(key.sign(signed.encode()))}"


class KeySet:
    """The keys whose signatures count as the host's."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._by_id: dict[str, Ed25519PublicKey] = {}
        for key in keys:
            self.add(key)

    def __bool__(self) -> bool:
        return bool(self._by_id)

    def add(self, text: str) -> None:
        key = public_key(text)
        self._by_id["ed25519-" + sha256(key.public_bytes_raw())[:16]] = key

    def named(self, key_id: Any) -> Ed25519PublicKey:
        if key_id not in self._by_id:
            raise UnknownKey(f"it is signed by {key_id!r:.80}, which is not a key that was given")
        return self._by_id[key_id]

    def verify(self, jws: str) -> bytes:
        """The payload of a compact JWS."""
        head, payload, signature = jws.split(".")
        header = json.loads(decode(head))
        if header["alg"] != "EdDSA":
            raise Unverified("its signature is not EdDSA")
        check_signature(self.named(header["kid"]), f"{head}.{payload}".encode(), signature)
        return decode(payload)

    def follow(self, rotations: Iterable[str]) -> None:
        """Takes in each key that one of its own has handed over to."""
        for jws in rotations:
            try:
                rotation = json.loads(self.verify(jws))
            except Unverified:
                continue
            if rotation.get("statement") == "key-rotation":
                self.add(rotation["next_key"])


class UnknownKey(Unverified):
    """The host may have rotated its key."""
