"""One file or tool definition beside its approved form."""

from dataclasses import dataclass
from functools import cached_property

from skillward.errors import SkillwardError
from skillward.review import diff
from skillward.skill.inert import as_text, legible
from skillward.trust.records import Tool


@dataclass(frozen=True)
class FileReview:
    path: str
    size: int
    change: diff.Change
    """Against the last approved version; "same" if there is none."""
    data: bytes | None
    """None if the file was removed, or could not be read and verified."""
    approved: bytes | None
    """The approved bytes of a changed or removed file, if the store holds them."""
    failure: SkillwardError | None = None

    @cached_property
    def text(self) -> str | None:
        return None if self.data is None else as_text(self.data)

    @cached_property
    def legible(self) -> str | None:
        """`text`, or else text in another encoding with its odd bytes spelled out."""
        return None if self.data is None else legible(self.data)

    @cached_property
    def hunks(self) -> list[diff.Hunk]:
        """Without approved bytes to compare with, the whole file counts as new."""
        if self.change == "same" or self.failure or (self.data is not None and self.legible is None):
            return []
        return diff.hunks(legible(self.approved or b"") or "", self.legible or "")


@dataclass(frozen=True)
class ToolReview:
    name: str
    definition: Tool | None
    approved: Tool | None
    change: diff.Change

    @cached_property
    def hunks(self) -> list[diff.Hunk]:
        return [] if self.change == "same" else diff.hunks(*map(diff.tool_text, (self.approved, self.definition)))
