"""Approval by several people. Each casts the approval that they would give alone, and what enough of them share counts.

That goes for the version, each grant and each tool by itself. Taking something away never needs a second person.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from skillward.skill.entry import digest_json
from skillward.trust import other_tools
from skillward.trust.grants import GRANTS
from skillward.trust.policy import Policy, people
from skillward.trust.records import Approval, ServerRecord, ToolChoice, Toolset
from skillward.trust.tools import same_tool, wanted


def counted(earlier: Iterable[Approval], vote: Approval, policy: Policy) -> list[Approval]:
    """The votes for this version, the new one last. One cast without knowing of a denial does not help overturn it."""
    voter = people(vote.approvers[-1:])
    others = (each for each in earlier if each.fingerprint == vote.fingerprint and people(each.approvers) != voter)
    own = replace(vote, approvers=vote.approvers[-1:])
    return [
        *(each for each in others if set(each.overrides) >= set(vote.overrides) and policy.heeds(each.approvers[0])),
        own,
    ]


def agreed(
    votes: list[Approval], in_force: Approval | None, server: ServerRecord, needed: int
) -> tuple[Approval, Toolset] | None:
    """The approval that these votes make, with the tools that it pins. None while too few people have voted."""
    last = votes[-1]
    if not in_force and len(votes) < needed:
        return None
    grants = tuple(
        grant
        for grant in GRANTS
        if grant in last.grants
        and ((in_force and grant in in_force.grants) or sum(grant in each.grants for each in votes) >= needed)
    )
    before: ToolChoice = in_force.tools if in_force else ()
    is_shared = sum(each.tools == last.tools for each in votes) >= needed
    tools = last.tools if is_shared or _narrows(last.tools, before) else before
    kept = server.toolsets.get(in_force.toolset, {}) if in_force else {}
    pins = [server.toolsets.get(each.toolset, {}) for each in votes]
    pinned = kept | {
        name: tool
        for name, tool in server.tools.items()
        if sum(same_tool(each.get(name), tool) for each in pins) >= needed
    }
    pinned = dict(sorted(pinned.items()))
    others = (in_force.other_tools if in_force else {}) | {
        reference: tool
        for reference, tool in other_tools.chosen(server, tools).items()
        if sum(other_tools.is_same(each.other_tools.get(reference), tool) for each in votes) >= needed
    }
    voters = [each.approvers[0] for each in votes]
    before_them = in_force.approvers if in_force else ()
    earlier = (each for each in before_them if not people([each]) & people(voters))
    approvers = before_them if len(votes) < needed else (*earlier, *voters)
    return replace(
        last, approvers=approvers, grants=grants, tools=tools, toolset=digest_json(pinned), other_tools=others
    ), pinned


def wants_more(vote: Approval, approval: Approval, server: ServerRecord, skill_text: str | None) -> bool:
    """Whether a vote asks for something that the approval lacks, and so still waits for another person.

    A reviewer may have pinned all of a server's tools, but asks only for those that the skill would bind.
    """
    assert vote.version.entry
    pinned, asked = server.toolsets.get(approval.toolset, {}), server.toolsets.get(vote.toolset, {})
    return (
        not set(vote.grants) <= set(approval.grants)
        or not _narrows(vote.tools, approval.tools)
        or any(
            other_tools.is_same(vote.other_tools.get(reference), tool)
            and not other_tools.is_same(approval.other_tools.get(reference), tool)
            for reference, tool in other_tools.chosen(server, vote.tools).items()
        )
        or any(
            same_tool(asked.get(name), server.tools[name]) and not same_tool(pinned.get(name), server.tools[name])
            for name in wanted(vote.version.entry, vote.tools, skill_text, server.tools)
        )
    )


def takes_away(old: Approval, new: Approval) -> bool:
    """Earlier votes then end. Each repeats what was in force, and would count toward giving that back."""
    return not set(old.grants) <= set(new.grants) or not _narrows(old.tools, new.tools)


def _narrows(new: ToolChoice, old: ToolChoice) -> bool:
    if isinstance(new, tuple) and isinstance(old, tuple):
        return set(new) <= set(old)
    return new in (old, ()) or old == "all"
