"""A person's approval, and the version that they saw."""

from typing import Literal

import msgspec

from skillward.trust.grants import Grant

ToolChoice = tuple[str, ...] | Literal["all", "default"]
"""Tool names; every tool of the server; or those that the skill itself declares or names."""


class Seen(msgspec.Struct, frozen=True):
    """The version of a skill that a person looked at. An approval covers this and nothing else."""

    id: str
    fingerprint: str
    toolset: str | None = None
    """The digest of all the server's tool definitions at that time."""
    pins: dict[str, str] | None = None
    """Or else the digests of single definitions, by tool name. With neither, no further tool is pinned."""
    denied: bool = False
    """Whether it was seen to be denied. Nobody overrides a denial that they did not know of."""


class Approval(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    token: str
    """Unique to this approval. Whatever was loaded under it stops working when the token goes."""
    fingerprint: str
    grants: tuple[Grant, ...]
    tools: ToolChoice
    toolset: str
    """The digest of the tool definitions that are pinned."""
    by: str
    at: str
    reason: str = ""
