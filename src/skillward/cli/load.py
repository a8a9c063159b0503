"""`load`. An agent may be reading both streams, so neither carries a word that a server chose and nobody approved."""

import os
import sys

import click

from skillward.cli.terminal import tell, with_host
from skillward.errors import SkillwardError, StoreError, UsageError
from skillward.install.keeping import KeepingHost
from skillward.skill.inert import visible
from skillward.skill.paths import linked_path
from skillward.skill.uri import SKILL_FILE


@click.command()
@click.argument("skill_id", metavar="ID")
@click.argument("file", required=False)
@click.option("--folder", is_flag=True, help="Print a verified folder from which its scripts can run. Needs exec.")
@with_host
async def load_command(host: KeepingHost, skill_id: str, file: str | None, folder: bool) -> None:
    """Print an approved skill's SKILL.md under its origin tag, or the exact bytes of a supporting FILE.

    The bytes are verified, and recorded in the audit, first. If the source is down, approved bytes that are held
    still load.
    """
    if file and "://" in file:
        raise UsageError("FILE is a path inside the skill, such as references/policy.md.")
    if file and folder:
        raise UsageError("Give FILE or --folder, not both.")
    try:
        if folder:
            data = os.fsencode(await host.folder(skill_id)) + b"\n"
        elif file is None or linked_path(file) == SKILL_FILE:
            loaded = await host.load(skill_id)
            data = f"{loaded.text}\n".encode()
            for sentence in loaded.withheld:
                tell(sentence)
        else:
            data = await host.read(skill_id, file)
    except SkillwardError as error:
        error.detail = error.detail if isinstance(error, StoreError) else ""
        raise
    if sys.stdout.isatty():  # A person is looking. A pipe or a file gets the exact bytes.
        data = visible(data.decode(errors="backslashreplace").replace("\r\n", "\n")).encode()
    click.echo(data, nl=False)
