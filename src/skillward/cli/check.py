"""`skillward check`. A folder check loads neither the SDK nor an event loop, so both are imported where needed."""

import os
import re
import sys
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, TypeVar

import click
from msgspec.structs import replace

from skillward.check import report
from skillward.check.folder import Checked, Progress, check_folder, scan_source
from skillward.check.rules import SIGNATURE_FAILURES
from skillward.check.settings import CONFIG_FILE, Settings, find_config
from skillward.cli.arguments import TakesCommand, secret_options, with_secrets
from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.phrases import counted
from skillward.skill.findings import Finding
from skillward.skill.inert import one_line
from skillward.source import ARCHIVE_SUFFIXES, Source
from skillward.startup import gc_paused, prepare_sdk
from skillward.system import locked_folder, relative_path

Target = Source | str
"""A string is the path of a folder or a document as it was given, or `-`."""
T = TypeVar("T")
_TOLD_LINES = 20  # Of what --fix left alone, and of what it changed.
_QUIET_SECONDS = 0.5  # A check that ends sooner needs no progress line.


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run work that talks to a server."""
    prepare_sdk()
    import anyio

    return anyio.run(lambda: work, backend_options={"use_uvloop": sys.platform != "win32"})


def finish(failed: bool) -> NoReturn:

    sys.exit(int(failed))


def identify_targets(targets: Sequence[str], command: Sequence[str], access: dict[str, Any]) -> list[Target]:
    """Each with those of the options that are for its kind."""
    token_env, header_env = access["token_env"], access["header_env"]
    signs_in = bool(token_env or header_env)
    found = [_identify(folder_for_skill_file(target), probe=not signs_in) for target in targets]
    urls = [target for target in found if not isinstance(target, str) and target.kind == "http"]
    if signs_in and len(urls) != 1:
        raise UsageError("--token-env and --header-env need exactly one MCP URL, so that no other gets the secret.")
    if access["env"] and not command:
        raise UsageError("--env is for a server that is a command.")
    if urls or command:
        from skillward.sources.parsing import check_source, parse_source

        for url in urls:
            found[found.index(url)] = signed = with_secrets(url, token_env=token_env, header_env=header_env, env=())
            check_source(signed)
        if command:
            found.append(with_secrets(parse_source(command=command), token_env=None, header_env=(), env=access["env"]))
    return found


def _identify(target: str, *, probe: bool) -> Target:
    is_document = target == "-" or (os.path.exists(target) and not target.lower().endswith(ARCHIVE_SUFFIXES))
    if is_document or os.path.isdir(target):
        return target
    if not re.search("[:#]", target) and not target.lower().endswith(ARCHIVE_SUFFIXES):
        is_file = target.lower().endswith((".json", ".md")) and not target.endswith("/SKILL.md")
        if is_file or "/" not in target or target.startswith((".", "/")):
            raise UsageError(f"There is no file or folder {target!r}.")
    import asyncio

    from skillward.sources.parsing import identify_source

    return asyncio.run(identify_source(target, probe=probe))


def read_document(path: str) -> bytes:
    """A file or, for `-`, standard input. Reading stops where the limit is passed."""
    try:
        with click.open_file(path, "rb") as file:
            return bytes(file.read(LIMITS.document_bytes + 1))
    except FileNotFoundError:
        raise UsageError(f"There is no file or folder {path!r}.") from None


@click.command("check", cls=TakesCommand)
@click.argument("targets", metavar="TARGET...", nargs=-1)
@click.option(
    "--format", "form", type=click.Choice(["text", "json", "sarif"]), default="text", help="How to print the findings."
)
@click.option("--all", "whole", is_flag=True, help="Print every finding, and not only the first few of each rule.")
@click.option("--fix", is_flag=True, help="Make the repairs that change no meaning, then check. Nothing is moved.")
@click.option("--diff", is_flag=True, help="Show what --fix would change, as a patch, and change nothing.")
@click.option(
    "--rename", is_flag=True, help="With --fix or --diff: also rename, where nothing is found that would break."
)
@click.option("--config", metavar="FILE", help=f"Read settings from FILE instead of this project's {CONFIG_FILE}.")
@click.option("--no-config", is_flag=True, help="Use no file of settings.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave out paths, spelled as in .gitignore.")
@click.option("--level", metavar="RULE=LEVEL", multiple=True, help="Make a rule an error, a warning, a note or off.")
@click.option(
    "--fail-on", type=click.Choice(["error", "warning"]), help="Exit 1 for findings of this severity or worse."
)
@click.option("--baseline", metavar="FILE", help="Leave out the findings that this file has.")
@click.option("--write-baseline", is_flag=True, help="Put all of today's findings in the baseline.")
@click.option("--ignore", metavar="RULE", multiple=True, help="Leave out a rule's findings.")
@click.option(
    "--signed-by", metavar="FILE", multiple=True, help="Require signatures from these root certificates (PEM)."
)
@click.option("--schema", metavar="FILE", help="TARGET is arguments or a result for this tool or JSON Schema.")
@click.option("--tool", metavar="NAME", help="Which tool, where there are several.")
@click.option("--arguments", metavar="FILE", help="Check these arguments against a tool of TARGET.")
@click.option("--result", metavar="FILE", help="Check this result against a tool of TARGET.")
@click.option("--call", is_flag=True, help="Call the server's --tool once, and check its result.")
@secret_options
def check_command(
    targets: tuple[str, ...],
    command: tuple[str, ...],
    form: str,
    whole: bool,
    fix: bool,
    diff: bool,
    rename: bool,
    config: str | None,
    no_config: bool,
    exclude: tuple[str, ...],
    level: tuple[str, ...],
    fail_on: str | None,
    baseline: str | None,
    write_baseline: bool,
    ignore: tuple[str, ...],
    signed_by: tuple[str, ...],
    schema: str | None,
    tool: str | None,
    arguments: str | None,
    result: str | None,
    call: bool,
    **access: Any,
) -> None:
    """Find what breaks a skill, a server or a JSON document. Errors exit 1, and warnings alone exit 0.

    TARGET is a folder (or its SKILL.md), a repository, an archive, a site, an MCP URL, a JSON file, `-` for JSON on
    standard input, or `-- COMMAND...` for a stdio server.
    """
    targets = tuple(dict.fromkeys(map(folder_for_skill_file, targets)))
    if not targets and not command:
        raise UsageError("Give a TARGET: a folder, a repository, an archive, a URL, a JSON file, or -- COMMAND.")
    if config and no_config:
        raise UsageError("Give either --config or --no-config.")
    levels = {rule: given for rule, _, given in (pair.partition("=") for pair in level)} | dict.fromkeys(ignore, "off")
    required = SIGNATURE_FAILURES if signed_by else ()
    settings = Settings(config := config or (None if no_config else find_config()), exclude, levels, required)
    if not (baseline := baseline or settings.baseline) and write_baseline:
        raise UsageError(f"--write-baseline needs --baseline FILE, or baseline in {CONFIG_FILE}.")
    if baseline and not write_baseline and fix:
        _past_baseline(baseline, [])  # Wrong usage must come before any change.
    if rename and not (fix or diff):
        raise UsageError("--rename goes with --fix, or with --diff to see what it would do.")
    sampled = bool(schema or tool or arguments or result or call)
    if (fix or diff) and (command or sampled or not all(map(os.path.isdir, targets))):
        raise UsageError("--fix and --diff work on folders on disk.")
    everything = identify_targets(targets, command, access)
    if signed_by and (sampled or any(isinstance(t, str) and not os.path.isdir(t) for t in everything)):
        raise UsageError("--signed-by needs skills with their files: a folder, another source or a server.")
    if exclude and any(_is_server(t) or t == "-" for t in everything):
        raise UsageError(
            "--exclude needs paths: a folder, a repository, an archive or a site. Use --ignore or --baseline."
        )
    roots = [root for path in signed_by for root in _read_roots(path)]
    if fix or diff:
        if diff and form != "text":
            raise UsageError("--diff prints a diff, so it takes no --format.")
        pending = _repair(targets, settings, write=not diff, rename=rename, whole=whole or diff)
        if diff:
            finish(pending)
    if sampled:
        checks = [Checked(_check_samples(t, schema, tool, arguments, result, call), 0, 0) for t in everything]
    else:
        checks = [_check(target, roots) for target in everything]
    raw = [found for checked in checks for found in checked.findings]
    origins = [checked.origin for checked in checks if checked.origin]
    counting = settings.apply(raw, origins)
    findings = counting
    if baseline:
        excusable = [found for found in counting if found.rule not in required]
        if write_baseline:
            _write_baseline(baseline, excusable, everything, origins)
        findings = [found for found in counting if found.rule in required] + _past_baseline(baseline, excusable)
    for checked in checks:
        if checked.address and form != "sarif":
            findings = [replace(found, file=checked.address(found.file)) for found in findings]
    if form == "text":
        colour = sys.stdout.isatty() and "NO_COLOR" not in os.environ
        click.echo(report.as_text(findings, colour=colour, whole=whole), nl=False)
    elif form == "json":
        click.echo(report.as_json(findings), nl=False)
    else:
        click.echo(report.as_sarif(findings, origins), nl=False)
    skills, files = sum(checked.skills for checked in checks), sum(checked.files for checked in checks)
    scope = f" {counted(skills, 'skill')} and {counted(files, 'file')}" if skills else ""
    said = f"Checked{scope}: {report.tally(findings)}."
    if known := len(counting) - len(findings):
        said += f" The baseline has {known:,} more."
    if config and (dropped := len(Settings(None, exclude, levels).apply(raw, origins)) - len(counting)) > 0:
        said += f" {os.path.basename(config)} leaves out {dropped:,}."
    click.echo(one_line(said), err=True)
    finish(any(found.severity in ("error", fail_on or settings.fail_on) for found in findings))


def _past_baseline(path: str, findings: list[Finding]) -> list[Finding]:
    from skillward.check.baseline import beyond_baseline

    return beyond_baseline(path, findings)


def _write_baseline(
    path: str, findings: list[Finding], targets: Sequence[Target], origins: Sequence[tuple[str, str]]
) -> None:
    from skillward.check.baseline import write_baseline

    places = [target for target in targets if isinstance(target, str)] + [start for start, _ in origins]
    if kept := write_baseline(path, findings, places, of_server=any(map(_is_server, targets))):
        _tell(f"The baseline keeps {counted(kept, 'finding')} from outside what was checked.")


def folder_for_skill_file(target: str) -> str:
    is_skill_file = os.path.basename(target).lower() == "skill.md" and os.path.isfile(target)
    return (os.path.dirname(target) or ".") if is_skill_file else target


def _tell(sentence: str) -> None:
    click.echo(one_line(sentence), err=True)


def _is_server(target: Target) -> bool:
    return isinstance(target, Source) and target.kind in ("http", "stdio")


def _read_roots(path: str) -> list[str]:
    from skillward.review.signatures import read_roots

    try:
        return read_roots(read_document(path))
    except (UsageError, OSError) as error:
        raise UsageError(f"--signed-by {path!r}: {error}") from None


def _check(target: Target, roots: Sequence[str]) -> Checked:
    if isinstance(target, Source) and _is_server(target):
        from skillward.check.server import check_server

        with _progress() as progress:
            return run_async(check_server(target, progress=progress, roots=roots))
    if isinstance(target, Source) or os.path.isdir(target):
        with _progress() as progress, gc_paused():
            return check_folder(target, progress, roots)
    if target.lower().endswith(".md") and os.path.exists(target):
        raise UsageError(f"{target!r} is not a SKILL.md. Name the folder of its skill.")
    from skillward.check.documents import check_document

    return Checked(check_document(read_document(target), name=target, say=_tell), 0, 0)


def _check_samples(
    target: Target,
    schema: str | None,
    tool: str | None,
    arguments: str | None,
    result: str | None,
    call: bool,
) -> list[Finding]:
    from skillward.check.samples import check_sample, select_tool

    if bool(schema) == bool(arguments or result or call):
        raise UsageError("Give either --schema, or some of --arguments, --result and --call.")
    if call and not (tool and _is_server(target)):
        raise UsageError("--call needs a server, and the name of a tool in --tool.")
    given, returned = ((path, read_document(path)) if path else None for path in (arguments, result))
    if isinstance(target, Source) and _is_server(target) and not schema:
        from skillward.check.server import check_call

        return run_async(check_call(target, tool, given, returned, call, _tell))
    if isinstance(target, Source) or os.path.isdir(target):
        raise UsageError("With --schema TARGET is a JSON file. With --arguments or --result it may also be a server.")
    if schema:
        return check_sample(
            read_document(target), select_tool(read_document(schema), tool, _tell), name=target, say=_tell
        )
    chosen = select_tool(read_document(target), tool, _tell)
    found = check_sample(given[1], chosen, name=given[0], role="arguments", say=_tell) if given else []
    return found + (check_sample(returned[1], chosen, name=returned[0], role="result", say=_tell) if returned else [])


def _repair(targets: Sequence[str], settings: Settings, *, write: bool, rename: bool, whole: bool) -> bool:
    """Repair the folders, or only show how. Returns whether there was anything to do.

    Nothing is printed between the first change and the last, so a closed pipe cannot come between them.
    """
    from skillward.check import transaction
    from skillward.check.fix import Plan, outermost
    from skillward.check.fixable import unfinished_above, unfinished_within

    def tell(lines: list[str], most: int | None) -> None:
        rest = [f"and {len(lines) - most:,} more such lines"] if most and len(lines) > most else []
        for line in lines[:most] + rest:
            click.echo(one_line(line), err=True)

    plans, most = [], None if whole else _TOLD_LINES
    with ExitStack() as locks:
        for root, target in outermost(targets):
            locks.enter_context(locked_folder(root))
            if above := unfinished_above(root):  # To undo it would write outside the target.
                around = relative_path(above[0])
                raise UsageError(f"A --fix of {around!r} is unfinished. Run --fix on that folder first, to undo it.")
            tell(transaction.undo(root) if write else [], None)
            with _progress() as progress:
                scan = scan_source(target, progress)
            if write and (inner := unfinished_within(scan)):
                for folder in inner:
                    with locked_folder(f"{root}/{folder}"):
                        tell(transaction.undo(f"{root}/{folder}"), None)
                scan = scan_source(target)
            plans.append(Plan(scan, settings.counts, rename=rename))
        tell([remark for plan in plans for remark in plan.remarks], None if rename else most)
        if write:
            with transaction.signals_deferred() as signals:
                transaction.commit([plan.changes for plan in plans])
                tell([line for plan in plans for line in plan.summary()], most)
                if signals:
                    _tell("The run was interrupted, but every change was made. Run `skillward check` for what is left.")
    if not write:
        click.echo("".join(f"{line}\n" for plan in plans for line in plan.preview()).encode(), nl=False)
    return any(plan.changes.rewrites or plan.changes.moves for plan in plans)


@contextmanager
def _progress() -> Iterator[Progress]:
    """One line on a terminal, which appears once the wait is long enough to notice and is gone at the end."""
    on_terminal, shown = sys.stderr.isatty(), False
    due = time.monotonic() + _QUIET_SECONDS

    def progress(done: int, total: int | None) -> None:
        nonlocal due, shown
        if on_terminal and (now := time.monotonic()) >= due:
            due, shown = now + 0.1, True
            text = f"Checking: {done:,} of {total:,}" if total else f"Reading: {counted(done, 'folder')}"
            click.echo(f"\r\x1b[K{text}", err=True, nl=False)

    try:
        yield progress
    finally:
        if shown:
            click.echo("\r\x1b[K", err=True, nl=False)
