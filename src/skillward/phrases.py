"""Numbers and lists as a message words them."""

from collections.abc import Iterable

_MOST_NAMED = 10


def counted(count: int, one: str, several: str = "") -> str:
    """As in "1 skill" and "2,000 skills". Give `several` where an added "s" will not do."""
    return f"{count:,} {one if count == 1 else several or f'{one}s'}"


def some_of(items: Iterable[str]) -> str:
    listed = [*items]
    more = len(listed) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
