"""Other projects' checkers and clients, run against Skillward. Install those that need Node first:

    cd tests/judges && npm install --no-package-lock --ignore-scripts

Some of them pass when nothing ran, so the tests assert counts, and show that each judge can fail.
"""

import os
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.judges.catalog import MARK, write_catalog
from tests.support.processes import serving, skillward


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
    monkeypatch.setenv("AGENT_FRAMEWORK_USER_AGENT_DISABLED", "true")


@pytest.fixture(scope="module", params=["serve", "gateway"])
def url(request, tmp_path_factory):
    folder = write_catalog(tmp_path_factory.mktemp("skills"))
    # The `home` fixture is for one test, and comes too late for this one.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SKILLWARD_")}
    env["SKILLWARD_HOME"] = str(tmp_path_factory.mktemp("state") / "home")
    if request.param == "gateway":
        skillward("add", "docs", folder, env=env)
        skillward("list", env=env)
        skillward("approve", "--all", "docs", "--yes", env=env)
    with serving(*(["serve", folder] if request.param == "serve" else ["gateway"]), env=env) as url:
        yield url


@pytest.fixture
def tampered_url(url, request):
    """The same server, behind a proxy that changes the case of one word in a `SKILL.md`, or of the parameter."""
    word = getattr(request, "param", MARK).encode()

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Mcp-Method"] == "subscriptions/listen":
                self.send_error(404)  # That reply never ends, so it cannot be buffered.
                return
            upstream = HTTPConnection(urlsplit(url).netloc)
            headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
            upstream.request("POST", self.path, sent, headers)
            reply = upstream.getresponse()
            body = reply.read().replace(word, word.upper())
            upstream.close()
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.getheader("Content-Type", ""))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{proxy.server_port}/mcp"
        proxy.shutdown()
