"""An OpenID issuer that checks PKCE and the client's secret, and signs in whoever `who` names.

It prints its URL, and serves until its input ends.
"""

import base64
import hashlib
import json
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

site = Path(sys.argv[1])
key = rsa.generate_private_key(65537, 2048)
attempts = {}


class Issuer(BaseHTTPRequestHandler):
    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        content = json.dumps(body).encode()
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/authorize":
            asked = dict(parse_qsl(url.query))
            code = f"code {len(attempts)}"
            attempts[code] = asked | {"claims": json.loads((site / "who").read_text())}
            back = urlencode({"code": code, "state": asked["state"]})
            self.answer(302, {}, location=f"{asked['redirect_uri']}?{back}")
        elif url.path == "/keys":
            self.answer(
                200, {"keys": [json.loads(jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key()))]}
            )
        else:
            paths = {
                "authorization_endpoint": "authorize",
                "token_endpoint": "token",
                "jwks_uri": "keys",
            }
            self.answer(
                200, {"issuer": origin} | {name: f"{origin}/{it}" for name, it in paths.items()}
            )

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        asked = attempts[form["code"]]
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        if (
            base64.urlsafe_b64encode(digest).rstrip(b"=").decode() != asked["code_challenge"]
            or form["redirect_uri"] != asked["redirect_uri"]
            or self.headers["authorization"]
            != "Basic " + base64.b64encode(b"console:hush").decode()
        ):
            return self.answer(400, {"error": "invalid_grant"})
        claims = {
            "iss": origin,
            "aud": "console",
            "exp": int(time.time()) + 60,
            "nonce": asked["nonce"],
        }
        self.answer(200, {"id_token": jwt.encode(claims | asked["claims"], key, "RS256")})

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Issuer)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(site / "keys/tls.crt", site / "keys/tls.key")
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
origin = f"https://127.0.0.1:{server.server_port}"
threading.Thread(target=server.serve_forever, daemon=True).start()
print(origin, flush=True)
sys.stdin.read()
