"""Find the skill folders in a tree and decide which files belong to them.

Every walk starts at the root, so the same rules apply to a first scan and to a rescan of one folder. It gives a new
`Node` and changes no old one; what is not marked as changed is taken over without a look at the disk.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import msgspec

from skillward.limits import LIMITS
from skillward.skill.findings import Finding, Severity
from skillward.skill.litter import is_litter
from skillward.skill.uri import SKILL_FILE
from skillward.sources.files.checkout import RULE_NAMES, RulesUnreadable
from skillward.sources.files.disk import Kind
from skillward.sources.files.ignore import Scope
from skillward.sources.files.private import is_history, is_secret_name
from skillward.sources.files.skill_files import FoundSkill, SkillFolder, read_skill
from skillward.sources.files.tree import Tree

Changes: TypeAlias = "dict[str, Changes] | None"
"""The names below a folder that may have changed. None stands for all of them."""


class Node(msgspec.Struct, gc=False):
    """A plain folder with its `children`, an outermost skill folder with all that is in it, or a refused entry."""

    children: "dict[str, Node] | None" = None
    skills: tuple[FoundSkill, ...] = ()
    findings: tuple[Finding, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    """The path of each symlink, and where it led."""
    unreadable: tuple[str, ...] = ()
    """The paths of the folders and symlinks that we may not look into."""

    def flatten(self) -> list["Node"]:
        nodes = [self]
        for node in nodes:
            nodes += node.children.values() if node.children else ()
        return nodes


def mark(changes: dict[str, Changes], path: str) -> None:
    """Add `path`, and all below it, to `changes`."""
    *folders, name = path.split("/")
    for folder in folders:
        if (inner := changes.setdefault(folder, {})) is None:
            return
        changes = inner
    changes[name] = None


class _Folder(NamedTuple):
    path: str
    """From the root, as the author sees it."""
    location: str
    scope: Scope
    via: tuple[str, ...] = ()
    """The location of each symlink that led here."""


class Walk:
    def __init__(
        self, tree: Tree, before: dict[str, FoundSkill], *, strict: bool, checkpoint: Callable[[], None]
    ) -> None:
        self._tree, self._before, self._strict, self._checkpoint = tree, before, strict, checkpoint
        self._linked = 0
        self._skills: list[FoundSkill] = []
        self._findings: list[Finding] = []
        self._links: list[tuple[str, str]] = []
        self._unreadable: list[str] = []
        self._withheld: list[str] = []
        """The paths of what is ignored or secret in the skills that are being gathered."""

    def run(self, old: Node | None, changes: Changes) -> Node:
        try:
            scope = self._tree.root_scope(self._tree.root)
        except RulesUnreadable as error:
            self._leave_unreadable("", error)
            return self._node()
        return self._visit(_Folder("", self._tree.root, scope), old, changes)

    def _visit(self, folder: _Folder, old: Node | None, changes: Changes) -> Node:
        self._checkpoint()
        children: dict[str, Node] = {}
        if (
            old
            and old.children is not None
            and changes is not None
            and (listed := self._list_changed(folder, old, changes))
        ):
            children = {name: child for name, child in old.children.items() if name not in changes}
            entries, scope = listed
        else:
            old, changes = None, None
            entries, scope = self._list(folder)
            if any(name.lower() == "skill.md" and kind != "folder" for name, kind in entries.items()):
                self._gather(folder, entries, scope, [], False)
                return self._node()
        node = self._node(children)
        for name, kind in entries.items():
            if kind == "file" or kind == "special":
                continue
            inner = self._admit(folder, scope, name, kind, in_skill=False)
            if isinstance(inner, _Folder):
                link = self._node()
                previous = old.children.get(name) if old and old.children else None
                child = self._visit(inner, previous, changes[name] if changes else None)
                child.links += link.links
                children[name] = child
            elif self._findings or self._links:
                children[name] = self._node()
        return node

    def _node(self, children: dict[str, Node] | None = None) -> Node:
        """A node with all that was found since the last one."""
        node = Node(children, tuple(self._skills), tuple(self._findings), tuple(self._links), tuple(self._unreadable))
        self._skills, self._findings, self._links, self._unreadable, self._withheld = [], [], [], [], []
        return node

    def _gather(
        self, folder: _Folder, entries: dict[str, Kind], scope: Scope, files: list[tuple[str, str]], in_skill: bool
    ) -> None:
        """Add the path and location of each file below `folder` to `files`, and read each skill among them."""
        start, first_withheld, own = len(files), len(self._withheld), None
        prefix = folder.path and f"{folder.path}/"
        # Whether this is a skill's folder decides what is worth reporting, so its SKILL.md goes first.
        for name in sorted(entries, key=lambda name: (name != SKILL_FILE, name.lower() != "skill.md", name)):
            is_own = own is None and name.lower() == "skill.md"
            inner = self._admit(folder, scope, name, entries[name], in_skill=in_skill or is_own)
            if isinstance(inner, _Folder):
                self._checkpoint()
                self._gather(inner, *self._list(inner), files, in_skill)
            elif inner:
                own, in_skill = (len(files), True) if is_own else (own, in_skill)
                files.append((prefix + name, inner))
        if own is not None:
            found = [files[own], *files[start:own], *files[own + 1 :]]
            listing = [(path[len(prefix) :], location) for path, location in found]
            left_out = tuple([path[len(prefix) :] for path in self._withheld[first_withheld:]])
            skill = SkillFolder(folder.path, folder.location if folder.via else None, listing, left_out)
            self._skills.append(read_skill(self._tree, skill, self._before.get(folder.path), strict=self._strict))

    def _list_changed(self, folder: _Folder, old: Node, names: Collection[str]) -> tuple[dict[str, Kind], Scope] | None:
        """Like `_list`, for only these names. None if the whole folder has to be listed."""
        if not old.unreadable and not any(map(decides_folder, names)):
            with suppress(PermissionError, RulesUnreadable):
                entries = {name: kind for name in names if (kind := self._tree.kind(f"{folder.location}/{name}"))}
                return entries, self._tree.enter(folder.scope, folder.location, RULE_NAMES)
        return None

    def _list(self, folder: _Folder) -> tuple[dict[str, Kind], Scope]:
        entries: dict[str, Kind] = {}
        if folder.path.count("/") >= LIMITS.folder_depth:
            self._leave("folder-depth", folder.path, f"it is over {LIMITS.folder_depth} folders deep", "move it up")
        elif folder.via and self._linked > LIMITS.linked_entries:
            cause = f"symlinks lead to over {LIMITS.linked_entries:,} files"
            self._leave("symlink-loop", folder.path, cause, "remove links to folders that hold links")
        else:
            try:
                entries = self._tree.entries(folder.location)
            except (FileNotFoundError, NotADirectoryError):  # Gone since its parent was listed.
                pass
            except OSError as error:
                self._leave_unreadable(folder.path, error)
        self._linked += len(entries) if folder.via else 0
        try:
            return entries, self._tree.enter(folder.scope, folder.location, entries)
        except RulesUnreadable as error:
            self._leave_unreadable(folder.path, error)
            return {}, folder.scope

    def _admit(self, folder: _Folder, scope: Scope, name: str, kind: Kind, *, in_skill: bool) -> _Folder | str | None:
        """A folder to enter, a file's location, or None. Outside skills only what could hide one is reported."""
        location = f"{folder.location}/{name}"
        path = f"{folder.path}/{name}" if folder.path else name
        if in_skill and (scope.litter or is_litter(name)):
            if not self._tree.is_tracked(scope, location):
                return None
            scope = scope._replace(litter=True)
        if is_history(name):
            if in_skill:
                self._leave("version-control", path, "it belongs to version control", "", "note")
        elif is_secret_name(name):
            if in_skill or kind == "folder":
                self._leave("secret-file", path, "files of this name hold secrets", "move it out of the skill")
                self._withheld.append(path)
        elif not (admitted := self._tree.admit(scope, location, name, kind == "folder")):
            if in_skill or kind == "folder":
                fix = "to serve it, track it in git or name its folder as a source"
                self._leave("git-ignored", path, "git ignores it", fix, "note")
                self._withheld.append(path)
        elif kind == "file":
            return location
        elif kind == "folder":
            return _Folder(path, location, admitted, folder.via)
        elif kind == "link":
            return self._follow(folder, path, location, in_skill)
        elif kind == "submodule":
            self._leave("git-submodule", path, "it is a submodule", "name its repository as a source", "note")
        elif in_skill:
            self._leave("special-file", path, "it is a pipe, a socket or a device", "remove it")
        return None

    def _follow(self, folder: _Folder, path: str, link: str, in_skill: bool) -> _Folder | str | None:
        target = self._tree.target(link)
        self._links.append((path, target))
        via = (*folder.via, link)
        try:
            kind = self._tree.kind(target)
            # Outside skills only a folder matters. Emacs locks a file with a link that leads nowhere.
            if not in_skill and (kind == "file" or (kind is None and is_litter(link.rpartition("/")[2]))):
                return None
            scope = self._tree.reach(target, kind == "folder")
        except (PermissionError, RulesUnreadable) as error:
            if any(f"{target}/".startswith(f"{root}/") for root in self._tree.roots()):
                self._leave_unreadable(path, error)
                return None
            kind, scope = None, "outside"
        if isinstance(scope, str):
            cause, fix = self._tree.outside
            cause = cause if scope == "outside" else "is private, litter or ignored by git"
            self._leave("symlink-outside", path, f"its target {cause}", fix)
            self._withheld += [path] if scope == "private" else []
        elif kind == "file":
            return target
        elif kind != "folder":
            self._leave("symlink-broken", path, "it leads to no file or folder", "correct or remove the link")
        elif any(step.startswith(f"{target}/") for step in via):
            self._leave("symlink-loop", path, "it leads to a folder that holds it", "remove the link")
        else:
            return _Folder(path, target, scope, via)
        return None

    def _leave_unreadable(self, path: str, error: OSError | RulesUnreadable) -> None:
        cause = error.strerror if isinstance(error, OSError) else error
        self._leave("file-unreadable", path, str(cause), "check its permissions")
        self._unreadable.append(path)

    def _leave(self, rule: str, path: str, cause: str, fix: str, severity: Severity = "warning") -> None:
        file = self._tree.show(path)
        self._findings.append(Finding(rule=rule, severity=severity, message=f"left out: {cause}", fix=fix, file=file))


def decides_folder(name: str) -> bool:
    """Whether this entry decides if its folder is a skill, or what is ignored in it."""
    return name.lower() in ("skill.md", *RULE_NAMES)


def ancestors(path: str) -> Iterator[str]:
    """The folders above `path`, innermost first, down to the empty path."""
    while path:
        yield (path := path.rpartition("/")[0])
