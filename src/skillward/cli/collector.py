"""Spares a command the garbage collections that would find nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """For imports and other work whose objects stay until the process ends. No collection ever walks them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
