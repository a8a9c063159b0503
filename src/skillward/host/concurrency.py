"""Work on many items, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

A = TypeVar("A")
R = TypeVar("R")

AT_ONCE = 16  # Requests to one server.


async def map_concurrently(work: Callable[[A], Awaitable[R]], items: Iterable[A]) -> list[R]:
    """The results in the order of `items`. The first failure stops the rest."""
    queue, results = enumerate(items), {}

    async def worker() -> None:
        for index, item in queue:
            results[index] = await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(AT_ONCE):
                group.create_task(worker())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in range(len(results))]
