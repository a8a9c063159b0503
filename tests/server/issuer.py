"""A real OpenID Connect issuer on loopback: discovery, a key set that can rotate, and JWTs to order."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

AUDIENCE = "https://skills.example.com/mcp"


def new_key(algorithm):
    if algorithm == "EdDSA":
        return ed25519.Ed25519PrivateKey.generate()
    return ec.generate_private_key(ec.SECP256R1()) if algorithm == "ES256" else rsa.generate_private_key(65537, 2048)


class Issuer:
    def __init__(self, algorithm="ES256"):
        self.keys, self.published, self.requests = {}, {}, []
        self.discovery, self.down = {}, False
        self.add_key("first", algorithm)

    def __enter__(self):
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.requests.append(self.path)
                document = {"keys": list(issuer.published.values())}
                if self.path == "/.well-known/openid-configuration":
                    document = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys", **issuer.discovery}
                self.send_response(500 if issuer.down else 200)
                self.end_headers()
                self.wfile.write(json.dumps(document).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add_key(self, kid, algorithm="ES256", *, publish=True):
        key = new_key(algorithm)
        self.keys[kid] = key, algorithm
        if publish:
            jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
            self.published[kid] = jwk | {"kid": kid}

    def jwt(self, kid="first", header=None, **claims):
        """A claim that is None is left out."""
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "agent-1", "exp": time.time() + 3600, "roles": ["agent"]}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, *self.keys[kid], headers={"kid": kid} if header is None else header)
