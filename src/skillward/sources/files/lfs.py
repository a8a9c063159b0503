"""Recognise the small text file that git LFS keeps in place of a file's real bytes."""

import re

_START = b"version https://"
_MOST_BYTES = 1024  # Git LFS takes no longer file for a pointer.
_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n"
    rb"(?:ext-\d-\S+ \S+\r?\n)*"
    rb"oid sha256:[0-9a-f]{64}\r?\n"
    rb"size \d+\s*"
)


def is_lfs_pointer(data: bytes) -> bool:
    """Whether all of `data` is a pointer. A document that quotes one is not."""
    return len(data) < _MOST_BYTES and data.startswith(_START) and _POINTER.fullmatch(data) is not None
