"""The `skillward` command. A command's module is imported only when it runs, so that `--help` is quick."""

import io
import os
import sys
from importlib import import_module

import click

from skillward.errors import SkillwardError
from skillward.startup import gc_paused, own_process
from skillward.system import allow_more_open_files

# Section, then command: (module in this package, summary). The module defines the command as `NAME_command`.
COMMANDS = {
    "Install": {
        "install": ("install", "Review skills from a source, and put them into your coding agents."),
        "uninstall": ("uninstall", "Take skills out of your coding agents."),
        "sync": ("sync", "Update the installed skills from the lockfile and the decisions."),
        "inventory": ("inventory", "List every skill that your coding agents would load."),
    },
    "Publish": {
        "serve": ("serve", "Publish folders, repositories or archives of skills over MCP."),
        "check": ("check", "Find what breaks a skill, a server or a JSON document."),
        "diff": ("diff", "Compare two folders, servers, listings or indexes."),
        "import-card": ("import_card", "Turn an A2A Agent Card and a prompt into a skill."),
    },
    "Connect": {
        "add": ("servers", "Register a server under a label."),
        "remove": ("servers", "Drop a server with its approvals. Denials stay."),
        "servers": ("servers", "List the registered servers."),
        "login": ("login", "Sign in to a server that uses OAuth."),
        "pilot": ("pilot", "Run the acceptance steps and write a report."),
    },
    "Review": {
        "list": ("listing", "Refresh and list skills with their status."),
        "show": ("show", "Inspect a skill, and what changed since its approval."),
        "review": ("review", "Walk through what waits, and decide."),
        "approve": ("decide", "Approve the version that you last saw."),
        "deny": ("decide", "Refuse a skill, or withdraw its approval."),
        "scan": ("scan", "Keep an outside scanner's findings among the notes."),
        "console": ("console", "Review in a browser."),
        "audit": ("audit", "Print or verify the record."),
    },
    "Use": {
        "load": ("load", "Print an approved skill, or one of its files."),
        "search": ("search", "Find approved skills for a task."),
        "gateway": ("gateway", "Serve all approved skills to any MCP client."),
        "config": ("config", "Print the gateway's configuration for a client."),
    },
    "Run for a team": {
        "join": ("join", "Follow a team's gateway, and take its decisions."),
        "leave": ("join", "Stop following the team."),
        "policy": ("policy", "Print or set what every approval and source has to meet."),
        "machines": ("join", "List joined machines, and what each has installed."),
        "lock": ("lock", "Write, check or apply approvals as a file for git."),
        "vendor": ("vendor", "Copy approved skills into a folder of your own."),
        "token": ("token", "Create, list and revoke sign-in tokens."),
        "access": ("access", "Explain why a caller does or does not get a skill."),
        "move": ("move", "Copy a SQLite home into PostgreSQL."),
    },
}
_MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        with gc_paused():
            module = import_module(f"skillward.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_") + "_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(11), summary) for name, (_, summary) in section.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="skillward", message="skillward %(version)s")
def skillward() -> None:
    """Give agents only the skills that a person approved, and keep a record of it."""


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":  # Arguments and stored paths must mean what they do in other locales.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    own_process()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    allow_more_open_files()
    try:
        # On Windows, click would replace `--skill "*"` with the names of files, and `$TOKEN` with its value.
        skillward(prog_name="skillward", windows_expand_args=False)
    except (SkillwardError, OSError) as error:
        from skillward.skill.inert import one_line

        message = error.for_people() if isinstance(error, SkillwardError) else str(error)
        click.echo(f"error: {one_line(message)}", err=True)
        try:
            sys.stdout.flush()
        except OSError:  # A full disk. Python would try again as it exits, and replace the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(error.exit_code if isinstance(error, SkillwardError) else 1)
