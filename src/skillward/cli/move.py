"""`move`."""

import click

from skillward.cli.terminal import say, table, tell
from skillward.errors import UsageError
from skillward.phrases import counted
from skillward.store.home import home_folder
from skillward.store.move import move


@click.command()
@click.argument("url", required=False, envvar="SKILLWARD_DATABASE_URL")
def move_command(url: str | None) -> None:
    """Copy this home's SQLite database into the empty PostgreSQL database at URL, or at $SKILLWARD_DATABASE_URL.

    Servers, decisions, tokens, handles and the audit chain carry over. The SQLite file is kept but no longer used:
    a process that still has it open stops delivering until it is restarted with SKILLWARD_DATABASE_URL.
    """
    if not url:
        raise UsageError("Set SKILLWARD_DATABASE_URL to postgresql://USER@HOST/DATABASE, or give that URL.")
    moved = move(home_folder(), url)
    table((name, f"{count:,}") for name, count in moved.rows.items())
    say(f"Moved to {moved.address}. The chain of {counted(moved.chain.records, 'record')} is intact there.")
    say(f"Head: {moved.chain.head or 'none yet'}")
    tell("Next: set SKILLWARD_DATABASE_URL for every command, and restart each gateway and console.")
