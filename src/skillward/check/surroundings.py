"""What lies around a skill in its source, which decides whether a path that leaves the skill leads anywhere."""

import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, cached_property
from typing import Literal, NamedTuple, Protocol

from skillward.skill.uri import SKILL_FILE
from skillward.sources.files.scan import Scan
from skillward.sources.files.walk import ancestors

_AGENT_FOLDER = re.compile(r"/\.[\w-]+/skills/")
_PLUGIN_SIGNS = (".claude-plugin/plugin.json", ".codex-plugin/plugin.json", ".cursor-plugin/plugin.json")


class Outside(NamedTuple):
    kind: Literal["skill", "with-it", "unshipped", "nothing", "unknown"]
    """`with-it` is a file of the plugin or the project that the skill is part of."""
    skill: str = ""


class Surroundings(Protocol):
    """A `folder` is a skill's, and a `path` is relative to it."""

    def outside(self, folder: str, path: str) -> Outside: ...

    def plugin(self, folder: str) -> str | Literal[False] | None:
        """The path of its plugin's root. False if it is in none, and None if the source cannot tell."""

    def has_elsewhere(self, folder: str, path: str) -> bool:
        """Whether the path leads somewhere from a folder above the skill."""

    def any_skill_has(self, path: str) -> bool:
        """Whether some skill of the source has a file at this path."""

    def plugin_name(self, folder: str) -> str | None: ...

    def is_of_a_project(self, folder: str) -> bool:
        """Whether it lies where an agent finds a project's own skills, which may name any file of that project."""

    def lacks_skill(self, folder: str, name: str) -> bool:
        """Whether a skill of this name was to be expected here, and is not."""


class TreeSurroundings:
    """A folder on disk is looked at beyond TARGET too, for what exists there and never for its content."""

    def __init__(self, scan: Scan) -> None:
        self._scan, self._root = scan, scan.tree.root
        self._exists = cache(self._look)

    def outside(self, folder: str, path: str) -> Outside:
        own = self._location(folder)
        if path.split("/").count("..") > own.count("/"):
            return Outside("unknown")
        target = posixpath.normpath(f"{own}/{path}").rstrip("/")
        if not self._exists(target):
            return Outside("nothing")
        for place in (target, *ancestors(target)):
            if self._exists(f"{place}/{SKILL_FILE}"):
                return Outside("with-it" if own.startswith(f"{place}/") else "skill", posixpath.basename(place))
        plugin = self._plugin_root(own)
        is_along = plugin is not None and f"{target}/".startswith(f"{plugin}/")
        return Outside("with-it" if is_along or self.is_of_a_project(folder) else "unshipped")

    def plugin(self, folder: str) -> str | Literal[False] | None:
        own = self._location(folder)
        if (root := self._plugin_root(own)) is not None:
            return posixpath.relpath(root or "/", own or "/")
        # A marketplace can make a plugin of any folder.
        return None if any(self._exists(f"{up}/.claude-plugin") for up in self._above(own)) else False

    def has_elsewhere(self, folder: str, path: str) -> bool:
        return any(self._exists(f"{up}/{path}") for up in self._above(self._location(folder)))

    def is_of_a_project(self, folder: str) -> bool:
        return _AGENT_FOLDER.search(self._location(folder)) is not None

    def any_skill_has(self, path: str) -> bool:
        return path in self._paths

    def plugin_name(self, folder: str) -> str | None:
        if not self._exists(f"{self._root}/.claude-plugin"):
            return None
        name = self._scan.marketplace.plugin_of(self._scan.by_folder[folder])
        # A workflow is called like a skill, by a name that only its code has.
        return None if name and self.has_elsewhere(folder, "workflows") else name

    def lacks_skill(self, folder: str, name: str) -> bool:
        own = self._location(folder)
        places = (f"{name}/{SKILL_FILE}", f"skills/{name}", f"commands/{name}.md", f"agents/{name}.md")
        return name not in self._names and not any(self._exists(f"{up}/{p}") for up in self._above(own) for p in places)

    @cached_property
    def _paths(self) -> set[str]:
        return {file.path for skill in self._scan.skills for file in skill.files}

    @cached_property
    def _names(self) -> set[str]:
        folders = {segment for folder in self._scan.by_folder for segment in folder.split("/")}
        return folders | {skill.name for skill in self._scan.skills}

    def _location(self, folder: str) -> str:
        return f"{self._root}/{folder}".removesuffix("/")

    def _above(self, location: str) -> Iterable[str]:
        """The folder and those around it, as far as its checkout reaches."""
        for place in (location, *ancestors(location)):
            yield place
            if self._exists(f"{place}/.git"):
                return

    def _plugin_root(self, own: str) -> str | None:
        return next((up for up in self._above(own) if any(self._exists(f"{up}/{s}") for s in _PLUGIN_SIGNS)), None)

    def _look(self, location: str) -> bool:
        tree = self._scan.tree
        with suppress(PermissionError, ValueError):  # No file's name has a zero byte.
            return tree.kind(location if self._root else tree.target(location)) is not None
        return False


class ListingSurroundings:
    """A server's skills. Each folder is the URI of a skill's root."""

    def __init__(self, roots: Collection[str], uris: Collection[str]) -> None:
        self._roots, self._uris = set(roots), set(uris)

    def outside(self, folder: str, path: str) -> Outside:
        scheme, _, own = folder.partition("://")
        target = f"{scheme}://{posixpath.normpath(f'{own}/{path}')}"
        owner = next((place for place in (target, *ancestors(target)) if place in self._roots), None)
        if owner and (target == owner or target in self._uris or any(u.startswith(f"{target}/") for u in self._uris)):
            return Outside("skill", posixpath.basename(owner))
        return Outside("nothing")

    def plugin(self, folder: str) -> Literal[False]:
        return False

    def has_elsewhere(self, folder: str, path: str) -> bool:
        return False

    def any_skill_has(self, path: str) -> bool:
        return any(f"{root}/{path}" in self._uris for root in self._roots)

    def is_of_a_project(self, folder: str) -> bool:
        return False

    def plugin_name(self, folder: str) -> None:
        return None

    def lacks_skill(self, folder: str, name: str) -> bool:
        return not any(root.endswith(f"/{name}") for root in self._roots)
