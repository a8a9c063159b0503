"""A reviewer's and an engineer's commands on a git source, from the first `list` to an installed update."""

import asyncio
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.bench import BenchError
from benchmarks.git import git
from benchmarks.homes import LABEL
from benchmarks.scale.column import Column, Plain, User
from skillward import Host

_NEW_LINE = "A new last line."
_SARIF = '{"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "quiet"}}, "results": []}]}'
_AGENT = ("--agent", "codex")


def commit(repository: Path, files: Iterable[tuple[str, int, bytes]]) -> None:
    """Add or replace files, each a path, a mode and bytes. They are packed, as on a server."""
    is_new = not repository.exists()
    if is_new:
        git(repository.parent, "init", "--bare", repository.name)
    stream = [b"commit refs/heads/main\ncommitter A <a@example.invalid> 0 +0000\ndata 0\n"]
    stream += [] if is_new else [b"from refs/heads/main^0\n"]
    for path, mode, data in files:
        stream += [b"M %o inline %b\ndata %d\n" % (mode, os.fsencode(path), len(data)), data, b"\n"]
    git(repository, "fast-import", "--quiet", "--depth=0", given=b"".join(stream))


def files_of(folder: Path) -> Iterator[tuple[str, int, bytes]]:
    for above, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(above, name) for name in (*folders, *names) if name != ".git"):
            inside = str(path)[len(str(folder)) + 1 :]
            if path.is_symlink():
                yield inside, 0o120000, os.fsencode(os.readlink(path))
            elif path.is_file():
                yield inside, 0o100755 if path.stat().st_mode & 0o100 else 0o100644, path.read_bytes()


def measure(column: Column) -> tuple[User, Plain, Plain]:
    """Leaves every usable skill approved. Returns the user, and two of the skills."""
    repository, user = column.scratch / "skills.git", User(column, "reviewer")
    commit(repository, files_of(column.folder))
    user.run("Added", "add", LABEL, f"git+{repository.as_uri()}")
    user.time("git: `list`, first, which makes the notes", " waiting", "list")
    pending = next(row["id"] for row in reversed(user.listed()) if row["status"] == "pending")
    user.time("git: `list --waiting`", pending, "list", "--waiting")
    user.time("git: `list --risk high`", "", "list", "--risk", "high")
    user.time("git: `review`, to the first answer", "1 of ", "review", typed="q")
    user.time("git: `approve --all`, which holds every file", "Approved", "approve", "--all", LABEL, "--yes")
    column.add("git: the database", _megabytes(user.home.glob("skillward.db*")), "MB")
    column.add("git: the fetch that is kept", _megabytes(user.home.glob("repositories/**/*")), "MB")
    skill, other = asyncio.run(_plain_skills(user.home))
    user.time("git: `list`, with nothing new", skill.id, "list")
    for _ in range(column.rounds):
        user.time("git: `show`", skill.name, "show", skill.id, flat=True)
        user.time("git: `deny`", "Denied", "deny", skill.id, flat=True)
        user.time("git: `approve`", "Approved", "approve", skill.id, "--yes", flat=True)
        user.time("git: `load`", skill.name, "load", skill.id, flat=True)
    user.run("Approved", "approve", skill.id, "--grant", "exec", "--yes")
    user.time("git: `load --folder`", skill.name, "load", skill.id, "--folder", flat=True)
    scanner = sys.executable, "-S", "-c", f"print({_SARIF!r})", "{}"
    user.time("git: `scan` of one skill", "Scanned", "scan", skill.id, "--", *scanner, flat=True)
    _install(column, user, skill)
    _update(column, user, repository, skill)
    user.time("`uninstall` of one skill", skill.name, "uninstall", skill.id)
    shutil.rmtree(user.project / ".agents")
    user.time("`sync`, which restores every skill", other.name, "sync", exits=(0, 1))
    user.time("`uninstall` of all", other.name, "uninstall", *os.listdir(user.project / ".agents/skills"))
    return user, skill, other


def _install(column: Column, user: User, skill: Plain) -> None:
    user.time("`install` of one skill", "Installed", "install", skill.id, *_AGENT, flat=True)
    # Real skills repeat names and ask for grants, and those are left out.
    user.time("`install` of all", "Installed", "install", LABEL, "--skill", "*", *_AGENT, "--yes", exits=range(7))
    column.add("Skills that it installs", len(os.listdir(user.project / ".agents/skills")), "skills")
    user.time("`sync`, the first time after that", "", "sync")
    for _ in range(column.rounds):
        user.time("`sync`, with nothing to do", "", "sync")
    user.time("`sync --check`", "", "sync", "--check")
    user.time("`inventory`", "managed", "inventory")


def _update(column: Column, user: User, repository: Path, skill: Plain) -> None:
    path = f"{skill.folder}/SKILL.md"
    commit(repository, [(path, 0o100644, (column.folder / path).read_bytes() + f"\n{_NEW_LINE}\n".encode())])
    user.time("git: `list`, which finds one update", "the update", "list")
    user.time("git: `show` of that update", f"+{_NEW_LINE}", "show", skill.id, flat=True)
    away = repository.rename(repository.with_name("away"))
    user.time("git: the same, with the repository gone", f"+{_NEW_LINE}", "show", skill.id, exits=(5,), flat=True)
    away.rename(repository)
    user.run("Approved", "approve", skill.id, "--yes")
    user.time("`install` of that update", skill.name, "install", skill.id, *_AGENT)
    if _NEW_LINE not in (user.project / ".agents/skills" / skill.name / "SKILL.md").read_text(encoding="utf-8"):
        raise BenchError(f"the update of {skill.id} was not installed")


async def _plain_skills(home: Path) -> list[Plain]:
    async with Host(home) as host:
        skills = await host.list(refresh=False)
    names = Counter(skill.name for skill in skills)
    plain = [
        Plain(skill.id, skill.name, skill.description, folder)
        for skill in skills
        if skill.approval and not skill.ungranted and names[skill.name] == 1 and skill.file_count > 1
        if (folder := skill.standing.version.traits.folder) and not skill.standing.version.traits.repaired
    ]
    return plain[len(plain) // 2 :][:2]


def _megabytes(paths: Iterable[Path]) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6
