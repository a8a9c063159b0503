"""The lockfile's format. The same approvals always give the same bytes; reading checks the file against itself."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.skill.documents import check_json_size
from skillward.skill.entry import Entry, EntryError, File, check_entry, fingerprint
from skillward.skill.inert import HIDDEN
from skillward.skill.rules import NAME_GRAMMAR, is_name
from skillward.skill.uri import UriError, name_of, skill_path
from skillward.source import Source
from skillward.sources.agents import AGENTS
from skillward.system import replace_file, saved_text
from skillward.trust import versions
from skillward.trust.grants import GRANTS
from skillward.trust.records import Grant, ToolChoice, Version

FORMAT = 2
Digest = Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]

_CONFLICT = re.compile(r"([<=>])(?<![^\n].)\1{6}")  # At the start of a line.
_FILE = re.compile(r'\{\n +("uri": .*),\n +("digest": .*),\n +("size": \d+)\n +\}')


class LockfileError(SkillwardError):
    rule: Rule = "lockfile"


class LockedSkill(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    uri: str
    fingerprint: Digest
    commit: Annotated[str, msgspec.Meta(pattern=r"^(?:[0-9a-f]{40}|[0-9a-f]{64})\Z")] | None = None
    """One at which its repository had this version."""
    archive: Digest | None = None
    """Of the download that had this version."""
    agents: tuple[str, ...] = ()
    """Those for which the project installs it. Without any it is only approved."""
    also_as: tuple[str, ...] = ()
    """Other names for its folder, by which its siblings link to it."""
    grants: tuple[Grant, ...]
    tools: ToolChoice
    pins: dict[str, Digest]
    """The digest of each bound tool's definition."""
    index_description: str | None = None
    frontmatter: dict[str, Any]
    resources: tuple[File, ...]

    @property
    def name(self) -> str:
        return str(self.frontmatter["name"])

    def version(self) -> Version:
        return Version(self.uri, self.fingerprint, Entry(self.uri, self.frontmatter, self.resources))


class LockedDenial(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(pattern=r"^[\w-]{1,80}\Z")]
    """The same on every machine, so that a later approval can name what it overturns."""
    uri: str
    reason: Annotated[str, msgspec.Meta(max_length=LIMITS.reason_chars)] = ""
    frontmatter: dict[str, Any] = {}
    resources: tuple[File, ...] = ()
    """Empty if the skill's content was not known. Then only its id is denied."""

    def version(self) -> Version:
        entry = Entry(self.uri, self.frontmatter, self.resources)
        return Version(self.uri, fingerprint(entry), entry) if self.resources else versions.withdrawn(self.uri, None)


class LockedServer(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    source: Source
    """In the form of `lock_sources.portable`."""
    skills: dict[str, LockedSkill]
    """By skill path."""
    on_change: Literal["keep", "stop"] | None = None
    """Set where it is not the usual one for this kind of source."""
    denials: dict[str, tuple[LockedDenial, ...]] = {}
    """By skill path."""


class Lockfile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: int
    servers: dict[str, LockedServer]


def render(value: object) -> str:
    """Indented JSON with one line for each file, in which a reviewer sees hidden characters as escapes."""
    text = _FILE.sub(r"{\1, \2, \3}", msgspec.json.format(msgspec.json.encode(value)).decode())
    return HIDDEN.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", "\\u007f"), text) + "\n"


def in_order(servers: Mapping[str, LockedServer]) -> Lockfile:
    ordered = {
        label: replace(server, skills=dict(sorted(server.skills.items())), denials=dict(sorted(server.denials.items())))
        for label, server in sorted(servers.items())
    }
    return Lockfile(FORMAT, ordered)


def write(path: Path, lockfile: Lockfile) -> None:
    replace_file(path, render(lockfile).encode())


def read_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():  # A clone can hold a symlink to a terminal, which would never end.
        raise LockfileError(f"{path} is not a plain file. Remove it, or restore it from git.")
    try:
        with path.open("rb") as stream:
            return stream.read(LIMITS.document_bytes + 1)
    except FileNotFoundError:
        raise LockfileError(f"There is no {path}. `skillward lock` writes it.") from None


def read(path: Path) -> Lockfile:
    data = read_bytes(path)
    try:
        return parse(data)
    except (ValueError, RecursionError) as error:
        remedy = "Restore it from git" + (
            "." if is_irreplaceable(data) else ", or write it anew with `skillward lock --yes`."
        )
        if b"\n<<<<<<<" in data:
            remedy = "`skillward lock --merge` keeps what both sides have."
        raise LockfileError(f"{path} cannot be used: {str(error)[:400]}. {remedy}") from None


def is_irreplaceable(data: bytes) -> bool:
    """Whether a file, even a damaged one, has installs or denials, which one machine cannot write anew."""
    data = data.replace(b"\0", b"")  # It may be UTF-16.
    return b'"agents": [' in data or b'"denials": {' in data


def parse(data: bytes) -> Lockfile:
    text = saved_text(check_json_size(data))
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise ValueError(f"line {line} has an unresolved merge conflict")
    raw = json.loads(text, object_pairs_hook=_without_repeats)
    if isinstance(raw, dict) and type(found := raw.get("format")) is int and found > FORMAT:
        raise LockfileError(f"The lockfile has format {found}, and this Skillward knows {FORMAT}. Upgrade Skillward.")
    lockfile = msgspec.convert(raw, Lockfile)
    msgspec.json.encode(lockfile)  # Raises for half a surrogate pair, which nothing could store or print.
    if lockfile.format < 1:
        raise ValueError(f"there is no format {lockfile.format}")
    for label, server in lockfile.servers.items():
        if not is_name(label):
            raise ValueError(f"a label has {NAME_GRAMMAR}; found {label!r:.80}")
        for path, skill in server.skills.items():
            _check_skill(f"{label}:{path}", path, skill)
        for path, denials in server.denials.items():
            for denial in denials:
                _check_entry(f"the denial of {label}:{path}", path, denial)
    return lockfile


def _check_entry(subject: str, path: str, locked: LockedSkill | LockedDenial) -> Entry:
    entry = Entry(locked.uri, locked.frontmatter, locked.resources)
    try:
        if locked.resources or isinstance(locked, LockedSkill):
            check_entry(entry)
        else:
            name_of(locked.uri)
    except (EntryError, UriError) as error:
        raise ValueError(f"in {subject}, {error}") from None
    if skill_path(locked.uri) != path:
        raise ValueError(f"{subject} has the URI of another skill, {locked.uri}")
    return entry


def _check_skill(skill_id: str, path: str, skill: LockedSkill) -> None:
    """A reviewer reads the manifest, while the fingerprint is what gets approved. So the two must agree."""
    entry = _check_entry(skill_id, path, skill)
    if (found := fingerprint(entry, index_description=skill.index_description)) != skill.fingerprint:
        raise ValueError(f"the manifest of {skill_id} gives {found}, and not its fingerprint")
    if skill.grants != tuple(grant for grant in GRANTS if grant in skill.grants):
        raise ValueError(f"the grants of {skill_id} are repeated or out of order")
    if unknown := set(skill.agents) - AGENTS.keys():
        raise ValueError(f"{skill_id} is for the agent {min(unknown)!r:.60}, which this Skillward does not know")
    if any(not re.fullmatch(r"\w(?:[\w. -]{0,126}\w)?", name) for name in skill.also_as):
        raise ValueError(f"{skill_id} has a second name that cannot be a folder's")
    if isinstance(skill.tools, tuple) and list(skill.tools) != sorted(skill.pins):
        raise ValueError(f"the tools of {skill_id} are not those that it pins, in order of name")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {key!r:.80} appears twice, as after a bad merge")
    return found
