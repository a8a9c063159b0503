"""What the host needs from a server. Replies come back as the server sent them: the host judges them."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol

import msgspec

Form = Literal["extension", "index"]
Progress = Callable[[float, float | None, str | None], Awaitable[None]]


class Declaration(msgspec.Struct, frozen=True, kw_only=True):
    """What a server says of itself. All of it is untrusted text, for people only."""

    name: str = ""
    version: str = ""
    protocol: str = ""
    extension: bool = False
    directory_read: bool = False
    tools: bool = False


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    declaration: Declaration
    form: Form | None
    """None for a server with neither discovery form."""
    items: list[Any]
    """The elements of `skills`, from every page of `skills/list` or from the index."""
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
        """Disconnect, and end any process that was started."""
