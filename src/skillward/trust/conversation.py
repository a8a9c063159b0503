"""What a model may still do once a skill's text is in its conversation. A model cannot unread it."""

from collections.abc import Collection, Iterable
from typing import Literal

from skillward.trust.standing import Standing

Verdict = Literal["allowed", "ask", "refused"]
Active = tuple[Standing | None, str]
"""A skill as it stands now, if it is still known, and the fingerprint of the version in the conversation."""


def may_run_code(skill: Standing | None, fingerprint: str) -> bool:
    return skill is not None and skill.version.fingerprint == fingerprint and "exec" in skill.grants


def execution(active: Collection[Active], *, consented: bool = False) -> Verdict:
    """Of a call to a tool that executes code. A person can allow one call, but not past a denial."""
    if any(skill and skill.is_denied(fingerprint) for skill, fingerprint in active):
        return "refused"
    return "allowed" if consented or all(may_run_code(*each) for each in active) else "ask"


def crossing(active_servers: Iterable[str], server: str) -> tuple[str, ...]:
    """The other servers whose text may have steered a read from `server`. If there are any, it needs consent."""
    return tuple(sorted(set(active_servers) - {server}))
