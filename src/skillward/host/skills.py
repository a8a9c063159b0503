"""Skills as people and programs see them: each stored row with its id, status and reason."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote

from skillward.errors import ApprovalNeeded, SkillUnusable, SkillwardError, UnknownSkill, UsageError
from skillward.skill.entry import Entry
from skillward.skill.inert import as_text
from skillward.skill.uri import SKILL_FILE, root_of, skill_path
from skillward.store.cache import ByteCache
from skillward.store.snapshot import ServerRow, SkillRow, Snapshot
from skillward.trust import tools
from skillward.trust.approval import Approval, Seen, ToolChoice
from skillward.trust.grants import Grant, asked
from skillward.trust.status import Status, status_of
from skillward.trust.versions import WITHDRAWN

REPLACED = "approval-replaced"
_SKILL_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://.+/SKILL\.md")


class Skill:
    """One skill at one moment. Unless it is approved, its text is for people and must not reach a model."""

    def __init__(self, origin: ServerRow, row: SkillRow, denied_inside: str | None, cache: ByteCache) -> None:
        self.origin, self.row = origin, row
        self.server = origin.label
        self.uri = row.version.uri
        self.id = f"{origin.label}:{_path(self.uri)}"
        self.fingerprint = row.version.fingerprint
        self.rule = row.version.rule or ("nested-denied" if denied_inside else None)
        """Why it is unusable, if it is."""
        self.status: Status = status_of(row.decision, usable=not self.rule)
        self.approval: Approval | None = row.approval if self.status == "approved" else None
        self._denied_inside, self._cache = denied_inside, cache

    def __repr__(self) -> str:
        return f"<Skill {self.id!r} {self.status}>"

    @property
    def entry(self) -> Entry:
        if self.row.version.entry is None:
            raise self.unusable()
        return self.row.version.entry

    @property
    def name(self) -> str:
        return self.entry.name if self.row.version.entry else root_of(self.uri).rpartition("/")[2]

    @property
    def description(self) -> str:
        return self.entry.description if self.row.version.entry else ""

    @property
    def grants(self) -> tuple[Grant, ...]:
        return self.approval.grants if self.approval else ()

    @property
    def ungranted(self) -> list[Grant]:
        """What its entry asks for and has not been granted. A gateway then offers it only through `load_skill`."""
        return [grant for grant in asked(self.entry) if grant not in self.grants] if self.row.version.entry else []

    @property
    def seen(self) -> Seen:
        """This very version, tools included, to pass to `Host.approve`."""
        return Seen(self.id, self.fingerprint, self.origin.toolset, denied=self.status == "denied")

    @property
    def tool_choice(self) -> ToolChoice:
        """What the next approval binds unless it says otherwise. A reviewer's list outlasts an edit; "all" does not."""
        last = self.row.approval
        return last.tools if last and (self.approval or last.tools != "all") else "default"

    @property
    def waiting(self) -> bool:
        return self.status in ("pending", "changed") or bool(self.withheld_tools)

    @property
    def reason(self) -> str | None:
        if self.status == "changed":
            return "it has changed since it was approved"
        if self.status == "unusable":
            return self.row.version.problem or f"it contains the denied skill {self._denied_inside}"
        return f"tools withheld until reviewed: {' '.join(self.withheld_tools)}" if self.withheld_tools else None

    @cached_property
    def withheld_tools(self) -> list[str]:
        """Tools that are new or changed since the approval. Until `SKILL.md` is cached, any may be among them."""
        if not self.approval or self.approval.toolset == self.origin.toolset:
            return []
        cached = self._cache.get(self.origin, self.row.key, self.entry.by_path()[SKILL_FILE])
        return self.binding(as_text(cached) if cached else None).withheld

    def binding(self, skill_text: str | None) -> tools.Binding:
        if not self.approval:
            return tools.Binding({}, [])
        current = self.origin.toolsets[self.origin.toolset]
        names = tools.wanted(self.entry, self.approval.tools, skill_text, current)
        return tools.bind(names, pinned=self.origin.toolsets.get(self.approval.toolset, {}), current=current)

    def unusable(self) -> SkillUnusable:
        message = f"{self.id} is unusable ({self.rule}). `skillward list {self.server}` tells why."
        return SkillUnusable(message, rule=self.rule, detail=self.reason or "")

    def refusal(self) -> SkillwardError:
        """Why a skill that is not approved cannot be loaded."""
        if self.status == "unusable":
            return self.unusable()
        why = {"changed": "has changed since it was approved", "denied": "was denied"}.get(
            self.status, "is not approved"
        )
        return ApprovalNeeded(
            f"{self.id} {why}. A reviewer can start with `skillward show {self.id}`.", rule=self.status
        )


class Registry:
    """Look-ups over one snapshot."""

    def __init__(self, snapshot: Snapshot, cache: ByteCache) -> None:
        self.snapshot = snapshot
        self.servers = {server.label: server for server in snapshot.servers.values()}
        self._cache = cache
        self._skills: dict[str, Skill] = {}
        self._paths: dict[str, dict[str, str]] = {}
        self._names: dict[str, dict[str, list[str]]] = {}
        self._denied: dict[str, tuple[dict[str, str], set[str]]] = {}

    def server(self, label: str) -> ServerRow:
        if label not in self.servers:
            raise unknown_server(label)
        return self.servers[label]

    def skills(self, label: str | None = None) -> Iterator[Skill]:
        for server in self.servers.values() if label is None else [self.server(label)]:
            rows = self.snapshot.skills[server.id]
            yield from (self._skill(server, rows[uri]) for uri in sorted(rows))

    @cached_property
    def ids_by_name(self) -> dict[str, list[str]]:
        named = defaultdict(list)
        for skill in self.skills():
            if skill.rule != WITHDRAWN:
                named[skill.name].append(skill.id)
        return dict(named)

    def at(self, server: ServerRow, uri: str) -> Skill | None:
        row = self.snapshot.skills.get(server.id, {}).get(uri)
        return self._skill(self.snapshot.servers[server.id], row) if row else None

    def at_path(self, server: ServerRow, path: str) -> Skill | None:
        if path.startswith("~"):
            return self.at(server, self._uris_by_path(server).get(path, ""))
        uri = f"skill://{path}/{SKILL_FILE}"  # The only one that can have this path, so the others are not looked at.
        return self.at(server, uri) if _path(uri) == path else None

    def find(self, skill_id: str) -> Skill | None:
        """By `LABEL:PATH`, `LABEL:URI`, or `LABEL:NAME` where no path matches and one skill has that name."""
        label, rest = split_id(skill_id)
        server = self.server(label)
        if skill := self.at_path(server, rest) or self.at(server, rest):
            return skill
        if server.id not in self._names:
            names = defaultdict(list)
            for path in sorted(self._uris_by_path(server)):
                names[path.rpartition("/")[2]].append(path)
            self._names[server.id] = names
        named = self._names[server.id].get(rest, [])
        if len(named) > 1:
            choices = ", ".join(f"{label}:{path}" for path in named[:10])
            message = f"{len(named)} skills of {label} are named {rest}. Give a full id from `skillward list {label}`."
            raise UsageError(message, rule="ambiguous", detail=choices)
        return self.at_path(server, named[0]) if named else None

    def get(self, skill_id: str) -> Skill:
        if skill := self.find(skill_id):
            return skill
        raise UnknownSkill(f"There is no skill {skill_id!r:.200}. `skillward list` shows the ids.")

    def latest(self, held: Skill) -> Skill:
        """The skill at the same server and URI as `held`."""
        if skill := self.at(held.origin, held.uri):
            return skill
        raise SkillUnusable(f"{held.id} is gone: it was withdrawn, or its server was removed.", rule=WITHDRAWN)

    def admit(self, held: Skill) -> Skill:
        """The latest state of `held`, if the very approval that it was held under is still in force."""
        skill = self.latest(held)
        if not skill.approval:
            raise skill.refusal()
        if not held.approval or skill.approval.token != held.approval.token:
            raise ApprovalNeeded(f"The approval of {skill.id} was replaced. Load it again.", rule=REPLACED)
        return skill

    def _uris_by_path(self, server: ServerRow) -> dict[str, str]:
        if server.id not in self._paths:
            self._paths[server.id] = {_path(uri): uri for uri in self.snapshot.skills[server.id]}
        return self._paths[server.id]

    def _skill(self, server: ServerRow, row: SkillRow) -> Skill:
        if row.key not in self._skills:
            self._skills[row.key] = Skill(server, row, self._denied_inside(server, row), self._cache)
        return self._skills[row.key]

    def _denied_inside(self, server: ServerRow, row: SkillRow) -> str | None:
        """A denied skill whose files this one would deliver as its own supporting files."""
        if server.id not in self._denied:
            marks = dict(_denial_marks(server, self.snapshot.skills[server.id]))
            self._denied[server.id] = marks, {mark[:i] for mark in marks for i, char in enumerate(mark) if char == "/"}
        (marks, above), entry = self._denied[server.id], row.version.entry
        if not marks or not entry:
            return None
        root = unquote(entry.root)
        if root not in above and marks.keys().isdisjoint([file.digest for file in entry.files]):
            return None  # As for nearly every skill, so it must be quick.
        for path, file in entry.by_path().items():
            folders = (f"{root}/{path[:index]}" for index, character in enumerate(path) if character == "/")
            copies = [file.digest] if path.lower().endswith("/skill.md") else []
            if mark := next((mark for mark in (*folders, *copies) if mark in marks), None):
                return marks[mark]
        return None


def split_id(skill_id: str) -> tuple[str, str]:
    label, _, rest = skill_id.partition(":")
    if not label or not rest or rest.startswith("//"):
        raise UsageError(f"A skill id is LABEL:SKILL-PATH, as in docs:refunds; found {skill_id!r:.200}.")
    return label, rest


def unknown_server(label: str) -> UnknownSkill:
    return UnknownSkill(f"There is no server {label!r:.80}. `skillward servers` lists them.", rule="unknown-server")


def _path(uri: str) -> str:
    """No skill path starts with `~/`, so a malformed URI cannot take another skill's id."""
    return skill_path(uri) if _SKILL_URI.fullmatch(uri) else f"~/{uri}"


def _denial_marks(server: ServerRow, rows: dict[str, SkillRow]) -> Iterator[tuple[str, str]]:
    """Each denied skill's folder, and the digest of its `SKILL.md` for a parent that holds it under another name."""
    for uri, row in rows.items():
        if row.decision == "denied":
            skill_id = f"{server.label}:{_path(uri)}"
            yield unquote(root_of(uri)), skill_id
            files = row.version.entry.files if row.version.entry else ()
            yield from ((file.digest, skill_id) for file in files if file.uri == uri)
