"""Checks a whole export with PyJWT, pycose and hashlib, and prints how many of each it read."""

import base64
import hashlib
import json
import sys
from collections import Counter
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from pycose.keys import OKPKey
from pycose.keys.curves import Ed25519
from pycose.messages import CoseMessage


def sha256(data):
    return hashlib.sha256(data).digest()


def root(ids):
    if len(ids) == 1:
        return sha256(b"\0" + ids[0])
    half = 1 << (len(ids) - 1).bit_length() - 1
    return sha256(b"\1" + root(ids[:half]) + root(ids[half:]))


head, *rows = map(json.loads, Path(sys.argv[1]).read_text().splitlines())
key = load_pem_public_key(Path(sys.argv[2]).read_bytes())
ids, counts = [], Counter()
for row in rows:
    if row["entry"].startswith("cose:"):
        signed = base64.urlsafe_b64decode(row["entry"][5:] + "==")
        message = CoseMessage.decode(signed)
        message.key = OKPKey(crv=Ed25519, x=key.public_bytes_raw())
        assert message.verify_signature()
        assert json.loads(message.payload)["event_type"]
        counts["cose"] += 1
    else:
        signed = row["entry"].encode()
        assert jwt.decode(signed, key, algorithms=["EdDSA"])["agent_id"]
        counts["jws"] += 1
    ids.append(sha256(signed))

body, signature_lines = head["checkpoint"].split("\n\n")
origin, size, stated_root = body.split("\n")
# The other lines are by the log's own key, and by witnesses.
key_id = sha256(origin.encode() + b"\n\1" + key.public_bytes_raw())[:4]
signatures = [base64.b64decode(line.split()[2]) for line in signature_lines.splitlines()]
(signature,) = [each[4:] for each in signatures if each[:4] == key_id]
key.verify(signature, (body + "\n").encode())
assert (int(size), base64.b64decode(stated_root)) == (len(ids), root(ids))
print(json.dumps(counts))
