"""Generated skills of five files each: an 8 KB `SKILL.md` and four of 2 KB. No two files are alike.

The shares of frontmatter styles, and of files with characters outside ASCII, are those of the skills in `prose.py`.
"""

import hashlib
import random
import re
import textwrap
from bisect import bisect_right
from collections.abc import Collection, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from benchmarks.calls import Call
from benchmarks.prose import ENGLISH, LANGUAGES, Language, Marks, Writer
from skillward.skill.repair import repair

SIZES = {"SKILL.md": 8192} | dict.fromkeys(("references/a.md", "references/b.md", "assets/form.txt", "notes.md"), 2048)

_MARKS = {Marks.NONE: 27, Marks.TYPOGRAPHIC: 67, Marks.EMOJI: 6}
_STYLES = {"single": 38, "plain": 33, "folded": 18, "double": 10, "literal": 1}
_FIELDS = {
    "license: Apache-2.0\n": 0.51,
    "compatibility: Needs Python 3.11 or later.\n": 0.22,
    'metadata:\n  author: finance-team\n  version: "1.2"\n': 0.47,
}
_MOST_SECTIONS = 4000


class Sample(NamedTuple):
    """One file of a corpus."""

    skill: str
    path: str
    digest: str
    proof: str
    """Plain ASCII that this file has and the others do not."""
    size: int

    def read(self, prefix: str = "") -> Call:
        return Call("resources/read", {"uri": f"skill://{prefix}{self.skill}/{self.path}"}, self.proof, self.size)

    def get(self, prefix: str = "") -> Call:
        return Call("skills/get", {"uri": f"skill://{prefix}{self.skill}/SKILL.md"}, self.digest)


class _Text:
    """Sections written once, of which each file takes a run. Writing each file anew would take minutes."""

    def __init__(self, writer: Writer, marks: Marks, count: int) -> None:
        sections = [writer.section(marks).encode() for _ in range(count)]
        self._data, self._starts = b"".join(sections), list(accumulate(map(len, sections), initial=0))

    def take(self, size: int, chance: random.Random) -> bytes:
        """Whole sections, filled up to `size` bytes with a rule."""
        start = self._starts[chance.randrange(bisect_right(self._starts, len(self._data) - size))]
        return self._data[start : self._starts[bisect_right(self._starts, start + size) - 1]].ljust(size, b"-")


def _opening(skill: str, description: str, chance: random.Random) -> str:
    match chance.choices([*_STYLES], [*_STYLES.values()])[0]:
        case "single":
            description = "'" + description.replace("'", "''") + "'"
        case "double":
            description = f'"{description}"'
        case "folded":
            description = ">-\n" + textwrap.fill(description, 90, initial_indent="  ", subsequent_indent="  ")
        case "literal":
            description = f"|\n  {description}"
    fields = "".join(field for field, share in _FIELDS.items() if chance.random() < share)
    title = f"# The invoice of {skill}\n\nReport its `total`."  # Suites search for one word, and call the other.
    return f"---\nname: {skill}\ndescription: {description}\n{fields}---\n\n{title}\n\n"


def write_corpus(
    folder: Path, count: int, paths: Collection[str] = SIZES, languages: Sequence[Language] = (ENGLISH,)
) -> list[Sample]:
    """Write `count` skills of the files `paths` under `folder`, and return those files. The languages take turns."""
    chance = random.Random(count)
    writers = [Writer(language, chance) for language in languages]
    sections = min(100 + count * 4 // len(languages), _MOST_SECTIONS)
    texts = [[_Text(writer, marks, sections) for marks in _MARKS] for writer in writers]
    samples = []
    for number in range(count):
        skill, turn = f"skill-{number:06}", number % len(languages)
        [text] = chance.choices(texts[turn], [*_MARKS.values()])
        description = f"{languages[turn].purpose.format(number)} {writers[turn].sentence()} {writers[turn].sentence()}"
        for path in paths:
            proof = f"End of {skill} {path.rpartition('/')[2]}."
            opening = _opening(skill, description, chance).encode() if path == "SKILL.md" else b""
            ending = f"\n\n{proof}\n".encode()
            data = opening + text.take(SIZES[path] - len(opening) - len(ending), chance) + ending
            samples.append(_write(folder, skill, path, data, proof))
    return samples


def by_language(files: Sequence[Sample]) -> dict[Language, list[Sample]]:
    """The `SKILL.md` files of a corpus that was written in all `LANGUAGES`."""
    mains = [file for file in files if file.path == "SKILL.md"]
    return {language: mains[turn :: len(LANGUAGES)] for turn, language in enumerate(LANGUAGES)}


def copy_real(source: Path, folder: Path, most: int | None = None) -> list[Sample]:
    """Copy each `SKILL.md` under `source` that the format's reference validator accepts, so every peer can serve it."""
    from skills_ref import validate

    samples: dict[str, Sample] = {}
    for file in sorted(source.rglob("SKILL.md")):
        if len(samples) != most and (skill := file.parent.name) not in samples and not validate(file.parent):
            data = repair(file.read_bytes(), skill).data  # Or only Skillward would mend it, and serve other bytes.
            proof = max(re.findall(rb"[A-Za-z0-9 ,.-]+", data), key=len).decode()
            samples[skill] = _write(folder, skill, file.name, data, proof)
    return list(samples.values())


def _write(folder: Path, skill: str, path: str, data: bytes, proof: str) -> Sample:
    file = folder / skill / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    return Sample(skill, path, f"sha256:{hashlib.sha256(data).hexdigest()}", proof, len(data))
