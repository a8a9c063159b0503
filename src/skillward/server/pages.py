"""Pagination. A cursor names the last URI sent, so it outlives any change of content and works on any replica."""

import base64
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from skillward.errors import UsageError

T = TypeVar("T")

PAGE_WEIGHT = 6_000  # About 1 MB, or 1,000 skills of five files; some clients read only the first page.
MOST_PAGES = 50  # The official SDK's client gives up after 100, and a catalog may grow during the walk.
_MARK = "after."


def is_cursor(text: object) -> bool:
    return isinstance(text, str) and text.startswith(_MARK)


def _cursor(uri: str) -> str:
    return _MARK + base64.urlsafe_b64encode(uri.encode()).decode()


def _position(cursor: str) -> str:
    try:
        uri = base64.urlsafe_b64decode(cursor.removeprefix(_MARK)).decode()
    except ValueError:
        uri = ""
    if not uri or _cursor(uri) != cursor:
        raise UsageError("This cursor did not come from this server. List again without one.")
    return uri


def page(
    items: Sequence[T], uri: Callable[[T], str], cursor: str | None, totals: Sequence[int] | None = None
) -> tuple[Sequence[T], dict[str, Any]]:
    """The page of `items`, which are sorted by `uri`, and the result's `nextCursor` field if more follow.

    `totals[n]` is the weight of the first `n` items. Without it each weighs as much as a resource's description.
    """
    totals = totals or range(0, 3 * len(items) + 1, 3)
    start = bisect_right(items, _position(cursor), key=uri) if cursor else 0
    end = bisect_left(totals, totals[start] + max(PAGE_WEIGHT, totals[-1] // MOST_PAGES + 1))
    return items[start:end], {"nextCursor": _cursor(uri(items[end - 1]))} if end < len(items) else {}
