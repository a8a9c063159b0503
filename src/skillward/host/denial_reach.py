"""What a denial would stop besides the skills that it names, so that a person can be told first. Nothing is stored."""

import secrets
from collections.abc import Iterator, Sequence

from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.skill.uri import id_path
from skillward.trust import decisions
from skillward.trust.copies import stopped_with
from skillward.trust.denials import Denials, folders_above
from skillward.trust.standing import standing_of


def stopped_by_denying(registry: Registry, denied: Sequence[Skill]) -> list[Skill]:
    """Skills that enclose one, approved ones that have its files, and the same skill under other labels."""
    terms, moment = decisions.Terms(actor=""), decisions.Moment("", lambda: secrets.token_hex(8))
    new = Denials(denial for skill in denied for denial in decisions.deny(skill.standing, terms, moment).denials)
    near = [*_enclosing(registry, denied), *registry.sharing_files_with(denied)]
    stopped = [skill for skill in near if standing_of(skill.standing.server, skill.standing.record, new).denial]
    stopped += _under_other_labels(registry, denied)
    return [skill for skill in dict.fromkeys(stopped) if skill not in denied and not skill.denial]


def _enclosing(registry: Registry, skills: Sequence[Skill]) -> Iterator[Skill]:
    for skill in skills:
        found = (registry.at_path(skill.standing.server, path) for path in folders_above(id_path(skill.uri)))
        yield from filter(None, found)


def _under_other_labels(registry: Registry, skills: Sequence[Skill]) -> Iterator[Skill]:
    ids = registry.ids_named({skill.name for skill in skills})
    for skill in skills:
        named = map(registry.known, ids.get(skill.name, ()))
        yield from (other for other in named if other and stopped_with(skill.standing, other.standing))
