"""Scan one source: its skills, the folder that each belongs in, and what was repaired or left out.

A skill belongs in a folder of its own name. Where its folder differs, it is served as if it had been renamed
(`Scan.moves`), so a source that is renamed just so keeps its URIs.
"""

import os
from collections.abc import Callable, Collection, Iterator
from itertools import count

from skillward.errors import UsageError
from skillward.skill.findings import Finding
from skillward.skill.uri import SKILL_FILE
from skillward.sources.files.aliases import find_aliases
from skillward.sources.files.disk import ReadFailed, kind_of
from skillward.sources.files.marketplace import Marketplace
from skillward.sources.files.skill_files import FoundSkill
from skillward.sources.files.tree import Tree
from skillward.sources.files.walk import Changes, Node, Walk, ancestors, mark
from skillward.system import is_link


class Scan:
    def __init__(self, tree: Tree, node: Node) -> None:
        self.tree, self.node = tree, node
        nodes = node.flatten()
        self.by_folder = {skill.folder: skill for node in nodes for skill in node.skills}
        """Every skill at every path that leads to it, with those that are left out."""
        self.aliases = {alias.folder for alias in find_aliases({0: (tree.root, self.by_folder)})}
        """The paths that lead through a symlink to a skill that another path stands for."""
        self.found = {folder: skill for folder, skill in self.by_folder.items() if folder not in self.aliases}
        """Every skill once."""
        self.with_uri = [self.by_folder[folder] for folder in sorted(self.by_folder) if self.by_folder[folder].files]
        """The skills that get a URI, aliases too, each after those that enclose it."""
        self.skills = [skill for skill in self.with_uri if skill.folder not in self.aliases]
        """The same without the aliases."""
        self.unexplored = [path for node in nodes for path in node.unreadable]
        """The unreadable paths that may hide a whole skill."""
        self.unexplored += [path for skill in self.by_folder.values() if not skill.files for path in skill.unreadable]
        self.unreadable = sorted(
            {*tree.unreadable, *self.unexplored, *(p for s in self.with_uri for p in s.unreadable)}
        )
        self.links = [link for node in nodes for link in node.links]
        self.moves: dict[str, str] = {}
        """For each folder that differs from its skill's name, what takes the place of its last segment."""
        repeats = {tree.show(folder) for folder in self.aliases}
        findings = [found for node in nodes for found in node.findings if repeats.isdisjoint(ancestors(found.file))]
        findings += [finding for skill in self.found.values() for finding in skill.findings]
        self.marketplace = Marketplace(tree, self.by_folder)
        findings += [*self._plan_moves(), *tree.findings, *self.marketplace.findings]
        self.findings = sorted(dict.fromkeys(findings), key=lambda f: (f.file, f.line or 0, f.rule))

    def read(self, skill: FoundSkill, path: str = SKILL_FILE) -> bytes | None:
        """A file as it is served, with any repair. None if it has changed since the scan."""
        return next((file.read(self.tree) for file in skill.files if file.path == path), None)

    def changes_for(self, locations: Collection[str]) -> dict[str, Changes]:
        """What a rescan must look at after `locations` changed, in this root or behind one of its symlinks."""
        changes: dict[str, Changes] = {}
        root = f"{self.tree.root}/"
        for location in locations:
            if location.startswith(root):
                mark(changes, location[len(root) :])
        if self.links:
            touched = {place.removesuffix("/.gitignore").removesuffix("/.git") for place in locations}
            above = {folder for place in touched for folder in ancestors(place)}
            # A link may lead through another, which its final target does not show.
            relinked = any(map(is_link, touched)) or any(root + path in touched for path, _ in self.links)
            for path, target in self.links:
                if relinked or target in touched or not touched.isdisjoint(ancestors(target)):
                    mark(changes, path)
                elif target in above:
                    for location in locations:
                        if location.startswith(f"{target}/"):
                            mark(changes, path + location[len(target) :])
        return changes

    def _plan_moves(self) -> Iterator[Finding]:
        movers = [s for s in self.with_uri if s.faults and s.folder and s.folder.rpartition("/")[2] != s.name]
        taken: set[str] = set()
        # A name that the author wrote outranks one that a repair made.
        for skill in sorted(movers, key=lambda s: any(f.rule in ("name-missing", "name-illegal") for f in s.faults)):
            parent, _, own = skill.folder.rpartition("/")
            for tail in _tails(own, skill.name):
                # Its own folder is there to be used, and any other must be new.
                claim = _join(parent, tail if tail.startswith(f"{own}/") else tail.partition("/")[0])
                if claim not in taken and not self.tree.blocks(claim, skill.folder):
                    break
            taken.add(claim)
            self.moves[skill.folder] = tail
            if tail != skill.name and skill.folder not in self.aliases:
                yield Finding(
                    rule="name-collision",
                    severity="warning",
                    message=f"{skill.name!r} is taken beside it, so it is served as if its folder were {tail!r}",
                    fix="give the skill a name of its own",
                    file=self.tree.show(_join(skill.folder, skill.skill_file)),
                )


def scan_tree(
    tree: Tree,
    *,
    strict: bool = False,
    before: Scan | None = None,
    changes: Changes = None,
    known: dict[str, FoundSkill] | None = None,
    checkpoint: Callable[[], None] = lambda: None,
) -> Scan:
    """Scan `tree`, or only `changes` to it since `before`. `checkpoint` is called for each folder, and may raise.

    Without a scan `before`, the `known` skills of one, by folder, spare the reading of files that have not changed.
    """
    walk = Walk(tree, before.by_folder if before else known or {}, strict=strict, checkpoint=checkpoint)
    return Scan(tree, walk.run(before.node if before else None, changes))


def existing_folder(folder: str | os.PathLike[str]) -> str:
    """The absolute path of a source. Raises `UsageError`, or `ReadFailed` if we cannot tell what is there."""
    try:
        kind = kind_of(os.fspath(folder), follow=True) if os.fspath(folder) else None
    except PermissionError as error:
        raise ReadFailed.because_of(error) from None
    except ValueError:  # No file's name has a zero byte.
        kind = None
    if kind != "folder":
        cause = "is a file; name the folder that holds it" if kind else "does not exist"
        raise UsageError(f"Expected a folder of skills, but {os.fspath(folder)!r} {cause}.")
    return os.path.abspath(folder)


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _tails(own: str, name: str) -> Iterator[str]:
    yield name
    yield f"{own}/{name}"
    yield from (f"{own}-{number}/{name}" for number in count(2))
