"""Answers well-formed 2026-07-28 reads without the SDK's per-request cost, through the same `Resources` and `Tools`.

It answers only what the SDK would have accepted, and exactly as the SDK would. At the least doubt it declines before
touching the catalog, and the SDK takes the request. `tests/server/test_shortcut.py` compares the two.
"""

import logging
from functools import lru_cache
from typing import Literal

import msgspec
import pydantic_core
from mcp.shared.inbound import decode_header_value
from mcp_types import PROTOCOL_VERSION_META_KEY, SERVER_INFO_META_KEY, RequestParams
from mcp_types.methods import validate_client_request

from skillward.catalog.catalog import Caller
from skillward.catalog.recent import Recent
from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.server.faults import INTERNAL_ERROR, wire_error
from skillward.server.media import contents
from skillward.server.resources import Result
from skillward.server.sdk import SkillServer
from skillward.server.tool_definitions import READING_TOOLS

REVISION = "2026-07-28"

_REVISION = REVISION.encode()
_TOOLS = frozenset(tool["name"] for tool in READING_TOOLS)
_CONTENT_TYPES = frozenset({b"application/json", b"application/json; charset=utf-8"})
_BOTH = (b"application/json", b"text/event-stream")
_ACCEPTS = frozenset({b"*/*", *(comma.join(kinds) for comma in (b",", b", ") for kinds in (_BOTH, _BOTH[::-1]))})
BODY_BYTES = 16 * 1024  # Far above any read, and it bounds what the envelope cache can hold.
_LARGEST_ENCODED = LIMITS.encoded_cache_bytes // 16  # A larger file would push out too many others.
_ENVELOPE_BRACKETS = 100  # Keeps an envelope's nesting well below where the SDK's parser gives up.


class _Params(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    meta: msgspec.Raw = msgspec.field(name="_meta")
    uri: str = ""
    cursor: str = ""
    name: str = ""
    arguments: dict[str, str | int | None] | None = None


class _Request(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    jsonrpc: Literal["2.0"]
    id: int | str
    method: str
    params: _Params


class _Reply(msgspec.Struct, gc=False):
    jsonrpc: str
    id: int | str
    result: Result


_decode = msgspec.json.Decoder(_Request).decode
_encode = msgspec.json.Encoder().encode


@lru_cache(maxsize=256)
def _is_sound(envelope: bytes) -> bool:
    """Whether the SDK accepts this `_meta`. A client sends the same one again and again, so it is asked once."""
    if envelope.count(b"{") + envelope.count(b"[") > _ENVELOPE_BRACKETS:
        return False
    try:
        params = {"_meta": pydantic_core.from_json(envelope)}
        validate_client_request("server/discover", REVISION, params)
        RequestParams.model_validate(params, by_name=False)
    except ValueError:
        return False
    return bool(params["_meta"][PROTOCOL_VERSION_META_KEY] == REVISION)


def _names(headers: dict[bytes, bytes], name: str) -> bool:
    value = headers.get(b"mcp-name", b"").decode("latin-1")
    return (decode_header_value(value) if value.startswith("=") else value) == name


class Shortcut:
    def __init__(self, server: SkillServer) -> None:
        self._resources, self._tools = server.handlers.resources, server.handlers.tools
        stamp = msgspec.Raw(_encode({SERVER_INFO_META_KEY: server.server_info_stamp}))
        self._envelope = {"resultType": "complete", "_meta": stamp}
        self._encoded: Recent[str, tuple[bytes, msgspec.Raw]] = Recent(LIMITS.encoded_cache_bytes)

    async def answer(self, headers: dict[bytes, bytes], body: bytes, caller: Caller) -> bytes | None:
        """The JSON reply to a POST in which no header is repeated, or None to leave it to the SDK."""
        if (
            headers.get(b"mcp-protocol-version") != _REVISION
            or headers.get(b"content-type") not in _CONTENT_TYPES
            or headers.get(b"accept") not in _ACCEPTS
            or len(body) > BODY_BYTES
        ):
            return None
        try:
            request = _decode(body)
        except (ValueError, RecursionError):
            return None
        method, params = request.method, request.params
        if headers.get(b"mcp-method") != method.encode() or not _is_sound(bytes(params.meta)):
            return None

        cacheable = self._envelope | self._resources.cache_hints()
        try:
            if method == "resources/read" and params.uri and _names(headers, params.uri):
                path, data = await self._resources.file(params.uri, caller)
                result = {"contents": self._contents(params.uri, path, data), **cacheable}
            elif method == "skills/get" and params.uri:
                result = await self._resources.get_skill(params.uri, caller) | cacheable
            elif method == "skills/list":
                result = await self._resources.list_skills(params.cursor, caller) | cacheable
            elif method == "tools/call" and params.name in _TOOLS and _names(headers, params.name):
                result = await self._tools.call(params.name, params.arguments, caller) | self._envelope
            else:
                return None
            return _encode(_Reply("2.0", request.id, result))
        except SkillwardError as error:
            self._tools.failed(error)
            fault = wire_error(error)
        except Exception as error:
            self._tools.failed(error)
            logging.getLogger(__name__).exception("%s failed", method)
            fault = {"code": INTERNAL_ERROR, "message": "Internal server error"}
        return _encode({"jsonrpc": "2.0", "id": request.id, "error": fault})

    def _contents(self, uri: str, path: str, data: bytes) -> msgspec.Raw:
        """Only the encoding is remembered, and it is used only for the very bytes that the catalog has just given."""
        if (known := self._encoded.get(uri)) and known[0] == data:
            return known[1]
        encoded = msgspec.Raw(_encode([contents(uri, path, data)]))
        if (size := len(uri) + len(data) + len(encoded)) < _LARGEST_ENCODED and self._encoded.admits(size):
            self._encoded.put(uri, (data, encoded), size)
        return encoded
