"""What skills say about paths that `--fix` is about to rename.

A Markdown link has one meaning, so it follows its target. Any other mention of a path may be code, which no repair
edits, so it holds the rename back. Only what leads somewhere today counts: a broken link stays as it is.
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from skillward.skill.inert import as_text
from skillward.skill.links import links
from skillward.sources.files.disk import TooLarge, real_path
from skillward.sources.files.scan import Scan

_BARE_TARGET = re.compile(r"(?:[^\s()<>#?]|\([^\s()]*\))*")
_BRACKETED_TARGET = re.compile(r"[^>#?]*")
_PATH = re.compile(r"(?<![\w/.:~-])[\w.-]{1,255}+/[\w./-]{0,1000}")

Moved = Callable[[str], str]
"""Where a location will be."""


class Reference(NamedTuple):
    line: int
    start: int
    end: int
    base: str
    """The location of the folder that it is relative to."""
    path: str
    is_link: bool

    @property
    def target(self) -> str:
        return posixpath.normpath(f"{self.base}/{self.path}")

    def new_path(self, moved: Moved) -> str | None:
        """None if it still leads to its target as it is spelled."""
        base, target = moved(self.base), moved(self.target)
        return None if posixpath.normpath(f"{base}/{self.path}") == target else posixpath.relpath(target, base)


class Referrer(NamedTuple):
    location: str
    data: bytes
    references: list[Reference]

    def relinked(self, moved: Moved) -> bytes:
        rows = self.data.decode().split("\n")
        for reference in sorted(self.references, reverse=True):
            if reference.is_link and (path := reference.new_path(moved)):
                row = rows[reference.line - 1]
                old = row[reference.start : reference.end]
                new = re.sub(r"[\s%()<>#?:]", lambda found: quote(found[0]), path) + "/" * old.endswith("/")
                new = "./" * (old.startswith("./") and not new.startswith("../")) + new
                rows[reference.line - 1] = row[: reference.start] + new + row[reference.end :]
        return "\n".join(rows).encode()


def referrers(scan: Scan, repaired: Mapping[str, bytes]) -> Iterator[Referrer]:
    """The text files of all skills that name a path. `repaired` has the bytes of those that are rewritten first."""
    bases: dict[str, list[str]] = {}
    for skill in reversed(scan.skills):
        root = real_path(f"{scan.tree.root}/{skill.folder}")
        for file in skill.files:  # Viewers resolve against the file, and clients against a skill's root.
            bases.setdefault(file.location, [posixpath.dirname(file.location)]).append(root)
    # Commands are run from the project's folder, which may be as far up as that of `.claude/skills`.
    above = [posixpath.normpath(f"{scan.tree.root}/{up}") for up in (".", "..", "../..")]
    for location, folders in bases.items():
        with suppress(OSError, TooLarge):
            data = repaired.get(location) or scan.tree.read(location)[0]
            markdown = location.lower().endswith(".md")
            if found := list(_references(as_text(data) or "", folders, above, markdown=markdown)):
                yield Referrer(location, data, found)


def _references(text: str, folders: list[str], above: list[str], *, markdown: bool) -> Iterator[Reference]:
    def existing(line: int, span: tuple[int, int], path: str, is_link: bool) -> list[Reference]:
        bases = dict.fromkeys(folders if is_link else folders + above)
        readings = (Reference(line, *span, base, path, is_link) for base in bases)
        return [reading for reading in readings if not path.startswith("/") and os.path.lexists(reading.target)][:1]

    rows = text.split("\n")
    for path, line, column in links(text) if markdown else ():
        row, start = rows[line - 1], column - 1
        spelled = (_BRACKETED_TARGET if row[start - 1] == "<" else _BARE_TARGET).match(row, start)
        end = spelled.end() if spelled else start
        yield from existing(line, (start, end), path, True)
        # Neither the target nor its label, which often repeats it, is a mention besides.
        label = max(row.rfind("[", 0, start), 0)
        rows[line - 1] = row[:label] + " " * (end - label) + row[end:]
    for line, row in enumerate(rows, 1):
        for found in _PATH.finditer(row) if "/" in row else ():
            path = found[0] if found[0].endswith("/..") else found[0].rstrip(".")
            if path.strip("./"):
                yield from existing(line, found.span(), path, False)
