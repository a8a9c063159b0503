"""Where skills are installed, and whether anything there has changed since the last `sync`.

`sync` runs whenever an agent starts, so this module imports next to nothing, and opens the database by itself.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from skillward.skill.litter import is_litter
from skillward.store.home import REVISION_QUERY, SQLITE_FILE
from skillward.system import is_link, long_path

LOCKFILE = "skillward.lock"
RECEIPTS = "installed"
WORKING = "working"


class Scope(NamedTuple):
    """A project, or the user's own folders."""

    home: str
    project: str | None

    @property
    def lockfile(self) -> str | None:
        return self.project and os.path.join(self.project, LOCKFILE)

    @property
    def receipt(self) -> str:
        name = hashlib.sha256(os.fsencode(self.project)).hexdigest()[:24] if self.project else "user"
        return os.path.join(self.home, RECEIPTS, f"{name}.json")

    @property
    def is_used(self) -> bool:
        return os.path.exists(self.receipt) or bool(self.lockfile and os.path.lexists(self.lockfile))


def find_project(home: str, start: str) -> str:
    """The nearest folder with a lockfile or installed skills, within the git work tree; else its top; else `start`."""
    start = folder = os.path.realpath(start)
    user = os.path.realpath(os.path.expanduser("~"))
    while folder != user:
        if Scope(home, folder).is_used or os.path.lexists(os.path.join(folder, ".git")):
            return folder
        if folder == (folder := os.path.dirname(folder)):
            break
    return start


def note_settled(
    scope: Scope,
    decisions: tuple[int, str],
    folders: Iterable[tuple[str, bool]],
    vacant: list[str],
    agents: Iterable[str],
    *,
    has_remarks: bool,
) -> None:
    """After a `sync` that left nothing to do, under the database's revision and any team's ETag.

    Each folder comes with whether its skill has litter. The `vacant` ones are those of skills that may not be used,
    where git could put a copy back.
    """
    watched = list(folders)
    with suppress(OSError), open(_mark(scope), "w", encoding="utf-8") as file:
        json.dump([watched, vacant, _state(scope, decisions, watched), sorted(agents), has_remarks], file)


def settled_agents(scope: Scope, etag: str, *, quiet: bool) -> list[str] | None:
    """The scope's agents, if no decision, lockfile or installed file has changed since `note_settled`.

    Unless `quiet`, there must also be nothing to say, such as why a skill is not installed.
    """
    try:
        with open(_mark(scope), encoding="utf-8") as file:
            watched, vacant, state, agents, has_remarks = json.load(file)
        if (has_remarks and not quiet) or any(map(os.path.lexists, vacant)):
            return None
        os.stat(database := os.path.join(scope.home, SQLITE_FILE))  # Or connecting would create it.
        with closing(sqlite3.connect(database)) as connection:
            [(revision,)] = connection.execute(REVISION_QUERY)
        return list(agents) if state == _state(scope, (revision, etag), watched) else None
    except (OSError, ValueError, TypeError, sqlite3.Error):  # The full `sync` will name the cause.
        return None


def _mark(scope: Scope) -> str:
    return scope.receipt.removesuffix(".json") + ".settled"


def _state(scope: Scope, decisions: tuple[int, str], watched: Iterable[tuple[str, bool]]) -> str:
    facts: list[object] = [decisions]
    for path in filter(None, [scope.receipt, scope.lockfile]):
        facts.append(_stamp(os.stat(path)) if os.path.exists(path) else None)
    for top, with_litter in watched:
        folders = [long_path(top, always=True)]
        for folder in folders:
            with os.scandir(folder) as entries:
                for entry in sorted(entries, key=lambda entry: entry.name):
                    if not with_litter and is_litter(entry.name):
                        continue
                    if entry.is_dir(follow_symlinks=False) and not is_link(entry):
                        folders.append(entry.path)
                    else:
                        facts.append((entry.path, _stamp(entry.stat(follow_symlinks=False))))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
