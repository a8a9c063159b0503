"""Run the command with a terminal for its input."""

import os
import pty

from tests.support.processes import skillward


def at_terminal(*args, typed, **options):
    """`typed` are the person's answers, a line each."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, "".join(f"{line}\n" for line in typed).encode())
        return skillward(*args, stdin=terminal, **options)
    finally:
        os.close(keyboard)
        os.close(terminal)
