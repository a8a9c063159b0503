"""A company with a gateway, reviewers and a chat service, for tests of joined machines."""

import json
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from tests.support.answering import on_loopback
from tests.support.machines import SOURCE, Machine, Upstream
from tests.support.misbehaving import Misbehaving
from tests.support.processes import SKILLWARD, free_port, listening

NOTES, PDF, FORECAST = "acme:skills/notes", "acme:skills/pdf", "weather:forecast"


class Company(ExitStack):
    """Its sources are the repository `acme`, and the MCP server `weather`, whose skill `forecast` names a tool."""

    def __init__(self, folder, forks, database_url=None):
        super().__init__()
        self.folder, self.upstream, self.port = folder, Upstream(folder / "forge"), free_port()
        self.forks = forks
        self.office = Machine(folder / "office", self.upstream.forge, forks)
        self.office.env |= {"SKILLWARD_DATABASE_URL": database_url} if database_url else {}
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.weather = self.enter_context(Misbehaving())
        self.weather.add("forecast", {"units.md": "Celsius.\n"}, body="Call get_snow.\n")
        self.weather.tool("get_snow", lambda arguments: f"Snow in {arguments.get('place')}.")
        self.weather.tool("delete_all")
        self.run("add", "acme", SOURCE)
        self.run("add", "weather", self.weather.url)

    def run(self, *args, by="ann", code=0, typed=None):
        self.office.env["LOGNAME"] = by
        return self.office.run(*args, code=code, typed=typed)

    def approve(self, *skill_ids, by="ann", grants=()):
        """As a person does, who looks first. Returns what the last approval printed."""
        for skill_id in skill_ids:
            self.run("show", skill_id, by=by)
            options = [word for grant in grants for word in ("--grant", grant)]
            said = self.run("approve", skill_id, *options, by=by, typed=["y", "n", "n"])
        return said

    def approve_all(self, by="ann"):
        self.approve(NOTES, FORECAST, by=by)
        self.approve(PDF, by=by, grants=["exec"])

    def set_policy(self, text, code=0):
        (self.office.project / "policy.toml").write_text(text)
        return self.run("policy", "policy.toml", code=code)

    def token(self, name, *options):
        return self.office.finished("token", "create", name, *options).stdout.strip()

    @contextmanager
    def gateway(self, *options, port=None, **env):
        port = port or self.port
        command = [*SKILLWARD, "gateway", "--http", port, *options]
        with (
            open(self.folder / "gateway.log", "a") as log,
            listening(command, port, env=self.office.env | env, cwd=self.folder, stderr=log),
        ):
            yield

    @property
    def log(self):
        return (self.folder / "gateway.log").read_text()

    def machine(self, name, *token_options):
        """It has a token, and cannot reach the repository."""
        machine = Machine(self.folder / name, self.folder / "no-forge", self.forks)
        machine.env["TEAM_TOKEN"] = self.token(name, *token_options)
        return machine

    def joined(self, name, *token_options, url=None):
        machine = self.machine(name, *token_options)
        machine.run("join", url or self.url, "--token-env", "TEAM_TOKEN")
        return machine

    def records(self, actor):
        """Each of its records as (event, outcome, the skill's name)."""
        lines = self.office.finished("audit", "--json").stdout.splitlines()
        records = (record for record in map(json.loads, lines) if record["actor"] == actor)
        return [
            (each["event"], each["outcome"], each["uri"].removesuffix("/SKILL.md").split("/")[-1]) for each in records
        ]


@contextmanager
def chat(*statuses):
    """A webhook that answers with these statuses first. Yields its URL, and (status, message) for each request."""
    posts, answers = [], list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status = answers.pop(0) if answers else 200
            posts.append((status, json.loads(self.rfile.read(int(self.headers["content-length"])))))
            self.send_response(status)
            self.end_headers()

    with on_loopback(Handler) as url:
        yield f"{url}/hooks/secret-path", posts


@contextmanager
def counting_proxy(port, lets_through=lambda: True):
    """Passes connections on to a loopback port. Yields its MCP URL, and the first line of each request.

    `lets_through` is asked for each request. If it says no, the connection is cut.
    """
    requests = []

    def received(source):
        with suppress(ConnectionResetError):  # The other side still has to learn that this one has gone.
            return source.recv(65536)

    def pass_on(source, target, is_request):
        with suppress(OSError), source, target:
            while data := received(source):
                if is_request and data.startswith((b"GET ", b"POST ")):
                    requests.append(data.decode("latin-1").partition(" HTTP")[0])
                    if not lets_through():
                        source.shutdown(socket.SHUT_RDWR)
                        break
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                with near, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                    for ends in ((near.dup(), far.dup(), True), (far.dup(), near.dup(), False)):
                        threading.Thread(target=pass_on, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", requests
        listener.shutdown(socket.SHUT_RDWR)
