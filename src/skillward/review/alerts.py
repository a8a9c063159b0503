"""The words that tell reviewers what has started to wait. Of a skill they hold only its id, made inert."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple
from urllib.parse import quote

from skillward.limits import LIMITS
from skillward.phrases import counted

Kind = Literal["Stopped by a change", "Update", "Withdrawn", "Changed tools", "Needs another reviewer", "New"]
_ID_CHARS = 120


class Waiter(NamedTuple):
    id: str
    kind: Kind


def message(waiters: Sequence[Waiter]) -> str:
    """New skills come last, since nobody relies on them yet."""
    named: dict[Kind, list[str]] = defaultdict(list)
    for each in sorted(waiters, key=lambda each: (each.kind == "New", each.kind, each.id))[: LIMITS.alert_skills]:
        named[each.kind].append(f"`{_inert(each.id)}`")
    count = counted(len(waiters), "skill has", "skills have")
    lines = [f"{count} started to wait for review in Skillward.", *(f"{k}: {', '.join(v)}" for k, v in named.items())]
    if (more := len(waiters) - LIMITS.alert_skills) > 0:
        lines.append(f"And {more:,} more.")
    return "\n".join([*lines, "Decide with `skillward review`, or in the console."])


def _inert(skill_id: str) -> str:
    """Percent-encoded, as ids are anyway. No chat service makes a link, a mention or markup of what is left."""
    return quote(skill_id[:_ID_CHARS], safe=":/%").replace(".", "%2E").replace("~", "%7E").replace("//", "/%2F")
