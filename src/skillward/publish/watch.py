"""Tell which locations below some folders have changed."""

import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import anyio
import watchfiles

from skillward.publish.sources import matters
from skillward.publish.tree import real_path


async def watch(folders: Sequence[str]) -> AsyncGenerator[set[str] | None]:
    """Yield the changed locations, or None when anything may have changed, as it does once the watch is in place."""
    while True:
        roots = _identities(folders)
        if not roots:
            yield None
            while roots == _identities(folders):
                await anyio.sleep(0.25)
            continue
        batches = watchfiles.awatch(
            *roots,
            watch_filter=None,
            debounce=200,
            step=20,
            rust_timeout=250,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        first = True
        async with aclosing(batches):
            async for batch in batches:
                if roots != _identities(folders):
                    break
                if first:
                    first = False
                    yield None
                elif changed := {path for _, path in batch if matters(path)}:
                    yield changed


def _identities(folders: Sequence[str]) -> dict[str, int]:
    return {real_path(folder): os.stat(folder).st_ino for folder in folders if os.path.isdir(folder)}
