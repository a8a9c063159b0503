"""The one interface between content and the MCP server. `serve` and `gateway` differ only in the catalog they pass."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Literal

import msgspec

from skillward.catalog.team import Permits, TeamService
from skillward.catalog.view import Offer, View
from skillward.errors import ToolRefused
from skillward.rules import Rule

Progress = Callable[[float, float | None, str | None], Awaitable[None]]
Event = Literal["load", "read", "call"]
"""What a caller set out to do, as the audit names it."""


Bundle = dict[str, bytes]
"""Every file of a skill, by path."""


class Caller(msgspec.Struct, frozen=True):
    name: str
    groups: frozenset[str] = frozenset()
    groups_unknown: str = ""
    """Why it may be in other groups too, if it may. Each rule that denies a group then applies to it."""


ANYONE = Caller("anonymous")
"""The one caller of a server without sign-in."""

PROBE = Caller(ANYONE.name)
"""A health check, told from `ANYONE` by identity. It needs no fresh content, so no source is asked for its sake."""


class Activation(msgspec.Struct, frozen=True, kw_only=True):
    """What loading a skill gives a model."""

    text: str
    """`SKILL.md` without ungranted frontmatter, not yet under its origin tag."""
    files: tuple[str, ...]
    """The paths of the supporting files that can be read."""
    tools: tuple[dict[str, Any], ...] = ()
    """The bound tools' MCP definitions."""
    tool_servers: dict[str, str] = {}
    """By a bound tool's name, the label of the server that runs it."""
    grants: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    """A sentence for each part that was left out."""
    folder: str | None = None
    """Where the client's machine has its files, so that its scripts can run."""


class Catalog(ABC):
    """Skills and their bytes. Every failure is a `SkillwardError`, whose message is fit for a model."""

    ttl_ms: int = 0
    """How long a client may cache a result."""
    private: bool = True
    """Whether a result may depend on the caller."""
    calls_tools: bool = False
    """Whether `call` can succeed, and so whether `call_skill_tool` is offered."""
    opening_seconds: float = 0.1
    """How long a new connection waits to hear of the skills. Clients drop a server that starts slowly."""
    secret: bytes
    """Signs handles. Replicas have the same one once `running` is entered."""
    team: TeamService | None = None
    """Set for a catalog that machines can join."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the catalog current. Entering is quick: `view` waits for the first content."""
        yield

    @abstractmethod
    async def view(self, caller: Caller) -> View:
        """All that `caller` may have now. Every route starts here, so one access rule covers them all.

        The same object comes back until the content changes, so work derived from it can be cached on it.
        """

    @abstractmethod
    async def changed(self) -> None:
        """Wait until the content next changes."""

    @abstractmethod
    async def read(self, offer: Offer, path: str, caller: Caller) -> bytes:
        """The bytes of a file, matching `offer.entry`. Raises `UnknownSkill` if that version can no longer be had.

        For an offer that is not `native`, `SKILL.md` comes without its ungranted frontmatter.
        """

    @abstractmethod
    async def load(self, offer: Offer, caller: Caller) -> Activation:
        """Load a skill for a model."""

    async def folder(self, offer: Offer, caller: Caller) -> str | None:
        """Where the client's machine has the skill's files, if it has."""
        return None

    async def call(
        self, offer: Offer, tool: str, arguments: dict[str, Any], caller: Caller, progress: Progress | None = None
    ) -> dict[str, Any]:
        """Call a tool bound to `offer`, and return the checked `CallToolResult` in wire form."""
        raise ToolRefused("This server binds no tools to its skills.", rule="tool-unbound")

    async def missed(  # noqa: B027
        self, reference: str, caller: Caller, *, event: Event = "read", rule: Rule | None = None
    ) -> None:
        """Note that `caller` asked for a URI or skill id that its view lacks, or with a dead handle.

        `rule` is the reason for a skill that is on offer, and still not this caller's to have.
        """

    async def bundle(self, offer: Offer) -> Bundle:
        """The files of an `installable` offer. They may go out only after `record_download`."""
        return {path: await self.read(offer, path, ANYONE) for path in offer.entry.by_path()}

    async def record_download(self, offer: Offer, caller: Caller) -> None:  # noqa: B027
        """Raises if the offer has ended."""

    def id_under_label(self, reference: str) -> str | None:
        """The one id that `reference` can mean, whether or not that is on offer. None unless it starts with a label."""
        return None

    def permits(self, caller: Caller) -> Permits:
        return _any_skill

    async def count_waiting(self) -> int | None:
        """How many skills wait for a reviewer. None where nothing is reviewed."""
        return None

    def search_text(self, offer: Offer) -> str:
        """Text besides the name and description to search by. May block."""
        return ""


def _any_skill(skill_id: str) -> bool:
    return True
