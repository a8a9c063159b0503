"""What a model may still do once a skill's text is in its conversation. A model cannot unread it."""

from collections.abc import Collection, Iterable
from typing import Literal

from skillward.trust.denials import Denials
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


def crossing(active_servers: Iterable[str], server: str) -> tuple[str, ...]:
    """The other servers whose text may have steered a read from `server`. If there are any, it needs consent."""
    return tuple(sorted(set(active_servers) - {server}))
