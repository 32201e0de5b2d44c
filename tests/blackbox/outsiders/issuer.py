"""An identity provider and a certificate authority that are not ours."""

import datetime
import json
import sys
import time
from pathlib import Path

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

PEM = serialization.Encoding.PEM
OLD_ID, OLD_OWNER = 268315605531543067570885820853135175300, 1702125237121760683219637876567909613
NEW_ID, NEW_OWNER = 270589222713521482848242912882674957013, 23114076405071288504909871284023186248
SCOPE = 282163161526436136340860154693646256049


def tokens():
    keys = {
        "RS256": rsa.generate_private_key(65537, 2048),
        "ES256": ec.generate_private_key(ec.SECP256R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    }
    public = {
        name: {**jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), True), "kid": name}
        for name, key in keys.items()
    }
    good = {"iss": "https://idp.example", "aud": "host", "sub": "pat", "exp": time.time() + 600}

    def sign(algorithm="ES256", key=None, kid=None, media_type="JWT", **changes):
        claims = {name: value for name, value in {**good, **changes}.items() if value is not None}
        header = {"kid": kid or algorithm, "typ": media_type}
        return jwt.encode(claims, key or keys.get(algorithm), algorithm, header)

    return {
        "keys": public,
        "good": {
            **{name: sign(name) for name in keys},
            "RFC 9068": sign(media_type="at+jwt", auth_time=1),
            "Keycloak": sign(typ="Bearer", nonce="n", sid="s"),
            "with a scope": sign(scope="openid", auth_time=1),
        },
        "other": sign(sub="sam"),
        "bad": {
            "expired": sign(exp=time.time() - 600),
            "early": sign(nbf=time.time() + 600),
            "endless": sign(exp=None),
            "issuer": sign(iss="https://elsewhere.example"),
            "audience": sign(aud="elsewhere"),
            "no audience": sign(aud=None),
            "nobody": sign(sub=None),
            "forged": sign(key=ec.generate_private_key(ec.SECP256R1())),
            "unlisted algorithm": sign("PS256", keys["RS256"], "RS256"),
            "public key as a secret": sign("HS256", public["ES256"]["x"], "ES256"),
            "ID token": sign(nonce="n"),
            "ID token with a scope": sign(at_hash="h", scope="openid"),
            "Cognito's ID token": sign(token_use="id"),
            "Keycloak's refresh token": sign(typ="Refresh", scope="openid"),
            "logout token": sign(events={"http://schemas.openid.net/event/backchannel-logout": {}}),
            "typed logout token": sign(media_type="logout+jwt"),
            "unsigned": sign("none"),
            "not a token": "opaque",
        },
    }


def certify(name, key, issuer, extensions, days=(-1, 1)):
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signer_name = issuer or (key, subject)
    now = datetime.datetime.now(datetime.timezone.utc)
    first, last = (now + datetime.timedelta(days=count) for count in days)
    made = x509.CertificateBuilder(
        signer_name, subject, key.public_key(), x509.random_serial_number(), first, last
    )
    for extension in extensions:
        made = made.add_extension(extension, critical=True)
    return made.sign(signer, hashes.SHA256()).public_bytes(PEM).decode(), (key, subject)


def certificates(key_file, agent, owner):
    key = serialization.load_pem_private_key(Path(key_file).read_bytes(), None)
    is_ca = [x509.BasicConstraints(True, None)]
    root_pem, root = certify("root", rsa.generate_private_key(65537, 2048), None, is_ca)
    middle_pem, middle = certify("middle", ec.generate_private_key(ec.SECP256R1()), root, is_ca)
    plain_pem, plain = certify("no CA", ec.generate_private_key(ec.SECP256R1()), root, [])
    _, impostor = certify("root", rsa.generate_private_key(65537, 2048), None, is_ca)

    def leaf(values, issuer=root, days=(-1, 1)):
        extensions = [
            x509.UnrecognizedExtension(x509.ObjectIdentifier(f"2.25.{arc}"), value.encode())
            for arc, value in {SCOPE: "knowledge:query", **values}.items()
        ]
        return certify("agent", key, issuer, extensions, days)[0]

    old = {OLD_ID: agent, OLD_OWNER: owner}
    tagged = {NEW_ID: "\x0c\x40" + agent, NEW_OWNER: owner}
    return {
        "root": root_pem,
        "old names": leaf(old),
        "new names": leaf(tagged, middle) + middle_pem,
        "expired": leaf(old, days=(-2, -1)),
        "other owner": leaf({**old, OLD_OWNER: "someone else"}),
        "other agent": leaf({**old, OLD_ID: "0" * 64}),
        "impostor": leaf(old, impostor),
        "no CA": leaf(old, plain) + plain_pem,
        "unknown critical": leaf({**old, 12345: "x"}),
    }


print(json.dumps(tokens() if sys.argv[1] == "tokens" else certificates(*sys.argv[2:])))
