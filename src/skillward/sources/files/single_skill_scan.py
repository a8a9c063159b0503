"""One skill of a folder source, scanned without its neighbours.

The walk starts at the root, so ignore rules and symlinks count as in a whole scan. It answers only for a skill whose
URI is its own folder, outside any other skill and behind no symlink. No neighbour can take that URI or change that
entry.
"""

from typing import NamedTuple
from urllib.parse import unquote

from skillward.limits import LIMITS, Limits
from skillward.skill.uri import root_of
from skillward.sources.files.disk import Kind
from skillward.sources.files.placement import Placed, place
from skillward.sources.files.scan import scan_tree
from skillward.sources.files.tree import DiskTree
from skillward.sources.files.walk import decides_folder


class _Narrowed(DiskTree):
    """Each folder above `path` shows only the way to it."""

    def __init__(self, folder: str, path: str, limits: Limits) -> None:
        super().__init__(folder, shown=folder, limits=limits)
        steps = path.split("/")
        self._next = {"/".join([self.root, *steps[:depth]]): step for depth, step in enumerate(steps)}

    def entries(self, folder: str) -> dict[str, Kind]:
        entries = super().entries(folder)
        if (step := self._next.get(folder)) is None:
            return entries
        return {name: kind for name, kind in entries.items() if name == step or decides_folder(name)}


class SingleSkill(NamedTuple):
    placed: Placed
    tree: DiskTree

    def read(self, uri: str) -> bytes | None:
        """None if the skill has no such file, or the file has changed since the scan."""
        files = zip(self.placed.offer.entry.files, self.placed.files, strict=True)
        return next((found.read(self.tree) for listed, found in files if listed.uri == uri), None)


def scan_single_skill(folder: str, uri: str, limits: Limits = LIMITS) -> SingleSkill | None:
    """The skill at `uri`, or None if only a whole scan can tell. Blocks."""
    path = unquote(root_of(uri).removeprefix("skill://"))
    scan = scan_tree(tree := _Narrowed(folder, path, limits))
    if scan.unreadable or path in scan.moves or not all(f"{at}/".startswith(f"{path}/") for at in scan.by_folder):
        return None
    for placed in place([scan], (), (), {}).served.values():
        if placed.offer.entry.uri == uri and placed.skill.folder == path and placed.skill.linked_to is None:
            return SingleSkill(placed, tree)
    return None
