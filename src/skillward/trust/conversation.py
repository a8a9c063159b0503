"""What a model may still do once a skill's text is in its conversation. A model cannot unread it."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from skillward.trust.denials import Denials
from skillward.trust.records import ServerRecord
from skillward.trust.standing import Standing

Verdict = Literal["allowed", "ask", "refused"]
Active = tuple[Standing | str, str]
"""A skill as it stands now, or its id if it is gone, and the fingerprint of the version in the conversation."""


def may_run_code(skill: Standing | str, fingerprint: str) -> bool:
    return isinstance(skill, Standing) and skill.version.fingerprint == fingerprint and "exec" in skill.grants


def execution(active: Collection[Active], denials: Denials, *, consented: bool = False) -> Verdict:
    """Of a call to a tool that executes code. A person can allow one call, but not past a denial."""
    if any(
        each.is_denied(version) if isinstance(each, Standing) else denials.outlast(each, version)
        for each, version in active
    ):
        return "refused"
    return "allowed" if consented or all(may_run_code(*each) for each in active) else "ask"


def crossing(active: Iterable[str], label: str, servers: Mapping[str, ServerRecord]) -> tuple[str, ...]:
    """The other MCP servers whose text may have steered a read from `label`. If there are any, it needs consent.

    The rule is the Skills extension's, so it holds between MCP servers only. A label that is gone may have been one.
    """
    mcp = {each for each in (*active, label) if each not in servers or servers[each].on_change == "revoke"}
    return tuple(sorted(mcp - {label})) if label in mcp else ()


def may_preload(
    label: str, steering: Iterable[str], refused: Collection[str], servers: Mapping[str, ServerRecord]
) -> bool:
    """A user's own message needs no consent to choose a skill, unless a read from its server has been `refused`.

    `steering` are the servers whose text may have shaped the message, as where a model wrote it for a sub-agent.
    """
    return label not in refused and not crossing(steering, label, servers)
