"""`lock`."""

import asyncio
import os
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import click

from skillward.cli.host import CommandHost
from skillward.cli.terminal import confirm, has_terminal, say, table, tell
from skillward.errors import ApprovalNeeded, SkillwardError, UsageError
from skillward.host.host import BaseHost
from skillward.install import lock, lockfile
from skillward.install.lock_conflicts import joined
from skillward.install.lock_sources import local, portable, powers, remark_on_path
from skillward.install.lock_writing import merged
from skillward.install.lockfile import LockedServer, Lockfile
from skillward.phrases import counted
from skillward.skill.entry import digest_json
from skillward.source import Source
from skillward.store.home import SQLITE_FILE, home_folder


@click.command()
@click.argument("file", default="skillward.lock", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--check", is_flag=True, help="Exit 1, with a diff, if a server no longer matches FILE.")
@click.option("--apply", is_flag=True, help="Give FILE's servers exactly its approvals, adding those that are missing.")
@click.option("--merge", is_flag=True, help="Settle a merge conflict in FILE by keeping what both sides have.")
@click.option(
    "--yes", is_flag=True, help="With --apply, do not ask. Otherwise, drop FILE's approvals that are not yours."
)
def lock_command(file: Path, check: bool, apply: bool, merge: bool, yes: bool) -> None:
    """Write the servers and approvals to FILE (skillward.lock), for review in a pull request.

    What teammates have approved or denied in FILE stays.

    A command that only FILE names is started, and a variable that only FILE names is passed on, only if you confirm
    it at a terminal. Elsewhere, register that server with `skillward add` first.
    """
    if check + apply + merge > 1:
        raise UsageError("Give one of --check, --apply and --merge.")
    if merge:
        lockfile.write(file, both := joined(file))
        say(f"{file} now has both sides: {_counts(both)}.")
        return
    root = Path(os.path.realpath(file.parent))
    asyncio.run(_check(file, root) if check else _apply(file, root, yes) if apply else _write(file, root, yes))


async def _write(file: Path, root: Path, yes: bool) -> None:
    if not root.is_dir():
        raise UsageError(f"There is no folder {file.parent}.")
    try:
        old = lockfile.read(file).servers if file.exists() and file.stat().st_size else {}
    except lockfile.LockfileError:
        if not yes or lockfile.is_irreplaceable(lockfile.read_bytes(file)):
            raise
        old = {}
    async with CommandHost() as host:
        new, remarks = await merged(host, root, old, mine_only=yes)
        lapsed = [skill.id for skill in await host.list(refresh=False) if skill.status == "changed"]
    lockfile.write(file, new)
    say(f"Locked {_counts(new)} in {file}.")
    locked = {f"{label}:{path}" for label, server in new.servers.items() for path in server.skills}
    left_out = (f"{each} has changed since it was approved, and is left out." for each in lapsed if each not in locked)
    for remark in dict.fromkeys([*remarks, *left_out]):
        tell(remark)
    for label, server in new.servers.items():
        if warning := remark_on_path(label, server.source):
            tell(warning)


async def _check(file: Path, root: Path) -> None:
    locked, differing, failures = lockfile.read(file), 0, []
    async with AsyncExitStack() as stack:
        has_home = os.environ.get("SKILLWARD_DATABASE_URL") or (home_folder() / SQLITE_FILE).exists()
        own = await stack.enter_async_context(BaseHost()) if has_home else None
        scratch = None
        for label, server in locked.servers.items():
            try:
                if not server.skills:
                    continue
                needed = {label: server} | _tool_servers(locked, server)
                is_here = own and all(_is_registered(own, *each, root) for each in needed.items())
                if not (host := own if is_here else None):
                    sources = {name: _allowed(own, name, each, root) for name, each in needed.items()}
                    if not scratch:
                        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="skillward-check-"))
                        scratch = await stack.enter_async_context(BaseHost(folder))
                    host = scratch
                    for name, source in sources.items():
                        await host.add(name, source)
                differences = (await lock.compare(host, label, server)).differences
                differing += len(differences)
                _print(differences)
            except SkillwardError as error:
                failures.append(_failed(label, error))
    if differing:
        remedy = "Review them, then run `skillward lock`. To stay with an earlier version, add its source at that ref."
        raise SkillwardError(
            f"{counted(differing, 'skill no longer matches', 'skills no longer match')} {file}. {remedy}"
        )
    if failures:
        raise type(failures[0])(f"{counted(len(failures), 'server')} of {file} could not be checked.")
    say(f"{file} matches: {_counts(locked)}.")


async def _apply(file: Path, root: Path, yes: bool) -> None:
    locked, differing, failures = lockfile.read(file), 0, []
    if not yes:
        if not has_terminal():
            raise UsageError("Without a terminal, `lock --apply` needs --yes.")
        for label, server in locked.servers.items():
            say(f"{label}: {server.source.address}", bold=True)
            table(
                (
                    f"  {label}:{path}",
                    skill.fingerprint[7:19],
                    " ".join([*(f"+{g}" for g in skill.grants), *skill.pins]),
                )
                for path, skill in server.skills.items()
            )
        if not confirm("Add these servers where they are missing, and give them exactly these approvals?"):
            raise ApprovalNeeded("Nothing was applied.")
    reason = f"lockfile {digest_json(locked)}"
    async with CommandHost() as host:
        for label, server in locked.servers.items():
            try:
                for name, other in _tool_servers(locked, server).items():
                    await _register(host, name, other, root, for_tools=True)
                if not await _register(host, label, server, root):
                    continue
                done = await lock.apply(host, label, server, reason=reason, unattended=yes)
                groups = {"Approved": done.approved, "Kept": done.kept, "Withdrew": done.withdrawn}
                table((word, skill_id) for word, ids in groups.items() for skill_id in ids)
                differing += len(done.differences)
                _print(done.differences)
                failures += [_failed(label, done.failure)] if done.failure else []
            except SkillwardError as error:
                failures.append(_failed(label, error))
        if others := [server.label for server in host.servers() if server.label not in locked.servers]:
            tell(f"Not in {file}, and left as they are: {', '.join(others)}.")
    if failures:
        raise type(failures[0])(f"{counted(len(failures), 'server')} of {file} could not be applied.")
    if differing:
        raise ApprovalNeeded(
            f"{counted(differing, 'skill differs', 'skills differ')} from {file}. The rest was applied."
        )


async def _register(host: BaseHost, label: str, server: LockedServer, root: Path, *, for_tools: bool = False) -> bool:
    """Whether there is anything to apply. A server that is registered keeps its own credentials."""
    if _is_registered(host, label, server, root):
        return True
    if not server.skills and not for_tools:
        return False
    if taken := next((other for other in host.servers() if other.label == label), None):
        remedy = f"To follow the file, run `skillward remove {label}`, which drops its approvals."
        if portable(taken.source, root).publisher == server.source.publisher:
            remedy = f"To follow the file, run `skillward add {label} {local(server.source, root).address}`."
        raise ApprovalNeeded(f"It is {taken.source.address} here, and {server.source.address} in the file. {remedy}")
    added = await host.add(label, _allowed(host, label, server, root), on_change=server.on_change)
    say(f"Added {label}: {added.source.address}")
    return True


def _tool_servers(locked: lockfile.Lockfile, server: LockedServer) -> dict[str, LockedServer]:
    """Those whose tools this server's skills bind."""
    labels = (name.partition(":")[0] for skill in server.skills.values() for name in skill.pins if ":" in name)
    return {label: locked.servers[label] for label in labels if label in locked.servers}


def _is_registered(host: BaseHost, label: str, server: LockedServer, root: Path) -> bool:
    for source in (registered.source for registered in host.servers() if registered.label == label):
        if portable(source, root).identity == server.source.identity:
            return True
        with suppress(UsageError):
            return source.identity == local(server.source, root).identity
    return False


def _allowed(host: BaseHost | None, label: str, server: LockedServer, root: Path) -> Source:
    """The file's source, if it may be contacted. No option stands in for this question."""
    source = local(server.source, root)
    if not (asks := powers(source)) or (host and any(other.source == source for other in host.servers())):
        return source
    wish = f"The lockfile wants to {' and '.join(asks)}."
    if has_terminal() and confirm(f"{label}: {wish} Allow that?"):
        return source
    raise ApprovalNeeded(f"{wish} Confirm that at a terminal, or register {label} with `skillward add` first.")


def _print(differences: list[lock.Difference]) -> None:
    for difference in differences:
        say(f"{difference.id}: {difference.cause}", bold=True)
        for line in (line for hunk in difference.hunks for line in hunk):
            say(line.mark + line.text, fg={"-": "red", "+": "green"}.get(line.mark))


def _failed(label: str, error: SkillwardError) -> SkillwardError:
    tell(f"{label}: {error.for_people()}", fg="red")
    return error


def _counts(locked: Lockfile) -> str:
    skills = sum(len(server.skills) for server in locked.servers.values())
    return f"{counted(skills, 'skill')} of {counted(len(locked.servers), 'server')}"
