"""The other skills of a source that a skill links to or names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from skillward.host.skills import Skill
from skillward.skill.uri import SKILL_FILE

_UPWARD = re.compile(r"(?<![\w.])(?:\.\./){1,8}[\w.%-]{1,255}(?:/[\w.%-]{1,255}){0,16}")
_NAME = r"[a-z0-9]+(?:-[a-z0-9]+){0,16}"
_QUOTE = r"[`*\"']{0,3}"
# A plain word is a name only where the text calls it a skill, or spells it as clients do.
_NAMED = re.compile(
    rf"(?<![\w/-])(?:({_NAME}){_QUOTE} (?i:skill)\b|(?i:skills?):? [`*\"']{{1,3}}({_NAME})[`*\"']"
    rf"|{_NAME}:({_NAME})(?![\w/-])|`[/$]({_NAME})`|`([a-z0-9]+(?:-[a-z0-9]+){{1,16}})`)"
)


class Sibling(NamedTuple):
    skill: Skill
    linked_as: str | None
    """The name of its folder in a link. None if it is only named."""


class Neighbourhood:
    """The skills of one source."""

    def __init__(self, skills: Iterable[Skill]) -> None:
        self._by_folder: dict[str, Skill] = {}
        self._by_name: dict[str, list[Skill]] = defaultdict(list)
        for skill in skills:
            if (folder := _folder(skill)) is not None and skill.file_count and skill.rule != "withdrawn":
                self._by_folder[folder] = skill
                self._by_name[skill.name].append(skill)

    def siblings(self, skill: Skill, files: Mapping[str, bytes]) -> Iterator[Sibling]:
        own = _folder(skill) or ""
        parent = posixpath.dirname(own)
        for path, data in files.items():
            if not path.lower().endswith(".md") and b"../" not in data:
                continue
            text = data.decode(errors="replace")
            for link in dict.fromkeys(_UPWARD.findall(text)):
                # In prose a path is often meant from the skill's root, whichever file it stands in.
                for base in {posixpath.dirname(f"{own}/{path}"), own}:
                    target = posixpath.normpath(f"{base}/{unquote(link)}".lstrip("/"))
                    name = target.removeprefix(f"{parent}/" if parent else "").partition("/")[0].rstrip(".")
                    other = self._by_folder.get(posixpath.join(parent, name))
                    if other and other.id != skill.id and f"{target}/".startswith(posixpath.join(parent, name)):
                        yield Sibling(other, name)
            for name in dict.fromkeys("".join(groups) for groups in _NAMED.findall(text)) if path == SKILL_FILE else ():
                if name != skill.name and (named := self._by_name.get(name)):
                    yield Sibling(min(named, key=lambda other: posixpath.dirname(_folder(other) or "") != parent), None)


def _folder(skill: Skill) -> str | None:
    return skill.standing.version.traits.folder
