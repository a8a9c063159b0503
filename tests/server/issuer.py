"""A real OpenID Connect issuer on loopback: discovery, a key set that can rotate, and JWTs to order."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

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
                form = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
                status, headers, document = issuer.answer(self.path, dict(parse_qsl(form or urlsplit(self.path).query)))
                self.send_response(status)
                for header in {"Content-Type": "application/json", **headers}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(json.dumps(document).encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, fields):
        document = {"keys": list(self.published.values())}
        if path == "/.well-known/openid-configuration":
            document = {"issuer": self.url, "jwks_uri": f"{self.url}/keys", **self.discovery}
        return 500 if self.down else 200, {}, document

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


class SigningIn(Issuer):
    """It also signs anyone in at once, by the authorization code flow. Clients renew its JWTs before each request."""

    def __init__(self, audience):
        super().__init__()
        self.audience, self.grants, self.has_ended = audience, [], False

    def answer(self, path, fields):
        if path.startswith("/authorize"):
            query = urlencode({"code": "code", "state": fields["state"], "iss": self.url})
            return 302, {"Location": f"{fields['redirect_uri']}?{query}"}, {}
        if path == "/token":
            self.grants.append(fields["grant_type"])
            tokens = {"access_token": self.jwt(aud=self.audience), "refresh_token": "again", "expires_in": 1}
            return (
                (400, {}, {"error": "invalid_grant"})
                if self.has_ended
                else (200, {}, tokens | {"token_type": "Bearer"})
            )
        self.discovery = {
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        }
        return (404, {}, {}) if "oauth-authorization-server" in path else super().answer(path, fields)
