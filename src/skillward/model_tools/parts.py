"""Long text in parts. Clients cut a result by its bytes, and some do so after writing it as JSON."""

from functools import lru_cache
from typing import NamedTuple

import msgspec

from skillward.errors import UsageError
from skillward.skill import frontmatter
from skillward.skill.origin import escaped
from skillward.skill.rules import DECLARATION_KEY

_HEAVIEST_CHAR = 6  # A control character in JSON.


class Part(NamedTuple):
    text: str
    number: int
    total: int

    def sequel(self, advice: str) -> str:
        """A sentence on how to get the next part. Empty for the last."""
        return f"This is part {self.number} of {self.total}. {advice}" if self.number < self.total else ""


def weight(text: str) -> int:
    """The bytes that `text` takes inside an origin tag inside a JSON string."""
    return len(msgspec.json.encode(escaped(text))) - 2


def fits(text: str, size: int) -> bool:
    return len(text) * _HEAVIEST_CHAR <= size or (len(text) <= size and weight(text) <= size)


def part_of(text: str, number: int, size: int) -> Part:
    """No part weighs more than `size`. One ends with a line, unless that would waste over a quarter of it."""
    cuts = [0, len(text)] if fits(text, size) else [0]
    while (start := cuts[-1]) < len(text):
        length = min(size, len(text) - start)
        while length > 1 and (heavy := weight(text[start : start + length])) > size:
            length = max(1, length * size // heavy)
        end = start + length
        cuts.append(end if end == len(text) else text.rfind("\n", end - length // 4, end) + 1 or end)
    if number >= len(cuts):
        raise UsageError(f"There is no part {number}: the last is {len(cuts) - 1}.")
    return Part(text[cuts[number - 1] : cuts[number]], number, len(cuts) - 1)


def first_part(skill_text: str, size: int) -> Part:
    """What a load gives. A long `SKILL.md` is cut as any file is, so that reading the file continues it."""
    return Part(_instructions(skill_text), 1, 1) if fits(skill_text, size) else part_of(skill_text, 1, size)


@lru_cache(maxsize=256)  # Parsing YAML would be most of the cost of a load.
def _instructions(skill_text: str) -> str:
    """`SKILL.md` without the frontmatter that the list of skills and the list of tools have already told."""
    try:
        fields = frontmatter.parse(skill_text.encode())
    except frontmatter.FrontmatterError:  # Written anew without an ungranted field, it can outgrow YAML's limits.
        return skill_text
    if isinstance(metadata := fields.get("metadata"), dict):
        fields["metadata"] = {key: value for key, value in metadata.items() if key != DECLARATION_KEY}
    kept = {key: value for key, value in fields.items() if key not in ("name", "description") and value != {}}
    shorter = (frontmatter.render(kept) if kept else "") + frontmatter.split(skill_text).body.lstrip("\r\n")
    return shorter if shorter.strip() and len(shorter) < len(skill_text) else skill_text
