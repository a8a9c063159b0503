"""Copy approved skills to `FOLDER/LABEL/SKILL-PATH`, each with a record in `SKILL-PATH.origin.json`.

Every byte comes through `Host.read`, so it is approved, verified and recorded. All the skills are staged before any
is put in place, and a copy is replaced only while it is just what its record says.
"""

import asyncio
import os
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from skillward.errors import SkillwardError, UsageError
from skillward.host.audit_records import audit_record
from skillward.host.concurrency import map_concurrently
from skillward.host.host import BaseHost
from skillward.host.registry import split_id
from skillward.host.skills import Skill
from skillward.install.lock_sources import portable
from skillward.install.lockfile import render
from skillward.install.vendor_paths import InTheWay, Layout, digests, plain, refuse_symlinks
from skillward.install.writer import write_files
from skillward.phrases import some_of
from skillward.skill.uri import SKILL_FILE, decode_path, skill_path
from skillward.sources.local_skills import is_local_skill_folder
from skillward.system import remove_tree, rename, saved_text
from skillward.trust.admission import Admitted

_RECORD = ".origin.json"

Outcome = Literal["copied", "updated", "unchanged"]


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1]
    server: str
    source: str
    uri: str
    fingerprint: str
    files: dict[str, str]
    """Digests by path."""


class Vendored(NamedTuple):
    skill: Skill
    folder: Path
    outcome: Outcome
    unreviewed: list[str]
    """Each `SKILL.md` in it that was approved only as a supporting file. Serving the copy makes it a skill."""


class _Copy(NamedTuple):
    skill: Skill
    admitted: Admitted
    parts: tuple[str, ...]
    folder: Path
    files: dict[str, str]


async def vendor(host: BaseHost, ids: Sequence[str], to: Path) -> list[Vendored]:
    """All of them or none. A nested skill comes with its parent, and has no record of its own then."""
    if is_local_skill_folder(to):
        raise UsageError(f"{to} is where agents look for local skills, and would load them unchecked. Choose another.")
    to = Path(os.path.realpath(to))
    copies: dict[tuple[str, ...], _Copy] = {}
    if any(not place.is_dir() for place in (to, *to.parents) if place.exists()):
        raise UsageError(f"{to} is not a folder.")
    for label, count in Counter(split_id(skill_id)[0] for skill_id in ids).items():
        if count > 1:  # One listing, where each skill would ask for itself. Held bytes outlast a server that is down.
            await host.refresh(label)
    for skill in [await host.current(skill_id) for skill_id in ids]:
        admitted = await _admit(host, skill)
        parts = (skill.server, *decode_path(skill_path(skill.uri)).split("/"))
        files = {path: file.digest for path, file in sorted(skill.entry.by_path().items())}
        if (other := copies.get(parts)) and other.skill.uri != skill.uri:
            raise UsageError(f"{other.skill.id} and {skill.id} would share one folder. Vendor one of them.")
        copies[parts] = _Copy(skill, admitted, parts, to.joinpath(*parts), files)
    layout, outermost = Layout(to), []
    for copy in copies.values():
        if not _comes_with_parent(copy, copies, to):
            refuse_symlinks(to, copy.parts)
            refuse_symlinks(copy.folder.parent, (copy.folder.name + _RECORD,))
            for path in copy.files:
                layout.claim((*copy.parts, *path.split("/")), replaced=copy.folder)
            layout.claim((*copy.parts[:-1], copy.folder.name + _RECORD), replaced=copy.folder)
            outermost.append(copy)
    with _staging(to) as staging:
        staged = {staging / str(number): copy for number, copy in enumerate(outermost)}
        for place, copy in staged.items():
            await _stage(host, copy, place)
        outcomes = {copy.parts: _outcome(copy) for copy in outermost}  # Last, to see an edit made meanwhile.
        changed = {place: copy for place, copy in staged.items() if outcomes[copy.parts] != "unchanged"}
        records = (audit_record(copy.skill, "vendor", host.actor, outcomes[copy.parts], {}) for copy in outermost)
        with ExitStack() as undo:
            for place, copy in changed.items():
                copy.folder.parent.mkdir(parents=True, exist_ok=True)
                _swap(place, copy.folder, undo)
                _swap(_record_of(place), _record_of(copy.folder), undo)
            await asyncio.gather(*map(host.record, records))
            undo.pop_all()
    return [
        Vendored(copy.skill, copy.folder, _own_or_parents(outcomes, parts), _unreviewed(host, copy.skill))
        for parts, copy in copies.items()
    ]


async def _admit(host: BaseHost, skill: Skill) -> Admitted:
    registry = host.last_registry
    try:
        registry.admit(skill)  # Only the version in service is vendored.
        admitted = registry.admit_copy(skill)
    except SkillwardError as error:
        await host.record_refusal("vendor", skill, error)
        raise
    return admitted


def _unreviewed(host: BaseHost, skill: Skill) -> list[str]:
    inner = {path: file for path, file in skill.entry.by_path().items() if path.lower().endswith("/skill.md")}
    nested = {path: host.last_registry.at(skill.standing.server, file.uri) for path, file in inner.items()}
    return [path for path, other in nested.items() if not (other and other.approval)]


def _comes_with_parent(copy: _Copy, copies: dict[tuple[str, ...], _Copy], to: Path) -> bool:
    """Refuses any other place inside a skill, where the copy and its record would become that skill's files."""
    for depth in range(len(copy.parts)):
        above, prefix = to.joinpath(*copy.parts[:depth]), "/".join(copy.parts[depth:])
        if parent := copies.get(copy.parts[:depth]):
            if all(parent.files.get(f"{prefix}/{path}") == digest for path, digest in copy.files.items()):
                return True
            raise UsageError(f"{parent.skill.id} lacks files of {copy.skill.id}, which lies in it. Vendor one of them.")
        if os.path.lexists(above / SKILL_FILE):
            remedy = "Vendor that skill, which brings those nested in it, or choose another folder."
            raise UsageError(f"{copy.skill.id} would lie inside the skill {above}. {remedy}")
    return False


@contextmanager
def _staging(to: Path) -> Iterator[Path]:
    """Inside `to`, so that a rename reaches its place; and ignored, so that neither git nor `serve` takes it up."""
    is_new = not to.exists()
    to.mkdir(parents=True, exist_ok=True)
    # Not `tempfile`'s: on Windows its folders are private, and what is made in one stays so when it is moved out.
    folder = to / f".skillward-staging-{secrets.token_hex(4)}"
    try:
        folder.mkdir()
        (folder / ".gitignore").write_text("*\n")
        yield folder
    finally:
        with suppress(OSError):
            remove_tree(folder)
        if is_new:
            with suppress(OSError):
                to.rmdir()


async def _stage(host: BaseHost, copy: _Copy, place: Path) -> None:
    contents = await map_concurrently(lambda path: host.read(copy.skill, path, whole=True), copy.files)
    files = dict(zip(copy.files, contents, strict=True))
    # An MCP manifest has no modes, and the exec grant is in force for a file that starts like this.
    scripts = {path for path, data in files.items() if data.startswith(b"#!")}
    write_files(str(place), files, scripts.union(copy.skill.standing.version.traits.executable))
    skill = copy.skill
    source = portable(copy.admitted.standing.server.source, Path.cwd()).address
    origin = Origin(
        format=1, server=skill.server, source=source, uri=skill.uri, fingerprint=skill.fingerprint, files=copy.files
    )
    _record_of(place).write_bytes(render(origin).encode())


def _outcome(copy: _Copy) -> Outcome:
    """Raises if replacing the copy would lose anything."""
    record = _read_record(_record_of(copy.folder))
    found = digests(copy.folder, [*map(plain, (*copy.files, *(record.files if record else ())))])
    # Also a copy that a killed run put in place just before its record.
    if {path: forms[:1] for path, forms in found.items()} == {plain(p): (d,) for p, d in copy.files.items()}:
        return "unchanged" if record and record.fingerprint == copy.skill.fingerprint else "updated"
    known = {plain(path): digest for path, digest in record.files.items()} if record else {}
    for path in [path for path in found if not record and path.endswith(_RECORD) and found[path]]:
        if nested := _read_record(copy.folder / path):  # A nested skill that was vendored before its parent.
            known |= {plain(f"{path.removesuffix(_RECORD)}/{name}"): digest for name, digest in nested.files.items()}
            del found[path]
    edits = [
        f"{path} ({'deleted' if path not in found else 'edited' if path in known else 'added'})"
        for path in sorted(found.keys() | known.keys())
        if known.get(path) not in found.get(path, ())
    ]
    if edits:
        remedy = f"Undo them, or move that folder and its {_RECORD} away. Nothing was copied."
        raise InTheWay(f"{copy.folder} has local changes: {some_of(edits)}. {remedy}")
    return "updated" if record else "copied"


def _read_record(path: Path) -> Origin | None:
    try:
        return msgspec.json.decode(saved_text(path.read_bytes()), type=Origin)
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError) as error:
        raise InTheWay(f"{path} cannot be read: {error}. Restore it from git. Nothing was copied.") from None


def _record_of(folder: Path) -> Path:
    return folder.with_name(folder.name + _RECORD)


def _swap(new: Path, place: Path, undo: ExitStack) -> None:
    for source, target in ((place, new.with_name(new.name + ".old")), (new, place)):
        if source is new or place.exists():
            rename(source, target)
            undo.callback(rename, target, source)


def _own_or_parents(outcomes: dict[tuple[str, ...], Outcome], parts: tuple[str, ...]) -> Outcome:
    return outcomes.get(parts) or _own_or_parents(outcomes, parts[:-1])
