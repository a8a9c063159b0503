"""Write the publisher's repairs into a folder.

Nothing is lost: a file is replaced in one step and keeps its mode, nothing outside the folder is touched, and nothing
is renamed onto something else. A repair that would break a symlink or an ignore rule is left to the author.
"""

import difflib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from skillward.publish.scan import Rename, Scan
from skillward.publish.tree import TooLarge, real_path
from skillward.publish.walk import ancestors
from skillward.skill.inert import one_line
from skillward.trust.diff import lines


class Rewrite(NamedTuple):
    shown: str
    location: str
    before: bytes
    after: bytes


class Move(NamedTuple):
    shown: str
    shown_new: str
    location: str
    new_location: str


class Plan(NamedTuple):
    rewrites: list[Rewrite]
    moves: list[Move]
    """In the order in which they must happen, after the rewrites."""
    remarks: list[str]
    """What is left for the author to do."""


def plan_repairs(scan: Scan) -> Plan:
    plan, tree = Plan([], [], []), scan.tree
    wishes: dict[str, set[bytes | None]] = {}
    for skill in scan.rewrites:
        wishes.setdefault(skill.files[0].location, set()).add(scan.read(skill))
    for location, versions in wishes.items():
        shown = tree.show(location.removeprefix(f"{tree.root}/"))
        if len(versions) > 1:
            plan.remarks.append(f"{shown} was not repaired: the skills that link to it need different names")
        elif (after := versions.pop()) is None:
            plan.remarks.append(f"{shown} was not repaired: it changed meanwhile")
        else:
            plan.rewrites.append(Rewrite(shown, location, tree.read(location)[0], after))
    planned = set()
    for rename in scan.renames:
        old, new = _location(scan, rename.old), _beside(scan, rename)
        if old not in planned:  # Else it was reached before, through a symlink.
            planned.add(old)
            if obstacle := _obstacle(scan, rename, old):
                plan.remarks.append(f"{tree.show(rename.old)} was not renamed: {obstacle}")
            else:
                plan.moves.append(Move(tree.show(rename.old), tree.show(rename.new), old, new))
                plan.remarks.extend(_stale_references(scan, rename))
    return plan


def preview(plan: Plan) -> Iterator[str]:
    """The plan as the lines of a diff, with hidden characters spelled out."""
    for shown, _, before, after in plan.rewrites:
        changes = difflib.unified_diff(lines(before.decode()), lines(after.decode()), shown, shown, lineterm="")
        yield from map(one_line, changes)
    for move in plan.moves:
        yield one_line(f"rename from {move.shown}")
        yield one_line(f"rename to {move.shown_new}")


def apply_repairs(plan: Plan) -> Iterator[str]:
    """Carry out the plan, and say of each step how it went. One that fails costs no other."""
    for rewrite in plan.rewrites:
        try:
            _replace(rewrite)
            yield f"repaired {rewrite.shown}"
        except OSError as error:
            yield f"{rewrite.shown} was not repaired: {error.strerror or error}"
    for move in plan.moves:
        try:
            _move(move.location, move.new_location)
            yield f"renamed {move.shown} to {move.shown_new}"
        except OSError as error:
            yield f"{move.shown} was not renamed: {error.strerror or error}"


def _location(scan: Scan, path: str) -> str:
    """Where the entry at `path` really is. If it is a symlink itself, that is the link and not its target."""
    parent, _, name = path.rpartition("/")
    return f"{real_path(f'{scan.tree.root}/{parent}')}/{name}"


def _beside(scan: Scan, rename: Rename) -> str:
    parent = rename.old.rpartition("/")[0]
    return real_path(f"{scan.tree.root}/{parent}") + "/" + rename.new[len(parent) :].lstrip("/")


def _within(location: str, folder: str) -> bool:
    return f"{location}/".startswith(f"{folder}/")


def _obstacle(scan: Scan, rename: Rename, old: str) -> str:
    deeper = rename.new.count("/") != rename.old.count("/")
    for path, target in scan.links:
        link = _location(scan, path)
        spelled = os.readlink(link)
        if _within(link, old) and link != old and not os.path.isabs(spelled) and ".." not in spelled.split("/"):
            continue  # It moves with its target.
        first_hop = os.path.normpath(os.path.join(os.path.dirname(link), spelled))
        if _within(target, old) or _within(first_hop, old) or (deeper and _within(link, old)):
            return f"the symlink {scan.tree.show(path)} would break"
    name = os.fsencode(rename.old.rpartition("/")[2])
    for folder in ancestors(rename.old):
        with suppress(OSError, TooLarge):
            patterns = scan.tree.read(f"{scan.tree.root}/{folder}/.gitignore")[0].splitlines()
            if any(name in pattern.strip().removeprefix(b"!").split(b"/") for pattern in patterns):
                return "a .gitignore above it names it"
    return ""


def _stale_references(scan: Scan, rename: Rename) -> Iterator[str]:
    """No repair edits a skill's body, so the author is told which one points to a nested skill that moves."""
    for folder in ancestors(rename.old) if rename.old in scan.found else ():
        inside = rename.old[len(folder) :].lstrip("/") + "/"
        if (outer := scan.found.get(folder)) and os.fsencode(inside) in (scan.read(outer) or b""):
            file = scan.tree.show(f"{folder}/{outer.skill_file}".lstrip("/"))
            yield f"{file} refers to {inside}, which becomes {rename.new[len(folder) :].lstrip('/')}/: update its text"


def _replace(rewrite: Rewrite) -> None:
    location = rewrite.location
    if real_path(location) != location:
        raise OSError("it has become a symlink")
    descriptor, draft = tempfile.mkstemp(prefix=".skillward-", dir=os.path.dirname(location))
    try:
        with open(descriptor, "wb") as file:
            file.write(rewrite.after)
            file.flush()
            os.fsync(descriptor)
        status = os.stat(location)
        with suppress(PermissionError, AttributeError):  # Only root may give a file away, and Windows has no owners.
            os.chown(draft, status.st_uid, status.st_gid)
        shutil.copymode(location, draft)
        with open(location, "rb") as file:
            if file.read() != rewrite.before:
                raise OSError("it changed meanwhile")
        os.replace(draft, location)
    except BaseException:
        os.unlink(draft)
        raise


def _move(old: str, new: str) -> None:
    if not _within(new, old):
        # Where case does not count, `pdf` is `PDF` itself. Elsewhere `rename` would replace a file or an empty folder.
        if os.path.lexists(new) and not os.path.samestat(os.lstat(old), os.lstat(new)):
            raise OSError("its new name is taken")
        os.makedirs(os.path.dirname(new), exist_ok=True)
        return os.rename(old, new)
    # A folder cannot move into itself, so it moves into a new one, which then takes its name.
    shell = tempfile.mkdtemp(prefix=f"{os.path.basename(old)[:100]}-", dir=os.path.dirname(old))
    try:
        shutil.copymode(old, shell)
        os.rename(old, shell + new[len(old) :])
    except OSError:
        os.rmdir(shell)
        raise
    return os.rename(shell, old)
