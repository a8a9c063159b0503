"""Join the two sides of a lockfile that git could not merge. Nothing that either side has is dropped."""

import re
from pathlib import Path

from msgspec.structs import replace

from skillward.install import lockfile
from skillward.install.lockfile import LockedServer, LockedSkill, Lockfile, LockfileError
from skillward.skill.documents import check_json_size
from skillward.trust.grants import GRANTS

# Each is at the start of a line. A pattern that opens with that test would be tried at every byte.
_MARK = re.compile(rb"([<|=>])(?<![^\n].)\1{6}.*\n?")


def joined(path: Path) -> Lockfile:
    try:
        ours, theirs = (lockfile.parse(side).servers for side in _sides(lockfile.read_bytes(path)))
        both = {label: _server(label, ours[label], theirs[label]) for label in ours.keys() & theirs.keys()}
    except (ValueError, RecursionError) as error:
        remedy = "Settle that conflict by hand, by keeping one of its sides."
        raise LockfileError(f"{path} cannot be merged: {str(error)[:400]}. {remedy}") from None
    return lockfile.in_order(ours | theirs | both)


def _sides(data: bytes) -> tuple[bytes, bytes]:
    ours, theirs, part, start = bytearray(), bytearray(), b">", 0
    for mark in _MARK.finditer(check_json_size(data) + b"\n>>>>>>>"):
        ours += data[start : mark.start()] if part in b"><" else b""
        theirs += data[start : mark.start()] if part in b">=" else b""
        part, start = mark[0][:1], mark.end()
    return bytes(ours), bytes(theirs)


def _server(label: str, ours: LockedServer, theirs: LockedServer) -> LockedServer:
    if ours.source != theirs.source:
        raise ValueError(f"{label} is {ours.source.address} on one side, and {theirs.source.address} on the other")
    shared = ours.skills.keys() & theirs.skills.keys()
    skills = {path: _skill(f"{label}:{path}", ours.skills[path], theirs.skills[path]) for path in shared}
    denials = {}
    for path in ours.denials.keys() | theirs.denials.keys():
        by_id = {each.id: each for side in (ours, theirs) for each in side.denials.get(path, ())}
        denials[path] = tuple(by_id[key] for key in sorted(by_id))
    on_change = ours.on_change
    if on_change != theirs.on_change:  # The stricter one. Only a source that usually stops has "keep" written.
        on_change = "stop" if "stop" in (ours.on_change, theirs.on_change) else None
    return replace(ours, skills=ours.skills | theirs.skills | skills, denials=denials, on_change=on_change)


def _skill(skill_id: str, ours: LockedSkill, theirs: LockedSkill) -> LockedSkill:
    """Where the sides differ in a grant, one may have revoked it, so it goes."""
    if (ours.fingerprint, ours.tools, ours.pins) != (theirs.fingerprint, theirs.tools, theirs.pins):
        raise ValueError(f"the two sides have different versions of {skill_id}")
    return replace(
        ours,
        grants=tuple(grant for grant in GRANTS if grant in ours.grants and grant in theirs.grants),
        agents=tuple(sorted({*ours.agents, *theirs.agents})),
        also_as=tuple(sorted({*ours.also_as, *theirs.also_as})),
    )
