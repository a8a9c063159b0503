"""The plugins of a Claude marketplace, which name and group a source's skills.

The file decides neither which skills there are nor their URIs. Its paths are compared with what a scan found, and no
file is read because of them.
"""

import posixpath
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.skill.findings import Finding, Severity
from skillward.sources.files.checkout import RulesUnreadable
from skillward.sources.files.disk import TooLarge
from skillward.sources.files.skill_files import FoundSkill, as_unicode
from skillward.sources.files.tree import Tree
from skillward.sources.files.walk import ancestors

_FILE = ".claude-plugin/marketplace.json"
_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


class _Metadata(msgspec.Struct, rename="camel"):
    plugin_root: str = ""


class _Document(msgspec.Struct):
    plugins: list[Any]
    metadata: _Metadata | None = None


class _Elsewhere(msgspec.Struct):
    repo: str = ""
    url: str = ""
    path: str = ""
    ref: str = ""
    sha: str = ""


class _Plugin(msgspec.Struct):
    name: str
    source: str | _Elsewhere = "./"
    skills: str | list[str] | None = None


class Marketplace:
    """Empty for a tree that has none. Raises `ReadFailed`."""

    def __init__(self, tree: Tree, skills: Mapping[str, FoundSkill]) -> None:
        """`skills` has every skill at every path that leads to it."""
        self._tree = tree
        self.findings: list[Finding] = []
        self._listed: dict[str, str] = {}
        """By folder, the plugin that lists it among its skills."""
        self._own: dict[str, str] = {}
        """By folder, the plugin whose own it is."""
        self._plugins: dict[str, str] = {}
        if not (document := self._read()):
            return
        for number, raw in enumerate(document.plugins, 1):
            try:
                self._add(msgspec.convert(raw, _Plugin), (document.metadata or _Metadata()).plugin_root)
            except (msgspec.ValidationError, ValueError) as error:
                self._note("marketplace-invalid", f"plugin {number} is ignored: {error!s:.200}")
        # A plugin may hold only a symlink to a skill that is listed at its real path.
        for claims in (self._listed, self._own):
            for skill in sorted(skills.values(), key=lambda skill: (skill.linked_to is not None, skill.folder)):
                folder = as_unicode(skill.folder)
                if name := next((claims[at] for at in (folder, *ancestors(folder)) if at in claims), None):
                    self._plugins.setdefault(self._location(skill), name)

    def plugin_of(self, skill: FoundSkill) -> str | None:
        return self._plugins.get(self._location(skill)) or (None if skill.folder else self._own.get("skills"))

    def _location(self, skill: FoundSkill) -> str:
        return skill.linked_to or f"{self._tree.root}/{skill.folder}"

    def _read(self) -> _Document | None:
        tree = self._tree
        with suppress(PermissionError, RulesUnreadable):  # The walk reports what cannot be looked into.
            if not tree.kind(f"{tree.root}/{posixpath.dirname(_FILE)}"):
                return None
            location = tree.target(f"{tree.root}/{_FILE}")
            if isinstance(tree.reach(location, False), str) or tree.kind(location) != "file":
                return None
            try:
                return msgspec.json.decode(tree.read(location, LIMITS.marketplace_bytes)[0], type=_Document)
            except TooLarge:
                self._note("marketplace-invalid", f"it is ignored: it takes over {LIMITS.marketplace_bytes:,} bytes")
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OSError) as error:
                self._note("marketplace-invalid", f"it is ignored: {error!s:.200}")
        return None

    def _add(self, plugin: _Plugin, plugin_root: str) -> None:
        if not _NAME.fullmatch(plugin.name):
            raise ValueError("its name has more than letters, digits, '.', '_' and '-'")
        if isinstance(plugin.source, _Elsewhere):
            address = _address(plugin.source)
            advice = f"add it as {shlex.quote(address)}" if address else "it is in no repository that can be added"
            self._note("plugin-elsewhere", f"the plugin {plugin.name} is not in this source; {advice}", "note")
            return
        base = _inside(plugin_root, plugin.source)
        if plugin_root and not self._tree.kind(f"{self._tree.root}/{base}"):  # Some repeat the root in each source.
            base = _inside(plugin.source)
        listed = [plugin.skills] if isinstance(plugin.skills, str) else plugin.skills or []
        for folder in [_inside(base, path) for path in listed]:
            self._listed.setdefault(folder, plugin.name)
        if base or not listed:  # Plugins that share the root have only what they list.
            self._own.setdefault(base or "skills", plugin.name)

    def _note(self, rule: str, message: str, severity: Severity = "warning") -> None:
        self.findings.append(Finding(rule=rule, severity=severity, message=message, file=self._tree.show(_FILE)))


def _inside(*paths: str) -> str:
    """The folder that the paths spell together, relative to the root. Raises `ValueError`."""
    path = posixpath.normpath(posixpath.join(*paths))
    if f"{path}/".startswith(("/", "../")) or "\0" in path:
        raise ValueError(f"the path {paths[-1]!r:.80} leads outside the source")
    path = posixpath.dirname(path) if posixpath.basename(path).lower() == "skill.md" else path
    return "" if path == "." else path


def _address(where: _Elsewhere) -> str | None:
    """The source to add, if the plugin is in a repository on another machine."""
    url = where.repo or where.url
    url = f"https://github.com/{url}" if re.fullmatch(r"[\w-]+/[\w.-]+", url) else url
    if re.match(r"https://[^/@]+/|ssh://|git@", url):
        from skillward.sources.spellings import git_source  # Slow to import, and most sources have no use for it.

        with suppress(UsageError):
            return git_source(f"{url}#ref={quote(where.sha or where.ref)}&subdirectory={quote(where.path)}").address
    return None
