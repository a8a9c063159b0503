"""`skillward check`. A folder check loads neither the SDK nor an event loop, so both are imported where needed."""

import os
import sys
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from skillward.check import report
from skillward.check.folder import Checked, Progress, check_folder, scan_source
from skillward.check.rules import RULES, counted
from skillward.cli.arguments import TakesCommand, secret_options, with_secrets
from skillward.cli.collector import gc_paused
from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.skill.findings import Finding
from skillward.skill.inert import one_line

if TYPE_CHECKING:
    from skillward.source import Source

T = TypeVar("T")
_QUIET_SECONDS = 0.5  # A check that ends sooner needs no progress line.


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run work that talks to a server."""
    with gc_paused():
        import anyio

        import_module("skillward.sources.mcp.client")  # The SDK, which the work would import under the collector's eye.
    return anyio.run(lambda: work, backend_options={"use_uvloop": sys.platform != "win32"})


def finish(failed: bool) -> NoReturn:

    sys.exit(int(failed))


def is_url(target: str) -> bool:
    return target.lower().startswith(("http://", "https://"))


def source_of(
    target: str | Sequence[str], token_env: str | None, header_env: Sequence[str], env: tuple[str, ...]
) -> "Source":
    """A target, or the words of a command, with those of the options that are for its kind."""
    from skillward.sources.parsing import check_source, parse_source

    if not isinstance(target, str):
        return with_secrets(parse_source(command=target), token_env=None, header_env=(), env=env)
    source = parse_source(target)
    if source.kind == "http":
        check_source(source := with_secrets(source, token_env=token_env, header_env=header_env, env=()))
    return source


def refuse_idle_options(targets: Sequence[str], command: Sequence[str], options: dict[str, Any]) -> None:
    if (options["token_env"] or options["header_env"]) and sum(map(is_url, targets)) != 1:
        raise UsageError("--token-env and --header-env need exactly one MCP URL, so that no other gets the secret.")
    if options["env"] and not command:
        raise UsageError("--env is for a server that is a command.")


def read_document(path: str) -> bytes:
    """A file or, for `-`, standard input. Reading stops where the limit is passed."""
    try:
        with click.open_file(path, "rb") as file:
            return bytes(file.read(LIMITS.document_bytes + 1))
    except FileNotFoundError:
        raise UsageError(f"There is no file or folder {path!r}.") from None


@click.command("check", cls=TakesCommand)
@click.argument("targets", metavar="TARGET...", nargs=-1)
@click.option("--format", "form", type=click.Choice(["text", "json", "sarif"]), default="text", help="Of the findings.")
@click.option("--fix", is_flag=True, help="Write the publisher's repairs into a folder, then check it.")
@click.option("--diff", is_flag=True, help="Show what --fix would change, and change nothing.")
@click.option("--ignore", metavar="RULE", multiple=True, help="Leave out a rule's findings.")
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
    fix: bool,
    diff: bool,
    ignore: tuple[str, ...],
    schema: str | None,
    tool: str | None,
    arguments: str | None,
    result: str | None,
    call: bool,
    **access: Any,
) -> None:
    """Find what breaks a skill, a server or a JSON document. Errors exit 1, and warnings alone exit 0.

    TARGET is a folder (or its SKILL.md), git+URL[@REF], an MCP URL, a JSON file, `-` for JSON on standard input, or
    `-- COMMAND...` for a stdio server.
    """
    targets = tuple(dict.fromkeys(map(folder_for_skill_file, targets)))
    everything: list[str | Sequence[str]] = [*targets, *([command] if command else [])]
    if not everything:
        raise UsageError("Give a TARGET: a folder, git+URL[@REF], an MCP URL, a JSON file, or -- COMMAND.")
    if unknown := [rule for rule in ignore if rule not in RULES]:
        raise UsageError(f"There is no rule {unknown[0]!r}. A finding ends in the name of its rule.")
    refuse_idle_options(targets, command, access)
    sampled = bool(schema or tool or arguments or result or call)
    if fix or diff:
        if command or sampled or not all(map(os.path.isdir, targets)):
            raise UsageError("--fix and --diff work on folders on disk.")
        if diff and form != "text":
            raise UsageError("--diff prints a diff, so it takes no --format.")
        pending = [_repair(target, write=not diff) for target in targets]
        if diff:
            finish(any(pending))
    if sampled:
        checks = [Checked(_check_samples(t, schema, tool, arguments, result, call, access), 0, 0) for t in everything]
    else:
        checks = [_check(target, access) for target in everything]
    findings = [found for checked in checks for found in checked.findings if found.rule not in ignore]
    if form == "text":
        click.echo(report.as_text(findings, colour=sys.stdout.isatty() and "NO_COLOR" not in os.environ), nl=False)
    else:
        click.echo((report.as_json if form == "json" else report.as_sarif)(findings), nl=False)
    skills, files = sum(checked.skills for checked in checks), sum(checked.files for checked in checks)
    scope = f" {counted(skills, 'skill')} and {counted(files, 'file')}" if skills else ""
    click.echo(f"Checked{scope}: {report.tally(findings)}.", err=True)
    finish(any(found.severity == "error" for found in findings))


def folder_for_skill_file(target: str) -> str:
    is_skill_file = os.path.basename(target).lower() == "skill.md" and os.path.isfile(target)
    return (os.path.dirname(target) or ".") if is_skill_file else target


def _is_server(target: str | Sequence[str]) -> bool:
    return not isinstance(target, str) or is_url(target)


def _check(target: str | Sequence[str], access: dict[str, Any]) -> Checked:
    if not isinstance(target, str) or is_url(target):
        from skillward.check.server import check_server

        with _progress() as progress:
            return run_async(check_server(source_of(target, **access), progress=progress))
    if os.path.isdir(target) or target.startswith("git+"):
        with _progress() as progress, gc_paused():
            return check_folder(target, progress)
    if target.lower().endswith(".md") and os.path.exists(target):
        raise UsageError(f"{target!r} is not a SKILL.md. Name the folder of its skill.")
    from skillward.check.documents import check_document

    return Checked(check_document(read_document(target), name=target), 0, 0)


def _check_samples(
    target: str | Sequence[str],
    schema: str | None,
    tool: str | None,
    arguments: str | None,
    result: str | None,
    call: bool,
    access: dict[str, Any],
) -> list[Finding]:
    from skillward.check.documents import check_sample, select_tool

    if bool(schema) == bool(arguments or result or call):
        raise UsageError("Give either --schema, or some of --arguments, --result and --call.")
    if call and not (tool and _is_server(target)):
        raise UsageError("--call needs a server, and the name of a tool in --tool.")
    given, returned = ((path, read_document(path)) if path else None for path in (arguments, result))
    if _is_server(target) and not schema:
        from skillward.check.server import check_call

        return run_async(check_call(source_of(target, **access), tool, given, returned, call))
    if not isinstance(target, str) or is_url(target) or os.path.isdir(target):
        raise UsageError("With --schema TARGET is a JSON file. With --arguments or --result it may also be a server.")
    if schema:
        return check_sample(read_document(target), select_tool(read_document(schema), tool), name=target)
    chosen = select_tool(read_document(target), tool)
    found = check_sample(given[1], chosen, name=given[0], role="arguments") if given else []
    return found + (check_sample(returned[1], chosen, name=returned[0], role="result") if returned else [])


def _repair(folder: str, *, write: bool) -> bool:
    """Repair a folder, or only show how. Returns whether there was anything to do."""
    from skillward.check.fix import apply_repairs, plan_repairs, preview

    with _progress() as progress:
        plan = plan_repairs(scan_source(folder, progress))
    for line in apply_repairs(plan) if write else preview(plan):
        click.echo(one_line(line), err=write)
    for remark in plan.remarks:
        click.echo(one_line(remark), err=True)
    return bool(plan.rewrites or plan.moves)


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
