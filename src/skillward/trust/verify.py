"""Bytes go in; `Verified` or an exception comes out. Code that delivers or holds content takes only `Verified`."""

from typing import Any, NamedTuple

from skillward.errors import VerificationFailed
from skillward.skill import frontmatter
from skillward.skill.entry import Entry, File, digest_of
from skillward.skill.paths import find_file
from skillward.skill.uri import SKILL_FILE
from skillward.trust.grants import is_code


class Verified(NamedTuple):
    """A file that is consistent with an entry, which the same server sent. That alone says nothing about trust."""

    path: str
    file: File | None
    """None in a dynamic skill."""
    data: bytes
    code: bool
    """Whether it, or in `SKILL.md` a part of it, needs the `exec` grant."""


def resolve(entry: Entry, reference: str) -> tuple[str, File | None]:
    """The path and file that a reference means. A file that the entry does not list fails verification."""
    if (found := find_file(entry, reference)) is None:
        raise VerificationFailed(f"{reference!r:.200} is not one of this skill's files.", rule="file-unlisted")
    return found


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
    return Verified(path, file, data, is_code(path, data))


def _same(left: Any, right: Any) -> bool:
    """Equal as JSON, where 1.0 is 1 but `true` is not."""
    if isinstance(left, dict):
        return isinstance(right, dict) and left.keys() == right.keys() and all(_same(left[k], right[k]) for k in left)
    if isinstance(left, list):
        return isinstance(right, list) and len(left) == len(right) and all(map(_same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)
