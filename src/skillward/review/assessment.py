"""What the notes say of one version, in the few words that a list needs, and which updates make the same change."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from skillward.limits import LIMITS
from skillward.review import diff
from skillward.review.changes import FileReview, ToolReview
from skillward.review.notes import Note, Risk, risk_of, skill_notes
from skillward.skill.entry import digest_json, digest_of

Examine = Callable[[Mapping[str, bytes], Mapping[str, bytes] | None], list[Note]]

_TOOL = "/tool "
_ORDER: tuple[Risk | None, ...] = ("high", None, "low", "none")  # What nobody has read may hold anything.


class Assessment(NamedTuple):
    """Of the version that a reviewer would decide on. For an update it covers only what was not accepted before."""

    risk: Risk | None = None
    """None until its files have been read."""
    kinds: tuple[str, ...] = ()
    """Of its high notes."""
    change: str = ""
    """Equal for updates that change the same lines of the same files. Empty for any other version."""

    @property
    def rank(self) -> int:
        """To sort by, the riskiest first."""
        return _ORDER.index(self.risk)

    def with_scanner(self, other: "Assessment") -> "Assessment":
        """A scanner can raise the risk, and never lower it."""
        return self._replace(risk=min(self, other, key=lambda each: each.rank).risk, kinds=self.kinds + other.kinds)


def assess(notes: Sequence[Note], change: str = "") -> Assessment:
    kinds = dict.fromkeys(note.kind for note in notes if note.level == "high" and not note.accepted)
    return Assessment(risk_of(notes), tuple(kinds), change)


def notes_on(
    files: Sequence[FileReview], tools: Sequence[ToolReview], *, is_update: bool, examine: Examine = skill_notes
) -> list[Note]:
    """In an update, those that the approved version had too are marked as accepted."""
    texts = {file.path: file.data for file in files if file.data is not None}
    before = {file.path: file.data if file.change == "same" else file.approved for file in files}
    for tool in tools:
        # No file has such a path, so a skill cannot put a tool's definition out of the rules' sight.
        texts[place := f"{_TOOL}{tool.name}"] = diff.tool_text(tool.definition).encode(errors="replace")
        before[place] = diff.tool_text(tool.approved).encode(errors="replace")
    approved = {path: data for path, data in before.items() if data is not None} if is_update else None
    return [
        note._replace(path=note.path[1:], line=None) if note.path.startswith(_TOOL) else note
        for note in examine(texts, approved)
    ]


def in_order(notes: Iterable[Note]) -> list[Note]:
    """What is new and high comes first."""
    return sorted(dict.fromkeys(notes), key=lambda note: (note.accepted, note.level != "high"))


def change_of(files: Sequence[FileReview], tools: Sequence[ToolReview]) -> str:
    """A digest of all that a diff shows but its context and line numbers. Empty if no diff could show it all."""
    changed = sorted((file for file in files if file.change != "same"), key=lambda file: file.path)
    if not changed or any(file.failure or (file.change != "added" and file.approved is None) for file in changed):
        return ""
    definitions = [(tool.name, tool.approved, tool.definition) for tool in tools if tool.change != "same"]
    return digest_json([[(file.path, file.change, _edits(file)) for file in changed], definitions])


def in_other_places(versions: Sequence[Sequence[FileReview]]) -> list[list[FileReview]]:
    """For each update of one change, its files whose surrounding lines no earlier one has. The first has all its own.

    A line means one thing under "Never" and another under "Always", so a reviewer is shown each such place once.
    """
    known, found = set[tuple[str, ...]](), []
    for files in versions:
        places = {(f.path, *(line.text for hunk in f.hunks for line in hunk)): f for f in files if f.change != "same"}
        found.append([file for place, file in places.items() if place not in known])
        known.update(places)
    return found


def search_text(heading: str, skill_file: bytes) -> str:
    """Each word once, which is all that a search for parts of words needs."""
    text = f"{heading} {skill_file[: LIMITS.searched_body_chars].decode(errors='replace')}".replace("\0", " ")
    return " ".join(dict.fromkeys(searchable(text).split()))


def searchable(text: str) -> str:
    """The same for each way to write a letter, such as `é` in two parts or a letter of full width."""
    return unicodedata.normalize("NFKC", text).casefold()


def _edits(file: FileReview) -> object:
    """Where lines do not tell the whole change, as with line endings or a binary, only the same bytes are the same."""
    old, new = file.approved or b"", file.data or b""
    is_plain = file.hunks and (file.data is None or file.text is not None) and _endings(old) == _endings(new)
    if not is_plain:
        return digest_of(old), digest_of(new)
    return [[line.mark + line.text for line in hunk if line.mark != " "] for hunk in file.hunks]


def _endings(data: bytes) -> tuple[bool, bool]:
    return b"\r\n" in data, data.count(b"\r\n") == data.count(b"\n")
