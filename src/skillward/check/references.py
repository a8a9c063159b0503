"""What else in a repository names something that `--rename` would change.

A Markdown link has one meaning, so it can follow its target. Any other mention may be read by a build, a workflow or
a manifest, which no repair edits. Such a program may put a path together from parts, so a bare name counts there,
as does a pattern that fits only one of the old name and the new.
"""

import json
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import quote, unquote

from skillward.limits import LIMITS
from skillward.skill.inert import as_text
from skillward.skill.links import links
from skillward.skill.litter import is_disposable
from skillward.sources.files.disk import TooLarge, read_file
from skillward.sources.files.private import is_history
from skillward.sources.files.walk import ancestors
from skillward.system import is_link

_BARE_TARGET = re.compile(r"(?:[^\s()<>#?]|\([^\s()]*\))*")
_BRACKETED_TARGET = re.compile(r"[^>#?]*")

_WILDCARD = re.compile(r"[*?\[{$%]")
_ANY_PART = re.compile(r"\$?\{[^{}/\s]{0,100}\}|\$\w+|%\w+%|%s")
_SEGMENT = re.compile(r"(?:[\w.*?-]|\[[\w!^-]{1,40}\])++")
_ESCAPE = re.compile(r"(?<=\\)[bBdDsSwWnrtfv][*?\[]")  # As in `\s*` of a regular expression, or `\n%s` of a format.
_NOT_LITERAL = re.compile(r"\[.*?\]|[*?]")
_BEFORE_VALUE = re.compile(r"""(?:^\s*(?:-|["']?[\w.-]+["']? ?[:=])|[\[,])\s*$""")
_AFTER_VALUE = re.compile(r"\s*(?:$|[\],#])")
_OPTION = re.compile(r"(?:^|\s)--?[a-z][\w-]*[ =]$")


class Naming(NamedTuple):
    """A name that is to change."""

    old: str
    new: str
    is_path: bool


class Reference(NamedTuple):
    location: str
    line: int
    span: tuple[int, int] | None = None
    """Where a link spells the name. None for any other mention."""


def repository_of(folder: str) -> str:
    """The root of the checkout that holds `folder`, or else the folder itself."""
    return next((top for top in (folder, *ancestors(folder)) if top and os.path.lexists(f"{top}/.git")), folder)


def references(
    top: str, names: Mapping[str, Naming], skill_folders: Collection[str], edited: Mapping[str, bytes]
) -> dict[str, list[Reference]]:
    """For each location in `names`, the places below `top` that lead through it or have its name.

    `edited` has the bytes of files that are rewritten first.
    """
    found: dict[str, list[Reference]] = {location: [] for location in names}
    owners: dict[str, list[str]] = {}
    for location, name in names.items():
        for word in {name.old, quote(name.old, errors="surrogateescape")}:
            owners.setdefault(word, []).append(location)
    choices = "|".join(map(re.escape, sorted(owners, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w-])(?:{choices})(?![\w-])")
    for location in _files(top):
        if is_link(location):
            target = os.readlink(location)
            for passed, _ in _steps("" if os.path.isabs(target) else posixpath.dirname(location), target):
                if passed in found:
                    found[passed].append(Reference(location, 0))
            continue
        with suppress(OSError, TooLarge):
            data = edited.get(location) or read_file(location, LIMITS.skill_bytes)[0]
            rows = (text := _decoded(data)).split("\n")
            is_markdown = location.lower().endswith(".md")
            if is_markdown and text == as_text(data):  # In another encoding a link is a mention, which is not edited.
                bases = [posixpath.dirname(location), *(up for up in ancestors(location) if up in skill_folders), top]
                for passed, reference in _links(location, rows, bases):
                    if passed in found:
                        found[passed].append(reference)
            for line, row in enumerate(rows, 1):
                for hit in pattern.finditer(row):
                    before, after = row[hit.start() - 1 : hit.start()], row[hit.end() : hit.end() + 1]
                    if not is_markdown or {before, after} & {"/", "\\"} or before == after == "`":
                        for owner in owners[hit[0]]:
                            if names[owner].is_path or _is_whole_value(row, hit):
                                found[owner].append(Reference(location, line))
                for glob, parent in _globs(row, is_markdown):
                    for owner, (old, new, is_path) in names.items():
                        is_there = parent is None or owner.endswith(f"/{parent}/{old}")
                        if is_path and is_there and fnmatchcase(old, glob) != fnmatchcase(new, glob):
                            found[owner].append(Reference(location, line))
    return {location: list(dict.fromkeys(places)) for location, places in found.items()}


def relinked(data: bytes, edits: Sequence[tuple[Reference, str]]) -> bytes:
    """`data` with each link's old name replaced by the new one."""
    rows = data.decode().split("\n")
    for (_, line, span), name in sorted(edits, reverse=True):
        if span:
            rows[line - 1] = rows[line - 1][: span[0]] + name + rows[line - 1][span[1] :]
    return "\n".join(rows).encode()


def _decoded(data: bytes) -> str:
    """Text in UTF-16 or UTF-32 too, and the ASCII of any other encoding. Empty for a binary."""
    if (encoding := json.detect_encoding(data)).startswith("utf-8"):
        return as_text(data) or ("" if b"\0" in data else data.decode(errors="replace"))
    return data.decode(encoding, errors="replace")


def _is_whole_value(row: str, hit: re.Match[str]) -> bool:
    """Whether a program could take it for a skill's name, unlike the same words within a sentence."""
    before, after = row[max(hit.start() - 100, 0) : hit.start()], row[hit.end() : hit.end() + 100]
    if before[-1:] == after[:1] in ('"', "'", "`"):
        return True
    return bool(_OPTION.search(before) or (_BEFORE_VALUE.search(before) and _AFTER_VALUE.match(after)))


def _globs(row: str, is_markdown: bool) -> Iterator[tuple[str, str | None]]:
    """What may be a pattern for one name of a path, with `*` for each variable and each choice in braces.

    One that reads as an escape comes with the word before it, and is a Windows path only in a folder of that name.
    """
    if not _WILDCARD.search(row):
        return
    last = ""
    for found in _SEGMENT.finditer(row := _ANY_PART.sub("*", row)):
        if (literal := _NOT_LITERAL.sub("", found[0])) != found[0] and len(found[0]) < 256:
            is_in_path = {row[found.start() - 1 : found.start()], row[found.end() : found.end() + 1]} & {"/", "\\"}
            if is_in_path or (len(literal) > 2 and not is_markdown):
                yield found[0], last if _ESCAPE.match(row, found.start()) else None
        last = found[0]


def _files(top: str) -> Iterator[str]:
    """Symlinks too, which are not followed."""
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not is_history(name) and not is_disposable(name))
        names += [name for name in folders if is_link(f"{folder}/{name}")]
        yield from (f"{folder}/{name}".replace(os.sep, "/") for name in sorted(names))


def _steps(base: str, path: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each location that `path` passes by name, and where it spells that name."""
    for segment in re.finditer("[^/]+", path):
        base = posixpath.normpath(f"{base}/{unquote(segment[0])}")
        if segment[0] not in (".", ".."):
            yield base, segment.span()


def _links(location: str, rows: list[str], bases: Sequence[str]) -> Iterator[tuple[str, Reference]]:
    """The steps of each link that leads somewhere. Such links are blanked in `rows`, so as not to count twice."""
    for path, line, column in links("\n".join(rows)):
        row, start = rows[line - 1], column - 1
        spelled = (_BRACKETED_TARGET if row[start - 1] == "<" else _BARE_TARGET).match(row, start)
        base = next((base for base in bases if os.path.lexists(f"{base}/{path}")), None)
        if spelled and base is not None:
            for passed, (first, last) in _steps(base, spelled[0]):
                yield passed, Reference(location, line, (start + first, start + last))
            label = max(row.rfind("[", 0, start), 0)  # It often repeats the target.
            rows[line - 1] = row[:label] + " " * (spelled.end() - label) + row[spelled.end() :]
