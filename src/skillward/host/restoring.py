"""Take on what a project's lockfile has and this database lacks: exact versions of skills, and denials."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from skillward.errors import SkillwardError, VerificationFailed
from skillward.host.audit_records import audit_record, covered
from skillward.host.holding import placed_and_examined, read_in_batches
from skillward.host.refresh import SERVER_FAILURES, Refresher
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.review.causes import what_differs
from skillward.review.signatures import SIGNATURE_FILE, signature_of
from skillward.skill.inert import one_line
from skillward.sources.kinds import open_upstream
from skillward.sources.upstream import Upstream
from skillward.store import held
from skillward.store.audit.chain import Record, now
from skillward.store.snapshot import skill_key
from skillward.trust import copies, versions
from skillward.trust.decisions import Moment, Terms
from skillward.trust.policy import Policy
from skillward.trust.records import Denial, ServerRecord, SkillRecord, Version
from skillward.trust.standing import standing_of
from skillward.trust.verify import Verified


class LockedVersion(NamedTuple):
    version: Version
    commit: str | None
    """Where a repository had it."""
    terms: Terms


class Restorer:
    def __init__(self, state: State, refresher: Refresher) -> None:
        self._state, self._refresher = state, refresher

    async def restore(self, server: ServerRecord, wanted: Sequence[LockedVersion]) -> dict[str, SkillwardError]:
        """Approve and hold each version that the source offers now, or had at its commit. Returns failures by URI."""
        failures: dict[str, SkillwardError] = {}
        unreachable = None
        self._state.link(server)  # Raises for a source that the policy rules out, or that is a team's.
        try:
            await self._refresher.server(server)
        except SERVER_FAILURES as error:  # The branch may be gone, and its commits still there.
            unreachable = error
        records = self._state.store.snapshot.skills.get(server.id, {})
        offered, by_commit = [], defaultdict(list)
        for locked in wanted:
            uri, record = locked.version.uri, records.get(locked.version.uri)
            if record and record.offered.fingerprint == locked.version.fingerprint and not unreachable:
                offered.append(locked._replace(version=record.offered))
            elif locked.commit and server.source.kind == "git":
                by_commit[locked.commit].append(locked)
            else:
                failures[uri] = unreachable or _differs(locked.version, record.offered if record else None, "now")
        failures |= await self._approve(server, self._state.link(server).upstream, offered)
        for commit, group in by_commit.items():
            failures |= await self._restore_from(server, commit, group)
        return failures

    async def adopt_denials(self, server: ServerRecord, given: Sequence[tuple[str, Version, str]], actor: str) -> None:
        """Each comes with the id that it has everywhere, its version and its reason."""
        denials = [
            Denial(id=key, label=server.label, version=version, by=actor, at=now(), reason=one_line(why), adopted=True)
            for key, version, why in given
        ]
        if denials:
            await asyncio.to_thread(self._deny, server, denials)

    def _deny(self, server: ServerRecord, denials: Sequence[Denial]) -> None:
        with self._state.store.changing() as change:
            records = change.before.skills.get(server.id, {})
            new = [denial for denial in denials if denial.id not in change.before.denials.by_id]
            change.put_denials(new, ())
            change.put_skills(
                replace(record, approvals=(replace(record.approvals[-1], state="ended"),))
                for uri in {denial.version.uri for denial in new}
                if (record := records.get(uri)) and record.approvals
            )
            change.record(
                Record(
                    actor=each.by,
                    event="deny",
                    outcome="denied",
                    server=server.label,
                    uri=each.version.uri,
                    fingerprint=each.version.fingerprint,
                    detail={
                        "reason": each.reason,
                        "from": "lockfile",
                        **covered(each.version.fingerprint, [each.version]),
                    },
                )
                for each in new
            )

    async def _restore_from(
        self, server: ServerRecord, commit: str, wanted: list[LockedVersion]
    ) -> dict[str, SkillwardError]:
        upstream = open_upstream(replace(server.source, ref=commit), limits=self._state.limits)
        try:
            listing = await upstream.listing()
            then = versions.judge_listing(listing.items, indexed=False, known={})
            then = {each.version.uri: then[each.version.uri] for each in wanted if each.version.uri in then}
            then = await placed_and_examined(upstream, then, listing.places)
            found, failures = [], dict[str, SkillwardError]()
            for locked in wanted:
                version = then.get(locked.version.uri)
                if version and version.fingerprint == locked.version.fingerprint:
                    found.append(locked._replace(version=version))
                else:
                    failures[locked.version.uri] = _differs(locked.version, version, f"at the commit {commit[:12]}")
            return failures | await self._approve(server, upstream, found)
        except SERVER_FAILURES as error:
            return {locked.version.uri: error for locked in wanted}
        finally:
            await upstream.close()

    async def _approve(
        self, server: ServerRecord, upstream: Upstream, wanted: list[LockedVersion]
    ) -> dict[str, SkillwardError]:
        terms, failures = {locked.version.uri: locked.terms for locked in wanted}, dict[str, SkillwardError]()
        files = [(locked.version, locked.version.entry.by_path()) for locked in wanted if locked.version.entry]
        async for batch in read_in_batches(upstream, files):
            failures |= await asyncio.to_thread(self._commit, server.id, batch, terms)
        return failures

    def _commit(
        self, server_id: str, batch: list[tuple[Version, list[Verified]]], terms: dict[str, Terms]
    ) -> dict[str, SkillwardError]:
        """An approval and its bytes, in one transaction."""
        failures: dict[str, SkillwardError] = {}
        with self._state.store.changing() as change:
            before, records, rows = self._state.registry(change.before).snapshot, [], dict[tuple[str, str], bytes]()
            signed = {version.fingerprint for version, files in batch if _is_signed(version, files, before.policy)}
            moment = Moment(now(), lambda: secrets.token_hex(8), before.policy, signed)
            for version, files in batch if (server := before.servers.get(server_id)) else ():
                assert server
                uri, given = version.uri, terms[version.uri]
                record = before.skills[server_id].get(uri) or SkillRecord(
                    key=skill_key(server_id, uri), server_id=server_id, offered=versions.withdrawn(uri, version)
                )
                try:
                    if len(files) != len(version.digests()):
                        raise VerificationFailed("It changed while it was being read.", rule="digest-mismatch")
                    standing = standing_of(server, record, before.denials, self._state.limits)
                    version = versions.examined(version, files)
                    decided = copies.approve_locked(standing, version, before.servers.values(), given, moment).record
                except SkillwardError as error:
                    failures[uri] = error
                    continue
                if decided is not record:
                    records.append(decided)
                    rows |= {(record.key, file.file.digest): file.data for file in files if file.file}
                    detail = {"grants": [*given.grants], "reason": given.reason, "unattended": given.unattended}
                    detail |= covered(version.fingerprint, [version])
                    about = audit_record(Skill(standing, self._state.held), "approve", given.actor, "approved", detail)
                    change.record(
                        [replace(about, fingerprint=version.fingerprint, detail=detail | {"inspected": False})]
                    )
            change.put_skills(records)
            held.put(change.connection, [(*which, data) for which, data in rows.items()])
        return failures


def _is_signed(version: Version, files: list[Verified], policy: Policy) -> bool:
    bundle = next((file.data for file in files if file.path == SIGNATURE_FILE), None)
    return bool(policy.signed_by) and signature_of(version, bundle, policy.signed_by).state == "valid"


def _differs(locked: Version, found: Version | None, when: str) -> SkillwardError:
    if not found or found.rule == "withdrawn":
        cause = "it has no such skill"
    else:
        cause = f"it is unusable: {found.problem}" if found.rule else what_differs(locked.entry, found.entry)
    return VerificationFailed(f"The source does not have the locked version {when}: {cause}.", rule="digest-mismatch")
