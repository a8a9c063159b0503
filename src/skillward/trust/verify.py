"""Bytes go in; `Verified` or an exception comes out. Code that delivers content takes only `Verified`."""

import posixpath
from typing import Any, NewType
from unicodedata import normalize
from urllib.parse import unquote

from skillward.errors import VerificationFailed
from skillward.limits import LIMITS
from skillward.skill import frontmatter
from skillward.skill.entry import Entry, File, digest_of
from skillward.skill.uri import SKILL_FILE, UriError, check_path, file_uri

Verified = NewType("Verified", bytes)
"""Consistent with an entry, which the same server sent. That alone says nothing about trust."""


def resolve(entry: Entry, reference: str) -> tuple[str, File | None]:
    """The path and file that a relative path, a link or a full URI means. Only a dynamic skill has no `File`."""
    files = entry.by_path()
    if reference in files:
        return reference, files[reference]
    plain = posixpath.normpath(reference)
    linked = posixpath.normpath(unquote(reference.removeprefix(entry.root + "/").partition("#")[0]))
    for path in (plain, linked):
        if path in files:
            return path, files[path]
    # macOS tools name a file in one Unicode form, and editors write the link to it in the other.
    composed = normalize("NFC", linked[: LIMITS.uri_chars])
    if len(alike := [path for path in files if normalize("NFC", path) == composed]) == 1 and not entry.dynamic:
        return alike[0], files[alike[0]]
    if entry.dynamic and "://" not in reference.removeprefix(entry.root):
        try:
            return check_path(linked), None
        except UriError:
            pass
    raise VerificationFailed(f"{reference!r:.200} is not one of this skill's files.", rule="file-unlisted")


def uri_of(entry: Entry, path: str, file: File | None) -> str:
    return file.uri if file else file_uri(entry.root, path)


def verify(entry: Entry, path: str, file: File | None, data: bytes) -> Verified:
    """Check `data` against the result of `resolve`."""
    if file and len(data) != file.size:
        message = f"{path!r} has {len(data):,} bytes, but its entry says {file.size:,}."
        raise VerificationFailed(message, rule="size-mismatch")
    if file and digest_of(data) != file.digest:
        raise VerificationFailed(f"{path!r} does not match the digest in its entry.", rule="digest-mismatch")
    if path == SKILL_FILE:
        try:
            fields = frontmatter.parse(data)
        except frontmatter.FrontmatterError as error:
            message = f"The frontmatter of {SKILL_FILE} cannot be read ({error.rule}, line {error.line})."
            raise VerificationFailed(message, rule="frontmatter-invalid", detail=str(error)) from None
        if not _same(fields, entry.frontmatter):
            message = f"The frontmatter of {SKILL_FILE} is not the one in its entry."
            raise VerificationFailed(message, rule="frontmatter-mismatch")
    return Verified(data)


def _same(left: Any, right: Any) -> bool:
    """Equal as JSON, where 1.0 is 1 but `true` is not."""
    if isinstance(left, dict):
        return isinstance(right, dict) and left.keys() == right.keys() and all(_same(left[k], right[k]) for k in left)
    if isinstance(left, list):
        return isinstance(right, list) and len(left) == len(right) and all(map(_same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)
