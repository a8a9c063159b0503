"""The sockets of the misbehaving server: HTTP, and the lines that a stdio child relays. Tests import `misbehaving`."""

import json
import queue
import socket
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RELAY = """
import _socket, _thread, os, sys
link = _socket.socket()
link.connect(("127.0.0.1", int(sys.argv[1])))
link.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
link.sendall(b"STDIO\\n")
def pump(source, target):
    try:
        while data := os.read(source, 1 << 16):
            while data:
                data = data[os.write(target, data):]
    finally:
        os._exit(0)
_thread.start_new_thread(pump, (0, link.fileno()))
pump(link.fileno(), 1)
"""


@dataclass
class Raw:
    """Bytes in place of a reply, written chunk by chunk. With `cut`, the connection then breaks (a child exits)."""

    chunks: Iterable[bytes] = ()
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False


@dataclass
class Request:
    method: str
    params: dict
    id: object
    headers: dict  # In lower case; empty on stdio.
    send: Callable  # Sends a message ahead of the reply.

    def progress(self, progress, total=None, message=None):
        token = self.params["_meta"]["progressToken"]
        params = {"progressToken": token, "progress": progress, "total": total, "message": message}
        self.send({"method": "notifications/progress", "params": params})


def _encode(message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


class Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def process_request(self, request, client_address):
        self.script._sockets.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request):
        self.script._sockets.discard(request)
        super().shutdown_request(request)


class Connection(BaseHTTPRequestHandler):
    """One socket: HTTP, or the lines of a stdio child."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.script, self.inbox, self.writing = self.server.script, queue.SimpleQueue(), threading.Lock()
        with suppress(OSError):
            self.stdio() if self.rfile.peek(1).startswith(b"S") else super().handle()

    def answer(self, body, headers, send):
        message = json.loads(body)
        request = Request(message.get("method", ""), message.get("params", message), message.get("id"), headers, send)
        return request, self.script._answer(request, self.inbox)

    def stdio(self):
        def send(message):
            with self.writing:
                self.wfile.write(_encode(message) + b"\n")

        def serve(line):
            with suppress(OSError, ValueError):
                request, reply = self.answer(line, {}, send)
                if isinstance(reply, Raw):
                    for chunk in reply.chunks:
                        self.wfile.write(chunk)
                    if reply.cut:
                        self.connection.shutdown(socket.SHUT_RDWR)
                elif request.method == "initialize" and "result" in reply:
                    self.script._listen(self.inbox, send, {}, lambda: send(reply))
                elif reply:
                    send(reply)

        self.rfile.readline()
        try:
            for line in self.rfile:
                threading.Thread(target=serve, args=(line,), daemon=True).start()
        finally:
            self.inbox.put(None)

    def begin(self, status=200, headers=()):
        if not self.begun:
            self.begun = True
            self.send_response(status)
            for name, value in {"content-type": "application/json", **dict(headers), **self.session}.items():
                self.send_header(name, value)
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()

    def chunk(self, data, last=False):
        self.wfile.write((b"%x\r\n%b\r\n" % (len(data), data) if data else b"") + (b"0\r\n\r\n" if last else b""))

    def event(self, message, last=False):
        self.begin(200, {"content-type": "text/event-stream"})
        self.chunk(b"data: %b\n\n" % _encode(message) if message else b": open\n\n", last)

    def empty(self, status):
        self.begin(status, {"content-type": "text/plain"})
        self.chunk(b"", last=True)

    def admitted(self):
        self.begun, self.session = False, {}
        if self.script.token and self.headers["authorization"] != f"Bearer {self.script.token}":
            return self.empty(401)
        if self.headers["mcp-session-id"] not in (None, *self.script._sessions):
            return self.empty(404)
        return True

    def do_GET(self):
        if not self.admitted():
            return
        if not self.headers["mcp-session-id"]:
            self.empty(405 if self.path == "/mcp" else 404)
        else:
            self.close_connection = True
            self.script._listen(self.inbox, self.event, {}, lambda: self.event(None))

    def do_DELETE(self):
        if self.admitted():
            self.script._sessions.discard(self.headers["mcp-session-id"])
            self.empty(200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if not self.admitted():
            return
        request, reply = self.answer(body, {name.lower(): value for name, value in self.headers.items()}, self.event)
        if request.method == "initialize":
            self.session = {"mcp-session-id": uuid.uuid4().hex}
            self.script._sessions.update(self.session.values())
        if reply is None:
            self.empty(202)
        elif isinstance(reply, Raw):
            self.begin(reply.status, reply.headers)
            for chunk in reply.chunks:
                self.chunk(chunk)
            self.chunk(b"", last=not reply.cut)
            self.close_connection = reply.cut
        elif self.begun or self.script.sse:
            self.event(reply, last=True)
        else:
            self.begin()
            self.chunk(_encode(reply), last=True)
