"""The most recently used of some files' contents, within a number of bytes."""

from collections import OrderedDict
from itertools import cycle
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_SLOT_BYTES = 300  # What an item costs besides its bytes, so that empty files are bounded too.
_ADMIT_ONE_IN = 8


class Recent(Generic[K, V]):
    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._turns = cycle(range(_ADMIT_ONE_IN))
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        if (item := self._items.get(key)) is None:
            return None
        self._items.move_to_end(key)
        return item[0]

    def admits(self, size: int) -> bool:
        """Whether to `put` an item that is cheap to make again. Once there is no room, most are turned away.

        One that is in demand soon gets in, while a pass over everything does not pay for filling the cache.
        """
        return size + _SLOT_BYTES <= self._room or not next(self._turns)

    def put(self, key: K, value: V, size: int) -> None:
        self._room += self._items.pop(key, (value, 0))[1] - size - _SLOT_BYTES
        self._items[key] = value, size + _SLOT_BYTES
        while self._room < 0:
            self._room += self._items.popitem(last=False)[1][1]
