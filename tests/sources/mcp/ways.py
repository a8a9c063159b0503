"""Marks that run a test over each transport and era, and a way to expect an error by its rule."""

import asyncio
from contextlib import contextmanager

import pytest

from skillward.errors import SkillwardError
from tests.support.processes import eventually

ALPHA = "skill://alpha/SKILL.md"
NOTES = "skill://alpha/notes.md"

each_era = pytest.mark.parametrize("era", ["modern", "handshake"])
each_transport = pytest.mark.parametrize("transport", ["http", "stdio"])
each_framing = pytest.mark.parametrize("transport", ["http", "sse", "stdio"])


@contextmanager
def fails(kind: type[SkillwardError], rule: str):
    with pytest.raises(kind) as caught:
        yield caught
    assert caught.value.rule == rule, caught.value.for_people()


async def until(condition):
    """Wait for the server's threads or another process, leaving the loop free."""
    return await asyncio.to_thread(eventually, condition)
