"""Find skills by id in one snapshot."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from weakref import WeakKeyDictionary

from skillward.errors import SkillUnusable, SkillwardError, UnknownSkill, UsageError
from skillward.host.skills import HeldBytes, Skill
from skillward.limits import Limits
from skillward.skill.uri import SKILL_FILE, id_path
from skillward.store.records import decoded, has_undecoded, mentioning, with_other_versions
from skillward.store.snapshot import Snapshot
from skillward.trust import copies
from skillward.trust.admission import Admitted, admit, check_copy
from skillward.trust.records import ServerRecord, SkillRecord
from skillward.trust.standing import standing_of


class Registry:
    """Every skill at one moment. `refusals` has, by id, the servers that refuse our credential."""

    def __init__(
        self, snapshot: Snapshot, limits: Limits, held: HeldBytes, refusals: Mapping[str, SkillwardError]
    ) -> None:
        self.snapshot, self.refusals = snapshot, refusals
        self.servers = {server.label: server for server in snapshot.servers.values()}
        self._limits, self._held = limits, held
        self._skills: dict[str, Skill] = {}
        self._copies: WeakKeyDictionary[Skill, Admitted] = WeakKeyDictionary()
        self._paths: dict[str, dict[str, str]] = {}
        self._names: dict[str, dict[str, list[str]]] = {}

    def server(self, label: str) -> ServerRecord:
        if label not in self.servers:
            if label in self.snapshot.set_aside:
                message = f"Your source {label} is set aside, since your team has it too."
                raise UnknownSkill(f"{message} `skillward list` shows the team's ids.", rule="team-decides")
            raise unknown_server(label)
        return self.servers[label]

    def skills(self, label: str | None = None) -> Iterator[Skill]:
        for server in self.servers.values() if label is None else [self.server(label)]:
            records = self.snapshot.skills[server.id]
            yield from (self._skill(server, records[uri]) for uri in sorted(records))

    def changed_since(self, older: "Registry | None") -> list[Skill] | None:
        """At least the skills that are new, or stand otherwise than in `older`.

        None if any of them may: a server has changed or lost a skill, or refuses us.
        """
        if not older or (self.servers, self.refusals) != (older.servers, older.refusals):
            return None
        differs, changed = self.snapshot.denials.differing_from(older.snapshot.denials), []
        for server in self.servers.values():
            before, now = (decoded(each.snapshot.skills[server.id]) for each in (older, self))
            if not before.keys() <= now.keys():
                return None
            changed += [self._skill(server, r) for uri, r in now.items() if before.get(uri) is not r or differs(r)]
        return changed

    def updates(self, label: str) -> list[Skill]:
        """A server's skills whose version on offer would replace an approved one."""
        server = self.server(label)
        records = self.snapshot.skills[server.id]
        found = (self._skill(server, records[uri]) for uri in with_other_versions(records))
        return [skill for skill in found if skill.candidate.earlier_approval]

    @cached_property
    def ids_by_name(self) -> dict[str, list[str]]:
        return _ids_by_name(self.skills())

    def ids_named(self, names: Collection[str]) -> dict[str, list[str]]:
        """`ids_by_name`, complete only for these names. For one name, a command need not decode the other skills."""
        if len(names) != 1 or not any(map(has_undecoded, self.snapshot.skills.values())):
            return self.ids_by_name if names else {}
        return _ids_by_name(self._skill(server, each) for server, each in self._mentioning(names))

    @cached_property
    def waiting(self) -> list[Skill]:
        """May block, for the text of a skill whose server's tools have changed."""
        return [skill for skill in self.skills() if skill.waiting]

    def at(self, server: ServerRecord, uri: str) -> Skill | None:
        record = self.snapshot.skills.get(server.id, {}).get(uri)
        return self._skill(self.snapshot.servers[server.id], record) if record else None

    def at_path(self, server: ServerRecord, path: str) -> Skill | None:
        """By its own path, or by that of a symlink to its folder."""
        uri = f"skill://{path}/{SKILL_FILE}"  # The likeliest, so that the others need not be looked at.
        if id_path(uri) == path and (skill := self.at(server, uri)):
            return skill
        return self.at(server, self._uris_by_path(server).get(path, ""))

    def find(self, skill_id: str) -> Skill | None:
        """By `LABEL:PATH`, `LABEL:URI`, or `LABEL:NAME` where no path matches and one skill has that name."""
        label, rest = split_id(skill_id)
        server = self.server(label)
        if skill := self.at(server, rest) or self.at_path(server, id_path(rest) if "://" in rest else rest):
            return skill
        if skill := self.at_path(server, rest):
            return skill
        if server.id not in self._names:
            names = defaultdict(list)
            for path in sorted(map(id_path, self.snapshot.skills[server.id])):
                names[path.rpartition("/")[2]].append(path)
            self._names[server.id] = names
        named = self._names[server.id].get(rest, [])
        if len(named) > 1:
            choices = ", ".join(f"{label}:{path}" for path in named[:10])
            message = f"{len(named)} skills of {label} are named {rest}. Give a full id from `skillward list {label}`."
            raise UsageError(message, rule="ambiguous", detail=choices)
        return self.at_path(server, named[0]) if named else None

    def known(self, skill_id: str) -> Skill | None:
        """`find`, for an id that may be anything at all."""
        try:
            return self.find(skill_id)
        except SkillwardError:
            return None

    def get(self, skill_id: str) -> Skill:
        if skill := self.find(skill_id):
            return skill
        if self.server(split_id(skill_id)[0]).team:
            raise _not_offered(skill_id)
        raise UnknownSkill(f"There is no skill {skill_id!r:.200}. `skillward list` shows the ids.")

    def latest(self, held: Skill) -> Skill:
        """The skill at the same server and URI as `held`."""
        if skill := self.at(held.standing.server, held.uri):
            return skill
        if held.from_team:
            raise _not_offered(held.id)
        raise SkillUnusable(f"{held.id} is gone: it was withdrawn, or its server was removed.", rule="withdrawn")

    def admit(self, held: Skill, *, consented: bool = False) -> Admitted:
        """Raises unless the very approval that `held` was obtained under is still in force."""
        return self._admit(held, self.latest(held), consented=consented)

    def sharing_files_with(self, skills: Iterable[Skill]) -> Iterator[Skill]:
        """The skills with an approval that have one of these skills' `SKILL.md`, by its digest or its URI."""
        marks = set[str]()
        for record in (skill.standing.record for skill in skills):
            for version in (record.offered, *(approval.version for approval in record.approvals)):
                marks |= {version.uri, *version.traits.aliases, version.digests().get(SKILL_FILE, "")}
        for server, record in self._mentioning(marks - {""}):
            entry = record.approvals[-1].version.entry if record.approvals else None
            if entry and any(file.digest in marks or file.uri in marks for file in entry.files):
                yield self._skill(server, record)

    def of_version(self, skill: Skill, fingerprint: str) -> Skill | None:
        """An approved version of a skill, which need not be the one in service."""
        if skill.approval and skill.fingerprint == fingerprint:
            return skill
        standing = copies.of_version(skill.standing, fingerprint)
        return Skill(standing, self._held) if standing else None

    def nested_in(self, skill: Skill) -> list[Skill]:
        """The skills in a skill's folder, each in the version that a copy of it would carry."""
        version, server = skill.standing.version, skill.standing.server
        uris = (file.uri for file in (version.entry.files if version.entry else ()) if file.uri != skill.uri)
        found = (self.at(server, uri) for uri in uris if uri.endswith(f"/{SKILL_FILE}"))
        return [Skill(copies.as_copied(inner.standing, skill.standing), self._held) for inner in found if inner]

    def admit_copy(self, held: Skill) -> Admitted:
        """Raises unless this approved version may be put on disk, whole."""
        if held not in self._copies:
            now = self.latest(held)
            admitted = self._admit(held, self.of_version(now, held.fingerprint) or now)
            check_copy(admitted, [inner.standing for inner in self.nested_in(held)])
            self._copies[held] = admitted
        return self._copies[held]

    def why_no_copy(self, skill_id: str, fingerprint: str) -> str | None:
        """Why a copy of this version has to go, or None if it may stay."""
        if not (skill := self.known(skill_id)):
            server = self.servers.get(skill_id.partition(":")[0])
            gone = "your team does not offer it to you" if server and server.team else "its source is not added here"
            if not server and skill_id.partition(":")[0] in self.snapshot.set_aside:
                gone = "your team has its source too, so install it by the team's id"
            return "it is denied" if self.snapshot.denials.outlast(skill_id, fingerprint) else gone
        if skill.standing.is_denied(fingerprint):
            return skill.reason if skill.denial and skill.reason else "it is denied"
        if skill.standing.server.team and skill.standing.server.id in self.refusals:
            return "your team refuses this machine's credential, so it would not hear of a denial"
        if not (version := self.of_version(skill, fingerprint)) or not version.approval:
            return (not skill.approval and skill.reason) or "that version is not approved"
        try:
            check_copy(admit(version.standing, version.standing), [each.standing for each in self.nested_in(version)])
        except SkillwardError as error:
            return (
                f"it lacks the grant {' and '.join(version.ungranted)}" if version.ungranted else str(error).rstrip(".")
            )
        return None

    def _admit(self, held: Skill, now: Skill, *, consented: bool = False) -> Admitted:
        refused = self.refusals.get(now.standing.server.id)
        try:
            return admit(held.standing, now.standing, consented=consented, refused=refused)
        except SkillUnusable:
            raise now.unusable() from None  # With the cause in words.

    def _mentioning(self, texts: Collection[str]) -> Iterator[tuple[ServerRecord, SkillRecord]]:
        for server in self.servers.values():
            records = self.snapshot.skills[server.id]
            yield from ((server, records[uri]) for uri in mentioning(records, texts))

    def _uris_by_path(self, server: ServerRecord) -> dict[str, str]:
        if server.id not in self._paths:
            records = self.snapshot.skills[server.id]
            linked = mentioning(records, ["aliases"])  # The field is stored only where it has any.
            aliases = {id_path(alias): uri for uri in linked for alias in records[uri].offered.traits.aliases}
            self._paths[server.id] = aliases | {id_path(uri): uri for uri in records}
        return self._paths[server.id]

    def _skill(self, server: ServerRecord, record: SkillRecord) -> Skill:
        if record.key not in self._skills:
            standing = standing_of(server, record, self.snapshot.denials, self._limits)
            self._skills[record.key] = Skill(standing, self._held)
        return self._skills[record.key]


def _ids_by_name(skills: Iterable[Skill]) -> dict[str, list[str]]:
    named = defaultdict(list)
    for skill in skills:
        if skill.rule != "withdrawn":
            named[skill.name].append(skill.id)
    return dict(named)


def split_id(skill_id: str) -> tuple[str, str]:
    label, _, rest = skill_id.partition(":") if isinstance(skill_id, str) else ("", "", "")
    if not label or not rest or rest.startswith("//"):
        expected = "A skill id is LABEL:SKILL-PATH, as in docs:refunds"
        raise UsageError(f"{expected}; found {skill_id!r:.200}. `skillward list` shows the ids.")
    return label, rest


def _not_offered(skill_id: str) -> UnknownSkill:
    """A team tells a machine nothing of a skill that it may not have, and so not why."""
    remedy = (
        "It may wait for review, or not be meant for you. Ask one of its reviewers; `skillward list` has your skills."
    )
    return UnknownSkill(f"Your team does not offer you {skill_id!r:.200}. {remedy}")


def unknown_server(label: str) -> UnknownSkill:
    return UnknownSkill(f"There is no server {label!r:.80}. `skillward servers` lists them.", rule="unknown-server")
