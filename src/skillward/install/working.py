"""Working folders: a verified copy of a skill with `exec`, in the home, from which its scripts can run."""

import os
from pathlib import Path

from skillward.errors import SkillwardError
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.install.writer import Writer, differences, writing
from skillward.skill.entry import digest_json
from skillward.trust.copies import check_working_folder
from skillward.trust.grants import starts_like_a_program

_FOLDER = "working"


def is_offered(skill: Skill) -> bool:
    """Whether a load tells the model of a folder. With `SKILL.md` alone there is nothing to run or open."""
    return "exec" in skill.grants and not skill.ungranted and skill.file_count > 1


async def working_folder(host: BaseHost, skill: Skill, *, actor: str | None = None) -> Path:
    """Checked, and recorded, on every call. A folder that differs is set aside and made anew."""
    folder = host.home / _FOLDER / _key(skill) / skill.name
    try:
        check_working_folder(host.last_registry.admit(skill))
        digests = await host.copy_digests(skill)
        record = [(skill, {"folder": str(folder)})]
        if os.path.lexists(folder) and not await asyncio.to_thread(differences, str(folder), digests):
            await host.record_copies("folder", "delivered", record, actor=actor)
            return folder
        files = await host.copy_files(skill)
        # An MCP server's manifest has no modes.
        has_modes = skill.standing.version.traits.folder is not None
        executable = skill.executable if has_modes else [p for p, data in files.items() if starts_like_a_program(data)]
        async with writing(host.home) as writer:
            await host.record_copies("folder", "delivered", record, actor=actor)
            await asyncio.to_thread(_make, writer, folder, files, executable, digests)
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
            try:
                record = msgspec.json.decode((holder / _RECORD).read_bytes(), type=Written)
            except (OSError, msgspec.DecodeError):
                record = None
            for folder in (each for each in holder.iterdir() if each.is_dir() and not each.name.startswith(".")):
                if not record or differences(str(folder), record.files):
                    writer.set_aside(str(folder))
            writer.remove(str(holder))


def _stopped(host: BaseHost) -> list[Path]:
    try:
        holders = [each for each in (host.home / _FOLDER).iterdir() if not each.name.startswith(".")]
    except OSError:
        return []
    registry, stopped = host.last_registry, []
    for holder in holders:
        try:
            record = msgspec.json.decode((holder / _RECORD).read_bytes(), type=Written)
            skill = registry.get(record.id)
            check_working_folder(registry.admit_copy(registry.of_version(skill, record.fingerprint) or skill))
            is_live = registry.why_no_copy(record.id, record.fingerprint) is None
        except (OSError, msgspec.DecodeError, SkillwardError):
            is_live = False
        stopped += [] if is_live else [holder]
    return stopped


def _make(writer: Writer, folder: Path, files: dict[str, bytes], executable: Collection[str], written: Written) -> None:
    if os.path.lexists(folder):
        if not differences(str(folder), written.files):  # Another process has just made it.
            return
        writer.set_aside(str(folder))
    staged = writer.stage(str(folder), files, executable)
    write_file(folder.parent / _RECORD, msgspec.json.encode(written))
    writer.put(staged, str(folder))


def _key(skill: Skill) -> str:
    return digest_json([skill.id, skill.fingerprint])[-24:]
