"""The other skills of a source that a skill links to or names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from skillward.errors import SkillwardError
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.skill.uri import SKILL_FILE

_UPWARD = re.compile(r"\.\./(?<![\w.]\.\./)(?:\.\./){0,7}[\w.%-]{1,255}(?:/[\w.%-]{1,255}){0,16}")
_NAME = r"[a-z0-9]+(?:-[a-z0-9]+){0,16}"
_QUOTE = r"[`*\"']{0,3}"
# A plain word is a name only where the text calls it a skill, or spells it as clients do.
_NAMED = re.compile(
    rf"(?<![\w/-])(?:({_NAME}){_QUOTE} (?i:skill)\b|(?i:skills?):? [`*\"']{{1,3}}({_NAME})[`*\"']"
    rf"|{_NAME}:({_NAME})(?![\w/-])|`[/$]({_NAME})`|`([a-z0-9]+(?:-[a-z0-9]+){{1,16}})`)"
)


class Sibling(NamedTuple):
    of: Skill
    skill: Skill
    linked_as: str | None
    """The name of its folder in a link. None if it is only named."""
    is_clear: bool = True
    """False where its name only stands in backticks, as an example might."""


class Neighbourhood:
    """The skills of one source."""

    def __init__(self, skills: Iterable[Skill], chosen: Collection[str]) -> None:
        self._by_folder: dict[str, Skill] = {}
        self._by_name: dict[str, list[Skill]] = defaultdict(list)
        for skill in skills:
            if (folder := _folder(skill)) is not None and skill.file_count and skill.rule != "withdrawn":
                self._by_folder[folder] = skill
                self._by_name[skill.name].append(skill)
        # Where all are installed anyway, only a link to a folder that is not named for its skill can matter.
        self._by_name = {name: named for name, named in self._by_name.items() if not any(s.id in chosen for s in named)}
        self._by_folder = {
            folder: skill
            for folder, skill in self._by_folder.items()
            if skill.id not in chosen or posixpath.basename(folder) != skill.name
        }

    async def siblings(self, skills: Sequence[Skill], host: BaseHost) -> list[Sibling]:
        """Those that are linked to come first."""
        linking, found = await host.copier.paths_with(skills, b"../") if self._by_folder else {}, list[Sibling]()
        for skill in skills:
            if paths := linking.get(skill.id, set()) | ({SKILL_FILE} if self._by_name else set()):
                with suppress(SkillwardError):  # Installing it will tell why.
                    found += self._mentioned(skill, await host.copier.files(skill, paths))
        return sorted(found, key=lambda sibling: (sibling.linked_as is None, not sibling.is_clear))

    def _mentioned(self, skill: Skill, files: Mapping[str, bytes]) -> Iterator[Sibling]:
        own = _folder(skill) or ""
        parent = posixpath.dirname(own)
        for path, data in files.items():
            text, has_names = data.decode(errors="replace"), path == SKILL_FILE and self._by_name
            for link in dict.fromkeys(_UPWARD.findall(text)):
                # In prose a path is often meant from the skill's root, whichever file it stands in.
                for base in {posixpath.dirname(f"{own}/{path}"), own}:
                    target = posixpath.normpath(f"{base}/{unquote(link)}".lstrip("/"))
                    name = target.removeprefix(f"{parent}/" if parent else "").partition("/")[0].rstrip(".")
                    other = self._by_folder.get(posixpath.join(parent, name))
                    if other and other.id != skill.id and f"{target}/".startswith(posixpath.join(parent, name)):
                        yield Sibling(skill, other, name)
            for *clear, passing in dict.fromkeys(_NAMED.findall(text)) if has_names else ():
                if (name := "".join(clear) or passing) != skill.name and (named := self._by_name.get(name)):
                    nearest = min(named, key=lambda other: posixpath.dirname(_folder(other) or "") != parent)
                    yield Sibling(skill, nearest, None, is_clear=not passing)


def _folder(skill: Skill) -> str | None:
    return skill.standing.version.traits.folder
