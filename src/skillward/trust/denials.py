"""Which denials touch a version. A denial binds to the id and to the content, and outlives the server's label."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from urllib.parse import unquote

from skillward.skill.entry import digest_json
from skillward.skill.uri import SKILL_FILE, root_of
from skillward.trust.records import Denial, Version


class Denials:
    def __init__(self, denials: Iterable[Denial] = ()) -> None:
        self.by_id = {denial.id: denial for denial in denials}
        self._marked: dict[Hashable, list[Denial]] = defaultdict(list)
        self._above: set[tuple[str, str]] = set()  # The folders that hold a denied skill, each with its label.
        for denial in self.by_id.values():
            label, version = denial.label, denial.version
            marks = [("content", _content(version)), *_likenesses(label, version)] if version.digests() else []
            if denial.binds_id:
                folder = unquote(root_of(version.uri))
                marks += [("id", label, version.uri), ("place", label, folder)]
                self._above.update((label, above) for above in _folders_above(folder))
            for mark in marks:
                self._marked[mark].append(denial)
        self.know_bodies = any(denial.version.traits.body for denial in self.by_id.values())

    def of_id(self, label: str, offered: Version) -> list[Denial]:
        """Those that refuse this skill, under any of its paths, whatever its content has become."""
        return self._find(("id", label, uri) for uri in (offered.uri, *offered.traits.aliases))

    def of_content(self, version: Version) -> list[Denial]:
        """Those of the very same files, under any path, label or ref."""
        if version.rule or not self._find(("skill file", digest) for digest in _skill_file(version)):
            return []
        return self._find([("content", _content(version))])

    def resembled_by(self, label: str, version: Version) -> list[Denial]:
        """Those with the same body or in the same folder. Where a body is unknown, the manifests have to tell."""
        if not self.by_id or version.rule:
            return []
        return [
            denial
            for mark in _likenesses(label, version)
            for denial in self._marked.get(mark, ())
            if mark[0] != "outline" or not (version.traits.body and denial.version.traits.body)
        ]

    def inside(self, label: str, version: Version) -> Denial | None:
        """A denied skill whose files this one would deliver as its own supporting files."""
        if not self.by_id or not (entry := version.entry):
            return None
        root = unquote(entry.root)
        copies = self._find(("skill file", file.digest) for file in entry.files if file.uri != entry.uri)
        if not copies and (label, root) not in self._above:  # As for nearly every skill, so it must be quick.
            return None
        files = version.digests()
        for path, digest in files.items():
            for denial in self._find(("place", label, f"{root}/{folder}") for folder in _folders_above(path)):
                return denial
            folder, _, name = path.rpartition("/")
            for denial in self._find([("skill file", digest)]) if folder and name.lower() == "skill.md" else ():
                others = ((other, its) for other, its in denial.version.digests().items() if other != SKILL_FILE)
                if denial.binds_id or all(files.get(f"{folder}/{other}") == its for other, its in others):
                    return denial
        return None

    def _find(self, marks: Iterable[Hashable]) -> list[Denial]:
        return [denial for mark in marks for denial in self._marked.get(mark, ())] if self.by_id else []


def _content(version: Version) -> str:
    return digest_json(version.digests())


def _skill_file(version: Version) -> Iterator[str]:
    return (file.digest for file in (version.entry.files if version.entry else ()) if file.uri == version.uri)


def _likenesses(label: str, version: Version) -> Iterator[tuple[str, ...]]:
    yield from (("skill file", digest) for digest in _skill_file(version))
    if version.traits.body:
        yield "body", version.traits.body
    if version.traits.folder is not None:
        yield "folder", label, version.traits.folder
    if (entry := version.entry) and (files := entry.by_path()):
        # All that a manifest keeps when only the name is edited.
        size = files.pop(SKILL_FILE).size - len(entry.name)
        digests = {path: file.digest for path, file in files.items()}
        yield "outline", digest_json([entry.frontmatter | {"name": None}, size, digests])


def _folders_above(path: str) -> Iterator[str]:
    return (path[:index] for index, character in enumerate(path) if character == "/")
