"""Write the publisher's repairs into a folder.

Nothing is lost: a file is replaced in one step and keeps its mode, nothing outside the folder is touched, and nothing
is renamed onto something else. Links follow what is renamed. A rename that would break a symlink, an ignore rule or
any other mention of a path is left to the author.
"""

import difflib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from skillward.check.references import Referrer, referrers
from skillward.review.diff import lines
from skillward.skill.inert import one_line
from skillward.sources.files.disk import TooLarge, real_path
from skillward.sources.files.scan import Rename, Scan
from skillward.sources.files.walk import ancestors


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
    relinks: Callable[[Sequence[Move]], list[Rewrite]]
    """The files whose links have to follow these moves, at the places that the moves give them."""


def plan_repairs(scan: Scan) -> Plan:
    tree, referring = scan.tree, list[Referrer]()
    plan = Plan([], [], [], partial(_relinks, scan, referring))
    repaired: dict[str, set[bytes | None]] = {}
    for skill in scan.rewrites:
        repaired.setdefault(skill.files[0].location, set()).add(scan.read(skill))
    for location, versions in repaired.items():
        shown = _shown(scan, location)
        if len(versions) > 1:
            plan.remarks.append(f"{shown} was not repaired: the skills that link to it need different names")
        elif (after := versions.pop()) is None:
            plan.remarks.append(f"{shown} was not repaired: it changed meanwhile")
        else:
            plan.rewrites.append(Rewrite(shown, location, tree.read(location)[0], after))
    if scan.renames:
        referring += referrers(scan, {rewrite.location: rewrite.after for rewrite in plan.rewrites})
    planned = set()
    for rename in scan.renames:
        old, new = _location(scan, rename.old), _beside(scan, rename)
        if old not in planned:  # Else it was reached before, through a symlink.
            planned.add(old)
            move = Move(tree.show(rename.old), tree.show(rename.new), old, new)
            if obstacle := _obstacle(scan, rename, old) or _mention(scan, referring, move):
                plan.remarks.append(f"{tree.show(rename.old)} was not renamed: {obstacle}")
            else:
                plan.moves.append(move)
    return plan


def preview(plan: Plan) -> Iterator[str]:
    """The plan as the lines of a diff, with hidden characters spelled out."""
    yield from _diffs(plan.rewrites)
    for move in plan.moves:
        yield one_line(f"rename from {move.shown}")
        yield one_line(f"rename to {move.shown_new}")
    yield from _diffs(plan.relinks(plan.moves))


def apply_repairs(plan: Plan) -> Iterator[str]:
    """Carry out the plan, and say of each step how it went. One that fails costs no other."""
    yield from _write(plan.rewrites, "repaired")
    made = []
    for move in plan.moves:
        try:
            _move(move.location, move.new_location)
            made.append(move)
            yield f"renamed {move.shown} to {move.shown_new}"
        except OSError as error:
            yield f"{move.shown} was not renamed: {error.strerror or error}"
    yield from _write(plan.relinks(made), "relinked")


def _diffs(rewrites: Sequence[Rewrite]) -> Iterator[str]:
    for shown, _, before, after in rewrites:
        changes = difflib.unified_diff(lines(before.decode()), lines(after.decode()), shown, shown, lineterm="")
        yield from map(one_line, changes)


def _write(rewrites: Sequence[Rewrite], done: str) -> Iterator[str]:
    for rewrite in rewrites:
        try:
            _replace(rewrite)
            yield f"{done} {rewrite.shown}"
        except OSError as error:
            yield f"{rewrite.shown} was not {done}: {error.strerror or error}"


def _shown(scan: Scan, location: str) -> str:
    return scan.tree.show(location.removeprefix(f"{scan.tree.root}/"))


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


def _mention(scan: Scan, referring: Sequence[Referrer], move: Move) -> str:
    moved = partial(_moved, [move])
    for referrer in referring:
        for reference in referrer.references:
            # Only a way into the folder or out of it can break, and that is quick to tell.
            crosses = _within(reference.base, move.location) != _within(reference.target, move.location)
            if not reference.is_link and (crosses or ".." in reference.path) and reference.new_path(moved):
                place = f"{_shown(scan, referrer.location)}:{reference.line}"
                return f"{place} names {reference.path}, which would break. Rename it to {move.shown_new} by hand"
    return ""


def _moved(moves: Sequence[Move], location: str) -> str:
    for move in moves:
        if _within(location, move.location):
            location = move.new_location + location[len(move.location) :]
    return location


def _relinks(scan: Scan, referring: Sequence[Referrer], moves: Sequence[Move]) -> list[Rewrite]:
    moved = cache(partial(_moved, moves))
    relinked = ((moved(referrer.location), referrer.data, referrer.relinked(moved)) for referrer in referring)
    return [Rewrite(_shown(scan, place), place, old, new) for place, old, new in relinked if old != new]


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
    wrapper = tempfile.mkdtemp(prefix=f"{os.path.basename(old)[:100]}-", dir=os.path.dirname(old))
    try:
        shutil.copymode(old, wrapper)
        os.rename(old, wrapper + new[len(old) :])
    except OSError:
        os.rmdir(wrapper)
        raise
    return os.rename(wrapper, old)
