"""A skill's files as a model meets them: listed briefly, and read as text, as a picture, or not at all."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from os import PathLike
from typing import NamedTuple

from skillward.limits import LIMITS
from skillward.model_tools.parts import fits
from skillward.skill.entry import Entry
from skillward.skill.inert import as_text
from skillward.skill.media import media_type
from skillward.skill.paths import linked_path

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}
IMAGE_TYPES = tuple(_SIGNATURES)
_COMPARED_CHARS = 200  # Of a path's end. Comparing takes time in the square of the length.
_SUGGESTIONS = 3


class Image(NamedTuple):
    data: bytes
    media_type: str


class Binary(NamedTuple):
    """A file that is of no use in a model's context."""

    size: int
    media_type: str

    def described(self, folder: str | PathLike[str] | None) -> str:
        what = f"That file is {self.size:,} bytes of {self.media_type}, neither UTF-8 text nor a small picture."
        return f"{what} Use the copy in {folder}, at the same path." if folder else f"{what} It cannot be read here."


def content_of(path: str, data: bytes, image_bytes: int) -> str | Image | Binary:
    """By the bytes, not the name: a provider refuses the whole request for one picture of the wrong type."""
    # A PDF may be all ASCII, and so may be a font or an archive, apart from its zeros.
    if b"\0" not in data and not data.startswith(b"%PDF-") and (text := as_text(data)) is not None:
        return text
    kind = next((kind for kind, signature in _SIGNATURES.items() if signature.match(data)), None)
    if kind and len(data) <= image_bytes:
        return Image(data, kind)
    return Binary(len(data), kind or media_type(path) or "application/octet-stream")


def folded(paths: Sequence[str]) -> list[str]:
    """`paths`, with the fullest folders as one line each for as long as the list is too long."""
    return list(paths if fits("\n".join(paths), LIMITS.file_list_bytes) else _folded(tuple(paths)))


@lru_cache(maxsize=64)
def _folded(paths: tuple[str, ...]) -> list[str]:
    lines = dict.fromkeys(paths, 1)

    def shown() -> list[str]:
        return [f"{path} ({n} files; read this path to list them)" if n > 1 else path for path, n in lines.items()]

    while not fits("\n".join(shown()), LIMITS.file_list_bytes):
        parents = Counter(posixpath.dirname(path.rstrip("/")) for path in lines)
        tops = Counter(path.partition("/")[0] for path in lines)  # For files of which none lie side by side.
        full = (folder for counts in (parents, tops) for folder, n in counts.most_common(2) if folder and n > 1)
        if (folder := next(full, None)) is None:
            return [f"./ ({len(paths)} files; read this path to list them)"]
        inside = [path for path in lines if path.startswith(f"{folder}/")]
        lines[f"{folder}/"] = sum([lines.pop(path) for path in inside])
    return shown()


def folder_listing(entry: Entry, reference: str) -> str | None:
    """The files at any depth in one of the skill's folders, a line each. None if `reference` is no such folder."""
    if not reference:
        return None
    folder = linked_path(reference.removeprefix(entry.root + "/"))
    return "\n".join(path for path in entry.by_path() if folder == "." or path.startswith(f"{folder}/")) or None


def no_such_file(entry: Entry, reference: str) -> str:
    """With the paths that differ only in case or folder, or else those that are spelled much alike."""
    wanted, paths = linked_path(reference[-_COMPARED_CHARS:]).casefold(), list(entry.by_path())
    name = posixpath.basename(wanted)
    near = [path for path in paths if path.casefold() == wanted]
    near = near or [path for path in paths if posixpath.basename(path).casefold() == name]
    if not near:
        spelled = {path[-_COMPARED_CHARS:].casefold(): path for path in paths}
        near = [spelled[each] for each in get_close_matches(wanted, spelled, _SUGGESTIONS, 0.7)]
    advice = f"Did you mean {' or '.join(map(repr, near[:_SUGGESTIONS]))}?" if near else "Read ./ to list its files."
    return f"This skill has no such file. {advice}"
