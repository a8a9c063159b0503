"""Keep the notes on each version that a reviewer would decide on, so that lists can be ranked, grouped and searched.

A folder's or repository's files are read for this in bulk. An MCP server's get notes only when someone inspects them.
"""

import asyncio
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec

from skillward.errors import StoreError
from skillward.host.audit_records import audit_record
from skillward.host.holding import read_in_batches
from skillward.host.refresh import SERVER_FAILURES
from skillward.host.signing import refused_signatures
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.limits import MIB
from skillward.review import diff
from skillward.review.assessment import (
    Assessment,
    Examine,
    assess,
    change_of,
    in_order,
    notes_on,
    search_text,
    searchable,
)
from skillward.review.changes import FileReview, ToolReview
from skillward.review.notes import RULES_DIGEST, Note, skill_notes
from skillward.skill.entry import digest_json
from skillward.skill.uri import SKILL_FILE
from skillward.store import notes
from skillward.store.audit import chain
from skillward.store.changes import to_json
from skillward.store.notes import OUR_RULES, Row
from skillward.trust import other_tools
from skillward.trust.records import SkillRecord

_AT_ONCE = 200  # Skills between two writes, so that an interrupted run keeps most of its work.
_IN_MEMORY = 50  # Skills whose files wait for a worker.
_WORTH_WORKERS_BYTES = 4 * MIB  # Over a second of work, and a worker takes a third of one to start.
_decode_notes = msgspec.json.Decoder(list[Note]).decode
_decode_kinds = msgspec.json.Decoder(tuple[str, ...]).decode


_UNREAD = Assessment()
_PLAIN_BASIS = f"{RULES_DIGEST[-16:]}  "  # That of nearly every version.
Pause = Callable[[], object]
_Read = tuple[Skill, list[FileReview]]
_MakeRows = Callable[[Iterable[_Read]], list[Row]]


class _Summary(NamedTuple):
    stamp: int
    scanner: str
    basis: str
    assessment: Assessment


class Notes:
    """`Host.notes`. Each skill stands for its version that waits, which is the update where it has one."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._stamp: object = None
        self._stamps, self._catching_up = Counter[int](), threading.Lock()
        self._stored: dict[tuple[str, str], list[_Summary]] = {}

    async def revision(self) -> object:
        """Differs once any process has stored or dropped notes."""
        return await asyncio.to_thread(self._catch_up)

    def scans_of(self, skill: Skill) -> object:
        """Differs between two revisions if this skill was scanned. Not a public interface."""
        return {each.stamp for each in self._stored.get(_which(skill.candidate), ()) if each.scanner}

    @staticmethod
    def can_make(skill: Skill) -> bool:
        """Whether `make` would read it."""
        standing = skill.candidate.standing
        server = standing.server
        return server.on_change != "revoke" and not (server.team or server.barred or standing.version.rule)

    async def missing(self, skills: Iterable[Skill]) -> list[Skill]:
        """Those that `make` has yet to read."""
        await self.revision()
        return [each for each in skills if self.can_make(each) and not self._own(each.candidate)]

    async def assessments(self, skills: Iterable[Skill]) -> dict[str, Assessment]:
        """By id, as far as notes have been made. Contacts no source."""
        return await asyncio.to_thread(self._assessments, skills)

    async def refused_signatures(self, skills: Iterable[Skill]) -> Mapping[str, str]:
        """By id, the state of each waiting version's signature that the policy would refuse. Not a public interface."""
        return await refused_signatures(self._state, skills)

    async def make(
        self,
        skills: Iterable[Skill],
        progress: Callable[[int, int], None] | None = None,
        *,
        down: Collection[str] = (),
        pause: Pause | None = None,
        processes: bool = False,
    ) -> None:
        """Make the notes that are missing, but for MCP servers' skills. One that cannot be read now is left without.

        Of the sources whose labels are `down`, only held bytes are read. `pause` is called in a worker thread
        before each skill, and may block while other work is more urgent. With `processes`, much work is spread over
        the cores, in processes that `sys.executable` starts.
        """
        missing, by_label = [each.candidate for each in await self.missing(skills)], defaultdict(list)
        for skill in missing:
            by_label[skill.server].append(skill)
        done = 0
        with _rows_maker(missing if processes else (), pause) as make_rows:
            for label, group in by_label.items():
                is_reachable = label not in down
                for start in range(0, len(group), _AT_ONCE):
                    is_reachable = await self._make(some := group[start : start + _AT_ONCE], is_reachable, make_rows)
                    done += len(some)
                    if progress:
                        progress(done, len(missing))

    async def matching(self, skills: Sequence[Skill], words: Collection[str]) -> list[Skill]:
        """Those that have each word in their id, their description or, once notes were made, their `SKILL.md`."""

        def search() -> list[Skill]:
            # The longest first, as it likely leaves few skills for the others to be looked for in.
            folded = sorted({searchable(word).replace("\0", "") for word in words}, key=len, reverse=True)
            with self._state.store.database.reading() as connection:
                read = notes.containing(connection, folded)
            keys = {key for key, _ in read}
            return [
                skill
                for skill in skills
                if (skill.standing.record.key in keys and _which(skill.candidate) in read)
                or all(map(searchable(_heading(skill)).__contains__, folded))
            ]

        return await asyncio.to_thread(search)

    async def of_review(
        self, skill: Skill, files: Sequence[FileReview], tools: Sequence[ToolReview]
    ) -> tuple[list[Note], Assessment]:
        """Ours and the scanners', for an inspection. Ours are stored if every file was read. Not a public interface."""

        def read() -> tuple[list[Note], Assessment]:
            with self._state.store.database.reading() as connection:
                stored = notes.of_skill(connection, skill.standing.record.key)
            rows = [row for row in stored if row.fingerprint == skill.fingerprint]
            if not (own := next((r for r in rows if (r.scanner, r.basis) == (OUR_RULES, _basis(skill))), None)):
                own = _row(skill, files, tools)
                if not any(file.failure for file in files):
                    with suppress(StoreError):  # Without room to keep them, they are made again.
                        self._put([own])
            found = in_order(
                note for row in (own, *(r for r in rows if r.scanner)) for note in _decode_notes(row.notes)
            )
            assessment = assess(found, change_of(files, tools) if skill.earlier_approval else "")
            if any(file.failure for file in files) and assessment.risk != "high":
                assessment = assessment._replace(risk=None)
            return found, assessment

        return await asyncio.to_thread(read)

    async def carry_over(self, decided: Iterable[tuple[Skill | None, Skill]]) -> None:
        """Each skill before and after an approval. An update's notes become those of the version now in service.

        Otherwise it would count as unread, and for good if it is an MCP server's. Not a public interface.
        """
        updates = [
            (before.candidate, after)
            for before, after in decided
            if before and before.candidate.earlier_approval and after.approval
            if (before.candidate.fingerprint, before.candidate.tool_choice) == (after.fingerprint, after.tool_choice)
        ]

        def rewrite() -> None:
            rows = []
            with self._state.store.database.reading() as connection:
                for update, skill in updates:
                    for row in notes.of_skill(connection, skill.standing.record.key):
                        if (row.fingerprint, row.scanner, row.basis) == (skill.fingerprint, OUR_RULES, _basis(update)):
                            found = in_order(note._replace(accepted=False) for note in _decode_notes(row.notes))
                            text = self._state.held(row.skill_key, skill.entry.by_path()[SKILL_FILE]) or b""
                            body = search_text(_heading(skill), text)
                            rows.append(_as_row(skill, OUR_RULES, _basis(skill), found)._replace(body=body))
            self._put(rows)

        if updates:
            with suppress(StoreError):  # The approval stands, and notes can be made again.
                await asyncio.to_thread(rewrite)

    async def is_scanned(self, skill: Skill, *, program: str, command: str) -> bool:
        """Whether this command has given a result for this version, and its program has not failed on it since."""
        await self.revision()
        scanners = {each.scanner for each in self._stored.get(_which(skill.candidate), ())}
        return command in scanners and _failure_of(program) not in scanners

    async def forget_scans(self, skills: Iterable[Skill], *, actor: str) -> int:
        """Drop every scanner's notes and failures on these versions, on the record. Returns how many had any."""

        def drop() -> int:
            self._catch_up()
            found = ((each.candidate, self._stored.get(_which(each.candidate), ())) for each in skills)
            scanned = {version: names for version, rows in found if (names := [r.scanner for r in rows if r.scanner])}
            with self._state.store.database.writing() as connection:
                notes.drop(connection, [(*_which(version), name) for version in scanned for name in scanned[version]])
                chain.append(connection, [audit_record(each, "scan", actor, "forgotten", {}) for each in scanned])
            return len(scanned)

        return await asyncio.to_thread(drop)

    async def keep_scan(
        self, version: Skill, found: Sequence[Note], *, program: str, scanner: str | None, command: str, actor: str
    ) -> Assessment:
        """Each `command`, a digest, has notes of its own. Without a `scanner` they say that `program` has failed."""
        key, failure, earlier = version.standing.record.key, _failure_of(program), version.earlier_approval

        def store() -> Assessment:
            with self._state.store.database.writing() as connection:
                before = {
                    (note.kind, note.path, note.message)
                    for row in notes.of_skill(connection, key)
                    if earlier and (row.fingerprint, row.scanner) == (earlier.fingerprint, command)
                    for note in _decode_notes(row.notes)
                }
                same = version.standing.version.digests().items() & (
                    earlier.version.digests().items() if earlier else ()
                )
                paths = {path for path, _ in same}
                marked = [n._replace(accepted=n.path in paths and (n.kind, n.path, n.message) in before) for n in found]
                row = _as_row(version, command if scanner else failure, "", marked)
                notes.drop(connection, [(key, version.fingerprint, failure)])
                notes.put(connection, [row], self._live(self._state.store.catch_up(connection).skills, [row]))
                detail = {"scanner": scanner or program, "notes": len(found), "risk": row.risk}
                chain.append(
                    connection, [audit_record(version, "scan", actor, "done" if scanner else "failed", detail)]
                )
            return assess(marked)

        return await asyncio.to_thread(store)

    def _catch_up(self) -> object:
        """Only the rows that are new are read, since a long run of `make` changes some all the time. Blocks."""
        with self._catching_up, self._state.store.database.reading() as connection:
            if (stamp := notes.stamp(connection)) != self._stamp:
                stamps = notes.stamps(connection)
                changed = {each for each, _ in stamps.items() ^ self._stamps.items()}
                stored = dict(self._stored)
                if not changed.isdisjoint(self._stamps):
                    kept = ((which, [s for s in rows if s.stamp not in changed]) for which, rows in stored.items())
                    stored = {which: rows for which, rows in kept if rows}
                for each, row in notes.summaries(connection, changed):
                    assessment = Assessment(row.risk, _decode_kinds(row.summary), row.change)  # type: ignore[arg-type]
                    which = row.skill_key, row.fingerprint
                    stored[which] = [*stored.get(which, ()), _Summary(each, row.scanner, row.basis, assessment)]
                # The sum of what was read, which another process may have changed since the first query.
                self._stored, self._stamps, self._stamp = stored, stamps, sum(stamps.elements()) or None
                return self._stamp
            return stamp

    def _assessments(self, skills: Iterable[Skill]) -> dict[str, Assessment]:
        self._catch_up()
        found = {}
        for skill in skills:
            whole, version = _UNREAD, skill.candidate
            if rows := self._stored.get(_which(version)):
                whole = _ours(rows, version) or whole
                for row in rows:
                    whole = whole.with_scanner(row.assessment) if row.scanner else whole
            found[skill.id] = whole
        return found

    def _own(self, version: Skill) -> Assessment | None:
        return _ours(self._stored.get(_which(version), ()), version)

    async def _make(self, skills: list[Skill], is_reachable: bool, make_rows: _MakeRows) -> bool:
        """Of one source. Returns whether that can still be read."""
        by_uri, rows = {skill.uri: skill for skill in skills}, []
        offered = [skill for skill in skills if is_reachable and not skill.standing.superseded]
        try:
            upstream = self._state.link(skills[0].standing.server).upstream
            async for batch in read_in_batches(upstream, [(s.standing.version, s.entry.by_path()) for s in offered]):
                whole = [
                    (by_uri.pop(v.uri), {f.path: f.data for f in files})
                    for v, files in batch
                    if len(files) == len(v.digests())
                ]
                rows += await asyncio.to_thread(make_rows, self._with_files(whole))
        except SERVER_FAILURES:
            is_reachable = False
        rows += await asyncio.to_thread(make_rows, self._with_files([(skill, {}) for skill in by_uri.values()]))
        await asyncio.to_thread(self._put, rows)
        return is_reachable

    def _with_files(self, read: Iterable[tuple[Skill, Mapping[str, bytes]]]) -> Iterator[_Read]:
        """Files that were not read are looked for among the held ones. Each step blocks."""
        for skill, contents in read:
            key, new, earlier = skill.standing.record.key, skill.entry.by_path(), skill.earlier_approval
            old, files = earlier.version.entry.by_path() if earlier and earlier.version.entry else new, []
            for path in old | new:
                was, file = old.get(path), new.get(path)
                data = None if not file else contents[path] if contents else self._state.held(key, file)
                if file and data is None:
                    break
                change = diff.change_of(was and was.digest, file and file.digest)
                before = self._state.held(key, was) if was and change != "same" else None
                files.append(FileReview(path, (file or old[path]).size, change, data, before))
            else:
                yield skill, files

    def _put(self, rows: Sequence[Row]) -> None:
        if rows:
            with self._state.store.database.writing() as connection:
                notes.put(connection, rows, self._live(self._state.store.catch_up(connection).skills, rows))

    @staticmethod
    def _live(skills: Mapping[str, Mapping[str, SkillRecord]], rows: Sequence[Row]) -> dict[str, set[str]]:
        keys = {row.skill_key for row in rows}
        return {
            record.key: {record.offered.fingerprint, *(approval.fingerprint for approval in record.approvals)}
            for records in skills.values()
            for record in records.values()
            if record.key in keys
        }


@contextmanager
def _rows_maker(to_spread: Collection[Skill], pause: Pause | None) -> Iterator[_MakeRows]:
    def row(read: _Read, examine: Examine = skill_notes) -> Row:
        if pause:
            pause()
        return _row(*read, (), examine)

    if sum(file.size for skill in to_spread for file in skill.entry.files) > _WORTH_WORKERS_BYTES:
        from skillward.review import workers

        if (count := workers.usable_cores()) > 1:
            # One thread more than workers, so that none of them waits while a row is put together.
            with workers.Workers(count) as some, ThreadPoolExecutor(count + 1) as threads:

                def rows(reads: Iterable[_Read]) -> list[Row]:
                    made, reads = list[Row](), iter(reads)
                    while few := [*islice(reads, _IN_MEMORY)]:
                        made += threads.map(partial(row, examine=some.skill_notes), few)
                    return made

                yield rows
            return
    yield lambda reads: [*map(row, reads)]


def _ours(rows: Iterable[_Summary], version: Skill) -> Assessment | None:
    for row in rows:
        if not row.scanner and row.basis == _basis(version):
            return row.assessment
    return None


def _which(version: Skill) -> tuple[str, str]:
    return version.standing.record.key, version.fingerprint


def _heading(skill: Skill) -> str:
    """An update is also found by the description of the version in service, which is the one that lists show."""
    earlier = skill.standing.earlier_approval
    before = earlier.version.entry.description if earlier and earlier.version.entry else ""
    return f"{skill.id} {skill.server}:{skill.name} {skill.description} {before}"


def _failure_of(program: str) -> str:
    return f"{program} (failed)"


def _basis(version: Skill) -> str:
    """All that notes rest on besides the version's own files."""
    earlier, server = version.standing.earlier_approval, version.standing.server
    if not earlier and not server.tools:
        return _PLAIN_BASIS
    tools = f"{server.toolset} {version.tool_choice}" if server.tools else ""
    if others := other_tools.chosen(server, version.tool_choice):
        tools += digest_json(others)
    return f"{RULES_DIGEST[-16:]} {earlier.fingerprint[-32:] if earlier else ''} {tools}"


def _row(
    version: Skill, files: Sequence[FileReview], tools: Sequence[ToolReview], examine: Examine = skill_notes
) -> Row:
    is_update = version.earlier_approval is not None
    body = search_text(_heading(version), next((file.data or b"" for file in files if file.path == SKILL_FILE), b""))
    row = _as_row(version, OUR_RULES, _basis(version), notes_on(files, tools, is_update=is_update, examine=examine))
    return row._replace(change=change_of(files, tools) if is_update else "", body=body)


def _as_row(version: Skill, scanner: str, basis: str, found: Sequence[Note]) -> Row:
    risk, kinds, _ = assess(found)
    return Row(*_which(version), scanner, basis, str(risk), to_json(kinds), "", to_json(found))
