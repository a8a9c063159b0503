"""Working folders: a verified copy of a skill with `exec`, in the home, from which its scripts can run."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from skillward.errors import SkillwardError
from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.install.places import WORKING
from skillward.install.receipts import Written
from skillward.install.writer import Writer, differences, holds_own_litter, writing
from skillward.skill.entry import digest_json
from skillward.system import replace_file
from skillward.trust.copies import check_working_folder
from skillward.trust.grants import starts_like_a_program

_RECORD = "version.json"  # No skill's name has a dot.


async def working_folder(host: BaseHost, skill: Skill, *, actor: str | None = None) -> Path:
    """Checked, and recorded, on every call. A folder that differs is set aside and made anew."""
    folder = host.home / WORKING / _key(skill) / skill.name
    try:
        check_working_folder(host.last_registry.admit(skill))
        digests, record = await host.copier.digests(skill), [(skill, {"folder": str(folder)})]
        if os.path.lexists(folder) and not await asyncio.to_thread(differences, str(folder), digests):
            await host.copier.record("folder", "delivered", record, actor or host.actor)
            return folder
        files, traits = await host.copier.files(skill), skill.standing.version.traits
        # An MCP server's manifest has no modes.
        programs = tuple(path for path, data in files.items() if starts_like_a_program(data))
        executable = programs if traits.folder is None else traits.executable
        written = Written(id=skill.id, fingerprint=skill.fingerprint, files=digests, executable=executable)
        async with writing(host.home) as writer:
            await host.copier.record("folder", "delivered", record, actor or host.actor)
            await asyncio.to_thread(_make, writer, folder, files, written)
    except OSError as error:
        raise SkillwardError(f"The working folder of {skill.id} cannot be made: {error.strerror}.") from None
    except SkillwardError as error:
        await host.record_refusal("folder", skill, error, actor=actor)
        raise
    return folder


async def remove_stopped(host: BaseHost) -> None:
    """Take away the folder of each version that may no longer run."""
    if not _stopped(host):
        return
    async with writing(host.home) as writer:
        await host.registry()
        for holder in _stopped(host):
            record = _written(holder)
            for folder in (each for each in holder.iterdir() if each.is_dir() and not each.name.startswith(".")):
                if not record or differences(str(folder), record.files) or holds_own_litter(str(folder), record.files):
                    writer.set_aside(str(folder))
            writer.remove(str(holder))


def _stopped(host: BaseHost) -> list[Path]:
    try:
        holders = [each for each in (host.home / WORKING).iterdir() if not each.name.startswith(".")]
    except OSError:
        return []
    return [holder for holder in holders if not _may_run(host.last_registry, _written(holder))]


def _written(holder: Path) -> Written | None:
    try:
        return msgspec.json.decode((holder / _RECORD).read_bytes(), type=Written)
    except (OSError, msgspec.DecodeError):
        return None


def _may_run(registry: Registry, written: Written | None) -> bool:
    """Only the version in service keeps a working folder, since no load leads to any other."""
    with suppress(SkillwardError):
        if written and (skill := registry.get(written.id)).fingerprint == written.fingerprint:
            check_working_folder(registry.admit_copy(skill))
            return True
    return False


def _make(writer: Writer, folder: Path, files: dict[str, bytes], written: Written) -> None:
    if os.path.lexists(folder):
        if not differences(str(folder), written.files):  # Another process has just made it.
            return
        writer.set_aside(str(folder))
    staged = writer.stage(str(folder), files, written.executable)
    replace_file(folder.parent / _RECORD, msgspec.json.encode(written))
    writer.put(staged, str(folder))


def _key(skill: Skill) -> str:
    return digest_json([skill.id, skill.fingerprint])[-24:]
