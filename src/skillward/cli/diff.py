"""`skillward diff`."""

import os
from itertools import zip_longest
from pathlib import Path
from typing import Any

import click
import msgspec

from skillward.check import exact
from skillward.check.compare import Difference, compare
from skillward.check.jsontext import Parsed
from skillward.check.sides import Offering, fetch_side, read_side
from skillward.cli.arguments import TakesCommand, secret_options
from skillward.cli.check import Target, finish, identify_targets, read_document, run_async
from skillward.cli.terminal import say, tell, to_json
from skillward.errors import UsageError
from skillward.phrases import counted
from skillward.sources.parsing import parse_source

_MARKS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}
_SHOWN_CHARS = 160


@click.command("diff", cls=TakesCommand)
@click.argument("targets", metavar="A B", nargs=-1)
@click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", help="How to print the differences."
)
@secret_options
def diff_command(targets: tuple[str, ...], command: tuple[str, ...], form: str, **access: Any) -> None:
    """Compare A with B by meaning. Exits 1 if they differ, and says what it ignored.

    Each is a folder, a repository, an archive, a site, an MCP URL, or a saved listing, index or other JSON file. B may
    also be `-- COMMAND...` for a stdio server.
    """
    if (sides := len(targets) + bool(command)) != 2:
        raise UsageError(f"Give two things to compare, not {sides}.")
    differences, ignored = compare(*map(_side, identify_targets(targets, command, access)))
    if form == "json":
        click.echo(_json([difference._asdict() for difference in differences]))
    else:
        for difference in differences:
            _show(difference)
    for remark in ignored:
        tell(f"Ignored: {remark}.")
    tell(f"{counted(len(differences), 'difference')}.")
    finish(bool(differences))


def _side(target: Target) -> Offering | Parsed:
    if isinstance(target, str) and not os.path.isdir(target):
        return read_side(read_document(target), target)
    return run_async(fetch_side(parse_source(Path(target)) if isinstance(target, str) else target))


def _json(value: Any) -> str:
    return to_json(msgspec.Raw(exact.write(value).encode()))


def _show(difference: Difference) -> None:
    mark, colour = _MARKS[difference.change]
    under = " (under an earlier use of a repeated key)" * difference.repeated_key
    say(f"{mark} {difference.place or 'the document'}{under}", fg=colour)
    if difference.change == "changed":
        before, after = _json(difference.before), _json(difference.after)
        # Long values are cut around where they part, which may be far from their start.
        parting = next((at for at, pair in enumerate(zip_longest(before, after)) if pair[0] != pair[1]), 0)
        start = max(parting - _SHOWN_CHARS // 2, 0)
        for label, text in (("was", before), ("now", after)):
            cut = text[start : start + _SHOWN_CHARS]
            say(f"    {label} {'…' * bool(start)}{cut}{'…' * (start + len(cut) < len(text))}")
