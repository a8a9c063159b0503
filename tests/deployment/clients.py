"""A blocking client for servers in other processes. Each request has a connection of its own."""

import json
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPSConnection

from tests.server.guarded import bearer
from tests.support.endpoints import request


def exchange(port, path, headers=None, message=None, tls=None):
    connection = HTTPSConnection("127.0.0.1", port, timeout=30, context=tls) if tls else None
    with closing(connection or HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST" if message else "GET", path, message and json.dumps(message), headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def status(port, path="/readyz"):
    with suppress(OSError):
        return exchange(port, path)[0]


def rpc(port, token, method, *, tls=None, **params):
    headers, message = request(method, **params)
    return exchange(
        port, "/mcp", headers | bearer(token) | ({"host": "skills.example.com"} if tls else {}), message, tls
    )


def tool(port, token, name, *, tls=None, **arguments):
    return rpc(port, token, "tools/call", tls=tls, name=name, arguments=arguments)


def handle_in(reply):
    return json.loads(reply[1])["result"]["structuredContent"]["handle"]
