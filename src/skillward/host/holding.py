"""Read a folder's or repository's files in bulk, to examine new versions and to hold those that people decide on.

An MCP server's files are never read here, since the extension forbids fetching ahead of need.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from skillward.errors import SkillwardError, VerificationFailed
from skillward.host.reconcile import record_traits
from skillward.host.state import State
from skillward.limits import MIB
from skillward.skill.entry import File
from skillward.sources.upstream import Place, Upstream
from skillward.store import held
from skillward.trust.grants import may_hide_code
from skillward.trust.records import ServerRecord, SkillRecord, Version
from skillward.trust.verify import Verified, verify
from skillward.trust.versions import examined

_BATCH_BYTES = 8 * MIB  # In memory at once, and in one transaction.
_FILE_BYTES = 1000  # What a file costs besides its bytes.

Wanted = tuple[Version, Mapping[str, File]]


async def placed_and_examined(
    upstream: Upstream, versions: Mapping[str, Version], places: Mapping[str, Place]
) -> dict[str, Version]:
    """`versions` with their traits. Only those that were never examined are read."""
    placed, unexamined = dict(versions), []
    for uri, version in versions.items():
        if (place := places.get(uri)) and version.entry:
            traits = version.traits
            if (moved := replace(traits, **place._asdict())) != traits:
                placed[uri] = replace(version, traits=moved)
            if traits.folder is None:
                files = {path: file for path, file in version.entry.by_path().items() if may_hide_code(path)}
                unexamined.append((placed[uri], files))
    async for batch in read_in_batches(upstream, unexamined):
        placed |= {version.uri: examined(version, files) for version, files in batch}
    return placed


async def hold_offered(
    state: State, server: ServerRecord, records: Sequence[SkillRecord], *, unreachable: SkillwardError | None = None
) -> None:
    """Hold every file of these skills' offered versions, as far as the source still has them.

    `unreachable` is the failure of a source that was just asked. It is raised if anything has to be read.
    """
    present = await asyncio.to_thread(_present, state, records)
    by_uri, wanted, learned = {record.offered.uri: record for record in records}, list[Wanted](), []
    for record in records:
        listed = record.offered.entry.by_path() if record.offered.entry else {}
        if files := {path: file for path, file in listed.items() if file.digest not in present[record.key]}:
            wanted.append((record.offered, files))
    if wanted and unreachable:
        raise unreachable
    async for batch in read_in_batches(state.link(server).upstream, wanted):
        await asyncio.to_thread(state.store.hold, [(by_uri[version.uri], files) for version, files in batch])
        learned += [(by_uri[old.uri], new) for old, files in batch if (new := examined(old, files)) is not old]
    if learned:
        await asyncio.to_thread(record_traits, state, learned)


def complete_migration(state: State, server_id: str) -> None:
    """An approval from format 0001 becomes an ordinary one once its version is held whole. Blocks."""
    with state.store.changing() as change:
        records = [each for each in change.before.skills.get(server_id, {}).values() if awaits_holding(each)]
        present = held.digests(change.connection, [record.key for record in records])
        change.put_skills(
            replace(record, approvals=(*record.approvals[:-1], replace(record.approvals[-1], migrated=False)))
            for record in records
            if held.is_whole(record.offered, present[record.key])
        )


def awaits_holding(record: SkillRecord) -> bool:
    last = record.last_approval
    return bool(last and last.migrated and last.fingerprint == record.offered.fingerprint)


def _present(state: State, records: Iterable[SkillRecord]) -> dict[str, set[str]]:
    with state.store.database.reading() as connection:
        return held.digests(connection, [record.key for record in records])


async def read_in_batches(
    upstream: Upstream, wanted: Sequence[Wanted]
) -> AsyncIterator[list[tuple[Version, list[Verified]]]]:
    batch, size = list[Wanted](), 0
    for number, (version, files) in enumerate(wanted, 1):
        batch.append((version, files))
        size += sum(file.size + _FILE_BYTES for file in files.values())
        if size >= _BATCH_BYTES or number == len(wanted):
            contents = await upstream.read_skills({version.uri: files.keys() for version, files in batch})
            yield await asyncio.to_thread(_verified, batch, contents)
            batch, size = [], 0


def _verified(batch: list[Wanted], contents: Mapping[str, Mapping[str, bytes]]) -> list[tuple[Version, list[Verified]]]:
    found = []
    for version, files in batch:
        assert version.entry
        verified = []
        for path, data in contents.get(version.uri, {}).items():
            with suppress(VerificationFailed):  # The source has moved on, which its next listing will show.
                verified.append(verify(version.entry, path, files[path], data))
        found.append((version, verified))
    return found
