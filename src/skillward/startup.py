"""Settings of the interpreter and of pydantic that shorten a command's start.

They reach the whole process, so a program that uses Skillward as a library gets none of them.
"""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

_owns_process = False


def own_process() -> None:
    """Say that this process runs a command of ours, and nothing else."""
    global _owns_process
    _owns_process = True
    # Imports and listings make few cycles, and looking for them took a third of a command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


@contextmanager
def gc_paused() -> Iterator[None]:
    """For imports and other work whose objects stay until the process ends. No collection ever walks them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@cache
def prepare_sdk() -> None:
    """Call it before importing a module that needs the MCP SDK.

    The SDK defines over 500 pydantic models, and a process uses a few dozen. Each then builds its validator at its
    first use, which spares about a fifth of the import's time.
    """
    if not _owns_process:
        return
    with gc_paused():
        import pydantic

        # Earlier releases cannot serialize a model that they have built only as a part of another.
        if tuple(map(int, pydantic.VERSION.split(".")[:2])) >= (2, 14):
            pydantic.BaseModel.model_config["defer_build"] = True
        try:
            import_module("mcp")
        finally:
            pydantic.BaseModel.model_config.pop("defer_build", None)
