"""What a joined machine can ask of a gateway besides a catalog's skills. `docs/reference.md` has the routes."""

from collections.abc import Callable
from typing import Annotated, Literal, Protocol

import msgspec

from skillward.catalog.view import View
from skillward.limits import LIMITS

Reference = Annotated[str, msgspec.Meta(max_length=2 * LIMITS.uri_chars)]
Word = Annotated[str, msgspec.Meta(max_length=255)]
Copy = tuple[Reference, Word]
"""A skill's id and a fingerprint."""
Permits = Callable[[str], bool]
"""Whether the access rules give one caller the skill with an id, be it on offer or not. Equal callers share one."""


class Use(msgspec.Struct, frozen=True, omit_defaults=True):
    """A load, a read or a call, under the approval that the machine knows."""

    id: Reference
    approval: Word
    path: Reference = ""
    tool: Reference = ""
    arguments: dict[str, object] = {}


class Missed(msgspec.Struct, frozen=True):
    """Something that the machine refused by itself."""

    id: Reference
    event: Literal["load", "read", "call"]


class Copies(msgspec.Struct, frozen=True):
    """Copies that the machine is about to put within an agent's reach."""

    event: Literal["install", "folder", "download"]
    copies: list[Copy]


class Report(msgspec.Struct, frozen=True):
    """All that a machine has installed of the team's."""

    machine: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]
    name: Word
    knows_of: Word
    """The time of the latest denial that it has heard of."""
    copies: list[Copy]
    leaves: bool = False


class Failure(msgspec.Struct, frozen=True):
    kind: str
    """The name of the error's class."""
    rule: str
    message: str


class TeamService(Protocol):
    """`view` and `permits` are the caller's, whose name is `actor`."""

    async def catch_up(self) -> None:
        """Return once every decision that was committed before this call is known."""

    async def changed(self) -> None:
        """Return once there may be a later state than the last one that was given."""

    async def state(self, view: View, permits: Permits) -> tuple[bytes, bytes]:
        """An ETag, and the JSON of all that the caller may know."""

    async def download(self, copy: Copy, view: View, permits: Permits, actor: str) -> dict[str, bytes]:
        """Every file of an approved version that has all its grants, once that is on the record."""

    async def record(self, copies: Copies, view: View, permits: Permits, actor: str) -> None:
        """Raises unless each of them may be made at this moment."""

    async def report(self, report: Report, actor: str) -> None: ...
