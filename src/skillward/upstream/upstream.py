"""What the host needs from a server. Replies come back as the server sent them: the host judges them."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol

import msgspec

from skillward.errors import ServerFault

Form = Literal["extension", "index"]
Progress = Callable[[float, float | None, str | None], Awaitable[None]]


class ErrorReply(ServerFault):
    """A JSON-RPC error. `data` is the server's, so it is for people only."""

    rule = "server-error"

    def __init__(self, method: str, code: int, data: Any, detail: str) -> None:
        super().__init__(f"the server answered {method} with error {code}", detail=detail)
        self.code = code
        self.data = data


class Declaration(msgspec.Struct, frozen=True, kw_only=True):
    """What a server says of itself. All of it is untrusted text, for people only."""

    name: str = ""
    version: str = ""
    protocol: str = ""
    extension: bool = False
    directory_read: bool = False
    tools: bool = False
    resources: bool = False


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    declaration: Declaration
    form: Form | None
    """None for a server with neither discovery form."""
    items: list[Any]
    """The elements of `skills`, from every page of `skills/list` or from the index.

    One that is nested too deeply keeps only its `uri` or `url`, so that it is malformed and costs no other.
    """
    ttl_ms: int | None = None


class Upstream(Protocol):
    """One server. It connects on first use and again after a failure, and any task may call it.

    Methods raise `ServerUnreachable` or `ServerFault`, and `UnknownSkill` where the server answers "not found".
    """

    async def declaration(self) -> Declaration: ...

    async def listing(self) -> Listing:
        """List through the extension if it is declared, else through the index. Reads no skill file."""

    async def get(self, uri: str) -> Any:
        """The `skill` of `skills/get`. `UnknownSkill` means -32602 and nothing else."""

    async def read(self, uri: str) -> bytes:
        """The bytes of a resource, never from a cache."""

    async def tools(self) -> list[dict[str, Any]]:
        """The tool definitions in wire form; none, without a request, if the server declares no tools."""

    async def call(self, tool: dict[str, Any], arguments: dict[str, Any], progress: Progress | None) -> dict[str, Any]:
        """Call the tool with this definition once, and return the unchecked `CallToolResult` in wire form."""

    async def changed(self) -> None:
        """Wait until the server announces a change of resources or tools, or the connection is lost.

        An announcement made since the last wait ends the next one at once.
        """

    async def close(self) -> None:
        """Disconnect for good, and end any process that was started."""
