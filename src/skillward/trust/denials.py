"""Which denials touch a version. A denial binds to the id and to the content, and outlives the server's label."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

from skillward.skill.entry import digest_json
from skillward.skill.uri import SKILL_FILE, id_path, root_of
from skillward.trust.records import Denial, SkillRecord, Version

Mark = tuple[str, ...]
"""Something that a denial is found by: a kind, and its values."""


class Denials:
    def __init__(self, denials: Iterable[Denial] = ()) -> None:
        self.by_id = {denial.id: denial for denial in denials}
        self.know_bodies = any(denial.version.traits.body for denial in self.by_id.values())
        self._marked: dict[Mark, list[Denial]] = defaultdict(list)
        for denial in self.by_id.values():
            for mark in set(_marks(denial)):
                self._marked[mark].append(denial)

    def of_id(self, label: str, offered: Version) -> list[Denial]:
        """Those that refuse this skill, under any of its paths, whatever its content has become."""
        return self._find([("id", label, uri) for uri in _uris(offered)])

    def of_fingerprint(self, fingerprint: str) -> list[Denial]:
        return self._find([("fingerprint", fingerprint)])

    def outlast(self, skill_id: str, fingerprint: str) -> bool:
        """Whether one stops a skill whose server has been removed."""
        label, _, path = skill_id.partition(":")
        return bool(self._find([("path", label, path), ("fingerprint", fingerprint)]))

    def of_content(self, version: Version) -> list[Denial]:
        """Those of the very same files, under any path, label or ref."""
        if version.rule or not self._find(_skill_file(version)):  # As for nearly every skill, so it must be quick.
            return []
        return self._find([("content", content_digest(version))])

    def of_skill_file(self, version: Version) -> list[Denial]:
        """Those still in force whose `SKILL.md` this has, whatever lies beside it."""
        return [denial for denial in self._find(_skill_file(version)) if denial.binds_id] or self.of_content(version)

    def resembled_by(self, label: str, version: Version, *, unlike: Version | None = None) -> list[Denial]:
        """Those with the same body or in the same folder, once for each likeness that `unlike` does not share."""
        if not self.by_id or version.rule:
            return []
        shared = set(_likenesses(label, unlike)) if unlike else ()
        return [
            denial
            for mark in _likenesses(label, version)
            if mark not in shared
            for denial in self._marked.get(mark, ())
            # The manifests have to tell only where a body is unknown.
            if mark[0] != "outline" or not (version.traits.body and denial.version.traits.body)
        ]

    def inside(self, label: str, version: Version) -> Denial | None:
        """A denied skill whose files this one would deliver as its own supporting files."""
        if not self.by_id or not (entry := version.entry):
            return None
        for denial in self._find([("below", label, unquote(entry.root))]):
            folders = _folders(denial)
            if any(unquote(file.uri).startswith(folders) for file in entry.files):
                return denial
        for file in entry.files:
            mark = "skill file", file.digest
            # A copy of its own `SKILL.md` adds nothing to what is decided about that.
            if mark not in self._marked or mark in _skill_file(version):
                continue
            for denial in self._marked[mark]:
                if denial.binds_id or _has_files_beside(version, file.uri, denial.version):
                    return denial
        return None

    def differing_from(self, other: "Denials") -> Callable[[SkillRecord], bool]:
        """A quick test, which is False only for a skill that these denials and the others stop alike."""
        changed = [
            denial
            for ours, theirs in ((self, other), (other, self))
            for denial in (ours.by_id.values() if self is not other else ())
            if theirs.by_id.get(denial.id) != denial
        ]
        if not changed or not all(_skill_file(denial.version) and not denial.content for denial in changed):
            return lambda record: bool(changed)
        marks = {mark for denial in changed for mark in _marks(denial)}
        uris, above, digests = ({m[-1] for m in marks if m[0] == kind} for kind in ("id", "below", "skill file"))

        def differs(record: SkillRecord) -> bool:
            offered = record.offered
            if (
                offered.uri in uris
                or not uris.isdisjoint(offered.traits.aliases)
                or unquote(root_of(offered.uri)) in above
            ):
                return True
            for version in (offered, *[approval.version for approval in record.approvals]):
                for file in version.entry.files if version.entry else ():
                    if file.digest in digests:
                        return True
            return False

        return differs

    def _find(self, marks: Iterable[Mark]) -> list[Denial]:
        found = {}
        for mark in marks if self.by_id else ():  # Plain loops, since this runs for every skill after each decision.
            for denial in self._marked.get(mark, ()):
                found[denial.id] = denial
        return [*found.values()]


def content_digest(version: Version) -> str:
    """The same for the same files, wherever they lie."""
    return digest_json(version.digests())


def folders_above(path: str) -> Iterator[str]:
    return (path[:index] for index, character in enumerate(path) if character == "/")


def _marks(denial: Denial) -> Iterator[Mark]:
    label, version = denial.label, denial.version
    yield "fingerprint", version.fingerprint
    yield "content", denial.content or content_digest(version)
    yield from _likenesses(label, version)
    if denial.binds_id:
        yield from (("id", label, uri) for uri in _uris(version))
        yield from (("path", label, id_path(uri)) for uri in _uris(version))
        yield from (("below", label, above) for folder in _folders(denial) for above in folders_above(folder[:-1]))


def _uris(version: Version) -> tuple[str, ...]:
    return version.uri, *version.traits.aliases


def _folders(denial: Denial) -> tuple[str, ...]:
    """What the decoded URIs of its files start with."""
    return tuple(unquote(root_of(uri)) + "/" for uri in _uris(denial.version))


def _has_files_beside(outer: Version, uri: str, denied: Version) -> bool:
    """Whether the supporting files of `denied` lie in `outer`, beside the file at `uri`."""
    folder = unquote(uri[len(root_of(outer.uri)) + 1 : uri.rindex("/") + 1])
    wanted = {folder + path: digest for path, digest in denied.digests().items() if path != SKILL_FILE}
    return wanted.items() <= outer.digests().items()


def _skill_file(version: Version) -> list[Mark]:
    files = version.entry.files if version.entry else ()
    return [("skill file", file.digest) for file in files if file.uri == version.uri]


def _likenesses(label: str, version: Version) -> Iterator[Mark]:
    yield from _skill_file(version)
    if version.traits.body:
        yield "body", version.traits.body
    if version.traits.folder is not None:
        yield "folder", label, version.traits.folder
    if (entry := version.entry) and (files := entry.by_path()):
        # All that a manifest keeps when only the name is edited.
        size = files.pop(SKILL_FILE).size - len(entry.name)
        digests = {path: file.digest for path, file in files.items()}
        yield "outline", digest_json([entry.frontmatter | {"name": None}, size, digests])
