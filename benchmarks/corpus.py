"""Generated skills of five files each: an 8 KB `SKILL.md` and four of 2 KB. No two files are alike."""

import hashlib
import random
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from benchmarks.calls import Call

SIZES = {"SKILL.md": 8192} | dict.fromkeys(("references/a.md", "references/b.md", "assets/form.txt", "notes.md"), 2048)
_WORDS = ("check", "the", "invoice", "against", "each", "order", "then", "report", "`total`", '"refund"', "to", "a")


class Sample(NamedTuple):
    """One file of the corpus."""

    skill: str
    path: str
    digest: str

    def read(self, prefix: str = "") -> Call:
        uri = f"skill://{prefix}{self.skill}/{self.path}"
        return Call("resources/read", {"uri": uri}, _last_line(self.skill, self.path), SIZES[self.path])

    def get(self, prefix: str = "") -> Call:
        return Call("skills/get", {"uri": f"skill://{prefix}{self.skill}/SKILL.md"}, self.digest)


def _last_line(skill: str, path: str) -> str:
    return f"End of {skill} {Path(path).name}."


def write_corpus(folder: Path, count: int, paths: Collection[str] = SIZES) -> list[Sample]:
    """Write `count` skills of the files `paths` under `folder`, and return those files."""
    chance = random.Random(count)
    prose = "\n".join(" ".join(chance.choices(_WORDS, k=14)) for _ in range(2000))
    samples = []
    for number in range(count):
        skill = f"skill-{number:06}"
        opening = f"---\nname: {skill}\ndescription: Use for task {number}, to check an order and report on it.\n---\n"
        for path in paths:
            size = SIZES[path]
            start, ending = chance.randrange(len(prose) - size), f"\n{_last_line(skill, path)}\n"
            text = (opening if path == "SKILL.md" else "") + prose[start : start + size]
            data = (text[: size - len(ending)] + ending).encode()
            file = folder / skill / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
            samples.append(Sample(skill, path, f"sha256:{hashlib.sha256(data).hexdigest()}"))
    return samples
