"""Tell which skills are one and the same folder, reached by several paths through symlinks."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from skillward.sources.files.skill_files import FoundSkill


class SkillPath(NamedTuple):
    source: int
    folder: str


def find_aliases(sources: Mapping[int, tuple[str, Mapping[str, FoundSkill]]]) -> dict[SkillPath, SkillPath]:
    """For each extra path of a skill, the path at which the skill is listed: the real one, else the first link.

    Each source is its root's location and its skills by folder. A path at which the skill can be served goes first.
    """
    links: dict[tuple[int | None, str], list[SkillPath]] = defaultdict(list)
    for number, (root, skills) in sources.items():
        for skill in skills.values():
            if skill.linked_to is not None:  # Folders on disk share their locations, and a repository has its own.
                links[None if root else number, skill.linked_to].append(SkillPath(number, skill.folder))

    def rank(path: SkillPath) -> tuple[bool, bool, int, list[str]]:
        skill = sources[path.source][1][path.folder]
        return not skill.files, skill.linked_to is not None, path.source, path.folder.split("/")

    aliases: dict[SkillPath, SkillPath] = {}
    for (repository, location), paths in links.items():
        real = [
            SkillPath(number, location[len(root) + 1 :])
            for number, (root, skills) in sources.items()
            if repository == (None if root else number)
            and f"{location}/".startswith(f"{root}/")
            and location[len(root) + 1 :] in skills
        ]
        listed = min(real + paths, key=rank)
        aliases |= {path: listed for path in paths if path != listed}
    return aliases
