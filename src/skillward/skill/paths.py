"""Which of a skill's files a reference means. Every route that takes a path from a person or a model asks here."""

import posixpath
from contextlib import suppress
from unicodedata import normalize
from urllib.parse import unquote

from skillward.limits import LIMITS
from skillward.skill.entry import Entry, File
from skillward.skill.uri import UriError, check_path


def find_file(entry: Entry, reference: str) -> tuple[str, File | None] | None:
    """By its path, a Markdown link's target or its URI. A dynamic skill may have any path, and has no `File`."""
    files = entry.by_path()
    if reference in files:
        return reference, files[reference]
    relative = reference.removeprefix(entry.root + "/")
    readings = posixpath.normpath(relative), linked_path(relative)
    if entry.dynamic:
        with suppress(UriError):
            return None if "://" in relative else (check_path(readings[1]), None)
    return next(filter(None, (file_at(files, path) for path in readings)), None)


def linked_path(target: str) -> str:
    """The path that the target of a Markdown link spells."""
    return posixpath.normpath(unquote(target.partition("#")[0]))


def file_at(files: dict[str, File], path: str) -> tuple[str, File] | None:
    """The file at exactly this path, or else the only one that differs from it in Unicode form alone.

    macOS tools name a file in one form, and editors write the link to it in the other.
    """
    if path in files:
        return path, files[path]
    composed = normalize("NFC", path[: LIMITS.uri_chars])
    alike = [other for other in files if normalize("NFC", other) == composed]
    return (alike[0], files[alike[0]]) if len(alike) == 1 else None
