"""JSON Pointers (RFC 6901), and a fault at one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Mismatch(NamedTuple):
    """Where a value breaks its contract, and how. The message may quote the value."""

    pointer: str
    message: str


def step(key: str | int) -> str:
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def pointer(path: Iterable[str | int]) -> str:
    return "".join(map(step, path))


def outwards(at: str) -> Iterator[str]:
    """`at`, and the pointer of each value that holds it."""
    yield at
    while at:
        yield (at := at.rpartition("/")[0])
