"""A place in every chain, written as people note it: `LANE:NUMBER:HASH` for each lane, with commas between."""

import re

from skillward.store.audit.chain import GENESIS, Ends

_END = re.compile(r"([0-9]{1,9}):([1-9][0-9]{0,17}):([0-9a-f]{64})")
BEGINNING = 0, GENESIS


def head_of(ends: Ends) -> str:
    return ",".join(f"{lane}:{seq}:{link}" for lane, (seq, link) in sorted(ends.items()))


def places(head: str) -> list[tuple[int, int, str]]:
    """Raises `ValueError`. Several heads may be joined, so a lane can occur more than once."""
    parts = [_END.fullmatch(part.strip()) for part in head.split(",")] if head else []
    if not all(parts):
        raise ValueError("not a head")
    return [(int(part[1]), int(part[2]), part[3]) for part in parts if part]


def ends_of(head: str) -> Ends:
    """Raises `ValueError`."""
    return {lane: (seq, link) for lane, seq, link in places(head)}


def count(ends: Ends) -> int:
    """How many records come up to there."""
    return sum(seq for seq, _ in ends.values())


def furthest(first: Ends, second: Ends) -> Ends:
    return first | {lane: end for lane, end in second.items() if end[0] > first.get(lane, BEGINNING)[0]}
