"""Printing for people. Whatever is printed here is made inert first, so a server's text cannot steer the terminal."""

import asyncio
import functools
import json
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click
import msgspec

from skillward.skill.inert import HIDDEN, one_line
from skillward.system import is_terminal

COLOURS = {"approved": "green", "pending": "yellow", "changed": "magenta", "denied": "red", "unusable": "red"}


Result = TypeVar("Result")


def with_host(command: Callable[..., Awaitable[Result]]) -> Callable[..., Result]:
    """Run an async command with the user's `Host` as its first argument."""

    @functools.wraps(command)
    def run(**parameters: Any) -> Result:
        from skillward.cli.host import CommandHost

        async def main() -> Result:
            if sys.platform != "win32":  # Any handler makes signals wake the loop, which could sleep through a Ctrl-C.
                asyncio.get_running_loop().add_signal_handler(signal.SIGCONT, lambda: None)
            async with CommandHost() as host:
                return await command(host, **parameters)

        return asyncio.run(main())

    return run


def styled(text: str, **style: Any) -> str:
    return click.style(one_line(text), **style) if style else one_line(text)


def say(text: str = "", **style: Any) -> None:
    """One line of the result."""
    click.echo(styled(text, **style))


def tell(text: str, **style: Any) -> None:
    """One line that is not the result."""
    click.echo(styled(text, **style), err=True)


def table(rows: Iterable[Sequence[str]]) -> None:
    """Aligned columns. A status is coloured, and the last column may run long."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int) -> str:
        return click.style(cell.ljust(width), fg=COLOURS[cell]) if cell in COLOURS else cell.ljust(width)

    if cells:
        click.echo("\n".join("  ".join([*map(padded, row[:-1], widths), row[-1]]).rstrip() for row in cells))


def to_json(value: object) -> str:
    """Compact JSON, with the characters that a terminal would act on or hide as escapes."""
    text = msgspec.json.encode(value).decode()
    plain = text.isascii() and "\x7f" not in text
    return text if plain else HIDDEN.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", "\\u007f"), text)


def has_terminal() -> bool:
    return is_terminal(sys.stdin)


def ask(question: str, choices: str, default: str) -> str:
    """One of the letters in `choices`. The question goes to stderr."""
    letters = click.Choice(list(choices), case_sensitive=False)
    with interruptible():
        return str(click.prompt(one_line(question), default, type=letters, show_choices=False, err=True))


def confirm(question: str, *, default: bool = False) -> bool:
    with interruptible():
        return click.confirm(one_line(question), default=default, err=True)


@contextmanager
def interruptible() -> Iterator[None]:
    """asyncio turns Ctrl-C into a cancellation, which a prompt that blocks the loop would never see."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
