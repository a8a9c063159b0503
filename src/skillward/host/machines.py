"""The machines that have joined this team: which versions each has installed, and whether it has heard of a denial."""

from weakref import WeakKeyDictionary

import msgspec

from skillward.catalog.team import Report
from skillward.host.registry import Registry
from skillward.skill.inert import one_line
from skillward.store import machines
from skillward.store.audit import chain
from skillward.store.database import Database
from skillward.store.tokens import Tokens


class InstalledCopy(msgspec.Struct, frozen=True):
    id: str
    fingerprint: str
    in_service: bool
    stopped: str | None
    """Why it may no longer be used, if that is so."""

    @property
    def summary(self) -> str:
        return f"stopped: {self.stopped}" if self.stopped else "in service" if self.in_service else "an earlier version"


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    caller: str
    name: str
    """As the machine gives it."""
    synced: str
    """When it last reported. A `sync` that finds nothing new reports nothing."""
    behind: bool
    """Whether it has not synced since a denial, or still has a copy that is stopped."""
    token_ended: bool
    """Whether its caller's token is revoked or has expired, so that it can report nothing more."""
    copies: list[InstalledCopy]


_judged: WeakKeyDictionary[Registry, dict[tuple[str, str], InstalledCopy]] = WeakKeyDictionary()
"""The copies that were judged under each registry, which never changes."""


def every(database: Database, registry: Registry, skill_id: str | None = None) -> list[Machine]:
    """Those that are behind come first. Blocks."""

    known = _judged.setdefault(registry, {})

    def judged(skill_id: str, fingerprint: str) -> InstalledCopy:
        skill, stopped = registry.known(skill_id), registry.why_no_copy(skill_id, fingerprint)
        return InstalledCopy(
            skill_id, fingerprint, bool(skill and skill.fingerprint == fingerprint and not stopped), stopped
        )

    latest, found = max((denial.at for denial in registry.snapshot.denials.by_id.values()), default=""), []
    with database.reading() as connection:
        rows = list(machines.read(connection, skill_id))
    ended = {token.name for token in Tokens(database).all().values() if not token.live}
    for row, reported in rows:
        copies = [known.get(copy) or known.setdefault(copy, judged(*copy)) for copy in reported]
        behind = row.knows_of < latest or any(copy.stopped for copy in copies)
        found.append(
            Machine(
                caller=row.caller,
                name=row.name,
                synced=row.synced,
                behind=behind,
                token_ended=row.caller in ended,
                copies=copies,
            )
        )
    return sorted(found, key=lambda machine: (not machine.behind, machine.caller, machine.name))


def note(database: Database, report: Report, actor: str, registry: Registry) -> None:
    """Each copy that has gone since the last report gets its record. A new one has had its own. Blocks."""
    caller, name = one_line(actor), one_line(report.name)
    copies = sorted({(one_line(skill_id), one_line(fingerprint)) for skill_id, fingerprint in report.copies})
    row = None if report.leaves else {"name": name, "synced": chain.now(), "knows_of": one_line(report.knows_of)}
    with database.writing() as connection:
        before = machines.replace(connection, caller, report.machine, row, copies)
        records = [
            chain.Record(
                actor=caller,
                event="uninstall",
                outcome="removed",
                server=skill.server,
                uri=skill.uri,
                fingerprint=fingerprint,
                detail={"machine": name},
            )
            for skill_id, fingerprint in sorted(set(before or ()) - set(copies))
            if (skill := registry.known(skill_id))
        ]
        if (before is None) != report.leaves:
            event, outcome = ("leave", "left") if report.leaves else ("join", "joined")
            records.append(chain.Record(actor=caller, event=event, outcome=outcome, detail={"machine": name}))
        chain.append(connection, records)


def forget(database: Database, caller: str, actor: str) -> int:
    """Blocks."""
    with database.writing() as connection:
        if count := machines.forget(connection, caller := one_line(caller)):
            detail = {"caller": caller, "machines": count}
            chain.append(connection, [chain.Record(actor=actor, event="leave", outcome="forgotten", detail=detail)])
    return count
