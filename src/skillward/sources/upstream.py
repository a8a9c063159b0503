"""What the host needs from a server. Replies come back as the server sent them: the host judges them."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from skillward.errors import ServerFault
from skillward.rules import Rule

Form = Literal["extension", "index"]
Progress = Callable[[float, float | None, str | None], Awaitable[None]]


class ErrorReply(ServerFault):
    """A JSON-RPC error. `data` is the server's, so it is for people only."""

    rule: Rule = "server-error"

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


class Place(NamedTuple):
    """Where a source that is not an MCP server keeps one skill, and what its entry does not tell."""

    folder: str
    """Relative to the source's root, with forward slashes. Empty for the root itself."""
    aliases: tuple[str, ...] = ()
    """The URI that the skill would have at each other path that leads to the same folder."""
    links: tuple[str, ...] = ()
    """Those paths, spelled like `folder`."""
    holds: tuple[tuple[str, str], ...] = ()
    """The skill path and the folder of each skill that a symlink brings into this one."""
    left_out: tuple[str, ...] = ()
    """Files and folders in it, by their path in the skill, that git ignores or that hold a secret."""
    executable: tuple[str, ...] = ()
    """The files with the executable bit, by their path in the skill, sorted."""
    author_head: str | None = None
    """The author's `SKILL.md` through its closing `---` line, if it was repaired only in ways that clients do not need.

    This followed by the served body is the author's file.
    """
    repaired: bool = False
    """Whether the served `SKILL.md` differs from the author's bytes."""
    author_digest: str | None = None
    """The digest of the author's `SKILL.md`, if it was repaired."""
    author_name: str | None = None
    """The name as its author wrote it, if that had to be replaced."""
    plugin: str | None = None
    """Its plugin in the source's Claude marketplace."""
    origin: str | None = None
    """A repository's full commit, or the `sha256:HEX` of an archive or of the skill's download from a site."""


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    declaration: Declaration
    form: Form | None
    """None for a server with neither discovery form."""
    items: list[Any]
    """The elements of `skills`, from every page of `skills/list` or from the index.

    One that is nested too deeply keeps only its `uri` or `url`, so that it is malformed and costs no other.
    """
    ttl_ms: int | None = None
    notes: tuple[str, ...] = ()
    """For people: what was repaired or left out."""
    places: dict[str, Place] = {}
    """By URI, for each item of a source that is not an MCP server."""
    unusable: dict[str, tuple[Rule, str]] = {}
    """By URI, the rule and the cause for skills that are there, yet have no entry that would be true."""
    unreadable: tuple[str, ...] = ()
    """Files and folders, relative to the source's root, that we failed to read. The listing says nothing about them."""
    edition: str | None = None
    """Stands for all of this listing, if the source can tell cheaply that it still holds. See `Upstream.is_at`."""


class Upstream(Protocol):
    """One server. It connects on first use and again after a failure, and any task may call it.

    Methods raise `ServerUnreachable` or `ServerFault`, and `UnknownSkill` where the server answers "not found".
    It obeys `Retry-After` itself: until then they raise `ServerUnreachable` at once, and send nothing.
    """

    async def declaration(self) -> Declaration: ...

    async def listing(self) -> Listing:
        """List through the extension if it is declared, else through the index. Reads no skill file."""

    async def is_at(self, edition: str) -> bool:
        """Whether a listing made now would be of this edition. The source is asked, so its failures show."""

    async def get(self, uri: str) -> Any:
        """The `skill` of `skills/get`. `UnknownSkill` means -32602 and nothing else."""

    async def read(self, uri: str) -> bytes:
        """The bytes of a resource, never from a cache."""

    async def read_skills(self, wanted: Mapping[str, Collection[str]]) -> dict[str, dict[str, bytes]]:
        """Many files at once, by skill URI and then by path. What the source no longer has as listed is left out.

        Only for sources that are not MCP servers, which may not be read ahead of need.
        """

    async def tools(self) -> list[dict[str, Any]]:
        """The tool definitions in wire form; none, without a request, if the server declares no tools."""

    async def call(self, tool: dict[str, Any], arguments: dict[str, Any], progress: Progress | None) -> dict[str, Any]:
        """Call the tool with this definition once, and return the unchecked `CallToolResult` in wire form."""

    async def changed(self) -> None:
        """Wait until the server announces a change of resources or tools, or the connection is lost.

        An announcement made since the last wait ends the next one at once.
        """

    def restart(self) -> None:
        """Make the next request over a new connection, to a new process. Requests under way may finish."""

    async def close(self) -> None:
        """Disconnect for good, and end any process that was started."""
