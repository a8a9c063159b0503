"""What a person has seen. A decision covers that, and nothing else."""

import msgspec
from msgspec.structs import replace

from skillward.skill.entry import digest_json
from skillward.trust.other_tools import stamps
from skillward.trust.records import Version
from skillward.trust.standing import Standing


class Seen(msgspec.Struct, frozen=True, omit_defaults=True):
    """One version of a skill, as it was displayed to a person."""

    id: str
    fingerprint: str
    toolset: str | None = None
    """The digest of all the server's tool definitions at that time."""
    pins: dict[str, str] | None = None
    """Or else the digests of single definitions, by tool name. With neither, no further tool is pinned."""
    denied: bool = False
    """Whether it was seen to be denied. Nobody overrides a denial that they did not know of."""
    inspected: bool = False
    """Whether its content was displayed, and not only a line about it."""
    named: bool = False
    """The person means this very content, be it the version in service and no longer the one on offer."""
    decided: bool = False
    """The person has decided since, so the view is no longer open."""
    decision: str | None = None
    """For a page that showed who had decided what, `decision_stamp` at that time."""
    others: dict[str, str] | None = None
    """With `toolset`, the same for each other server that has tools, by label."""
    same_change: tuple[str, ...] = ()
    """The fingerprints of the other skills' updates that were displayed with it."""


def seen_of(now: Standing, *, inspected: bool = False) -> Seen:
    """This version with the server's tools."""
    denied = now.status == "denied"
    seen = Seen(now.id, now.version.fingerprint, now.server.toolset, None, denied, inspected, named=now.superseded)
    return replace(seen, others=stamps(now.server) or None)


def as_listed(now: Standing) -> Seen:
    """A line in a list stands for the version that waits, and never for a tool's definition."""
    return replace(seen_of(now.candidate()), toolset=None, others=None)


def after_listing(last: Seen | None, now: Standing) -> Seen:
    """What a person has seen once the skill was listed too. A list does not replace a view that is still open."""
    listed = as_listed(now)
    is_open = last is not None and last.inspected and not last.decided
    if not last or last.fingerprint != listed.fingerprint:
        return last if last and is_open else listed
    toolset = last.toolset if last.toolset == now.server.toolset else None
    denied = last.denied if is_open else listed.denied
    kept = {"inspected": last.inspected, "decided": last.decided, "others": last.others}
    return replace(listed, toolset=toolset, denied=denied, same_change=last.same_change, **kept)


def after_approving(seen: Seen, approved: Version) -> Seen:
    return Seen(
        seen.id,
        approved.fingerprint,
        seen.toolset,
        inspected=seen.inspected,
        decided=seen.inspected,
        others=seen.others,
    )


def after_denying(last: Seen) -> Seen:
    """Whoever denies a skill knows of the denial, and so may take it back for the version that they saw."""
    return replace(last, denied=True, decided=last.inspected)


def naming(skill_id: str, fingerprint: str, last: Seen | None) -> Seen:
    """A person gives a fingerprint. A view of another version tells nothing of this one's tools or denials."""
    return replace(last if last and last.fingerprint == fingerprint else Seen(skill_id, fingerprint), named=True)


def decision_stamp(now: Standing) -> str:
    last, cast = now.record.last_approval, [vote.token for vote in now.record.votes]
    return digest_json([now.server.id, now.denial and now.denial.id, last and [last.token, last.state], cast])[-32:]


def meant_by(seen: Seen, now: Standing) -> Standing:
    """The version that a decision would be about. It is the one in service only for whoever names it."""
    return now if seen.named and seen.fingerprint == now.version.fingerprint else now.candidate()


def what_moved(seen: Seen, now: Standing) -> str | None:
    """Why a view no longer tells the truth, to follow the skill's id in a sentence."""
    meant = meant_by(seen, now)
    if meant.status == "denied" and not seen.denied:
        return "was denied after you viewed it"
    if meant.version.fingerprint != seen.fingerprint:
        return "is no longer the version that you saw"
    if seen.toolset not in (None, now.server.toolset):
        return "has tools other than those that you saw"
    if seen.decision not in (None, decision_stamp(meant)):
        return "had its approval or its grants changed after you viewed it"
    return None
