"""Run the command with a terminal for its input."""

import os
import pty
from contextlib import contextmanager

from tests.support.processes import skillward


@contextmanager
def typing(typed):
    """`typed` are the person's answers, a line each. Yields a descriptor for a command's input."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, "".join(f"{line}\n" for line in typed).encode())
        yield terminal
    finally:
        os.close(keyboard)
        os.close(terminal)


def at_terminal(*args, typed, **options):
    with typing(typed) as terminal:
        return skillward(*args, stdin=terminal, **options)
